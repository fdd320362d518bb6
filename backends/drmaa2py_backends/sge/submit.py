"""Turning a request into qsub's options, and reading its answer."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from drmaa2py.backend import (
    InvalidArgumentException,
    JobTemplate,
    Option,
    OutcomeUnknown,
    Request,
    Result,
    format_range,
    merge_options,
    suggest,
)
from drmaa2py_backends.sge import options
from drmaa2py_backends.sge.cell import Cell, Resource
from drmaa2py_backends.sge.errors import SUBMIT_ERRORS
from drmaa2py_backends.sge.formats import stamp

PLAIN_ANSWER = r"([0-9]+)(\.[0-9]+-[0-9]+:[0-9]+)?"
"""What `-terse` prints for a job or an array."""

_REFUSED = {
    **dict.fromkeys(("-sync", "-now"), "qsub would block; wait for the job instead"),
    **dict.fromkeys(("-t", "-tc"), "use run_bulk_jobs"),
    **dict.fromkeys(("-verify", "-help"), "no job would be submitted"),
    **dict.fromkeys(("-b", "-C", "-S", "-shell"), "the job's script would not run as written"),
    **dict.fromkeys(("-i", "-o", "-e", "-j"), "use input_path, output_path, error_path and join_files"),
    **dict.fromkeys(("-cwd", "-wd"), "use working_directory"),
    **dict.fromkeys(("-clear", "-@"), "it could undo the options that the job depends on"),
    "-h": "use submit_as_hold",
    "-r": "use rerunnable",
    "-V": "every user could read the variables, and the job inherits them anyway",
}
_FIXED: list[Option] = [
    ["-terse"],
    ["-b", "n"],
    ["-C", ""],  # No line of the script is a directive.
    ["-S", "/bin/sh"],
    ["-j", "y"],
]
# Defaults that the command line cannot override, and that would change what a template means.
_UNWANTED_DEFAULTS = {"-h", "-t", "-tc", "-V", "-i", "-now", "-verify", "-hold_jid", "-hold_jid_ad", "-m"}
_MEMORY_REQUESTS = ("m_mem_free", "mem_free", "mem_total", "virtual_free", "h_vmem", "h_rss", "h_data")
_CONSTANT_RESOURCE = r"[hs]_\w+|hostname|arch|qname|mem_total|num_proc"
_ID = r'^\s*(?:(\d+)(?:\.\d+-\d+:\d+)?\s*$|Your job(?:-array)? (\d+)\S* \(".*"\) has been submitted)'

# A qdel as the job starts can miss it: the shepherd kills a process group that its child has yet to make. It then
# ignores each KILL within 10 s of the one before, ignored or not, and qmaster sends one with every load report. So
# the job runs on, and for ever where those are frequent. Such a KILL is in the trace before the script begins.
_OBEY_MISSED_KILL = (
    """! command -p grep -qs 'queued signal KILL$' "${SGE_JOB_SPOOL_DIR-}/trace" || kill -KILL $$"""
)

# qsub obeys `-sync y` in a defaults file whatever its command line says, and then waits for the job's end.
# This ends it once it has printed the id, which leaves the job alone. stdbuf makes it print at once.
_WITHOUT_WAITING = """sh -c 'echo $$; exec stdbuf -oL "$@"' sh "$@" | {
    read -r pid
    while IFS= read -r line; do
        printf '%s\\n' "$line"
        case $line in *[!0-9.:-]* | '') ;; *) kill -KILL "$pid" ;; esac
    done
}"""


def command(request: Request, cell: Cell, environment: str | None, defaults: Sequence[Option]) -> list[str]:
    """qsub's argv. `environment` is the parallel environment, and `defaults` are from sge_request files."""
    native = options.split_native(request.native_options)
    generated = [
        *_FIXED,
        *_paths(request),
        *_identity(request, native),
        *_timing(request, native),
        *_billing(request.template),
    ]
    generated += _placement(request.template, cell, environment)
    native = [option for option in native if option[0] not in ("-N", "-hold_jid")]
    if any(option[0] == "-w" and option[1] in ("v", "p") for option in native):
        raise InvalidArgumentException("native_options: '-w' is refused: no job would be submitted")
    memory = {f"-l {name}" for name in (*_MEMORY_REQUESTS, *([cell.memory.name] if cell.memory else []))}
    words = merge_options(generated, native, key=options.key, families=[memory], refused=_REFUSED)
    if "-w" not in words and all(_can_be_verified(o, cell) for o in (*defaults, *generated, *native)):
        words += ["-w", "e"]  # Otherwise a job that fits no queue is accepted, and waits for ever.
    return ["qsub", *_cleared(defaults, [*generated, *native]), *words]


