"""Lists the public API. `python -m tests.release.surface` rewrites `surface.txt`, which pins it.

It reads the source, as the API reference does, so the listing is the same on every Python.
"""

import functools
import importlib
from pathlib import Path

import griffe

import drmaa2py

LISTING = Path(__file__).with_name("surface.txt")
MODULES = [
    "drmaa2py",
    "drmaa2py.backend",
    "drmaa2py.futures",
    "drmaa2py.integrations.dask",
    "drmaa2py.integrations.joblib",
    "drmaa2py.integrations.parsl",
    "drmaa2py.testing",
    "drmaa2py.tools",
    "drmaa2py.v1",
    "drmaa2py.v1.const",
    "drmaa2py.v1.errors",
    "drmaa2py.v1.session",
    "drmaa2py.v1.version",
]
_PROTOCOLS = ("__init__", "__enter__", "__await__", "__iter__", "__call__")


@functools.cache
def _package():
    return griffe.load("drmaa2py", search_paths=[Path(drmaa2py.__file__).parent.parent], resolve_aliases=True)


def exports():
    """Each exported name in full, and what it is defined as."""
    for path in MODULES:
        module = _package().modules_collection[path]
        if path == "drmaa2py":  # the last two are computed, so `import *` leaves them out
            names = [*drmaa2py.__all__, "drms_name", "drms_version"]
        else:
            names = module.exports or [
                name for name in vars(importlib.import_module(path)) if _is_public(name)
            ]
        for name in sorted(map(str, names)):
            if not (found := _defined(module[name])).is_module:
                yield f"{path}.{name}", found


def _is_public(name):
    return not name.startswith("_") or name == "__version__"


def _defined(found):
    return found.final_target if found.is_alias else found


def _is_exported(kind):
    return kind.path in _exported_paths()


@functools.cache
def _exported_paths():
    return {found.path for _, found in exports()}


def members(kind):
    """With those of its private bases. The conformance suite's tests and their fixture are free to change."""
    found = {}
    for base in [*(base for base in reversed(kind.mro()) if not _is_exported(base)), kind]:
        found |= {name: each for name, each in base.members.items() if not each.is_alias}
    if any("public_calls" in str(decorator.value) for decorator in kind.decorators):
        del found["__init__"]
    return {
        name: member
        for name, member in found.items()
        if (_is_public(name) or name in _PROTOCOLS) and not name.startswith("test_") and name != "lab"
    }


def _signature(function):
    words, kinds = [], [each.kind.name for each in function.parameters]
    for at, each in enumerate(function.parameters):
        if each.kind.name == "keyword_only" and not {"keyword_only", "var_positional"} & {*kinds[:at]}:
            words.append("*")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(each.kind.name, "")
        default = "" if each.default is None or stars else f" = {each.default}"
        words.append(stars + each.name + (f": {each.annotation}" if each.annotation else "") + default)
        if each.kind.name == "positional_only" and "positional_only" not in kinds[at + 1 :]:
            words.append("/")
    return f"({', '.join(words)})" + (f" -> {function.returns}" if function.returns else "")


def _line(name, found):
    if found.is_function:
        marks = sorted(found.labels & {"classmethod", "staticmethod", "abstractmethod"})
        return " ".join([*marks, "def", name]) + _signature(found)
    if found.is_class:  # a base that is private is no promise
        hidden = {base.name for base in found.resolved_bases if not _is_exported(base)}
        bases = [str(base) for base in found.bases if str(base).rpartition(".")[2] not in hidden]
        frozen = any("kw_only=True" in str(decorator.value) for decorator in found.decorators)
        return f"class {name}" + (f"({', '.join(bases)})" if bases else "") + "  # keyword-only" * frozen
    line = name + (f": {found.annotation}" if found.annotation else "")
    if "property" in found.labels:
        return f"property {line}"
    return line + (f" = {value}" if (value := _value(found)) else "")


def _value(attribute):
    """A literal, or a field's default. How anything else is computed is private."""
    value = attribute.value
    if isinstance(value, griffe.ExprCall) and str(value.function) == "field":
        return next((each.value for each in value.arguments if getattr(each, "name", "") == "default"), None)
    if attribute.parent.is_class and "class-attribute" not in attribute.labels:
        return None
    return None if isinstance(value, griffe.ExprCall) else value


def listing():
    lines, seen = [], {}
    for name, found in exports():
        if (first := seen.setdefault(found.path, name)) != name:
            lines.append(f"{name} is {first}")
            continue
        lines.append(_line(name, found))
        if found.is_class:
            lines += [f"    {_line(*member)}" for member in members(found).items()]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    LISTING.write_text(listing())
