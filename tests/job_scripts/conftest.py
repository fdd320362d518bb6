from pathlib import Path

import pytest

import drmaa2py as drmaa2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The caller's directory."""
    (here := tmp_path / "work").mkdir()
    monkeypatch.chdir(here)
    return here


@pytest.fixture
def home(tmp_path, monkeypatch):
    (path := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(path))
    return path


@pytest.fixture
def script():
    """`script(*lines)` writes job.sh, and gives its template."""

    def write(*lines, first="#!/bin/bash", **arguments):
        Path("job.sh").write_text("".join(f"{line}\n" for line in filter(None, (first, *lines))))
        return drmaa2.JobTemplate.from_script("job.sh", **arguments)

    return write


@pytest.fixture
def local(home):
    with drmaa2.create_job_session(contact="local?slots=16&memory=64G") as session:
        yield session
        session.terminate_all()
