"""From the job folder to the places that a template names, for an ended job that could not reach them."""

import os
import posixpath
import time
from collections.abc import Iterator

from drmaa2py._jobs import places
from drmaa2py._jobs.record import Record, parse_record
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._jobs.status import Outcome
from drmaa2py._model.enums import JobState
from drmaa2py._script import copying, transfer, user_script
from drmaa2py._script.text import assignments
from drmaa2py._shell import fragment
from drmaa2py._store import receiving, writers
from drmaa2py._store.job_folder import JobFolder
from drmaa2py._store.sending import call

_FINE = "-"


def with_results(job: JobEntry, decided: Outcome, *, patient: bool) -> Outcome | None:
    """A job is DONE only once its files are in place. None is "not yet", and an outage raises."""
    host, is_lost = job.table.scheduler.host, decided.state is JobState.UNDETERMINED  # more may turn up
    final = _on_host(job, decided, patient=patient) if receiving.transfers(job) and not is_lost else decided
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
    if (problem := _deliver(job)) is None:
        return None
    if succeeded and not is_whole:
        problem = (
            "the job's files did not come back from its machine, whose scratch folder may have been full"
        )
    if not problem:
        return decided
    annotation = "; ".join(filter(None, (decided.annotation, problem)))
    return decided._replace(state=JobState.FAILED, annotation=annotation)


def _deliver(job: JobEntry) -> str | None:
    """What has gone wrong, if anything. None while another process is at it, since streams are appended only once."""
    host, mark = job.table.scheduler.host, f"{places.transfer_folder(job.submission.path)}/{job.n}.delivered"
    record = parse_record(JobFolder(job.table.scheduler).records([job])[0])
    if not (record and (lines := list(_steps(job, record)))):
        return ""
    if (result := host.claim(mark, None)) is None:
        if not _has_turn(job, mark):
            return None
        settings = assignments({"token": job.submission.intent.token, "n": job.n, "stem": job.path})
        functions = fragment("drmaa2py._script", "copying") + fragment(__package__, "delivering")
        done = host.run_patiently("\n".join([settings, functions, *lines, call("finish", _FINE, mark)]))
        problem = " ".join(done.stderr.split())[:900] or "the job's files could not be put in their places"
        result = host.claim(mark, problem if done.status else _FINE)
    return "" if result == _FINE else result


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


def _steps(job: JobEntry, record: Record) -> Iterator[str]:
    template, intent, host = job.template, job.submission.intent, job.table.scheduler.host
    given = places.places(template, intent.directory)

    def filled(path: str) -> str:
        return places.fill(
            given._replace(output=path),
            home=intent.home,
            stem=job.path,
            index=job.index,
            job_id=job.job_id,
            machine=record.machine,
        ).output

    attempts = [transfer.streams(template, given, job.path, n + 1) for n in range(record.attempt)]
    for at, path in enumerate(dict.fromkeys((given.output, given.error))):
        files = list(dict.fromkeys(each[at] for each in attempts))
        if path.startswith(places.STEM):
            yield from [call("name_last", files[-1], filled(path))] * bool(template.retry)
        elif path != os.devnull:
            yield call("append", ">" if user_script.truncates(template)[at] else ">>", filled(path), *files)
    for place, (source, destination) in enumerate((template.stage_out_files or {}).items()):
        if not (host.is_remote and places.is_callers(destination)):
            name = posixpath.basename(filled(copying.anchored(source))) or "folder"
            yield call("stage_out", place, name, filled(copying.anchored(destination, intent.directory)))
    if not template.stage_out_files and host.read_from(f"{job.path}.work.tar", 0, 0):
        yield call("put_back", filled(given.directory))
