"""A step of an allocation, as users hold it."""

import contextlib
import os
import time
from collections.abc import Iterator

from drmaa2py._allocations.resources import KILL_DELAY
from drmaa2py._allocations.step import StepRun
from drmaa2py._allocations.step_scheduler import StepScheduler
from drmaa2py._api import streams
from drmaa2py._api.public_errors import public_calls
from drmaa2py._jobs.info import job_info
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import InvalidStateException, TimeoutException
from drmaa2py._model.info import JobInfo
from drmaa2py._poll import wait
from drmaa2py._poll.wait import Timeout


@public_calls
class Step:
    """A command inside an allocation, with one copy on each of its machines."""

    def __init__(self, step_scheduler: StepScheduler, run: StepRun) -> None:
        self._step_scheduler, self._run, self._entry, self._owner = (
            step_scheduler,
            run,
            run.entry,
            os.getpid(),
        )

    @property
    def step_id(self) -> str:
        """The allocation's job id, a colon, and a number from 0. The command has it in DRMAA2PY_JOB_ID."""
        return self._run.step_id

    def get_state(self) -> tuple[JobState, str | None]:
        """It is QUEUED while it waits for room. A step has no sub-state."""
        return self.get_info().job_state or JobState.QUEUED, None

    def get_info(self) -> JobInfo:
        """A snapshot. After `terminate` it waits for that to take effect, for a bounded time."""
        if self._entry.status.cancel:
            self._await_end(3 * KILL_DELAY)
        return job_info(self._entry)

    def wait_started(self, timeout: Timeout = None) -> JobInfo:
        """Wait until the step has had its turn, or has ended. Raises `TimeoutException` after `timeout`."""
        return self._wait(wait.started, timeout)

    def wait_terminated(self, timeout: Timeout = None) -> JobInfo:
        """Wait until all copies have ended. Raises `TimeoutException` after `timeout`."""
        return self._wait(wait.ended, timeout)

    def _wait(self, condition: wait.Condition, timeout: Timeout) -> JobInfo:
        limit = wait.seconds(timeout)
        if not condition(self._entry):
            check_owner(self._owner)
            list(wait.on_changes([self._entry], condition, limit, time.monotonic()))
        return job_info(self._entry)

    def _await_end(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutException):
            self._wait(wait.ended, seconds)

    def terminate(self) -> None:
        """End the step, waiting or started, with all its processes. The other steps go on."""
        if self._entry.status.finished:
            raise InvalidStateException(f"cannot terminate the step {self.step_id}, which has ended")
        check_owner(self._owner)
        self._step_scheduler.cancel(self._run)

    def read_output(self) -> str:
        """Its standard output so far, one copy's after the other's, as UTF-8 with bad bytes replaced."""
        return self._read("output")

    def read_error(self) -> str:
        """Its standard error so far, likewise."""
        return self._read("error")

    def _read(self, stream: streams.Stream) -> str:
        return "".join(file.read() for file in streams.StreamFile.of_step(self._entry, stream))

    def tail(self, follow: bool = True) -> Iterator[str]:
        """The lines of `read_output`; with `follow`, until the step has ended. The first copy's come live."""
        for file in streams.StreamFile.of_step(self._entry, "output"):
            yield from streams.lines(file.chunks(self._await_end if follow else None))

    def __repr__(self) -> str:
        return f"<Step {self.step_id}>"


def check_owner(pid: int) -> None:
    if pid != os.getpid():
        raise InvalidStateException("only the process that made an allocation can use it and its steps")
