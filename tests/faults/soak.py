"""Submit many jobs under a seeded mix of faults, and compare the library's answers with the jobs' own run log.

The seed fixes the jobs and the order of the faults. What each fault strikes still depends on timing.
"""

import argparse
import collections
import contextlib
import functools
import logging
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import drmaa2py
from drmaa2py import (
    DrmCommunicationException,
    InvalidStateException,
    JobState,
    TerminationReason,
    TryLaterException,
)

from ..clusters import FLAVOURS, views
from ..clusters.remote import RemoteCluster, start_service
from ..clusters.user import become, ensure_test_user, hand_over
from . import wrappers
from .callers import Caller, interrupted_at, killed_at
from .hostile_shell import HOSTILE_SHELL
from .site import CONTROLLERS, PATIENCE, Site, exited, outcome, until

SETTINGS = {"command_timeout": 10, "grace_period": 60, "poll_interval": 2}
CANCELLED = (JobState.FAILED, TerminationReason.CANCELLED, None)
LOST = (JobState.UNDETERMINED, TerminationReason.LOST, None)
#: A job's last line, with the outcome that it leads to.
ENDINGS = {
    **{f"exit {status}": exited(status) for status in (0, 1, 3, 97, 98, 99, 100, 137, 255)},
    "sleep 1": exited(0),
    "kill -KILL $$": (JobState.FAILED, TerminationReason.SIGNALED, None),
}
CAP = {
    "slurm": "QOSMaxSubmitJobPerUserLimit",
    "sge": "job rejected: only 9 jobs are allowed per user",
    "pbs": "qsub: would exceed complex-wide per-user limit",
    "lsf": "Pending job threshold reached. Job not submitted.",
}
BROKEN_ANSWERS = {
    "fails": wrappers.FAIL,
    "hangs": wrappers.HANG,
    "prints half": wrappers.HALF,
    "prints nothing": wrappers.SILENCE,
}
MOST_IN_QUEUE = 150


class Batch(NamedTuple):
    """The jobs of one call."""

    key: str
    kind: str
    last_lines: list

    @property
    def names(self):
        numbers = range(1, len(self.last_lines) + 1)
        return [f"{self.key}{'.' if self.kind == 'array' else '-'}{n}" for n in numbers]

    def submit(self, site, session):
        if self.kind == "array":
            cases = "".join(f"{n}) {last_line} ;;\n" for n, last_line in enumerate(self.last_lines, 1))
            template = site.job(self.key, f"case $DRMAA2PY_INDEX in\n{cases}esac")
            return session.run_bulk_jobs(template, 1, len(self.last_lines), key=self.key).jobs
        templates = [
            site.job(name, last_line, submit_as_hold=self.kind == "cancelled", priority=-(n % 2) or None)
            for n, (name, last_line) in enumerate(zip(self.names, self.last_lines, strict=True))
        ]
        return session.run_jobs(templates, keys=self.names)


class Result(NamedTuple):
    jobs: int
    lost: list
    twice: list
    wrong: list
    undetermined: int
    """Plain local jobs that were running when the supervisor was killed."""
    faults: collections.Counter

    def __str__(self):
        problems = [*self.lost, *self.twice, *self.wrong]
        return "\n".join(
            [
                *(f"{count:6} {fault}" for fault, count in sorted(self.faults.items())),
                *map(str, problems),
                f"{self.jobs} jobs, {self.faults.total()} faults: {len(self.lost)} lost, "
                f"{len(self.twice)} run twice, {len(self.wrong)} wrong outcomes, {self.undetermined} undetermined",
            ]
        )


def plan(count, dice):
    batches = []
    while count:
        kind = dice.choices(["single", "cancelled", "sweep", "array"], [6, 1, 2, 2])[0]
        size = min(dice.randint(2, 24) if kind in ("sweep", "array") else 1, count)
        batches.append(Batch(f"b{len(batches)}", kind, dice.choices(list(ENDINGS), k=size)))
        count -= size
    return batches


def persist(call):
    """As a user's script would, through an outage or at a cap."""

    def attempt():
        with contextlib.suppress(DrmCommunicationException, TryLaterException):
            return [call()]

    return until(attempt, "a call to get through")[0]


def stored_outcomes(settings):
    with drmaa2py.open_job_session("s", settings=settings) as session:
        return {job.job_id: outcome(job.last_info) for job in session.get_jobs()}


