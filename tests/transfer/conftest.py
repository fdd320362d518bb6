import itertools

import pytest

import drmaa2py
from drmaa2py._site import plugins

from .scratch import Pool, Scratch

_names = (f"scratch{number}" for number in itertools.count())


@pytest.fixture
def pool(tmp_path_factory):
    yield (pool := Pool(tmp_path_factory.mktemp("execute")))
    pool.close()


@pytest.fixture
def here(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("work"))
    return folder


@pytest.fixture
def contact(pool, here, monkeypatch):
    monkeypatch.setitem(plugins._loaded, name := next(_names), type(name, (Scratch,), {"pool": pool}))
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "4")
    return name


@pytest.fixture
def session(contact):
    with drmaa2py.create_job_session("travelling", contact) as session:
        yield session
