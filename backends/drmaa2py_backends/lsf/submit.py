"""From a request to bsub's command line, and what is particular to its answers."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import drmaa2py.backend as b
from drmaa2py_backends.lsf import requirements
from drmaa2py_backends.lsf.client import (
    ERRORS,
    IDS,
    IN_DOUBT,
    OUTAGES,
    SINGLE,
    VARIABLES,
    Dialect,
    LsfClient,
    next_minute,
)
from drmaa2py_backends.lsf.cluster import Facts

JOB_ID = r"Job <([1-9][0-9]{0,17})> is submitted to (default )?queue <[A-Za-z0-9_.-]+>\."
OTHER_JOB_ID = r"(?:^|Job <(?=\d+> is submitted))([1-9][0-9]{0,17})(?:$|> is submitted)"
"""LSF's words amid others, or the bare id, as a site's wrapper may print it."""
ROUTINE = f".*(Job will be scheduled after|Job will be terminated by|{'|'.join(map(re.escape, OUTAGES))}).*"
"""The lines in which bsub repeats the request, or tells of a passing outage."""
OPTIONS_FOR = {
    "submit_as_hold": b.flag("-H"),
    "queue_name": b.flag("-q", pattern=r"\w[\w.-]*"),  # a blank would make it a list of queues
    "accounting_id": b.flag("-P"),
    "reservation_id": b.flag("-U"),
    "time_limit": b.flag("-W", spell=lambda seconds: math.ceil(seconds / 60)),
    "exclusive": b.flag("-x"),
}

BLOCKING = ("-K", "-I", "-Ip", "-Is", "-IS", "-ISp", "-ISs", "-IX", "-XF", "-tty")
_REFUSED = {
    **dict.fromkeys(BLOCKING, "bsub would block"),
    **dict.fromkeys(("-h", "-V"), "bsub would submit nothing"),
    **dict.fromkeys(
        ("-pack", "-json", "-yaml", "-jsdl", "-jsdl_strict", "-Zs"), "it replaces the job's script"
    ),
    **dict.fromkeys(("-i", "-is", "-o", "-oo", "-e", "-eo"), "set input_path, output_path or error_path"),
    "-J": "set job_name, or call run_bulk_jobs for an array",
    "-Jd": "the description carries the tag by which a lost job is found",
    "-cwd": "set working_directory",
    "-env": "set job_environment or clean_environment",
    "-H": "set submit_as_hold",
    "-w": "set after_success, after_failure or after_any",
}
_FLAGS = {"-x", "-r", "-N", "-B"}
IBM_FLAGS = {*_FLAGS, "-rn", "-Ne", "-ar", "-ti", "-ul", "-hl", "-datachk"}
# volclava 2.2 reads an unknown option as a known one with a value: `-env all` writes errors to the file "nv".
_LAVA_VALUED = {f"-{name}" for name in "a b c C D E Ep f F k L m M n p P q R S sp t u v W".split()}  # noqa: SIM905
# Without a year, volclava takes a minute that has just passed for that minute of next year.
_MARGIN = timedelta(seconds=5)
_NEEDED = ("PATH", "HOME", "USER", "LOGNAME", "KRB5CCNAME", "XLSF_UIDDIR", "LSF_*", "LSB_*", "EGO_*")


def command(client: LsfClient, request: b.Request, options: Sequence[b.Option]) -> b.Command:
    """The script goes on standard input, made to drop first the variables that were meant for bsub alone."""
    shebang, _, rest = request.script.partition("\n")
    first = f"unset {' '.join(VARIABLES.fixed)}"
    if _is_single(request, client.dialect):
        first += "; unset LSB_JOBINDEX_END LSB_JOBINDEX_STEP; export LSB_JOBINDEX=0"
    sections = [option[1] for option in options if option[0] == "-R"]
    others = b.words_of(option for option in options if option[0] != "-R")
    return b.Command(
        ["bsub", *others, *(["-R", requirements.join(sections)] if sections else [])],
        stdin=f"{shebang}\n{first}\n{rest}",
        environment=_environment(client, clean=bool(request.template.clean_environment)),
        # An esub may judge it. LSF writes it unescaped into its listings and its event log.
        directory=request.directory if request.directory.isprintable() else "/",
    )


def _environment(client: LsfClient, *, clean: bool) -> dict[str, str]:
    """Only what bsub needs, since it copies all its variables to the job and to LSF's spool."""
    callers = client.host.environment()
    needed = VARIABLES.only(callers, _NEEDED if clean else (*_NEEDED, "LD_LIBRARY_PATH"))
    if clean:
        needed["PATH"] = "/usr/local/bin:/usr/bin:/bin"
    wanted = client.site.options.get("submit_variables", "").split(",")
    return needed | {name: callers[name] for name in wanted if name in callers}


