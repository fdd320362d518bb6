"""Slurm's spellings of jobs and tasks: `123`, `123_4`, `123_[1-5,7%2]`, and the heterogeneous `123+1`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from drmaa2py.backend import Handle, Target, batches, format_range, parse_ranges, runs

_ID = re.compile(r"([0-9]{1,10}(?:\+[0-9]{1,5})?)(?:_([0-9]{1,10})|_\[([^%\]]*)(?:%[0-9]+)?\])?")


def of_task(array_id: str, index: int) -> str:
    return f"{array_id}_{index}"


def is_federated(job_id: str) -> bool:
    """A federation keeps the number of the job's first cluster in the top 6 of 32 bits."""
    return job_id.isdecimal() and int(job_id) >= 1 << 26


def parse(text: str) -> Target | None:
    """One job, array or task."""
    match = _ID.fullmatch(text)
    if not match or match[3] is not None:
        return None
    return Target(Handle(match[1]), (int(match[2]),) if match[2] else None)


def split(text: str) -> tuple[str, Sequence[range]]:
    """The job or array, and the tasks if any. Raises ValueError."""
    if not (match := _ID.fullmatch(text)):
        raise ValueError("no job id")
    job_id, task, group = match.groups()
    if task:
        return job_id, (range(int(task), int(task) + 1),)
    return job_id, () if group is None else _group(group)


@lru_cache(64)
def _group(text: str) -> Sequence[range]:
    """Slurm lists an array with a step index by index, so that is folded up again."""
    if "-" not in text and text.count(",") > 1:
        indices = list(map(int, text.split(",")))
        evenly = range(indices[0], indices[-1] + 1, max(indices[1] - indices[0], 1))
        if evenly[: len(indices) + 1] == evenly and indices == list(evenly):
            return (evenly,)
    return tuple(parse_ranges(text))


def spelled_out(target: Target) -> list[str]:
    job_id = target.handle.job_id
    return [job_id] if target.indices is None else [of_task(job_id, index) for index in target.indices]


def in_ranges(target: Target) -> list[str]:
    """In few words of a bounded length, as scancel and scontrol take them."""
    job_id = target.handle.job_id
    if target.indices is None:
        return [job_id]
    return [f"{job_id}_[{','.join(map(format_range, part))}]" for part in batches(runs(target.indices), 40)]
