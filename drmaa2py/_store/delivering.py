"""From the job folder to the places that a template names, for an ended job that could not reach them."""

import os
import posixpath
import time
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone

from drmaa2py._jobs import places
from drmaa2py._jobs.record import Record, parse_record
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._jobs.status import Outcome
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._script import transfer, user_script
from drmaa2py._script.text import assignments
from drmaa2py._shell import fragment
from drmaa2py._store import receiving, writers
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._store.sending import call

_FINE = "-"
_UNKNOWN = Outcome(JobState.FAILED, TerminationReason.LOST)


def with_results(job: JobEntry, decided: Outcome, *, patient: bool) -> Outcome | None:
    """A job is DONE only once its files are in place. None is "not yet", and an outage raises."""
    host, is_lost = job.table.scheduler.host, decided.state is JobState.UNDETERMINED  # more may turn up
    final = _on_host(job, decided, patient=patient) if job.transfers and not is_lost else decided
    if not (final and host.is_remote and places.sends_back(job.template)):
        return final
    from drmaa2py._store import staging  # it loads tarfile

    return staging.with_results(host, staging.results_of(job), final, patient=patient)


def _on_host(job: JobEntry, decided: Outcome, *, patient: bool) -> Outcome | None:
    succeeded, is_whole = decided.state is JobState.DONE, True
    if job.native.real:
        if (taken := receiving.take_all(job, decided.reason, patient=patient and succeeded)) is None:
            return None
        is_whole = taken
    if (result := _deliver(job)) is None:
        return None
    if succeeded and not is_whole:
        result = "the job's files did not come back from its machine, whose scratch folder may have been full"
    annotation = "; ".join(filter(None, (decided.annotation, result.removeprefix(_FINE)))) or None
    state = decided.state if result.startswith(_FINE) else JobState.FAILED
    return decided._replace(state=state, annotation=annotation)


def _deliver(job: JobEntry) -> str | None:
    """`_FINE` and any remarks, or what has gone wrong. None while another process is at it."""
    host, mark = job.table.scheduler.host, f"{places.transfer_folder(job.submission.path)}/{job.n}.delivered"
    record = parse_record(JobFolder(job.table.scheduler).records([job])[0])
    if not (record and (lines := list(_steps(job, record, mark)))):
        return _FINE
    if (result := host.claim(mark, None)) or not _has_turn(job, mark):
        return result
    settings = {
        "token": job.submission.intent.token,
        "n": job.n,
        "stem": job.path,
        "ended": _end(job, record),
    }
    script = [assignments(settings), fragment(__package__, "delivering"), *lines, call("finish", _FINE, mark)]
    done = host.run_patiently("\n".join(script))
    problem = done.stderr or "the job's files could not be put in their places"
    said = problem if done.status else _FINE + done.stdout
    return host.claim(mark, " ".join(said.split())[:900])


def _end(job: JobEntry, record: Record) -> str:
    """For `touch`. Where clocks differ it is rather too late, since results give way to files that are newer."""
    now = datetime.fromtimestamp(job.table.scheduler.host.now(), timezone.utc)
    told = [record.finished, job.status.report.finished if job.status.report else None]
    end = min(max(job.submission.submitted, max(filter(None, told), default=now)), now)
    return end.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def unseen(submissions: Iterable[Submission]) -> list[str]:
    """For jobs that have left the queue, and whose ends no process has seen. Returns what is not in place."""
    jobs = (job for each in submissions if each.intent.transfers for job in each.jobs())
    shared_first = sorted(jobs, key=lambda job: not job.submission.intent.packs)
    ends = (with_results(job, _UNKNOWN, patient=False) for job in shared_first if not job.status.finished)
    remarks = (end.annotation if end else "another process is putting them in place" for end in ends)
    return list(filter(None, remarks))


def _has_turn(job: JobEntry, mark: str) -> bool:
    """The turn passes on from a process that has died, or has been at it for too long on another machine."""
    scheduler, number, me = job.table.scheduler, 0, writers.this_writer()
    while True:
        turn = scheduler.host.claim(f"{mark}.{number}", f"{me} {time.time():.0f}") or ""
        writer, _, since = turn.partition(" ")
        if writer == me:
            return True
        is_late = (
            not writers.is_here(writer) and time.time() - int(since) > scheduler.settings.command_timeout
        )
        if not (is_late or writers.is_dead(writer)):
            return False
        number += 1


def _steps(job: JobEntry, record: Record, mark: str) -> Iterator[str]:
    template, intent, host = job.template, job.submission.intent, job.table.scheduler.host
    given = places.places(template, intent.directory)

    def filled(path: str) -> str:
        return job.filled(given._replace(output=path), record.machine).output

    attempts = [transfer.streams(template, given, job.path, n + 1) for n in range(record.attempt)]
    for at, path in enumerate(dict.fromkeys((given.output, given.error))):
        files = list(dict.fromkeys(each[at] for each in attempts))
        if path.startswith(places.STEM):
            yield from [call("name_last", files[-1], filled(path))] * bool(template.retry)
        elif path != os.devnull:
            how = ">" if user_script.truncates(template)[at] else ">>"
            yield call("append", f"{mark}.{('out', 'err')[at]}", how, filled(path), *files)
    for place, (source, destination) in enumerate((template.stage_out_files or {}).items()):
        if not (host.is_remote and places.is_callers(destination)):
            name = posixpath.basename(filled(places.anchored(source))) or "folder"
            yield call("stage_out", place, name, filled(places.anchored(destination, intent.directory)))
    if not template.stage_out_files and host.read_from(f"{job.path}.work.tar", 0, 0):
        yield call("put_back", filled(given.directory))
