"""Passing ssh's questions to a callback or the terminal, and the answers back. No answer is kept."""

import atexit
import contextlib
import fcntl
import getpass
import logging
import os
import re
import selectors
import signal
import sys
import termios
import threading
import time
from collections.abc import Sequence
from typing import Any

from drmaa2py import _files
from drmaa2py._forks import ForkSafe
from drmaa2py._model.errors import DrmCommunicationException
from drmaa2py._site import processes
from drmaa2py._site.prompt import LoginRefused, Prompter, can_ask

log = logging.getLogger("drmaa2py.ssh")

_MOST_QUESTIONS = 8
_QUIET_SECONDS = 0.1
_NOTICE_SECONDS = 15
"""After this long, what ssh said last is taken to be what it waits for."""
# When a session's leader exits, its foreground gets SIGHUP, and a jump host's ssh that shares a connection obeys
# that even if told to ignore it. A shell with job control takes the foreground back from ssh before it exits.
_LEADER = ("/bin/sh", "-c", 'set -m; "$@"; exit', "sh")


class _Asking(ForkSafe):
    """Held while a question is out, so that several connections ask one after another."""

    def _reset(self) -> None:
        self.lock = threading.RLock()


_asking = _Asking()


class _Terminal:
    """A process on a terminal of its own. Not by pexpect, whose `spawn` hangs under gevent."""

    def __init__(self, argv: Sequence[str], stack: contextlib.ExitStack) -> None:
        self._ours, self._its = os.openpty()
        for fd in (self._ours, self._its):
            stack.callback(os.close, fd)
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), self._its)
        self.process = stack.enter_context(
            processes.start(
                [*_LEADER, *argv], cwd="/", start_new_session=False, preexec_fn=_take_terminal, **streams
            )
        )
        stack.callback(self._kill)  # first, or ssh would read the terminal's end as empty passwords
        # macOS cannot poll a terminal.
        selector = selectors.PollSelector() if sys.platform == "linux" else selectors.SelectSelector()
        self._selector = stack.enter_context(selector)
        selector.register(self._ours, selectors.EVENT_READ)

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            if self.process.poll() is None and (foreground := os.tcgetpgrp(self._ours)) > 0:
                os.killpg(foreground, signal.SIGKILL)
        self.process.kill()

    def read(self, patience: float) -> str | None:
        """None if it has been quiet for that long."""
        if not self._selector.select(patience):
            return None
        return os.read(self._ours, 4096).decode(errors="replace").replace("\r", "")

    def echoes(self) -> bool:
        return bool(termios.tcgetattr(self._its)[3] & termios.ECHO)

    def send(self, line: str) -> None:
        _files.write_all(self._ours, f"{line}\n".encode())


def _take_terminal() -> None:
    os.setsid()  # here, since gevent's `Popen` would do it only afterwards
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def converse(argv: Sequence[str], callback: Prompter | None, timeout: float) -> None:
    """Run ssh to its end, and answer its questions. The time that an answer takes does not count."""
    with contextlib.ExitStack() as stack:
        terminal = _Terminal(argv, stack)
        said, asked = _answer_all(terminal, callback, timeout)
    if terminal.process.returncode != 0:
        refused = asked or re.search("Permission denied|authentication failures", said)
        raise (LoginRefused if refused else DrmCommunicationException)(_brief(said) or "ssh failed")


def _answer_all(terminal: _Terminal, callback: Prompter | None, timeout: float) -> tuple[str, int]:
    """Returns what ssh said last, and how often it asked."""
    said, asked, deadline, is_echo = "", 0, time.monotonic() + timeout, False
    shown = ""
    while time.monotonic() < deadline:
        has_ended = terminal.process.poll() is not None
        if (more := terminal.read(0 if has_ended else _QUIET_SECONDS)) is not None:
            if is_echo:  # the rest of the line is the answer itself
                _, line_end, more = more.partition("\n")
                is_echo = not line_end
            said += more
        elif has_ended:
            return said, asked
        elif re.search(r"[^\n]\Z" if (secret := not terminal.echoes()) else r"[:?>\]] *\Z", said):
            if (asked := asked + 1) > _MOST_QUESTIONS:
                raise LoginRefused(f"ssh keeps asking: {_brief(said)}")
            terminal.send(_answer(said.lstrip("\n"), secret, callback))
            said, deadline, is_echo = "", time.monotonic() + timeout, True
        elif said != shown and _is_notice(said, waited=time.monotonic() - deadline + timeout):
            log.warning("ssh is waiting, and said: %s", _brief(shown := said))
    kind = LoginRefused if asked else DrmCommunicationException  # as when nobody confirms on their phone
    raise kind(f"no connection within {timeout:g} seconds. {_brief(said)}".strip())


def _is_notice(said: str, waited: float) -> bool:
    """Whether the user must act on words that ask nothing, as by touching a security key."""
    return bool(said.strip()) and (waited > _NOTICE_SECONDS or "Confirm user presence" in said)


def _answer(prompt: str, secret: bool, callback: Prompter | None) -> str:
    if not can_ask():
        raise LoginRefused(f"ssh asks {_brief(prompt)!r}; open the session again to answer")
    try:
        with _asking.lock:
            answer = callback(prompt) if callback else _ask_terminal(prompt, secret)
    except Exception as error:  # its message might hold the answer
        raise LoginRefused(f"answering ssh's question raised {type(error).__name__}") from error
    if answer is None:
        advice = "" if callback else "; use a terminal, a key, or register_ssh_prompt"
        raise LoginRefused(f"nobody answered ssh's question {_brief(prompt)!r}{advice}")
    if not isinstance(answer, str) or not answer.removesuffix("\n").isprintable():
        raise LoginRefused("the answer to ssh's question must be one line of text")
    return answer.removesuffix("\n")


def _ask_terminal(prompt: str, secret: bool) -> str | None:
    """None where there is no terminal, or where another program is reading it."""
    with contextlib.suppress(OSError, EOFError), open("/dev/tty", "r+b", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
            return None
        if not secret:
            terminal.write(prompt.encode())
            return terminal.readline().decode(errors="replace") or None
        mode = termios.tcgetattr(terminal)

        def restore() -> None:  # the interpreter does not wait for a background thread
            termios.tcsetattr(terminal, termios.TCSANOW, mode)

        atexit.register(restore)
        try:
            return getpass.getpass(prompt)
        finally:
            atexit.unregister(restore)
    return None


def _brief(said: str) -> str:
    return " ".join(said.replace("@@", "").split())[-700:]
