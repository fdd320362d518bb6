"""The standard's session manager, as functions."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from drmaa2py._api.public_errors import public_call
from drmaa2py._model.enums import Capability
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException
from drmaa2py._model.info import Notification, SessionInfo
from drmaa2py._poll.callbacks import all_sessions
from drmaa2py._poll.sessions import tell_destroyed, watch_all
from drmaa2py._site.address import parse_url
from drmaa2py._site.config import Config, Contact, load_config
from drmaa2py._site.scheduler import Scheduler, choose_contact, scheduler_for, stored_contact
from drmaa2py._site.settings import Settings, resolve
from drmaa2py._store import cleanup, clusters, sessions
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import without

if TYPE_CHECKING:  # each kind of session is loaded when a program first asks for one
    from drmaa2py._api.job_session import JobSession
    from drmaa2py._api.monitoring_session import MonitoringSession
    from drmaa2py._api.reservation_session import ReservationSession

_Opened = tuple[Scheduler, StoredSession, Contact, Config]


@public_call
def create_job_session(
    session_name: str | None = None,
    contact: str | None = None,
    *,
    exist_ok: bool = False,
    settings: Settings | None = None,
) -> "JobSession":
    """Create and open a session, or with `exist_ok` open the one that has the name.

    `contact` chooses the scheduler; by default it is detected. A session without a name gets a generated
    one, and is pruned 30 days after its last job ended, unless its jobs left output.
    """
    from drmaa2py._api.job_session import JobSession

    return JobSession(*_create("job", session_name, contact, exist_ok, settings))


@public_call
def open_job_session(session_name: str, *, settings: Settings | None = None) -> "JobSession":
    """Open a session that any process has created, with all its jobs."""
    from drmaa2py._api.job_session import JobSession

    return JobSession(*_open("job", session_name, settings))


@public_call
def create_reservation_session(
    session_name: str | None = None,
    contact: str | None = None,
    *,
    exist_ok: bool = False,
    settings: Settings | None = None,
) -> "ReservationSession":
    """Like `create_job_session`. Both kinds share one set of names."""
    from drmaa2py._api.reservation_session import ReservationSession

    scheduler, stored, _, config = _create("reservation", session_name, contact, exist_ok, settings)
    return ReservationSession(scheduler, stored, config)


@public_call
def open_reservation_session(session_name: str, *, settings: Settings | None = None) -> "ReservationSession":
    """Open a session that any process has created, with all its reservations."""
    from drmaa2py._api.reservation_session import ReservationSession

    scheduler, stored, _, config = _open("reservation", session_name, settings)
    return ReservationSession(scheduler, stored, config)


@public_call
def open_monitoring_session(
    contact: str | None = None, *, settings: Settings | None = None
) -> "MonitoringSession":
    """Look at a scheduler's jobs, queues, machines and reservations."""
    from drmaa2py._api.monitoring_session import MonitoringSession

    config = load_config()
    chosen = choose_contact(contact, config)
    scheduler = _scheduler(chosen, settings, config)
    _ = scheduler.traits  # a scheduler that is down or unfit is an error now, not at the first use
    return MonitoringSession(scheduler, chosen.name)


@public_call
def destroy_session(
    session: "str | JobSession | ReservationSession", *, settings: Settings | None = None
) -> None:
    """Erase a session, given by name or as an object. Its jobs keep running, and its reservations stay."""
    from drmaa2py._api.job_session import JobSession
    from drmaa2py._api.reservation_session import ReservationSession

    if isinstance(session, JobSession | ReservationSession):
        scheduler, stored = session._scheduler, session._stored
        stored.check()
    else:
        config = load_config()
        stored = sessions.require(resolve(settings, config).state_dir, session)
        try:
            scheduler = _scheduler(stored_contact(stored.contact, stored.url, config), settings, config)
        except Drmaa2Exception:  # its backend is no longer installed, so its files stay until it is again
            return stored.unlink()
    clusters.check_before_destroying(scheduler, stored)
    stored.unlink()
    tell_destroyed(stored)
    cleanup.erase_if_idle(scheduler, stored)
    return None


def get_job_session_names(*, settings: Settings | None = None) -> list[str]:
    """The names that `open_job_session` takes."""
    return _names("job", settings)


def get_reservation_session_names(*, settings: Settings | None = None) -> list[str]:
    """The names that `open_reservation_session` takes."""
    return _names("reservation", settings)


