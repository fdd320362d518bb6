"""Steps on a scheduler that has none: the caller's side of `runner.sh`.

The allocation's job has the backend's launcher start a step runner on each machine, once. So a step neither waits for
that launcher, nor depends on what it makes of signals and exit statuses.
"""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence

from drmaa2py._allocations import runner_log
from drmaa2py._allocations.resources import KILL_DELAY, Size
from drmaa2py._allocations.runner_log import Copy, RunnerLog
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import Drmaa2Exception, OutOfResourceException, UnsupportedAttributeException
from drmaa2py._model.info import SlotInfo
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import assignments, fixed, function
from drmaa2py._shell import exports, fragment, quote
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import Report, StepRequest, without

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_FRESH_FOR = 0.03
"""All the steps of a machine share one read of its log in this many seconds."""


def holder(scheduler: Scheduler, template: JobTemplate, await_silence: str) -> JobTemplate:
    """The job that runs them, until the shell text `await_silence` ends. Each step brings its own variables."""
    launcher, words = scheduler.traits.launcher, scheduler.traits.shell
    if (template.nodes or 1) > 1 and not (launcher and (launcher.on_all or launcher.on_one)):
        raise UnsupportedAttributeException(
            f"nodes: the {scheduler.name} backend has no launcher here that could start steps on other machines"
        )
    settings = {
        "steps_tracking": words.tracking,
        "slot_variables": words.slot_variables,
        "kill_delay": int(KILL_DELAY),
    }
    parts = [
        "#!/bin/sh",
        '[ -n "${BASH_VERSION-}" ] || ! command -v bash >/dev/null || exec bash "$0" "$@"',
        fixed("processes", "sharing"),
        fragment(__package__, "runner"),
        assignments(settings),
        function("_d2_machines", [f'echo "{launcher.machines if launcher else ""}"']),
        function("_d2_await_silence", [await_silence]),
        '_d2_hold "$@"\n',
    ]
    return template.replace(
        remote_command="allocation",
        script="\n".join(parts),
        script_dialect="none",
        launch="per_node",
        clean_environment=True,
    )


class Runner:
    """That of one machine."""

    def __init__(self, job: JobEntry, rank: int) -> None:
        self.log, self._host = RunnerLog(job, rank), job.table.scheduler.host
        self.folder = f"{self.log.stem}.requests"
        self.gpus: dict[int, int | None] = {}
        """The number of the step that was last given each."""
        self._unsent: deque[str] = deque()
        self._sent, self._read_at = 0, -math.inf

    def ask(self, *words: object) -> None:
        """Have it call one of its functions, after the next `send`."""
        self._unsent.append(" ".join(quote(str(word)) for word in words))

    def send(self) -> None:
        """A request keeps its number when it is sent again after an outage, and so is obeyed only once."""
        while self._unsent:
            self._host.write({f"{self.folder}/{self._sent}": os.fsencode(self._unsent[0])})
            self._unsent.popleft()
            self._sent += 1

    def copy(self, number: int, *, afresh: bool) -> Copy | None:
        """None until it has begun."""
        if afresh or time.monotonic() - self._read_at > _FRESH_FOR:
            self.log.read()
            self._read_at = time.monotonic()
        return self.log.copies.get(number)

    def give_gpus(self, number: int, count: int) -> str:
        """Those whose steps have ended are free. The text is for `_d2_share_gpus`, or `-` if the job has none."""
        ended = {None} | {user for user in self.gpus.values() if self._has_ended(user)}
        places = [place for place, user in self.gpus.items() if user in ended][:count]
        self.gpus.update(dict.fromkeys(places, number))
        return ",".join(map(str, places)) if self.gpus else "-"

    def _has_ended(self, number: int | None) -> bool:
        return number in self.log.copies and self.log.copies[number].status is not None


