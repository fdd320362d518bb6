"""From the ids, keys and names on a command line to jobs, and the sessions that the verbs use."""

import contextlib
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal

import drmaa2py as drmaa2
from drmaa2py import Drmaa2Exception, InvalidSessionException, Job, tools
from drmaa2py._cli.exits import Failure
from drmaa2py._cli.formatting import some
from drmaa2py._cli.terminal import say
from drmaa2py.backend import cached, suggest

if TYPE_CHECKING:  # most verbs load only one of these
    from drmaa2py import JobSession, MonitoringSession

_LABELS: tuple[Literal["key"], Literal["name"]] = ("key", "name")


@contextlib.contextmanager
def temporary_session(contact: str | None) -> Iterator["JobSession"]:
    """One that leaves nothing behind. If the command is killed, it is pruned like any without a name."""
    with drmaa2.create_job_session(contact=contact) as session:
        try:
            yield session
        finally:
            drmaa2.destroy_session(session)


def session_names(contact: str | None, named: Sequence[str] | None, kind: str | None = "job") -> list[str]:
    """Those that were named, else all on the contact. With no contact, every scheduler's count."""
    stored = [each.session_name for each in drmaa2.list_sessions(contact) if kind in (None, each.kind)]
    for name in named or ():
        if name not in stored:
            place = f" on {contact}" if contact else ""
            raise Failure(f"there is no session {name!r}{place}{suggest(name, stored)}")
    return list(dict.fromkeys(named or sorted(stored)))


def jobs_of(names: Sequence[str], *, ended: bool = True) -> list[Job]:
    """One session that cannot be read hides no other."""
    jobs = []
    for name in names:
        try:
            jobs += tools.stored_jobs(name, ended=ended)
        except Drmaa2Exception as error:
            say(f"the session {name!r} is left out: {error}")
    return jobs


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
    def monitor(self) -> "MonitoringSession":
        return self.enter_context(drmaa2.open_monitoring_session(self.contact.name))

    def session_for_submitting(self, key: str | None = None) -> "JobSession":
        """The contact's default session goes to the first cluster that uses it. Others get one of their own."""
        if self._session_name:
            return self._create(self._session_name)
        if key and (earlier := self._earlier_default_with(key)):
            return earlier
        shared = self._default_name
        own = next(self._sessions([name for name in self._default_names if name != shared]), None)
        with contextlib.suppress(InvalidSessionException):
            if not own and self._is_this_clusters(session := self._create(shared)):
                return session
            if key and shared in self._names and (session := self._open(shared)).find_job(key):
                return session
        return own or self._create(f"{shared}@{self.monitor.cluster_name}")

    def _earlier_default_with(self, key: str) -> "JobSession | None":
        """A new `job_dir` begins a new default session, in which the key's job must not run again."""
        default = rf"cli-{re.escape(self.contact.name[:40])}(-[0-9a-f]{{8}})?(@.*)?"
        earlier = [
            name for name in self._names if re.fullmatch(default, name) and name not in self._default_names
        ]
        return next((session for session in self._sessions(earlier) if session.find_job(key)), None)

    def stored_jobs(self, *, ended: bool) -> list[Job]:
        """Those of the session that was named, else of all on this cluster. No session is opened."""
        if self._session_name:
            return tools.stored_jobs(self._names[0], ended=ended)
        stored, here = drmaa2.list_sessions(self.contact.name), ("", self.monitor.cluster_name)
        return jobs_of(
            [each.session_name for each in stored if each.kind == "job" and each.cluster_name in here],
            ended=ended,
        )

    def all_jobs(self) -> list[Job]:
        """Those of the session that was named, else of the default one, less those that later jobs have replaced."""
        jobs = (job for session in self._sessions(self._default_names) for job in session.get_jobs())
        return [job for job in jobs if not job.is_replaced]

    def jobs(self, wanted: str) -> list[Job]:
        """The job with that id, the tasks of that array, or the jobs with that key or name."""
        if found := self.in_sessions(wanted) or self._labelled(wanted):
            return found
        if self._session_name:
            raise Failure(f"the session {self._session_name!r} has no job {wanted!r}")
        if wanted and (external := self.monitor.find_jobs(wanted)):
            return external
        elsewhere = not self._asked and len(drmaa2.list_sessions()) > len(self._names)
        hint = "; for another scheduler's, give --contact" if elsewhere else ""
        raise Failure(f"there is no job {wanted!r} on {self.contact.name}{hint}")

    def ids(self, wanted: str) -> list[str]:
        """The ids that a key or a name stands for. Any other word is left as it is."""
        labelled = [] if self.in_sessions(wanted) else self._labelled(wanted)
        return [job.job_id for job in labelled] or [wanted]

    def in_sessions(self, job_id: str) -> list[Job]:
        found = (tools.select_jobs(each.session_name, "id", job_id) for each in self._sessions(self._names))
        return next(filter(None, found), [])

    def _labelled(self, wanted: str) -> list[Job]:
        """`key:7` and `name:7` say which is meant. Otherwise an id of the user's comes first, and then a key."""
        prefix, _, rest = wanted.partition(":")
        tries = [(by, wanted) for by in _LABELS] + [(by, rest) for by in _LABELS if by == prefix]
        found = next(filter(None, (self._with_label(by, text) for by, text in tries)), [])
        if found and wanted[:1].isdecimal() and not self._session_name and self._is_own_id(wanted):
            return []
        return found

    def _with_label(self, by: Literal["key", "name"], text: str) -> list[Job]:
        found = [
            job
            for session in self._sessions(self._names)
            for job in tools.select_jobs(session.session_name, by, text)
            if not job.is_replaced
        ]
        if len(names := sorted({str(job.session_name) for job in found})) > 1:
            raise Failure(f"jobs in {some(names)} have the {by} {text!r}; choose one with --session")
        return found

    def _is_own_id(self, wanted: str) -> bool:
        return any(
            job.last_info.job_owner == self.monitor.user_name for job in self.monitor.find_jobs(wanted)
        )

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

    def _is_this_clusters(self, session: "JobSession") -> bool:
        """One that names no cluster takes this one if its jobs are seen here, or are all over."""
        if session.cluster_name or not self.monitor.cluster_name:
            return True
        states = [job.get_state()[0] for job in session.get_jobs()]
        return bool(session.cluster_name) or all(state.is_final for state in states)

    def _sessions(self, names: list[str]) -> Iterator["JobSession"]:
        """Another cluster's is passed over, unless it was asked for by name."""
        for name in names:
            try:
                session = self._open(name)
            except InvalidSessionException:
                if self._session_name:
                    raise
            else:
                yield session

    def _create(self, name: str) -> "JobSession":
        self._opened[name] = self.enter_context(drmaa2.create_job_session(name, self._asked, exist_ok=True))
        return self._opened[name]

    def _open(self, name: str) -> "JobSession":
        if name not in self._opened:
            self._opened[name] = self.enter_context(drmaa2.open_job_session(name))
        return self._opened[name]
