"""A job or array as the supervisor holds it, and the rows that describe it to clients."""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections.abc import Iterable, Sequence

from .protocol import Record
from .spool import Environment

Span = tuple[int, int]
"""Consecutive tasks: the position of the first in its array, and that of the one after the last."""
Wait = tuple[str, str, int | None]
"""A prerequisite: "any", "success" or "failure", a job's id, and one task's index or None for all."""

# A task costs one byte. One that is LOST has ended, and nobody saw how.
QUEUED, HELD, RUNNING, DONE, FAILED, LOST = b"qhrDFL"
WAITING = bytes([QUEUED, HELD])
STATE_NAMES = {
    QUEUED: "QUEUED",
    HELD: "QUEUED_HELD",
    RUNNING: "RUNNING",
    DONE: "DONE",
    FAILED: "FAILED",
    LOST: "LOST",
}
ENDINGS = {STATE_NAMES[state]: state for state in (DONE, FAILED, LOST)}


class Job:
    """`spec` is what the client's `submit.py` built, with an `id`, a time and a `mark` added."""

    def __init__(self, spec: Record, environment: Environment | None = None) -> None:
        self.spec = spec
        self.id: str = spec["id"]
        self.indices: Sequence[int] | None = (
            range(*spec["indices"]) if "indices" in spec else spec.get("listed")
        )
        size = len(self.indices) if self.indices else 1
        self.states = bytearray([HELD if spec.get("hold") else QUEUED]) * size
        self.queued = 0 if spec.get("hold") else size
        self.waiting = self.unfinished = size
        self.runs: dict[int, Run] = {}
        self.attempts: dict[int, Record] = {}
        """For each unfinished task that is past its first attempt, what it has in place of `spec`."""
        self.reservation: str | None = spec.get("reservation")
        self.environment = environment
        self.stored = False
        """It is on stable storage, so a later supervisor would run it."""
        self.in_queue = False
        self.pending_reason: str | None = None
        self.waits: dict[Wait, Record] = {
            (kind, target["id"], index): target
            for kind, target in spec.get("after", ())
            for index in target.get("indices") or [None]
        }
        self.lacks_failure = any(kind == "failure" for kind, _, _ in self.waits)
        self.dependants: dict[int | None, list[tuple[Job, Wait]]] = {}
        self.subscribers: set[str] = set()
        self.expected: dict[int, float] = {}
        """When some of its waiting tasks should start, by position; see `estimates.py`."""
        self._first_queued = 0

    def copy(self) -> Job:
        """One whose tasks can be started and ended without touching this one's."""
        import copy  # Few pools have estimates, and it would slow the start of all.

        clone = copy.copy(self)
        clone.states, clone.in_queue = self.states.copy(), False
        clone.runs = {position: copy.copy(run) for position, run in self.runs.items()}
        for run in clone.runs.values():
            run.job = clone
        return clone

    def spec_at(self, position: int) -> Record:
        return self.spec | self.attempts[position] if position in self.attempts else self.spec

    def next_spec(self) -> Record:
        return self.spec_at(self.next_task())

    def needs_environment(self) -> bool:
        """Whether a task may yet have to be started."""
        return bool(self.unfinished if "retry" in self.spec else self.waiting)

    def set_state(self, spans: Iterable[Span], state: int) -> None:
        for start, stop in spans:
            old, size = self.states[start:stop], stop - start
            queued, held = old.count(QUEUED), old.count(HELD)
            self.queued += size * (state == QUEUED) - queued
            self.waiting += size * (state in WAITING) - queued - held
            self.unfinished += size * (state in (QUEUED, HELD, RUNNING)) - queued - held - old.count(RUNNING)
            self.states[start:stop] = bytes([state]) * size
            if state == QUEUED:
                self._first_queued = min(self._first_queued, start)
            elif self.attempts and state in (DONE, FAILED, LOST):
                self.attempts = {at: each for at, each in self.attempts.items() if not start <= at < stop}

    def next_task(self) -> int:
        self._first_queued = self.states.index(QUEUED, self._first_queued)
        return self._first_queued

    def awaits_turn(self) -> bool:
        """Whether it has a task that will start with no further request."""
        return bool(self.queued and not self.waits)

    def is_ready(self, now: float) -> bool:
        """Whether only resources keep its next task from starting."""
        return bool(
            self.queued
            and not self.waits
            and len(self.runs) < self.spec.get("max_parallel", math.inf)
            and self.spec.get("start", 0) <= now < self.spec.get("deadline", math.inf)
        )

    def positions(self, indices: Iterable[int] | None) -> list[int] | None:
        """Where these native indices are in the array, in order. None stands for all."""
        if indices is None or self.indices is None:
            return None
        nearest = {index: bisect.bisect_left(self.indices, index) for index in indices}
        return sorted(at for index, at in nearest.items() if index in self.indices[at : at + 1])

    def spans(self, states: bytes, positions: list[int] | None = None) -> list[Span]:
        """The tasks that are in one of these states."""
        if positions is None:
            return [match.span() for match in re.finditer(b"[%s]+" % states, self.states)]
        spans: list[Span] = []
        for position in positions:
            if self.states[position] in states:
                start = spans.pop()[0] if spans and spans[-1][1] == position else position
                spans.append((start, position + 1))
        return spans

    def row(self, spans: list[Span], state: int) -> Record:
        spec = self.spec_at(spans[0][0]) if len(spans) == 1 and spans[0][1] - spans[0][0] == 1 else self.spec
        row = {
            "id": self.id,
            "state": "RE" * ("attempt" in spec and state in WAITING) + STATE_NAMES[state],
            "tag": spec["tag"],
            "name": spec["name"],
            "slots": spec["slots"],
            "submitted": spec["submitted"],
        }
        if self.indices:
            parts = (part for start, stop in spans for part in _ranges(self.indices[start:stop]))
            row["indices"] = [(part.start, part.stop, part.step) for part in parts]
        for name in ("limit", "memory"):
            if name in spec:
                row[name] = spec[name]
        if state == QUEUED:
            row["annotation"] = self._why_queued()
        return row

    def rows(self, spans: list[Span], state: int) -> list[Record]:
        """A task that waits for a further attempt has a row of its own, which beats that of the group."""
        own = [[(at, at + 1)] for at in self.attempts if self.states[at] == state]
        return [self.row(each, state) for each in ([] if spans in own else [spans]) + own]

    def live_rows(self, now: float) -> list[Record]:
        return [run.row(now) for run in self.runs.values()] + self.waiting_rows()

    def waiting_rows(self) -> list[Record]:
        rows = [self.expected_row(position) for position in self.expected if self.states[position] == QUEUED]
        if self.queued > len(rows):  # A task's own row beats this one.
            rows[:0] = self.rows(self.spans(bytes([QUEUED])), QUEUED)
        if self.waiting > self.queued:
            rows += self.rows(self.spans(bytes([HELD])), HELD)
        return rows

    def expected_row(self, position: int) -> Record:
        return self.row([(position, position + 1)], QUEUED) | {"expected": self.expected.get(position)}

    def _why_queued(self) -> str:
        if self.waits:
            return "waiting for its prerequisites"
        if self.in_queue:
            return self.pending_reason or "waiting for resources"
        return "waiting for its other tasks" if self.runs else "waiting for its start time"


def _ranges(indices: Sequence[int]) -> list[range]:
    if isinstance(indices, range):
        return [indices]
    groups = (list(group) for _, group in itertools.groupby(enumerate(indices), lambda at: at[1] - at[0]))
    return [range(group[0][1], group[-1][1] + 1) for group in groups]


class Run:
    """A task that holds resources."""

    _STORED = ("slots", "devices", "started", "boot", "pid", "paused_at", "paused_for")

    def __init__(self, job: Job, position: int, slots: int, devices: list[str], started: float) -> None:
        self.job = job
        self.position = position
        self.spans = [(position, position + 1)]
        self.index = job.indices[position] if job.indices else None
        self.mark: int = job.spec.get("mark", 0) + position
        """The number that all its processes carry; see `processes.py`."""
        self.spec = job.spec_at(position)
        self.attempt: int = self.spec.get("attempt", 1)
        self.slots = slots
        self.devices = devices
        self.started = started
        self.boot: str | None = None
        """The machine's boot in which it started."""
        self.pid = 0
        self.paused_at: float | None = None
        self.paused_for = 0.0
        self.termination: tuple[str, str] | None = None
        """Why it is being ended: a termination reason and an annotation."""
        self.is_child = True
        """This supervisor spawned it, and so will learn how it ends."""
        self.result: Record | None = None
        """What is known of its first process's end, once that has come."""
        self.annotation: str | None = None
        self.kill_at = math.inf
        self.seen: set[tuple[int, float]] = set()
        """The id and birth of each process that was ever found to be its own."""

    @classmethod
    def restore(cls, job: Job, position: int, stored: Record) -> Run:
        run = cls(job, position, 0, [], 0)
        vars(run).update(stored, is_child=False)
        run.termination = stored.get("verdict")
        return run

    def record(self) -> tuple[str, str, int, Record]:
        stored = {name: getattr(self, name) for name in self._STORED} | {"verdict": self.termination}
        return "run", self.job.id, self.position, stored

    def elapsed(self, now: float) -> float:
        return max(0.0, (self.paused_at or now) - self.started - self.paused_for)

    def limit_at(self) -> float:
        """When its time runs out. The clock stands still while it is suspended."""
        if self.paused_at:
            return math.inf
        return float(self.started + self.paused_for + self.spec.get("limit", math.inf))

    def row(self, now: float, state: int = RUNNING) -> Record:
        row = self.job.row(self.spans, state)
        row.update(slots=self.slots, started=self.started, wallclock=self.elapsed(now))
        if self.annotation:
            row["annotation"] = self.annotation
        if self.devices:
            row["devices"] = ",".join(self.job.spec["devices"][name] for name in self.devices)
        if state == RUNNING and self.paused_at:
            row["state"] = "SUSPENDED"
        return row


Selection = list[tuple[Job, list[int] | None]]
"""Jobs, each with the positions of some of its tasks, or None for all."""


def runs_of(selection: Selection) -> list[Run]:
    return [
        job.runs[position]
        for job, positions in selection
        for position in (job.runs if positions is None else positions)
        if position in job.runs
    ]
