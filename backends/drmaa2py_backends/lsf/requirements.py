"""Resource requirements, taken apart and put together again: volclava allows only one `-R`."""

import re
from collections.abc import Sequence

from drmaa2py.backend import Option

_SECTION = re.compile(r"\b([a-z]+)\[([^\[\]]*)\]")
_TERM = re.compile(r"\w+(?:[<>!=]+[\w.'-]+)?")


def _is_compound(requirement: str) -> bool:
    return (
        "{" in requirement
        or "[" in _SECTION.sub("", requirement)
        or bool(re.search(r"]\s*\|\|", requirement))
    )


def split(requirement: str) -> list[Option]:
    """A native `-R` as one option for each section. Text outside any section selects."""
    if _is_compound(requirement):
        return [("-R", requirement)]
    sections = [match[0] for match in _SECTION.finditer(requirement)]
    if bare := _SECTION.sub("", requirement).strip():
        sections.append(f"select[{bare}]")
    return [("-R", section) for section in sections]


def key(section: str) -> str:
    """The same for two sections if one should replace the other. Selections and other resources add up."""
    if re.search(r"rusage\[(.*\W)?mem *=", section):
        return "-R mem"
    return "-R span" if section.startswith("span[") else f"-R {section}"


def join(sections: Sequence[str]) -> str:
    """One requirement from many sections. A compound or alternative one replaces them all."""
    if compound := [section for section in sections if _is_compound(section)]:
        return compound[-1]
    parts: dict[str, list[str]] = {}
    for name, content in _SECTION.findall(" ".join(sections)):
        parts.setdefault(name, []).append(content)
    if len(selections := parts.get("select", ())) > 1:
        # A site's esub may look for `select[mem>`, so there are no needless brackets.
        parts["select"] = [" && ".join(text if _TERM.fullmatch(text) else f"({text})" for text in selections)]
    return " ".join(f"{name}[{':'.join(contents)}]" for name, contents in parts.items())
