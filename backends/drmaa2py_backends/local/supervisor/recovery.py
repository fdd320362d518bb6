"""Handing a pool from one supervisor to the next."""

import contextlib
import os
import time

from . import processes, records
from .job import QUEUED, Job, Run
from .outcomes import recorded_end
from .pool import Pool
from .protocol import Any, why_too_large
from .replay import Replay, job_records


def save(pool: Pool, *, exiting: bool = False) -> None:
    """Replace the log with the pool's present state."""
    lines: list[Any] = [("boot", pool.boot), ("bookings", pool.scheduler.reservations.by_id)]
    lines += [line for job in pool.table.jobs.values() for line in job_records(job)]
    lines += [("unwritten", *each) for each in pool.table.unwritten]
    if exiting:  # After a crash there is no telling which of them were used.
        lines.append(("ids", pool.spool.spare_ids.start, pool.spool.spare_ids.stop))
    pool.spool.rewrite(lines)


def recover(pool: Pool) -> None:
    """Carry on where the last supervisor stopped."""
    replay, now, jobs = Replay(pool.spool.folder, pool.boot), time.time(), pool.table.jobs
    pool.spool.spare_ids, pool.table.unwritten = replay.spare_ids, replay.unwritten
    pool.scheduler.reservations.by_id = replay.reservations
    for run in [run for job in replay.jobs.values() for run in job.runs.values()]:
        if _was_never_spawned(run, pool):
            _roll_back(run)
    # A job that was neither stored nor started was never confirmed to its client.
    jobs.update((job.id, job) for job in replay.jobs.values() if job.stored or job.runs)
    for job in jobs.values():
        if job.needs_environment() and (name := replay.environments.get(job.id)):
            job.environment = pool.spool.load(name)
    save(pool)
    pool.spool.remove_orphaned_environments()
    runs = [run for job in jobs.values() for run in job.runs.values()]
    for run in runs:
        pool.scheduler.take(run)
        if parent := jobs.get(run.job.spec.get("inside", "")):
            parent.spec["has_steps"] = True
    for run in pool.runner.adopt(runs, now):
        pool.finish(run, now)
    for job in list(jobs.values()):
        if problem := _why_unrunnable(pool, job):
            pool.fail_waiting([(job, None)], "START_FAILURE", problem, now)
        pool.admit(job, now)
    pool.reconsider()


def _was_never_spawned(run: Run, pool: Pool) -> bool:
    """A start is logged before the spawn, and a supervisor may die between the two.

    The evidence is not synced, so it holds only until the machine restarts.
    """
    spec, boot = run.spec, pool.boot
    if run.pid or run.termination or boot is None or run.boot != boot or "inside" in spec:
        return False
    if "direct" in spec:
        return os.path.isdir(os.path.dirname(spec["notes"])) and not os.path.lexists(spec["notes"])
    if not processes.can_mark() or any(process.leads(run) for process in processes.living()):
        return False
    return not (pool.exits.result_of(run) or records.attempt_of(run) or recorded_end(run))


def _roll_back(run: Run) -> None:
    """A stored job waits again. Any other is forgotten, and its client, who got no answer, submits it anew."""
    job = run.job
    del job.runs[run.position]
    job.set_state(run.spans, QUEUED)
    if not job.stored and (direct := job.spec.get("direct")):
        with contextlib.suppress(OSError):
            if os.readlink(direct["claim"]) == f"1:{job.id}":
                os.unlink(direct["claim"])


def _why_unrunnable(pool: Pool, job: Job) -> str | None:
    if job.environment is None:
        return "its stored environment is lost"
    if job.reservation and job.reservation not in pool.scheduler.reservations.by_id:
        return "its reservation has ended"
    largest = max([job.spec, *map(job.spec_at, job.attempts)], key=lambda spec: spec.get("memory", 0))
    return why_too_large(largest, pool.scheduler.slots, pool.scheduler.memory)
