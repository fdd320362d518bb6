"""From a request to bsub's command line, and from bsub's answer to an id."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from drmaa2py.backend import (
    Handle,
    InvalidArgumentException,
    Option,
    OutcomeUnknown,
    Request,
    Result,
    format_range,
    merge_options,
)
from drmaa2py_backends.lsf import requirements, resources
from drmaa2py_backends.lsf.dialect import Dialect, Facts
from drmaa2py_backends.lsf.errors import ERRORS, IN_DOUBT, is_outage
from drmaa2py_backends.lsf.ids import SINGLE, parse_id
from drmaa2py_backends.lsf.times import next_minute

_REFUSED = {
    **dict.fromkeys(
        ("-K", "-I", "-Ip", "-Is", "-IS", "-ISp", "-ISs", "-IX", "-XF", "-tty"), "bsub would block"
    ),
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
_IBM_FLAGS = {*_FLAGS, "-rn", "-Ne", "-ar", "-ti", "-ul", "-hl", "-datachk"}
# volclava 2.2 reads an unknown option as a known one with a value: `-env all` writes errors to the file "nv".
_LAVA_VALUED = {f"-{name}" for name in "a b c C D E Ep f F k L m M n p P q R S sp t u v W".split()}  # noqa: SIM905
_SUBMITTED = re.compile(r"Job <(\d+)> is submitted")
_ROUTINE = re.compile(r"^\d*$|^Job <\d+> is submitted|^Job will be (?:scheduled after|terminated by)")
PLAIN_ANSWER = r"Job <([1-9][0-9]{0,17})> is submitted to (default )?queue <[A-Za-z0-9_.-]+>\."
# Without a year, volclava takes a minute that has just passed for that minute of next year.
_MARGIN = timedelta(seconds=5)


def bsub_command(request: Request, facts: Facts, now: datetime) -> list[str]:
    """The script goes on standard input."""
    generated = [
        ("-o", "/dev/null"),  # without it LSF mails the output
        *_messages(request.messages),
        *_identity(request, facts.dialect),
        *_scheduling(request, facts, now),
        *_mail(request),
        *resources.resource_options(request.template, facts),
    ]
    native = _split_native(request.native_options, facts.dialect)
    words = merge_options(generated, native, key=_key, families=[{"-r", "-rn"}], refused=_REFUSED)
    return ["bsub", *_with_one_requirement(words, facts.dialect)]


def _messages(path: str) -> Iterator[Option]:
    """Only the error stream: to the output LSF would add its report on every job."""
    if path != "/dev/null" and path.isprintable() and not re.search("%[A-Z]", path):  # `%J` has no escape
        yield "-e", path


def _identity(request: Request, dialect: Dialect) -> Iterator[Option]:
    # volclava 2.2 may start a new plain job before it first looks at its dependency, but never an array.
    single = request.after_any and not request.indices and not dialect.is_ibm
    tag = request.tag + SINGLE if single else request.tag
    name = request.name if dialect.has_descriptions else f"{request.name}.{tag}"
    if single:
        name += "[1]"
    elif request.indices:
        name += f"[{format_range(request.indices)}]"
        name += f"%{request.max_parallel}" if request.max_parallel else ""
    yield "-J", name
    if dialect.has_descriptions:
        yield "-Jd", tag


def _scheduling(request: Request, facts: Facts, now: datetime) -> Iterator[Option]:
    template = request.template
    if request.hold:
        yield ("-H",)
    if template.rerunnable:
        yield ("-r",)
    elif facts.dialect.is_ibm:
        yield ("-rn",)
    if template.queue_name:  # a blank would make it a list of queues
        yield "-q", resources.checked_names("queue_name", [template.queue_name])[0]
    if template.accounting_id:
        yield "-P", template.accounting_id
    if template.reservation_id:
        yield "-U", template.reservation_id
    if template.priority is not None and facts.max_priority:
        yield "-sp", str(_priority(template.priority, facts.max_priority))
    if request.time_limit:
        yield "-W", str(math.ceil(request.time_limit / 60))
    if template.start_time and template.start_time > now:
        yield "-b", _begin(template.start_time, facts.dialect, now)
    if request.after_any:
        yield "-w", " && ".join(f"ended({job})" for job in _prerequisites(request))


def _priority(priority: int, highest: int) -> int:
    """LSF counts from 1, and gives a job that asks for nothing half of the highest."""
    usual = max(highest // 2, 1)
    if not 1 <= usual + priority <= highest:
        raise InvalidArgumentException(f"priority: this site allows {1 - usual} to {highest - usual}")
    return usual + priority


def _begin(start: datetime, dialect: Dialect, now: datetime) -> str:
    if dialect.is_ibm:
        return f"{next_minute(start):%Y:%m:%d:%H:%M}"
    if start - now > timedelta(days=364):
        raise InvalidArgumentException(f"start_time: {dialect.name} cannot wait for a year or more")
    return f"{next_minute(max(start, now + _MARGIN)):%m:%d:%H:%M}"


def _prerequisites(request: Request) -> Iterator[str]:
    for target in request.after_any:
        if target.indices is None:
            yield target.handle.job_id
        else:  # one by one, since LSF pairs a range with the tasks of a dependent array
            yield from (f"{target.handle.job_id}[{index}]" for index in target.indices)


def _mail(request: Request) -> Iterator[Option]:
    template = request.template
    if not template.email:
        return
    if template.email_on_started:
        yield ("-B",)
    if template.email_on_terminated:
        yield ("-N",)
    yield "-u", ",".join(template.email)


def _split_native(words: Sequence[str], dialect: Dialect) -> Iterator[Option]:
    """Every word must be accounted for, because bsub would run a stray one in place of the script."""
    rest = iter(words)
    for name in rest:
        if name in _REFUSED or name in _flags(dialect):
            yield (name,)
        elif not (re.fullmatch(r"-[A-Za-z_]+", name) if dialect.is_ibm else name in _LAVA_VALUED):
            raise InvalidArgumentException(
                f"native_options: {name!r} is no option of {dialect.name}'s bsub; "
                "give each option and each value as an item of its own"
            )
        elif (value := next(rest, None)) is None or re.fullmatch(r"-[A-Za-z_]+", value):
            raise InvalidArgumentException(f"native_options: {name!r} needs a value")
        elif name == "-R":
            yield from requirements.split(value)
        else:
            yield name, value


def _flags(dialect: Dialect) -> set[str]:
    return {"-H", *(_IBM_FLAGS if dialect.is_ibm else _FLAGS)}


def _key(option: Option) -> str:
    return requirements.key(option[1]) if option[0] == "-R" else option[0]


def _with_one_requirement(words: Sequence[str], dialect: Dialect) -> Iterator[str]:
    rest, sections, flags = iter(words), [], _flags(dialect)
    for name in rest:
        if name == "-R":
            sections.append(next(rest))
        else:
            yield from (name,) if name in flags else (name, next(rest))
    if sections:
        yield from ("-R", requirements.join(sections))


def parse_submission(result: Result) -> Handle:
    """Only the id proves success: sites have seen exit status 0 with a refusal, and with no output."""
    said = f"{result.stderr}\n{result.stdout}"
    ids = set(_SUBMITTED.findall(said))
    if not ids and result.status == 0 and "not submitted" not in said:
        ids = {result.stdout.strip()}  # a site's wrapper may print the bare id
    if len(ids) == 1 and (target := parse_id(ids.pop())) and target.indices is None:
        lines = (line.strip() for line in said.split("\n"))
        notice = "\n".join(line for line in lines if not (_ROUTINE.search(line) or is_outage(line)))
        return Handle(target.handle.job_id, notice=notice)
    # A site's notices may hold any words, so only LSF's own verdict says that there is no job.
    refused = "not submitted" in said or "Usage: bsub" in said
    raise result.error(ERRORS if refused else IN_DOUBT, OutcomeUnknown)


def submit_directory(request: Request) -> str:
    """Where bsub runs, which an esub may judge. LSF writes it unescaped into its listings and its event log."""
    return request.directory if request.directory.isprintable() else "/"
