"""Finding all the processes of a job.

A process can leave its session, outlive its parent and clear its environment. On Linux it still inherits
RLIMIT_LOCKS, which the kernel has not enforced since 2.4.25, so each task gets its own number there: its
mark. Elsewhere a task's processes are those of its session, their descendants, and those seen before.
"""

import contextlib
import os
import resource
import sys
import time
from collections.abc import Collection, Iterable

from . import exit_records
from .job import Run

_RLIMIT_LOCKS = 10
_HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/stat")
_START_TOLERANCE = 3.0
_PARENTS_MARK = 1 << 61
"""That of a supervisor, launcher or reaper, which notes the status of each child before it reaps it."""


class Process:
    """`birth` tells it from a later one with the same id; `started` is a rough time of day."""

    def __init__(
        self, pid: int, parent: int, session: int, birth: float, started: float, mark: int | None = None
    ) -> None:
        self.pid = pid
        self.parent = parent
        self.session = session
        self.birth = birth
        self.started = started
        self.mark = mark

    def leads(self, run: Run) -> bool:
        """Whether it is the process that was spawned for a run, perhaps by an earlier supervisor."""
        if self.pid != self.session or run.pid not in (0, self.pid):
            return False
        if self.mark is not None:
            return self.mark == run.mark
        return bool(run.pid) and abs(self.started - run.started) < _START_TOLERANCE


def new_mark() -> int:
    """The mark of an array's first task, with room after it for the others."""
    return (1 << 61) | int.from_bytes(os.urandom(7), "big") << 4


def set_mark(mark: int | None) -> None:
    """Mark this process, and so the next that it spawns. None takes a task's mark off."""
    if _HAS_PROC:
        with contextlib.suppress(OSError, ValueError):  # A sandbox may refuse, or have set a hard limit.
            soft = _PARENTS_MARK if mark is None else mark
            resource.setrlimit(_RLIMIT_LOCKS, (soft, resource.RLIM_INFINITY))


def can_mark() -> bool:
    set_mark(mark := new_mark())
    took = _HAS_PROC and resource.getrlimit(_RLIMIT_LOCKS)[0] == mark
    set_mark(None)
    return took


def boot_id() -> str | None:
    return exit_records.read("/proc/sys/kernel/random/boot_id").decode().strip() or None


def living(pids: Collection[int] | None = None) -> list[Process]:
    """These processes, or all. A zombie counts only if its status is about to be noted."""
    if not _HAS_PROC:
        return ask_ps()
    if pids is None:
        pids = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    return [process for process in map(_read_proc, pids) if process]


def _read_proc(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return None
    # A process whose first thread has left shows as a zombie while its other threads work on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1 and not _awaits_note(pid, fields)):
        return None
    birth = int(fields[19]) / os.sysconf("SC_CLK_TCK")
    started = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + birth
    return Process(pid, int(fields[1]), int(fields[3]), birth, started, read_mark(pid))


def _awaits_note(pid: int, fields: list[bytes]) -> bool:
    return (
        int(fields[3]) == pid and int(fields[1]) != os.getpid() and read_mark(int(fields[1])) == _PARENTS_MARK
    )


def read_mark(pid: int) -> int | None:
    try:
        limit = resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except OSError:
        return None
    return limit if limit >> 61 == 1 else None


def ask_ps() -> list[Process]:
    import subprocess

    listing = subprocess.run(
        ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "lstart="],
        env={"PATH": os.defpath, "LC_ALL": "C"},
        capture_output=True,
        text=True,
        check=True,
    )
    found = []
    for pid, parent, state, date in (line.split(None, 3) for line in listing.stdout.splitlines()):
        if not state.startswith("Z"):
            with contextlib.suppress(OSError):
                started = time.mktime(time.strptime(date.strip()))
                found.append(Process(int(pid), int(parent), os.getsid(int(pid)), started, started))
    return found


def members(runs: Iterable[Run]) -> dict[Run, set[int]]:
    """The living processes of each run, from one look at the machine."""
    table = [process for process in living() if process.pid != os.getpid()]
    children: dict[int, list[Process]] = {}
    for process in table:
        children.setdefault(process.parent, []).append(process)
    return {run: _members(run, table, children) for run in runs}


def _members(run: Run, table: list[Process], children: dict[int, list[Process]]) -> set[int]:
    mark, session = run.mark, run.pid or None
    pending = [p for p in table if p.mark == mark or p.session == session or (p.pid, p.birth) in run.seen]
    pids = set()
    while pending:
        process = pending.pop()
        if process.pid not in pids:
            pids.add(process.pid)
            run.seen.add((process.pid, process.birth))
            pending += children.get(process.pid, ())
    return pids


def send(pids: Iterable[int], number: int) -> int:
    """Signal processes, and count those that could be reached."""
    reached = 0
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
            reached += 1
    return reached


def send_once(leader: int, pids: Iterable[int], number: int) -> None:
    """Signal the leader's group and those of these processes, each as one, so that no fork slips through."""
    groups = [leader]
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            groups.append(os.getpgid(pid))
    send([-group for group in dict.fromkeys(groups) if group > 1], number)
