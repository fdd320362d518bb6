"""The executor's options. Each `--drmaa2py-NAME` but the contact may also be given as `--slurm-NAME`."""

# Snakemake builds its command line from the annotations, and does not understand `str | None`.
# ruff: noqa: UP045, RUF009

import traceback
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)

_NEEDLESS = {
    *("array_jobs", "disable_memory_fudge", "no_account", "pass_command_as_script"),
    *("init_seconds_before_status_checks", "status_attempts", "status_command"),
    *("jobstep_array_execs", "jobstep_pass_command_as_script"),
}
"""The Slurm plugin's options for what drmaa2py does unasked."""


def _option(text: str, default: object = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    contact: Optional[str] = _option(
        "The scheduler, such as slurm or local?slots=8. By default it is detected."
    )
    qos: Optional[str] = _option("Slurm's quality of service for every job.")
    reservation: Optional[str] = _option("The reservation that every job runs in.")
    requeue: bool = _option("Insist that the scheduler may start a job again, as after preemption.", False)
    no_requeue: bool = _option("Do not let the scheduler start a job again.", False)
    exclude_failed_nodes: Optional[str] = _option("Machines to avoid, separated by commas.")
    partition_config: Optional[Path] = _option("The Slurm plugin's file for choosing each job's partition.")
    jobname_prefix: Optional[str] = _option("Text to put before each job's name.")
    array_limit: Optional[int] = _option("The most jobs in one array. By default it is the site's limit.")
    logdir: Optional[Path] = _option("The folder for the jobs' logs. By default it is .snakemake/slurm_logs.")
    keep_successful_logs: bool = _option("Keep all logs, also those of jobs that succeed.", False)
    delete_logfiles_older_than: int = _option("Days after which logs are deleted: 10, or 0 for never.", 10)
    efficiency_report: bool = _option("Write a table of the CPU time and memory that each job used.", False)
    efficiency_report_path: Optional[Path] = _option("The folder for that table.")
    efficiency_threshold: float = _option(
        "Warn of jobs that use less of their CPUs. The default is 0.8.", 0.8
    )

    def __post_init__(self) -> None:
        self._take_slurm_options(_parsed_options())
        if self.requeue and self.no_requeue:
            raise WorkflowError("Give only one of the options requeue and no-requeue.")
        if self.array_limit is not None and self.array_limit < 1:
            raise WorkflowError(f"array-limit must be at least 1, not {self.array_limit}.")
        if not 0 < self.efficiency_threshold <= 1:
            raise WorkflowError(
                f"efficiency-threshold must be above 0 and at most 1, not {self.efficiency_threshold}."
            )

    def _take_slurm_options(self, given: dict[str, Any]) -> None:
        known = {each.name for each in fields(self)}
        for option, value in given.items():
            name = option.removeprefix("slurm_")
            if name == option or name in _NEEDLESS or f"drmaa2py_{name}" in given:
                continue
            if name not in known:
                raise WorkflowError(f"The drmaa2py executor cannot honour --{option.replace('_', '-')}.")
            setattr(self, name, value)


def _parsed_options() -> dict[str, Any]:
    """What the command line and the profiles have set; nothing if Snakemake is used as a library.

    Snakemake accepts the options of every installed executor, but hands each only its own. The others would be
    dropped in silence, and its `args`, which holds them, can be reached only through the caller's frame.
    """
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "get_settings" and "args" in frame.f_locals:
            parsed = vars(frame.f_locals["args"])
            return {
                name: value for name, value in parsed.items() if value is not MISSING and value is not None
            }
    return {}
