"""The job's id for a script that reads it from a variable which must not be exported on another scheduler.

Were it empty, `rm -rf /scratch/$VARIABLE` would remove the parent folder.
"""

import os
import re
from collections.abc import Collection, Iterator

_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"}
_FIRST_COMMAND = r"(?m)^(?=[ \t]*[^\s#])"
_QUOTING = r"""(?xsm)
    (?P<comment>(?<!\S)\#[^\n]*)
    | (?P<trap>\btrap\s+(?:--\s+)?(?:'[^']*'|"(?:\\.|[^"\\])*"))
    | (?P<literal>'[^']*'|<<-?[ \t]*['"\\](?P<end>\w+).*?^\t*(?P=end)$)
    | \\. | "(?:\\.|[^"\\])*"
    """


def uses(script: str, name: str) -> Iterator[re.Match[str]]:
    """Those that give no default, outside lines of comment."""
    for use in re.finditer(rf"\$(?:{name}\b|\{{{name}\b(?!:?[-=?+]))\}}?", script):
        if not script[script.rfind("\n", 0, use.start()) + 1 : use.start()].lstrip().startswith("#"):
            yield use


def is_for_a_shell(script: str) -> bool:
    first = script.partition("\n")[0]
    return not first.startswith("#!") or bool(_SHELLS & {*map(os.path.basename, first[2:].split())})


def with_shell_variables(script: str, names: Collection[str]) -> str:
    """They are set on the line of the first command, so that all lines keep their numbers."""
    used = [name for name in names if any(uses(script, name))]
    if not (used and is_for_a_shell(script)):
        return script
    assign = " ".join(f"{name}=${{DRMAA2PY_JOB_ID:?}}" for name in used)
    unexported = f"case $- in *a*) set +a; {assign}; set -a ;; *) {assign} ;; esac; "
    return re.sub(_FIRST_COMMAND, unexported, script, count=1)


def empty_in_paths(script: str, names: Collection[str]) -> Iterator[tuple[int, str]]:
    """The line and name of each use in a path that is left to another program than the script's own shell."""
    for name in names:
        for use in uses(script, name):
            before, after = script[: use.start()], script[use.end() :]
            word = re.split(r"\s", before[-200:])[-1] + re.split(r"\s", after[:200])[0]
            if "/" in word and not (is_for_a_shell(script) and _shell_reads(script, use.start())):
                yield before.count("\n") + 1, name


def _shell_reads(script: str, at: int) -> bool:
    kinds = (part.lastgroup for part in re.finditer(_QUOTING, script) if part.start() <= at < part.end())
    kind = next(kinds, None)
    return kind in ("comment", "trap") or (kind != "literal" and script[at - 1] != "\\")
