"""Job scripts with `#BSUB` lines, as `bsub < script` reads them."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import drmaa2py.backend as b
from drmaa2py_backends.lsf import requirements
from drmaa2py_backends.lsf.submit import BLOCKING, IBM_FLAGS

_WORD = re.compile(r""""([^"]*)"|'([^']*)'|(\S+)""")
_FLAGS = {*IBM_FLAGS, *BLOCKING, "-H", "-h", "-V", "-Zs"}
_JOINED_VALUE = re.compile(r"""(-[A-Za-z])([^A-Za-z_].*|[a-z]+\[.*)""")
_OF_THE_SITE = ("-G", "-Lp", "-sla", "-app", "-g", "-R order", "-R same")
_SMALLEST_IN_MEGABYTES = 100


def _words(text: str) -> list[str]:
    """Only a whole word can be in quotes, and a comment begins with a word."""
    matches = itertools.takewhile(lambda match: match[0][0] != "#", _WORD.finditer(text))
    words = [match[match.lastindex or 0] for match in matches]
    if any(word.startswith(("'", '"')) and word.count(word[0]) == 1 for word in words):
        raise ValueError("No closing quotation")
    return words


def _split(text: str) -> Iterator[b.Directive]:
    words = _words(text)
    while words:
        name = words.pop(0)
        if match := _JOINED_VALUE.fullmatch(name):
            name, words[:0] = match[1], [match[2].strip("\"'")]
        if not re.fullmatch("-[A-Za-z_]+", name):
            raise b.not_an_option(name)
        if name in _FLAGS:
            yield b.Directive(name, "", [name])
        elif not words:
            raise ValueError(f"{name} needs a value")
        elif name == "-R" and not requirements.is_compound(words[0]):
            for kind, content in requirements.sections(words.pop(0)):
                yield b.Directive(f"-R {kind}", content, ["-R", f"{kind}[{content}]"])
        else:
            yield b.Directive(name, words[0], [name, words.pop(0)])


def _settings(text: str) -> dict[str, str]:
    items = (item.partition("=") for item in re.split("[:,]", text) if item.strip())
    return {key.strip(): value.strip() for key, _, value in items}


# Resources


def _size(given: b.Given, name: str, text: str) -> int:
    """Each site chooses the unit of a bare number. Most have MB, but those with GB have small numbers."""
    if re.fullmatch(r"[0-9.]+", text) and 0 < float(text) < _SMALLEST_IN_MEGABYTES:
        given.cannot_carry(name, f"the unit of {text} is the site's; write {text}MB or {text}GB")
    return b.memory_size(text, 1024)


