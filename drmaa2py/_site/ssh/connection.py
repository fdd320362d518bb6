"""A process's few remote shells: lending them to threads, and replacing them after an outage."""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence

from drmaa2py._backoff import attempts
from drmaa2py._forks import ForkSafe
from drmaa2py._model.errors import DrmCommunicationException, HostUnreachable, OutcomeUnknown
from drmaa2py._site import prompt
from drmaa2py._site.address import Destination
from drmaa2py._site.ssh.login import Login, log_in
from drmaa2py._site.ssh.master import Master
from drmaa2py._site.ssh.shell import Answer, Dropped, Session, Shell

log = logging.getLogger("drmaa2py.ssh")

# A server allows ten sessions on a connection by default, and other processes share it.
_MOST_SHELLS = 4
_MOST_IDLE = 2
_MOST_LANES = 64
_PATIENT_TRIES = 10
_GIVING_WAY = 1.0
"""For how many seconds a transfer waits for other requests to get their shells."""
_NO_MORE_SESSIONS = re.compile("Session open refused|session request failed")
_NO_SHELL = (
    " (ssh logged in, but the shell there ended without an answer. Look for a startup file that exits, reads its "
    "input or ends in `exec tmux` or the like, and for a ForceCommand that does not pass commands on whole)"
)


class Connection(ForkSafe):
    def __init__(self, program: Sequence[str], destination: Destination) -> None:
        self.name, self.master = destination.host, Master(program, destination)
        self.known: Login | None = None
        """The last login, which stays known during an outage."""
        self._known_for: str | None = None
        self._shells: list[Shell] = []
        super().__init__()

    def _reset(self) -> None:
        for shell in self._shells:
            shell.disown()
        self._shells, self._idle = [], list[Shell]()
        self._opening = threading.RLock()
        """Nobody waits on it. The lists need no lock, so a signal handler can ask whatever its thread was doing."""
        self._users: list[int] = []
        """The threads that have a shell or want one."""
        self._waiting: list[int] = []
        self._overdue: list[int] = []
        """Those that have waited long, and go first."""
        self._most = _MOST_SHELLS
        self._pause = _Pause()
        self._barren = 0
        """How many new connections in a row have granted no session."""

    def connect(self, timeout: float) -> None:
        with self._lent(timeout):
            pass

    def login(self, timeout: float) -> Login:
        if self.known is None:
            self.connect(timeout)
        assert self.known
        return self.known

    def ask(
        self,
        what: str,
        script: str,
        timeout: float,
        *,
        repeatable: bool = True,
        payload: bytes = b"",
        bulk: bool = False,
    ) -> Answer:
        """One round trip. Raises `OutcomeUnknown` if the script may have run. A `bulk` one lets others go first."""
        for _ in attempts(0.005, 0.05, timeout=_GIVING_WAY if bulk else 0):
            if not self._waiting:
                break
        try:
            with self._lent(timeout) as shell:
                log.debug("%s: %s", self.name, what)
                return shell.ask(script, timeout, payload)
        except OutcomeUnknown as error:
            while isinstance(error, Dropped) and (idle := self._idle_shell()):  # they went with it
                self._discard(idle)
            if isinstance(error, Dropped) and repeatable:  # a connection often dies unseen, while it is idle
                return self.ask(what, script, timeout, repeatable=False, payload=payload)
            raise type(error)(f"{what} on {self.name}: {error}") from None

    @contextlib.contextmanager
    def _lent(self, timeout: float) -> Iterator[Shell]:
        # A thread that is here already has been interrupted by a signal handler, which cannot wait for it.
        nested = threading.get_ident() in self._users
        with _listed_in(self._users):
            with _listed_in(self._waiting):
                shell = self._borrow(timeout, nested)
            try:
                yield shell
            finally:
                if shell.is_ready and len(self._idle) < _MOST_IDLE:
                    self._idle.append(shell)
                else:
                    self._discard(shell)

    def _borrow(self, timeout: float, nested: bool) -> Shell:
        """Threads that ask again at once would keep every shell from one that pauses between its tries."""
        with contextlib.ExitStack() as stack:
            for tries in attempts(0.001, 0.02, timeout=timeout, waiting_for=f"a free shell on {self.name}"):
                if tries == _PATIENT_TRIES:
                    stack.enter_context(_listed_in(self._overdue))
                gives_way = self._overdue and tries < _PATIENT_TRIES and not nested
                if not gives_way and (shell := self._idle_shell() or self._new_shell(timeout, nested)):
                    return shell
        raise HostUnreachable(f"the connection to {self.name} is busy")

    def _idle_shell(self) -> Shell | None:
        with contextlib.suppress(IndexError):
            while not (shell := self._idle.pop()).is_alive:
                self._discard(shell)
            return shell
        return None

    def _discard(self, shell: Shell) -> None:
        with contextlib.suppress(ValueError):  # it was the parent's, if a signal handler has forked
            self._shells.remove(shell)
            shell.close()

    def _new_shell(self, timeout: float, nested: bool) -> Shell | None:
        """None if there are enough, or if another thread is opening one."""
        if not self._opening.acquire(blocking=False):
            return None
        try:
            while nested or len(self._shells) < self._most:
                if shell := self._add_shell(timeout, nested):
                    return shell
            return None
        finally:
            self._opening.release()

    def _add_shell(self, timeout: float, nested: bool) -> Shell | None:
        """None if the server has no session to spare, and another way is worth a try."""
        self._pause.check()
        try:
            shell = self._open(timeout, nested)
        except DrmCommunicationException as error:
            if _NO_MORE_SESSIONS.search(str(error)) and self._make_do(
                error, 0 if nested else len(self._shells)
            ):
                return None
            raise self._pause.begin(f"cannot reach {self.name} over ssh: {error}", error) from error.__cause__
        self._pause, self._barren = _Pause(), 0
        self._shells.append(shell)
        return shell

    def move_on(self, refusal: str, timeout: float) -> bool:
        """Go on to another connection, if these words say that this one has no session to spare."""
        if not _NO_MORE_SESSIONS.search(refusal) or self.master.lane + 1 >= _MOST_LANES:
            return False
        self.master.lane += 1
        self.master.ensure(timeout, in_turn=True)
        return True

    def _make_do(self, refusal: Exception, usable: int) -> bool:
        """With the shells that are usable, or else with another connection."""
        self._most = usable or _MOST_SHELLS
        self.master.lane += not usable
        # A new connection's first session may go to another process, but not time after time.
        self._barren += not isinstance(refusal, Dropped)
        if self.master.lane < _MOST_LANES and self._barren < 3:
            return True
        self.master.lane = self._barren = 0
        return False

    def _open(self, timeout: float, nested: bool) -> Shell:
        connection = self.master.ensure(timeout, in_turn=not nested)
        try:
            return self._open_on(connection, timeout)
        except Dropped as error:
            if self.master.running(timeout) == connection:
                raise Dropped(f"{error}{'' if _NO_MORE_SESSIONS.search(str(error)) else _NO_SHELL}") from None
        # It had died unseen, as while a laptop slept.
        return self._open_on(self.master.ensure(timeout, in_turn=not nested), timeout)

    def _open_on(self, connection: str, timeout: float) -> Shell:
        command, probe = self.master.command, self.master.probe()
        if connection != self._known_for:  # tickets and agents belong to one connection
            self.known = log_in(lambda *remote: Session(command(*remote), probe), timeout)
            self._known_for = connection
        shell = Shell(command(Shell.COMMAND), probe)
        try:
            shell.begin(timeout)
        except BaseException:
            shell.close()
            raise
        return shell


