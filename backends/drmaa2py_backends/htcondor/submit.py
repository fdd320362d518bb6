"""From a request to a submit description. Each of its lines is an option: a key and a value."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import drmaa2py.backend as b
from drmaa2py_backends.htcondor import status
from drmaa2py_backends.htcondor.client import TAG, one_of
from drmaa2py_backends.htcondor.script import ENVIRONMENT, REQUEUE_STATUS

JOB_ID = r"([0-9]+)\.0 - [0-9]+\.[0-9]+"
_HAS_WORDS = 'stringListISubsetMatch("{}", {}, " -")'
OPTIONS_FOR = {
    "min_slots": b.flag("request_cpus"),
    "disk": b.flag("request_disk", "{}K"),
    "gpus": b.flag("request_gpus"),
    "gpu_type": b.flag("require_gpus", _HAS_WORDS.format("{}", "DeviceName"), pattern=r"\w[\w .-]*"),
    "priority": b.flag("priority"),
    "accounting_id": b.flag("accounting_group", pattern=r"\w[\w.-]*"),
    "email": b.flag("notify_user", pattern=r"\w[\w.+@-]*"),
    "time_limit": b.flag(f"MY.{status.TIME_LIMIT}"),
}
OTHER_FIELDS = (
    *("submit_as_hold", "start_time", "max_slots", "min_phys_memory", "memory_per_slot", "features"),
    *("candidate_machines", "excluded_machines", "email_on_terminated"),
)
_SECONDS_TO_END = 30
# The script keeps the time limit, to the second. HTCondor's own is there for a script that hangs.
_SECONDS_PAST_LIMIT = 600
_PLATFORMS = {
    b.OperatingSystem.LINUX: 'TARGET.OpSys == "LINUX"',
    b.OperatingSystem.MACOS: 'TARGET.OpSys == "macOS"',
    b.CpuArchitecture.X64: 'TARGET.Arch == "X86_64"',
    b.CpuArchitecture.ARM64: 'TARGET.Arch == "aarch64"',
    b.CpuArchitecture.PPC64LE: 'TARGET.Arch == "ppc64le"',
}
_MACHINE_NAMES = ("TARGET.Machine", 'split(TARGET.Machine, ".")[0]')
_SPECIAL = r'[$,;="\\\x00-\x1f]'  # in a path, to one key or another

_IS_IDLE, _IS_HELD = f"JobStatus == {status.IDLE}", f"JobStatus == {status.HELD}"
_IS_CANCELLED = f'substr({status.CANCELLED_TASKS} ?: "", ProcId, 1) == "x"'
_AWAITS_PERMIT = f'HoldReasonCode == {status.INPUT_FAILED} && regexp("{status.PERMIT}", HoldReason)'
_HAS_OWN_HOLD = f"{_IS_HELD} && {one_of('HoldReasonCode', sorted(status.OWN_HOLDS))} && !({_AWAITS_PERMIT})"

_LINE = r"\s*(\+?[A-Za-z_][\w.]*)\s*=\s*([^\r\n]*[^\\\s])[ \t]*"
_JOINED = {"requirements": " && ", "periodic_remove": " || ", "periodic_release": " || "}
_REFUSALS = {
    "use the template's command and args": ("executable", "arguments", "shell", "transfer_executable"),
    "use the template's paths": ("input", "output", "error", "initialdir", "initial_dir", "iwd"),
    "use job_environment": ("environment", "env", "getenv"),
    "use submit_as_hold": ("hold",),
    "use max_parallel": ("max_materialize", "max_idle", "materialize_max_idle"),
    "use retry": ("max_retries", "retry_until", "on_exit_remove", "on_exit_hold", "checkpoint_exit_code"),
    "use stage_in_files and stage_out_files, and the contact's option shared_folder": (
        *("should_transfer_files", "when_to_transfer_output", "transfer_input_files", "stream_output"),
        *("transfer_output_files", "transfer_output_remaps", "output_destination", "preserve_relative_paths"),
    ),
    "the job's end could not be told": ("leave_in_queue", "noop_job", "kill_sig", "remove_kill_sig", "queue"),
}


def _native_lines(words: Sequence[str]) -> Iterator[b.Option]:
    for word in words:
        if not (line := re.fullmatch(_LINE, word, re.ASCII)):
            raise ValueError(f"{word!r} is not one line of a submit description, such as 'rank = Memory'")
        key, value = line.groups()
        if key.lower() == "universe" and value.lower() not in ("vanilla", "container", "docker"):
            raise ValueError(f"jobs cannot run in the {value} universe")
        yield key, f"({value})" if key.lower() in _JOINED else value


def _key(option: b.Option) -> str:
    return re.sub(r"^\+", "my.", option[0].lower())


NATIVE = b.NativeOptions(
    split=_native_lines,
    key=_key,
    refused={key: advice for advice, keys in _REFUSALS.items() for key in keys},
    joined=_JOINED,
    resources=("request_cpus", "request_memory", "request_gpus", "require_gpus"),
    rivals={"memory": {"request_memory"}, "time": {"allowed_execute_duration"}},
)


def demands(template: b.JobTemplate) -> Iterator[tuple[str, str]]:
    """Each field that chooses machines, with its test of a machine's ad."""
    for feature in template.features or ():
        yield "features", f"TARGET.{b.plain_word('features', feature, '[A-Za-z_][A-Za-z0-9_]*')} =?= true"
    for field, negation in (("candidate_machines", ""), ("excluded_machines", "!")):
        if names := getattr(template, field):
            tests = (one_of(each, [b.plain_word(field, name) for name in names]) for each in _MACHINE_NAMES)
            yield field, f"{negation}({' || '.join(tests)})"
    for field in ("machine_os", "machine_arch"):
        if test := _PLATFORMS.get(getattr(template, field)):
            yield field, test


