"""The processes of tasks: starting them, pausing them, ending them, and learning how they ended."""

import math
import signal
from collections.abc import Collection

from . import attributes, children, processes, spawn
from .exits import Exits
from .job import Run
from .launcher import Launcher
from .protocol import Record

KILL_DELAY = 3.0
"""The seconds between SIGTERM and SIGKILL."""
_NEAREST = "it has the nearest niceness, limits and groups to its caller's that a later supervisor could give"
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class Runner:
    def __init__(self, exits: Exits) -> None:
        self._exits = exits
        self.launchers: list[Launcher] = []
        self._children: dict[int, Run] = {}
        self._adopted: set[Run] = set()
        self._dying: set[Run] = set()
        self._pause = _SHORTEST_PAUSE
        self.next_check = math.inf

    def can_give(self, wanted: Record) -> bool:
        """Whether a job can be started with these attributes."""
        return attributes.can_reach(attributes.own(), wanted) or bool(self._launchers_for(wanted))

    def _launchers_for(self, wanted: Record) -> list[Launcher]:
        return [
            each
            for each in self.launchers
            if not each.is_gone and attributes.can_reach(each.attributes, wanted)
        ]

    def start(self, run: Run, inherited: dict[str, str]) -> None:
        """Raises `StartFailure`."""
        command = spawn.command_of(run, inherited)
        if (wanted := command["attributes"]) and not attributes.can_reach(attributes.own(), wanted):
            for launcher in self._launchers_for(wanted):
                if (pid := launcher.spawn(command)) is not None:
                    run.pid, launcher.children[pid] = pid, run
                    return
            run.annotation = _NEAREST
        run.pid = spawn.spawn(command)
        self._children[run.pid] = run

    def is_only_parent(self) -> bool:
        """Whether no other process has a job as its child."""
        return not self._adopted and not any(launcher.children for launcher in self.launchers)

    def launchers_have_ends(self) -> bool:
        return bool(self.launchers) and any(each.ended or each.is_gone for each in self.launchers)

    def adopt(self, runs: Collection[Run], now: float) -> list[Run]:
        """Take over runs whose parent has died, and return those that are gone."""
        table = sorted(processes.living(), key=lambda process: process.birth) if runs else []
        gone = []
        for run in runs:
            if pid := next((process.pid for process in table if process.leads(run)), 0):
                run.pid = pid
                self._adopted.add(run)
            else:
                run.result, run.pid = self._exits.result_of(run), 0
                if not run.termination:
                    gone.append(run)
        self.end([run for run in runs if run.termination and run not in self._dying], now)
        self._check_soon(now)
        return gone

    def suspend(self, runs: Collection[Run]) -> None:
        stopped: set[int] = set()
        # A process may fork between the look and the signal.
        while fresh := set().union(*processes.members(runs).values()) - stopped:
            stopped |= fresh
            if not processes.send(fresh, signal.SIGSTOP):
                break

    def resume(self, runs: Collection[Run]) -> None:
        processes.send(set().union(*processes.members(runs).values()), signal.SIGCONT)

    def end(self, runs: Collection[Run], now: float) -> None:
        """Ask the runs' processes to end. `collect` kills those that do not."""
        if not runs:
            return
        for run, pids in processes.members(runs).items():
            processes.send_once(run.pid, pids, signal.SIGTERM)
            processes.send(pids, signal.SIGCONT)
            run.kill_at = now + KILL_DELAY
        self._dying.update(runs)
        self._check_soon(now)

    def reap(self, now: float) -> list[Run]:
        """The runs that have ended by themselves."""
        ended = []
        for launcher in list(self.launchers):
            while launcher.ended:
                pid, result = launcher.ended.pop()
                ended += self._ended(launcher.children.pop(pid), result, now)
            if launcher.is_gone:
                self.launchers.remove(launcher)
                ended += self.adopt(launcher.children.values(), now)
        for pid, result in children.reap(self._exits):
            ended += self._ended(self._children.pop(pid), result, now)
        return ended

    def _ended(self, run: Run, result: Record, now: float) -> list[Run]:
        run.result = result
        if run.termination:
            self._check_soon(now)
            return []
        _kill_leftovers(run, result)
        return [run]

    def collect(self, now: float) -> list[Run]:
        """The runs whose end no signal tells of: those that were adopted, and those that are being ended."""
        ended = self._collect_adopted() + self._collect_dying(now)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.next_check = now + self._pause if self._adopted or self._dying else math.inf
        return ended

    def _check_soon(self, now: float) -> None:
        self._pause, self.next_check = _SHORTEST_PAUSE, now

    def _collect_adopted(self) -> list[Run]:
        if not self._adopted:
            return []
        table = {process.pid: process for process in processes.living([run.pid for run in self._adopted])}
        gone = [run for run in self._adopted if run.pid not in table or not table[run.pid].leads(run)]
        for run in gone:
            self._adopted.remove(run)
            run.result = self._exits.result_of(run)
        return [run for run in gone if not run.termination]

    def _collect_dying(self, now: float) -> list[Run]:
        ended = list(self._dying)
        for _ in range(2):  # One look can miss a process that forks and exits while it lasts.
            found = processes.members(ended) if ended else {}
            ended = [
                run
                for run, pids in found.items()
                if not processes.send(pids, signal.SIGKILL if now >= run.kill_at else 0)
                and run.result is not None
            ]
        self._dying.difference_update(ended)
        return ended


def _kill_leftovers(run: Run, result: Record) -> None:
    """What a job leaves in the background would use slots that are no longer its own."""
    # The job script ends its command's own group, unless it was killed. Only then is it worth a search.
    was_killed = "direct" not in run.job.spec and ("signal" in result or result["exit_status"] > 128)
    processes.send_once(run.pid, processes.members([run])[run] if was_killed else (), signal.SIGKILL)
