"""The processes that wait on the session. They report each outcome that they see, and submit further runs."""

import collections
import contextlib
import multiprocessing
import os
import random
import signal
import time
from unittest import mock

from drmaa2py import TimeoutException
from drmaa2py._submit import claim

from ..callers import Caller, signalled_at
from .judge import Answer

#: What may strike one while it submits a further run.
TROUBLES = {"is killed": signal.SIGKILL, "gets Ctrl-C": signal.SIGINT}
#: More than a submission has lasting effects, so that some get through.
_POINTS = 8


class Watchers:
    def __init__(self, site, dice, faults):
        self._site, self._dice, self._faults = site, dice, faults
        self._callers = {}
        self.wanted = 1
        self.answers = collections.defaultdict(list)

    def tend(self):
        """Take their answers, and start or kill some until there are as many as are wanted."""
        for caller, (trouble, pipe) in list(self._callers.items()):
            has_finished = caller.has_finished(0)
            self._take_answers(pipe)
            if has_finished:
                self._faults[f"caller {trouble} while it submits a further run"] += 1
                self._remove(caller)
        while len(self._callers) > self.wanted:
            (oldest := next(iter(self._callers))).process.kill()
            self._remove(oldest)
        while len(self._callers) < self.wanted:
            self._start()

    def _start(self):
        trouble = self._dice.choice(list(TROUBLES))
        receiver, sender = multiprocessing.Pipe(duplex=False)
        with sender:
            caller = Caller(_watch, self._site, sender, TROUBLES[trouble], self._dice.random())
        self._callers[caller] = trouble, receiver

    def _remove(self, caller):
        _, pipe = self._callers.pop(caller)
        with pipe:
            self._take_answers(pipe)
        caller.result()

    def _take_answers(self, pipe):
        with contextlib.suppress(EOFError, OSError):
            while pipe.poll():
                job_id, answer = pipe.recv()
                if answer not in self.answers[job_id]:
                    self.answers[job_id].append(answer)


def _watch(site, pipe, signal_number, seed):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` has it ignored.
    real, parent, reported, dice = claim.submit_run, os.getppid(), set(), random.Random(seed)

    def submit_run(*args, **options):
        with signalled_at(dice.randrange(_POINTS), signal_number):
            return real(*args, **options)

    with (
        contextlib.suppress(KeyboardInterrupt),
        mock.patch.object(claim, "submit_run", submit_run),
        site.session() as session,
    ):
        while os.getppid() == parent:
            jobs = [job for job in session.get_jobs() if job.job_id not in reported]
            with contextlib.suppress(TimeoutException):
                for job in session.as_completed(jobs, 1):
                    pipe.send((job.job_id, Answer.of(job.last_info)))
                    reported.add(job.job_id)
            time.sleep(0.2)
    return True
