"""Job scripts with `#PBS` lines, as OpenPBS's qsub reads them, and the forms that only Torque has."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.pbs import options

_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|(?<=\S)#|[^#])*""")
_OF_THE_SITE = ("-P", "-W group_list")


def _split(text: str) -> Iterator[b.Directive]:
    for option in options.split(b.quoted_words(_BEFORE_COMMENT.findall(text)[0], comment="")):
        name, value = options.key(option), "".join(option[1:])
        yield b.Directive(name, value if name == option[0] else value.partition("=")[2], option)


def _is_amount(value: str) -> bool:
    """Any other resource only chooses among the machines."""
    return value[:1].isdecimal()


def _is_of_the_site(directive: b.Directive) -> bool:
    return directive.name in _OF_THE_SITE or (directive.name[:3] == "-l " and not _is_amount(directive.value))


def _size(text: str) -> int:
    """A word is eight bytes."""
    words = text.lower().endswith("w")
    return b.memory_size(text[:-1] + "b", 0) * 8 if words else b.memory_size(text, 1 / 1024)


def _count(text: str) -> int:
    return 0 if text == "0" else b.whole_number(text)


# Resources


class _Shape(NamedTuple):
    """What each of some machines must have."""

    nodes: int = 1
    cpus: int = 1
    tasks: int = 1
    memory: int | None = None
    gpus: int | None = None


def _chunk(given: b.Given, name: str, known: set[str]) -> tuple[int, dict[str, str]]:
    """The count and the settings of a request such as `2:ncpus=8:mem=4gb`."""
    text, plus, _ = given.get(name).partition("+")
    if plus:
        given.cannot_carry(name, "its machines differ")
    first, *rest = text.split(":")
    items = rest if first.isdecimal() else [first, *rest]
    settings = {key.lower(): value for key, _, value in (item.partition("=") for item in items)}
    for key in sorted(settings.keys() - known):
        if _is_amount(settings[key]):
            given.cannot_carry(name, f"no field has {key}")
        else:
            given.set_aside(name)
    return b.whole_number(first) if first.isdecimal() else 1, settings


