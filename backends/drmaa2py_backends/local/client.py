"""A client's connections to a pool's supervisor, safe under threads, `fork`, gevent and signals."""

import contextlib
import logging
import os
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any

from drmaa2py.backend import Drmaa2Exception, DrmCommunicationException, OutcomeUnknown

from .errors import ERRORS
from .supervisor import protocol
from .supervisor.channel import Channel, connect, encode, secure_folder

log = logging.getLogger("drmaa2py")

_TIMEOUT = 120.0
_LONG_WAIT = 5.0
_ATTEMPTS = 4
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The caller may have restored that signal's default.


class _Gone(Exception):
    """The supervisor did not act on the request, so a successor may be asked."""


class _Connection(Channel):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__(connection)
        self._unsent = memoryview(b"")
        self.messages: list[Any] = []
        self.environment: dict[str, str] | None = None
        """The last that was sent, which the supervisor remembers."""

    def ask(self, *request: Any) -> Any:
        self._unsent = memoryview(encode(request))
        try:
            self._exchange()
        except TimeoutError:
            log.warning("waiting for the local supervisor to answer")
            self.socket.settimeout(_TIMEOUT)
            self._exchange()
            self.socket.settimeout(_LONG_WAIT)
        if (answer := self.messages.pop(0)) is protocol.GOODBYE:
            raise _Gone
        if answer[0] != "ok":
            raise ERRORS[answer[0]](answer[1])
        return answer[1]

    def _exchange(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[self.socket.send(self._unsent, _NO_SIGPIPE) :]
        except ConnectionError:
            raise _Gone from None
        while not self.messages:
            self.messages = self.receive()

    def __del__(self) -> None:
        self.socket.close()


class Client:
    """`start` returns once a supervisor listens at `address`."""

    def __init__(self, address: str, start: Callable[[], None]) -> None:
        self.address = address
        self._start = start
        self._reset()
        _clients.add(self)

    def _reset(self) -> None:
        self._token = os.urandom(8).hex()
        self._calling = threading.RLock()  # A signal handler may call, and then gets a connection of its own.
        self._is_connecting = False
        self._listening = threading.Condition()
        self._calls: _Connection | None = None
        self._changes: _Connection | None = None
        self._rows: list[dict[str, Any]] = []
        self._missed = False

    def after_fork(self) -> None:
        """The connections are the parent's, and so may the locks be."""
        channels = [channel for channel in (self._calls, self._changes) if channel]
        self._reset()
        self._missed = bool(channels)
        for channel in channels:
            channel.socket.close()

    def call(self, name: str, *arguments: Any, repeatable: bool = True) -> Any:
        """`repeatable` says that the request does no harm if it is made twice."""
        return self._exchange(lambda channel: channel.ask(name, *arguments), repeatable=repeatable)

    def submit(self, spec: dict[str, Any], environment: dict[str, str]) -> str | None:
        """The id, or None if the job needs a launcher. Only a changed environment is sent."""

        def send(channel: _Connection) -> Any:
            changed = None if environment == channel.environment else environment
            channel.environment = environment
            return channel.ask("submit", spec, changed)

        job_id: str | None = self._exchange(send, repeatable=False)
        return job_id

    def _exchange(self, talk: Callable[[_Connection], Any], *, repeatable: bool) -> Any:
        with self._calling:
            for _ in range(_ATTEMPTS):
                # The channel is put back only after a whole exchange: an interrupted one is out of step.
                channel, self._calls, asked = self._calls, None, False
                try:
                    if channel is None or self._changes is None:
                        channel = self._connect()
                    asked = True
                    answer = talk(channel)
                    self._calls = channel
                    return answer
                except Drmaa2Exception:
                    self._calls = channel if asked else None
                    raise
                except _Gone:
                    pass
                except OSError as error:
                    if asked and not repeatable:
                        raise OutcomeUnknown("the local supervisor did not answer") from error
                    if not isinstance(error, ConnectionError):
                        raise DrmCommunicationException(f"cannot reach {self.address}: {error}") from error
                finally:
                    if channel and self._calls is not channel:
                        channel.socket.close()
        raise DrmCommunicationException("the local supervisor stops as soon as it has started")

    def _connect(self) -> _Connection:
        try:
            secure_folder(os.path.dirname(self.address))
        except protocol.Refusal as refusal:
            raise ERRORS[refusal.kind](str(refusal)) from None
        try:
            channel = self._open()
        except _Gone:
            self._start()
            channel = self._open()
        is_listener = channel.ask("hello", protocol.PROTOCOL, self._token)
        # A signal handler leaves this to the call that it interrupts: the supervisor keeps only the last listener.
        if not (self._is_connecting or (is_listener and self._changes)):
            self._open_changes()
        return channel

    def _open_changes(self) -> None:
        self._is_connecting = True
        try:
            changes = self._open()
            changes.ask("listen", self._token)
            self._replace_changes(changes)
        finally:
            self._is_connecting = False

    def _open(self) -> _Connection:
        if connection := connect(self.address, _LONG_WAIT):
            return _Connection(connection)
        raise _Gone

    def _replace_changes(self, changes: _Connection) -> None:
        if old := self._changes:
            with contextlib.suppress(OSError):
                old.socket.shutdown(socket.SHUT_RD)  # This wakes a thread that waits on it.
        with self._listening:
            while self._changes:
                self._listen(self._changes, _TIMEOUT)
            self._changes = changes
            self._listening.notify()

    def changes(self, timeout: float) -> list[dict[str, Any]]:
        """The rows that the supervisor has pushed, after waiting that long for the first."""
        with self._listening:
            if not (self._rows or self._missed or self._changes):
                self._listening.wait(timeout)
            elif not (self._rows or self._missed) and self._changes:
                self._listen(self._changes, timeout)
            rows, self._rows = self._rows, []
            if self._missed and not rows:
                self._missed = False
                raise DrmCommunicationException("the connection to the local supervisor was lost")
            return rows

    def expect_query(self) -> None:
        """Have `changes` raise once it has delivered its rows, so that its caller asks about every job."""
        with self._listening:
            self._missed = True

    def _listen(self, changes: _Connection, timeout: float) -> None:
        is_open = True
        if timeout != changes.socket.gettimeout():
            changes.socket.settimeout(min(max(timeout, 0.0), _TIMEOUT))
        try:
            while not changes.messages:
                changes.messages = changes.receive()
        except (TimeoutError, BlockingIOError):
            pass
        except OSError:  # gevent also raises in a greenlet whose socket is shut down, or closed after a fork
            is_open = False
        if changes is not self._changes:  # A greenlet, unlike a thread, lives on in a forked child.
            return
        messages, changes.messages = changes.messages, []
        self._rows += [row for message in messages for row in message or ()]
        if not is_open or protocol.GOODBYE in messages:
            self._missed |= not is_open
            self._changes = None
            changes.socket.close()


_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()


def _after_fork() -> None:
    for client in _clients:
        client.after_fork()


os.register_at_fork(after_in_child=_after_fork)
