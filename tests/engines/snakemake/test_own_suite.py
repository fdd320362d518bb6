"""Snakemake's own tests for executor plugins, from the installed package. Its variant for S3 needs a server."""

import subprocess
import sys

import pytest

THROUGH_US = """
import snakemake.common.tests

class TestWorkflows(snakemake.common.tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "drmaa2py"

    def get_executor_settings(self):
        return None
"""


@pytest.mark.slow
def test_it_passes(contact, on_loopback, tmp_path, monkeypatch):
    """It runs in a process of its own, since Snakemake sets a signal handler and changes the directory."""
    monkeypatch.setenv("DRMAA2PY_CONTACT", contact)
    (tmp_path / "test_it.py").write_text(THROUGH_US)
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'work'}", "test_it.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr
