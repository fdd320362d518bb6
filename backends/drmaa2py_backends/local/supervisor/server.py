"""The supervisor's loop: it answers requests, pushes changes, and leaves when it has nothing to do.

A client has two connections, tied by a token of its choice: one for calls, and one on which it listens.
"""

import contextlib
import math
import os
import selectors
import socket
import time
from typing import Any

from . import children, controls, recovery, wire
from .job import Job
from .launcher import Launcher
from .pool import Pool
from .spool import Environment
from .wire import Record, Refusal

IDLE_TIME = 5.0
_TICK = 1.0
_NEWS_DELAY = 0.005
"""News of a live job waits this long, so that a short job wakes its client only once."""
_MAX_BACKLOG = 64 << 20


class Connection:
    def __init__(self, channel: socket.socket) -> None:
        self.socket = channel
        self.inbox = bytearray()
        self.outbox = bytearray()
        self.is_blocked = False
        self.token = ""
        self.environment = Environment({})
        self.news: list[Record] = []


class Server:
    def __init__(self, pool: Pool, address: str, locks: list[int]) -> None:
        self._pool, self._jobs = pool, pool.roster.jobs
        self._address, self._locks = address, locks
        self._selector = selectors.DefaultSelector()
        self._connections: set[Connection] = set()
        self._listeners: dict[str, Connection] = {}
        self._with_news: set[Connection] = set()
        self._news_at = math.inf
        self._busy_at = time.monotonic()
        self._is_leaving = False
        self._door = self._open_door()
        self._signals = children.signal_pipe()
        self._selector.register(self._signals, selectors.EVENT_READ)
        pool.roster.announce = self._announce

    def run(self) -> None:
        tick_at = time.monotonic() + _TICK
        while not self._is_leaving:
            pause = min(self._pool.next_due(), self._news_at) - time.time()
            self._serve(max(0.0, min(pause, _TICK)))
            self._pool.advance()
            if time.time() >= self._news_at:
                self._push_news()
            if time.monotonic() >= tick_at:
                self._tick()
                tick_at = time.monotonic() + _TICK
        self._leave()

    def _serve(self, timeout: float) -> None:
        has_ends = self._pool.runner.launchers_have_news()
        ready = self._selector.select(0 if has_ends else timeout)
        # Ends come first, so that no request acts on a process that has already exited.
        if any([has_ends, *(self._read_ends(key) for key, _ in ready)]):
            self._pool.reap()
            if not self._news_at:
                self._push_news()
        for key, events in ready:
            if key.fileobj is self._door:
                self._accept()
            elif key.data in self._connections and not self._is_leaving:
                (self._flush if events & selectors.EVENT_WRITE else self._receive)(key.data)

    def _read_ends(self, key: selectors.SelectorKey) -> bool:
        if key.fd == self._signals:
            return bool(os.read(self._signals, 4096))
        if not isinstance(launcher := key.data, Launcher):
            return False
        launcher.receive()
        if launcher.is_gone:
            self._selector.unregister(launcher.socket)
            launcher.socket.close()
        return True

    def _tick(self) -> None:
        pool = self._pool
        self._tidy()
        if not os.path.exists(self._address):  # Cleaners of /tmp remove sockets that are in use.
            self._selector.unregister(self._door)
            self._door.close()
            self._door = self._open_door()
        if pool.has_work() or any(not j.watchers.isdisjoint(self._listeners) for j in self._jobs.values()):
            self._busy_at = time.monotonic()
        if time.monotonic() - self._busy_at > IDLE_TIME or self._is_abandoned():
            self._is_leaving = True

    def _tidy(self) -> None:
        self._pool.spool.remove_unused_environments()
        self._pool.roster.retry_notes()
        if self._pool.spool.is_bloated():
            with contextlib.suppress(OSError):
                recovery.save(self._pool)

    def _is_abandoned(self) -> bool:
        return not self._pool.planner.runs and self._pool.spool.is_deleted()

    def _leave(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._address)
        self._tidy()
        if not self._pool.spool.is_deleted():
            with contextlib.suppress(OSError):
                recovery.save(self._pool, leaving=True)
        self._push_news()
        while self._accept():
            pass
        # Those who watch a job that is dropped with its state folder must learn that they missed something.
        bereft = {self._listeners.get(token) for job in self._jobs.values() for token in job.watchers}
        for connection in self._connections - bereft:
            self._send(connection, wire.GOODBYE)

    # Connections

    def _open_door(self) -> socket.socket:
        wire.secure_folder(os.path.dirname(self._address))
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._address)
        door = socket.socket(socket.AF_UNIX)
        door.bind(self._address)
        door.listen(socket.SOMAXCONN)
        door.setblocking(False)
        self._selector.register(door, selectors.EVENT_READ)
        return door

    def _accept(self) -> bool:
        try:
            connection = Connection(self._door.accept()[0])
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
            data = connection.socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._close(connection)
            return
        connection.inbox += data
        for name, *arguments in wire.decode(connection.inbox):
            if name in ("hello", "submit", "reserve") and self._is_abandoned():
                self._is_leaving = True  # The client starts a successor, which makes the folder anew.
                return
            if name == "launcher":
                self._add_launcher(connection, *arguments)
                return
            self._send(connection, self._answer(connection, name, arguments))
        self._busy_at = time.monotonic()

    def _add_launcher(self, connection: Connection, own: Record) -> None:
        if self._pool.runner.can_give(own):
            self._close(connection)
            return
        self._connections.remove(connection)
        launcher = Launcher(connection.socket, own)
        self._selector.modify(connection.socket, selectors.EVENT_READ, launcher)
        self._pool.runner.add_launcher(launcher)
        with contextlib.suppress(OSError):
            socket.send_fds(connection.socket, [b"."], self._locks)

    def _answer(self, connection: Connection, name: str, arguments: list[Any]) -> tuple[str, Any]:
        try:
            return "ok", getattr(self, f"_on_{name}")(connection, *arguments)
        except Refusal as refusal:
            return refusal.kind, str(refusal)
        except OSError as error:
            return "storage", f"cannot write to {self._pool.spool.folder}: {error.strerror}"

    def _send(self, connection: Connection, message: Any) -> None:
        if connection not in self._connections:
            return
        if len(connection.outbox) > _MAX_BACKLOG:  # It will notice the loss, and ask.
            self._close(connection)
            return
        connection.outbox += wire.encode(message)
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

    # News

    def _announce(self, job: Job, row: Record) -> None:
        for token in job.watchers:
            if listener := self._listeners.get(token):
                listener.news.append(row)
                self._with_news.add(listener)
                self._news_at = 0 if "finished" in row else min(self._news_at, time.time() + _NEWS_DELAY)

    def _push_news(self) -> None:
        for listener in self._with_news:
            self._send(listener, listener.news)
            listener.news = []
        self._with_news.clear()
        self._news_at = math.inf

    # Requests

    def _on_hello(self, connection: Connection, protocol: int, token: str) -> bool:
        """Whether this client's listening connection leads here already."""
        if protocol != wire.PROTOCOL:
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
        if self._pool.planner.runs and self._pool.spool.is_deleted():
            recovery.save(self._pool)

    def _on_query(self, connection: Connection, job_ids: list[str]) -> list[Record]:
        self._push_news()
        wanted = set(job_ids)
        jobs = [self._jobs[job_id] for job_id in wanted if job_id in self._jobs]
        for job in jobs:
            job.watchers.add(connection.token)
        return [row for row in self._pool.roster.recent if row["id"] in wanted] + _live_rows(jobs)

    def _on_list(self, connection: Connection) -> list[Record]:
        return [*self._pool.roster.recent, *_live_rows(list(self._jobs.values()))]

    def _on_find(self, connection: Connection, tag: str) -> list[str]:
        found = {job.id for job in self._jobs.values() if job.spec["tag"] == tag}
        return sorted(
            found.union(row["id"] for row in self._pool.roster.recent if row["tag"] == tag), key=int
        )

    def _on_control(self, connection: Connection, action: str, targets: list[tuple[str, Any]]) -> None:
        jobs = self._jobs
        selection = [(jobs[key], jobs[key].positions(indices)) for key, indices in targets if key in jobs]
        try:
            controls.ACTIONS[action](self._pool, selection)
        finally:
            with contextlib.suppress(OSError):  # A full disk must not keep anyone from ending a job.
                self._pool.spool.commit(sync=True)
            self._pool.advance()
            self._push_news()

    def _on_usage(self, connection: Connection) -> Record:
        planner, now = self._pool.planner, time.time()
        return {
            "slots": planner.slots,
            "memory": planner.memory,
            "free_slots": max(0, planner.bookings.room(now, now, planner.runs)),
            "queued": sum(job.waiting for job in self._jobs.values()),
            "running": len(planner.runs),
            "pid": os.getpid(),
        }

    def _on_reserve(self, connection: Connection, booking: Record) -> str:
        self._restore_folder()
        return controls.reserve(self._pool, booking)

    def _on_reservations(self, connection: Connection) -> list[Record]:
        self._pool.advance()
        return list(self._pool.planner.bookings.by_id.values())

    def _on_unreserve(self, connection: Connection, reservation_id: str) -> None:
        controls.unreserve(self._pool, reservation_id)


def _live_rows(jobs: list[Job]) -> list[Record]:
    now = time.time()
    return [row for job in jobs for row in job.live_rows(now)]
