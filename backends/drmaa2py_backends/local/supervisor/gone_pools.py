"""Ending the jobs of a pool whose machine has gone, such as a container that came back under another name."""

import os
import sys
import time

from . import controls, exits, recovery
from .job import QUEUED
from .pool import Pool
from .protocol import Any
from .replay import Replay

_LOOKS = 5


def is_gone(folder: str) -> bool:
    """Another caller's look at the lock holds it for a moment."""
    log = Replay(folder)
    for _ in range(_LOOKS):
        if log.is_pool_gone():
            return True
        time.sleep(0.02)
    return False


def wind_up(folder: str, cancelled: list[tuple[str, Any]]) -> None:
    """Nothing is started, since this is another machine."""
    unheld = exits.Exits(os.open(os.path.join(folder, exits.NAME), os.O_RDONLY | os.O_CREAT, 0o600))
    recovery.recover(pool := Pool(folder, sys.maxsize, sys.maxsize, unheld))
    controls.terminate(pool, pool.table.select(cancelled))
    now, why = time.time(), f"its pool {os.path.basename(folder)!r} went away while it waited"
    for run in pool.runner.collect(now):
        pool.finish(run, now)
    pool.resolve_dependants(now)
    while ready := [job for job in pool.table.jobs.values() if job.awaits_turn()]:
        for job in ready:
            pool.table.fail(job, job.spans(bytes([QUEUED])), "NODE_FAILURE", why, now)
        pool.resolve_dependants(now)
    pool.table.clean_up()
    recovery.save(pool, exiting=True)
