"""Reservations, and the slots that they leave to other jobs."""

import math
from collections.abc import Collection

from .job import Run
from .protocol import Record, Refusal


class Reservations:
    def __init__(self, slots: int) -> None:
        self._slots = slots
        self.by_id: dict[str, Record] = {}

    def room(self, start: float, end: float, runs: Collection[Run] = ()) -> int:
        """The slots that stay unreserved, and unused by these runs, from `start` to `end`.

        A run with no time limit may last for ever.
        """
        outside = [run for run in runs if run.job.reservation not in self.by_id]
        moments = [start, *(b["start"] for b in self.by_id.values() if start < b["start"] < end)]
        return self._slots - max(
            sum(b["slots"] for b in self.by_id.values() if b["start"] <= moment < b["end"])
            + sum(run.slots for run in outside if run.limit_at() > moment)
            for moment in moments
        )

    def grant(self, request: Record, runs: Collection[Run], now: float) -> Record:
        """As many of the slots asked for as there is room for. The caller enters the reservation."""
        start = max(request["start"] or now, now)
        if request["end"] <= start:
            raise Refusal("invalid", "end_time: it has passed")
        room, least = self.room(start, request["end"], runs), request["min_slots"]
        if room < least:
            free = f"{max(room, 0)} of the local pool's {self._slots} slots"
            raise Refusal("invalid", f"min_slots: {least} wanted, but only {free} are free for that time")
        return {**request, "start": start, "slots": min(room, request["max_slots"])}

    def check_job(self, spec: Record) -> None:
        """Refuse a job that could never run in its reservation."""
        reservation = self.by_id.get(spec["reservation"])
        if reservation is None:
            raise Refusal("invalid", f"reservation_id: there is no reservation {spec['reservation']!r}")
        if not reservation["usable"]:
            raise Refusal("denied", f"reservation_id: it is only for {', '.join(reservation['users'])}")
        if spec["slots"] > reservation["slots"]:
            field = "exclusive" if spec.get("exclusive") else "min_slots"
            raise Refusal("invalid", f"{field}: the reservation has only {reservation['slots']} slots")
        if spec.get("start", 0) >= reservation["end"]:
            raise Refusal("invalid", "start_time: the reservation ends before it")

    def expire(self, now: float) -> list[str]:
        """Drop those that have ended, and return their ids."""
        expired = [key for key, reservation in self.by_id.items() if reservation["end"] <= now]
        for key in expired:
            del self.by_id[key]
        return expired

    def next_change(self, now: float) -> float:
        """When one next begins or ends."""
        return min((b["start" if b["start"] > now else "end"] for b in self.by_id.values()), default=math.inf)
