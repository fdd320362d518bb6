"""The class that Hydra looks for. It loads drmaa2py only once it is chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from omegaconf import DictConfig, OmegaConf

if TYPE_CHECKING:  # programs on an older Hydra import this too
    from hydra.types import HydraContext, TaskFunction


class Drmaa2Launcher(Launcher):
    def __init__(self, **settings: Any) -> None:
        self._settings = {
            name: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
            for name, value in settings.items()
        }

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        from hydra_plugins.drmaa2py_launcher._sweep import Sweep

        self._sweep = Sweep(self._settings, hydra_context, task_function, config)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self._sweep.launch(job_overrides, initial_job_idx)
