"""`doctor`: each step from the configuration to a finished job, and what to do about the first that fails."""

import contextlib
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator

import drmaa2py as drmaa2
from drmaa2py import (
    Drmaa2Exception,
    Job,
    JobInfo,
    JobSession,
    JobState,
    JobTemplate,
    MonitoringSession,
    tools,
)
from drmaa2py import TerminationReason as Reason
from drmaa2py._cli import field_names, formatting, job_options, options, templates, terminal
from drmaa2py._cli.exits import FAILURE
from drmaa2py._cli.lookup import temporary_session
from drmaa2py._cli.parser import Arguments, Parser

_STYLES = {"ok": "green", "FAIL": "bold red", "fix": "yellow", "": ""}
_SOURCES = {"argument": "--contact", "variable": "DRMAA2PY_CONTACT", "configuration": "the configuration"}
_INDENT = 21
_PROBE = 'echo written > "$1/probe" && cat "$1/probe" && rm "$1/probe" && printf %s "$PATH"'


class _CheckFailed(Exception):
    """Its arguments are the check's subject, the problem, and what to do about it."""


def doctor_options(parser: Parser) -> None:
    options.add_timeout(parser, "how long the test job may take; 2m by default", default=120)
    job_options.add_resources(parser)
    parser.epilog = "The exit status is 1 if a check fails."


def doctor(arguments: Arguments) -> int:
    template = templates.template(arguments, [])
    try:
        _check_configuration()
        contact = _check_contact(arguments.contact)
        _check_state_folder()
        with _check_scheduler(contact) as monitor:
            _check_machines(monitor)
        with _checking("job folder", _JOB_DIR_FIX), temporary_session(contact.name) as session:
            _check_job(session, template, arguments.timeout)
    except _CheckFailed as failure:
        subject, problem, fix = failure.args
        _line("FAIL", subject, field_names.in_options(str(problem), arguments))
        _line("fix", "", fix)
        return FAILURE
    resources = job_options.given_resources(arguments)
    contact_option = ["--contact", arguments.contact] if arguments.contact else []
    command = shlex.join(["drmaa2py", "run", *contact_option, *resources, "--", "hostname"])
    print(f"\nAll is well{' for jobs with these options' if resources else ''}. Try: {command}")
    return 0


def _line(mark: str, subject: str, text: str) -> None:
    line = f"{mark:<6}{subject:<{_INDENT - 6}}{terminal.one_line(text)}"
    line = terminal.wrapped(line, max(terminal.columns(sys.stdout) or 80, 50), _INDENT)
    print(terminal.paint(mark, _STYLES[mark]) + line.removeprefix(mark), flush=True)


@contextlib.contextmanager
def _checking(subject: str, fix: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (Drmaa2Exception, OSError) as error:
        raise _CheckFailed(subject, error, fix) from None


def _check_configuration() -> None:
    with _checking("configuration", "Correct it, or remove it: every setting has a default."):
        tools.get_settings()
    files = tools.config_files()
    read = ", then ".join(path for path in files if files[path])
    _line("ok", "configuration", read or f"none, and none is needed in {list(files)[-1]}")


def _check_contact(asked: str | None) -> tools.Contact:
    fix = "Choose one with --contact, DRMAA2PY_CONTACT or 'contact' in the configuration."
    with _checking("contact", fix):
        contact = tools.get_contact(asked)
    if contact.source == "detection":
        _explain_detection(contact.name)
    else:
        name = contact.name if contact.name == contact.url else f"{contact.name} ({contact.url})"
        _line("ok", "contact", f"{name}, from {_SOURCES[contact.source]}")
    return contact


def _explain_detection(chosen: str) -> None:
    found = tools.detect_schedulers()
    why = "it is the one that is set up here" if chosen in found else "no scheduler is set up here"
    _line("ok", "contact", f"{chosen}, since {why}")
    for name, words in found.items():
        _line("", "", f"{name}: {words}")
    if chosen not in found:
        _line("", "", "For a cluster, load its module, or use --contact SCHEDULER+ssh://HOST.")


def _check_state_folder() -> None:
    folder = str(tools.get_settings().state_dir)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"written")
    except OSError as error:
        fix = "Make room there, or set state_dir (or DRMAA2PY_STATE_DIR) to a folder that you can write to."
        raise _CheckFailed("state folder", f"cannot write to {folder}: {error.strerror}", fix) from None
    _line("ok", "state folder", folder)


def _check_scheduler(contact: tools.Contact) -> MonitoringSession:
    try:
        monitor = drmaa2.open_monitoring_session(contact.name)
    except Drmaa2Exception as error:
        raise _CheckFailed("scheduler", error, _scheduler_fix(error)) from None
    _line("ok", "scheduler", f"{monitor.drms_name} {monitor.drms_version or ''}".strip())
    return monitor


