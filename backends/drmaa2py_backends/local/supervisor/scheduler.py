"""Which task starts next, and with what.

Jobs start by priority and then by age. One that must wait keeps what it needs from all that come after it,
so a big job never starves. Jobs that need GPUs or a reservation wait in queues of their own, so that they
hold up no others. The work per decision follows the number of queues, not of jobs.
"""

import heapq
import math

from .job import Job, Run
from .reservations import Reservations

Queue = list[tuple[int, int, Job]]


class Scheduler:
    def __init__(self, slots: int, memory: int) -> None:
        self.slots = slots
        self.memory = memory
        self.reservations = Reservations(slots)
        self.runs: set[Run] = set()
        self.used_slots = 0
        self._used_memory = 0
        self._used_devices: set[str] = set()
        self._queues: dict[tuple[str, ...], Queue] = {}
        self._blocked: list[Job] = []

    def enqueue(self, job: Job, now: float) -> None:
        """Put a job in its queue if it is ready. One that stops being ready drops out when its turn comes."""
        if not job.in_queue and job.is_ready(now):
            job.in_queue, job.pending_reason = True, None
            queue = self._queues.setdefault((job.reservation or "", *job.spec.get("devices", ())), [])
            heapq.heappush(queue, (-job.spec.get("priority", 0), int(job.id), job))

    def reconsider(self, now: float) -> None:
        """The reservations have changed, so look again at the jobs that they kept waiting."""
        jobs, self._blocked = self._blocked, []
        for job in jobs:
            job.in_queue = False
            self.enqueue(job, now)

    def take(self, run: Run) -> None:
        self.runs.add(run)
        self.used_slots += run.slots
        self._used_memory += run.spec.get("memory", 0)
        self._used_devices.update(run.devices)

    def release(self, run: Run) -> None:
        self.runs.remove(run)
        self.used_slots -= run.slots
        self._used_memory -= run.spec.get("memory", 0)
        self._used_devices.difference_update(run.devices)

    def choose(self, now: float) -> Run | None:
        """The task that should start now, if any."""
        held_slots: dict[str | None, int] = {}
        memory, busy = self.memory - self._used_memory, self._used_devices
        for job in self._heads(now):
            spec = job.next_spec()
            slots = self._free_slots(job, now) - held_slots.get(job.reservation, 0)
            devices = [name for name in spec.get("devices", ()) if name not in busy][: spec.get("gpus", 0)]
            enough_memory = "memory" not in spec or spec["memory"] <= memory
            if spec["slots"] <= slots and enough_memory and len(devices) == spec.get("gpus", 0):
                granted: int = spec.get("max_slots") or spec["slots"]
                return Run(job, job.next_task(), min(slots, granted), devices, now)
            held_slots[job.reservation] = held_slots.get(job.reservation, 0) + spec["slots"]
            memory -= spec.get("memory", 0)
            busy = busy.union(devices)
        return None

    def _heads(self, now: float) -> list[Job]:
        """The first job of each queue, those with a reservation foremost."""
        heads = []
        for key, queue in list(self._queues.items()):
            while queue and not self._is_eligible(queue[0][2], now):
                heapq.heappop(queue)
            if queue:
                heads.append((not key[0], *queue[0]))
            else:
                del self._queues[key]
        return [head[3] for head in sorted(heads)]

    def _is_eligible(self, job: Job, now: float) -> bool:
        if not job.is_ready(now):
            job.in_queue = False
            return False
        job.pending_reason = self._pending_reason(job, now) if self.reservations.by_id else None
        if job.pending_reason:
            self._blocked.append(job)
        return not job.pending_reason

    def _pending_reason(self, job: Job, now: float) -> str | None:
        """Why the job could not start even in an empty pool."""
        if job.reservation:
            has_begun = self.reservations.by_id[job.reservation]["start"] <= now
            return None if has_begun else "waiting for its reservation to begin"
        if self.reservations.room(now, now + job.next_spec().get("limit", math.inf)) < job.spec["slots"]:
            return "the slots are reserved before its time_limit would end"
        return None

    def _free_slots(self, job: Job, now: float) -> int:
        free = self.slots - self.used_slots
        if job.reservation:
            inside = sum(run.slots for run in self.runs if run.job.reservation == job.reservation)
            return min(free, int(self.reservations.by_id[job.reservation]["slots"]) - inside)
        if self.reservations.by_id:
            end = now + job.next_spec().get("limit", math.inf)
            return min(free, self.reservations.room(now, end, self.runs))
        return free