def _select(given: b.Given) -> _Shape:
    """Chunks of one CPU are tasks, which share a machine unless they are scattered."""
    count, chunk = _chunk(given, "-l select", {"ncpus", "mpiprocs", "ompthreads", "mem", "ngpus"})
    cpus, tasks = max(_count(chunk.get("ncpus", "1")), 1), max(_count(chunk.get("mpiprocs", "1")), 1)
    place = given.get("-l place", default="")
    share = count if "pack" in place or (cpus == 1 and "scatter" not in place) else 1
    memory = _size(chunk["mem"]) * share if "mem" in chunk else None
    gpus = _count(chunk["ngpus"]) * share if "ngpus" in chunk else None
    return _Shape(count // share, cpus * share, tasks * share, memory, gpus)


def _job_wide(given: b.Given) -> _Shape:
    count, node = _chunk(given, "-l nodes", {"ppn", "gpus"}) if "-l nodes" in given else (1, {})
    tasks = b.whole_number(node["ppn"]) if "ppn" in node else given.get("-l procs", b.whole_number)
    tasks = tasks or math.ceil(given.get("-l mpiprocs", b.whole_number, 1) / count)
    memory = given.get("-l mem", _size) or given.get("-l vmem", _size)
    gpus = _count(node["gpus"]) * count if "gpus" in node else given.get("-l ngpus", _count)
    cpus = math.ceil(given.get("-l ncpus", b.whole_number, 1) / count)
    return _Shape(count, cpus, tasks, memory and math.ceil(memory / count), gpus and math.ceil(gpus / count))


def _resources(given: b.Given) -> dict[str, Any]:
    shape = _select(given) if "-l select" in given else _job_wide(given)
    for_slot = None if shape.memory else given.get("-l pmem", _size) or given.get("-l pvmem", _size)
    if "-l procs" not in given and ":gpus=" not in given.get("-l nodes", default=""):  # only Torque has these
        given.keep("nodes", "tasks_per_node", "exclusive", "memory_per_slot")
    if "-l mem" not in given and "-l select" not in given and given.replaced is not None:
        given.keep("min_phys_memory")
    if "group=" in (place := given.get("-l place", default="")):
        given.set_aside("-l place")
    return {
        "nodes": shape.nodes,
        "tasks_per_node": shape.tasks,
        "min_slots": shape.nodes * shape.tasks * math.ceil(shape.cpus / shape.tasks),
        "min_phys_memory": shape.memory or None,
        "memory_per_slot": for_slot or None,
        "gpus": shape.gpus,
        "exclusive": "excl" in place or None,
    }


def _disk(given: b.Given) -> dict[str, Any]:
    given.keep("disk")
    return {"disk": given.get(given.last.name, _size) or None}


def _walltime(text: str) -> int:
    return b.clock_time(text.partition(".")[0], "S", "M:S", "H:M:S", "D:H:M:S")


# The rest

_PATTERNS = {
    "^array_index^": b.LogName.INDEX,
    **dict.fromkeys(("$PBS_JOBID", "${PBS_JOBID}"), b.LogName.JOB_ID),
    **dict.fromkeys(("$PBS_JOBNAME", "${PBS_JOBNAME}"), b.LogName.JOB_NAME),
    **dict.fromkeys(("$PBS_ARRAYID", "${PBS_ARRAYID}"), b.LogName.INDEX),
}
_OUTPUT, _ERROR = (f"{b.LogName.JOB_NAME}.{stream}{b.LogName.NUMBER}{b.LogName.DOT_INDEX}" for stream in "oe")


def _path(text: str) -> str:
    return b.filled(re.sub("^[^/:]*:", "", text), _PATTERNS)


def _logs(given: b.Given) -> dict[str, Any]:
    """`-k` leaves a log in the home folder, unless it has `d`."""
    output, error, kept = given.get("-o", _path), given.get("-e", _path), given.get("-k", default="")
    if "d" not in kept:
        output = f"{b.LogName.HOME}/{_OUTPUT}" if "o" in kept else output
        error = f"{b.LogName.HOME}/{_ERROR}" if "e" in kept else error
    if (join := given.get("-j", default="n")) not in ("oe", "eo", "n"):
        raise ValueError(f"-j takes oe, eo or n, not {join!r}")
    if join == "n":
        return {"output_path": output, "error_path": error}
    return {"output_path": output if join == "oe" else error or _ERROR, "join_files": True}


def _array(given: b.Given) -> dict[str, Any]:
    throttle = given.get("-W max_run_subjobs", lambda text: f"%{int(text)}", "")
    indices = given.get("-J") or given.get("-t")
    return {"indices": indices and indices + throttle}


def _mail(given: b.Given) -> dict[str, Any]:
    events = given.get("-m", default="a")
    if "-m" in given:
        given.keep()
    return given.mail("-M", on_start="b" in events, on_end="e" in events)


_SHAPE = ("select", "place", "nodes", "procs", "ncpus", "mpiprocs", "ngpus", "mem", "vmem", "pmem", "pvmem")
_RULES = [
    b.sets("-N", "job_name"),
    b.sets("-q", "queue_name"),
    b.sets("-A", "accounting_id"),
    b.sets("-l walltime", "time_limit", _walltime),
    b.sets("-r", "rerunnable", b.yes_or_no),
    b.sets("-h", "submit_as_hold", lambda _: True),
    b.sets("-p", "priority", int),
    b.sets("-a", "start_time", b.touch_time),
    b.sets("-v", "job_environment", lambda text: b.assigned(text) or None),
    b.sets("-S", "default_shell", lambda text: text.partition(",")[0].partition("@")[0]),
    b.Rule(["-d", "-w"], lambda given: {"working_directory": given.last.value}),
    b.Rule([f"-l {name}" for name in _SHAPE], _resources),
    b.Rule(["-l jobfs", "-l scratch"], _disk),
    b.Rule(["-o", "-e", "-j", "-k"], _logs),
    b.Rule(["-J", "-t", "-W max_run_subjobs"], _array),
    b.Rule(["-W depend"], lambda given: given.get("-W depend", b.prerequisites)),
    b.Rule(["-m", "-M"], _mail),
    b.Rule(["-V", "-f", "-z"]),
]

DIALECT = b.Dialect(
    prefix=r"\s*#PBS",
    split=_split,
    rules=_RULES,
    of_the_site=_is_of_the_site,
    variables={
        "PBS_O_WORKDIR": "{directory}",
        "PBS_JOBID": "{id}",
        "PBS_JOBNAME": "{name}",
        "PBS_NODEFILE": "{hosts}",
        "NCPUS": "{threads}",
        "PBS_ARRAY_INDEX": "{index}",
        # Torque's
        "PBS_ARRAYID": "{index}",
        "PBS_NP": "{slots}",
        "PBS_NUM_NODES": "{nodes}",
        "PBS_NUM_PPN": "{node_slots}",
    },
    everywhere=("PBS_O_WORKDIR", "PBS_ARRAYID", "PBS_NP", "PBS_NUM_NODES", "PBS_NUM_PPN"),
    stops_at=r"(?!:)\s*[^\s#]",
    continues_lines=True,
    first_wins="-l .*",
    default_mail=("-m", "a"),
    startup=b.Startup(truncate_output=True, truncate_error=True),
    starts_at_home=True,
    logs_start_at_caller=True,
    output=_OUTPUT,
    error=_ERROR,
    in_folder=(f"{b.LogName.JOB_ID}.OU", f"{b.LogName.JOB_ID}.ER"),
)