def _scheduler_fix(error: Drmaa2Exception) -> str:
    if isinstance(error, drmaa2.InvalidArgumentException):
        known = ", ".join(["local", *tools.detect_schedulers()])
        return f"Correct the contact. These schedulers are known: {known}."
    if " over ssh: " in str(error):
        return "Check that 'ssh HOST true' works, with the contact's host."
    return (
        "Check that the scheduler's own commands work in your shell; they may need a 'module load'. "
        "If they fail too, it is down: tell its administrator."
    )


def _check_machines(monitor: MonitoringSession) -> None:
    """None of this is a failure: a site may hide its machines, and a cloud's appear only once a job waits."""
    machines = []
    with contextlib.suppress(Drmaa2Exception):
        machines = monitor.get_all_machines()
    if not machines:
        _line("", "machines", "not shown to you, which jobs do not need")
        return
    usable = [machine for machine in machines if machine.available is not False]
    free = formatting.counted(sum(machine.free_slots or 0 for machine in usable), "free slot")
    _line("ok" if usable else "", "machines", f"{len(usable):,} of {len(machines):,} available, with {free}")


_JOB_DIR_FIX = (
    "Set job_dir in the configuration, or DRMAA2PY_JOB_DIR, to a folder that you and every execution host "
    "can write to under the same path, such as one on a shared scratch disk."
)
_REMOTE_PATH = (
    "It is a non-interactive login shell's. Put what .bashrc adds only on a terminal, such as conda, "
    "in the template's 'setup'."
)
_REQUEST_FIX = (
    "The site may want a certain queue, account or time limit. Try --queue, --account or --time, "
    "and put what works in the contact's 'template' in the configuration."
)


def _check_job(session: JobSession, template: JobTemplate, timeout: float) -> None:
    """It asks for nothing that the user has not, since a site may refuse only the jobs that lack it."""
    folder, began = session.get_files_folder(), time.monotonic()
    is_shared = session.supports("shared_folder")
    template = template.replace(
        remote_command="/bin/sh", args=["-c", _PROBE, "sh", folder if is_shared else "."]
    )
    template = template.replace(job_name=template.job_name or "doctor", output_path=None)
    try:
        with _checking("test job", _REQUEST_FIX):
            job = session.run_job(template)
        info = _await(job, timeout)
    finally:
        with contextlib.suppress(Drmaa2Exception):
            session.terminate_all()
            session.wait_all_terminated(session.get_jobs(), 10)
    job_dir, problem = folder.rsplit("/", 2)[0], formatting.outcome(info)
    if "job_dir" in (info.annotation or "") or info.termination_reason is Reason.LOST:
        raise _CheckFailed("job folder", f"the job left no record in {job_dir}: {problem}", _JOB_DIR_FIX)
    if info.termination_reason is Reason.EXITED and not job.read_output().startswith("written\n"):
        raise _CheckFailed(
            "job folder", f"the job could not write to {job_dir}: {job.read_error()}", _JOB_DIR_FIX
        )
    if info.job_state is not JobState.DONE:
        fix = "Check the contact's 'template', and that execution hosts see this folder. " + _REQUEST_FIX
        raise _CheckFailed("test job", problem, fix)
    machine = formatting.machines(info.allocated_machines) or "an execution host"
    _line("ok", "test job", f"job {job.job_id} ran on {machine}, in {time.monotonic() - began:.1f}s")
    reach = (
        f"{machine} can write to"
        if is_shared
        else "none is shared, so the scheduler carries files to and from"
    )
    _line("ok", "job folder", f"{reach} {job_dir}")
    _line("ok", "PATH of jobs", job.read_output().removeprefix("written\n"))
    if session.is_remote:
        _line("", "", _REMOTE_PATH)


def _await(job: Job, timeout: float) -> JobInfo:
    with contextlib.suppress(drmaa2.TimeoutException):
        return job.wait_terminated(min(timeout, 5))
    if timeout > 5:
        _line("", "test job", f"waiting for job {job.job_id}; Ctrl-C gives up")
        with contextlib.suppress(drmaa2.TimeoutException):
            return job.wait_terminated(timeout - 5)
    info = job.last_info
    state, why = (info.job_state or JobState.QUEUED).name, formatting.wait_reason(info)
    problem = f"job {job.job_id} is still {state} after {timeout:g}s{f' ({why})' if why else ''}"
    fix = (
        "The cluster may just be busy. Choose an idle --queue from 'drmaa2py queues', a short --time that "
        "fits its gaps, or a longer --timeout."
    )
    raise _CheckFailed("test job", problem, fix)
