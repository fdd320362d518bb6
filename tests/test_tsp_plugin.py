"""The example plugin, and the one of the first release, pass the conformance suite on the real Task Spooler."""

import ast
import inspect
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import tomli

from drmaa2py._site import plugins

PACKAGE = Path(__file__).resolve().parents[1] / "examples" / "drmaa2py-tsp"
ITS_OWN_TESTS = runpy.run_path(str(PACKAGE / "test_conformance.py"))["TestTsp"]


@pytest.fixture
def installed(request, tmp_path, monkeypatch):
    """What `pip install --editable` would do, for this process and its children, with no network."""
    project = tomli.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    metadata = tmp_path / f"drmaa2py_tsp-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    with (metadata / "entry_points.txt").open("w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {value}" for name, value in points.items()), sep="\n", file=file)
    sys.modules.pop("drmaa2py_tsp", None)  # Two plugins have this name.
    monkeypatch.setattr(plugins, "_loaded", {})
    for folder in (tmp_path, request.cls.source):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@pytest.mark.skipif(
    not shutil.which("tsp") and not os.environ.get("CI"), reason="needs: apt-get install task-spooler"
)
@pytest.mark.usefixtures("installed")
class TestTsp(ITS_OWN_TESTS):
    source = PACKAGE
    patience = 120

    def test_this_is_the_plugin_that_runs(self):
        assert Path(inspect.getfile(plugins.load_backend("tsp"))).parent == self.source


class TestReleasedTsp(TestTsp):
    """Never edit this plugin: it stands for all that were written for the first release."""

    source = Path(__file__).with_name("released_plugin")


def test_it_is_short_and_needs_only_the_plugin_interface():
    source = (PACKAGE / "drmaa2py_tsp.py").read_text()
    nodes = list(ast.walk(ast.parse(source)))
    names = {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name for name in names if name.split(".")[0] not in sys.stdlib_module_names} == {
        "drmaa2py.backend"
    }
    assert len(source.splitlines()) < 100
