"""Steps, which the supervisor runs as jobs that take no slots of their own."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from drmaa2py.backend import Handle, Host, JobState, Report

from .status import recorded_rows

if TYPE_CHECKING:
    from drmaa2py.backend import StepRequest

TAG_PREFIX = "step."
_ASK_EVERY = 2.0


def build_spec(request: StepRequest) -> dict[str, Any]:
    return {
        "tag": TAG_PREFIX + request.job.job_id,
        "name": request.name,
        "notes": request.notes,
        "argv": [request.shell, "-c", request.script, "drmaa2py", request.machines[0]],
        "slots": 0,
        "inside": request.job.job_id,
        "shared_gpus": request.gpus,
    }


class PoolStep:
    """Its end is read from its exit record. A query now and then brings back a supervisor that has died."""

    def __init__(
        self, host: Host, reports: Callable[..., list[Report]], call: Callable[..., Any], step: Handle
    ) -> None:
        self._host, self._reports, self._call, self._step = host, reports, call, step
        self._asked_at = time.monotonic()

    def poll(self) -> Report | None:
        known, step_id = True, self._step.job_id
        if time.monotonic() - self._asked_at > _ASK_EVERY:
            self._asked_at, known = time.monotonic(), bool(self._call("query", [step_id]))
        rows = recorded_rows(self._host, self._step)
        if known and not rows:
            return None
        return next(iter(self._reports(rows)), Report(job_id=step_id, state=JobState.UNDETERMINED))

    def terminate(self, *, force: bool) -> None:
        """The supervisor itself goes on to kill what stays."""
        self._call("control", "terminate", [(self._step.job_id, None)])
