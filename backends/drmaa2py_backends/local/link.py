"""A client's connections to a pool's supervisor, safe under threads, `fork` and Ctrl-C."""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Callable
from typing import Any

from drmaa2py.backend import Drmaa2Exception, DrmCommunicationException, OutcomeUnknown

from .errors import ERRORS
from .supervisor import wire

_TIMEOUT = 120.0
_ATTEMPTS = 4
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The caller may have restored that signal's default.


class _Gone(Exception):
    """The supervisor did not act on the request, so a successor may be asked."""


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.inbox = bytearray()
        self.messages: list[Any] = []

    def receive(self) -> bool:
        """Wait for more bytes. False at the end of the stream."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionError:
            return False
        self.inbox += data
        self.messages += wire.decode(self.inbox)
        return bool(data)

    def ask(self, *request: Any) -> Any:
        try:
            self.socket.sendall(wire.encode(request), _NO_SIGPIPE)
        except ConnectionError:
            raise _Gone from None
        while not self.messages:
            if not self.receive():
                raise EOFError
        if (answer := self.messages.pop(0)) is wire.GOODBYE:
            raise _Gone
        if answer[0] != "ok":
            raise ERRORS[answer[0]](answer[1])
        return answer[1]

    def __del__(self) -> None:
        self.socket.close()


class Link:
    """`start` returns once a supervisor listens at `address`."""

    def __init__(self, address: str, start: Callable[[], None]) -> None:
        self.address = address
        self._start = start
        self._reset()
        _links.add(self)

    def _reset(self) -> None:
        self._token = os.urandom(8).hex()
        self._calling = threading.Lock()
        self._listening = threading.Condition(threading.Lock())
        self._calls: _Channel | None = None
        self._news: _Channel | None = None
        self._environment: dict[str, str] | None = None
        self._rows: list[dict[str, Any]] = []
        self._missed = False

    def after_fork(self) -> None:
        """The connections are the parent's, and so may the locks be."""
        channels = [channel for channel in (self._calls, self._news) if channel]
        self._reset()
        self._missed = bool(channels)
        for channel in channels:
            channel.socket.close()

    def call(self, name: str, *arguments: Any) -> Any:
        """Make a request that does no harm if it is made twice."""
        return self._exchange(lambda channel: channel.ask(name, *arguments), repeatable=True)

    def call_once(self, name: str, *arguments: Any) -> Any:
        return self._exchange(lambda channel: channel.ask(name, *arguments), repeatable=False)

    def submit(self, spec: dict[str, Any], environment: dict[str, str]) -> str | None:
        """The id, or None if the job needs a launcher. Only a changed environment is sent."""

        def send(channel: _Channel) -> Any:
            changed = None if environment == self._environment else environment
            self._environment = environment
            return channel.ask("submit", spec, changed)

        job_id: str | None = self._exchange(send, repeatable=False)
        return job_id

    def _exchange(self, talk: Callable[[_Channel], Any], *, repeatable: bool) -> Any:
        with self._calling:
            for _ in range(_ATTEMPTS):
                # The channel is put back only after a whole exchange: an interrupted one is out of step.
                channel, self._calls, asked = self._calls, None, False
                try:
                    if channel is None or self._news is None:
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
                except (EOFError, OSError) as error:
                    if asked and not repeatable:
                        raise OutcomeUnknown("the local supervisor did not answer") from error
                    if isinstance(error, OSError):
                        raise DrmCommunicationException(f"cannot reach {self.address}: {error}") from error
                finally:
                    if channel and self._calls is None:
                        channel.socket.close()
        raise DrmCommunicationException("the local supervisor stops as soon as it has started")

    def _connect(self) -> _Channel:
        try:
            wire.secure_folder(os.path.dirname(self.address))
        except wire.Refusal as refusal:
            raise ERRORS[refusal.kind](str(refusal)) from None
        try:
            channel = self._open()
        except _Gone:
            self._start()
            channel = self._open()
        self._environment = None
        if not channel.ask("hello", wire.PROTOCOL, self._token) or self._news is None:
            news = self._open()
            news.ask("listen", self._token)
            self._replace_news(news)
        return channel

    def _open(self) -> _Channel:
        if connection := wire.connect(self.address, _TIMEOUT):
            return _Channel(connection)
        raise _Gone

    def _replace_news(self, news: _Channel) -> None:
        if old := self._news:
            with contextlib.suppress(OSError):
                old.socket.shutdown(socket.SHUT_RD)  # This wakes a thread that waits on it.
        with self._listening:
            while self._news:
                self._listen(self._news, _TIMEOUT)
            self._news = news
            self._listening.notify()

    def news(self, timeout: float) -> list[dict[str, Any]]:
        """The rows that the supervisor has pushed, after waiting that long for the first."""
        with self._listening:
            if not (self._rows or self._missed or self._news):
                self._listening.wait(timeout)
            elif not (self._rows or self._missed) and self._news:
                self._listen(self._news, timeout)
            rows, self._rows = self._rows, []
            if self._missed and not rows:
                self._missed = False
                raise DrmCommunicationException("the connection to the local supervisor was lost")
            return rows

    def expect_query(self) -> None:
        """Have `news` raise once it has delivered its rows, so that its caller asks about every job."""
        with self._listening:
            self._missed = True

    def _listen(self, news: _Channel, timeout: float) -> None:
        is_open = True
        if timeout != news.socket.gettimeout():
            news.socket.settimeout(min(max(timeout, 0.0), _TIMEOUT))
        with contextlib.suppress(TimeoutError, BlockingIOError):
            while is_open and not news.messages:
                is_open = news.receive()
        messages, news.messages = news.messages, []
        self._rows += [row for message in messages for row in message or ()]
        if not is_open or wire.GOODBYE in messages:
            self._missed |= not is_open
            self._news = None
            news.socket.close()


_links: "weakref.WeakSet[Link]" = weakref.WeakSet()


def _after_fork() -> None:
    for link in _links:
        link.after_fork()


os.register_at_fork(after_in_child=_after_fork)
