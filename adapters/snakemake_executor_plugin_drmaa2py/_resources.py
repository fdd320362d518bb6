"""From a rule's resources to a template.

They become the `#SBATCH` lines that Snakemake's Slurm plugin would ask for. drmaa2py gives those to Slurm as they
are, and on any other scheduler carries each over or refuses it, as for a user's own script.
"""

from __future__ import annotations

import functools
import logging
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError

import drmaa2py
from snakemake_executor_plugin_drmaa2py._settings import ExecutorSettings

Resources = Mapping[str, Any]

_CLUSTERS = ("cluster", "clusters", "slurm_cluster")
_OF_SLURM = {"slurm_account", "slurm_cluster", "slurm_extra", "slurm_nodes", "slurm_partition"}
_OUTSIDE_SINGLE_QUOTES = re.compile(r"""('[^']*')|"[^"]*"|[^'"]+""")
_NOT_IN_EXTRA = {
    "job_name": "--job-name",
    "output_path": "--output",
    "error_path": "--error",
    "working_directory": "--chdir",
    "indices": "--array",
}


def resources_of(job: Any) -> dict[str, Any]:
    """A resource that depends on a file which does not exist yet is the text "<TBD>"."""
    return {name: value for name, value in job.resources.items() if value not in (None, "<TBD>")}


def unread(resources: Resources) -> list[str]:
    """Those that look as if they were meant for Slurm, but that its own plugin does not read either."""
    return [name for name in resources if name.startswith("slurm_") and name not in _OF_SLURM]


def template_for(
    resources: Resources, settings: ExecutorSettings, session: drmaa2py.JobSession, excluded: Collection[str]
) -> drmaa2py.JobTemplate:
    """It runs its `args` as a command, so that jobs with equal resources can share an array."""
    if (cluster := _first(resources, *_CLUSTERS)) and cluster != session.cluster_name:
        raise WorkflowError(
            f"cluster: all of a workflow's jobs go to one cluster, and this is not {cluster}. "
            "Choose it with --drmaa2py-contact 'slurm?cluster=NAME'."
        )
    on_slurm = session.backend_name == "slurm"
    fields = {"job_category": resources.get("job_category")}
    options = {**_amounts(resources), **_tasks(resources, on_slurm), **_site(resources, settings)}
    for option, field, portable in (
        ("partition", "queue_name", _first(resources, "queue", "partition")),
        ("account", "accounting_id", _first(resources, "account")),
    ):
        if portable and not (on_slurm and options[option]):
            fields[field], options[option] = str(portable), None
    options["exclude"] = ",".join(sorted(excluded)) or None
    words = [f"--{name}={value}" for name, value in options.items() if value is not None]
    if settings.no_requeue or settings.requeue or session.supports("rerunnable"):
        words.append("--no-requeue" if settings.no_requeue else "--requeue")
    template = _read((*_lines(words), *_extra(str(resources.get("slurm_extra", "")))))
    return template.replace(**{name: value for name, value in fields.items() if value})


def _first(resources: Resources, *names: str) -> Any:
    return next(filter(None, map(resources.get, names)), None)


def _count(resources: Resources, name: str, least: int = 0) -> int:
    """0 if it is not set."""
    value = resources.get(name, 0)
    if name in resources and (type(value) is not int or value < least):
        raise WorkflowError(f"{name}: expected a whole number from {least} up, got {value!r}.")
    return int(value)


def _gpus(resources: Resources) -> int:
    """Those that are not asked for in `gres`."""
    if "gpu" in resources or "gpu" in str(resources.get("gres", "")):
        return _count(resources, "gpu")
    return _count(resources, "gpus") if "gpus" in resources else int(bool(resources.get("gpu_model")))


def _amounts(resources: Resources) -> dict[str, object]:
    model, each = resources.get("gpu_model"), _first(resources, "mem_mb_per_cpu")
    gpus = _gpus(resources)
    return {
        "time": _first(resources, "runtime"),
        "mem-per-cpu": each,
        "mem": None if each else _first(resources, "mem_mb"),
        "gres": _first(resources, "gres"),
        "gpus": (f"{model}:{gpus}" if model else gpus) if gpus else None,
    }


