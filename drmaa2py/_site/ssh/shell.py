"""One session on the connection, and the way in which it is asked and answers."""

import contextlib
import os
import re
import selectors
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from drmaa2py._backoff import pauses
from drmaa2py._model.errors import HostUnreachable, OutcomeUnknown
from drmaa2py._shell import fragment, quote
from drmaa2py._site import processes

_LOOP = 'while IFS= read -r request; do eval "$request"; done'
_LONGEST_LINE = 1000
_SILENCE_SECONDS = 5
# What ssh says of our own `ProxyCommand=false`, when the shared connection has gone.
_NO_FALLBACK = re.compile(
    r"(kex|ssh)_exchange_identification: .*|Connection closed by UNKNOWN port 65535|banner exchange: .*"
)


class Field(NamedTuple):
    data: bytes
    status: int

    @property
    def text(self) -> str:
        return os.fsdecode(self.data)


class Answer(NamedTuple):
    fields: list[Field]
    stderr: bytes


class Dropped(OutcomeUnknown, HostUnreachable):
    """The session ended before its answer did."""


class Session:
    """An ssh process. An answer lies between two secret marks, so that no banner can spoil it."""

    def __init__(self, argv: Sequence[str], probe: Callable[[], bool] | None = None) -> None:
        """During a silence, `probe` tells whether the connection still answers."""
        self._probe = probe
        self.mark = f"d2{os.urandom(12).hex()}x"
        self.is_ready = True
        """It has answered all that it was asked, and may be asked again."""
        pipe = subprocess.PIPE
        self._process = processes.start(argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/")
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._streams = self._process.stdin, self._process.stdout, self._process.stderr
        os.set_blocking(self._process.stdin.fileno(), False)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self, patience: float = 0) -> None:
        """The remote host sees the end of its input, and kills whatever it runs."""
        self.disown()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        """For a forked child, which must not keep its parent's session open."""
        for stream in self._streams:
            stream.close()

    def exchange(self, request: bytes, timeout: float, *, only: bool = False) -> Answer:
        """The `only` request is followed by the end of the input, and its answer is on stdout alone."""
        self.is_ready = False
        begin, end = f"{self.mark}B".encode(), f"{self.mark}E".encode()
        streams = self._transfer(memoryview(request), time.monotonic() + timeout, only)
        if streams is None:
            raise OutcomeUnknown(f"no answer within {timeout:g} seconds")
        out, err = (bytes(data).partition(begin)[2].partition(end)[0] for data in streams)
        pieces = re.split(self.mark.encode() + rb"(\d+)F", out)
        fields = [Field(*pair) for pair in zip(pieces[::2], map(int, pieces[1::2]), strict=False)]
        err, is_last, _ = err.partition(f"{self.mark}L".encode())
        self.is_ready = not is_last
        return Answer(fields, err)

    def _transfer(self, unsent: memoryview, deadline: float, only: bool) -> list[bytearray] | None:
        """What came on stdout and stderr, up to the end mark. None if the time ran out."""
        stdin, stdout, stderr = (stream.fileno() for stream in self._streams)
        received = {stdout: bytearray(), stderr: bytearray()}
        awaited = {stdout} if only else {stdout, stderr}
        with selectors.PollSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            for fd in received:
                selector.register(fd, selectors.EVENT_READ)
            while awaited:
                if not received.keys() & selector.get_map().keys():
                    raise Dropped(_last_words(received[stderr].rpartition(f"{self.mark}B".encode())[2]))
                if not (ready := self._ready(selector, deadline)):
                    return None
                if stdin in ready and not (unsent := _send(stdin, unsent)):
                    selector.unregister(stdin)
                    if only:
                        self._streams[0].close()
                awaited -= {fd for fd in received.keys() & ready if self._receive(selector, fd, received[fd])}
        return list(received.values())

    def _ready(self, selector: selectors.BaseSelector, deadline: float) -> set[int]:
        """Empty if the time ran out."""
        for silence in pauses(_SILENCE_SECONDS, 60):
            left = deadline - time.monotonic()
            if (ready := {key.fd for key, _ in selector.select(min(left, silence))}) or left <= 0:
                break
            if self._probe and left > silence and not self._probe():
                raise Dropped("the connection fell silent")
        return ready

    def _receive(self, selector: selectors.BaseSelector, fd: int, data: bytearray) -> bool:
        """Whether the end mark has come."""
        end, known = f"{self.mark}E".encode(), len(data)
        processes.read_on(selector, fd, data, "it")
        return end in data[max(known - len(end), 0) :]


class Shell(Session):
    """A remote shell that serves one request at a time, with the functions of `remote.sh`."""

    COMMAND = f"exec /bin/sh -c {quote(_LOOP)}"
    """The user's own shell reads this, so it suits csh and fish too."""

    def begin(self, timeout: float) -> None:
        again = f"-c {quote(_LOOP)} drmaa2py"
        clean = f'b=$(command -v bash) && exec env -i "$b" --norc {again}; exec env -i /bin/sh {again}\n'
        lesson = f"_d2_mark={self.mark}\n{fragment(__package__, 'remote')}"
        self.exchange(clean.encode() + _framed(f"{lesson}\n{self._marked(':')}"), timeout)

    def ask(self, script: str, timeout: float, payload: bytes = b"") -> Answer:
        """Only a script that `is_short` may read a payload: some `head` take more than they are asked for."""
        return self.exchange(_framed(self._marked(script)) + payload, timeout)

    def _marked(self, script: str) -> str:
        begin, end = (f"printf {self.mark}{sign}; printf {self.mark}{sign} >&3" for sign in "BE")
        return f"{begin}; {script}; {end}"


def is_short(script: str) -> bool:
    return len(os.fsencode(script)) < _LONGEST_LINE // 2 and "\n" not in script


def _framed(script: str) -> bytes:
    """`read` takes a byte at a time, so it gets only short requests. Half a request is a syntax error."""
    data = os.fsencode(f"{{ {script}; }}")
    if len(data) < _LONGEST_LINE and b"\n" not in data:
        return data + b"\n"
    return b'request=$(head -c %d) || exit; eval "$request"\n' % len(data) + data


def _send(fd: int, data: memoryview) -> memoryview:
    """What is left of it."""
    try:
        return data[os.write(fd, data[: 1 << 18]) :]
    except BlockingIOError:
        return data
    except BrokenPipeError:  # the output ends next, and tells why
        return data[:0]


def _last_words(said: bytes | bytearray) -> str:
    words = _NO_FALLBACK.sub("", said[-500:].decode(errors="replace"))
    return " ".join(words.split()) or "the connection was closed"
