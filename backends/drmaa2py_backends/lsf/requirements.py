"""The resource requirements of `bsub -R`, which have sections such as `select[ssd] rusage[mem=4GB]`."""

import re
from collections.abc import Sequence

_SECTION = r"\b([a-z]+)\s*\[([^\[\]]*)\]"
_TERM = r"\w+(?:[<>!=]+[\w.'-]+)?"


def is_compound(requirement: str) -> bool:
    """Alternatives, and requirements for parts of the job, cannot be taken apart."""
    return bool(re.search(r"\{|]\s*\|\|", requirement)) or "[" in re.sub(_SECTION, "", requirement)


def sections(requirement: str) -> list[tuple[str, str]]:
    """The name and the content of each. Text outside any section selects."""
    bare = re.sub(_SECTION, "", requirement).strip()
    return [*re.findall(_SECTION, requirement), *[("select", bare)] * bool(bare)]


def join(requirements: Sequence[str]) -> str:
    """One from many, as volclava allows only one `-R`. A compound one replaces them all."""
    if compound := list(filter(is_compound, requirements)):
        return compound[-1]
    parts: dict[str, list[str]] = {}
    for name, content in sections(" ".join(requirements)):
        parts.setdefault(name, []).append(content)
    if len(terms := parts.get("select", ())) > 1:
        # A site's esub may look for `select[mem>`, so there are no needless brackets.
        parts["select"] = [" && ".join(text if re.fullmatch(_TERM, text) else f"({text})" for text in terms)]
    return " ".join(f"{name}[{':'.join(contents)}]" for name, contents in parts.items())
