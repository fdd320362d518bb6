"""The job categories in slurm-drmaa's configuration files, through which a site sets its defaults."""

import os
import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r"""#.*|('[^']*'|"[^"]*"|[{}:,]|[^\s{}:,]+)""")


def job_categories() -> dict[str, str]:
    """Native specifications by name. A later file's wins. Raises ValueError, which names the file."""
    paths = ["/etc/slurm_drmaa.conf", os.path.expanduser("~/.slurm_drmaa.conf")]
    categories: dict[str, str] = {}
    for path in filter(os.path.isfile, [*paths, os.environ.get("SLURM_DRMAA_CONF", "")]):
        try:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                found = _table(filter(None, _TOKEN.findall(file.read()))).get("job_categories", {})
            if not isinstance(found, dict) or not all(isinstance(each, str) for each in found.values()):
                raise ValueError("job_categories must give text for each name")
        except (OSError, ValueError, RecursionError) as error:
            raise ValueError(f"{path}: {error}") from None
        categories |= found
    return categories


def _table(tokens: Iterator[str]) -> dict[str, Any]:
    """Pairs of `key: value,` up to a closing brace. The outermost braces may be left out."""
    table = {}
    while (key := next(tokens, "}")) != "}":
        if key not in ("{", ","):
            colon, value = next(tokens, ""), next(tokens, "}")
            if colon != ":" or value in ("}", ":", ","):
                raise ValueError(f"expected a colon and a value after {key}")
            table[_unquoted(key)] = _table(tokens) if value == "{" else _unquoted(value)
    return table


def _unquoted(token: str) -> str:
    return token[1:-1] if token[0] in "'\"" else token
