"""Turning the supervisor's rows into reports."""

import functools
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

from drmaa2py.backend import (
    Handle,
    Host,
    JobState,
    Report,
    SlotInfo,
    TerminationReason,
    parse_rows,
    signal_name,
)

from .submit import QUEUE
from .supervisor import exit_records
from .supervisor.protocol import Record

LOST = "LOST"
"""The state of a row whose process is gone, and of which no supervisor saw how it ended."""


def recorded_rows(host: Host, handle: Handle) -> list[Record]:
    """The ends that a supervisor has written beside the job's other files."""
    data = host.read([handle.notes])[0] if handle.notes else None
    return exit_records.parse(data or b"", handle.job_id)


def reports(pool: str, owner: str, rows: Iterable[Record]) -> list[Report]:
    return parse_rows(rows, functools.partial(_report, pool, owner))


def _report(pool: str, owner: str, row: Record) -> Report | None:
    get, state, machine = row.get, row["state"], pool.partition(",")[0]
    if state == LOST:
        return None
    try:
        return Report(
            job_id=row["id"],
            indices=[range(*part) for part in row["indices"]] if "indices" in row else (),
            state=JobState[state],
            reason=TerminationReason[row["reason"]] if state == "FAILED" else None,
            ended_waiting=state == "FAILED" and "started" not in row,
            annotation=get("annotation"),
            exit_status=get("exit_status"),
            signal=signal_name(row["signal"]) if "signal" in row else None,
            tag=row["tag"],
            cluster=pool,
            name=row["name"],
            owner=owner,
            queue=QUEUE,
            submission_machine=machine,
            machines=_placement(machine, row["slots"]) if "started" in row else None,
            slots=row["slots"],
            submitted=instant(row["submitted"]),
            started=instant(get("started")),
            finished=instant(get("finished")),
            expected_start=instant(get("expected")),
            time_limit=_duration(get("limit")),
            memory=get("memory"),
            wallclock_time=_duration(get("wallclock")),
            cpu_time=_duration(get("cpu_time")),
            max_memory=get("max_memory"),
        )
    except (TypeError, OSError) as error:  # Exit records are files, and so can be damaged.
        raise ValueError(error) from None


@functools.cache
def _placement(machine: str, slots: int) -> tuple[SlotInfo]:
    return (SlotInfo(machine_name=machine, slots=slots),)


def instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(0, seconds)
