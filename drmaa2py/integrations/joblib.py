"""A joblib backend. After this import, `joblib.parallel_config(backend="drmaa2py")` runs calls in jobs."""

import atexit
import contextlib
import math
import os
import pickle
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from drmaa2py import Drmaa2Exception, InvalidArgumentException, Job, JobTemplate, destroy_session
from drmaa2py.tools import effective_template, get_contact, needs_extra, time_limit, worker_template

with needs_extra("joblib"):
    import cloudpickle
    import joblib  # type: ignore[import-untyped]
    from joblib.parallel import FallbackToBackend  # type: ignore[import-untyped]

from drmaa2py.futures import JobExecutor

__all__ = ["Drmaa2Backend"]

_ALL_JOBS = 32
"""What `n_jobs=-1` means on a cluster."""
_SHORTEST_JOB, _LONGEST_JOB = 5.0, 60.0
"""Seconds of work: less is not worth another job, and after more a job begins no further call."""
_MOST_CALLS_IN_JOB = 10_000
_MOST_WAITING_BYTES = 500_000_000
_GATHERING = 0.05
"""Calls and ends that are this close together lead to one array."""


class Drmaa2Backend(joblib.ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's calls in jobs with the resources of `template`, at most `n_jobs` jobs at once.

    Short calls share a job. `contact` and `python` are those of `JobExecutor`. Only with a `session_name` does
    the record of the jobs outlast the `Parallel` call.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(
        self,
        template: JobTemplate | None = None,
        *,
        contact: str | None = None,
        session_name: str | None = None,
        python: str | os.PathLike[str] | None = None,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
    ) -> None:
        super().__init__(nesting_level, inner_max_num_threads)
        self._template = worker_template(template, "joblib")
        self._where: dict[str, Any] = {"contact": contact, "session_name": session_name, "python": python}
        self.parallel: Any = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """The most jobs at once. A negative number counts back from all that we would use."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or n_jobs > 0:
            return n_jobs or 1
        is_local = get_contact(self._where["contact"]).url.partition("?")[0] == "local"
        most = joblib.cpu_count() // (self._template.min_slots or 1) if is_local else _ALL_JOBS
        return max(int(most) + 1 + n_jobs, 2)  # with 1, joblib would make the calls in this process

    def configure(self, n_jobs: int = 1, parallel: Any = None, *_: Any, **options: Any) -> int:
        """All the `Parallel`s of a `parallel_config` get one backend, so each is handed its own instead."""
        if self.parallel is not parallel:
            given = {name: options.pop(name) for name in ("template", *self._where) if name in options}
            own = Drmaa2Backend(
                **{"template": self._template, **self._where, **given},
                nesting_level=self.nesting_level,
                inner_max_num_threads=self.inner_max_num_threads,
            )
            own.parallel = parallel
            raise FallbackToBackend(own)
        of_joblib = {"max_nbytes", "temp_folder", "mmap_mode", "prefer", "require", "verbose", "context"}
        if unknown := options.keys() - {"template", *self._where, *of_joblib}:
            raise InvalidArgumentException(f"{min(unknown)}: the backend drmaa2py has no such argument")
        return self.effective_n_jobs(n_jobs)

    def start_call(self) -> None:
        """Open a session for one call of `Parallel`."""
        given, slots = self._template.job_environment or {}, self._template.min_slots or 1
        threads = {
            name: str(self.inner_max_num_threads or os.environ.get(name, slots))
            for name in self.MAX_NUM_THREADS_VARS
        }
        executor = JobExecutor(self._template.replace(job_environment={**threads, **given}), **self._where)
        n_jobs, is_kept = self.effective_n_jobs(self.parallel.n_jobs), bool(self._where["session_name"])
        self._run = _Run(self.parallel, executor, self._template, n_jobs, is_kept)

    def submit(self, func: Callable[[], Any], callback: Any = None) -> None:
        """Take a call for the next job that is free. It never blocks."""
        self._run.add(_Call(func, callback))

    def retrieve_result_callback(self, out: Any) -> Any:
        """Give the results that a callback was given, or raise its exception."""
        if isinstance(out, BaseException):  # a result is always a list
            raise out
        return out

    def stop_call(self) -> None:
        """Close the session."""
        self._run.stop()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """End the jobs that are queued or running."""
        self._run.stop()


class _Call(NamedTuple):
    """One call of the user's, unless `Parallel` was given a `batch_size`."""

    function: Callable[[], Any]
    callback: Callable[[Any], None]


class _Run:
    """The jobs of one `Parallel` call. Its thread submits them, and calls all of joblib's callbacks.

    joblib's own batches would not do: it takes the time in the queue for work, and splits the last ones finely.
    """

    def __init__(
        self, parallel: Any, executor: JobExecutor, template: JobTemplate, n_jobs: int, is_kept: bool
    ) -> None:
        self._parallel, self._executor, self._n_jobs, self._is_kept = parallel, executor, n_jobs, is_kept
        planned = effective_template(executor.session, template.replace(remote_command="python"))
        limits = (time_limit(planned), parallel.timeout)
        self._longest = min([_LONGEST_JOB, *(seconds / 4 for seconds in limits if seconds)])
        self._waiting: deque[_Call] = deque()
        self._running: dict[Any, list[_Call]] = {}
        self._unanswered: set[Callable[[Any], None]] = set()
        self._most_waiting = self._call_bytes = 0
        self._seconds_per_call: float | None = None
        self._news: queue.Queue[object] = queue.Queue()
        self._error: BaseException | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="drmaa2py-joblib", daemon=True)
        self._thread.start()
        atexit.register(self.stop)  # for a generator that was left unfinished

    def add(self, call: _Call) -> None:
        self._unanswered.add(call.callback)
        self._waiting.append(call)
        if self._error:
            call.callback(self._error)
        elif threading.current_thread() is not self._thread:
            self._news.put(None)

    def stop(self) -> None:
        """End the jobs that are left, and wait until they have gone."""
        if self._stopping:
            return
        self._stopping = True
        self._news.put(None)
        atexit.unregister(self.stop)
        try:
            self._end_jobs()  # now, since the thread may be waiting for their room
            self._thread.join()
        finally:
            self._end_jobs()
        self._executor.shutdown()
        if not self._is_kept:
            destroy_session(self._executor.session.session_name)

    def _end_jobs(self) -> None:
        """In a session of its own, that also ends the thread's wait at a site's cap."""
        known = [each.job for each in list(self._running) if each.job]
        self._executor.session.terminate_all(known if self._is_kept else None)

    def _work(self) -> None:
        try:
            while not self._stopping:
                self._await_news()
                for future in [each for each in self._running if each.done() and not self._stopping]:
                    self._answer(future, self._running.pop(future))
                if len(self._running) < self._n_jobs and not self._stopping:
                    self._submit()
        except BaseException as error:
            self._error = error
            if not self._stopping and (callbacks := list(self._unanswered)):
                callbacks[0](error)  # joblib raises it, and stops the run

    def _await_news(self) -> None:
        self._news.get()
        deadline = time.monotonic() + 20 * _GATHERING
        with contextlib.suppress(queue.Empty):
            while not self._stopping and time.monotonic() < deadline:
                self._news.get(timeout=_GATHERING)

    def _answer(self, future: Any, calls: list[_Call]) -> None:
        if future.job:
            _show_output(future.job, with_errors=not future.exception())
        results, seconds = future.result()
        took = max(seconds / len(results), 1e-6)
        self._seconds_per_call = (took + (self._seconds_per_call or took)) / 2
        self._waiting.extendleft(reversed(calls[len(results) :]))
        for call, result in zip(calls, results, strict=False):
            call.callback(result)
            self._unanswered.discard(call.callback)

    def _submit(self) -> None:
        size, batches = self._calls_per_job(), list[list[_Call]]()
        while self._waiting and len(self._running) + len(batches) < self._n_jobs:
            batches.append([self._waiting.popleft() for _ in range(min(size, len(self._waiting)))])
        if batches:
            functions = [[call.function for call in batch] for batch in batches]
            futures = self._executor.submit_many(_in_job(self._longest), functions)
            self._running.update(zip(futures, batches, strict=True))
            for future in futures:
                future.add_done_callback(self._news.put)

    def _calls_per_job(self) -> int:
        """An even share of the work, within the bounds for a job. The first jobs get one, to time it."""
        if self._seconds_per_call is None or self._parallel.batch_size != "auto":
            return 1
        most = min(math.ceil(self._longest / self._seconds_per_call), _MOST_CALLS_IN_JOB)
        self._read_ahead(most * self._n_jobs)
        self._most_waiting = max(self._most_waiting, len(self._waiting))
        share = math.ceil(self._most_waiting / self._n_jobs)
        return min(max(share, math.ceil(_SHORTEST_JOB / self._seconds_per_call)), most)

    def _read_ahead(self, count: int) -> None:
        """By itself joblib hands over only `pre_dispatch` calls. A value other than its default is kept."""
        parallel = self._parallel
        if str(parallel.pre_dispatch).replace(" ", "") != "2*n_jobs":
            return
        while len(self._waiting) < min(count, _MOST_WAITING_BYTES // (self._call_bytes or 1)):
            if len(self._waiting) > 1 and not self._call_bytes:
                self._call_bytes = _bytes_added(self._waiting[-2], self._waiting[-1])
            with parallel._lock:
                if parallel._original_iterator is None or parallel._aborting:
                    return
                parallel.dispatch_next()


def _in_job(seconds: float) -> Callable[[list[Callable[[], Any]]], tuple[list[Any], float]]:
    """An inner function travels by value, so the jobs' Python needs no drmaa2py."""

    def run(functions: list[Callable[[], Any]]) -> tuple[list[Any], float]:
        results, start = [], time.monotonic()
        for function in functions:
            results.append(function())
            if time.monotonic() - start > seconds:  # the others go to another job
                break
        return results, time.monotonic() - start

    return run


def _bytes_added(first: _Call, second: _Call) -> int:
    """The size of what the second does not share with the first, as a search's calls share their data."""
    sizes: list[int] = []

    class Counter:
        def write(self, data: bytes | pickle.PickleBuffer) -> None:
            sizes.append(memoryview(data).nbytes)

    pickler = cloudpickle.Pickler(Counter())
    pickler.dump(first.function)
    sizes.clear()
    pickler.dump(second.function)
    return sum(sizes)


def _show_output(job: Job, *, with_errors: bool) -> None:
    """What calls print reaches the caller's streams, as with joblib's own backends. An exception has its traceback."""
    with contextlib.suppress(Drmaa2Exception, OSError):
        given = job.job_template
        if not given.output_path:
            sys.stdout.write(job.read_output())
        if with_errors and not (given.error_path or given.join_files):
            sys.stderr.write(job.read_error())


joblib.register_parallel_backend("drmaa2py", Drmaa2Backend)
