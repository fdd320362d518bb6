"""Putting into the job folder what comes back from a job that cannot see it. `_script/transfer.sh` sends that.

Any number of processes may do so at once, since all write the same bytes to the same places.
"""

import binascii
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from drmaa2py._jobs import packs, places
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry, NativeJob, Submission
from drmaa2py._jobs.status import Phase
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import OutOfResourceException
from drmaa2py._shell import fragment
from drmaa2py._site.host import Piece
from drmaa2py._store.sending import call, own_files
from drmaa2py.backend import Copying, Target, batches

_LINE = re.compile(rb"^(=|\d{1,12}) ([A-Za-z0-9+/]*=?=?) ([^\0\n]+) \.$", re.MULTILINE)
_OF_A_TASK = r"(/[0-9]+/[0-9]+)?\.(rec|pack|(out|err)(\.attempt[0-9]+)?|(work|back)\.tar)"
_LOGS_AT_ONCE = 16
_WHOLE, _PART = "whole", "part"
_NEVER_BEGUN = (TerminationReason.START_FAILURE, TerminationReason.DEPENDENCY)
_offsets: WeakKeyDictionary[NativeJob, dict[int, int]] = WeakKeyDictionary()
"""How much of each running task's log this process has taken in."""
_patterns: WeakKeyDictionary[Submission, str] = WeakKeyDictionary()


def follow(job: JobEntry) -> None:
    """Take in what a job, or the one that it shares, has added to its log."""
    job = job.carrier
    if not (job.transfers and job.native.real) or job.status.finished:
        return
    host, offsets, (log, _) = job.table.scheduler.host, _offsets.setdefault(job.native, {}), _paths(job)
    _fetch(job, has_ended=False)
    offset = offsets.get(job.n, 0)
    data, size = host.read_from(log, offset, sys.maxsize) or (b"", offset)
    if size < offset:  # the scheduler has started it again
        host.remove([f"{job.path}.out", f"{job.path}.err"])
        offsets[job.n] = 0
        return
    host.write_pieces(list(_pieces(job, data)))
    offsets[job.n] = offset + data.rfind(b"\n") + 1


def read_logs(jobs: Iterable[JobEntry]) -> None:
    """Take in their whole logs, which have their records."""
    sent = [job for job in jobs if job.transfers and job.native.real]
    for batch in batches(sent, _LOGS_AT_ONCE):
        _read_logs(batch)


def _read_logs(jobs: Sequence[JobEntry]) -> list[bytes | None]:
    host = jobs[0].table.scheduler.host
    for job in jobs:
        _fetch(job, has_ended=False)
    logs = host.read([_paths(job)[0] for job in jobs])
    host.write_pieces([it for job, log in zip(jobs, logs, strict=True) for it in _pieces(job, log or b"")])
    return logs


def take_all(job: JobEntry, reason: TerminationReason, *, patient: bool = False) -> bool | None:
    """Once its native job has ended. Returns whether all that it wrote has come, or None if that may yet be."""
    host, (log, results) = job.table.scheduler.host, _paths(job)
    if known := host.claim(mark := f"{log}.read", None):
        return known == _WHOLE
    (data,) = _read_logs([job])
    _fetch(job, has_ended=True)
    is_whole = _unpack(job, results) or b"\nend .\n" in (data or b"")
    if not is_whole and patient:
        return None
    has_begun = data or job.status.started or (job.status.report and job.status.report.started)
    if not is_whole and has_begun and reason not in _NEVER_BEGUN and not host.claim(mark, None):
        _assume_begun(job)
    known = host.claim(mark, _WHOLE if is_whole else _PART)
    host.remove([log, results])
    return known == _WHOLE


def _paths(job: JobEntry) -> tuple[str, str]:
    return places.returned(job.submission.path, job.native.handle.job_id, str(job.n))


def _fetch(job: JobEntry, *, has_ended: bool) -> None:
    if isinstance(backend := job.table.scheduler.backend, Copying):
        (log, results), index = _paths(job), job.native_index
        task = Target(job.native.handle, None if index is None else (index,))
        backend.fetch(task, log, results if has_ended else None)


def _allowed(job: JobEntry) -> str:
    """The names in the job folder that it may send, for Python and for grep. Its machine has no say over others."""
    submission = job.submission
    if submission not in _patterns:
        tasks = submission.commands or submission
        own = (f"({_literal(name)})(/.+)?" for name in own_files(tasks))
        of_tasks = f"({submission.stem}|{tasks.stem}){_OF_A_TASK}"
        _patterns[submission] = "|".join([of_tasks, *own])
    return _patterns[submission]


def _literal(name: str) -> str:
    return re.sub(r"([.^$*+?(){|\[\\])", r"\\\1", name)


def _pieces(job: JobEntry, log: bytes) -> Iterator[Piece]:
    """One for each file, so that no reader sees an older state again. The log of packed commands comes last."""
    files: dict[str, tuple[int | None, bytearray]] = {}
    for offset, text, name in _LINE.findall(log):
        if len(text) % 4 or not _is_wanted(job, name := os.fsdecode(name)):
            continue
        data, at = binascii.a2b_base64(text), None if offset == b"=" else int(offset)
        start, known = files.get(name, (at, bytearray()))
        if at is None or not 0 <= at - (start or 0) <= len(known):
            files[name] = at, bytearray(data)
        else:
            known[at - (start or 0) :] = data
            files[name] = start, known
    for name in sorted(files, key=lambda name: name.endswith(".pack")):
        yield Piece(f"{job.table.job_folder}/{name}", files[name][0], bytes(files[name][1]))


def _is_wanted(job: JobEntry, name: str) -> bool:
    """A job that the scheduler may start again would begin its record anew, so that is taken only at its end."""
    may_restart = job.template.rerunnable and not job.template.retry
    if name.endswith(".rec") and may_restart and job.status.phase in (Phase.ACTIVE, Phase.EXITING):
        return False
    return ".." not in name.split("/") and bool(re.fullmatch(_allowed(job), name))


def _unpack(job: JobEntry, results: str) -> bool:
    """Returns whether the archive was there, and whole."""
    host = job.table.scheduler.host
    if not (host.read_from(results, 0, 0) or (b"", 0))[1]:
        return False
    functions = fragment("drmaa2py._script", "returning") + fragment(__package__, "receiving")
    result = host.run_patiently(functions + call("unpack", results, job.table.job_folder, _allowed(job)))
    if result.status not in (0, 3):
        raise result.error(default=OutOfResourceException)
    return not result.status


def _assume_begun(job: JobEntry) -> None:
    """It was killed before it could send everything, so its attempt, and any of its packed commands, may have begun."""
    if not job.submission.intent.resubmittable:
        return
    host, run, at = job.table.scheduler.host, job.native.run_number, job.submission.intent.at
    lines, log = (data or b"" for data in host.read([f"{job.path}.rec", packs.log_path(job)]))
    record, added = parse_record(lines), ""
    if not record or record.run < run:
        added = f"# run {run} {job.native.handle.job_id}\nstart {at} \n"
    pieces = [Piece(f"{job.path}.rec", len(lines), added.encode())]
    if pack := job.pack:
        known = {int(n) for n in re.findall(rb"^(\d+) ", log, re.MULTILINE)}
        starts = "".join(f"{each.n} start {at} \n" for each in pack.jobs if each.n not in known)
        attempt = (record.attempt if record else 0) + bool(added)
        pieces.append(Piece(packs.log_path(job), len(log), f"\nattempt {attempt}\n{starts}".encode()))
    host.write_pieces(pieces)
