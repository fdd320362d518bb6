"""Toil's batch system `drmaa2py`. Toil finds this package by its name, and imports it at every start."""

from toil.batchSystems.abstractBatchSystem import AbstractBatchSystem
from toil.batchSystems.registry import add_batch_system_factory


def _batch_system() -> type[AbstractBatchSystem]:
    from toil.worker import WALLTIME_SIGNAL  # noqa: F401  # an older Toil lacks it, and then passes over us

    from toil_batch_system_drmaa2py.batch_system import Drmaa2BatchSystem

    return Drmaa2BatchSystem


add_batch_system_factory("drmaa2py", _batch_system)
