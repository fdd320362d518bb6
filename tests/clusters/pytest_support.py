"""What conftest.py needs to set up a run and to hand clusters to tests."""

import contextlib
import os
import sys
import tempfile

import pytest

from .base import MissingPackages, NotSetUp
from .launchers import MPIRUN, confine, is_mpich
from .remote import start_service
from .user import become, ensure_test_user, hand_over


def prepare_run(config):
    """Start the service, then give up root. This must come before pytest-xdist starts its workers."""
    if os.getuid() != 0:
        config.add_cleanup(start_service(os.getuid()))
    else:
        _give_up_root(config)
    if is_mpich():
        folder = tempfile.TemporaryDirectory(prefix="drmaa2test-mpi-")
        config.add_cleanup(folder.cleanup)
        confine("mpirun", folder.name, **MPIRUN)
        os.environ["PATH"] = folder.name + os.pathsep + os.environ["PATH"]


def _give_up_root(config):
    user = ensure_test_user()
    config.add_cleanup(start_service(user.pw_uid))
    if hasattr(config, "cache"):
        hand_over(config.cache.mkdir("clusters").parents[1], user)
    become(user)
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = os.path.join(user.pw_dir, ".hypothesis")
    for path in (__file__, sys.executable, os.__file__, pytest.__file__):
        if not os.access(path, os.R_OK):
            raise pytest.UsageError(
                f"Started by root, the tests run as {user.pw_name}, who cannot read {path}. "
                "Use a checkout and a Python that all users can read, or start pytest as an ordinary user."
            )


@contextlib.contextmanager
def skipping():
    """Skip the test if this machine lacks what it needs, except for a package in CI."""
    try:
        yield
    except NotSetUp as error:
        pytest.skip(str(error))
    except MissingPackages as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            raise
        pytest.skip(str(error))


def obtain(start, monkeypatch):
    """Call `start` for a cluster, and point this process's environment at it."""
    with skipping():
        cluster = start()
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    return cluster
