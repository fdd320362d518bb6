"""What programs have come to expect of each scheduler's own DRMAA library.

They set streams and the directory through native options, which drmaa2py refuses because its job script does
that work. So those options are taken out here, and become the fields that mean the same.

This is why schedulers are named here, above the core. The habits are those of the C libraries and of no backend,
so the plugin interface is spared them. Any other backend gets the plain `Dialect()`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py.v1 import _slurm

JOB_NAME, USER = "\0name", "\0user"

Fields = dict[str, Any]


class Dialect(NamedTuple):
    flags: Mapping[str, Fields] = {}
    """Whole options, of one word or two, and what they set."""
    valued: Mapping[str, str] = {}
    """Options whose value goes to a field."""
    patterns: Mapping[str, str] = {}
    """What a stream's path may hold. The first that fits counts."""
    index_variable: str | None = None
    starts_at_home: bool = False
    cancel_aborts: bool = False
    """A cancelled job was aborted, not signalled. If it never ran, `wait` raises the error with code 24."""
    joins_values: bool = False
    """A one-letter option and its value may be one word."""
    pairs_are_hours: bool = False
    """A time limit of "24:00" is hours and minutes, where the standard has minutes and seconds."""
    adapt: Callable[[Fields, Sequence[str]], tuple[Fields, list[str]]] | None = None
    """Rewrites the attributes and the native options, before anything else reads them."""
    finish: Callable[[Fields], Fields] = lambda _: {"script_dialect": "none"}
    """The last fields to set. No library reads the directives of a command unasked."""


def _yes_or_no(option: str, field: str) -> dict[str, Fields]:
    return {f"{option} {word}": {field: word[0] == "y"} for word in ("y", "yes", "n", "no")}


_STREAMS = {"-i": "input_path", "-o": "output_path", "-e": "error_path"}
_HOLD = {"submit_as_hold": True}

_DIALECTS = {
    "sge": Dialect(
        flags={
            **{option: {} for option in ("-V", "-now n", "-now no")},
            **_yes_or_no("-b", "is_binary"),
            **_yes_or_no("-j", "join_files"),
            **_yes_or_no("-r", "rerunnable"),
            **_yes_or_no("-shell", "through_shell"),
            "-cwd": {"working_directory": WORKING_DIR},
            "-h": _HOLD,
        },
        valued={**_STREAMS, "-wd": "working_directory", "-N": "job_name", "-S": "shell"},
        patterns={
            "$JOB_ID.$TASK_ID": JOB_ID,
            "$JOB_ID": JOB_ID,
            "$TASK_ID": PARAMETRIC_INDEX,
            "$JOB_NAME": JOB_NAME,
            "$HOME": HOME_DIR,
            "$USER": USER,
        },
        index_variable="SGE_TASK_ID",
        starts_at_home=True,
        cancel_aborts=True,
    ),
    "slurm": Dialect(
        flags={
            "--hold": _HOLD,
            "-H": _HOLD,
            "--requeue": {"rerunnable": True},
            "--no-requeue": {"rerunnable": False},
        },
        valued={
            **_STREAMS,
            "--input": "input_path",
            "--output": "output_path",
            "--error": "error_path",
            **dict.fromkeys(("-D", "--chdir"), "working_directory"),
            **dict.fromkeys(("-J", "--job-name"), "job_name"),
        },
        patterns={
            **dict.fromkeys(("%A_%a", "%A", "%j"), JOB_ID),
            "%a": PARAMETRIC_INDEX,
            "%x": JOB_NAME,
            "%u": USER,
            "%%": "%",
        },
        index_variable="SLURM_ARRAY_TASK_ID",
        joins_values=True,
        pairs_are_hours=True,
        adapt=_slurm.adapt,
        finish=_slurm.as_script,
    ),
    "pbs": Dialect(
        flags={
            "-V": {},
            "-h": _HOLD,
            "-j oe": {"join_files": True},
            "-j n": {"join_files": False},
            **_yes_or_no("-r", "rerunnable"),
        },
        valued={"-o": "output_path", "-e": "error_path", "-N": "job_name"},
        index_variable="PBS_ARRAY_INDEX",
        joins_values=True,
    ),
    "lsf": Dialect(
        flags={"-H": _HOLD, "-r": {"rerunnable": True}, "-rn": {"rerunnable": False}},
        valued={**_STREAMS, "-cwd": "working_directory", "-J": "job_name"},
        patterns={"%J": JOB_ID, "%I": PARAMETRIC_INDEX},
        index_variable="LSB_JOBINDEX",
    ),
}


def dialect_of(backend: str) -> Dialect:
    return _DIALECTS.get(backend, Dialect())


def take_fields(words: Sequence[str], dialect: Dialect) -> tuple[Fields, list[str]]:
    """The fields that native options stand for, and the options that remain."""
    fields: Fields = {}
    kept, rest = [], list(words)
    while rest:
        word = rest.pop(0)
        name, equals, value = word.partition("=")
        if word in dialect.flags:
            fields |= dialect.flags[word]
        elif rest and f"{word} {rest[0]}" in dialect.flags:
            fields |= dialect.flags[f"{word} {rest.pop(0)}"]
        elif rest and word in dialect.valued:
            fields[dialect.valued[word]] = rest.pop(0)
        elif equals and name.startswith("--") and name in dialect.valued:
            fields[dialect.valued[name]] = value
        elif (
            dialect.joins_values
            and (word[:2] in dialect.valued or f"{word[:2]} {word[2:]}" in dialect.flags)
            and word[2:]
        ):
            rest[:0] = word[:2], word[2:]
        else:
            kept.append(word)
    return fields, kept