def script(request: Request) -> str:
    """What qsub reads."""
    interpreter, _, rest = request.script.partition("\n")
    return f"{interpreter}\n{_OBEY_MISSED_KILL}\n{rest}"


def is_verified(argv: Sequence[str]) -> bool:
    """Whether the command's last two words make qsub refuse a job that fits no queue."""
    return list(argv[-2:]) == ["-w", "e"]


def at_level(argv: Sequence[str], level: str) -> list[str]:
    """The same command with another level of verification."""
    return [*(argv[:-2] if is_verified(argv) else argv), "-w", level]


def would_wait(defaults: Sequence[Option]) -> bool:
    """Besides yes and no, Open Cluster Scheduler's `-sync` takes the letters of states to wait for."""
    return any(name in ("-sync", "-now") and "".join(values)[:1].lower() != "n" for name, *values in defaults)


def without_waiting(program: str, arguments: Sequence[str]) -> list[str]:
    return ["sh", "-c", _WITHOUT_WAITING, "sh", program, *arguments]


def parse_id(result: Result) -> str:
    """The new job's id. Warnings and a site's banners share its stream, so it must be the only one."""
    ids = {terse or wordy for terse, wordy in re.findall(_ID, result.stdout, re.MULTILINE | re.ASCII)}
    if len(ids) == 1 and not result.status:
        return str(ids.pop())
    raise result.error(SUBMIT_ERRORS if result.status or not ids else (), OutcomeUnknown)


def hosts(candidates: Sequence[str] | None, excluded: Sequence[str] | None = None) -> Iterator[Option]:
    """The request for any of some machines and none of others."""
    terms = []
    if candidates:
        terms.append(_any_of("candidate_machines", candidates))
    if excluded:
        terms.append("!" + _any_of("excluded_machines", excluded))
    if terms:
        yield ["-l", f"hostname={'&'.join(terms)}"]


def slot_range(least: int, most: int) -> str:
    return f"{least}-{most}" if most > least else str(least)


def plain(field: str, text: str, also: str = "") -> str:
    """Text that Grid Engine will not read as a list, a pattern or an expression."""
    if not re.fullmatch(rf"\w[\w.{also}-]*", text, re.ASCII):
        raise InvalidArgumentException(f"{field}: Grid Engine cannot take {text!r}")
    return text


def _any_of(field: str, machines: Sequence[str]) -> str:
    return f"({'|'.join(plain(field, machine) for machine in machines)})"


def _paths(request: Request) -> Iterator[Option]:
    """Grid Engine expands `$JOB_ID` and its like in both, and reads -o as a list of `[host]:path`."""
    yield ["-wd", "/" if re.search(r"[$\n]", request.directory) else request.directory]
    yield ["-o", "/dev/null" if re.search(r"[$,:\n]", request.messages) else request.messages]


def _identity(request: Request, native: Sequence[Option]) -> Iterator[Option]:
    # The name is the only text of a job that both qstat's listing and qacct show, and can search for.
    name = next((option[1] for option in reversed(native) if option[0] == "-N"), request.name)
    yield ["-N", f"{name}.{request.tag}"]
    if request.indices:
        yield ["-t", format_range(request.indices)]
        if request.max_parallel:
            yield ["-tc", str(request.max_parallel)]


def _timing(request: Request, native: Sequence[Option]) -> Iterator[Option]:
    template = request.template
    yield ["-r", "y" if template.rerunnable else "n"]
    if request.hold:
        yield ["-h"]
    if request.time_limit:
        yield ["-l", f"h_rt={request.time_limit}"]
    if template.start_time:
        yield ["-a", stamp(template.start_time + timedelta(microseconds=999_999))]
    if template.priority is not None:
        if not -1023 <= template.priority <= 1024:
            raise InvalidArgumentException(
                "priority: Grid Engine takes -1023 to 0, and from operators to 1024"
            )
        yield ["-p", str(template.priority)]
    # -hold_jid takes no single task, so a job that waits for one waits for its whole array.
    before = [target.handle.job_id for target in request.after_any]
    before += [option[1] for option in native if option[0] == "-hold_jid"]
    if before:
        yield ["-hold_jid", ",".join(dict.fromkeys(before))]


