"""The future of one job's calls, and how it gets its outcome."""

import contextlib
import logging
import pickle
import threading
import time
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from drmaa2py import Drmaa2Exception, InvalidSessionException, Job, JobInfo, JobState
from drmaa2py.futures import _worker
from drmaa2py.futures._batch import Batch
from drmaa2py.tools import explain_failure, get_settings

T = TypeVar("T")
log = logging.getLogger("drmaa2py")
_QUIET_TRIES = 11
"""About five seconds."""


class JobFailedError(Drmaa2Exception, RuntimeError):
    """The job ended without a result or an exception: it was killed, or its Python did not start."""

    def __init__(self, message: str, info: JobInfo | None = None) -> None:
        super().__init__(message)
        self.info = info


class RemoteTraceback(Exception):
    """The `__cause__` of an exception that a job raised."""


class CallFuture(Future[T]):
    """`job` is None if the call could not be pickled."""

    def __init__(self, batch: Batch, n: int, job: Job | None, *, single: bool) -> None:
        super().__init__()
        self.job, self._batch = job, batch
        self._n, self._single = n, single
        self._cancelling = threading.Lock()
        """Taken for good by the first cancel that succeeds."""

    def running(self) -> bool:
        return not self.done() and self._batch.claimed(self._n) == _worker.STARTED

    def cancel(self) -> bool:
        if self.done() or not self._batch.claim_cancel(self._n) or not super().cancel():
            return self.cancelled()
        if self._cancelling.acquire(blocking=False):
            self.set_running_or_notify_cancel()  # only this wakes `concurrent.futures.wait`
        return True

    def _leave_to_parent(self) -> None:
        """In a forked child. Its lock may be held by a thread that is gone, and its callbacks are the parent's."""
        vars(self).update(_condition=threading.Condition(), _waiters=[], _done_callbacks=[])
        if not self.done():
            self.set_exception(
                InvalidSessionException("this call belongs to the process that forked this one")
            )

    def _take_outcome(self, ended: Future[JobInfo]) -> None:
        """`ended` is the future of its job."""
        if self.done():
            return
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            try:
                values = self._load(ended.result())
            except BaseException as error:
                self.set_exception(error)
            else:
                self.set_result(values[0] if self._single else values)

    def _load(self, info: JobInfo) -> Any:
        assert self.job
        if info.exit_status == _worker.RAISED and (data := self._read("error", info)):
            text, pickled = pickle.loads(data)
            raise _rebuilt(pickled) from RemoteTraceback(f"in job {info.job_id}\n\n{text.rstrip()}")
        if info.job_state is JobState.DONE and (data := self._read("result", info)):
            return pickle.loads(data)
        raise JobFailedError(f"no result, since {explain_failure(self.job)}", info)

    def _read(self, ending: str, info: JobInfo) -> bytes | None:
        """A shared file system may show the file later than the scheduler shows the end."""
        tries = 0
        while (data := self._batch.read(self._n, ending)) is None and _is_recent(info):
            if (tries := tries + 1) == _QUIET_TRIES:
                log.warning("waiting for the result of job %s to show in %s", info.job_id, self._batch.folder)
            time.sleep(0.01 * 2**tries if tries < 7 else 1)
        return data


def _is_recent(info: JobInfo) -> bool:
    patience = (get_settings().grace_period or 0) / 2
    return info.finish_time is not None and abs(time.time() - info.finish_time.timestamp()) < patience


def _rebuilt(pickled: bytes) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception as problem:
        return pickle.UnpicklingError(
            f"the call raised an exception that cannot be rebuilt here: {problem!r}"
        )
    return error
