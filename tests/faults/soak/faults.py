"""What goes wrong around the callers: commands, daemons, the job folder and the journal."""

import collections
import contextlib
import functools
import os
import re
import signal
import subprocess
import time
import zlib

from drmaa2py._store import writers

from .. import wrappers
from ..callers import elsewhere
from ..site import CONTROLLERS

CAP = {
    "slurm": "QOSMaxSubmitJobPerUserLimit",
    "sge": "job rejected: only 9 jobs are allowed per user",
    "pbs": "qsub: would exceed complex-wide per-user limit",
    "lsf": "Pending job threshold reached. Job not submitted.",
    "htcondor": "Number of submitted jobs would exceed MAX_JOBS_PER_OWNER",
}
BROKEN_ANSWERS = {
    "fails": wrappers.FAIL,
    "hangs": wrappers.HANG,
    "prints half": wrappers.HALF,
    "prints nothing": wrappers.SILENCE,
}
_KEEP_SCRIPT = 'cat >"$here/script.$$"'
_REAL = 'real "$@" <"$here/script.$$"'
MAKES_TWO_JOBS = f"{_KEEP_SCRIPT}; {_REAL} >/dev/null; {_REAL}"
_LONGEST_LINE = 60_000


class Faults:
    """`counts` is a counter of what has struck."""

    def __init__(self, site, dice, counts, watchers, records, controller):
        self._site, self._dice, self._counts = site, dice, counts
        self._watchers, self._records, self._controller = watchers, records, controller
        self._repairs, self._submit_faults = {}, collections.deque()

    def strike(self):
        """One of the faults that last a while."""
        faults = [self._change_watchers, *[self._withhold_records] * self._site.is_shared] * 3
        faults += [self._protect_job_folder, self._tear_journal, self._change_digit]
        if commands := self._site.commands:
            faults += [self._break_status, *[self._break_accounting] * bool(commands.accounting)] * 2
            faults += [self._stop_controller, *[self._refuse_requeues] * 2 * (self._site.kind == "slurm")]
        else:
            faults += [self._kill_supervisor] * 3
        self._dice.choice(faults)()

    def repair(self, *, everything=False):
        for what, (due, repair) in list(self._repairs.items()):
            if everything or due < time.monotonic():
                del self._repairs[what]
                repair()
        self._arm_submit_command()

    def break_submit_command(self):
        """Its next call that has no fault yet, be that from a caller or a job."""
        lost_answers = wrappers.LOST_ANSWERS.items()
        faults = {
            **{f"makes the job and {name.replace('_', ' ')}": fault for name, fault in lost_answers},
            "is killed": "kill -KILL $$",
            "prints banners": wrappers.BANNERS,
            "refuses at a cap": f"echo '{CAP[self._site.kind]}' >&2; exit 1",
            "makes two jobs": MAKES_TWO_JOBS,
            "makes the job late": (
                f"{_KEEP_SCRIPT}; (sleep {self._dice.randint(0, 3)}; {_REAL}) >/dev/null 2>&1 & kill -KILL $$"
            ),
        }
        self._submit_faults.append(faults)
        self._arm_submit_command()

    def _arm_submit_command(self):
        if self._submit_faults and not self._site.wrappers.is_armed(command := self._site.commands.submit):
            self._site.wrappers.once(command, self._pick("submit command", self._submit_faults.popleft()))

    def _pick(self, what, choices):
        name = self._dice.choice(list(choices))
        self._counts[f"{what} {name}"] += 1
        return choices[name]

    def _for_a_while(self, what, repair, longest=6):
        """If the same is broken already, it is repaired no later for that."""
        self._repairs.setdefault(what, (time.monotonic() + self._dice.uniform(1, longest), repair))

    def _break(self, command, what, faults, longest=6):
        self._site.wrappers.always(command, self._pick(what, faults))
        self._for_a_while(command, functools.partial(self._site.wrappers.repair, command), longest)

    def _break_status(self):
        faults = {**BROKEN_ANSWERS, "lists no job": wrappers.NO_JOBS[self._site.kind]}
        self._break(self._site.commands.status, "status command", faults)

    def _break_accounting(self):
        self._break(self._site.commands.accounting, "accounting", BROKEN_ANSWERS)

    def _refuse_requeues(self):
        """Jobs and callers then race to submit the next attempt."""
        fault = f'case $1 in requeue) {wrappers.FAIL} ;; esac; real "$@"'
        self._break("scontrol", "requeue command", {"fails": fault}, longest=20)
        if self._dice.random() < 0.7:  # That leaves it to callers. A job's is the only shell to run sbatch.
            fault = f'case $(cat /proc/$PPID/comm) in *sh) {wrappers.FAIL} ;; esac; real "$@"'
            self._break("sbatch", "submit command", {"fails inside jobs": fault}, longest=30)

    def _stop_controller(self):
        """That strikes all sessions, so that each meets as many outages as it would alone."""
        cluster, name, lock = self._site.cluster, CONTROLLERS[self._site.kind], self._controller.lock
        if self._dice.randrange(self._controller.sessions) or not lock.acquire(block=False):
            return
        ways = {
            "is frozen": (cluster.freeze, cluster.thaw),
            "is down": (cluster.stop_daemon, cluster.start_daemon),
        }
        stop, start = self._pick("controller", ways)

        def repair():
            try:
                start(name)
            finally:
                lock.release()

        self._controller.was_down.value |= stop == cluster.stop_daemon
        stop(name)
        self._for_a_while(name, repair)

    def _kill_supervisor(self):
        def pid():
            return self._site.session()._scheduler.backend._client.call("usage")["pid"]

        os.kill(elsewhere(pid), signal.SIGKILL)
        self._counts["supervisor is killed"] += 1

    def _change_watchers(self):
        self._watchers.wanted = self._pick("waiting callers", {"are gone": 0, "are three rivals": 3})
        self._for_a_while("watchers", functools.partial(setattr, self._watchers, "wanted", 1), longest=15)

    def _withhold_records(self):
        self._records.withhold(self._dice.choice(["late", "lost"]))
        self._for_a_while("records", functools.partial(self._records.withhold, None))

    def _protect_job_folder(self):
        def change_mode(mode):  # Files come and go meanwhile.
            subprocess.run(
                ["chmod", "-R", mode, self._site.uncovered_job_dir], check=False, capture_output=True
            )

        change_mode("u-w")
        self._counts["job folder is read-only"] += 1
        self._for_a_while("job folder", functools.partial(change_mode, "u+w"), longest=4)

    def _tear_journal(self):
        """Leave half a line at the end of a file whose writer is gone."""
        with contextlib.suppress(FileNotFoundError):
            for path in reversed(self._site.journal()):
                if path.suffix == ".open" and writers.is_dead(path.name.split(".")[1]):
                    with path.open("r+b") as file:
                        file.write(file.read()[:40])
                    self._counts["journal line is torn"] += 1
                    return

    def _change_digit(self):
        """In one of the latest lines that are whole, as the library can put only one byte of a line right."""
        with contextlib.suppress(FileNotFoundError, IndexError):
            with self._dice.choice(self._site.journal()[-4:]).open("r+b", buffering=0) as file:
                place, digit = self._dice.choice(list(_digits_of_whole_lines(file.read())))
                file.seek(place)
                file.write(b"%d" % ((digit + self._dice.randint(1, 9)) % 10))
            self._counts["journal has a changed digit"] += 1


def _digits_of_whole_lines(data):
    for line in re.finditer(rb'^(.*),"crc":"(.{8})"\}\n', data, re.MULTILINE):
        if len(line[1]) < _LONGEST_LINE and b"%08x" % zlib.crc32(line[1]) == line[2]:
            yield from ((line.start() + at.start(), int(at[0])) for at in re.finditer(rb"\d", line[0]))
