import contextlib
import itertools
import time

import pytest

import drmaa2py
from drmaa2py import Settings
from drmaa2py._site import plugins

from .scripted import Clock, Cluster, Scripted

_names = (f"scripted{number}" for number in itertools.count())


@pytest.fixture
def scripted():
    return Cluster()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock := Clock())
    return clock


@pytest.fixture
def open_session(scripted, monkeypatch):
    contact, sessions = next(_names), []
    monkeypatch.setitem(plugins._loaded, contact, type(contact, (Scripted,), {"cluster": scripted}))

    def create(name=None, **settings):
        sessions.append(
            drmaa2py.create_job_session(name, contact, exist_ok=True, settings=Settings(**settings))
        )
        return sessions[-1]

    yield create
    for session in sessions:
        with contextlib.suppress(drmaa2py.InvalidSessionException):
            session.close()
