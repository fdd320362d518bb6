"""Submitting at a site's cap on jobs.

Servers hold a lock of their own around `runJob` and `control`, so only a bound on the wait lets their cancels through.
"""

import os
import time
from datetime import timedelta

import drmaa2py
from drmaa2py.tools import parse_duration
from drmaa2py.v1 import errors
from drmaa2py.v1._error_mapping import v1_error

_VARIABLE = "DRMAA2PY_V1_WAIT_FOR_ROOM"
_LONGEST_PAUSE = 30.0


def _bound() -> timedelta | None:
    try:
        return parse_duration(text) if (text := os.environ.get(_VARIABLE)) else None
    except drmaa2py.InvalidArgumentException as error:
        raise v1_error(errors.InvalidArgumentException, f"{_VARIABLE}: {error}") from None


def run_job(session: drmaa2py.JobSession, template: drmaa2py.JobTemplate) -> drmaa2py.Job:
    bound = _bound()
    return session.run_job(template, wait_for_room=True if bound is None else bound)


def run_bulk_jobs(
    session: drmaa2py.JobSession, template: drmaa2py.JobTemplate, first: int, last: int, step: int
) -> drmaa2py.JobArray:
    """With a bound all go in or none, since a call that raises gives the program no ids."""
    if (bound := _bound()) is None:
        return session.run_bulk_jobs(template, first, last, step, wait_for_room=True)
    until, pause = time.monotonic() + bound.total_seconds(), 1.0
    while True:
        try:
            return session.run_bulk_jobs(template, first, last, step, wait_for_room=False)
        except drmaa2py.TryLaterException:
            if (left := until - time.monotonic()) <= 0:
                raise
        time.sleep(min(pause, left))
        pause = min(2 * pause, _LONGEST_PAUSE)
