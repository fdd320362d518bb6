"""Job scripts with `#SBATCH` lines, as sbatch reads them."""

import contextlib
import math
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import drmaa2py.backend as b
from drmaa2py_backends.slurm import options
from drmaa2py_backends.slurm.client import expand_hosts

_OF_THE_SITE = {"qos", "prefer", "wckey", "comment"}


def _split(text: str) -> Iterator[b.Directive]:
    for name, value in options.read(b.quoted_words(text)):
        # As one item, a value with blanks would be taken for several options.
        words = [f"--{name}"] if value is None else [f"--{name}", value]
        yield b.Directive(f"--{name}", value or "", words if " " in (value or "") else ["=".join(words)])


# Resources


def _megabytes(text: str) -> int:
    return math.ceil(b.memory_size(text, 1024) / 1024) * 1024


def _least_nodes(text: str) -> int:
    return b.whole_number(text.partition("-")[0])


def _shape(given: b.Given) -> dict[str, Any]:
    """Tasks that may go anywhere share one machine."""
    tasks, each = given.get("--ntasks", b.whole_number), given.get("--ntasks-per-node", b.whole_number)
    nodes, threads = given.get("--nodes", _least_nodes), given.get("--cpus-per-task", b.whole_number, 1)
    if tasks or each or "-" in given.get("--nodes", default=""):
        given.keep(*[] if nodes else ["nodes", "tasks_per_node"])
    if "--ntasks-per-gpu" in given:  # as a native option on its own, it would replace --cpus-per-task
        given.cannot_carry("--ntasks-per-gpu")
    if tasks:
        nodes = min(nodes, tasks) if nodes else math.ceil(tasks / each) if each and tasks > each else None
        each = math.ceil(tasks / (nodes or 1))
        if tasks % (nodes or 1):
            given.cannot_carry("--ntasks", "the tasks cannot be spread evenly")
    return {"nodes": nodes, "tasks_per_node": each, "min_slots": (nodes or 1) * (each or 1) * threads}


def _gpu_request(text: str) -> tuple[str | None, int]:
    if not (match := re.fullmatch(r"(?:([^:,]+):)??([0-9]{1,6})|([^:,]*)", text)):
        raise ValueError(f"cannot read {text!r} as [type:]count")
    return match[1] or match[3] or None, int(match[2] or 1)


def _gres(given: b.Given) -> dict[str, Any]:
    entries = given.get("--gres").removeprefix("gres:").split(",")
    gpus = [entry[4:] for entry in entries if entry.partition(":")[0] == "gpu"]
    if len(entries) > 1 or not gpus:
        given.cannot_carry("--gres")
    if not gpus:
        return {}
    kind, count = _gpu_request(gpus[0])
    return {"gpus": count, "gpu_type": kind if count else None}


def _gpus(given: b.Given) -> dict[str, Any]:
    nodes, tasks = given.earlier.get("nodes", 1), given.earlier.get("tasks_per_node", 1)
    shares = {"--gpus": 1 / nodes, "--gpus-per-node": 1, "--gpus-per-task": tasks}
    name = given.last.name
    kind, count = given.get(name, _gpu_request)
    given.keep()
    return {"gpus": math.ceil(round(count * shares[name], 6)), "gpu_type": kind if count else None}


def _cpus_per_gpu(given: b.Given) -> dict[str, Any]:
    gpus = given.earlier.get("gpus", 1) * given.earlier.get("nodes", 1)
    tasks = given.earlier.get("tasks_per_node", 1) * given.earlier.get("nodes", 1)
    given.keep()
    return {
        "min_slots": math.ceil(given.get("--cpus-per-gpu", b.whole_number) * max(gpus, 1) / tasks) * tasks
    }


def _memory(given: b.Given) -> dict[str, Any]:
    if len(given.directives) > 1:
        raise ValueError("give only one of --mem, --mem-per-cpu and --mem-per-gpu")
    name = given.directives[0].name
    if not (size := given.get(name, _megabytes)):
        given.cannot_carry(name, "it asks for all of a machine's memory")
        return {"min_phys_memory": None, "memory_per_slot": None}
    if name == "--mem-per-gpu":
        given.keep()
        size *= given.earlier.get("gpus") or 1
    return {"memory_per_slot" if name == "--mem-per-cpu" else "min_phys_memory": size}


