"""One run of the soak. Other processes make all calls of the library, so that this one can go on repairing."""

import collections
import contextlib
import random
import time

from drmaa2py import (
    DrmCommunicationException,
    InvalidStateException,
    OutOfResourceException,
    TryLaterException,
    _files,
)

from ..callers import Caller, elsewhere, interrupted_at, killed_at
from ..site import PATIENCE, until
from .faults import Faults
from .judge import Answer, Excuses, Judge
from .records import Records
from .requeues import hastened
from .watchers import Watchers

SETTINGS = {"command_timeout": 10, "grace_period": 60, "poll_interval": 2}
MOST_IN_QUEUE = 80
_PASSING = (DrmCommunicationException, TryLaterException, OutOfResourceException)


def persist(call):
    """As a user's script would, through an outage or at a cap."""

    def attempt():
        with contextlib.suppress(*_PASSING):
            return [call()]

    return until(attempt, "a call to get through")[0]


class Soak:
    def __init__(self, site, seed):
        self.site, self.dice = site, random.Random(f"faults {seed}")
        self.counts, self.records = collections.Counter(), Records(site)
        self.watchers = Watchers(site, self.dice, self.counts)
        self.faults = Faults(site, self.dice, self.counts, self.watchers, self.records)
        self._ids, self._jobs, self._to_cancel = {}, set(), []

    def run(self, pipelines):
        try:
            with self.records.in_scripts(), hastened(self.site):
                for pipeline in pipelines:
                    self._submit_pipeline(pipeline)
                    self._await_ends(leaving=MOST_IN_QUEUE)
                self._await_ends(leaving=0)
        finally:
            self.faults.repair(everything=True)
            self.watchers.wanted = 0
            self.watchers.tend()
        return self._compare([batch for pipeline in pipelines for batch in pipeline])

    def _submit_pipeline(self, pipeline):
        for batch in pipeline:
            self.strike()
            self._ids |= self._submit(batch)
            self._jobs.update(self._ids[task.name] for task in batch.tasks)
            self._to_cancel += batch.tasks * (batch.style == "cancelled between attempts")
        self.open_gate(pipeline[0].gate)
        for batch in pipeline:
            if batch.style == "cancelled while held":
                self._cancel(batch.tasks)

    def open_gate(self, gate):
        self.strike()
        self.site.open_gate(gate)

    def strike(self):
        if self.dice.random() < 0.5:
            self.faults.strike()
        if self.site.commands and self.dice.random() < 0.4:
            self.faults.break_submit_command()

    def _await_ends(self, leaving):
        """Each end brings the chance of new faults, so that they also strike the last retries and dependants."""
        progress, progress_at, struck_at = None, 0, 0
        while len(self._jobs - self.watchers.answers.keys()) > leaving:
            if progress != (progress := (len(self.watchers.answers), len(self._run_log()))):
                progress_at = time.monotonic()
                if progress_at - struck_at > 2:
                    struck_at = progress_at
                    self.strike()
            elif time.monotonic() - progress_at > PATIENCE:
                self._jobs.clear()  # The comparison names those that are stuck.
            self._tend()
            self._cancel_after_first_attempts()
            time.sleep(0.2)

    def _tend(self):
        self.faults.repair()
        self.records.deliver_late_ones()
        self.watchers.tend()

    def _await(self, caller):
        until(lambda: self._tend() or caller.has_finished(), "a caller")
        return caller.result()

    def _run_log(self):
        return _files.read_from(str(self.site.run_log))[0].decode().split()  # past any cache

    def _submit(self, batch):
        self._cancel_after_first_attempts()
        trouble = self.dice.choices([None, "is killed", "gets Ctrl-C", "has 3 rivals"], [4, 3, 2, 1])[0]
        stop = {
            "is killed": killed_at(self.dice.randrange(10 if len(batch.tasks) == 1 else 20)),
            "gets Ctrl-C": interrupted_at(self.dice.randrange(400)),
        }.get(trouble)

        def stopped():
            session = self.site.session()
            with contextlib.suppress(KeyboardInterrupt):
                with contextlib.suppress(*_PASSING), stop:
                    batch.submit(self.site, session, self._ids)
                return True

        def persistent():
            session = self.site.session()
            return persist(lambda: batch.submit(self.site, session, self._ids))

        if trouble == "has 3 rivals" or (stop and not self._await(Caller(stopped))):
            self.counts[f"caller {trouble}"] += 1
        callers = [Caller(persistent) for _ in range(4 if trouble == "has 3 rivals" else 1)]
        answers = [self._await(caller) for caller in callers]
        assert answers == [answers[0]] * len(callers), f"{batch.key} became different jobs: {answers}"
        return answers[0]

    def _cancel_after_first_attempts(self):
        logged = set(self._run_log())
        if due := [task for task in self._to_cancel if f"{task.name}:1:ends" in logged]:
            self._to_cancel = [task for task in self._to_cancel if task not in due]
            self._cancel(due)

    def _cancel(self, tasks):
        def cancel():
            session = self.site.session()
            jobs = [session.get_job(self._ids[task.name]) for task in tasks]
            with contextlib.suppress(InvalidStateException):  # An earlier try has done it.
                persist(lambda: session.terminate_all(jobs))
            return True

        self._await(Caller(cancel))

    def _compare(self, batches):
        """Those that watched, and a process that only reads what they stored, must all give true answers."""
        self._release_held_duplicates()
        answers, stored = self.watchers.answers, elsewhere(self._stored_answers)
        for job_id in answers.keys() | stored.keys():
            answers[job_id].append(stored.get(job_id))
        if all(stored.values()):
            self.drain()
        lost = self.records.lost()
        self.counts.update({"exit record is lost": len(lost), "exit record is late": self.records.late()})
        is_forgetful = self.site.cluster and "bare" in self.site.cluster.name
        excuses = Excuses("job folder is read-only" in self.counts, bool(is_forgetful), set(lost))
        return Judge(self._ids, answers, self._run_log(), excuses).result(batches, self.counts)

    def drain(self):
        """Wait until the scheduler holds no more jobs."""
        elsewhere(self.site.final_runs)

    def _stored_answers(self):
        infos = [job.last_info for job in self.site.session().get_jobs()]
        return {info.job_id: Answer.of(info) if info.termination_reason else None for info in infos}

    def _release_held_duplicates(self):
        """A duplicate of a held job that nobody was told of stays in the queue. Released, it must not run."""
        if self.site.commands and (left := set(self.site.queued())):
            verb = ["release"] * (self.site.kind == "slurm")
            self.site.ask(self.site.commands.release, *verb, *left, check=False)
