"""Learning how this process's children end, in a way that outlasts it."""

import contextlib
import os
import resource
import select
import signal
import sys
import time

from . import processes
from .exits import TOUCH_EVERY, Exits
from .protocol import Record
from .restart import Restart

_RSS_UNIT = 1024 if sys.platform == "darwin" else 1
_RSS_SLACK = 1024
_LOOK_EVERY = 0.5
_PR_SET_CHILD_SUBREAPER = 36
_REAPER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "reaper.py")


def signal_pipe() -> int:
    """A descriptor that becomes readable when a child ends."""
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return readable


def reap(exits: Exits) -> list[tuple[int, Record]]:
    """The process id and result of each child that has ended."""
    ended = []
    with contextlib.suppress(ChildProcessError):
        while (pid := _note_next(exits)) and (child := os.wait4(pid, os.WNOHANG))[0]:
            ended.append((child[0], _result(*child[1:])))
    return ended


def _note_next(exits: Exits) -> int:
    """Write down a status while the system still has it, as this process may be killed at any moment."""
    if sys.platform != "linux":
        return -1
    if not (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        return 0
    with contextlib.suppress(OSError):
        if os.getsid(child.si_pid) == child.si_pid:
            kind = "exit_status" if child.si_code == os.CLD_EXITED else "signal"
            exits.add(child.si_pid, processes.read_mark(child.si_pid), {kind: child.si_status})
    return child.si_pid


def _result(status: int, usage: resource.struct_rusage) -> Record:
    code = os.waitstatus_to_exitcode(status)
    result: Record = {"exit_status": code} if code >= 0 else {"signal": -code}
    result["cpu_time"] = usage.ru_utime + usage.ru_stime
    # A child's peak starts at the size of the process that spawned it, so a smaller one cannot be known.
    peak, floor = usage.ru_maxrss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if (peak - floor) // _RSS_UNIT > _RSS_SLACK:
        result["max_memory"] = peak // _RSS_UNIT
    return result


def leave_reaper_behind(exits: Exits, variables: dict[str, str]) -> None:
    """Go on in a child, and leave this process to inherit that one's children. Only Linux can."""
    try:
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    except (ImportError, AttributeError, OSError):
        return
    if not (child := os.fork()):
        # With a session of its own it would pass for the job whose mark it has while spawning.
        os.setpgid(0, 0)
        return
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    close_streams()
    os.set_inheritable(exits.fd, True)
    try:
        argv = [sys.executable, "-I", "-S", _REAPER, str(child), str(exits.fd)]
        os.execve(sys.executable, argv, os.environ | variables)
    finally:
        os._exit(1)


def close_streams() -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)


def outlast(child: int, fd: int) -> None:
    """The reaper's work. It is over when `child` exits with 0, which says that no job runs, or no child is left."""
    exits, signals, restart = Exits(fd), signal_pipe(), None
    os.set_inheritable(fd, False)
    with contextlib.suppress(ChildProcessError):
        while True:
            if end := dict(reap(exits)).get(child):
                if end.get("exit_status") == 0:
                    return
                restart = Restart.after(end.get("signal"))
            if restart and restart.is_settled():
                restart = None
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # It raises if there is no child.
            exits.touch()
            if select.select([signals], [], [], _LOOK_EVERY if restart else TOUCH_EVERY)[0]:
                os.read(signals, 4096)
    os.close(fd)  # With no job left to it, it must not keep another machine from taking the pool for gone.
    while restart and not restart.is_settled():
        time.sleep(_LOOK_EVERY)
