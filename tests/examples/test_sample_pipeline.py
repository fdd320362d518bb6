"""Thirty samples, of which some really fail for memory, for time and for bad input."""

import shutil
import subprocess
import sys

import pytest

import drmaa2py

from .conftest import EXAMPLES


@pytest.mark.slow
def test_only_the_bad_input_fails_on_the_strict_slurm(private_cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", private_cluster("slurm-strict").contact)
    folder = shutil.copytree(EXAMPLES / "sample_pipeline", tmp_path / "study")

    def run():
        argv = [sys.executable, "pipeline.py"]
        return sorted(subprocess.check_output(argv, cwd=folder, text=True, timeout=900).splitlines())

    lines = run()
    assert [line for line in lines if not line.endswith("DONE in attempt 1")] == [
        "S04 DONE in attempt 2",
        "S09 DONE in attempt 2",
        "S12 FAILED in attempt 1",
        "S17 DONE in attempt 2",
        "S23 DONE in attempt 2",
    ]
    assert len(lines) == 30
    assert run() == lines
    with drmaa2py.open_job_session("study") as session:
        first = {key: session.find_job(key).get_attempts()[0] for key in ("S04", "S09")}
        assert [info.termination_reason.name for info in first.values()] == ["MEMORY_LIMIT", "TIME_LIMIT"]
        assert session.find_job("S04").read_output() == "S04 is aligned\n"
        assert session.find_job("S12").read_error() == "align: the reads of S12 are damaged\n"
        assert len(session.get_jobs()) == 30
