"""Python functions in a container, whose Python is this machine's, bound into the image."""

import os
import sys

import pytest

from drmaa2py import Container, JobTemplate
from drmaa2py.futures import JobExecutor


@pytest.mark.parametrize("name", ["apptainer", pytest.param("podman", marks=pytest.mark.slow)])
def test_calls_run_in_the_image_without_a_bind_for_their_files(use, name, tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    binds = {path: f"{path}:ro" for path in ("/usr", sys.base_prefix)}
    options = ["--contain"] * (name == "apptainer")  # without /tmp, where the tests' job folder is
    container = Container(image=use(name).image, binds=binds, options=options)
    python = os.path.realpath(sys.executable)

    def work(n):
        return os.path.exists("/only-in-the-image"), 6 // n

    with JobExecutor(JobTemplate(container=container), contact="local", python=python) as executor:
        good, bad = executor.submit_many(work, [2, 0], per_job=2)
        assert good.result(120) == (True, 3)
        assert isinstance(bad.exception(120), ZeroDivisionError)
        assert bad.job.last_info.annotation.startswith("ZeroDivisionError")
