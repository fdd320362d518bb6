import os
from pathlib import Path

import pytest

import drmaa2py as drmaa2


@pytest.fixture(autouse=True)
def workspace(monkeypatch, tmp_path, tmp_path_factory, isolated_settings):
    """An empty folder, a capable terminal type and a pool of two slots. Jobs that are left over are ended."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local?slots=2")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PYTHONUTF8", "1")
    # The test user cannot write to the checkout, and compiling it for each command would triple the cost.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "pycache"))
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    yield
    (tmp_path / "go").touch()


@pytest.fixture
def state_dir():
    return Path(os.environ["DRMAA2PY_STATE_DIR"])


@pytest.fixture
def session():
    """A program's own, of which the command is told nothing."""
    with drmaa2.create_job_session("program") as session:
        yield session
        session.terminate_all()


@pytest.fixture
def plain_install(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for name in ("rich", "yaml"):
        (folder / f"{name}.py").write_text("raise ModuleNotFoundError(__name__)")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.fixture
def slurm(cluster, monkeypatch):
    monkeypatch.delenv("DRMAA2PY_CONTACT")
    return cluster("slurm")
