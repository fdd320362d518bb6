"""The soak of one session. Other processes make all calls of the library, so that this one can go on repairing.

What takes time is a generator, which yields while it waits. One loop gives each its turn.
"""

import collections
import contextlib
import functools
import multiprocessing
import random
import time

from drmaa2py import (
    DeniedByDrmsException,
    DrmCommunicationException,
    InvalidStateException,
    OutOfResourceException,
    TryLaterException,
    _files,
)

from ...clusters import wait_until
from ..callers import elsewhere, interrupted_at, killed_at
from ..site import PATIENCE
from ..wrappers import WORDS
from . import mishaps
from .faults import Faults
from .judge import Answer, Excuses, Judge
from .plan import HOST_LOG
from .records import Records
from .requeues import hastened
from .submitters import Submitters
from .watchers import Watchers

SETTINGS = {"command_timeout": 10, "grace_period": 60, "poll_interval": 2}
MOST_IN_QUEUE = 150
#: Ctrl-C comes within so many calls of the library's functions: early, or anywhere in a submission.
_CALLS = (400, 2000)


@contextlib.contextmanager
def _passing():
    """The errors after which a user would try again."""
    try:
        yield
    except (DrmCommunicationException, TryLaterException, OutOfResourceException):
        pass
    except DeniedByDrmsException as error:
        if WORDS not in str(error):  # A fault has put its own words in the place of an outage's.
            raise


class Controller:
    """The scheduler's controller, as the sessions that run side by side share it. One at a time may stop it."""

    def __init__(self, sessions=1):
        self.sessions, self.lock = sessions, multiprocessing.get_context("fork").Lock()
        self.was_down = multiprocessing.RawValue("b")