def failure(result: b.Result) -> b.Drmaa2Exception:
    """A site's notices may hold any words, so only LSF's own say that there is no job, whatever the exit status."""
    said = f"{result.stderr}\n{result.stdout}"
    return result.error(
        ERRORS if "not submitted" in said or "Usage: bsub" in said else IN_DOUBT, b.OutcomeUnknown
    )


# The options that take more than one field, or a fact about the site


def options(request: b.Request, facts: Facts, now: datetime) -> Iterator[b.Option]:
    """With one `-R` for each section, so that a native option can replace just that."""
    template = request.template
    yield "-o", "/dev/null"  # without it LSF mails the output
    yield from _messages(request.messages)
    yield from _identity(request, facts.dialect)
    yield from _scheduling(request, facts, now)
    yield from _mail(request)
    yield from _slots(template)
    yield from _memory(template, facts)
    if template.disk:
        yield _reservation("tmp", template.disk, template, facts)
    yield from _placement(template, facts)


def _messages(path: str) -> Iterator[b.Option]:
    """Only the error stream: to the output LSF would add its report on every job."""
    if path != "/dev/null" and path.isprintable() and not re.search("%[A-Z]", path):  # `%J` has no escape
        yield "-e", path


def _is_single(request: b.Request, dialect: Dialect) -> bool:
    """volclava 2.2 may start a new plain job before it first looks at its dependency, but never an array."""
    return bool(request.after_any and not request.indices and not dialect.is_ibm)


def _identity(request: b.Request, dialect: Dialect) -> Iterator[b.Option]:
    single = _is_single(request, dialect)
    tag = request.tag + SINGLE if single else request.tag
    name = request.name if dialect.has_descriptions else f"{request.name}.{tag}"
    if single:
        name += "[1]"
    elif request.indices:
        name += f"[{b.format_range(request.indices)}]"
        name += f"%{request.max_parallel}" if request.max_parallel else ""
    yield "-J", name
    if dialect.has_descriptions:
        yield "-Jd", tag


def _scheduling(request: b.Request, facts: Facts, now: datetime) -> Iterator[b.Option]:
    template = request.template
    if template.rerunnable:
        yield ("-r",)
    elif facts.dialect.is_ibm:
        yield ("-rn",)
    if template.priority is not None and facts.max_priority:
        yield "-sp", str(_priority(template.priority, facts.max_priority))
    if template.start_time and template.start_time > now:
        yield "-b", _begin(template.start_time, facts.dialect, now)
    if request.after_any:
        # One by one, since LSF pairs a range with the tasks of a dependent array.
        yield "-w", " && ".join(f"ended({job})" for job in IDS.spell(request.after_any, ranges=False))