class Runners:
    """Those of one allocation. Once it is granted, only its step scheduler's thread starts and follows steps."""

    def __init__(self, job: JobEntry) -> None:
        self._job = job
        self._by_name: dict[str, Runner] = {}

    def are_ready(self) -> bool:
        names = runner_log.machines_of(self._job)
        if names != list(self._by_name):
            self._by_name = {name: Runner(self._job, rank) for rank, name in enumerate(names)}
        for runner in self._by_name.values():
            if runner.log.slots is None:
                runner.log.read()
            if runner.log.slots is None:
                return False
        return bool(names)

    def machines(self, reported: Sequence[SlotInfo]) -> list[SlotInfo]:
        """By rank. A scheduler may report only some of them, spell them otherwise, or leave out their slots."""
        names, first = list(self._by_name), next(iter(self._by_name.values())).log
        if len(names) == 1:
            known = reported[0] if reported else SlotInfo(machine_name=names[0])
            return [known.replace(slots=known.slots or first.slots)]
        by_name = {(each.machine_name or "").partition(".")[0]: each for each in reported}
        counts = len(first.names) == first.slots  # the launcher lists a machine once for each slot
        machines = [by_name.get(name.partition(".")[0], SlotInfo(machine_name=name)) for name in names]
        if len({each.machine_name for each in machines}) < len(names):
            machines = [SlotInfo(machine_name=name) for name in names]
        return [
            each.replace(slots=each.slots or (first.names.count(name) if counts else None))
            for name, each in zip(names, machines, strict=True)
        ]

    def begin(self, room: Mapping[str, Size]) -> None:
        """`room` has the names that `machines` gave, in that order."""
        self._by_name = dict(zip(room, self._by_name.values(), strict=True))
        for name, runner in self._by_name.items():
            runner.gpus = dict.fromkeys(range(room[name].gpus))

    def start_step(self, request: StepRequest) -> "RunnerStep":
        return RunnerStep(self._job, [self._by_name[name] for name in request.machines], request)

    def close(self) -> None:
        """A request that was never taken still holds its step's variables."""
        with contextlib.suppress(Drmaa2Exception):
            self._job.table.scheduler.host.remove([runner.folder for runner in self._by_name.values()])


class RunnerStep:
    """A `StartedStep`. Its requests go out when it is polled, so that an outage neither loses nor repeats one."""

    def __init__(self, job: JobEntry, runners: Sequence[Runner], request: StepRequest) -> None:
        self._job, self._runners, self._id, self._notes = job, runners, request.step_id, request.notes
        self._number = number = int(request.step_id.rpartition(":")[2])
        self._kill_at: float | None = None
        inherited = without(dict(request.environment), _GPU_VARIABLES if runners[0].gpus else ())
        variables = "".join(exports(inherited))
        for runner, machine in zip(runners, request.machines, strict=True):
            place = machine, request.slots, runner.give_gpus(number, request.gpus)
            runner.ask("_d2_start_copy", number, request.name, *place, variables, request.script)

    def poll(self) -> Report | None:
        is_over = self._job.status.finished or self._job.table.destroyed
        for runner in () if is_over else self._runners:
            with contextlib.suppress(OutOfResourceException):  # a full disk must not hide the ends of steps
                runner.send()
        copies = [runner.copy(self._number, afresh=is_over) for runner in self._runners]
        ended = [copy for copy in copies if copy and copy.status is not None]
        # Only the job's own end tells why a runner has ended its copies.
        if len(ended) == len(copies) and (is_over or not any(copy.ended_with_job for copy in ended)):
            return runner_log.end_of(self._id, ended)
        if is_over:
            return Report(job_id=self._id, state=JobState.UNDETERMINED)
        if any(copy.status and not copy.ended_with_job for copy in ended):
            self._end_the_rest()
        return None if any(copies) else Report(job_id=self._id, state=JobState.QUEUED)

    def _end_the_rest(self) -> None:
        if self._kill_at is None or self._kill_at <= time.monotonic():
            self.terminate(force=self._kill_at is not None)

    def terminate(self, *, force: bool) -> None:
        if force or self._kill_at is None:
            self._kill_at = time.monotonic() + KILL_DELAY
            for runner in self._runners:
                runner.ask("_d2_kill_copy" if force else "_d2_terminate_copy", self._number, self._notes)