def _billing(template: JobTemplate) -> Iterator[Option]:
    if template.accounting_id:
        yield ["-A", plain("accounting_id", template.accounting_id, "+=")]
    events = "b" * bool(template.email_on_started) + "ea" * bool(template.email_on_terminated)
    yield ["-m", events if template.email and events else "n"]
    if template.email:
        yield ["-M", ",".join(plain("email", address, "@+%=") for address in template.email)]


def _placement(template: JobTemplate, cell: Cell, environment: str | None) -> Iterator[Option]:
    least = template.min_slots or 1
    per_machine = least // (template.nodes or 1)
    if environment:
        # More slots would mean more machines, or more of what is counted for each slot.
        exact = (template.nodes or 1) > 1 or (template.gpus and cell.gpus and cell.gpus.consumable == "YES")
        yield ["-pe", environment, slot_range(least, least if exact else template.max_slots or least)]
    if template.queue_name:
        yield ["-q", plain("queue_name", template.queue_name, "@+")]
    if template.reservation_id:
        if not re.fullmatch(r"[1-9][0-9]*", template.reservation_id):
            raise InvalidArgumentException(f"reservation_id: {template.reservation_id!r} is not a number")
        yield ["-ar", template.reservation_id]
    yield from hosts(template.candidate_machines, template.excluded_machines)
    for request in _resources(template, cell, per_machine):
        yield ["-l", request]


def _resources(template: JobTemplate, cell: Cell, slots: int) -> Iterator[str]:
    if template.min_phys_memory and cell.memory:
        # A queue's limit, such as h_vmem, is multiplied by the slots even where it is not counted.
        per_slot = cell.memory.consumable == "YES" or re.match("[hs]_", cell.memory.name)
        shares = slots if per_slot and cell.memory.consumable in ("YES", "NO") else 1
        yield f"{cell.memory.name}={math.ceil(template.min_phys_memory / shares)}K"
    if template.gpus and cell.gpus:
        yield f"{cell.gpus.name}={_gpu_share(template.gpus, cell.gpus, slots)}"
    if template.gpu_type and cell.gpu_type:
        yield f"{cell.gpu_type.name}={plain('gpu_type', template.gpu_type)}"
    if template.exclusive and cell.exclusive:
        yield f"{cell.exclusive.name}=true"
    for feature in template.features or ():
        flags = [resource.name for resource in cell.resources if resource.type == "BOOL"]
        if cell.resources and feature not in flags:
            raise InvalidArgumentException(f"features: the cell has no {feature!r}{suggest(feature, flags)}")
        yield f"{plain('features', feature)}=true"


def _gpu_share(gpus: int, resource: Resource, slots: int) -> str:
    if resource.consumable != "YES":
        return str(gpus)
    if gpus % slots == 0 or resource.type == "RSMAP":  # A named device cannot be shared out.
        return str(math.ceil(gpus / slots))
    # Rounded down, or three thirds would not fit in one.
    return f"{gpus * 10**6 // slots / 10**6:.6f}"


def _can_be_verified(option: Option, cell: Cell) -> bool:
    """`-w e` ignores what machines report, and so would refuse every request for a load value."""
    if option[0] != "-l" or len(option) < 2:
        return True
    resource = cell.resource(name := option[1].partition("=")[0])
    counted = resource is not None and resource.consumable != "NO"
    return counted or bool(re.fullmatch(_CONSTANT_RESOURCE, resource.name if resource else name))


def _cleared(defaults: Sequence[Option], given: Sequence[Option]) -> list[str]:
    """If any default is unwanted: `-clear`, which drops them all, and then the harmless ones again."""
    if not any(option[0] in _UNWANTED_DEFAULTS for option in defaults):
        return []
    dropped = {*_UNWANTED_DEFAULTS, *_REFUSED, *map(options.key, given)}
    kept = [option for option in defaults if options.key(option) not in dropped]
    return ["-clear", *(word for option in kept for word in option)]