def _exclusive(given: b.Given) -> dict[str, Any]:
    if given.get("--exclusive"):
        given.cannot_carry("--exclusive")
        return {"exclusive": None}
    return {"exclusive": True}


def _constraint(given: b.Given) -> dict[str, Any]:
    if not re.fullmatch(r"[\w.-]+(&[\w.-]+)*", text := given.get("--constraint")):
        given.set_aside("--constraint")
        return {"features": None}
    return {"features": text.split("&")}


def _nodelist(given: b.Given) -> dict[str, Any]:
    """It asks for all of them."""
    given.keep("candidate_machines")
    return {"candidate_machines": given.get("--nodelist", expand_hosts)}


# Times


def _time_limit(given: b.Given) -> dict[str, Any]:
    text, forms = given.get("--time"), ("M", "M:S", "H:M:S", "D-H", "D-H:M", "D-H:M:S")
    if text.lower() in ("infinite", "unlimited", "-1") or not (seconds := b.clock_time(text, *forms)):
        given.keep("time_limit")
        return {}
    return {"time_limit": math.ceil(seconds / 60) * 60}


def _begin(given: b.Given) -> dict[str, Any]:
    text, now = given.get("--begin").lower(), datetime.now().astimezone()
    if match := re.fullmatch(r"now(?:\+([0-9]{1,9})(?:(second|minute|hour|day|week)s?)?)?", text):
        return {"start_time": now + timedelta(**{f"{match[2] or 'second'}s": int(match[1] or 0)})}
    if re.fullmatch(r"\d{4}-\d\d-\d\d(t\d\d:\d\d(:\d\d)?)?|\d\d?:\d\d(:\d\d)?", text):
        return {"start_time": text.upper()}
    given.cannot_carry("--begin", "write now+DURATION, HH:MM or YYYY-MM-DDTHH:MM")
    return {"start_time": None}


def _signal(given: b.Given) -> dict[str, Any]:
    if not (match := re.fullmatch(r"(?:([BR]+):)?(\w+)(?:@([0-9]{1,5}))?", given.get("--signal"))):
        raise ValueError("write [B:]SIGNAL[@SECONDS]")
    if "B" not in (match[1] or "") or "time_limit" not in given.earlier:
        given.cannot_carry("--signal", "it needs B: and --time")
        return {}
    given.keep("warning_time", "warning_signal")
    signal = int(match[2]) if match[2].isdecimal() else match[2]
    return {"warning_signal": signal, "warning_time": max(int(match[3] or 60), 1)}


# The rest

_PATTERNS = {
    **dict.fromkeys("jJ", b.LogName.NUMBER + b.LogName.UNDERSCORE_INDEX),
    "A": b.LogName.NUMBER,
    "a": b.LogName.INDEX,
    "x": b.LogName.JOB_NAME,
    "u": b.LogName.USER,
    "N": b.LogName.MACHINE,
    "n": "0",
    "t": "0",
    "s": "batch",
    "%": "%",
}


def _pattern(text: str) -> str:
    """A backslash anywhere turns off the meaning of `%`."""
    return re.sub(r"\\(.?)", r"\1", text) if "\\" in text else re.sub(r"%([0-9]*)(.)", _meaning, text)


def _meaning(match: re.Match[str]) -> str:
    meaning, width = _PATTERNS.get(match[2], match[0]), min(int(match[1] or 0), 10)
    if width < 2 or meaning == "0":
        return meaning.zfill(width)
    for number in (b.LogName.NUMBER, b.LogName.INDEX):
        meaning = meaning.replace(number, b.LogName.padded(number, width))
    return meaning


def _open_mode(given: b.Given) -> dict[str, Any]:
    if (mode := given.get("--open-mode").lower()[:1]) not in ("a", "t"):
        raise ValueError("write append or truncate")
    return dict.fromkeys(("truncate_output", "truncate_error"), mode == "t")


def _export(given: b.Given) -> dict[str, Any]:
    text = given.get("--export")
    names = {item.upper() if item.upper() in ("ALL", "NONE", "NIL") else item for item in text.split(",")}
    inherited = [name for name in names - {"ALL", "NONE", "NIL"} if "=" not in name]
    # Without the caller's variables, Slurm reads the login files. Named ones can come only with all the others.
    is_clean = "ALL" not in names and not inherited
    return {
        "job_environment": b.assigned(text) or None,
        "clean_environment": is_clean or None,
        "login": is_clean and "NIL" not in names,
    }


