"""Job scripts with `#$` lines, as Grid Engine's qsub reads them."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import drmaa2py.backend as b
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


def _split(text: str) -> Iterator[b.Directive]:
    """A `#` begins a comment even inside quotes, and `-soft` holds to the end of its line."""
    soft = False
    for name, *values in b.group_options(b.quoted_words(text.partition("#")[0], escape="")):
        if not re.fullmatch(r"-[A-Za-z_@]+", name):
            raise b.not_an_option(name)
        if len(values) not in (counts := _VALUE_COUNTS.get(name, (1,))):
            too_many = len(values) > counts[-1]
            raise b.not_an_option(values[counts[-1]]) if too_many else ValueError(f"{name} needs a value")
        if name in ("-soft", "-hard"):
            soft = name == "-soft"
        elif soft and name in ("-l", "-q"):
            yield b.Directive("-soft", "", ["-soft", name, *values, "-hard"])
        elif name == "-l":
            for request in values[0].replace(",", " ").split():
                resource, _, value = request.partition("=")
                yield b.Directive(f"-l {resource}", value, ["-l", request])
        else:
            yield b.Directive(name, " ".join(values), [name, *values])


def _is_of_the_site(directive: b.Directive) -> bool:
    """A resource that is no amount only chooses among the machines."""
    return directive.name in _OF_THE_SITE or (
        directive.name[:3] == "-l " and not directive.value[:1].isdecimal()
    )


def _resources(*names: str) -> list[str]:
    return [f"-l {name}" for name in names]


def _size(text: str) -> int:
    """A small letter counts in thousands."""
    size = b.memory_size(text, 1 / 1024)
    letter = re.search("[kmgt]", text)
    return math.ceil(size * (1000 / 1024) ** ("kmgt".index(letter[0]) + 1)) if letter else size


def _seconds(text: str) -> int | None:
    if text.lower() == "infinity":
        return None
    return b.clock_time(":".join(part or "0" for part in text.split(":")), "S", "H:M:S")


def _slots(given: b.Given) -> dict[str, Any]:
    environment, _, slots = given.get("-pe").rpartition(" ")
    least, _, most = slots.partition("-")
    given.keep()
    given.respell = lambda fields: [
        *("-pe", environment),
        slot_range(fields.get("min_slots", 1), fields.get("max_slots", 1)),
    ]
    return {"min_slots": b.whole_number(least or "1"), "max_slots": b.whole_number(most) if most else None}


def _memory(given: b.Given) -> dict[str, Any]:
    def respell(fields: Mapping[str, Any]) -> list[str]:
        slots = fields.get("min_slots", 1) / fields.get("nodes", 1)
        size = fields.get("memory_per_slot") or math.ceil(fields.get("min_phys_memory", 0) / slots)
        return [word for each in given.directives if size for word in ("-l", f"{each.name[3:]}={size}K")]

    given.keep("memory_per_slot", "min_phys_memory")
    given.respell = respell
    return {"memory_per_slot": max(given.get(each.name, _size) for each in given.directives) or None}


def _disk(given: b.Given) -> dict[str, Any]:
    given.keep("disk")
    return {"disk": max(given.get(each.name, _size) for each in given.directives) or None}


def _gpus(given: b.Given) -> dict[str, Any]:
    count = given.last.value.lower()
    given.keep("gpus")
    return {"gpus": 1 if count in ("", "true") else 0 if count in ("0", "false") else b.whole_number(count)}


def _exclusive(given: b.Given) -> dict[str, Any]:
    given.keep("exclusive")
    return {"exclusive": given.last.value.lower() not in ("0", "false")}


def _time_limit(given: b.Given) -> dict[str, Any]:
    """At the soft limit comes SIGUSR1, which ends a script that does not catch it."""
    hard, soft = given.get("-l h_rt", _seconds), given.get("-l s_rt", _seconds)
    if soft or not hard:
        given.keep("warning_time", *["time_limit"] * (not hard))
    return {
        "time_limit": hard or soft,
        "warning_time": hard - soft if hard and soft and soft < hard else None,
    }


def _queue(given: b.Given) -> dict[str, Any]:
    if not re.fullmatch(r"\w[\w.+-]*", name := given.get("-q")):
        given.set_aside("-q")
        name = None
    return {"queue_name": name}


def _array(given: b.Given) -> dict[str, Any]:
    throttle = given.get("-tc", lambda text: f"%{int(text)}", "")
    return {"indices": given.get("-t") + throttle} if "-t" in given else {}


_PATTERNS = {
    "$JOB_ID": b.LogName.NUMBER,
    "$JOB_NAME": b.LogName.JOB_NAME,
    "$TASK_ID": b.LogName.INDEX,
    "$USER": b.LogName.USER,
    "$HOSTNAME": b.LogName.MACHINE,
}


def _path(text: str) -> str:
    without_host = re.sub("^[^/:]*:", "", text)
    return b.filled(re.sub(r"^(\$HOME|~)(?=/|$)", lambda _: b.LogName.HOME, without_host), _PATTERNS)


def _directory(given: b.Given) -> dict[str, Any]:
    return {"working_directory": b.WORKING_DIR if given.last.name == "-cwd" else given.get("-wd", _path)}


def default_places(options: Iterable[b.Option]) -> dict[str, Any]:
    """The directory and the logs that these options of sge_request files give a script."""
    paths = {"-wd": "working_directory", "-o": "output_path", "-e": "error_path"}
    fields: dict[str, Any] = {}
    for name, *values in options:
        if name == "-clear":
            fields.clear()
        elif name == "-cwd":
            fields["working_directory"] = b.WORKING_DIR
        elif name == "-j" and values:
            fields["join_files"] = values[0].lower().startswith("y")
        elif name in paths and values:
            fields[paths[name]] = _path(values[0])
    return fields


def _prerequisites(given: b.Given) -> dict[str, Any]:
    if not all(map(str.isdecimal, jobs := given.get("-hold_jid").split(","))):
        given.cannot_carry("-hold_jid")
        return {}
    return {"after_any": jobs}


def _mail(given: b.Given) -> dict[str, Any]:
    events = given.get("-m", default="")
    given.keep()
    return given.mail("-M", on_start="b" in events, on_end="e" in events or "a" in events)


def _unless_waiting(given: b.Given) -> dict[str, Any]:
    for name in ("-sync", "-now"):
        if given.get(name, b.yes_or_no):
            given.cannot_carry(name)
    return {}


def _clear(given: b.Given) -> dict[str, Any]:
    raise ValueError("-clear is not supported; remove it, and the directives before it")


_RULES = [
    b.sets("-N", "job_name"),
    b.sets("-A", "accounting_id"),
    b.sets("-ar", "reservation_id"),
    b.sets("-i", "input_path", _path),
    b.sets("-o", "output_path", _path),
    b.sets("-e", "error_path", _path),
    b.sets("-j", "join_files", b.yes_or_no),
    b.sets("-r", "rerunnable", b.yes_or_no),
    b.sets("-h", "submit_as_hold", lambda _: True),
    b.sets("-p", "priority", int),
    b.sets("-a", "start_time", b.touch_time),
    b.sets("-v", "job_environment", lambda text: b.assigned(text) or None),
    b.sets("-S", "shell", lambda text: text.partition(",")[0].rpartition(":")[2]),
    b.Rule(["-pe"], _slots),
    b.Rule(_resources(*_MEMORY), _memory),
    b.Rule(_resources(*DISK), _disk),
    b.Rule(_resources(*_GPUS), _gpus),
    b.Rule(_resources("exclusive", "excl"), _exclusive),
    b.Rule(_resources("h_rt", "s_rt"), _time_limit),
    b.Rule(["-q"], _queue),
    b.Rule(["-t", "-tc"], _array),
    b.Rule(["-cwd", "-wd"], _directory),
    b.Rule(["-hold_jid"], _prerequisites),
    b.Rule(["-m", "-M"], _mail),
    b.Rule(["-sync", "-now"], _unless_waiting),
    b.Rule(["-clear"], _clear),
    b.Rule(["-V", "-terse", "-b", "-shell", "-w"]),
]
_LOGS = tuple(f"{b.LogName.JOB_NAME}.{stream}{b.LogName.NUMBER}{b.LogName.DOT_INDEX}" for stream in "oe")

DIALECT = b.Dialect(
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
