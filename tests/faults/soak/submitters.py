"""The processes that submit and cancel. Each serves one request after another, until a fault ends it."""

import multiprocessing
import os
import time

from ..callers import Caller


class Submitters:
    """Each has a copy of `soak`, and calls its methods on request. One that returns None ends the process."""

    def __init__(self, soak, patience):
        self._soak, self._patience = soak, patience
        self._all, self._idle = set(), []

    def ask(self, method, times=1, **arguments):
        """Put the request to so many at once, and yield until each has answered. One that has ended gives None."""
        asked, answers = [self._idle.pop() if self._idle else self._start() for _ in range(times)], []
        for _, pipe in asked:
            pipe.send((method, arguments))
        deadline = time.monotonic() + self._patience
        for caller, pipe in asked:
            while not pipe.poll() and time.monotonic() < deadline:
                yield
            answers.append(self._answer(caller, pipe))
        return answers

    def end(self):
        for caller, pipe in self._all:
            caller.process.kill()
            caller.process.join()
            pipe.close()

    def _start(self):
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            started = Caller(self._loop, theirs, os.getpid()), ours
        self._all.add(started)
        return started

    def _loop(self, pipe, parent):
        while os.getppid() == parent:
            if pipe.poll(5):
                method, arguments = pipe.recv()
                if (answer := method(self._soak, **arguments)) is None:
                    return
                pipe.send(answer)

    def _answer(self, caller, pipe):
        try:
            answer = pipe.recv() if pipe.poll() else None
        except (EOFError, ConnectionError):
            answer = None
        if answer is None:
            self._all.remove((caller, pipe))
            pipe.close()
            return caller.result()  # It raises if the caller has failed, or hangs.
        self._idle.append((caller, pipe))
        return answer
