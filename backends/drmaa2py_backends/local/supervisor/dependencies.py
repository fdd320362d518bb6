"""Deciding whether a job's prerequisites let it run."""

from collections.abc import Container, Iterable, Iterator, Mapping

from . import exit_records
from .job import DONE, ENDINGS, FAILED, HELD, LOST, QUEUED, RUNNING, Job, Span, Wait
from .protocol import Record


def register(job: Job, live: Mapping[str, Job], unwritten: list[Record]) -> Iterator[tuple[Wait, int]]:
    """Put a job on the lists of its unfinished prerequisites, and yield how the others ended."""
    recorded: dict[str, dict[int | None, int]] = {}
    for wait, target in list(job.waits.items()):
        _, job_id, index = wait
        if job_id not in live:
            if job_id not in recorded:
                recorded[job_id] = recorded_ends(
                    target.get("notes"), job_id, target.get("size", 1), unwritten
                )
            yield wait, recorded[job_id].get(index, LOST)
            continue
        prerequisite = live[job_id]
        positions = prerequisite.positions(None if index is None else [index])
        if positions == []:
            yield wait, LOST
        elif positions and prerequisite.states[positions[0]] not in (QUEUED, HELD, RUNNING):
            yield wait, prerequisite.states[positions[0]]
        else:
            prerequisite.dependants.setdefault(positions[0] if positions else None, []).append((job, wait))


def released(job: Job, spans: list[Span], state: int) -> Iterator[tuple[Job, Wait, int]]:
    """The dependants that were waiting for these tasks, which have just ended."""
    if any(position is not None for position in job.dependants):
        for position in (position for span in spans for position in range(*span)):
            for dependant, wait in job.dependants.pop(position, ()):
                yield dependant, wait, state
    if not job.unfinished:
        overall = _overall(job.states)
        for dependant, wait in job.dependants.pop(None, ()):
            yield dependant, wait, overall


def resolve(job: Job, wait: Wait, state: int) -> str | None:
    """Strike a prerequisite off, and return why the job can now never run, if that is so."""
    kind, job_id, index = wait
    job.waits.pop(wait, None)
    if kind == "success" and state != DONE:
        name = job_id if index is None else f"{job_id}.{index}"
        return f"its prerequisite {name} {'failed' if state == FAILED else 'is not known to have succeeded'}"
    if kind == "failure" and state == FAILED:
        job.lacks_failure = False
    if job.lacks_failure and not job.waits:
        return "none of its after_failure prerequisites is known to have failed"
    return None


def recorded_ends(
    path: str | None, job_id: str, size: int, unwritten: Iterable[Record] = ()
) -> dict[int | None, int]:
    """How each task of a job ended, by its exit records. The key None stands for the whole."""
    endings: dict[int | None, int] = {}
    for row in (*exit_records.parse(exit_records.read(path), job_id), *unwritten):
        if row["id"] == job_id and row["state"] in ENDINGS:
            endings.update(dict.fromkeys(exit_records.indices_of(row), ENDINGS[row["state"]]))
    endings[None] = _overall({*endings.values(), DONE if len(endings) >= size else LOST})
    return endings


def _overall(states: Container[int]) -> int:
    return next((state for state in (FAILED, LOST) if state in states), DONE)
