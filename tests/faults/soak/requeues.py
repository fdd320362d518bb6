"""Sparing requeued jobs most of the two minutes that Slurm makes them wait."""

import contextlib
import os
import time

from ..callers import Caller

#: A job that starts again sooner may find its credential revoked.
_LEAST_SECONDS = 3


@contextlib.contextmanager
def hastened(site):
    """By a process of its own, since Slurm's commands hang while the controller is frozen."""
    if site.kind != "slurm":
        yield
        return
    caller = Caller(_hasten, site, os.getpid())
    try:
        yield
    finally:
        caller.process.kill()
        caller.result()


def _hasten(site, parent):
    while os.getppid() == parent:
        earlier = _waiting(site)
        time.sleep(_LEAST_SECONDS)
        for job_id, _ in earlier and earlier & _waiting(site):
            site.ask("scontrol", "update", f"JobId={job_id}", "StartTime=now", check=False)


def _waiting(site):
    layout = "--Format=JobArrayID:|,RestartCnt:|,Reason:"
    rows = site.ask("squeue", "--noheader", "--array", "--states=PENDING", layout, check=False).split()
    return {tuple(row.split("|")[:2]) for row in rows if row.endswith("|BeginTime")}
