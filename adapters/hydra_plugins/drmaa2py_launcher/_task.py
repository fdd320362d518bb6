"""What runs inside a job. It travels with the call, to a Python that has Hydra and may lack drmaa2py."""

import atexit
import copy
import os
import sys
from typing import Any, NamedTuple

from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from drmaa2py.futures import Continue

_RANKS = (
    "DRMAA2PY_NODE_RANK",
    "SLURM_LOCALID",
    "PMI_RANK",
    "PMIX_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PALS_RANKID",
)


class Shared(NamedTuple):
    """What all jobs of a batch get."""

    context: HydraContext
    function: TaskFunction
    singletons: Any
    is_remote: bool
    has_ranks: bool


def run(shared: Shared, composed: DictConfig) -> JobReturn:
    Singleton.set_state(shared.singletons)
    setup_globals()
    is_first = not shared.has_ranks or all(os.environ.get(name, "0") == "0" for name in _RANKS)
    config = copy.deepcopy(composed)  # Hydra changes it
    config.hydra.job.id = os.environ["DRMAA2PY_JOB_ID"]
    if shared.is_remote:
        config.hydra.runtime.cwd = os.getcwd()
    result = run_job(shared.function, config, "hydra.sweep.dir", "hydra.sweep.subdir", shared.context)
    if result.status is JobStatus.FAILED:
        if isinstance(result._return_value, Continue):
            raise Continue(composed)
        raise result._return_value  # so that the job fails too, and the traceback reaches the caller
    if not is_first:  # the job's result is that of its first task
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)
    return result
