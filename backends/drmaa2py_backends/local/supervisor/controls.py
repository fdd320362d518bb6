"""What clients do to a pool besides submitting: controlling jobs, and reserving slots."""

import time

from . import steps
from .job import HELD, QUEUED, Run, Selection, runs_of
from .pool import Pool
from .protocol import Record, Refusal


def hold(pool: Pool, selection: Selection) -> None:
    _move(pool, selection, QUEUED, HELD)
    # A whole array stands for its waiting tasks.
    if late := runs_of([(job, positions) for job, positions in selection if positions or not job.indices]):
        raise Refusal("state", f"job {late[0].job.id} has started, and so cannot be held")


def release(pool: Pool, selection: Selection) -> None:
    _move(pool, selection, HELD, QUEUED)


def _move(pool: Pool, selection: Selection, old: int, new: int) -> None:
    for job, positions in selection:
        if spans := job.spans(bytes([old]), positions):
            pool.table.set_state(job, spans, new)
            job.expected = {}  # The row below wipes out what clients know, so the estimates must be sent anew.
            pool.enqueue(job, time.time())
            for row in job.rows(spans, new):
                pool.table.publish(job, row)


def suspend(pool: Pool, selection: Selection) -> None:
    runs = [run for run in _with_steps(pool, selection) if not run.paused_at]
    pool.runner.suspend(runs)
    now = time.time()
    for run in runs:
        run.paused_at = now
        pool.table.changed(run, now)
    pool.reconsider()


def resume(pool: Pool, selection: Selection) -> None:
    runs, now = [run for run in _with_steps(pool, selection) if run.paused_at], time.time()
    pool.runner.resume(runs)
    for run in runs:
        run.paused_for += now - (run.paused_at or now)
        run.paused_at = None
        pool.table.changed(run, now)
    pool.reconsider()


def _with_steps(pool: Pool, selection: Selection) -> list[Run]:
    runs = runs_of(selection)
    return [run for run in dict.fromkeys(runs + steps.of(runs, pool.scheduler.runs)) if not run.termination]


def terminate(pool: Pool, selection: Selection) -> None:
    pool.terminate(selection, "CANCELLED", "terminated")


ACTIONS = {action.__name__: action for action in (hold, release, suspend, resume, terminate)}


def reserve(pool: Pool, request: Record) -> str:
    reservations = pool.scheduler.reservations
    reservation = {**reservations.grant(request, pool.scheduler.runs, time.time()), "id": pool.spool.new_id()}
    _set_reservations(pool, {**reservations.by_id, reservation["id"]: reservation})
    return str(reservation["id"])


def unreserve(pool: Pool, reservation_id: str) -> None:
    by_id = pool.scheduler.reservations.by_id
    if reservation_id not in by_id:
        raise Refusal("invalid", f"there is no reservation {reservation_id!r}")
    _set_reservations(pool, {key: reservation for key, reservation in by_id.items() if key != reservation_id})
    pool.terminate(pool.inside(reservation_id), "CANCELLED", "its reservation was terminated")


def _set_reservations(pool: Pool, by_id: dict[str, Record]) -> None:
    pool.spool.commit_or_forget(("bookings", by_id), sync=True)
    pool.scheduler.reservations.by_id = by_id
    pool.reconsider()
