"""Becoming a pool's one supervisor, or one of its launchers, detached from the caller."""

import contextlib
import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator

from . import attributes, launcher, processes, protocol, recovery
from .pool import Pool
from .protocol import Refusal
from .server import Server
from .spawn import PRIVATE

_TIMEOUT = 30.0


def main(folder: str, address: str, slots: str, memory: str) -> None:
    """Exit once a supervisor listens at `address`. If none can, print a refusal's kind and message."""
    with _detaching():
        try:
            server = _become_supervisor(folder, address, int(slots), int(memory))
        except Refusal as refusal:
            sys.exit(f"{refusal.kind}: {refusal}")
        except OSError as error:
            sys.exit(f"storage: cannot write to {error.filename or folder}: {error.strerror or error}")
    if server:
        _serve(server, folder, address)
    os._exit(0)


def main_of_launcher(address: str) -> None:
    """Exit once the supervisor at `address` has a launcher that is like this process, or has left."""
    connection = None
    with _detaching(), contextlib.suppress(ConnectionError):
        connection = launcher.join(address)
    if connection:
        with contextlib.suppress(ConnectionError):
            launcher.serve(connection)
    os._exit(0)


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
    null = os.open(os.devnull, os.O_RDWR)
    for fd in range(3):
        os.dup2(null, fd)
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
            if connection := protocol.connect(address, 0):
                connection.close()
                return None
            if time.monotonic() > deadline:
                raise Refusal("unreachable", f"a supervisor holds {path}, but does not listen at {address}")
            time.sleep(0.01)
        locks.append(lock)
    pool = Pool(folder, slots, memory)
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
