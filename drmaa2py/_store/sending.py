"""What goes out with a job that cannot see the job folder. `receiving.py` takes in what comes back.

Such a job cannot make its claim, so it runs only with a permit: a file that repeats the claim, and is written after it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from weakref import WeakSet

from drmaa2py._jobs import dependencies, places
from drmaa2py._jobs.rows import JobEntry, Submission, numbers_by_submission
from drmaa2py._model.constants import PARAMETRIC_INDEX
from drmaa2py._model.errors import OutOfResourceException
from drmaa2py._script import transfer
from drmaa2py._shell import fragment, quote
from drmaa2py.backend import Copying, Handle, Transfer

_gathered: WeakSet[Submission] = WeakSet()


def call(function: str, *arguments: object) -> str:
    return " ".join([function, *(quote(str(argument)) for argument in arguments)])


def request(submission: Submission, first: int, run: int, *, has_environment: bool) -> Transfer:
    """For the native job that starts with task `first`, or gives that task a further run."""
    folder, template = places.transfer_folder(submission.path), submission.template()
    inputs = [f"{submission.path}.sh", *[f"{submission.path}.env"] * has_environment]
    inputs.append(permit := _permit(submission, first, run))
    if run > 1:
        inputs.append(f"{folder}/inputs.{first}.{run}/")
    elif _needs_more(submission):
        inputs.append(f"{folder}/inputs{'.{task}' if _varies(submission) else ''}/")
    log, results = places.returned(submission.path, "{job}", "{task}")
    return Transfer(
        inputs=inputs,
        permit=permit,
        log=log,
        results=results,
        first=first,
        may_restart=bool(template.rerunnable and not template.retry),
        events=places.change_log(submission.table.job_folder),
    )


def _permit(submission: Submission, first: int, run: int) -> str:
    return f"{places.transfer_folder(submission.path)}/{first}.{run}.permit"


def permit(submission: Submission, first: int, run: int, owner: str, handle: Handle) -> None:
    """Tell the jobs what their claim says. The journal hears of the owner only after this, so none waits for ever."""
    if not submission.intent.transfers:
        return
    scheduler = submission.table.scheduler
    scheduler.host.write({(path := _permit(submission, first, run)): owner.encode()})
    if isinstance(scheduler.backend, Copying):
        scheduler.backend.send_permit(handle, path)


def prepare(submission: Submission, files: Mapping[str, bytes]) -> Mapping[str, bytes]:
    """Before its first native job. Returns the files that have yet to be written: of a plain job, all."""
    files = {**files, f"{places.transfer_folder(submission.path)}/inputs/.made": b""}
    if not _needs_more(submission):
        return files
    submission.table.scheduler.host.write(files)
    start = f"{submission.table.job_folder}/"
    direct = (".env", ".made", f"{submission.path}.sh")
    generated = [path.removeprefix(start) for path in files if not path.endswith(direct)]
    own = own_files(submission.commands or submission)
    archives = [call("archive", "script.tar", *generated), call("archive", "state.tar", *own)]
    _run(submission, [*archives, *_giving_inputs(submission, range(submission.intent.count))])
    return {}


def before_release(jobs: Iterable[JobEntry]) -> None:
    """Gather the inputs anew, since prerequisites, or the user who held the jobs, may have made them meanwhile."""
    travelling = (job for job in jobs if job.transfers)
    for submission, numbers in numbers_by_submission(travelling).items():
        template = submission.template()
        if template.submit_as_hold and _needs_more(submission):
            _run(submission, _giving_inputs(submission, numbers))
        elif submission not in _gathered and dependencies.names(template):
            if _needs_more(submission):  # all its tasks have the same prerequisites
                _run(submission, _giving_inputs(submission, range(submission.intent.count)))
            _gathered.add(submission)


def prepare_run(job: JobEntry, run: int) -> None:
    """A further run also gets what the runs before it have left."""
    submission, stems = job.submission, [f"{job.stem}.work.tar", f"{job.stem}.pack"]
    stems += [f"{commands.stem}.ends"] if (commands := submission.commands) else []
    script = f"../../{places.transfer_folder((submission.shared or submission).intent.token)}/pool/script.tar"
    state, record, offers = f"{job.n}.{run}/state.tar", f"{job.n}/record", dict(_inputs(submission, job.n))
    lines = [*offers.values(), call("offer", record, f"{job.path}.rec")]
    lines += [call("archive", state, *stems, *own_files(commands or submission))]
    _run(submission, [*lines, call("give", f"inputs.{job.n}.{run}", script, state, record, *offers)])


def own_files(submission: Submission) -> set[str]:
    return {name for template in submission.templates() for name in transfer.own_files(template, submission)}


def _needs_more(submission: Submission) -> bool:
    """Than its script and its variables."""
    template = submission.template()
    if submission.intent.packs or len(submission.intent.templates) > 1 or template.script is not None:
        return True
    return bool(any(transfer.inputs(template, submission)) or transfer.own_files(template, submission))


def _varies(submission: Submission) -> bool:
    """Whether its tasks have different inputs."""
    tasks = submission.commands or submission
    sources = {
        frozenset(each.name(PARAMETRIC_INDEX) for each in transfer.inputs(it, tasks))
        for it in tasks.templates()
    }
    return len(sources) > 1 or any(PARAMETRIC_INDEX in source for source in sources.pop())


def _inputs(submission: Submission, n: int) -> Iterator[tuple[str, str]]:
    """The names of a task's, each with the line that gathers it. A shared job has those of its commands."""
    tasks = submission.commands or submission
    size = tasks.intent.per_job if tasks is not submission else 1
    for number in range(n * size, min((n + 1) * size, tasks.intent.count)):
        index = str(tasks.indices[number] if tasks.indices else 0)
        for each in transfer.inputs(tasks.template(number), tasks):
            path = places.expand(each.source, {PARAMETRIC_INDEX: index})
            yield each.name(index), call(each.gathering, each.name(index), path)


def _giving_inputs(submission: Submission, numbers: Iterable[int]) -> list[str]:
    if _varies(submission):
        folders = {f"inputs.{n}": dict(_inputs(submission, n)) for n in numbers}
    else:
        folders = {"inputs": dict(_inputs(submission, 0))}
    return [
        *dict.fromkeys(line for lines in folders.values() for line in lines.values()),
        *(call("give", folder, "script.tar", "state.tar", *names) for folder, names in folders.items()),
    ]


def _run(submission: Submission, lines: Sequence[str]) -> None:
    table, folder = submission.table, places.transfer_folder(submission.path)
    start = f"jobs={quote(table.job_folder)} here={quote(folder)}\n{fragment(__package__, 'sending')}"
    result = table.scheduler.host.run_patiently(start + "".join(f"{line} || exit\n" for line in lines))
    if result.status:
        raise result.error(default=OutOfResourceException)