def _slots(given: b.Given) -> dict[str, Any]:
    """Tasks that may go anywhere share one machine."""
    least, _, most = given.get("-n", default="1").partition(",")
    slots, span = b.whole_number(least), given.get("-R span", _settings, {})
    each = min(b.whole_number(span["ptile"]), slots) if span.get("ptile", "!") != "!" else slots
    if span.keys() - {"ptile", "hosts"} or slots % each:
        given.cannot_carry("-R span", "the slots cannot be spread evenly")
        each = slots
    is_range = most and b.whole_number(most) > slots == each
    return {"min_slots": slots, "max_slots": int(most) if is_range else None, "nodes": slots // each}


def _amounts(given: b.Given, slots: int) -> dict[str, Any]:
    """What is reserved on each machine, where the job has so many slots."""
    fields = {"mem": "min_phys_memory", "tmp": "disk", "scratch": "disk"}
    found: dict[str, Any] = {}
    for key, text in given.get("-R rusage", _settings, {}).items():
        amount, _, method = text.partition("/")
        if key in fields:
            found[fields[key]] = _size(given, "-R rusage", amount) * (slots if method == "task" else 1)
        elif key in ("ngpus_physical", "ngpus_excl_p", "ngpus_excl_t", "ngpus_shared"):
            found["gpus"] = b.whole_number(amount)
        else:
            given.cannot_carry("-R rusage", f"no field has {key}")
    if limit := given.get("-M", lambda text: _size(given, "-M", text.removesuffix("!"))):
        found["min_phys_memory"] = max(found.get("min_phys_memory", 0), limit)
    return {name: amount for name, amount in found.items() if amount}


def _gpus(given: b.Given, slots: int) -> dict[str, Any]:
    request = given.get("-gpu", _settings)
    count, _, method = request.get("num", "1").partition("/")
    if request.keys() - {"-", "num", "mode", "j_exclusive", "gmodel", "aff"}:
        given.cannot_carry("-gpu")
    return {
        "gpus": b.whole_number(count) * (slots if method == "task" else 1),
        "gpu_type": request.get("gmodel"),
    }


def _resources(given: b.Given) -> dict[str, Any]:
    fields = _slots(given)
    slots = fields["min_slots"] // fields["nodes"]
    fields |= _amounts(given, slots) | (_gpus(given, slots) if "-gpu" in given else {})
    if "-n" not in given:
        del fields["min_slots"], fields["nodes"]
    given.keep(*fields, "memory_per_slot")
    return dict.fromkeys(("min_slots", "nodes", "min_phys_memory")) | fields


def _selection(given: b.Given) -> dict[str, Any]:
    """Many sites want the memory and the GPUs named here, too."""
    given.keep()
    if not re.fullmatch(r"(\s*(mem|tmp|ngpus)\s*>=?\s*[0-9.]+\w*\s*(&&|,)?)+", given.get("-R select")):
        given.set_aside("-R select")
    return {}


def _queue(given: b.Given) -> dict[str, Any]:
    if " " in (name := given.get("-q")):
        given.set_aside("-q")
        name = None
    return {"queue_name": name}


def _machines(given: b.Given) -> dict[str, Any]:
    """A name may be a group's, and may end in a preference."""
    given.keep("candidate_machines")
    return {"candidate_machines": [name.partition("+")[0] for name in given.get("-m").split()]}


def _time_limit(given: b.Given) -> dict[str, Any]:
    limit, _, host = given.get("-W").partition("/")
    if host:
        given.keep()
    return {"time_limit": b.clock_time(limit, "M", "H:M")}


# The rest

_PATTERNS = {"%J": b.LogName.NUMBER, "%I": b.LogName.INDEX}


def _path(text: str) -> str:
    return b.filled(text, _PATTERNS)


def _log(stream: str) -> b.Rule:
    """`-oo` and `-eo` replace the file."""

    def read(given: b.Given) -> dict[str, Any]:
        name = given.last.name
        return {f"{stream}_path": given.get(name, _path), f"truncate_{stream}": len(name) == 3}

    return b.Rule([f"-{stream[0]}", f"-{stream[0]}o"], read)


def _name(given: b.Given) -> dict[str, Any]:
    if match := re.fullmatch(r"(.*)\[(.*)\](%[0-9]+)?", text := given.get("-J")):
        return {"job_name": match[1] or None, "indices": match[2] + (match[3] or "")}
    return {"job_name": text}


def _prerequisites(text: str) -> dict[str, list[str]]:
    kinds = {"done": "after_success", "ended": "after_any", "exit": "after_failure"}
    fields: dict[str, list[str]] = {}
    for term in text.split("&&"):
        match = re.fullmatch(r"\s*(?:(done|ended|exit)\(\s*([0-9]+)\s*\)|([0-9]+))\s*", term)
        if not match or (match[1] == "exit" and "after_failure" in fields):
            raise ValueError("only done, ended and one exit of jobs' ids, joined by &&, are supported")
        fields.setdefault(kinds[match[1] or "done"], []).append(match[2] or match[3])
    return fields


def _environment(given: b.Given) -> dict[str, Any]:
    items = [item.strip() for item in given.get("-env").split(",")]
    if any(item.startswith("~") for item in items):
        raise ValueError("leaving out single variables is not supported")
    variables = b.assigned(",".join(items))
    inherits = any(item != "none" and "=" not in item for item in items)
    return {"job_environment": variables or None, "clean_environment": not inherits}


def _mail(given: b.Given) -> dict[str, Any]:
    given.keep()
    return given.mail("-u", on_start="-B" in given, on_end="-N" in given or "-Ne" in given)


_RULES = [
    b.sets("-P", "accounting_id"),
    b.sets("-U", "reservation_id"),
    b.sets("-cwd", "working_directory", _path),
    b.sets("-i", "input_path", _path),
    b.sets("-x", "exclusive", lambda _: True),
    b.sets("-H", "submit_as_hold", lambda _: True),
    b.Rule(["-L"], lambda given: {"login": True}),
    b.Rule(["-r", "-rn"], lambda given: {"rerunnable": given.last.name == "-r"}),
    b.Rule(["-J"], _name),
    b.Rule(["-q"], _queue),
    b.Rule(["-m"], _machines),
    b.Rule(["-W"], _time_limit),
    b.Rule(["-n", "-R span", "-R rusage", "-M", "-gpu"], _resources),
    b.Rule(["-R select"], _selection),
    _log("output"),
    _log("error"),
    b.Rule(["-w"], lambda given: given.get("-w", _prerequisites)),
    b.Rule(["-env"], _environment),
    b.Rule(["-u", "-B", "-N", "-Ne"], _mail),
]

DIALECT = b.Dialect(
    prefix=r"\s*#\s*BSUB(?=\s*[-\u2010-\u2015])",
    split=_split,
    rules=_RULES,
    of_the_site=lambda directive: directive.name in _OF_THE_SITE,
    variables={
        "LS_SUBCWD": "{directory}",
        "LSB_JOBID": "{number}",
        "LSB_JOBNAME": "{name}",
        **dict.fromkeys(("LSB_DJOB_NUMPROC", "LSB_MAX_NUM_PROCESSORS"), "{slots}"),
        "LSB_JOBINDEX": "{index}",
        "LSB_JOBINDEX_END": "{last}",
        "LSB_JOBINDEX_STEP": "{step}",
    },
    everywhere=("LS_SUBCWD",),
    outside_array={"LSB_JOBINDEX": "0"},
    continues_lines=True,
    first_wins="-[nWMcCDFS]",
    adds_up="-R.*",
    in_folder=(
        f"{b.LogName.NUMBER}{b.LogName.DOT_INDEX}.out",
        f"{b.LogName.NUMBER}{b.LogName.DOT_INDEX}.err",
    ),
)
