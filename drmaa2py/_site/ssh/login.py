"""Learning what the user gets by logging in."""

import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from drmaa2py._model.errors import DrmCommunicationException
from drmaa2py._shell import quote
from drmaa2py._site.ssh.shell import Dropped, Session

# They describe the shell that was asked. With the first, bash would read .bashrc in jobs.
_OF_THE_SESSION = ("SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "SHLVL", "PWD", "OLDPWD", "_")
_LIMITS = "cdflmnstv"
_FACTS = (
    'umask; id -un || id -u; eval "echo ~$(id -un)"; date +%s; '
    f'for each in {" ".join(_LIMITS)}; do echo "$(ulimit -S -$each)"; done'
)
# The question as an argument. csh takes -l only as its sole option, so it is told to read what a login reads.
_WITHOUT_INPUT = (
    'question=$(command -p cat); case $SHELL in *csh) exec "$SHELL" -c "'
    'if ( -r /etc/csh.login ) source /etc/csh.login; if ( -r ~/.login ) source ~/.login; $question" ;; esac; '
    'exec "$SHELL" -l -c "$question"'
)


class Login(NamedTuple):
    environment: dict[str, str]
    umask: str
    user: str
    home: str
    clock_lead: float
    """By how many seconds its clock is ahead of ours, to within one."""
    limits: dict[str, str]
    """The soft limits, by `ulimit`'s letter. Slurm, for one, passes them on to jobs."""


def log_in(open_session: Callable[..., Session], timeout: float) -> Login:
    """Ask a real login shell, whatever its kind: often only that has the scheduler's commands."""
    try:
        return _ask(open_session(), timeout)
    except Dropped:  # a profile that reads its input has swallowed the question
        return _ask(open_session(f"exec /bin/sh -c {quote(_WITHOUT_INPUT)}"), timeout)


def _ask(session: Session, timeout: float) -> Login:
    mark = session.mark
    question = f"printf {mark}B; /usr/bin/env -0; printf {mark}0F; /bin/sh -c {quote(_FACTS)}; printf {mark}0F{mark}E\n"
    try:
        variables, facts = session.exchange(question.encode(), timeout, only=True).fields
        answered = time.time()
    finally:
        session.close(patience=1)
    pairs = (os.fsdecode(item).partition("=") for item in variables.data.split(b"\0"))
    environment = {name: value for name, equals, value in pairs if equals and name not in _OF_THE_SESSION}
    match = re.fullmatch(r"([0-7]+)\n(.+)\n(.*)\n([0-9]+)\n((?s:.*))", facts.text)
    if not (match and "HOME" in environment):
        raise DrmCommunicationException("the login shell did not list its variables with `env -0`")
    home = match[3] if match[3].startswith("/") else environment["HOME"]
    return Login(environment, match[1], match[2], home, int(match[4]) + 0.5 - answered, _limits(match[5]))


def _limits(listing: str) -> dict[str, str]:
    """Shells differ in the unit of a file's size, so such a limit is kept only where that does not matter."""
    return {
        letter: value
        for letter, value in zip(_LIMITS, listing.splitlines(), strict=False)
        if value in ("0", "unlimited") or (value.isdecimal() and letter not in "cf")
    }
