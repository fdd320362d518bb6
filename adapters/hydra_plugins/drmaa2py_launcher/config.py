"""The settings of `hydra/launcher=drmaa2py`."""

# ruff: noqa: UP006, UP035, UP045
# Programs on an older Hydra import this too, and their OmegaConf knows no newer annotations.

from dataclasses import dataclass, field
from typing import Any, Dict, List, Optional

from hydra.core.config_store import ConfigStore


@dataclass
class Drmaa2LauncherConf:
    _target_: str = "hydra_plugins.drmaa2py_launcher.launcher.Drmaa2Launcher"

    contact: Optional[str] = None
    session_name: Optional[str] = None
    python: Optional[str] = None
    template: Dict[str, Any] = field(default_factory=dict)

    # The rest have the names, meanings and defaults that they have in the submitit launcher.
    name: str = "${hydra.job.name}"
    submitit_folder: str = "${hydra.sweep.dir}/.submitit/%j"
    stderr_to_stdout: bool = False
    setup: Optional[List[str]] = None
    array_parallelism: int = 256

    timeout_min: int = 60
    signal_delay_s: int = 120
    max_num_timeout: int = 0

    nodes: int = 1
    tasks_per_node: int = 1
    cpus_per_task: Optional[int] = None
    cpus_per_gpu: Optional[int] = None
    gpus_per_node: Optional[int] = None
    gpus_per_task: Optional[int] = None
    gres: Optional[str] = None
    mem_gb: Optional[int] = None
    mem_per_cpu: Optional[str] = None
    mem_per_gpu: Optional[str] = None

    partition: Optional[str] = None
    account: Optional[str] = None
    qos: Optional[str] = None
    constraint: Optional[str] = None
    exclude: Optional[str] = None
    comment: Optional[str] = None
    additional_parameters: Dict[str, Any] = field(default_factory=dict)


ConfigStore.instance().store(
    group="hydra/launcher", name="drmaa2py", node=Drmaa2LauncherConf(), provider="drmaa2py"
)
