"""Steps: jobs that run inside another, on its slots and its GPUs, and end with it."""

from collections.abc import Collection, Iterable, Mapping

from .job import Job, Run
from .protocol import Record, Refusal


def of(parents: Iterable[Run], runs: Collection[Run]) -> list[Run]:
    """Those among `runs` that are steps of these jobs."""
    ids = {parent.job.id for parent in parents if parent.job.spec.get("has_steps")}
    return [run for run in runs if run.job.spec.get("inside") in ids] if ids else []


def assign_devices(spec: Record, jobs: Mapping[str, Job], runs: Collection[Run]) -> None:
    """Give a step those of its job's devices that no other step has. Its client counts the slots."""
    job = jobs.get(spec["inside"])
    parent = job.runs.get(0) if job else None
    if job is None or parent is None or parent.termination:
        raise Refusal("state", f"job {spec['inside']} is not running")
    job.spec["has_steps"] = True
    if parent.devices:
        assigned = {name for step in of([parent], runs) for name in step.job.spec["lent"]}
        spec["lent"] = [name for name in parent.devices if name not in assigned][: spec["shared_gpus"]]
        devices = ",".join(job.spec["devices"][name] for name in spec["lent"])
        spec["variables"] = job.spec.get("variables", {}) | {"CUDA_VISIBLE_DEVICES": devices}