def _dependency(given: b.Given) -> dict[str, Any]:
    if re.fullmatch(r"[a-z]+(:[0-9_]+|,[a-z]+)*", text := given.get("--dependency")):
        with contextlib.suppress(ValueError):
            return b.prerequisites(text)
    given.cannot_carry("--dependency")
    return {}


def _mail(given: b.Given) -> dict[str, Any]:
    events = {*given.get("--mail-type", str.upper, "").split(",")}
    given.keep()
    on_start, on_end = bool(events & {"BEGIN", "ALL"}), bool(events & {"END", "FAIL", "ALL"})
    return given.mail("--mail-user", on_start=on_start, on_end=on_end)


_RULES = [
    b.sets("--job-name", "job_name"),
    b.sets("--partition", "queue_name"),
    b.sets("--account", "accounting_id"),
    b.sets("--reservation", "reservation_id"),
    b.sets("--array", "indices"),
    b.sets("--chdir", "working_directory"),
    b.sets("--input", "input_path", _pattern),
    b.sets("--output", "output_path", _pattern),
    b.sets("--error", "error_path", _pattern),
    b.sets("--hold", "submit_as_hold", lambda _: True),
    b.sets("--nice", "priority", lambda text: -int(text or 100)),
    b.sets("--tmp", "disk", _megabytes),
    b.sets("--exclude", "excluded_machines", expand_hosts),
    b.sets("--get-user-env", "login", lambda _: True),
    b.Rule(["--nodes", "--ntasks", "--ntasks-per-node", "--ntasks-per-gpu", "--cpus-per-task"], _shape),
    b.Rule(["--gres"], _gres),
    b.Rule(["--gpus", "--gpus-per-node", "--gpus-per-task"], _gpus),
    b.Rule(["--cpus-per-gpu"], _cpus_per_gpu),
    b.Rule(["--mem", "--mem-per-cpu", "--mem-per-gpu"], _memory),
    b.Rule(["--exclusive"], _exclusive),
    b.Rule(["--constraint"], _constraint),
    b.Rule(["--nodelist"], _nodelist),
    b.Rule(["--time"], _time_limit),
    b.Rule(["--begin"], _begin),
    b.Rule(["--signal"], _signal),
    b.Rule(["--open-mode"], _open_mode),
    b.Rule(["--export"], _export),
    b.Rule(["--dependency"], _dependency),
    b.Rule(["--mail-type", "--mail-user"], _mail),
    b.Rule(["--requeue", "--no-requeue"], lambda given: {"rerunnable": given.last.name == "--requeue"}),
    b.Rule(["--parsable", "--quiet", "--verbose", "--ignore-pbs"]),
]

DIALECT = b.Dialect(
    prefix="#SBATCH",
    split=_split,
    rules=_RULES,
    of_the_site=lambda directive: directive.name[2:] in _OF_THE_SITE,
    variables={
        "SLURM_SUBMIT_DIR": "{directory}",
        "SLURM_JOB_NAME": "{name}",
        "SLURM_CPUS_PER_TASK": "{threads}",
        **dict.fromkeys(("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"), "{node_slots}"),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), "{nodes}"),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS"), "{tasks}"),
        "SLURM_NTASKS_PER_NODE": "{node_tasks}",
        "SLURM_MEM_PER_NODE": "{memory}",
        "SLURM_MEM_PER_CPU": "{slot_memory}",
        "SLURM_ARRAY_JOB_ID": "{array}",
        "SLURM_ARRAY_TASK_ID": "{index}",
        "SLURM_ARRAY_TASK_MIN": "{first}",
        "SLURM_ARRAY_TASK_MAX": "{last}",
        "SLURM_ARRAY_TASK_STEP": "{step}",
        "SLURM_ARRAY_TASK_COUNT": "{count}",
    },
    proof=("SLURM_JOB_ID", "SLURM_JOBID"),
    programs={"srun": Path(__file__).with_name("srun.sh").read_text("utf-8")},
    stops_at=r"\s*[^\s#]",
    startup=b.Startup(truncate_output=True, truncate_error=True),
    output=f"slurm-{_PATTERNS['j']}.out",
)
