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
    now = set()
    while os.getppid() == parent:
        time.sleep(_LEAST_SECONDS)
        earlier, now = now, _waiting(site)
        if due := ",".join(job_id for job_id, _ in earlier & now):
            site.ask("scontrol", "update", f"JobId={due}", "StartTime=now", check=False)


def _waiting(site):
    layout = "--Format=JobArrayID:|,RestartCnt:|,Reason:"
    ours = ["--array", "--states=PENDING", f"--name={site.job_name}"]
    rows = site.ask("squeue", "--noheader", *ours, layout, check=False).split()
    return {tuple(row.split("|")[:2]) for row in rows if row.endswith("|BeginTime")}
