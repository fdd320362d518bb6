"""From the ids on a command line to jobs, wherever they were submitted, and the sessions that the verbs use."""

import contextlib
import zlib
from collections.abc import Iterator

import drmaa2py as drmaa2
from drmaa2py import (
    InvalidArgumentException,
    InvalidSessionException,
    Job,
    JobArray,
    JobSession,
    MonitoringSession,
    tools,
)
from drmaa2py._cli.exits import Failure
from drmaa2py.backend import cached


@contextlib.contextmanager
def temporary_session(contact: str | None) -> Iterator[JobSession]:
    """One that leaves nothing behind. If the command is killed, it is pruned like any without a name."""
    with drmaa2.create_job_session(contact=contact) as session:
        try:
            yield session
        finally:
            drmaa2.destroy_session(session)


class JobLookup(contextlib.ExitStack):
    """Opens sessions only as it needs them, and closes them at the end."""

    def __init__(self, contact: str | None, session_name: str | None = None) -> None:
        super().__init__()
        self._asked, self._session_name = contact, session_name
        self._opened: dict[str, JobSession] = {}

    @cached
    def contact(self) -> tools.Contact:
        return tools.get_contact(self._asked)

    @cached
    def monitor(self) -> MonitoringSession:
        return self.enter_context(drmaa2.open_monitoring_session(self.contact.name))

    def session_for_submitting(self, key: str | None = None) -> JobSession:
        """The contact's default session goes to the first cluster that uses it. Others get one of their own."""
        if self._session_name:
            return self._create(self._session_name)
        shared = self._default_name
        own = next(self._sessions([name for name in self._default_names if name != shared]), None)
        with contextlib.suppress(InvalidSessionException):
            if not own and self._is_this_clusters(session := self._create(shared)):
                return session
            if key and shared in self._names and (session := self._open(shared)).find_job(key):
                return session
        return own or self._create(f"{shared}@{self.monitor.cluster_name}")

    def session(self) -> JobSession | None:
        """The one that was named, else the cluster's default one if `submit` has made it."""
        return next(self._sessions(self._default_names), None)

    def all_jobs(self) -> list[Job]:
        return [job for session in self._sessions(self._default_names) for job in session.get_jobs()]

    def jobs(self, wanted: str) -> list[Job]:
        """The job with that id, or the tasks of that array."""
        if found := self.in_sessions(wanted):
            return found.jobs if isinstance(found, JobArray) else [found]
        if self._session_name:
            raise Failure(f"the session {self._session_name!r} has no job {wanted!r}")
        if wanted and (external := self.monitor.find_jobs(wanted)):
            return external
        elsewhere = not self._asked and len(drmaa2.list_sessions()) > len(self._names)
        hint = "; for another scheduler's, give --contact" if elsewhere else ""
        raise Failure(f"there is no job {wanted!r} on {self.contact.name}{hint}")

    def in_sessions(self, wanted: str) -> Job | JobArray | None:
        for session in self._sessions(self._names):
            with contextlib.suppress(InvalidArgumentException):
                return session.get_job_array(wanted)
            with contextlib.suppress(InvalidArgumentException):
                return session.get_job(wanted)
        return None

    @property
    def _default_name(self) -> str:
        """A session keeps its address and its job folder for good, so a change to either leads to a new one."""
        name, place = self.contact.name, (self.contact.url, self.contact.job_dir)
        if place == (name, None) and len(name) <= 40:
            return f"cli-{name}"
        return f"cli-{name[:40]}-{zlib.crc32(ascii(place).encode()):08x}"

    @property
    def _default_names(self) -> list[str]:
        if self._session_name:
            return self._names
        shared = self._default_name
        return [name for name in self._names if name == shared or name.startswith(f"{shared}@")]

    @cached
    def _names(self) -> list[str]:
        """The sessions to search. An id can be reused, so the newest come first."""
        if self._session_name and not self._asked:
            return [self._session_name]
        here = [each for each in drmaa2.list_sessions(self.contact.name) if each.kind == "job"]
        if self._session_name:
            if self._session_name not in [each.session_name for each in here]:
                raise Failure(f"there is no session {self._session_name!r} on {self._asked}")
            return [self._session_name]
        if len({each.cluster_name for each in here} - {""}) > 1:
            here = [each for each in here if each.cluster_name in ("", self.monitor.cluster_name)]
        default = self._default_name
        here.sort(key=lambda each: (not each.cluster_name, not each.session_name.startswith(default)))
        return [each.session_name for each in here]

    def _is_this_clusters(self, session: JobSession) -> bool:
        """One that names no cluster takes this one if its jobs are seen here, or are all over."""
        if session.cluster_name or not self.monitor.cluster_name:
            return True
        states = [job.get_state()[0] for job in session.get_jobs()]
        return bool(session.cluster_name) or all(state.is_final for state in states)

    def _sessions(self, names: list[str]) -> Iterator[JobSession]:
        """Another cluster's is passed over, unless it was asked for by name."""
        for name in names:
            try:
                session = self._open(name)
            except InvalidSessionException:
                if self._session_name:
                    raise
            else:
                yield session

    def _create(self, name: str) -> JobSession:
        self._opened[name] = self.enter_context(drmaa2.create_job_session(name, self._asked, exist_ok=True))
        return self._opened[name]

    def _open(self, name: str) -> JobSession:
        if name not in self._opened:
            self._opened[name] = self.enter_context(drmaa2.open_job_session(name))
        return self._opened[name]