class Soak:
    """It submits `at_once` pipelines at a time, and gives up on what has not moved for `patience` seconds."""

    def __init__(self, site, seed, *, at_once=4, controller=None, patience=PATIENCE):
        self.site, self.dice = site, random.Random(f"faults {seed}")
        self._at_once, self._patience, self._controller = at_once, patience, controller or Controller()
        self.counts, self.records = collections.Counter(), Records(site)
        self.watchers = Watchers(site, self.dice, self.counts)
        self.faults = Faults(site, self.dice, self.counts, self.watchers, self.records, self._controller)
        self._ids, self._jobs, self._to_cancel = {}, set(), []
        self._batches, self._logged, self._log_read = {}, set(), 0
        self._submitters = Submitters(self, patience)

    def run(self, pipelines, tell=lambda ended: None):
        """`tell` hears how many jobs have ended so far."""
        self._batches = {batch.key: batch for pipeline in pipelines for batch in pipeline}
        try:
            with self.records.in_scripts(), hastened(self.site):
                self._see_through(collections.deque(pipelines), tell)
        finally:
            self.faults.repair(everything=True)
            self._submitters.end()
            self.watchers.wanted = 0
            self.watchers.tend()
        with self._controller.lock:
            return self._compare(self._batches.values())

    def _see_through(self, pipelines, tell):
        """Each step forward brings the chance of new faults, so that they also strike the last retries."""
        under_way, cancels, answers = [], self._cancel_after_first_attempts(), self.watchers.answers
        progress, progress_at, struck_at = None, 0, time.monotonic()
        while (unfinished := len(self._jobs - answers.keys())) or pipelines or under_way:
            if pipelines and len(under_way) < self._at_once and unfinished <= MOST_IN_QUEUE:
                under_way.append(self._submit_pipeline(pipelines.popleft()))
            under_way = [each for each in under_way if next(each, "done") is None]
            next(cancels)
            if progress != (progress := (len(self._ids), len(answers), self._follow_run_log())):
                progress_at = time.monotonic()
                tell(len(answers))
                if progress_at - struck_at > 2:
                    struck_at = progress_at
                    self.strike()
            elif time.monotonic() - progress_at > self._patience:
                self._jobs.clear()  # The comparison names those that are stuck.
            self.faults.repair()
            self.records.deliver_late_ones()
            self.watchers.tend()
            time.sleep(0.1)

    def _submit_pipeline(self, pipeline):
        for batch in pipeline:
            while any(each.tasks[0].name not in self._ids for each in batch.prerequisites):
                yield  # It is in another pipeline.
            self.strike(self._at_once)
            ids = yield from self._submit(batch)
            self._ids |= ids
            self._jobs.update(ids[task.name] for task in batch.tasks)
            self._to_cancel += batch.tasks * (batch.style == "cancelled between attempts")
        self.open_gate(pipeline[0].gate)
        for batch in pipeline:
            if batch.style == "cancelled while held":
                yield from self._cancel(batch.tasks)

    def open_gate(self, gate):
        self.strike(self._at_once)
        self.site.open_gate(gate)

    def strike(self, pipelines=1):
        """A fault that lasts strikes all `pipelines`, so that each meets as many as it would alone."""
        if self.dice.random() < 0.5 / pipelines:
            self.faults.strike()
        if self.site.commands and self.dice.random() < 0.4:
            self.faults.break_submit_command()

    def _persist(self, call):
        """As a user's script would, through an outage or at a cap."""

        def attempt():
            with _passing():
                return [call()]

        return wait_until(attempt, "a call to get through", self._patience)[0]

    def _read(self, name, offset=0):
        return _files.read_from(str(self.site.folder / name), offset)[0].decode()  # past any cache

    def _follow_run_log(self):
        """Returns how much of it there is."""
        lines, end, _ = self._read(self.site.run_log.name, self._log_read).rpartition("\n")
        self._log_read += len(lines + end)
        self._logged.update(lines.split())
        return self._log_read

    def _submit(self, batch):
        trouble = self.dice.choices([None, "is killed", "gets Ctrl-C", "has 3 rivals"], [4, 3, 2, 1])[0]
        stop = {
            "is killed": (killed_at, self.dice.randrange(10 if len(batch.tasks) == 1 else 20)),
            "gets Ctrl-C": (interrupted_at, self.dice.randrange(self.dice.choice(_CALLS))),
        }.get(trouble)
        ask = functools.partial(self._submitters.ask, ids=self._ids, key=batch.key)
        if trouble == "has 3 rivals" or (stop and (yield from ask(Soak._be_stopped, stop=stop)) == [None]):
            self.counts[f"caller {trouble}"] += 1
        answers = yield from ask(Soak._submit_to_the_end, times=4 if trouble == "has 3 rivals" else 1)
        assert answers[0], f"the caller of {batch.key} was killed by no fault"
        assert answers == [answers[0]] * len(answers), f"{batch.key} became different jobs: {answers}"
        return answers[0]

    def _cancel_after_first_attempts(self):
        while True:
            if due := [task for task in self._to_cancel if f"{task.name}:1:ends" in self._logged]:
                self._to_cancel = [task for task in self._to_cancel if task not in due]
                yield from self._cancel(due)
            yield

    def _cancel(self, tasks):
        return self._submitters.ask(Soak._terminate, job_ids=[self._ids[task.name] for task in tasks])

    # What the submitters do.

    def _be_stopped(self, key, ids, stop):
        """The call may also end before that point."""
        session, (stopped_at, point) = self.site.session(), stop
        with contextlib.suppress(KeyboardInterrupt):
            with _passing(), stopped_at(point):
                self._batches[key].submit(self.site, session, ids)
            session.close()
            return True

    def _submit_to_the_end(self, key, ids):
        with self.site.session() as session:
            return self._persist(lambda: self._batches[key].submit(self.site, session, ids))

    def _terminate(self, job_ids):
        with self.site.session() as session:
            jobs = [session.get_job(job_id) for job_id in job_ids]
            with contextlib.suppress(InvalidStateException):  # An earlier try has done it.
                self._persist(lambda: session.terminate_all(jobs))
        return True

    # The end.

    def _compare(self, batches):
        """Those that watched, and a process that only reads what they stored, must all give true answers."""
        self._release_held_duplicates()
        answers, (stored, native_ids) = self.watchers.answers, elsewhere(self._stored_answers)
        for job_id in answers.keys() | stored.keys():
            answers[job_id].append(stored.get(job_id))
        is_drained = not all(stored.values()) or self._drains()
        lost = self.records.lost()
        self.counts.update({"exit record is lost": len(lost), "exit record is late": self.records.late()})
        is_forgetful = self.site.cluster and "bare" in self.site.cluster.name
        mishap = mishaps.recognizer(self.site, was_down=self._controller.was_down.value)
        excuses = Excuses("job folder is read-only" in self.counts, bool(is_forgetful), set(lost), mishap)
        run_log = self._read(self.site.run_log.name).split()
        result = Judge(self._ids, answers, run_log, excuses).result(batches, self.counts)
        result.sizes["scheduler jobs, with each array task as one"] = len(native_ids)
        result.wrong.extend(["a job is still in the queue, though all have ended"] * (not is_drained))
        if run_log:
            result.sizes.update(f"attempts began on the host {name}" for name in self._read(HOST_LOG).split())
        return result

    def _drains(self):
        with contextlib.suppress(AssertionError):
            self.drain()
            return True

    def drain(self):
        """Wait until the scheduler holds no more jobs."""
        elsewhere(self.site.final_runs)

    def _stored_answers(self):
        """With the ids that the scheduler gave to the jobs' last attempts."""
        infos = [job.last_info for job in self.site.session().get_jobs()]
        answers = {info.job_id: Answer.of(info) if info.termination_reason else None for info in infos}
        return answers, {info.native_id for info in infos} - {None}

    def _release_held_duplicates(self):
        """A duplicate of a held job that nobody was told of stays in the queue. Released, it must not run."""
        if self.site.commands and (left := set(self.site.queued())):
            verb = ["release"] * (self.site.kind == "slurm")
            self.site.ask(self.site.commands.release, *verb, *left, check=False)
            if self.site.kind == "pbs":  # It holds for ever one whose prerequisite was deleted.
                self.site.cluster.admin(["qrls", "-h", "s", *left], check=False)
