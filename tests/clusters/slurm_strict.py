"""Slurm as computing centres set it up: cgroups, whole cores, private data, a filter and preemption."""

import sys
from typing import ClassVar

from . import freezer
from .base import wait_until
from .slurm import PARTITIONS, BareSlurm, Slurm

SETTINGS = {
    "SelectTypeParameters": "CR_Core_Memory",
    "PrivateData": "jobs,usage,nodes",
    "KillWait": 8,
    "JobAcctGatherParams": "OverMemoryKill",
    "JobAcctGatherFrequency": "task=2",
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "REQUEUE",
}
SUBMIT_FILTER = """\
if job.account == "closed" then
    slurm.log_user("The project 'closed' has ended")
    return slurm.ESLURM_INVALID_ACCOUNT
end
local week = 7 * 24 * 60
if job.time_limit ~= slurm.NO_VAL and job.time_limit > week then
    job.time_limit = week
    slurm.log_user("The time limit was cut to 7 days")
end
"""


class BareStrictSlurm(BareSlurm):
    """Every core has two threads, and a job in `urgent` preempts those in `scavenger`.

    `traits["cgroups"]` says whether cgroups track the jobs. That takes root and cgroup v1.
    """

    flavour_settings: ClassVar = {**BareSlurm.flavour_settings, **SETTINGS}
    threads_per_core = 2
    partitions: ClassVar = {
        "DEFAULT": "PreemptMode=OFF",
        **PARTITIONS,
        "scavenger": "Nodes=n1 PreemptMode=REQUEUE GraceTime=2",
        "urgent": "Nodes=n1 PriorityTier=10",
    }
    default_submit_filter = SUBMIT_FILTER
    _group = None

    def _tracking(self):
        try:
            self._group = freezer.create(self.folder.name)
        except OSError as error:
            print(f"The strict Slurm starts without cgroups: {error}", file=sys.stderr)
            return super()._tracking()
        mountpoint = self._make_folder("cgroup")
        (mountpoint / "freezer").symlink_to(self._group)
        return "proctrack/cgroup", {"CgroupPlugin": "cgroup/v1", "CgroupMountpoint": mountpoint}

    def _tear_down(self):
        super()._tear_down()
        if self._group:
            wait_until(lambda: freezer.remove(self._group), f"{self._group} to empty")


class StrictSlurm(BareStrictSlurm, Slurm):
    """The same with accounting."""

    flavour_settings: ClassVar = {**Slurm.flavour_settings, **SETTINGS}
