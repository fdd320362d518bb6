"""From the ids on a command line to jobs, wherever they were submitted, and the sessions that the verbs use."""

import contextlib
import os
import zlib
from collections.abc import Iterator

import drmaa2py as drmaa2
from drmaa2py import (
    InvalidArgumentException,
    InvalidSessionException,
    Job,
    JobArray,
    JobInfo,
    JobSession,
    MonitoringSession,
)
from drmaa2py._cli import inside
from drmaa2py._cli.endings import Failure, UsageError
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._forks import cached
from drmaa2py._model.enums import FINAL_STATES
from drmaa2py._site.config import Contact


def add_ids(parser: Parser, *, or_all: bool = False) -> None:
    parser.add_argument("ids", nargs="*" if or_all else "+", metavar="ID", help="a job, an array or a task")
    parser.add_argument("--session", metavar="NAME", help="look in this session alone")
    if or_all:
        parser.add_argument(
            "--all", action="store_true", help="every job of the session, by default the contact's"
        )


def check_ids(arguments: Arguments) -> None:
    # No id must not mean all: `cancel $ID` would end everything when the variable is empty.
    if bool(arguments.ids) == arguments.all:
        raise UsageError("give ids or --all, not both" if arguments.all else "give at least one id, or --all")


def default_session_name(contact: Contact) -> str:
    """A session keeps its address and its job folder for good, so a change to either leads to a new one."""
    place = (contact.url, inside.chosen_job_dir(contact))
    if place == (contact.name, None) and len(contact.name) <= 40:
        return f"cli-{contact.name}"
    return f"cli-{contact.name[:40]}-{zlib.crc32(ascii(place).encode()):08x}"


@contextlib.contextmanager
def passing_session(contact: str | None) -> Iterator[JobSession]:
    """One that leaves nothing behind. If the command is killed, it is pruned like any without a name."""
    with drmaa2.create_job_session(contact=contact) as session:
        try:
            yield session
        finally:
            drmaa2.destroy_session(session)


class Finder(contextlib.ExitStack):
    """Opens sessions only as it needs them, and closes them at the end."""

    def __init__(self, contact: str | None, session_name: str | None = None) -> None:
        super().__init__()
        self._asked, self._session_name = contact, session_name
        self._opened: dict[str, JobSession] = {}

    @cached
    def contact(self) -> Contact:
        return inside.contact_named(self._asked)

    @cached
    def monitor(self) -> MonitoringSession:
        return self.enter_context(drmaa2.open_monitoring_session(self.contact.name))

    def session_for_submitting(self, key: str | None = None) -> JobSession:
        """The contact's default session goes to the first cluster that uses it. Others get one of their own."""
        if self._session_name:
            return self._create(self._session_name)
        shared = default_session_name(self.contact)
        own = next(self._sessions([name for name in self._default_names if name != shared]), None)
        with contextlib.suppress(InvalidSessionException):
            if not own and self._is_this_clusters(session := self._create(shared)):
                return session
            if key and shared in self._names and (session := self._open(shared)).find_job(key):
                return session
        return own or self._create(f"{shared}@{self.monitor.cluster_name}")

    def _is_this_clusters(self, session: JobSession) -> bool:
        """One that names no cluster takes this one if its jobs are seen here, or are all over."""
        if session.cluster_name or not self.monitor.cluster_name:
            return True
        states = [job.get_state()[0] for job in session.get_jobs()]
        return bool(session.cluster_name) or all(state in FINAL_STATES for state in states)

    def _create(self, name: str) -> JobSession:
        self._opened[name] = self.enter_context(drmaa2.create_job_session(name, self._asked, exist_ok=True))
        return self._opened[name]

    def session(self) -> JobSession | None:
        """The one that was named, else the cluster's default one if `submit` has made it."""
        return next(self._sessions(self._default_names), None)

    def all_jobs(self) -> list[Job]:
        return [job for session in self._sessions(self._default_names) for job in session.get_jobs()]

    @property
    def _default_names(self) -> list[str]:
        if self._session_name:
            return self._names
        shared = default_session_name(self.contact)
        return [name for name in self._names if name == shared or name.startswith(f"{shared}@")]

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

    def jobs(self, wanted: str) -> list[Job]:
        found = self.find(wanted)
        return found.jobs if isinstance(found, JobArray) else found if isinstance(found, list) else [found]

    def find(self, wanted: str) -> Job | JobArray | list[Job]:
        """A list stands for an array from outside the library."""
        if found := self.in_sessions(wanted):
            return found
        if self._session_name:
            raise Failure(f"the session {self._session_name!r} has no job {wanted!r}")
        if wanted and self.monitor.supports("get_all_jobs"):
            if listed := self.monitor.get_all_jobs(JobInfo(job_id=wanted)):
                return listed[0]
            everyones = self.monitor.get_all_jobs()
            if tasks := [job for job in everyones if inside.array_id(self.monitor, job) == wanted]:
                return tasks
        if ended := inside.remembered(self.monitor, wanted):
            return ended[0] if ended[0].job_id == wanted else ended
        elsewhere = not self._asked and len(inside.stored_sessions()) > len(self._names)
        hint = "; for another scheduler's, give --contact" if elsewhere else ""
        raise Failure(f"there is no job {wanted!r} on {self.contact.name}{hint}")

    def in_sessions(self, wanted: str) -> Job | JobArray | None:
        for session in self._sessions(self._names):
            with contextlib.suppress(InvalidArgumentException):
                return session.get_job_array(wanted)
            with contextlib.suppress(InvalidArgumentException):
                return session.get_job(wanted)
        return None

    @cached
    def _names(self) -> list[str]:
        """The sessions to search. An id can be reused, so the newest come first."""
        if self._session_name and not self._asked:
            return [self._session_name]
        here = [each for each in inside.stored_sessions(self.contact) if each.kind == "job"]
        if self._session_name:
            if self._session_name not in [each.name for each in here]:
                raise Failure(f"there is no session {self._session_name!r} on {self._asked}")
            return [self._session_name]
        if len({each.cluster for each in here} - {""}) > 1:
            here = [each for each in here if each.cluster in ("", self.monitor.cluster_name)]
        default = default_session_name(self.contact)
        here.sort(
            key=lambda each: (bool(each.cluster), each.name.startswith(default), _last_used(each.folder)),
            reverse=True,
        )
        return [each.name for each in here]

    def _open(self, name: str) -> JobSession:
        if name not in self._opened:
            self._opened[name] = self.enter_context(drmaa2.open_job_session(name))
        return self._opened[name]


def _last_used(folder: str) -> float:
    try:
        return os.stat(f"{folder}/log").st_mtime
    except OSError:  # another process has just destroyed it
        return 0
