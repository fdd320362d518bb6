"""Submitting a sweep's jobs, and collecting what they return."""

import copy
import functools
import logging
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.singleton import Singleton
from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from drmaa2py import create_job_session
from drmaa2py.tools import needs_extra
from hydra_plugins import drmaa2py_launcher
from hydra_plugins.drmaa2py_launcher import _task
from hydra_plugins.drmaa2py_launcher._template import template_for

with needs_extra("hydra"):
    import cloudpickle

from drmaa2py.futures import JobExecutor

log = logging.getLogger(__name__)


class Sweep:
    """All the batches that a sweeper launches share one session."""

    def __init__(
        self, settings: Mapping[str, Any], context: HydraContext, function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._function, self._config = context, function, config
        with create_job_session(settings["session_name"], settings["contact"], exist_ok=True) as session:
            self._template = template_for(settings, session)
            self._executor = JobExecutor(
                self._template,
                contact=settings["contact"],
                session_name=session.session_name,
                max_workers=settings["array_parallelism"],
                python=settings["python"],
            )
        weakref.finalize(self, self._executor.shutdown, wait=False).atexit = False
        self._has_own_python = bool(settings["python"])
        cloudpickle.register_pickle_by_value(drmaa2py_launcher)  # so that Python needs only Hydra

    def launch(self, job_overrides: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        session, folder = self._executor.session, Path(str(self._config.hydra.sweep.dir))
        folder.mkdir(parents=True, exist_ok=True)
        if "mode" in self._config.hydra.sweep:
            folder.chmod(int(str(self._config.hydra.sweep.mode), 8))
        # Composed here, they do not change when the files are edited while the jobs wait.
        configs = [self._compose(overrides, num) for num, overrides in enumerate(job_overrides, first)]
        futures = self._executor.submit_many(functools.partial(_task.run, self._shared()), configs)
        log.info(f"Launched {len(futures)} jobs on {session.contact}, in the session {session.session_name}")
        for num, (overrides, future) in enumerate(zip(job_overrides, futures, strict=True), first):
            job = f" (job {future.job.job_id})" if future.job else ""
            log.info(f"\t#{num} : {' '.join(filter_overrides(overrides))}{job}")
        try:
            return [
                _failure(config, error) if (error := future.exception()) else future.result()
                for config, future in zip(configs, futures, strict=True)
            ]
        except KeyboardInterrupt:
            log.warning(
                f"The jobs go on. To end them: drmaa2py cancel --session {session.session_name} --all"
            )
            raise

    def _compose(self, overrides: Sequence[str], num: int) -> DictConfig:
        config = self._context.config_loader.load_sweep_config(self._config, list(overrides))
        config.hydra.job.num = num
        return config

    def _shared(self) -> _task.Shared:
        state = Singleton.get_state()  # a copy
        store = state["instances"][ConfigStore]
        context = copy.deepcopy(self._context, {id(ConfigStore.instance()): store})
        if self._has_own_python:  # it registers the plugins that it has, and need not have all of ours
            for group in ("launcher", "sweeper"):
                store.repo["hydra"].pop(group, None)
        is_remote, has_ranks = self._executor.session.is_remote, bool(self._template.launch)
        return _task.Shared(context, self._function, state, is_remote, has_ranks)


def _failure(config: DictConfig, error: BaseException) -> JobReturn:
    """The sweeper decides whether it goes on, also after a job that was killed."""
    return JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]),
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        task_name=config.hydra.job.name,
        status=JobStatus.FAILED,
        _return_value=error,
    )
