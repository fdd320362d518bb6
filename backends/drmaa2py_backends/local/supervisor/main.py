"""Becoming a pool's one supervisor, or one of its launchers, detached from the caller."""

import contextlib
import fcntl
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator

from . import attributes, children, gone_pools, launcher, processes, recovery, restart
from .channel import connect
from .exits import Exits
from .pool import Pool
from .protocol import Refusal
from .server import Server
from .spawn import PRIVATE

_TIMEOUT = 30.0


def main(role: str, *arguments: str) -> None:
    roles: dict[str, Callable[..., None]] = {
        "supervisor": _supervise,
        "launcher": _launch,
        "wind-up": _wind_up,
    }
    roles[role](*arguments)


def _supervise(folder: str, address: str, slots: str, memory: str) -> None:
    """Exit once a supervisor listens at `address`. If none can, print a refusal's kind and message."""
    with _detaching(), _reporting(folder):
        server = _become_supervisor(folder, address, int(slots), int(memory))
    if server:
        _serve(server, folder, address)
    os._exit(0)


def _launch(folder: str, address: str) -> None:
    """Exit once the supervisor at `address` has a launcher that is like this process, or has left."""
    connection = None
    with _detaching(), _reporting(folder), contextlib.suppress(ConnectionError):
        held = Exits.hold(folder)
        if connection := launcher.join(address):
            children.leave_reaper_behind(held, {})
    if connection:
        with contextlib.suppress(ConnectionError):
            launcher.serve(connection, held)
    os._exit(1)  # Its reaper must stay for any job that still runs.


def _wind_up(folder: str) -> None:
    """Wind up another machine's pool, if that has gone. Standard input has the jobs to terminate, as JSON."""
    os.umask(PRIVATE)
    deadline = time.monotonic() + _TIMEOUT
    with _reporting(folder):
        while gone_pools.is_gone(folder) and time.monotonic() < deadline:
            if _lock(os.path.join(folder, "lock")) is not None:  # Another caller may be at the same work.
                gone_pools.wind_up(folder, json.load(sys.stdin))
                return
            time.sleep(0.01)


@contextlib.contextmanager
def _reporting(folder: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        sys.exit(f"{refusal.kind}: {refusal}")
    except OSError as error:
        sys.exit(f"storage: cannot write to {error.filename or folder}: {error.strerror or error}")


@contextlib.contextmanager
def _detaching() -> Iterator[None]:
    """Go on in a child. The caller waits for the parent, which exits when the block ends."""
    _reset_process()
    ready, tell = os.pipe()
    if os.fork():
        os.close(tell)
        os._exit(0 if os.read(ready, 1) else 1)
    os.close(ready)
    os.setsid()
    yield
    children.close_streams()
    with contextlib.suppress(BrokenPipeError):
        os.write(tell, b".")
    os.close(tell)


def _reset_process() -> None:
    """Jobs inherit all this, and the first caller is not special."""
    os.umask(PRIVATE)
    processes.set_mark(None)
    attributes.raise_soft_limits()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)


def _become_supervisor(folder: str, address: str, slots: int, memory: int) -> Server | None:
    """None if another supervisor listens already."""
    os.makedirs(folder, 0o700, exist_ok=True)
    deadline = time.monotonic() + _TIMEOUT
    locks = []
    # The second lock holds where the first cannot: after /tmp was cleaned, and in another /tmp.
    for path in (f"{address}.lock", os.path.join(folder, "lock")):
        while (lock := _lock(path)) is None:
            if connection := connect(address, 0):
                connection.close()
                return None
            if time.monotonic() > deadline:
                raise Refusal("unreachable", f"a supervisor holds {path}, but does not listen at {address}")
            time.sleep(0.01)
        locks.append(lock)
    pool = Pool(folder, slots, memory, Exits.hold(folder))
    children.leave_reaper_behind(pool.exits, restart.variables(folder))
    recovery.recover(pool)
    return Server(pool, address, locks)


def _lock(path: str) -> int | None:
    """Take a lock for the life of this process, and return its descriptor."""
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # A supervisor removes the file as it leaves.
            return fd
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:  # Some shared file systems have no locks.
        return fd
    os.close(fd)
    return None


def _serve(server: Server, folder: str, address: str) -> None:
    try:
        server.run()
    except Exception:
        import traceback

        with open(os.path.join(folder, "last-crash.txt"), "w") as file:
            traceback.print_exc(file=file)
        raise
    with contextlib.suppress(OSError):
        os.unlink(f"{address}.lock")
