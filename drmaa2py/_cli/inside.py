"""The few things that the command needs and the public API does not offer."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Literal

from drmaa2py import Drmaa2Exception, Job, JobSession, MonitoringSession
from drmaa2py._api import streams
from drmaa2py._api.job import act
from drmaa2py._engine.watching import outside
from drmaa2py._site import plugins
from drmaa2py._site.address import parse_url
from drmaa2py._site.config import Contact, load_config
from drmaa2py._site.scheduler import choose_contact
from drmaa2py._site.settings import resolve
from drmaa2py._store import sessions
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import Action, Backend, without

Stream = Literal["output", "error"]


def chunks(job: Job, stream: Stream, follow: bool) -> Iterator[bytes]:
    """Like `Job.tail`, for either stream and byte for byte."""
    return streams.chunks(job._watcher, job._usable_task(), stream, follow)


def control_all(call: str, jobs: Sequence[Job]) -> bool:
    """Like a `JobArray`'s control calls, for any jobs of one scheduler. False if no job's state allows it."""
    return bool(jobs) and act(jobs[0]._watcher, Action(call), [job._usable_task() for job in jobs])


def contact_named(name: str | None) -> Contact:
    """Without asking the scheduler, which may be down."""
    return choose_contact(name, load_config())


def _scheduler_at(url: str) -> object:
    """Equal for addresses that lead to the same jobs. Where those start makes no difference."""
    backend, destination, options = parse_url(url)
    return backend, destination, without(options, ["directory"])


def chosen_job_dir(contact: Contact) -> str | None:
    """As the user has written it; None where the default applies."""
    return resolve(None, load_config(), contact.job_dir).job_dir


def state_dir() -> str:
    return resolve(None, load_config()).state_dir


def stored_sessions(contact: Contact | None = None) -> list[StoredSession]:
    """All, or those on a contact's scheduler, without opening any."""
    stored = sessions.named(state_dir())
    return [each for each in stored if not contact or _scheduler_at(each.url) == _scheduler_at(contact.url)]


def files_folder(session: JobSession) -> str:
    """One for a job's files, two levels inside `job_dir`."""
    return session.get_files_folder()


def user_name(monitor: MonitoringSession) -> str:
    """On the scheduler's side, where it need not be the caller's."""
    return monitor._scheduler.host.user


def array_id(monitor: MonitoringSession, job: Job) -> str | None:
    """That of a listed task's array, or a plain job's own."""
    target = monitor._scheduler.backend.parse_id(job.job_id)
    return target.handle.job_id if target else None


def remembered(monitor: MonitoringSession, job_id: str) -> list[Job]:
    """A job or an array's tasks that have left the scheduler's listing, from its accounting."""
    found = outside.prerequisite(monitor._watcher, job_id)
    return [Job(monitor._watcher, task) for task in found.tasks()] if found else []


def backends() -> dict[str, type[Backend]]:
    """Those that are installed and load."""
    loaded = {}
    for name in sorted(plugins.installed()):
        with contextlib.suppress(Drmaa2Exception):
            loaded[name] = plugins.load_backend(name)
    return loaded
