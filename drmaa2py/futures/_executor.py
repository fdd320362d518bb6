"""The executor's own calls, and the checks of their arguments."""

import itertools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import Any, ParamSpec, TypeVar

from drmaa2py import (
    InvalidArgumentException,
    JobSession,
    JobTemplate,
    UnsupportedOperationException,
    create_job_session,
)
from drmaa2py.futures._collector import Collector
from drmaa2py.futures._future import CallFuture
from drmaa2py.futures._interpreter import VERSION, Interpreter, OtherInterpreter
from drmaa2py.futures._lanes import Lanes
from drmaa2py.futures._submitter import Submitter
from drmaa2py.futures._work import KeyedJobs, Work, chunked, digest
from drmaa2py.tools import current_rows, open_worker_session, worker_template

P = ParamSpec("P")
T = TypeVar("T")


class JobExecutor(Executor):
    """Runs each call as a job with the resources of `template`.

    With a `session_name` the session is opened if it exists, and calls can have keys. At most `max_workers` calls
    run at once. `python` is the interpreter on the execution hosts, which an SSH contact needs; by default it is
    this one, with this `sys.path`, or where jobs share no folder with it, the one of this version on their PATH.

    A forked child can submit calls of its own; those that were unfinished at the fork raise there, and go on in
    the parent.
    """

    def __init__(
        self,
        template: JobTemplate | None = None,
        *,
        contact: str | None = None,
        session_name: str | None = None,
        max_workers: int | None = None,
        python: str | os.PathLike[str] | None = None,
    ) -> None:
        resources = worker_template(template, "call").replace(
            job_name=template.job_name if template else None
        )
        self._lanes = None if max_workers is None else Lanes(_whole("max_workers", max_workers))
        command = None if python is None else _path("python", python)
        self._named = session_name is not None
        self._where: dict[str, Any] = {"contact": contact, "session_name": session_name, "python": python}
        self._session = session = _open(session_name, contact, command)
        if self._lanes and not session.supports("max_parallel"):
            session.close()
            raise UnsupportedOperationException(
                f"max_workers: the {session.backend_name} backend cannot keep it"
            )
        if not session.supports("shared_folder"):
            interpreter: Interpreter = OtherInterpreter(command or f"python{VERSION}", session, resources)
        elif command and (command != sys.executable or session.is_remote):
            interpreter = OtherInterpreter(command, session, resources)
        else:
            interpreter = Interpreter()
        self._submitter = Submitter(session, resources, interpreter, self._lanes)
        self._collector = Collector(session)

    @property
    def session(self) -> JobSession:
        """The session that has its jobs. It closes with the executor."""
        return self._session

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> CallFuture[T]:
        """Submit one job. The future's `job` attribute is its `Job`."""
        return self._start(Work(fn, {1: [(args, kwargs)]}))[0]

    def submit_many(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        keys: Iterable[str] | None = None,
        per_job: int = 1,
        at_once: int = 1,
        reuse_results: bool = False,
    ) -> list[CallFuture[T]]:
        """Submit one array, with a future for each call. No call's exception touches another.

        A call whose key is done, queued or running in the session is picked up, and only the others are submitted.
        If it had other arguments, or a function of another name or code, that raises, unless `reuse_results` says
        that it counts all the same. With `per_job`, so many calls share one job, `at_once` of them at a time.
        """
        if _whole("per_job", per_job) < _whole("at_once", at_once):
            raise InvalidArgumentException("at_once: must be at most per_job, the calls that share a job")
        chunks = chunked(iterables, 1)
        listed = () if keys is None else self._keys(keys, len(chunks))
        return self._start(Work(fn, chunks, listed, per_job=per_job, at_once=at_once), reuse_results)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        key: str | None = None,
        reuse_results: bool = False,
    ) -> Iterator[T]:
        """Submit one array, with a job for every `chunksize` calls, and give the results in order.

        As in the standard library, the first exception ends it, and cancels the calls that have not started.
        With the `key` of an earlier map in the session, chunks are picked up as `submit_many` picks up calls.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        chunks = chunked(iterables, _whole("chunksize", chunksize))
        keys, folder = list[str](), ""
        if key is not None:
            self._check_key("key", key)
            keys = [f"{key}#{n}" for n in chunks]
            folder = f"{digest(key)}-{sum(map(len, chunks.values()))}-by-{chunksize}"
        futures = self._start(Work(fn, chunks, keys, folder=folder, is_map=True), reuse_results)
        return _results(futures[::-1], deadline, self._collector)

    def futures(self) -> dict[str, CallFuture[Any]]:
        """The session's keyed calls by their keys, whichever process has submitted them. It submits no call.

        Those that have ended are done already. Chunk N of a keyed `map` is `KEY#N`, and gives a list unless
        the `chunksize` was 1.
        """
        if not self._named:
            raise InvalidArgumentException("futures: give the executor the session_name to look in")
        if self._collector.is_closing:  # its session closes with it, so another has to follow the calls
            other = JobExecutor(**self._where)
            try:
                return other.futures()
            finally:
                other.shutdown(wait=False)
        with self._collector.accepting():
            keyed = KeyedJobs(self._session)
            calls = {key: stored for key, job in keyed.by_key.items() if (stored := keyed.stored(job))}
            futures = {key: stored.future(single=stored.is_single) for key, stored in calls.items()}
            rows = current_rows(each.job for each in calls.values())
            for future, row in zip(futures.values(), rows, strict=True):
                if row.info.returncode is not None:
                    future._take_outcome(row.info)
            self._count_in(futures.values())
            self._collector.follow(futures.values())
        return futures

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. Without `wait` the interpreter may exit, and the jobs go on without it."""
        self._collector.close(cancel=cancel_futures)
        if wait:
            self._collector.wait()

    def _check_key(self, label: str, key: object) -> None:
        if not isinstance(key, str):
            raise InvalidArgumentException(f"{label}: expected text, got {key!r}")
        if not self._named:
            raise InvalidArgumentException(
                f"{label}: give the executor a session_name, for a rerun to look in"
            )

    def _keys(self, keys: Iterable[str], count: int) -> list[str]:
        if isinstance(keys, str | bytes | set | frozenset) or not isinstance(keys, Iterable):
            raise InvalidArgumentException(f"keys: expected one for each call, in their order, got {keys!r}")
        if len(listed := list(itertools.islice(keys, count + 1))) != count:
            raise InvalidArgumentException(
                f"keys: there are {'more' if len(listed) > count else len(listed)} for {count} calls"
            )
        seen = set()
        for key in listed:
            self._check_key("keys", key)
            if key in seen:
                raise InvalidArgumentException(f"keys: each may appear only once, and {key!r} is repeated")
            seen.add(key)
        return listed

    def _start(self, work: Work, reuse_results: bool = False) -> list[CallFuture[Any]]:
        with self._collector.accepting():
            earlier, saved = KeyedJobs(self._session).match(work, reuse_results) if work.keys else ({}, {})
            futures = {n: stored.future(single=not work.is_map) for n, stored in earlier.items()}
            self._count_in(futures.values())
            if missing := [n for n in work.chunks if n not in earlier]:
                futures |= self._submitter.start(work, missing, saved)
            self._collector.follow(futures.values())
        return [futures[n] for n in work.chunks]

    def _count_in(self, futures: Iterable[CallFuture[Any]]) -> None:
        """Calls that another run has submitted count towards `max_workers` too."""
        if self._lanes:
            self._lanes.adopt(
                [each for each in futures if each.job and each.job.last_info.returncode is None]
            )


def _open(session_name: str | None, contact: str | None, python: str | None) -> JobSession:
    if python:
        return create_job_session(session_name, contact, exist_ok=True)
    try:
        return open_worker_session(session_name, contact)
    except UnsupportedOperationException as error:
        raise UnsupportedOperationException(f"{error}, or name an interpreter there with python=") from None


def _whole(label: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InvalidArgumentException(f"{label}: must be a whole number from 1 up, got {value!r}")
    return value


def _path(label: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not (path := os.fsdecode(value)) or "\0" in path:
        raise InvalidArgumentException(f"{label}: expected the path or the name of a program, got {value!r}")
    return path


def _results(backwards: list[CallFuture[Any]], deadline: float | None, collector: Collector) -> Iterator[Any]:
    """Like the standard library's: it lets go of what it has given, and cancels the rest when it is closed."""
    try:
        while backwards:
            values = backwards[-1].result(None if deadline is None else deadline - time.monotonic())
            backwards.pop()
            yield from values
    finally:
        collector.cancel(backwards)
