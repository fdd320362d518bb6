"""Debian 13's Slurm, which `make test-all` unpacks beside the machine's own."""

from pathlib import Path

from .base import NotSetUp
from .slurm import Slurm
from .slurm_strict import StrictSlurm

FOLDER = Path("/opt/drmaa2py-slurm")


class CurrentSlurm(Slurm):
    """Its built-in paths lead to the machine's own Slurm, so each is given."""

    program_folders = (str(FOLDER / "bin"),)
    plugin_folder = FOLDER / "plugins"
    slurmd_options = ("-d", FOLDER / "bin/slurmstepd")

    def _check_packages(self):
        if not FOLDER.exists():
            raise NotSetUp(f"the current Slurm needs, as root: make {FOLDER}")
        super()._check_packages()

    def _tracking(self):
        tracking, cgroup_settings = super()._tracking()
        # By default it would use the machine's cgroups, whatever tracks the jobs.
        return tracking, {"CgroupPlugin": "disabled", **cgroup_settings}


class CurrentStrictSlurm(CurrentSlurm, StrictSlurm):
    """The same, set up as `StrictSlurm`."""
