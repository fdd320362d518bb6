import contextlib
import shutil

import pytest

import drmaa2py


@pytest.fixture
def open_session(tmp_path, monkeypatch):
    """`open_session(contact, **settings)`, in the test's own directory. Its jobs end with the test."""
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:

        def start(contact, **settings):
            settings = drmaa2py.Settings(**{"poll_interval": 1, **settings})
            session = stack.enter_context(drmaa2py.create_job_session(contact=contact, settings=settings))
            stack.callback(terminate_all, session)
            return session

        yield start


def terminate_all(session):
    with contextlib.suppress(drmaa2py.Drmaa2Exception):  # a private cluster may have stopped
        session.terminate_all()


@pytest.fixture
def connect(cluster, open_session):
    """`connect(name)` opens a session on the local machine or on a shared cluster."""
    return lambda name: open_session("local?slots=8" if name == "local" else cluster(name).contact)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(params=["bash", "dash"])
def shell(request):
    return shutil.which(request.param) or pytest.skip(f"needs {request.param}")
