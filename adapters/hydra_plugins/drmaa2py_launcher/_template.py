"""From the launcher's settings to a template."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from drmaa2py import (
    JOB_ID,
    InvalidArgumentException,
    JobSession,
    JobTemplate,
    Retry,
    TerminationReason,
    UnsupportedAttributeException,
)
from drmaa2py.tools import merge_fields, read_options, set_fields, time_limit
from hydra_plugins.drmaa2py_launcher.config import Drmaa2LauncherConf

_NAMED_AS_IN_SBATCH = (
    *("cpus_per_task", "cpus_per_gpu", "mem_per_cpu", "mem_per_gpu"),
    *("gpus_per_node", "gpus_per_task", "gres"),
    *("partition", "account", "qos", "constraint", "exclude", "comment"),
)
_OF_THE_SITE = (
    *("partition", "account", "qos", "constraint", "prefer"),
    *("mail-user", "mail-type", "comment", "wckey"),
)
_RETRIED = (TerminationReason.TIME_LIMIT, TerminationReason.PREEMPTED, TerminationReason.NODE_FAILURE)
# Tasks expect srun and its variables. Where Slurm has no MPI plugin by default, `launch` would use mpirun.
_WITH_SRUN = (
    'if [ -z "${SLURM_MPI_TYPE-}${SLURM_STEP_ID-}" ] && scontrol show config |'
    " grep -E '^MpiDefault *= *(none|[(]null[)])?$' >/dev/null; then export SLURM_MPI_TYPE=pmi2; fi"
)


def template_for(settings: Mapping[str, Any], session: JobSession) -> JobTemplate:
    for name in settings.keys() - {each.name for each in dataclasses.fields(Drmaa2LauncherConf)}:
        raise InvalidArgumentException(f"hydra.launcher.{name}: the launcher drmaa2py has no such setting")
    options = _sbatch_options(settings)
    signal = str(options.pop("signal", f"USR2@{settings['signal_delay_s']}"))
    given = JobTemplate.from_dict(settings["template"])
    fields = merge_fields(_of_submitit(settings) | _fields(options, session), set_fields(given))
    unset = {name: None for name, value in settings["template"].items() if value is None}
    return _with_warning(_with_tasks(JobTemplate.from_dict(fields | unset), session.backend_name), signal)


def _sbatch_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        "time": settings["timeout_min"],
        "mem": settings["mem_gb"] and f"{settings['mem_gb']}G",
        "nodes": None if settings["nodes"] == 1 else settings["nodes"],
        "ntasks_per_node": None if settings["tasks_per_node"] == 1 else settings["tasks_per_node"],
        **{name: settings[name] for name in _NAMED_AS_IN_SBATCH},
        **{name.replace("-", "_"): value for name, value in settings["additional_parameters"].items()},
    }
    return {
        name.replace("_", "-"): value
        for name, value in options.items()
        if value is not None and value is not False and value != ""
    }


def _fields(options: Mapping[str, Any], session: JobSession) -> dict[str, Any]:
    """Unlike a script's, the launcher's partition and account are meant for the scheduler that it has chosen."""
    words = {name: f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items()}
    if session.backend_name == "slurm":
        return set_fields(read_options(words.values(), "slurm"))
    of_the_site = read_options([words.pop(name) for name in _OF_THE_SITE if name in words], "slurm")
    for word in (of_the_site.native_options or {}).get("slurm", ()):
        if not word.startswith("--mail-"):
            raise UnsupportedAttributeException(
                f"hydra.launcher: {word} cannot be carried over from slurm to {session.backend_name}; "
                "give that scheduler's own option in template.native_options"
            )
    fields = set_fields(read_options(words.values(), "slurm", session))
    return fields | set_fields(of_the_site.replace(native_options=None))


def _of_submitit(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A preempted job is requeued, and one at its time limit `max_num_timeout` times, with the same limit."""
    if pattern := re.search("%[Aa]", settings["submitit_folder"]):
        raise UnsupportedAttributeException(
            f"hydra.launcher.submitit_folder: write %j in place of {pattern[0]}"
        )
    logs = f"{settings['submitit_folder']}/%j_0_log".replace("%j", JOB_ID).replace("%t", "0")
    fields = {"job_name": settings["name"], "setup": settings["setup"] or None, "output_path": f"{logs}.out"}
    fields |= {"join_files": True} if settings["stderr_to_stdout"] else {"error_path": f"{logs}.err"}
    if (timeouts := settings["max_num_timeout"]) < 0:
        raise InvalidArgumentException(f"hydra.launcher.max_num_timeout: cannot be negative, got {timeouts}")
    return fields | (
        {"retry": Retry(timeouts + 1, on=_RETRIED, time_factor=1)} if timeouts else {"rerunnable": True}
    )


def _with_tasks(template: JobTemplate, scheduler: str) -> JobTemplate:
    """Each task calls the function."""
    if template.launch:
        return template
    if (template.tasks_per_node or 1) == 1:
        return template.replace(launch="per_node") if (template.nodes or 1) > 1 else template
    setup = [*(template.setup or ()), *([_WITH_SRUN] if scheduler == "slurm" else [])]
    return template.replace(launch="mpi", setup=setup or None)


def _with_warning(template: JobTemplate, signal: str) -> JobTemplate:
    if not (match := re.fullmatch(r"(?:B:)?(?:SIG)?([A-Z]\w*)(?:@([0-9]+))?", signal)):
        raise InvalidArgumentException(f"hydra.launcher: the warning must be SIGNAL@SECONDS, got {signal!r}")
    early, limit = float(match[2] or 60), time_limit(template)
    if not (limit and early) or template.warning_time:
        return template
    if early >= limit:  # as the default is, for a job of a minute or two
        early = limit / 2
    return template.replace(warning_time=early, warning_signal=template.warning_signal or f"SIG{match[1]}")
