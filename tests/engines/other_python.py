"""A Python for the user behind the test sshd, with an engine and without drmaa2py."""

import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from .conftest import end_all_jobs
from .support import python_for_anyone


@pytest.fixture
def shared_folder(sshd):  # so that the jobs end before the server does
    """One that other users can read."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
        end_all_jobs()


def python_with_packages(folder, *names):
    subprocess.run([python_for_anyone(), "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    for name in names:
        shutil.copytree(Path(importlib.util.find_spec(name).origin).parent, packages / name)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return str(folder / "venv/bin/python")
