"""The calls that are asked for, and which of them the session's earlier jobs have done or are doing."""

import functools
import hashlib
import inspect
import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py import InvalidArgumentException, Job, JobInfo, JobSession, JobState
from drmaa2py import TerminationReason as Reason
from drmaa2py.futures import _call, _fingerprint
from drmaa2py.futures._batch import Batch
from drmaa2py.futures._future import CallFuture

Call = tuple[tuple[Any, ...], dict[str, Any]]
Chunks = Mapping[int, Sequence[Call]]
"""By number, from 1."""

_MOST_JOBS = 1_000_000
_LONGEST_NAME = 200
_FOLDER = re.compile(r"(?s).*/calls-[0-9a-f]+(?:-\d+-by-(\d+))?")
_KILLS = (Reason.TIME_LIMIT, Reason.MEMORY_LIMIT, Reason.PREEMPTED, Reason.NODE_FAILURE)


def chunked(iterables: Sequence[Iterable[Any]], size: int) -> Chunks:
    arguments = zip(*iterables, strict=False)
    chunks: dict[int, list[Call]] = {}
    while chunk := list(itertools.islice(arguments, size)):
        if len(chunks) == _MOST_JOBS:  # the arguments may have no end
            raise InvalidArgumentException(
                f"at most {_MOST_JOBS:,} jobs can be submitted at once; use map with a larger chunksize"
            )
        chunks[len(chunks) + 1] = [(args, {}) for args in chunk]
    return chunks


class Work:
    """Keyed work has the same files and commands in every run, so that one can finish another's submission."""

    def __init__(
        self,
        function: Callable[..., object],
        chunks: Chunks,
        keys: Sequence[str] = (),
        *,
        folder: str = "",
        per_job: int = 1,
        at_once: int = 1,
        is_map: bool = False,
    ) -> None:
        self.function, self.chunks, self.keys = function, chunks, dict(enumerate(keys, 1))
        self.per_job, self.at_once, self.is_map = per_job, at_once, is_map
        self.folder = f"calls-{folder or (digest(repr(keys)) if keys else os.urandom(12).hex())}"
        of_function = _fingerprint.of_function(function) if keys else ""
        self.fingerprints = {n: [of_function, _fingerprint.of_value(chunks[n])] for n in self.keys}
        self._name = _name(function)

    def job_name(self, n: int | str) -> str:
        name = f"{self._name}:{self.keys[int(n)]}" if self.keys else self._name
        return name[:_LONGEST_NAME] if name.isprintable() else ascii(name)[1:-1][:_LONGEST_NAME]


def _name(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    has_name = inspect.isroutine(function) or inspect.isclass(function) or hasattr(function, "__wrapped__")
    return str(getattr(function if has_name else type(function), "__name__", "")).strip("<>") or "python-call"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]


class Stored(NamedTuple):
    """What a job's command says of its chunk."""

    job: Job
    batch: Batch
    n: int
    fingerprints: list[str]
    is_single: bool
    """It is not from a map whose chunks have several calls."""

    def future(self, *, single: bool) -> CallFuture[Any]:
        return CallFuture(self.batch, self.n, self.job, single=single)


class KeyedJobs:
    """Those of a session, as they are now."""

    def __init__(self, session: JobSession) -> None:
        self._session, self._batches = session, dict[str, Batch]()
        self.by_key: dict[str, Job] = {}
        for job in session.get_jobs():
            if (key := job.key) is not None and (key not in self.by_key or self.by_key[key].is_replaced):
                self.by_key[key] = job

    def stored(self, job: Job) -> Stored | None:
        """None if it is no call."""
        args = job.job_template.args or []
        if len(args) < 3 or not args[0].endswith("/_worker.py") or not (match := _FOLDER.fullmatch(args[1])):
            return None
        if args[1] not in self._batches:
            self._batches[args[1]] = Batch(self._session, args[1], kept=True)
        return Stored(job, self._batches[args[1]], int(args[2]), args[4:6], match[1] in (None, "1"))

    def match(self, work: Work, reuse_results: bool) -> tuple[dict[int, Stored], dict[int, bytes]]:
        """The jobs that have given a result or still may; and the checkpoints of those that ran out of attempts."""
        found = {n: self._of_key(key) for n, key in work.keys.items() if key in self.by_key}
        first = next(iter(found.values()), None)
        if work.is_map and first and os.path.basename(first.batch.folder) != work.folder:
            key = work.keys[1].removesuffix("#1")
            raise InvalidArgumentException(
                f"key: {key!r} belongs to a map with another number of calls or another chunksize"
            )
        self._end_cancelled(found.values())
        kept, checkpoints = {}, {}
        for n, stored in found.items():
            is_same = stored.fingerprints == work.fingerprints[n]
            if stored.job.get_state()[0] in (JobState.FAILED, JobState.UNDETERMINED):
                goes_on = is_same and _was_cut_short(stored.job.last_info)
                if goes_on and (data := stored.batch.read(stored.n, "saved")):
                    checkpoints[n] = data
            elif is_same or reuse_results:
                kept[n] = stored
            else:
                raise InvalidArgumentException(
                    f"key: {work.keys[n]!r} belongs to {_difference(stored.fingerprints, work.fingerprints[n])}; "
                    "use a new key, or pass reuse_results=True to take their results"
                )
        return kept, checkpoints

    def _of_key(self, key: str) -> Stored:
        if not (stored := self.stored(self.by_key[key])):
            raise InvalidArgumentException(f"key: {key!r} belongs to a job that is no call of a function")
        return stored

    def _end_cancelled(self, found: Iterable[Stored]) -> None:
        """An earlier run may have died between cancelling a future and ending its job."""
        waiting = [each for each in found if each.job.last_info.returncode is None]
        cancelled = {batch: batch.cancelled() for batch in {each.batch for each in waiting}}
        jobs = [each.job for each in waiting if each.n in cancelled[each.batch]]
        self._session.terminate_all(jobs)
        self._session.wait_all_terminated(jobs)


def _was_cut_short(info: JobInfo) -> bool:
    is_exit = info.termination_reason is Reason.EXITED
    return info.exit_status == _call.CONTINUES if is_exit else info.termination_reason in _KILLS


def _difference(theirs: list[str], ours: list[str]) -> str:
    if not theirs:
        return "calls that an earlier release submitted, which cannot be compared"
    return "calls with other arguments" if theirs[0] == ours[0] else "calls of another function"
