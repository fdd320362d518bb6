"""Fixtures for all tests. Started by root, pytest goes on as an ordinary user: see clusters/service.py."""

import contextlib
import os
import signal

import pytest

from .clusters.pytest_support import obtain, prepare_run
from .clusters.remote import RemoteCluster
from .ssh.fixtures import private_sshd, ssh_slurm, sshd  # noqa: F401


def pytest_configure(config):
    # A run that a shell started with `&` ignores these two, and so would every program that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    if not hasattr(config, "workerinput"):  # A pytest-xdist worker inherits the service and the user.
        prepare_run(config)


@pytest.fixture(autouse=True)
def isolated_settings(monkeypatch, tmp_path_factory):
    """Keep the developer's own settings and sessions, and those of other tests, out of every test."""
    for name in list(os.environ):
        if name.startswith("DRMAA2PY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(tmp_path_factory.mktemp("state")))
    # Or it would share a backend, a connection and a poller with earlier tests on the same contact.
    monkeypatch.setattr("drmaa2py._site.scheduler._schedulers", {})


@pytest.fixture
def cluster(monkeypatch):
    """`cluster(name)` gives the run's shared cluster of one of `clusters.FLAVOURS`, and sets its variables.

    Other tests use it at the same time, so leave its daemons, its policy and their jobs alone.
    """
    return lambda name: obtain(lambda: RemoteCluster.shared(name), monkeypatch)


@pytest.fixture
def private_cluster(monkeypatch):
    """`private_cluster(name, **options)` starts a cluster for this test alone, and sets its variables."""
    with contextlib.ExitStack() as stack:

        def start(name, **options):
            started = obtain(lambda: RemoteCluster.private(name, **options), monkeypatch)
            stack.callback(started.stop)
            return started

        yield start
