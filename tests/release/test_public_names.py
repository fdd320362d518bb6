"""The adapters, the command line and the examples are built on public names, as anyone else's would be."""

import ast
from pathlib import Path

import pytest

from . import surface
from .test_layers import MODULES

FRONT_ENDS = ("drmaa2py._cli", "drmaa2py.futures", "drmaa2py.integrations", "drmaa2py.v1")
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.py"))
# Private names of Dask and of named tuples, which the core happens to use as well.
FOREIGN = {"_lock", "_replace", "_asdict"}


def nodes(sources):
    return [node for source in sources for node in ast.walk(ast.parse(source))]


def sources_in(*packages):
    return [path.read_text() for name, path in MODULES.items() if name.startswith(packages)]


def defined_names(tree):
    for node in tree:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def is_own(attribute):
    return ast.unparse(attribute.value) in ("self", "super()")


def imported_names(tree):
    for node in tree:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = "drmaa2py." + "." * node.level if node.level else node.module  # none of ours is relative
            yield from (f"{base}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def private_uses():
    """`private_uses(sources, package)` gives what they take from outside `package` that is not public."""
    public = {*surface.MODULES, *(name for name, _ in surface.exports())}
    core = [path.read_text() for name, path in MODULES.items() if not name.startswith(FRONT_ENDS)]
    private = {name for name in defined_names(nodes(core)) if name[0] == "_" and not name.endswith("__")}

    def find(sources, package=None):
        tree = nodes(sources)
        ours = {name for name in imported_names(tree) if name.partition(".")[0] == "drmaa2py"}
        imports = {name for name in ours - public if not name.startswith(f"{package}.")}
        attributes = {node.attr for node in tree if isinstance(node, ast.Attribute) and not is_own(node)}
        return imports | (attributes & private) - set(defined_names(tree)) - FOREIGN

    return find


@pytest.mark.parametrize("package", FRONT_ENDS)
def test_a_front_end_uses_no_private_name(private_uses, package):
    assert (sources := sources_in(package))
    assert private_uses(sources, package) == set()


def test_the_examples_use_no_private_name(private_uses):
    assert EXAMPLES
    assert {path.name: found for path in EXAMPLES if (found := private_uses([path.read_text()]))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from drmaa2py._model import values",
        "import drmaa2py._site.config",
        "from drmaa2py import _files",
        "from drmaa2py.tools import resolve",
        "from drmaa2py.futures._batch import Batch",
        "self.session._check()",
    ],
)
def test_a_private_use_is_noticed(private_uses, line):
    assert len(private_uses([line], "drmaa2py._cli")) == 1
