"""`python -m drmaa2py.v1 --install` and `--uninstall`, in an environment that also has a package `drmaa`."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import drmaa2py

WHOSE = "import drmaa; print(drmaa.Session.drmaaImplementation)"
OTHER_PACKAGE = "class Session:\n    drmaaImplementation = 'the other'\n"
CHILDREN = f"""
import multiprocessing, subprocess, sys

def whose():
    from drmaa.errors import DrmaaException
    import drmaa
    assert issubclass(drmaa.InvalidJobException, DrmaaException)
    print(drmaa.Session.drmaaImplementation, flush=True)

if __name__ == "__main__":
    whose()
    child = multiprocessing.get_context("spawn").Process(target=whose)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-I", "-c", {WHOSE!r}], env={{}})
"""


class Environment:
    def __init__(self, folder, **options):
        venv.create(folder, symlinks=True, **options)
        self.folder = folder
        (self.packages,) = folder.glob("lib/python*/site-packages")
        (self.packages / "drmaa").mkdir()
        (self.packages / "drmaa" / "__init__.py").write_text(OTHER_PACKAGE)
        self.ours = self.packages / "ours.pth"
        self.ours.write_text(f"{Path(drmaa2py.__file__).parents[1]}\n{sysconfig.get_path('purelib')}\n")

    def run(self, *words):
        variables = {"PATH": os.defpath, "HOME": str(self.folder)}
        command = [self.folder / "bin" / "python", *words]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, env=variables)

    def output(self, *words):
        done = self.run(*words)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path / "an env")


def test_it_holds_for_every_interpreter_until_it_is_undone(environment):
    before = {*environment.packages.iterdir()}
    (environment.folder / "children.py").write_text(CHILDREN)
    assert environment.output("-c", WHOSE) == "the other"
    for _ in range(2):
        assert str(environment.packages) in environment.output("-m", "drmaa2py.v1", "--install")
    assert environment.output("children.py").split() == ["drmaa2py"] * 3
    assert "removed" in environment.output("-m", "drmaa2py.v1", "--uninstall")
    assert environment.output("-c", WHOSE) == "the other"
    assert {*environment.packages.iterdir()} == before
    assert "nothing to undo" in environment.output("-m", "drmaa2py.v1", "--uninstall")


def test_other_programs_load_no_module_and_search_no_folder_more(environment):
    state = "import sys; print(sorted(sys.modules), sys.path, sorted(sys.path_importer_cache))"
    before = environment.output("-c", state)
    environment.output("-m", "drmaa2py.v1", "--install")
    assert environment.output("-c", state) == before


def test_once_drmaa2py_is_uninstalled_python_is_as_before(environment):
    environment.output("-m", "drmaa2py.v1", "--install")
    environment.ours.unlink()
    assert "No module named 'drmaa2py'" in environment.run("-c", "import drmaa2py").stderr
    assert environment.output("-c", WHOSE) == "the other"


@pytest.mark.parametrize(
    ("option", "message"), [("--install", "cannot write"), ("--uninstall", "cannot remove")]
)
def test_an_environment_that_cannot_be_written_is_named(environment, option, message):
    environment.output("-m", "drmaa2py.v1", "--install")
    environment.packages.chmod(0o555)
    done = environment.run("-m", "drmaa2py.v1", option)
    environment.packages.chmod(0o755)
    assert done.returncode == 1
    assert done.stderr.startswith(f"drmaa2py.v1: {message} {environment.packages}")
    assert "Permission denied" in done.stderr and "--user" not in done.stderr


def test_a_shared_environment_is_changed_for_one_user(tmp_path):
    shared = Environment(tmp_path / "shared", system_site_packages=True)
    shared.packages.chmod(0o555)
    try:
        assert "add --user" in shared.run("-m", "drmaa2py.v1", "--install").stderr
        assert "/.local/" in shared.output("-m", "drmaa2py.v1", "--install", "--user")
        assert [shared.output(*flags, "-c", WHOSE) for flags in ([], ["-s"])] == ["drmaa2py", "the other"]
        shared.output("-m", "drmaa2py.v1", "--uninstall")
        assert shared.output("-c", WHOSE) == "the other"
    finally:
        shared.packages.chmod(0o755)


def test_user_is_refused_where_python_would_not_read_it(environment):
    done = environment.run("-m", "drmaa2py.v1", "--install", "--user")
    assert done.returncode == 1 and "leave out --user" in done.stderr
