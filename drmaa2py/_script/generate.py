"""Writing the job script: the fixed shell files, followed by what is particular to a submission.

It lives in the job folder. The scheduler gets only a stub that names it, so no text of the user's is ever
scanned for directives, or shown to other users. The parts that few jobs need are loaded only for those.
"""

from collections.abc import Iterator, Mapping, Sequence

from drmaa2py._jobs.record import NO_JOB_FOLDER
from drmaa2py._jobs.rows import TASKS_PER_FOLDER, Submission
from drmaa2py._script import command, launching, scheduler, watchdog
from drmaa2py._script.text import assignments, fixed, function
from drmaa2py._shell import exports, quote
from drmaa2py.backend import Traits, batches, runs

_FIND_COPY_OF_FOLDER = "_d2_folder=${_d2_script:-$0}; _d2_folder=${_d2_folder%/*/*}"
_CHOOSE_TASK = r"""[ "${_d2_tasks_of-}" = "${_d2_stem%/*}" ] || . "${_d2_stem%/*}/tasks.sh"
_d2_tasks_of=${_d2_stem%/*}
eval "_d2_text=\$_d2_task_$((_d2_n % _d2_per_folder))"
eval "$_d2_text"
""".strip()


def stub(submission: Submission, first: int, count: int, shell: str, run: int = 1, job_id: str = "") -> str:
    """What the scheduler runs. It starts in bash where there is one, as dash drops exported functions.

    `job_id` replaces the scheduler's. For a further `run` of one task, it is the id that the task has always had.
    """
    native = submission.native_indices(count) or range(1)
    spans = " ".join(
        f"{span[0]}-{span[-1]}" for span in ([native] if isinstance(native, range) else runs(native))
    )
    return (
        f"#!{shell}\n"
        f"set -- {first} {count} {quote(spans)} {scheduler.step(native)} {run} {quote(job_id)}\n"
        f"{_start_script(submission)}"
    )


def _start_script(submission: Submission) -> str:
    finding = f"_d2_script={quote(f'{submission.path}.sh')}\n"
    if submission.intent.transfers:
        from drmaa2py._script import transfer

        finding = transfer.start_script(submission)
    return (
        f'{finding}[ -r "$_d2_script" ] || exit {NO_JOB_FOLDER}\n'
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
    files = {f"{base}.sh": ""}
    parts = [
        fixed("job", "processes", "signals", "command", "streams"),
        scheduler.functions(traits.shell),
        scheduler.functions_for(traits.shell, submission),
    ]
    if template.script is not None:
        from drmaa2py._script import user_script

        files |= user_script.files(submission)
        parts.append(user_script.functions(template))
    if environment:
        files[f"{base}.env"] = "".join(exports(environment))
        parts.append(fixed("environment"))
    if len(submission.intent.templates) == 1:
        task = command.definitions(template, submission, remote)
    else:  # each task reads only the commands of its own folder, and parses only its own
        task = _CHOOSE_TASK
        files |= _task_files(submission, remote)
    own = [
        assignments(_settings(submission, traits, umask, has_environment=bool(environment))),
        function("_d2_task", [*command.standard_variables(submission), *launching.variables(template), task]),
        *_special_parts(submission, traits, dependency_check),
        '_d2_main "$@"\n',
    ]
    if submission.intent.transfers:
        own = [_FIND_COPY_OF_FOLDER, *(_relocated(part, submission) for part in own)]
    files[f"{base}.sh"] = "\n".join(filter(None, [*parts, *own]))
    return files


def _relocated(text: str, submission: Submission) -> str:
    """For a job that cannot see the job folder, each quoted path there becomes one in its copy."""
    if not submission.intent.transfers:
        return text
    return text.replace(quote(submission.table.job_folder)[1:-1], "'\"$_d2_folder\"'")


def _special_parts(submission: Submission, traits: Traits, dependency_check: Sequence[str]) -> Iterator[str]:
    """Each replaces functions of those before it. The last ones may start the script for another purpose."""
    intent, template = submission.intent, submission.template()
    yield command.functions(submission)
    if intent.resubmittable:
        from drmaa2py._script import runs

        yield runs.functions(submission, traits, dependency_check, _start_script(submission))
    if intent.transfers:
        from drmaa2py._script import transfer

        yield transfer.functions()
    yield watchdog.functions(submission, traits)
    yield launching.functions(template, traits)
    if intent.packs or intent.packed_in:
        from drmaa2py._script import pack

        yield pack.of_shared_job(submission) if intent.packs else pack.of_commands(submission, traits)


def _task_files(submission: Submission, remote: bool) -> Iterator[tuple[str, str]]:
    for numbers in batches(range(submission.intent.count), TASKS_PER_FOLDER):
        texts = (command.definitions(submission.template(n), submission, remote) for n in numbers)
        tasks = {f"task_{at}": _relocated(text, submission) for at, text in enumerate(texts)}
        if submission.intent.packed_in:
            from drmaa2py._script import pack

            tasks |= pack.words(submission, numbers)
        yield f"{submission.path}/{numbers[0] // TASKS_PER_FOLDER}/tasks.sh", assignments(tasks) + "\n"


def _settings(
    submission: Submission, traits: Traits, umask: int | None, *, has_environment: bool
) -> dict[str, object]:
    intent, template = submission.intent, submission.template()
    is_read_again = template.rerunnable or template.retry or launching.has_ranks(template)
    return {
        "token": intent.token,
        "folder": submission.table.job_folder,
        "base": submission.path,
        "home": intent.home,
        "umask": None if umask is None else f"{umask:04o}",
        "total": intent.count,
        "per_folder": TASKS_PER_FOLDER,
        "no_folder": NO_JOB_FOLDER,
        "patience": 60,
        "return": "\r",
        "min_slots": template.min_slots or 1,
        "environment": has_environment and f"{submission.path}.env",
        # Unlike `sources_environment`, this holds for a packed command too, whose retry is a job of its own.
        "inherits": has_environment and (template.clean_environment or not traits.carries_environment),
        "read_once": has_environment and not is_read_again,
        "attempts": template.retry.attempts if template.retry else 0,
        "rerunnable": template.rerunnable,
        "stages_out": bool(template.stage_out_files or intent.transfers),
        "secrets": " ".join(intent.secrets or template.secret_environment or ()),
        "end_signals": " ".join(traits.end_signals),
        "signal_lag": traits.signal_lag or None,
        "reserved": " ".join(map(str, (NO_JOB_FOLDER, *traits.reserved_exit_statuses))),
    }