@contextlib.contextmanager
def _listed_in(threads: list[int]) -> Iterator[None]:
    threads.append(thread := threading.get_ident())
    try:
        yield
    finally:
        threads.remove(thread)


class _Pause:
    """Between attempts to connect. It grows much longer after a refused login, which may lock the account."""

    def __init__(self) -> None:
        self._seconds = self._until = 0.0
        self._why, self._callback, self._could_ask = "", prompt.callback, True

    def check(self) -> None:
        """It does not hold for someone new who might answer ssh's questions."""
        is_new = self._callback is not prompt.callback or (prompt.can_ask() and not self._could_ask)
        if (left := self._until - time.monotonic()) > 0 and not is_new:
            raise HostUnreachable(f"{self._why} (the next try is in {left:.1f} seconds)")

    def begin(self, why: str, cause: Exception) -> HostUnreachable:
        factor, longest = (4, 900) if isinstance(cause, prompt.LoginRefused) else (1.5, 15)
        self._seconds = min(self._seconds * factor or 0.5, longest)
        self._until, self._why = time.monotonic() + self._seconds, why
        self._callback, self._could_ask = prompt.callback, prompt.can_ask()
        return HostUnreachable(why)


_connections: dict[object, Connection] = {}


def connection_to(program: Sequence[str], destination: Destination) -> Connection:
    key = (*program, destination)
    return _connections.get(key) or _connections.setdefault(key, Connection(program, destination))
