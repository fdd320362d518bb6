"""The tests' side of the cluster service: starting it, and using the clusters that it owns."""

import contextlib
import dataclasses
import functools
import os
import pwd
import subprocess
import sys
import types
from multiprocessing.connection import Client
from pathlib import Path

from .base import ClusterError, client_environment

#: Holds the service's socket, for pytest-xdist's workers to inherit.
SERVICE_VARIABLE = "DRMAA2TEST_SERVICE"


def start_service(client_uid):
    """Start this run's service. Return a function that ends it, and waits until its clusters are gone."""
    process = subprocess.Popen(
        [sys.executable, "-m", f"{__package__}.service", str(client_uid), str(os.getpid())],
        cwd=Path(__file__).parents[2],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process.stdout:
        address = process.stdout.readline().strip()
    if not address:
        raise ClusterError(f"the cluster service exited with status {process.wait()}")
    os.environ[SERVICE_VARIABLE] = address

    def end():
        with contextlib.suppress(EOFError, OSError):  # It may leave before it answers.
            _ask(address, "leave")
        process.wait()

    return end


def _ask(address, request, *args):
    # One connection a request keeps this safe under threads and fork.
    with Client(address) as connection:
        connection.send((request, args))
        result, error = connection.recv()
    if error is not None:
        raise error
    return result


def run_in_view(kind, folder, argv, input=b""):
    """Run a command with this process's variables, in its own view of a folder; see views.py."""
    return _ask(os.environ[SERVICE_VARIABLE], "run_in_view", kind, folder, argv, dict(os.environ), input)


def _forwarded(method):
    def call(self, *args, **kwargs):
        return _ask(self.service, "call", self.key, method, args, kwargs)

    return call


@dataclasses.dataclass(frozen=True)
class RemoteCluster:
    """A running cluster, as a test sees it. The methods are those of `Cluster`."""

    service: str
    key: int
    name: str
    contact: str
    folder: Path
    administrator: str
    variables: dict
    traits: dict
    program_folders: tuple

    @classmethod
    def shared(cls, name, **options):
        service = os.environ[SERVICE_VARIABLE]
        return cls(service, **_ask(service, "shared", name, options))

    @classmethod
    def private(cls, name, **options):
        service = os.environ[SERVICE_VARIABLE]
        return cls(service, **_ask(service, "private", name, options))

    @property
    def environment(self):
        return client_environment(self.variables, self.program_folders)

    @property
    def user(self):
        """The name of the user who runs the tests."""
        return pwd.getpwuid(os.getuid()).pw_name

    @property
    def user_is_admin(self):
        """True where pytest was not started by root, so that no permission is ever refused."""
        return self.user == self.administrator

    admin = _forwarded("admin")
    start_daemon = _forwarded("start_daemon")
    stop_daemon = _forwarded("stop_daemon")
    freeze = _forwarded("freeze")
    thaw = _forwarded("thaw")
    grant_reservations = _forwarded("grant_reservations")
    cold_start = _forwarded("cold_start")
    run_on_login = _forwarded("run_on_login")
    enrol = _forwarded("enrol")
    pids = _forwarded("pids")
    logs = _forwarded("logs")

    def stop(self):
        _ask(self.service, "stop", self.key)


class RemoteSshd(RemoteCluster):
    """A running `Sshd`, as a test sees it."""

    @functools.cached_property
    def remote(self):
        """The `user`, `home` and `port`."""
        return types.SimpleNamespace(**_forwarded("describe")(self))

    as_user = _forwarded("as_user")
    confine_mpirun = _forwarded("confine_mpirun")
    password = _forwarded("password")
    logins = _forwarded("logins")
    drop_connections = _forwarded("drop_connections")
    freeze_connections = _forwarded("freeze_connections")
    go_down = _forwarded("go_down")
    come_back = _forwarded("come_back")
