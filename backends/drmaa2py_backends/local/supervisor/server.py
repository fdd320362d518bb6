"""The supervisor's loop: it answers requests, pushes changes, and leaves when it has nothing to do.

A client has two connections, tied by a token of its choice: one for calls, and one on which it listens.
"""

import contextlib
import math
import os
import selectors
import socket
import time

from . import attributes, children, controls, protocol, recovery
from .channel import Channel, encode, secure_folder
from .job import Job
from .launcher import Launcher
from .pool import Pool
from .protocol import Any, Record, Refusal
from .spool import Environment

IDLE_TIME = 5.0
_TICK = 1.0
_CHANGES_DELAY = 0.005
"""A change of a live job waits this long, so that a short job wakes its client only once."""
_MAX_BACKLOG = 64 << 20


class Connection(Channel):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self.outbox = bytearray()
        self.is_blocked = False
        self.token = ""
        self.environment = Environment({})


class Server:
    def __init__(self, pool: Pool, address: str, locks: list[int]) -> None:
        self._pool, self._jobs = pool, pool.table.jobs
        self._address, self._locks = address, locks
        self._selector = selectors.DefaultSelector()
        self._connections: set[Connection] = set()
        self._listeners: dict[str, Connection] = {}
        self._changes: dict[str, list[Record]] = {}
        """The rows that have yet to be pushed, by token."""
        self._changes_at = math.inf
        self._busy_at = time.monotonic()
        self._is_exiting = False
        self._socket = self._open_socket()
        self._signals = children.signal_pipe()
        self._selector.register(self._signals, selectors.EVENT_READ)
        pool.table.publish = self._publish

    def run(self) -> None:
        tick_at = time.monotonic() + _TICK
        while not self._is_exiting:
            pause = min(self._pool.next_due(), self._changes_at) - time.time()
            self._serve(max(0.0, min(pause, _TICK)))
            self._pool.advance()
            if time.time() >= self._changes_at:
                self._push_changes()
            if time.monotonic() >= tick_at:
                self._tick()
                tick_at = time.monotonic() + _TICK
        self._exit()

    def _serve(self, timeout: float) -> None:
        has_ends = self._pool.runner.launchers_have_ends()
        ready = self._selector.select(0 if has_ends else timeout)
        for key, _ in ready:
            has_ends |= self._read_ends(key)
        if has_ends:  # They come first, so that no request acts on a process that has already exited.
            self._pool.reap()
            if not self._changes_at:
                self._push_changes()
        for key, events in ready:
            if key.fileobj is self._socket:
                self._accept()
            elif key.data in self._connections and not self._is_exiting:
                (self._flush if events & selectors.EVENT_WRITE else self._receive)(key.data)

    def _read_ends(self, key: selectors.SelectorKey) -> bool:
        if key.fd == self._signals:
            return bool(os.read(self._signals, 4096))
        if not isinstance(launcher := key.data, Launcher):
            return False
        launcher.answers()
        if launcher.is_gone:
            self._selector.unregister(launcher.socket)
            launcher.socket.close()
        return True

    def _tick(self) -> None:
        pool = self._pool
        attributes.own.cache_clear()
        pool.enforce_memory()
        self._clean_up()
        if not os.path.exists(self._address):  # Cleaners of /tmp remove sockets that are in use.
            self._selector.unregister(self._socket)
            self._socket.close()
            self._socket = self._open_socket()
        if pool.has_work() or any(not j.subscribers.isdisjoint(self._listeners) for j in self._jobs.values()):
            self._busy_at = time.monotonic()
        if time.monotonic() - self._busy_at > IDLE_TIME or self._is_deleted():
            self._is_exiting = True

    def _clean_up(self) -> None:
        self._pool.table.clean_up()
        self._pool.exits.touch()
        if self._pool.runner.is_only_parent() and not self._pool.table.unwritten:
            self._pool.exits.clear()
        if self._pool.spool.is_bloated():
            with contextlib.suppress(OSError):
                recovery.save(self._pool)

    def _is_deleted(self) -> bool:
        return not self._pool.scheduler.runs and self._pool.spool.is_deleted()

    def _exit(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._address)
        self._clean_up()
        if not self._pool.spool.is_deleted():
            with contextlib.suppress(OSError):
                recovery.save(self._pool, exiting=True)
        self._push_changes()
        while self._accept():
            pass
        # Those who follow a job that is dropped with its state folder must learn that they missed something.
        dropped = {self._listeners.get(token) for job in self._jobs.values() for token in job.subscribers}
        for connection in self._connections - dropped:
            self._send(connection, protocol.GOODBYE)

    # Connections

    def _open_socket(self) -> socket.socket:
        secure_folder(os.path.dirname(self._address))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._address)
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(self._address)
        listening.listen(socket.SOMAXCONN)
        listening.setblocking(False)
        self._selector.register(listening, selectors.EVENT_READ)
        return listening

    def _accept(self) -> bool:
        try:
            connection = Connection(self._socket.accept()[0])
        except (BlockingIOError, ConnectionError):
            return False
        except OSError:  # Out of descriptors: the caller stays in the backlog until another has left.
            time.sleep(0.05)
            return False
        connection.socket.setblocking(False)
        self._connections.add(connection)
        self._selector.register(connection.socket, selectors.EVENT_READ, connection)
        return True

    def _close(self, connection: Connection) -> None:
        self._connections.remove(connection)
        if self._listeners.get(connection.token) is connection:
            del self._listeners[connection.token]
        self._selector.unregister(connection.socket)
        connection.socket.close()

    def _receive(self, connection: Connection) -> None:
        try:
            requests = connection.receive()
        except BlockingIOError:
            return
        except OSError:
            self._close(connection)
            return
        for name, *arguments in requests:
            if name in ("hello", "submit", "reserve") and self._is_deleted():
                self._is_exiting = True  # The client starts a successor, which makes the folder anew.
                return
            if name == "launcher":
                self._add_launcher(connection, *arguments)
                return
            self._send(connection, self._answer(connection, name, arguments))
            self._pool.start_confirmed()
        self._busy_at = time.monotonic()

    def _add_launcher(self, connection: Connection, own: Record) -> None:
        if self._pool.runner.can_give(own):
            self._close(connection)
            return
        self._connections.remove(connection)
        launcher = Launcher(connection.socket, own)
        self._selector.modify(connection.socket, selectors.EVENT_READ, launcher)
        self._pool.runner.launchers.append(launcher)
        with contextlib.suppress(OSError):
            socket.send_fds(connection.socket, [b"."], self._locks)

    def _answer(self, connection: Connection, name: str, arguments: list[Any]) -> tuple[str, Any]:
        try:
            return "ok", getattr(self, f"_on_{name}")(connection, *arguments)
        except Refusal as refusal:
            return refusal.kind, str(refusal)
        except OSError as error:
            return "storage", f"cannot write to {self._pool.spool.folder}: {error.strerror}"

    def _send(self, connection: Connection | None, message: Any) -> None:
        if not connection or connection not in self._connections:
            return
        if len(connection.outbox) > _MAX_BACKLOG:  # It will notice the loss, and ask.
            self._close(connection)
            return
        connection.outbox += encode(message)
        if not connection.is_blocked:
            self._flush(connection)

    def _flush(self, connection: Connection) -> None:
        try:
            del connection.outbox[: connection.socket.send(connection.outbox)]
        except BlockingIOError:
            pass
        except OSError:
            self._close(connection)
            return
        if connection.is_blocked != bool(connection.outbox):
            connection.is_blocked = bool(connection.outbox)
            events = selectors.EVENT_WRITE if connection.is_blocked else selectors.EVENT_READ
            self._selector.modify(connection.socket, events, connection)

    # Changes

    def _publish(self, job: Job, row: Record) -> None:
        for token in job.subscribers:
            if token in self._listeners:
                self._changes.setdefault(token, []).append(row)
                due = 0 if "finished" in row else time.time() + _CHANGES_DELAY
                self._changes_at = min(self._changes_at, due)

    def _push_changes(self) -> None:
        changes, self._changes, self._changes_at = self._changes, {}, math.inf
        for token, rows in changes.items():
            self._send(self._listeners.get(token), rows)

    # Requests

    def _on_hello(self, connection: Connection, version: int, token: str) -> bool:
        """Whether this client's listening connection leads here already."""
        if version != protocol.PROTOCOL:
            raise Refusal(
                "unreachable", "another release of drmaa2py runs this pool until its jobs have ended"
            )
        connection.token = token
        return token in self._listeners

    def _on_listen(self, connection: Connection, token: str) -> None:
        connection.token = token
        self._listeners[token] = connection

    def _on_submit(
        self, connection: Connection, spec: Record, variables: dict[str, str] | None
    ) -> str | None:
        """None asks the client to start a launcher, and to submit again."""
        if variables is not None:
            connection.environment = Environment(variables)
        if "attributes" in spec and not self._pool.runner.can_give(spec["attributes"]):
            return None
        self._restore_folder()
        return self._pool.submit(spec, connection.environment, connection.token)

    def _on_estimate(self, connection: Connection, spec: Record) -> float | None:
        return self._pool.estimate(spec)

    def _restore_folder(self) -> None:
        if self._pool.scheduler.runs and self._pool.spool.is_deleted():
            recovery.save(self._pool)

    def _on_query(self, connection: Connection, job_ids: list[str]) -> list[Record]:
        self._push_changes()
        wanted = set(job_ids)
        jobs = [self._jobs[job_id] for job_id in wanted if job_id in self._jobs]
        for job in jobs:
            job.subscribers.add(connection.token)
        return [row for row in self._pool.table.ends() if row["id"] in wanted] + _live_rows(jobs)

    def _on_list(self, connection: Connection) -> list[Record]:
        return [*self._pool.table.recent, *_live_rows(list(self._jobs.values()))]

    def _on_find(self, connection: Connection, tag: str) -> list[str]:
        found = {job.id for job in self._jobs.values() if job.spec["tag"] == tag}
        return sorted(found.union(row["id"] for row in self._pool.table.recent if row["tag"] == tag), key=int)

    def _on_control(self, connection: Connection, action: str, targets: list[tuple[str, Any]]) -> None:
        try:
            controls.ACTIONS[action](self._pool, self._pool.table.select(targets))
        finally:
            self._pool.spool.try_commit(sync=True)  # A full disk must not keep anyone from ending a job.
            self._pool.advance()
            self._push_changes()

    def _on_usage(self, connection: Connection) -> Record:
        scheduler, now = self._pool.scheduler, time.time()
        return {
            "slots": scheduler.slots,
            "memory": scheduler.memory,
            "free_slots": max(0, scheduler.reservations.room(now, now, scheduler.runs)),
            "queued": sum(job.waiting for job in self._jobs.values()),
            "running": len(scheduler.runs),
            "pid": os.getpid(),
            "revision": protocol.REVISION,
        }

    def _on_reserve(self, connection: Connection, reservation: Record) -> str:
        self._restore_folder()
        return controls.reserve(self._pool, reservation)

    def _on_reservations(self, connection: Connection) -> list[Record]:
        self._pool.advance()
        return list(self._pool.scheduler.reservations.by_id.values())

    def _on_unreserve(self, connection: Connection, reservation_id: str) -> None:
        controls.unreserve(self._pool, reservation_id)


def _live_rows(jobs: list[Job]) -> list[Record]:
    now = time.time()
    return [row for job in jobs for row in job.live_rows(now)]
