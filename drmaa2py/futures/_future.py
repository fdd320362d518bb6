"""The future of one job's calls, and how it gets its outcome."""

import contextlib
import functools
import logging
import pickle
import threading
import time
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from drmaa2py import (
    Drmaa2Exception,
    DrmCommunicationException,
    InvalidSessionException,
    Job,
    JobInfo,
    JobState,
    TerminationReason,
)
from drmaa2py.futures import _call
from drmaa2py.futures._batch import Batch
from drmaa2py.futures._interpreter import ADVICE
from drmaa2py.tools import explain_failure, get_settings

T = TypeVar("T")
log = logging.getLogger("drmaa2py")
_QUIET_TRIES = 11
"""About five seconds."""


class JobFailedError(Drmaa2Exception, RuntimeError):
    """The call gave no result or exception: it was killed, it ran `sys.exit`, or its Python could not run it."""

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
        return bool(self.job and not self.done() and self._batch.has_started(self._n, self.job))

    def cancel(self) -> bool:
        if (
            self.done()
            or not self.job
            or not self._batch.claim_cancel(self._n, self.job)
            or not super().cancel()
        ):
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

    def _fail(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
            self.set_exception(error)

    def _take_outcome(self, info: JobInfo) -> None:
        """`info` is its job's last. In an outage of the host it raises, and can be repeated."""
        if self.done():
            return
        try:
            data = self._read(info)
        except DrmCommunicationException:
            raise
        except Exception as error:
            self._fail(error)
            return
        try:
            values = self._load(info, data)
        except BaseException as error:
            self._fail(error)
        else:
            with contextlib.suppress(InvalidStateError):
                self.set_result(values[0] if self._single else values)

    def _load(self, info: JobInfo, data: bytes | None) -> Any:
        if data is None:
            raise self._failure(info)
        self._batch.has_run = True
        if info.job_state is JobState.DONE:
            return pickle.loads(data)
        text, pickled = pickle.loads(data)
        if not isinstance(error := _rebuilt(pickled), Exception):  # it would end the caller's own program
            error = JobFailedError(f"no result, since the call in job {info.job_id} raised {error!r}", info)
        raise error from RemoteTraceback(f"in job {info.job_id}\n\n{text.rstrip()}")

    def _failure(self, info: JobInfo) -> Exception:
        assert self.job
        status = info.exit_status if info.termination_reason is TerminationReason.EXITED else None
        if status == _call.UNFIT and info.annotation:
            self._batch.unfit = self._batch.unfit or JobFailedError(
                f"python: {info.annotation}; {ADVICE}", info
            )
            return self._batch.unfit
        if status == _call.CONTINUES and info.annotation:
            self._batch.has_run = True
            return JobFailedError(
                f"no result, since job {info.job_id} raised Continue in attempt {info.attempt}, and no other "
                f"followed; the template needs a retry with more attempts, and with {status} in on_exit",
                info,
            )
        return JobFailedError(f"no result, since {explain_failure(self.job)}", info)

    def _read(self, info: JobInfo) -> bytes | None:
        """A shared file system may show the file later than the scheduler shows the end."""
        assert self.job
        if info.job_state is JobState.DONE:
            read = functools.partial(self._batch.read_result, self._n, self.job)
        elif info.exit_status == _call.RAISED:
            read = functools.partial(self._batch.read, self._n, "error")
        else:
            return None
        tries = 0
        while (data := read()) is None and _is_recent(info):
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
