"""A template's `nativeSpecification`: which scheduler it was written for, and what it means on this one.

Errors are ValueErrors, which do not name the attribute.
"""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Sequence

from drmaa2py import InvalidArgumentException
from drmaa2py.backend import group_options, suggest
from drmaa2py.tools import Options, explain_options
from drmaa2py.v1._dialects import DIALECTS, Dialect, Fields

log = logging.getLogger("drmaa2py")

_VARIABLE = "DRMAA2PY_V1_DIALECT"
# The options of any other backend may look like those of a dialect, and mean something else.
_WITHOUT_SUCH_OPTIONS = ("local", "htcondor")
# The job script does this work, so the backends refuse the native options for it.
_OF_THE_JOB_SCRIPT = {
    *("input_path", "output_path", "error_path", "join_files", "working_directory"),
    *("job_name", "submit_as_hold", "rerunnable", "shell"),
}


def written_for(words: Sequence[str], backend: str) -> list[str]:
    """The scheduler whose options these are. There are several if they mean the same to each."""
    if chosen := os.environ.get(_VARIABLE):
        if chosen not in (*DIALECTS, backend):
            raise ValueError(f"{_VARIABLE} names no scheduler: {chosen!r}{suggest(chosen, DIALECTS)}")
        return [chosen]
    if not words or backend not in (*DIALECTS, *_WITHOUT_SUCH_OPTIONS):
        return [backend]
    is_marked = any(
        mark in words for name, each in DIALECTS.items() if name != backend for mark in each.marks
    )
    if backend in DIALECTS and not is_marked and _readings(words, [backend]):
        return [backend]
    readings = _readings(words, list(DIALECTS))
    known = {name: options for name, options in readings.items() if not options.unknown}
    if len({_meaning(options) for options in known.values()}) > 1:
        raise ValueError(
            f"{' '.join(words)!r} means different things to {' and '.join(known)}; set {_VARIABLE} to one of them"
        )
    if known or backend != "local":
        return list(known) or [backend]
    if not readings:
        raise ValueError(f"{' '.join(words)!r} is no list of options of sbatch, qsub or bsub")
    return [min(readings, key=lambda name: len(readings[name].unknown))]  # whose refusal says most


def _readings(words: Sequence[str], names: Sequence[str]) -> dict[str, Options]:
    """By each of these schedulers to whose options the words look alike."""
    found = {}
    for name in names:
        with contextlib.suppress(InvalidArgumentException):
            found[name] = _explained(DIALECTS[name].respell(words), DIALECTS[name])
    return found


def _explained(words: Sequence[str], dialect: Dialect) -> Options:
    flagged, rest = _take_flags(words, dialect)
    options = explain_options(rest, dialect.name)
    return options._replace(
        portable=options.portable | flagged,
        set_aside=[*options.set_aside, *(each for each in options.unknown if each in dialect.set_aside)],
        unknown=[each for each in options.unknown if each not in dialect.set_aside],
    )


def _meaning(options: Options) -> str:
    """Equal for readings that ask for the same, in whichever fields."""
    fields = {"min_slots": 1, "nodes": 1, **options.portable}
    fields.pop("tasks_per_node", None)
    if each := fields.pop("memory_per_slot", None):
        fields["min_phys_memory"] = each * fields["min_slots"] // fields["nodes"]
    return repr([sorted(fields.items()), options.startup, bool(options.obstacles)])


def _take_flags(words: Sequence[str], dialect: Dialect) -> tuple[Fields, list[str]]:
    fields: Fields = {}
    rest: list[str] = []
    for option in group_options(words):
        if (text := " ".join(option)) in dialect.flags:
            fields |= dialect.flags[text]
        else:
            rest += option
    return fields, rest


def on_own_scheduler(words: Sequence[str], dialect: Dialect, backend: str) -> Fields:
    """The scheduler gets the options as they are, but for those that the job script carries out."""
    fields, rest = _take_flags(words, dialect)
    taken: list[str] = []
    native: list[str] = []
    for option in group_options(rest):
        (taken if dialect.name and _is_for_the_job_script(option, dialect) else native).extend(option)
    if taken:
        options = explain_options(taken, dialect.name)
        fields |= options.portable | options.startup
    return fields | {"native_options": {backend: native} if native else None}


def _is_for_the_job_script(option: Sequence[str], dialect: Dialect) -> bool:
    try:
        options = explain_options(option, dialect.name)
    except InvalidArgumentException:  # the scheduler is the judge
        return False
    concerned = {*options.fields, *options.startup}
    return bool(concerned) and concerned <= _OF_THE_JOB_SCRIPT and not options.unknown


def on_another_scheduler(words: Sequence[str], names: Sequence[str], backend: str) -> Fields:
    """As with a script's directives, what is of the site is set aside, and the rest is a field or is refused."""
    start = f"written for {' or '.join(names)}, so on {backend}"
    dialect = DIALECTS[names[0]]
    try:
        options = _explained(dialect.respell(words), dialect)
    except InvalidArgumentException as error:
        raise ValueError(f"as options of {dialect.name}: {error}") from None
    starts = [f"the option that sets {name}" for name in options.startup if name != "shell"]
    if refused := [*options.unknown, *options.obstacles, *starts]:
        raise ValueError(f"it was {start} these cannot be carried over: {', '.join(refused)}")
    if options.set_aside:
        warn_once(f"nativeSpecification was {start} these are set aside: {', '.join(options.set_aside)}")
    return options.portable | options.startup


@functools.lru_cache(maxsize=1024)
def warn_once(text: str) -> None:
    log.warning("%s", text)


def with_patterns(path: str, dialect: Dialect) -> str:
    """A stream's path, with placeholders for what the scheduler would fill in."""
    if not (dialect.name and path):
        return path
    plain = f"./{path}" if re.match("-|[^/]*:", path) else path  # neither an option nor a host
    return str(explain_options(["-o", plain], dialect.name).portable.get("output_path", path))
