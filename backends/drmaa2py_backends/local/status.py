"""Turning the supervisor's rows into reports."""

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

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

Row = dict[str, Any]


def is_lost(row: Row) -> bool:
    """Its process is gone, and no supervisor saw how it ended."""
    return bool(row["state"] == "LOST")


def recorded_rows(host: Host, handle: Handle) -> list[Row]:
    """The ends that a supervisor has written beside the job's other files."""
    data = host.read([handle.notes])[0] if handle.notes else None
    return exit_records.parse(data or b"", handle.job_id)


class Reader:
    """Reads the rows of one pool."""

    def __init__(self, pool: str, owner: str) -> None:
        self._pool = pool
        self._machine = pool.partition(",")[0]
        self._owner = owner
        self._placements: dict[int, tuple[SlotInfo]] = {}

    def reports(self, rows: Iterable[Row]) -> list[Report]:
        return parse_rows(rows, self._report)

    def _report(self, row: Row) -> Report | None:
        try:
            return None if is_lost(row) else self._convert(row)
        except (TypeError, OSError) as error:  # Exit records are files, and so can be damaged.
            raise ValueError(error) from None

    def _convert(self, row: Row) -> Report:
        get = row.get
        return Report(
            job_id=row["id"],
            indices=[range(*part) for part in row["indices"]] if "indices" in row else (),
            state=JobState[row["state"]],
            reason=TerminationReason[row["reason"]] if row["state"] == "FAILED" else None,
            ended_waiting=row["state"] == "FAILED" and "started" not in row,
            annotation=get("annotation"),
            exit_status=get("exit_status"),
            signal=signal_name(row["signal"]) if "signal" in row else None,
            tag=row["tag"],
            cluster=self._pool,
            name=row["name"],
            owner=self._owner,
            queue=QUEUE,
            submission_machine=self._machine,
            machines=self._placement(row["slots"]) if "started" in row else None,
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

    def _placement(self, slots: int) -> tuple[SlotInfo]:
        if slots not in self._placements:
            self._placements[slots] = (SlotInfo(machine_name=self._machine, slots=slots),)
        return self._placements[slots]


def instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)


def _duration(seconds: float | None) -> timedelta | None:
    return None if seconds is None else timedelta(0, seconds)
