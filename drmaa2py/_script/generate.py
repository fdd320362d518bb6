"""Writing the job script: the fixed shell files, followed by what is particular to a submission.

It lives in the job folder. The scheduler gets only a stub that names it, so no text of the user's is ever
scanned for directives, or shown to other users.
"""

from collections.abc import Iterator, Mapping, Sequence

from drmaa2py._jobs.record import NO_JOB_FOLDER
from drmaa2py._jobs.rows import TASKS_PER_FOLDER, Submission
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import (
    command,
    container,
    copying,
    launching,
    messages,
    pack,
    retry,
    runs,
    scheduler,
    transfer,
    watchdog,
)
from drmaa2py._script.text import assignments, fill, function
from drmaa2py._shell import exports, fragment, quote
from drmaa2py.backend import Traits, batches
from drmaa2py.backend import runs as neighbours

_FIXED_PARTS = ("job", "processes", "signals", "command", "messages", "streams")
_PATIENCE = 60
_CHOOSE_TASK = r"""[ "${_d2_tasks_of-}" = "${_d2_stem%/*}" ] || . "${_d2_stem%/*}/tasks.sh"
_d2_tasks_of=${_d2_stem%/*}
eval "_d2_text=\$_d2_task_$((_d2_n % _d2_per_folder))"
eval "$_d2_text"
""".strip()


def stub(submission: Submission, first: int, count: int, shell: str, run: int = 1, job_id: str = "") -> str:
    """What the scheduler runs. It starts in bash where there is one, as dash drops exported functions.

    For a further `run` of one task, `job_id` is the id that the task has had from the start.
    """
    native = submission.native_indices(count) or range(1)
    spans = " ".join(
        f"{s[0]}-{s[-1]}" for s in ([native] if isinstance(native, range) else neighbours(native))
    )
    return (
        f"#!{shell}\n"
        f"set -- {first} {count} {quote(spans)} {scheduler.step(native)} {run} {quote(job_id)}\n"
        f"{_start_script(submission)}"
    )


def _start_script(submission: Submission) -> str:
    shared = f"_d2_script={quote(f'{submission.path}.sh')}\n"
    return (
        f"{transfer.start_script(submission) if submission.intent.transfers else shared}"
        f'[ -r "$_d2_script" ] || exit {NO_JOB_FOLDER}\n'
        '[ -n "${BASH_VERSION-}" ] || ! command -v bash >/dev/null || exec bash "$_d2_script" "$@"\n'
        '. "$_d2_script"\n'
    )


def script_files(
    submission: Submission,
    traits: Traits,
    environment: Mapping[str, str],
    dependency_check: Sequence[str],
    *,
    remote: bool = False,
    umask: int | None = None,
) -> dict[str, str]:
    """The files by path, the script itself first. `environment` is what the scheduler or a further run lacks."""
    template, base = submission.template(), submission.path
    transfers = submission.intent.transfers
    files = {f"{base}.sh": ""}
    files |= command.files(submission)
    if environment:
        files[f"{base}.env"] = "".join(exports(environment))
    if len(submission.intent.templates) == 1:
        task = command.definitions(template, submission, remote)
    else:  # each task reads only the commands of its own folder, and parses only its own
        task = _CHOOSE_TASK
        files |= _task_files(submission, remote)
    is_native = scheduler.has_native_limit(traits.shell, submission)
    timers = watchdog.timers(template, traits, has_native_limit=is_native)
    settings = _settings(submission, traits, has_environment=bool(environment))
    settings["umask"] = "" if umask is None else f"{umask:04o}"
    functions = {
        "_d2_identify": scheduler.identify(traits.shell, template),
        "_d2_is_ending": ["(", fill(traits.shell.is_ending, signal='"$_d2_first_caught"'), ")"],
        "_d2_is_suspending": [f"({traits.shell.is_suspending})"],
        "_d2_check_memory": [*scheduler.check_memory(traits.shell), *container.check_memory(template)],
        "_d2_prepare_run": _prepare_run(template),
        "_d2_scheduler_terms_steps": [f"({traits.shell.term_steps or ':'})"],
        "_d2_scheduler_variables": scheduler.variables(traits.shell, submission),
        "_d2_begin": [
            *["_d2_start_sending"] * transfers,
            *scheduler.begin(traits.shell, template),
            *retry.begin(template, traits),
            *(f"{line} || return" for line in [*launching.begin(template), *timers]),
        ],
        "_d2_check": command.machine_checks(template),
        "_d2_task": [
            'export DRMAA2PY_ATTEMPT="$_d2_attempt"',
            *command.standard_variables(submission),
            *launching.variables(template),
            task,
        ],
        "_d2_run": pack.start(submission) if submission.intent.packs else [launching.run(template)],
        "_d2_end": _end(submission),
        "_d2_arrange_next": [*["_d2_send_rest"] * transfers, *retry.end(template, traits)],
    }
    parts = [
        *(fragment(__package__, name) for name in _FIXED_PARTS),
        fragment(__package__, "memory") if traits.shell.cgroup else "",
        runs.functions(submission, traits.shell, dependency_check),
        retry.functions(submission, traits, _start_script(submission)),
        watchdog.functions(template, traits, has_native_limit=is_native) if timers else "",
        launching.functions(template, traits.launcher),
        container.functions(template),
        copying.functions(submission),
        transfer.functions(submission),
        assignments(settings),
        *(function(name, lines) for name, lines in functions.items()),
        pack.functions(submission, traits),
        f'{launching.entry(template)} "$@"\n',
    ]
    files[f"{base}.sh"] = transfer.relocated("\n".join(filter(None, parts)), submission)
    return files


