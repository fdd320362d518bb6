"""The jobs that a scheduler has itself lost track of. It reports them as failed, and so must the library."""

import collections
import re

from drmaa2py import TerminationReason as Reason

from .requeues import RERUN_LOG

_REQUEUE = r"\|job (\d+\.\d+) failed on host \S+ rescheduling because: (.*)"


def recognizer(site, *, was_down):
    """A function that says whether an answer is about such a job."""
    if (
        site.kind == "htcondor" and was_down
    ):  # It evicts a job that ended as its schedd and shadow were killed.
        return lambda answer: answer.outcome[1] is Reason.PREEMPTED
    twice = _requeued_twice(site.cluster) if site.kind == "sge" else set()
    if (rerun := site.folder / RERUN_LOG).exists():  # The machine may then start both copies.
        twice = set(rerun.read_text().split())
    return lambda answer: answer.outcome[1] is Reason.NODE_FAILURE and answer.native_id in twice


def _requeued_twice(cluster):
    """A slow qmaster is sent one exit 99 again, and then also requeues the next attempt as that runs."""
    reports = collections.Counter(re.findall(_REQUEUE, (cluster.folder / "qmaster/messages").read_text()))
    return {
        name for (task, _), count in reports.items() if count > 1 for name in (task, task.removesuffix(".1"))
    }
