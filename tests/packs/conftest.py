from tests.script.conftest import connect, open_session  # noqa: F401