def _tasks(resources: Resources, on_slurm: bool) -> dict[str, object]:
    """With GPUs, the Slurm plugin counts tasks for each GPU, which only Slurm can be asked for."""
    nodes, per_node = _count(resources, "nodes", 1), _count(resources, "tasks_per_node")
    options: dict[str, object] = {"nodes": nodes or None}
    in_gres = re.fullmatch(r"gpu(?::.*?)??(?::([0-9]+))?", str(resources.get("gres", "")))
    gpus = int(in_gres[1] or 1) * (nodes or 1) if in_gres else _gpus(resources)
    tasks = resources.get("tasks")
    if per_node and not resources.get("mpi"):
        logging.getLogger("drmaa2py").warning(
            "Without mpi, tasks_per_node has no effect, as with Snakemake's Slurm plugin."
        )
    if resources.get("mpi"):
        if bool(tasks) == bool(per_node):
            raise WorkflowError("mpi: give either tasks or tasks_per_node.")
        options |= {"ntasks": tasks or None, "ntasks-per-node": per_node or None}
    elif not gpus:
        options["ntasks"] = tasks or 1
    per_gpu = (
        _count(resources, "tasks_per_gpu" if "tasks_per_gpu" in resources else "tasks", -1) if gpus else 0
    )
    if per_gpu > 0 and on_slurm:
        options["ntasks-per-gpu"] = per_gpu
    elif per_gpu > 0 and not resources.get("mpi"):
        options["ntasks"] = per_gpu * gpus
    return options | _cpus(resources, bool(gpus))


def _cpus(resources: Resources, has_gpus: bool) -> dict[str, object]:
    """A negative number leaves them to the site."""
    names = ["cpus_per_task", *["cpus_per_gpu"] * has_gpus]
    name = next((name for name in names if resources.get(name)), "_cores")
    if type(count := resources.get(name, 1)) is not int:
        raise WorkflowError(f"{name}: expected a whole number, got {count!r}.")
    return {"cpus-per-gpu" if name == "cpus_per_gpu" else "cpus-per-task": count if count > 0 else None}


def _site(resources: Resources, settings: ExecutorSettings) -> dict[str, object]:
    accounts = str(resources.get("slurm_account", "")).replace(",", " ").split()
    return {
        "partition": _first(resources, "slurm_partition"),
        "account": accounts[0] if accounts else None,
        "constraint": resources.get("constraint"),
        "qos": settings.qos or resources.get("qos"),
        "reservation": settings.reservation or None,
    }


def _extra(text: str) -> Iterator[str]:
    """The Slurm plugin gives it to a shell."""
    if "$(" in text or "`" in text:
        raise WorkflowError(f"slurm_extra: commands are not run in it; compute {text!r} in the Snakefile.")
    if re.search(r"--export[= ]\S*\$", text):
        raise WorkflowError(
            "slurm_extra: the job's script is stored, so pass a variable's value with envvars."
        )
    try:
        words = shlex.split(
            _OUTSIDE_SINGLE_QUOTES.sub(lambda part: part[1] or os.path.expandvars(part[0]), text)
        )
    except ValueError as error:
        raise WorkflowError(f"slurm_extra: cannot read {text!r}: {error}.") from None
    if words:
        yield " ".join(_lines(words))


def _lines(words: list[str]) -> Iterator[str]:
    for word in words:
        if not word.isprintable():
            raise WorkflowError(f"{word!r} has a line break or another control character.")
        yield shlex.quote(word)


@functools.lru_cache(maxsize=256)
def _read(lines: tuple[str, ...]) -> drmaa2py.JobTemplate:
    from drmaa2py.tools import read_script

    text = "\n".join(["#!/bin/sh", *(f"#SBATCH {line}" for line in lines), 'exec "$@"', ""])
    template = read_script(text, "The rule's request")
    for field, option in _NOT_IN_EXTRA.items():
        if getattr(template, field):
            raise WorkflowError(f"slurm_extra: {option} is the executor's to set.")
    return template
