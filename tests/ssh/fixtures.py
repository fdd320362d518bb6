"""Fixtures that put a real sshd between a test and a test cluster. tests/conftest.py imports them."""

import contextlib

import pytest

from ..clusters.pytest_support import obtain
from ..clusters.remote import RemoteCluster, RemoteSshd
from ..clusters.sshd import ALIAS, in_front_of

# A time that is written or read in the wrong zone is then hours off.
OTHER_TIME_ZONE = "export TZ=FAR-5:30"
_enrolled = set()


def _serve(start, name, monkeypatch, **options):
    with pytest.MonkeyPatch.context() as undone:  # The caller's side must not see the cluster.
        cluster = obtain(lambda: RemoteCluster.shared(name), undone)
    server = obtain(lambda: start("sshd", **in_front_of(cluster), **options), monkeypatch)
    if (name, server.remote.user) not in _enrolled:
        cluster.enrol(server.remote.user)
        _enrolled.add((name, server.remote.user))
    return server


@pytest.fixture
def sshd(monkeypatch):
    """`sshd(name)` gives the run's shared sshd in front of that shared cluster, as the host `login`.

    Other tests use it at the same time, so leave its connections and its user's profile alone.
    """
    return lambda name="slurm": _serve(RemoteSshd.shared, name, monkeypatch, profile=OTHER_TIME_ZONE)


@pytest.fixture
def private_sshd(monkeypatch):
    """`private_sshd(name, **options)` is the same for this test alone, with a user of its own."""
    with contextlib.ExitStack() as stack:

        def start(*args, **options):
            started = RemoteSshd.private(*args, **options)
            stack.callback(started.stop)
            return started

        yield lambda name="slurm", **options: _serve(start, name, monkeypatch, **options)


@pytest.fixture
def ssh_slurm(sshd):
    """The contact of the shared Slurm, reached over SSH as a user whose files this one cannot read."""
    sshd("slurm")
    return f"slurm+ssh://{ALIAS}"