def _task_files(submission: Submission, remote: bool) -> dict[str, str]:
    files = {}
    for numbers in batches(range(submission.intent.count), TASKS_PER_FOLDER):
        texts = (command.definitions(submission.template(n), submission, remote) for n in numbers)
        texts = (transfer.relocated(text, submission) for text in texts)
        path = f"{submission.path}/{numbers[0] // TASKS_PER_FOLDER}/tasks.sh"
        tasks = {f"task_{at}": text for at, text in enumerate(texts)}
        files[path] = assignments(tasks | pack.words(submission, numbers)) + "\n"
    return files


def _settings(submission: Submission, traits: Traits, *, has_environment: bool) -> dict[str, object]:
    intent, template = submission.intent, submission.template()
    reads_once = not (template.rerunnable or template.retry or launching.has_ranks(template))
    return {
        "token": intent.token,
        "folder": submission.table.job_folder,
        "base": submission.path,
        "home": intent.home,
        "total": intent.count,
        "per_folder": TASKS_PER_FOLDER,
        "no_folder": NO_JOB_FOLDER,
        "environment": f"{submission.path}.env" if has_environment else "",
        "inherits": "yes"
        if has_environment and (template.clean_environment or not traits.carries_environment)
        else "",
        "read_once": "yes" if has_environment and reads_once else "",
        "attempts": retry.rule(template)[0],
        "secrets": " ".join(intent.secrets or template.secret_environment or ()),
        "patience": _PATIENCE,
        "return": "\r",
        "rerunnable": "yes" if template.rerunnable else "",
        "tracking": traits.shell.tracking,
        "end_signals": " ".join(traits.end_signals),
        "suspend_signal": traits.shell.suspend_signal,
        "signal_lag": traits.signal_lag or "",
        "reserved": " ".join(map(str, (NO_JOB_FOLDER, *traits.reserved_exit_statuses))),
        **messages.settings(traits.shell),
    }


def _prepare_run(template: JobTemplate) -> Iterator[str]:
    """What comes before the sizes of the streams are noted."""
    if template.retry:
        yield "_d2_prepare_attempt"
    if template.script is not None:
        yield '[ "$_d2_attempt" != 1 ] || (_d2_task && _d2_empty_logs)'


def _end(submission: Submission) -> Iterator[str]:
    """What follows the command, still under the watchdog."""
    yield from launching.end(template := submission.template())
    yield from ["_d2_stop_sending"] * submission.intent.transfers
    if template.stage_out_files or submission.intent.transfers:
        yield "(_d2_task && _d2_after) || _d2_undone=yes"
