"""The entry points of installed packages. Reading them through importlib.metadata would take 25 ms more."""

import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any


def of_packages() -> Iterator[tuple[str, dict[str, dict[str, str]]]]:
    """Each package that has one of our groups, with its entry points by group and name."""
    seen = set()
    for written, text in _files():
        package = written.lower().replace("_", "-").replace(".", "-")
        if package not in seen and "[drmaa2py." in text:
            yield package, _parsed(text)
        seen.add(package)  # the first on the path hides other copies


def resolve(value: str) -> Any:
    """What `module:attribute` names."""
    module, _, attributes = value.partition("[")[0].partition(":")
    found = importlib.import_module(module.strip())
    for name in attributes.replace(".", " ").split():
        found = getattr(found, name)
    return found


def _files() -> Iterator[tuple[str, str]]:
    """Each package's name, and the text of its entry_points.txt."""
    finders = sum(hasattr(finder, "find_distributions") for finder in sys.meta_path)
    if finders > 1 or any(map(os.path.isfile, sys.path)):  # not all packages are in folders
        from importlib.metadata import distributions

        for each in distributions():
            if text := each.read_text("entry_points.txt"):
                yield each.name or "", text
        return
    for folder in sys.path:
        for name in os.listdir(folder or ".") if os.access(f"{folder or '.'}/.", os.R_OK) else ():
            if name.endswith((".dist-info", ".egg-info", "EGG-INFO")):
                stem = os.path.basename(folder) if name == "EGG-INFO" else name.rpartition(".")[0]
                yield stem.partition("-")[0], _text(f"{folder or '.'}/{name}/entry_points.txt")


def _text(path: str) -> str:
    if not os.access(path, os.R_OK):  # most packages have none
        return ""
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")


def _parsed(text: str) -> dict[str, dict[str, str]]:
    groups: dict[str, dict[str, str]] = {}
    group: dict[str, str] = {}
    for line in map(str.strip, text.splitlines()):
        name, equals, value = line.partition("=")
        if line.startswith("["):
            group = groups.setdefault(line.strip("[]"), {})
        elif equals and not line.startswith("#"):
            group[name.strip()] = value.strip()
    return groups
