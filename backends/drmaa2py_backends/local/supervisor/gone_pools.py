"""Ending the jobs of a pool whose machine has gone, such as a container that came back under another name."""

import os
import time
from typing import Any

from . import controls, exits, processes, recovery
from .job import QUEUED, Job
from .pool import Pool
from .replay import Replay


def is_gone(folder: str, log: Replay) -> bool:
    """Whether no process is left that could start one of its jobs, or see one end."""
    path = os.path.join(folder, exits.NAME)
    if exits.is_locked(path if os.path.exists(path) else os.path.join(folder, "lock")):
        return False
    shares_locks = log.boot is not None and log.boot == processes.boot_id()
    return log.has_left or shares_locks or exits.is_silent(folder)


def needs_supervisor(job: Job) -> bool:
    """A job that is held, or waits for one that is, rests as well without."""
    return bool(job.runs or (job.queued and not job.waits))


def wind_up(pool: Pool, cancelled: list[tuple[str, Any]]) -> None:
    """Nothing is started, since this is another machine."""
    recovery.recover(pool)
    controls.terminate(pool, pool.table.select(cancelled))
    now, why = time.time(), f"its pool {os.path.basename(pool.spool.folder)!r} went away while it waited"
    for run in pool.runner.collect(now):
        pool.finish(run, now)
    pool.resolve_dependants(now)
    while ready := [job for job in pool.table.jobs.values() if job.queued and not job.waits]:
        for job in ready:
            pool.table.fail(job, job.spans(bytes([QUEUED])), "NODE_FAILURE", why, now)
        pool.resolve_dependants(now)
    recovery.save(pool, exiting=True)
    pool.spool.remove_unused_environments()
