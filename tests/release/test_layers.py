"""Imports follow the layers of docs/architecture.md, and have no cycles."""

import ast
import functools
import graphlib
from pathlib import Path

import drmaa2py
import drmaa2py_backends

# From the bottom up. A layer imports itself and those below it; those on one line do not import each other.
LAYERS = [
    "_model _forks _shell _backoff",
    "_files",
    "backend",
    "_site",
    "_jobs",
    "_script",
    "_store",
    "_poll",
    "_submit",
    "_allocations _reservations",
    "_api",
    "_public",
    "__init__",
    "tools",
    "futures",
    "_cli integrations testing v1",
    "__main__",
]
NOTIFICATION_NAMES_JOB = "drmaa2py._model.info", "drmaa2py._api.job"  # in a type hint alone


def modules(package):
    root = Path(package.__file__).parent
    for path in root.rglob("*.py"):
        yield ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"), path


MODULES = dict([*modules(drmaa2py), *modules(drmaa2py_backends)])


@functools.cache
def parsed(name):
    return ast.parse(MODULES[name].read_text())


def statements(block, *, with_hints):
    for node in ast.iter_child_nodes(block):
        if not with_hints and isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            node = ast.Module(node.orelse, [])
        if not isinstance(node, ast.expr):
            yield node
            yield from statements(node, with_hints=with_hints)


def imports(name, *, with_hints):
    """Our modules that this one imports, inside functions too."""
    path, found = MODULES[name], set()
    for node in statements(parsed(name), with_hints=with_hints):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"{name}.__init__" if path.stem == "__init__" else name
            base = ".".join(filter(None, [*package.split(".")[: -node.level], node.module]))
            found.update(
                full if (full := f"{base}.{alias.name}") in MODULES else base for alias in node.names
            )
    return found & MODULES.keys() - {name}


def layer(name):
    return [*name.split("."), "__init__"][1]


def test_each_layer_imports_only_those_below_it():
    height = {name: at for at, line in enumerate(LAYERS) for name in line.split()}
    edges = [
        (name, other)
        for name in MODULES
        if name.split(".")[0] == "drmaa2py"
        for other in imports(name, with_hints=True)
        if layer(other) != layer(name) and (name, other) != NOTIFICATION_NAMES_JOB
    ]
    assert len(edges) > 200
    assert [(name, other) for name, other in edges if height[layer(other)] >= height[layer(name)]] == []


def test_imports_have_no_cycles():
    graph = {name: imports(name, with_hints=False) for name in MODULES}
    assert "drmaa2py_backends.local.submit" in graph["drmaa2py_backends.local.backend"]
    graphlib.TopologicalSorter(graph).prepare()  # which raises, and names the cycle
