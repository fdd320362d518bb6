"""Make `import drmaa` find drmaa2py.v1: for one program, which runs in this process, or in the whole environment."""

import importlib.util
import os
import runpy
import shutil
import sys

from drmaa2py.v1 import _environment, install

_USAGE = """\
usage: python -m drmaa2py.v1 (SCRIPT | COMMAND | -m MODULE) [ARGS...]   run one program on drmaa2py
       python -m drmaa2py.v1 --install [--user]   make `import drmaa` find drmaa2py in this environment
       python -m drmaa2py.v1 --uninstall          undo that"""


def _find(program: str) -> str:
    path = program if os.path.isfile(program) else shutil.which(program)
    if path is None:
        sys.exit(f"drmaa2py.v1: there is no script or command {program!r}")
    try:
        with open(path, "rb") as file:
            first = file.readline(256)
    except OSError as error:
        sys.exit(f"drmaa2py.v1: cannot read {path}: {error.strerror}")
    if first.startswith(b"\x7fELF"):
        sys.exit(f"drmaa2py.v1: {path} is not a Python program")
    return path


def _answer(options: list[str]) -> str:
    try:
        match sorted(options):
            case ["--install"] | ["--install", "--user"]:
                return _environment.install(user="--user" in options)
            case ["--uninstall"] | ["--uninstall", "--user"]:
                return _environment.uninstall()
    except OSError as error:
        sys.exit(f"drmaa2py.v1: {error}")
    return _USAGE if {"-h", "--help"} & {*options} else sys.exit(_USAGE)


def main(words: list[str]) -> None:
    if not words or (words[0].startswith("-") and (words[0] != "-m" or len(words) < 2)):
        print(_answer(words))
        return
    install()
    if words[0] == "-m":
        if importlib.util.find_spec(words[1].partition(".")[0] or "-") is None:
            sys.exit(f"drmaa2py.v1: there is no module {words[1]!r}")
        sys.argv[:] = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return
    sys.argv[:] = [path := _find(words[0]), *words[1:]]
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = os.path.dirname(os.path.realpath(path))  # as `python SCRIPT` has it
    runpy.run_path(path, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