def list_sessions(contact: str | None = None, *, settings: Settings | None = None) -> list[SessionInfo]:
    """All stored sessions, or those on a contact's scheduler, the last used first. None is opened."""
    config = load_config()
    stored = sessions.named(resolve(settings, config).state_dir)
    if contact is not None:
        wanted = _scheduler_address(choose_contact(contact, config).url)
        stored = [each for each in stored if _scheduler_address(each.url) == wanted]
    stored.sort(key=_last_used, reverse=True)
    return [
        SessionInfo(session_name=each.name, kind=each.kind, contact=each.contact, cluster_name=each.cluster)
        for each in stored
    ]


def _scheduler_address(url: str) -> object:
    """Equal for addresses that lead to the same jobs. Where those start makes no difference."""
    backend, destination, options = parse_url(url)
    return backend, destination, without(options, ["directory"])


def _last_used(stored: StoredSession) -> float:
    try:
        return os.stat(f"{stored.folder}/log").st_mtime
    except OSError:  # another process has just destroyed it
        return 0


def supports(capability: Capability | str) -> bool:
    """Whether a capability, a template field or a call works on the default contact. Sessions have their own."""
    try:
        config = load_config()
        return _scheduler(choose_contact(None, config), None, config).supports(capability)
    except Drmaa2Exception:
        return False


def register_event_notification(callback: Callable[[Notification], object] | None) -> None:
    """Call `callback` when a job of an open session changes state. It replaces the last; None removes it.

    Calls come one at a time on a thread of their own. A passing state may be skipped, but no final one. A library
    should use `JobSession.subscribe`, which takes no events from others.
    """
    from drmaa2py._api.subscription import notifying

    all_sessions.register(None if callback is None else notifying(callback))
    watch_all()


def register_ssh_prompt(callback: Callable[[str], str | None] | None) -> None:
    """Let `callback` answer ssh's questions in place of the terminal. It replaces the last; None removes it.

    It gets the text of a prompt, as for a password, a one-time code or an unknown host key, and returns the
    answer, or None to give up. Any thread may call it, but only one at a time. No answer is kept.
    """
    from drmaa2py._api.subscription import check_callback
    from drmaa2py._site import prompt

    if callback is not None:
        check_callback(callback)
    prompt.callback = callback


def _scheduler(contact: Contact, settings: Settings | None, config: Config) -> Scheduler:
    return scheduler_for(contact, resolve(settings, config, contact.job_dir), config)


def _names(kind: str, settings: Settings | None) -> list[str]:
    state_dir = resolve(settings, load_config()).state_dir
    return sorted(session.name for session in sessions.named(state_dir) if session.kind == kind)


def _open(kind: str, name: str, settings: Settings | None) -> _Opened:
    config = load_config()
    stored = sessions.require(resolve(settings, config).state_dir, name)
    if stored.kind != kind:
        raise InvalidArgumentException(f"session_name: {name!r} is a {stored.kind} session")
    contact = stored_contact(stored.contact, stored.url, config)
    scheduler = _scheduler(contact, settings, config)
    scheduler.host.greet()
    clusters.check_unless_down(scheduler, stored)
    return scheduler, stored, contact, config


def _create(
    kind: str, name: str | None, asked: str | None, exist_ok: bool, settings: Settings | None
) -> _Opened:
    config = load_config()
    state_dir = resolve(settings, config).state_dir
    if name is None or sessions.find(state_dir, name) is None:
        contact = choose_contact(asked, config)
        scheduler = _scheduler(contact, settings, config)
        _ = scheduler.traits  # a scheduler that is down or unfit is an error before anything is stored
        if kind == "reservation":
            from drmaa2py._reservations import backend_of

            backend_of(scheduler)
        job_dir = scheduler.host.job_dir(resolve(settings, config, contact.job_dir).job_dir, state_dir)
        stored = sessions.create(
            state_dir,
            name,
            kind=kind,
            contact=contact.name,
            url=contact.url,
            job_dir=job_dir,
            cluster=scheduler.traits.cluster,
        )
        if stored:
            cleanup.prune(scheduler, state_dir)
            return scheduler, stored, contact, config
    if not exist_ok or name is None:
        raise InvalidArgumentException(f"session_name: {name!r} is in use; pass exist_ok=True to open it")
    scheduler, stored, contact, config = _open(kind, name, settings)
    if asked is not None and choose_contact(asked, config).url != stored.url:
        raise InvalidArgumentException(f"contact: the session {name!r} exists on {stored.contact}")
    return scheduler, stored, contact, config
