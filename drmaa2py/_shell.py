"""Writing POSIX shell text."""

import functools
import os
import re
from collections.abc import Iterator, Mapping

# Names that a shell refuses, rewrites or obeys.
_SHELLS_OWN = (
    r"_|_d2_.*|BASH(OPTS|PID|_(?!ENV$).*)?|SHELLOPTS|SHLVL|(OLD)?PWD|E?UID|PPID|GROUPS|S?RANDOM|SECONDS|LINENO"
    r"|EPOCH(SECONDS|REALTIME)|HISTCMD|FUNCNAME|DIRSTACK|PIPESTATUS|IFS|OPTIND|PS[124]|POSIXLY_CORRECT"
)
_QUOTED = r"'((?:[^']|'\\'')*)'"
_EXPORT = rf"export (\w+)={_QUOTED}\n|eval {_QUOTED} && export -f (\S+);"


def quote(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def is_exportable(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not re.fullmatch(_SHELLS_OWN, name)


def exports(environment: Mapping[str, str]) -> Iterator[str]:
    """Lines that set variables and bash's exported functions. Unlike `env`, they show in no process list."""
    for name, value in environment.items():
        if match := re.fullmatch(r"BASH_FUNC_([\w.:-]+)(?:%%|\(\))", name):
            definition = quote(f"{match[1]} {value}")
            yield f'[ -z "${{BASH_VERSION-}}" ] || {{ eval {definition} && export -f {match[1]}; }}\n'
        elif is_exportable(name):
            yield f"export {name}={quote(value)}\n"


def exported(text: str) -> dict[str, str]:
    """The reverse of `exports`."""
    environment = {}
    for name, value, definition, function in re.findall(_EXPORT, text):
        if function:
            name, value = f"BASH_FUNC_{function}%%", definition.removeprefix(f"{function} ")
        environment[name] = value.replace("'\\''", "'")
    return environment


@functools.cache
def fragment(package: str, name: str, ending: str = "sh") -> str:
    """The text of a file in one of our packages. `importlib.resources` would take 7 ms to load."""
    folder = os.path.join(os.path.dirname(__file__), *package.split(".")[1:])
    with open(f"{folder}/{name}.{ending}", encoding="utf-8") as file:
        return file.read()