def implied_demands(request: b.Request) -> Iterator[tuple[str, str]]:
    """Likewise for what HTCondor adds to the requirements. It takes `request_memroy` for a resource of that name."""
    if disk := request.template.disk:
        yield "disk", f"TARGET.TotalDisk >= {disk}"
    if kind := request.template.gpu_type:  # A machine with GPUs of several kinds shows no name.
        name = f'GPUs_DeviceName ?: "{kind}"'
        yield "gpu_type", f"TARGET.TotalGPUs > 0 && {_HAS_WORDS.format(kind, name)}"
    for key, _ in NATIVE.read(request.native_options):
        if resource := re.fullmatch(r"request_(?!(?:cpus|memory|disk|gpus)$)(\w+)", key, re.IGNORECASE):
            yield f"native_options: {key}", f"TARGET.{resource[1]} =!= undefined"


def options(request: b.Request, requirements: Iterable[str]) -> Iterator[b.Option]:
    """What a user's native options may replace, or add to."""
    template, over = request.template, list(_must_not_start(request))
    yield "batch_name", request.name
    yield "notification", "Complete" if template.email_on_terminated else "Never"
    yield "job_max_vacate_time", str(_SECONDS_TO_END)
    if memory := template.min_phys_memory or (template.memory_per_slot or 0) * (template.min_slots or 1):
        yield "request_memory", str(math.ceil(memory / 1024))
    if request.time_limit:
        yield "allowed_execute_duration", str(request.time_limit + _SECONDS_PAST_LIMIT)
    # deferral_time would take a slot to wait in.
    later = [f"time() >= {math.ceil(template.start_time.timestamp())}"] if template.start_time else []
    later += [f"MY.{status.WITHHELD} =!= true"] * request.withheld
    tests = [*requirements, *(test for _, test in demands(template)), *later]
    tests += [f"!({each})" for each in over]
    yield "requirements", " && ".join(tests) or "true"
    yield "periodic_remove", " || ".join([_HAS_OWN_HOLD, *(f"{_IS_IDLE} && {each}" for each in over)])
    if request.transfer:
        waited = "time() - EnteredCurrentStatus > min({NumHolds * NumHolds, 3600})"
        yield "periodic_release", f"{_AWAITS_PERMIT} && {waited}"
        yield "log", _path(request.transfer.events)


