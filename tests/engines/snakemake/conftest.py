import os
import subprocess
import sys

import pytest

from ...v1.support import require_module
from ..conftest import end_all_jobs
from .support import SNAKEMAKE


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    if sys.version_info < (3, 11):
        pytest.skip("Snakemake needs Python 3.11")
    require_module("snakemake")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def contact(contact):
    """Snakemake asks for 1000 MB for each job."""
    return f"{contact}&memory=16G" if contact.startswith("local") else contact


@pytest.fixture
def start(tmp_path):
    """`start(snakefile, *options)` gives the running Snakemake, which writes to the file `log`."""
    started = []

    def launch(snakefile, *options, command=SNAKEMAKE):
        (tmp_path / "Snakefile").write_text(snakefile)
        argv = [*command, *options, "--jobs=50", "--scheduler=greedy", "--keep-going"]
        with open(tmp_path / "log", "w") as log:
            started.append(
                subprocess.Popen(argv, cwd=tmp_path, stdout=log, stderr=log, start_new_session=True)
            )
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.wait()
    if started:
        print((tmp_path / "log").read_text())
    end_all_jobs()


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """`plugins(name, text)` installs a package for the programs of this test."""

    def install(name, text):
        (package := tmp_path / "plugins" / name).mkdir(parents=True)
        (package / "__init__.py").write_text(text)
        monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)

    return install
