"""The one session that a process may have."""

import functools
import os
import threading
from typing import NamedTuple

import drmaa2py
from drmaa2py.v1 import errors
from drmaa2py.v1._error_mapping import translated, v1_error
from drmaa2py.v1._jobs import JobTable

_NAMED = "session="


class _Active(NamedTuple):
    table: JobTable
    contact: str
    disposable: bool
    """Nobody else can be counting on it."""


_lock = threading.Lock()
_active: _Active | None = None


def current() -> JobTable:
    return _required().table


def contact() -> str:
    """Empty without a session."""
    return active.contact if (active := _active) else ""


def begin(asked: str) -> None:
    """`session=NAME` is how Grid Engine's library takes up an earlier session. Other text is a contact."""
    global _active
    _prepare_for_forks()
    with _lock, translated(invalid=errors.InvalidArgumentException, denied=errors.DrmsInitException):
        if _active:
            raise v1_error(errors.AlreadyActiveSessionException, "this process has a session already")
        if named := asked.startswith(_NAMED):
            session = drmaa2py.create_job_session(asked.removeprefix(_NAMED), exist_ok=True)
        else:
            session = drmaa2py.create_job_session(contact=asked or None)
        _active = _Active(JobTable(session), asked or _NAMED + session.session_name, not named)


def end() -> None:
    global _active
    with _lock, translated(invalid=errors.DrmsExitException):
        active, _active = _required(), None
        session = active.table.session
        is_unused = active.disposable and not session.get_jobs()
        active.table.close()
        if is_unused:  # every run would otherwise leave one more session to search for earlier ids
            drmaa2py.destroy_session(session)


def _required() -> _Active:
    if (active := _active) is None:
        raise v1_error(errors.NoActiveSessionException, "there is no session; call Session.initialize first")
    return active


@functools.cache
def _prepare_for_forks() -> None:
    def start_afresh() -> None:
        global _lock, _active
        _lock = threading.Lock()
        if _active:
            _active.table.after_fork()
            _active = _active._replace(disposable=False)

    os.register_at_fork(after_in_child=start_afresh)
