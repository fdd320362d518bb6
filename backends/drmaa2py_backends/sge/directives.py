"""Job scripts with `#$` lines, as Grid Engine's qsub reads them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from drmaa2py.backend import (
    WORKING_DIR,
    Dialect,
    Directive,
    Given,
    LogName,
    Option,
    Rule,
    assigned,
    clock_time,
    filled,
    group_options,
    memory_size,
    not_an_option,
    quoted_words,
    sets,
    touch_time,
    whole_number,
    yes_or_no,
)
from drmaa2py_backends.sge.cluster import DISK
from drmaa2py_backends.sge.submit import NO_VALUE, slot_range

_VALUE_COUNTS = {**dict.fromkeys(NO_VALUE, (0,)), "-pe": (2,), "-binding": (1, 2), "-ar": (1,)}
_MEMORY = (
    *("h_vmem", "s_vmem", "mem_free", "mf", "virtual_free", "vf", "m_mem_free", "h_rss", "h_data"),
    *("mem", "rmem", "memory", "mem_req", "ram", "ram_free", "mfree"),
)
"""Sites differ in which they count. Each is for a slot."""
_GPUS = ("gpu", "gpus", "ngpus", "gpu_card")
_OF_THE_SITE = ("-P", "-ac", "-R", "-js", "-masterq", "-soft")


def _split(text: str) -> Iterator[Directive]:
    """A `#` begins a comment even inside quotes, and `-soft` holds to the end of its line."""
    soft = False
    for name, *values in group_options(quoted_words(text.partition("#")[0], escape="")):
        if not re.fullmatch(r"-[A-Za-z_@]+", name):
            raise not_an_option(name)
        if len(values) not in (counts := _VALUE_COUNTS.get(name, (1,))):
            too_many = len(values) > counts[-1]
            raise not_an_option(values[counts[-1]]) if too_many else ValueError(f"{name} needs a value")
        if name in ("-soft", "-hard"):
            soft = name == "-soft"
        elif soft and name in ("-l", "-q"):
            yield Directive("-soft", "", ["-soft", name, *values, "-hard"])
        elif name == "-l":
            for request in values[0].replace(",", " ").split():
                resource, _, value = request.partition("=")
                yield Directive(f"-l {resource}", value, ["-l", request])
        else:
            yield Directive(name, " ".join(values), [name, *values])


def _is_of_the_site(directive: Directive) -> bool:
    """A resource that is no amount only chooses among the machines."""
    return directive.name in _OF_THE_SITE or (
        directive.name[:3] == "-l " and not directive.value[:1].isdecimal()
    )


def _resources(*names: str) -> list[str]:
    return [f"-l {name}" for name in names]


def _size(text: str) -> int:
    """A small letter counts in thousands."""
    size = memory_size(text, 1 / 1024)
    letter = re.search("[kmgt]", text)
    return math.ceil(size * (1000 / 1024) ** ("kmgt".index(letter[0]) + 1)) if letter else size


def _seconds(text: str) -> int | None:
    if text.lower() == "infinity":
        return None
    return clock_time(":".join(part or "0" for part in text.split(":")), "S", "H:M:S")


def _slots(given: Given) -> dict[str, Any]:
    environment, _, slots = given.get("-pe").rpartition(" ")
    least, _, most = slots.partition("-")
    given.keep()
    given.respell = lambda fields: [
        *("-pe", environment),
        slot_range(fields.get("min_slots", 1), fields.get("max_slots", 1)),
    ]
    return {"min_slots": whole_number(least or "1"), "max_slots": whole_number(most) if most else None}


def _memory(given: Given) -> dict[str, Any]:
    def respell(fields: Mapping[str, Any]) -> list[str]:
        slots = fields.get("min_slots", 1) / fields.get("nodes", 1)
        size = fields.get("memory_per_slot") or math.ceil(fields.get("min_phys_memory", 0) / slots)
        return [word for each in given.directives if size for word in ("-l", f"{each.name[3:]}={size}K")]

    given.keep("memory_per_slot", "min_phys_memory")
    given.respell = respell
    return {"memory_per_slot": max(given.get(each.name, _size) for each in given.directives) or None}


def _disk(given: Given) -> dict[str, Any]:
    given.keep("disk")
    return {"disk": max(given.get(each.name, _size) for each in given.directives) or None}


def _gpus(given: Given) -> dict[str, Any]:
    count = given.last.value.lower()
    given.keep("gpus")
    return {"gpus": 1 if count in ("", "true") else 0 if count in ("0", "false") else whole_number(count)}


def _exclusive(given: Given) -> dict[str, Any]:
    given.keep("exclusive")
    return {"exclusive": given.last.value.lower() not in ("0", "false")}


def _time_limit(given: Given) -> dict[str, Any]:
    """At the soft limit comes SIGUSR1, which ends a script that does not catch it."""
    hard, soft = given.get("-l h_rt", _seconds), given.get("-l s_rt", _seconds)
    if soft or not hard:
        given.keep("warning_time", *["time_limit"] * (not hard))
    return {
        "time_limit": hard or soft,
        "warning_time": hard - soft if hard and soft and soft < hard else None,
    }


def _queue(given: Given) -> dict[str, Any]:
    if not re.fullmatch(r"\w[\w.+-]*", name := given.get("-q")):
        given.set_aside("-q")
        name = None
    return {"queue_name": name}


def _array(given: Given) -> dict[str, Any]:
    throttle = given.get("-tc", lambda text: f"%{int(text)}", "")
    return {"indices": given.get("-t") + throttle} if "-t" in given else {}


_PATTERNS = {
    "$JOB_ID": LogName.NUMBER,
    "$JOB_NAME": LogName.JOB_NAME,
    "$TASK_ID": LogName.INDEX,
    "$USER": LogName.USER,
    "$HOSTNAME": LogName.MACHINE,
}


def _path(text: str) -> str:
    without_host = re.sub("^[^/:]*:", "", text)
    return filled(re.sub(r"^(\$HOME|~)(?=/|$)", lambda _: LogName.HOME, without_host), _PATTERNS)


def _directory(given: Given) -> dict[str, Any]:
    return {"working_directory": WORKING_DIR if given.last.name == "-cwd" else given.get("-wd", _path)}


def default_places(options: Iterable[Option]) -> dict[str, Any]:
    """The directory and the logs that these options of sge_request files give a script."""
    paths = {"-wd": "working_directory", "-o": "output_path", "-e": "error_path"}
    fields: dict[str, Any] = {}
    for name, *values in options:
        if name == "-clear":
            fields.clear()
        elif name == "-cwd":
            fields["working_directory"] = WORKING_DIR
        elif name == "-j" and values:
            fields["join_files"] = values[0].lower().startswith("y")
        elif name in paths and values:
            fields[paths[name]] = _path(values[0])
    return fields


def _prerequisites(given: Given) -> dict[str, Any]:
    if not all(map(str.isdecimal, jobs := given.get("-hold_jid").split(","))):
        given.cannot_carry("-hold_jid")
        return {}
    return {"after_any": jobs}


def _mail(given: Given) -> dict[str, Any]:
    events = given.get("-m", default="")
    given.keep()
    return given.mail("-M", on_start="b" in events, on_end="e" in events or "a" in events)


def _unless_waiting(given: Given) -> dict[str, Any]:
    for name in ("-sync", "-now"):
        if given.get(name, yes_or_no):
            given.cannot_carry(name)
    return {}


def _clear(given: Given) -> dict[str, Any]:
    raise ValueError("-clear is not supported; remove it, and the directives before it")


_RULES = [
    sets("-N", "job_name"),
    sets("-A", "accounting_id"),
    sets("-ar", "reservation_id"),
    sets("-i", "input_path", _path),
    sets("-o", "output_path", _path),
    sets("-e", "error_path", _path),
    sets("-j", "join_files", yes_or_no),
    sets("-r", "rerunnable", yes_or_no),
    sets("-h", "submit_as_hold", lambda _: True),
    sets("-p", "priority", int),
    sets("-a", "start_time", touch_time),
    sets("-v", "job_environment", lambda text: assigned(text) or None),
    sets("-S", "shell", lambda text: text.partition(",")[0].rpartition(":")[2]),
    Rule(["-pe"], _slots),
    Rule(_resources(*_MEMORY), _memory),
    Rule(_resources(*DISK), _disk),
    Rule(_resources(*_GPUS), _gpus),
    Rule(_resources("exclusive", "excl"), _exclusive),
    Rule(_resources("h_rt", "s_rt"), _time_limit),
    Rule(["-q"], _queue),
    Rule(["-t", "-tc"], _array),
    Rule(["-cwd", "-wd"], _directory),
    Rule(["-hold_jid"], _prerequisites),
    Rule(["-m", "-M"], _mail),
    Rule(["-sync", "-now"], _unless_waiting),
    Rule(["-clear"], _clear),
    Rule(["-V", "-terse", "-b", "-shell", "-w"]),
]
_LOGS = tuple(f"{LogName.JOB_NAME}.{stream}{LogName.NUMBER}{LogName.DOT_INDEX}" for stream in "oe")

DIALECT = Dialect(
    prefix=r"#\$",
    split=_split,
    rules=_RULES,
    of_the_site=_is_of_the_site,
    variables={
        "SGE_O_WORKDIR": "{directory}",
        "JOB_ID": "{number}",
        "JOB_NAME": "{name}",
        "NSLOTS": "{slots}",
        "NHOSTS": "{nodes}",
        "SGE_TASK_ID": "{index}",
        "SGE_TASK_FIRST": "{first}",
        "SGE_TASK_LAST": "{last}",
        "SGE_TASK_STEPSIZE": "{step}",
    },
    outside_array={f"SGE_TASK_{name}": "undefined" for name in ("ID", "FIRST", "LAST", "STEPSIZE")},
    adds_up="-(m|M|q|v|ac|hold_jid|soft)",
    starts_at_home=True,
    output=_LOGS[0],
    error=_LOGS[1],
    in_folder=(_LOGS[0], _LOGS[1]),
)
