"""A private freezer group of cgroup v1, in which a Slurm tracks its jobs without touching the machine's."""

import contextlib
import os
import signal
from pathlib import Path

HIERARCHY = Path("/sys/fs/cgroup/freezer")


def create(name):
    """Make a group below this process's own, and return its folder. Raise OSError where that cannot be."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if controllers == "freezer":
            group = HIERARCHY / own.lstrip("/") / name
            group.mkdir()
            return group
    raise OSError("this machine has no freezer of cgroup v1")


def remove(group):
    """Kill the processes of `group` and of the groups below it, and remove all. Say whether it is gone."""
    for folder, _, _ in os.walk(group, topdown=False):
        with contextlib.suppress(OSError):  # A process or a group has just gone, or is not yet empty.
            Path(folder, "freezer.state").write_text("THAWED")
            for pid in Path(folder, "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            os.rmdir(folder)
    return not group.exists()