def _start_counter(request: b.Request) -> str | None:
    """For a job that may start only once.

    NumJobStarts is saved late, so a crash on the submit host can lose a start. A job that sees its record finds
    that out itself. For any other, each attempt to start it counts, unless its inputs could not be sent.
    """
    if request.transfer:
        return None if request.transfer.may_restart else "NumShadowStarts"
    return None if request.template.rerunnable or request.template.retry else "NumJobStarts"


def _must_not_start(request: b.Request) -> Iterator[str]:
    if counter := _start_counter(request):
        yield f"(MY.{counter} ?: 0) > (MY.NumHoldsByReason.TransferInputError ?: 0)"
    if request.max_parallel:
        yield _IS_CANCELLED


def _own_lines(request: b.Request) -> Iterator[b.Option]:
    """The script is the shell's input, so that HTCondor itself reports a machine that cannot read it."""
    yield "executable", _path(request.script.partition("\n")[0].removeprefix("#!"))
    yield "transfer_executable", "false"
    yield "input", _path(request.notes)
    yield "environment", ENVIRONMENT
    yield "skip_filechecks", "true"
    yield f"MY.{TAG}", f'"{request.tag}"'
    if counter := _start_counter(request):
        yield f"MY.{status.START_COUNTER}", f'"{counter}"'
    if request.template.retry and not request.transfer:
        yield "on_exit_remove", f"ExitBySignal || ExitCode != {REQUEUE_STATUS}"
    if request.max_parallel:
        yield "max_materialize", str(request.max_parallel)
        yield f"MY.{status.TASK_COUNT}", str(len(request.indices or ()))
    if request.withheld:
        yield f"MY.{status.WITHHELD}", "true"
    if request.hold:  # With `hold`, each later task of a throttled array would be made held.
        yield ("MY.JobMaterializePaused", "1") if request.max_parallel else ("hold", "true")
    yield "should_transfer_files", "YES" if request.transfer else "NO"


def _transfer_lines(transfer: b.Transfer, *, streams: bool) -> Iterator[b.Option]:
    def path(pattern: str) -> str:
        return b.Transfer.filled(_path(pattern), job="$(Cluster)", task="$INT(drmaa2py_task)")

    yield "drmaa2py_task", f"$(Process) + {transfer.first}"
    yield "transfer_input_files", ", ".join(map(path, transfer.inputs))
    yield "output", path(transfer.log)
    yield "stream_output", str(streams).lower()
    yield "when_to_transfer_output", "ON_EXIT"
    yield "transfer_output_files", b.Transfer.RESULTS
    yield "transfer_output_remaps", f'"{b.Transfer.RESULTS} = {path(transfer.results)}"'


def _path(path: str) -> str:
    if special := re.search(_SPECIAL, path):
        raise b.InvalidArgumentException(
            f"job_dir: HTCondor cannot take the {special[0]!r} in the path {path!r}"
        )
    return path


def command(request: b.Request, options: Sequence[b.Option], user: str, *, streams: bool) -> b.Command:
    """The command's directory is the job's `initialdir`. Ours come last, so that no native option changes them."""
    lines = [*options, *_own_lines(request), (f"MY.{status.USER}", f'"{user}"')]
    if request.transfer:
        lines += _transfer_lines(request.transfer, streams=streams)
    description = "".join(f"{key} = {value}\n" for key, value in lines)
    return b.Command(
        ["condor_submit", "-terse"],
        stdin=f"{description}queue {len(request.indices or [0])}\n",
        directory="/" if re.search(_SPECIAL, request.directory) else request.directory,
        files={request.notes: os.fsencode(request.script)},
    )
