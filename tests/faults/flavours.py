"""The clusters that the fault tests run on. CI has time for the strict Slurm, Grid Engine and local."""

import pytest

IN_CI = {"slurm-strict", "slurm-bare-strict", "sge", "local"}


def case(flavour, *values, **options):
    """A test's parameters, of which the first is a flavour."""
    return pytest.param(flavour, *values, marks=() if flavour in IN_CI else pytest.mark.slow, **options)


def cases(*flavours):
    return [case(flavour) for flavour in flavours]


SLURMS = cases("slurm-strict", "slurm")
POOLS = cases("htcondor", "htcondor-unshared")
#: PBS has no accounting command.
WITH_ACCOUNTING = [*SLURMS, *cases("sge", "lsf"), *POOLS]
SCHEDULERS = [*WITH_ACCOUNTING, case("pbs")]
#: Those that a test can make silent about an ended job.
SILENCEABLE = [*WITH_ACCOUNTING, case("pbs-bare")]
#: Each scheduler as it comes, which starts fast and keeps the least.
BARE = [*cases("slurm-bare-strict", "slurm-bare", "sge", "pbs-bare", "lsf"), *POOLS]
LOCAL = case("local")
