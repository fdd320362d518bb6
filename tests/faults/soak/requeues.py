"""What an administrator does for requeued jobs.

On Slurm they are spared most of their two minutes' wait. On Grid Engine one that is requeued twice (see
`mishaps.py`) may put its queue in the error state, which is cleared. On PBS one that the server
was sending out as it went down stays so for ever, and is queued again.
"""

import contextlib
import os
import time

from ...clusters import ClusterError
from ..callers import Caller

#: A job that starts again sooner may find its credential revoked.
_LEAST_SECONDS = 3
#: The ids of the PBS jobs that were queued again.
RERUN_LOG = "rerun"
_PBS_IS_SENDING = "substate = 41\n"


@contextlib.contextmanager
def hastened(site):
    """By a process of its own, since commands hang while the controller is frozen."""
    if site.kind not in _CHORES:
        yield
        return
    caller = Caller(_CHORES[site.kind], site, os.getpid())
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


def _reopen_queues(site, parent):
    while os.getppid() == parent:
        time.sleep(5 * _LEAST_SECONDS)
        with contextlib.suppress(ClusterError):
            site.cluster.admin(["qmod", "-cq", "*"], check=False)


def _rerun_unsent(site, parent):
    now = set()
    while os.getppid() == parent:
        time.sleep(10 * _LEAST_SECONDS)
        with contextlib.suppress(ClusterError):
            listing = site.cluster.admin(["qstat", "-t", "-f"], check=False).stdout
            earlier, now = (
                now,
                {
                    job.split()[0]
                    for job in listing.split("Job Id: ")
                    if _PBS_IS_SENDING in job and site.job_name in job
                },
            )
            if due := earlier & now:
                with open(site.folder / RERUN_LOG, "a") as log:
                    print(*due, file=log)
                site.cluster.admin(["qrerun", "-W", "force", *due], check=False)


def _waiting(site):
    layout = "--Format=JobArrayID:|,RestartCnt:|,Reason:"
    ours = ["--array", "--states=PENDING", f"--name={site.job_name}"]
    rows = site.ask("squeue", "--noheader", *ours, layout, check=False).split()
    return {tuple(row.split("|")[:2]) for row in rows if row.endswith("|BeginTime")}


_CHORES = {"slurm": _hasten, "sge": _reopen_queues, "pbs": _rerun_unsent}
