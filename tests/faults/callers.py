"""Calling the library from other processes, and stopping a call at a chosen point."""

import contextlib
import faulthandler
import inspect
import multiprocessing
import os
import signal
import sys
import traceback

from .site import PATIENCE

# Between two of these a process does nothing that outlasts it, so dying after each covers every point.
_EFFECTS = frozenset({"write", "symlink", "replace", "rename", "unlink", "fork_exec", "socket.send"})


class Caller:
    """Runs `function(*args)` in a forked process."""

    is_daemon = True

    def __init__(self, function, *args):
        context = multiprocessing.get_context("fork")
        self._answers, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_answer, args=(sender, function, args), daemon=self.is_daemon)
        with sender:
            self.process.start()

    def has_finished(self, seconds=0.05):
        return self._answers.poll(seconds)

    def result(self):
        """What it returned, or None if it was killed."""
        with self._answers:
            try:
                if not self._answers.poll(PATIENCE):
                    os.kill(self.process.pid, signal.SIGUSR1)
                    self.process.join(2)
                    raise AssertionError("the caller hangs; its stacks are in the standard error")
                value, failure = self._answers.recv()
            except EOFError:
                self.process.join()
                assert self.process.exitcode == -signal.SIGKILL
                return None
            finally:
                self.process.kill()
                self.process.join()
        assert failure is None, failure
        return value


def _answer(sender, function, args):
    faulthandler.register(signal.SIGUSR1, sys.__stderr__)
    try:
        sender.send((function(*args), None))
    except BaseException:
        sender.send((None, traceback.format_exc()))


def elsewhere(function, *args):
    return Caller(function, *args).result()


def killed_at(point):
    """Within the block, the process is killed after its system call number `point` with a lasting effect."""
    return _at(point, _is_effect, lambda: os.kill(os.getpid(), signal.SIGKILL))


def signalled_at(point, number):
    """Likewise with any signal, and in any thread. The block may go on to its end."""
    return _at(point, _is_effect, lambda: os.kill(os.getpid(), number), raises=False)


def _is_effect(frame, event, function):
    return event == "c_return" and function.__qualname__ in _EFFECTS


def interrupted_at(point):
    """Within the block, Ctrl-C strikes at that point: Python looks for signals when a call starts or ends."""

    def is_in_library(frame, event, _):
        # Python drops an exception in a finalizer, and a generator is also "called" when it is collected.
        is_finalizer = frame.f_code.co_name == "__del__"
        is_call = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        is_ours = frame.f_globals.get("__name__", "").startswith("drmaa2py")
        return is_ours and not is_finalizer and (is_call or event == "c_return")

    return _at(point, is_in_library, lambda: signal.default_int_handler(signal.SIGINT, None))


@contextlib.contextmanager
def _at(point, counts, strike, *, raises=True):
    left = point

    def watch(*event):
        nonlocal left
        if counts(*event):
            left -= 1
            if left == -1:
                strike()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    assert left >= 0 or not raises, "the interrupt was swallowed"