class Soak:
    def __init__(self, site, seed):
        self.site, self.dice = site, random.Random(seed)
        self.faults = collections.Counter()
        self.session = site.session()
        self.cancels = 0
        self._repairs = []

    def run(self, count):
        batches, ids = plan(count, self.dice), {}
        for batch in batches:
            self._repair(before=time.monotonic())
            if self.dice.random() < 0.3:
                self.dice.choice(self._lasting_faults())()
            if self.site.commands and self.dice.random() < 0.4:
                self._break_submit_command()
            ids.update(zip(batch.names, self._submit(batch), strict=True))
            until(self._has_room, "room in the queue")
        self._repair(before=float("inf"))
        return self._compare(batches, ids)

    def _has_room(self):
        self._repair(before=time.monotonic())
        return len(self.session.get_jobs()) - len(self.site.runs()) < MOST_IN_QUEUE + self.cancels

    def _pick(self, what, choices):
        name = self.dice.choice(list(choices))
        self.faults[f"{what} {name}"] += 1
        return choices[name]

    # Faults that last a while.

    def _lasting_faults(self):
        if not self.site.commands:
            return [self._kill_supervisor, self._tear_journal]
        commands = [self._break_status, *[self._break_accounting] * bool(self.site.commands.accounting)]
        return [*commands * 3, self._stop_controller, self._tear_journal]

    def _for_a_while(self, repair):
        self._repairs.append((time.monotonic() + self.dice.uniform(1, 6), repair))

    def _repair(self, before):
        for due in [due for due in self._repairs if due[0] < before]:
            self._repairs.remove(due)
            due[1]()

    def _break(self, command, what, faults):
        self.site.wrappers.always(command, self._pick(what, faults))
        self._for_a_while(functools.partial(self.site.wrappers.repair, command))

    def _break_status(self):
        faults = {**BROKEN_ANSWERS, "lists no job": wrappers.NO_JOBS[self.site.kind]}
        self._break(self.site.commands.status, "status command", faults)

    def _break_accounting(self):
        self._break(self.site.commands.accounting, "accounting", BROKEN_ANSWERS)

    def _stop_controller(self):
        cluster, name = self.site.cluster, CONTROLLERS[self.site.kind]
        self._repair(before=float("inf"))
        if self._pick("controller", {"is frozen": True, "is down": False}):
            cluster.freeze(name)
            self._for_a_while(functools.partial(cluster.thaw, name))
        else:
            cluster.stop_daemon(name)
            self._for_a_while(functools.partial(cluster.start_daemon, name))

    def _kill_supervisor(self):
        probe = self.site.session("probe").run_job(self.site.job("probe", "echo $PPID"))
        probe.wait_terminated(PATIENCE)
        os.kill(int(probe.read_output()), signal.SIGKILL)
        self.faults["supervisor is killed"] += 1

    def _tear_journal(self):
        """Leave half a line at the end of a file whose writer is gone."""
        for path in reversed(self.site.journal()):
            if path.suffix == ".open" and str(os.getpid()) not in re.split("[-.]", path.name):
                with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                    file.write(file.read()[:40])
                    self.faults["journal line is torn"] += 1
                return

    # Faults of one call.

    def _break_submit_command(self):
        faults = {
            **{
                f"makes the job and {name.replace('_', ' ')}": fault
                for name, fault in wrappers.LOST_ANSWERS.items()
            },
            "is killed": "kill -KILL $$",
            "prints banners": wrappers.BANNERS,
            "refuses at a cap": f"echo '{CAP[self.site.kind]}' >&2; exit 1",
            "makes the job late": (
                f'cat >"$here/script.$$"; (sleep {self.dice.randint(0, 3)}; real "$@" <"$here/script.$$") '
                ">/dev/null 2>&1 & kill -KILL $$"
            ),
        }
        self.site.wrappers.once(self.site.commands.submit, self._pick("submit command", faults))

    def _submit(self, batch):
        """The jobs' ids. Other processes make the calls, so that this one can go on repairing."""
        trouble = self.dice.choices([None, "is killed", "gets Ctrl-C", "has 3 rivals"], [4, 3, 2, 1])[0]
        stop = {
            "is killed": killed_at(self.dice.randrange(10 if len(batch.last_lines) == 1 else 20)),
            "gets Ctrl-C": interrupted_at(self.dice.randrange(400)),
        }.get(trouble)

        def stopped():
            session = self.site.session()
            with contextlib.suppress(DrmCommunicationException, TryLaterException), stop:
                batch.submit(self.site, session)
            return True

        def persistent():
            session = self.site.session()
            jobs = persist(lambda: batch.submit(self.site, session))
            if batch.kind == "cancelled":
                with contextlib.suppress(InvalidStateException):  # A rival or an earlier try has done it.
                    persist(jobs[0].terminate)
            return [job.job_id for job in jobs]

        def interruptible():
            with contextlib.suppress(KeyboardInterrupt):
                return stopped()

        if trouble == "has 3 rivals" or (stop and not self._await(Caller(interruptible))):
            self.faults[f"caller {trouble}"] += 1
        self.cancels += batch.kind == "cancelled"
        callers = [Caller(persistent) for _ in range(4 if trouble == "has 3 rivals" else 1)]
        answers = [self._await(caller) for caller in callers]
        assert answers == [answers[0]] * len(callers), f"{batch.key} became different jobs: {answers}"
        return answers[0]

    def _await(self, caller):
        until(lambda: self._repair(before=time.monotonic()) or caller.has_finished(), "a caller")
        return caller.result()

    # The comparison.

    def _compare(self, batches, ids):
        """Both this process, which watched all along, and a new one must give the true answers."""
        jobs = self.session.get_jobs()
        for _ in self.session.as_completed(jobs, PATIENCE * 3):
            pass
        watched = {job.job_id: outcome(job.last_info) for job in jobs}
        reread = self._reread()
        self._release_held_duplicates()
        runs = self.site.final_runs()
        lost, twice, wrong, undetermined = [], [], [], 0
        for batch in batches:
            for name, last_line in zip(batch.names, batch.last_lines, strict=True):
                truth, times = (CANCELLED, 0) if batch.kind == "cancelled" else (ENDINGS[last_line], 1)
                answers = watched.pop(ids[name], None), reread.get(ids[name])
                case = (name, ids[name], last_line, f"ran {runs[name]} times", *answers)
                if runs[name] > times:
                    twice.append(case)
                elif runs[name] < times or None in answers:
                    lost.append(case)
                elif answers == (LOST, LOST) and self.faults["supervisor is killed"]:
                    undetermined += 1
                elif answers != (truth, truth):
                    wrong.append(case)
        wrong += [("a job that nobody asked for", *item) for item in watched.items()]
        return Result(len(ids), lost, twice, wrong, undetermined, +self.faults)

    def _release_held_duplicates(self):
        """On PBS and LSF a late duplicate of a held job stays in the queue. Released, it must not run."""
        if self.site.kind in ("pbs", "lsf") and (left := set(self.site.queued())):
            self.site.ask(self.site.commands.release, *left, check=False)

    def _reread(self):
        """In a new interpreter, since a forked one would inherit what this one knows."""
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(stored_outcomes, self.site.settings).result(PATIENCE)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", choices=[*FLAVOURS, "local"], default="slurm-strict")
    parser.add_argument("--view", choices=views.CACHING, help="give callers a caching view (needs root)")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    with contextlib.ExitStack() as stack:
        user = ensure_test_user() if os.getuid() == 0 else None
        stack.callback(start_service(user.pw_uid if user else os.getuid()))
        folder = tempfile.mkdtemp(prefix="drmaa2test-soak-")
        if user:
            hand_over(folder, user)
        if arguments.view:
            views.check()
            stack.enter_context(views.enter(arguments.view, folder, user))
        if user:
            become(user)
        cluster = None if arguments.cluster == "local" else RemoteCluster.private(arguments.cluster)
        os.environ.update(cluster.environment if cluster else {})
        site = Site(folder, cluster, **SETTINGS)
        os.environ.update(HOSTILE_SHELL, PATH=site.path)
        started = time.monotonic()
        result = Soak(site, arguments.seed).run(arguments.jobs)
        print(f"{result}, in {time.monotonic() - started:.0f} s")
        if result.lost or result.twice or result.wrong:
            sys.exit(f"The run log, the journal and the job folder are kept in {folder}")
        shutil.rmtree(folder, ignore_errors=bool(arguments.view))  # A view keeps the empty folder.


if __name__ == "__main__":
    main()
