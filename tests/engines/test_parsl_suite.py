"""Parsl's own tests of apps, from the installed package, with their blocks submitted by `Drmaa2Provider`."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ..v1.support import require_module
from .support import jobs_of

CONFIG = """
from parsl import Config, HighThroughputExecutor
from parsl.launchers import {launcher}
from drmaa2py.integrations.parsl import Drmaa2Provider

def fresh_config():
    provider = Drmaa2Provider(
        contact={contact!r}, session_name="parsl", launcher={launcher}(),
        cores_per_node=2, mem_per_node=2, exclusive=False, walltime="00:30:00", min_blocks=1,
    )
    return Config([HighThroughputExecutor(address="127.0.0.1", provider=provider)], usage_tracking=0)
"""
TIMED = ("test_python_apps/test_timeout.py", "test_bash_apps/test_apptimeout.py")
"""They test Parsl's own timers against limits of 5 to 200 ms, which a loaded machine misses."""
# pytest 9 rejects this hook's signature. It only passes over folders that are not collected here.
PYTEST = """
import sys, pytest, parsl.tests.conftest
vars(parsl.tests.conftest).pop("pytest_ignore_collect", None)
sys.exit(pytest.main())
"""


@pytest.mark.slow
def test_parsls_own_app_tests_pass(on_loopback, contact, tmp_path):
    require_module("parsl")
    tests = Path(importlib.util.find_spec("parsl").origin).with_name("tests")
    launcher = "SrunLauncher" if contact == "slurm" else "SingleNodeLauncher"
    (tmp_path / "config.py").write_text(CONFIG.format(contact=contact, launcher=launcher))
    (tmp_path / "pytest.ini").touch()
    command = [sys.executable, "-c", PYTEST, "-q", "-c", "pytest.ini", "-p", "no:cacheprovider"]
    command += [
        tests / "test_python_apps",
        tests / "test_bash_apps",
        "--config=config.py",
        "--show-filtered-tests",
        *(f"--ignore={tests / name}" for name in TIMED),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100
    assert jobs_of("parsl")