def _priority(priority: int, highest: int) -> int:
    """LSF counts from 1, and gives a job that asks for nothing half of the highest."""
    usual = max(highest // 2, 1)
    if not 1 <= usual + priority <= highest:
        raise b.InvalidArgumentException(f"priority: this site allows {1 - usual} to {highest - usual}")
    return usual + priority


def _begin(start: datetime, dialect: Dialect, now: datetime) -> str:
    if dialect.is_ibm:
        return f"{next_minute(start):%Y:%m:%d:%H:%M}"
    if start - now > timedelta(days=364):
        raise b.InvalidArgumentException(f"start_time: {dialect.name} cannot wait for a year or more")
    return f"{next_minute(max(start, now + _MARGIN)):%m:%d:%H:%M}"


def _mail(request: b.Request) -> Iterator[b.Option]:
    template = request.template
    if not template.email:
        return
    if template.email_on_started:
        yield ("-B",)
    if template.email_on_terminated:
        yield ("-N",)
    yield "-u", ",".join(template.email)


def _slots(template: b.JobTemplate) -> Iterator[b.Option]:
    least = template.min_slots or 1
    spread = (template.nodes or 1) > 1
    # More slots at a fixed number per machine would be more machines.
    most = least if spread else template.max_slots or least
    if template.min_slots or most > 1:
        yield "-n", f"{least},{most}" if most > least else str(least)
    if most > 1:
        yield "-R", f"span[ptile={b.slots_per_machine(template)}]" if spread else "span[hosts=1]"


def _per_machine(template: b.JobTemplate, facts: Facts) -> tuple[int, str]:
    """What an amount must be divided by, and followed by, to count once for each machine."""
    if facts.dialect.has_fix_pack(9):
        return 1, "/host"
    return b.slots_per_machine(template) if facts.reserves_per_task else 1, ""


def memory_per_machine(template: b.JobTemplate) -> int | None:
    """LSF's limit does not follow the slots that it grants, so `memory_per_slot` counts for the most."""
    if not template.memory_per_slot:
        return template.min_phys_memory
    most = template.max_slots if (template.nodes or 1) == 1 else None
    return template.memory_per_slot * (most or b.slots_per_machine(template))


def _memory(template: b.JobTemplate, facts: Facts) -> Iterator[b.Option]:
    if not (memory := memory_per_machine(template)):
        return
    limit = memory * ((template.nodes or 1) if facts.sums_limit else 1)
    has_units = facts.dialect.has_fix_pack(2)
    most = f"{math.ceil(limit / 1024)}MB" if has_units else str(math.ceil(limit / facts.limit_unit))
    yield ("-M", most, "-hl") if facts.multiplies_limit else ("-M", most)
    yield _reservation("mem", memory, template, facts)


def _reservation(resource: str, size: int, template: b.JobTemplate, facts: Facts) -> b.Option:
    """Of so many KiB on each machine. The selection asks for nothing more, and some sites demand it."""
    tasks, method = _per_machine(template, facts)
    if facts.dialect.has_fix_pack(2):
        least = f"{math.ceil(size / tasks / 1024)}MB"
    else:
        least = f"{math.ceil(size / tasks * 10**6 / facts.usage_unit) / 10**6:f}".rstrip("0").rstrip(".")
    return "-R", f"rusage[{resource}={least}{method}] select[{resource}>{least}]"


def _placement(template: b.JobTemplate, facts: Facts) -> Iterator[b.Option]:
    if template.gpus:
        yield "-gpu", _gpus(template, facts)
    if names := template.candidate_machines:
        yield "-m", " ".join(b.plain_word("candidate_machines", name) for name in names)
    for feature in template.features or ():
        yield "-R", f"select[{b.plain_word('features', feature)}]"
    for name in template.excluded_machines or ():
        yield "-R", f"select[hname!='{b.plain_word('excluded_machines', name)}']"


def _gpus(template: b.JobTemplate, facts: Facts) -> str:
    tasks, method = _per_machine(template, facts)
    # By default LSF lets other jobs share a job's GPUs.
    request = f"num={math.ceil((template.gpus or 0) / tasks)}{method}:j_exclusive=yes"
    if template.gpu_type:
        request += f":gmodel={b.plain_word('gpu_type', template.gpu_type)}"
    return request


# Native options


def native_options(dialect: Dialect) -> b.NativeOptions:
    return b.NativeOptions(
        split=functools.partial(_split_native, dialect),
        key=_key,
        families=[{"-r", "-rn"}],
        refused=_REFUSED,
        resources={"-n", "-m", "-q", "-gpu", "-R", "-R mem", "-R span"},
        rivals={"memory": {"-M"}, "time": {"-W"}},
    )


def without_reserved_memory(request: b.Request, native: b.NativeOptions) -> b.Request:
    """A native `rusage` would undo the memory that a retry has raised. Its other reservations stay."""
    kept = (_less_memory(o) if _key(o) == "-R mem" else o for o in native.read(request.native_options))
    return request._replace(native_options=b.words_of(kept))


def _less_memory(option: b.Option) -> b.Option:
    parts = re.split("[:,]", option[1].removeprefix("rusage[").removesuffix("]"))
    others = [part for part in parts if not re.match(r" *(mem|duration|decay) *=", part)]
    return ("-R", f"rusage[{':'.join(others)}]") if others else ()


def _split_native(dialect: Dialect, words: Sequence[str]) -> Iterator[b.Option]:
    """Every word must be accounted for, because bsub would run a stray one in place of the script."""
    rest = iter(words)
    for name in rest:
        if name in _REFUSED or name in (IBM_FLAGS if dialect.is_ibm else _FLAGS):
            yield (name,)
        elif not (re.fullmatch(r"-[A-Za-z_]+", name) if dialect.is_ibm else name in _LAVA_VALUED):
            raise ValueError(
                f"{name!r} is no option of {dialect.name}'s bsub; "
                "give each option and each value as an item of its own"
            )
        elif (value := next(rest, None)) is None or re.fullmatch(r"-[A-Za-z_]+", value):
            raise ValueError(f"{name!r} needs a value")
        elif name == "-R" and not requirements.is_compound(value):
            yield from (("-R", f"{kind}[{content}]") for kind, content in requirements.sections(value))
        else:
            yield name, value


def _key(option: b.Option) -> str:
    """The same for two options if one should replace the other. Selections and other resources add up."""
    if option[0] != "-R" or requirements.is_compound(section := option[1]):
        return option[0]
    if re.search(r"rusage\[(.*\W)?mem *=", section):
        return "-R mem"
    if re.search(r"rusage\[(.*\W)?tmp *=", section):
        return "-R tmp"
    return "-R span" if section.startswith("span[") else f"-R {section}"
