"""A session's tally, kept in step with its journal. Every lasting change goes through `record`."""

import logging
import threading
import time
import weakref
from collections.abc import Iterable, Iterator

import attrs

from drmaa2py import _files
from drmaa2py._model.errors import InvalidSessionException, OutOfResourceException
from drmaa2py._store.jobs import Intent, Submission, Task
from drmaa2py._store.journal import Fact, Journal, encode
from drmaa2py._store.sessions import StoredSession
from drmaa2py._store.tally import Tally
from drmaa2py.backend import runs

log = logging.getLogger("drmaa2py")

# Long enough for every process that has the session open to learn that a submission is gone.
_TOMBSTONE_SECONDS = 7 * 86400


class Ledger(Tally):
    """One for each session and process. With no session, it keeps outside jobs in memory."""

    def __init__(self, session: StoredSession | None) -> None:
        self.session = session
        self.users = 0
        """Open sessions, waits and futures. The watcher lets go of a ledger that has none."""
        self.wanted_until = 0.0
        """So that polling a closed session's job does not start from nothing each time."""
        self.behind_since: float | None = None
        """When it last came to have jobs whose state this process does not know. A query resets it."""
        self.refusal: str | None = None
        """Why it cannot be used here, if it has turned out to be another cluster's."""
        self.next_search = 0.0
        """When accounting may next be asked whether this is its cluster."""
        self.told: set[str] = set()
        """What the user has been warned of."""
        self._journal = Journal(f"{session.folder}/log") if session else None
        self._read_at = -1e9
        self._warned = False
        if self._journal:  # jobs outlast `close`, and many programs never call it
            weakref.finalize(self, self._journal.close_quietly)
        super().__init__(session.job_folder if session else "")

    def _reset(self) -> None:
        super()._reset()
        self.io_lock = threading.RLock()
        """For reading the journal, and for a change that depends on what it says."""

    def _new_submission(self, intent: Intent) -> Submission:
        return Submission(self, intent)

    # Writing.

    def record(self, facts: list[Fact], *, essential: bool = True, sync: bool = False) -> None:
        """Store facts and apply them. Those that can be found out again hold even if the disk is full."""
        lines = [encode(fact) for fact in facts]
        try:
            if self._journal and lines and not self.destroyed:
                self._journal.append(lines, sync=sync)
        except OutOfResourceException as error:
            if essential:
                raise
            self.warn_once(error)
        with self.lock:
            for fact, line in zip(facts, lines, strict=True):
                self._apply(fact, line)
            self._apply_early([fact["token"] for fact in facts if fact["op"] == "placed"])

    def begin(self, submissions: list[Submission]) -> None:
        """Put intents on stable storage: the one sync that a submission costs."""
        assert self._journal
        self._journal.append([encode(_intent_fact(each.intent)) for each in submissions], sync=True)
        with self.lock:
            for submission in submissions:
                self._add(submission)

    def warn_once(self, error: Exception) -> None:
        if not self._warned:
            log.warning("%s; carrying on from memory", error)
        self._warned = True

    @property
    def unusable(self) -> bool:
        return self.destroyed or self.refusal is not None

    def refuse(self, why: str) -> None:
        """End all waits, and let no call through from now on."""
        self.refusal = why
        for task in self.live_tasks():
            for listener in task.listeners:
                listener(task)

    # Reading.

    def check(self, max_age: float | None = None) -> None:
        """Raise if the session has been destroyed. With `max_age`, also refresh what is older than that."""
        if self.refusal:
            raise InvalidSessionException(self.refusal)
        if self.session:
            self.session.check()
            if self.destroyed or max_age is not None:  # its name may only have been out of reach
                self.refresh(0 if self.destroyed else max_age or 0)

    def refresh(self, max_age: float = 0) -> None:
        """Take in what other processes have written."""
        if not (self._journal and self.session) or time.monotonic() - self._read_at < max_age:
            return
        with self.io_lock, _files.storing(self._journal.folder, "read"):
            read_at, was_destroyed = time.monotonic(), self.destroyed
            self.destroyed = not self.session.exists()
            for task in self.live_tasks() if self.destroyed and not was_destroyed else ():
                self._tell(task)
            if self._take_in(self._journal.read()) or was_destroyed:
                self.fall_behind()
            self._read_at = read_at

    def fall_behind(self) -> None:
        self.behind_since = time.monotonic() if self.live else None

    def catch_up(self, asked_at: float) -> None:
        with self.lock:
            if self.behind_since and self.behind_since < asked_at:
                self.behind_since = None

    # Merging the journal's files.

    def close(self) -> None:
        if self._journal:
            self._journal.close()
            self.compact(force=self._freed > len(self.submissions) // 4)

    def compact(self, *, force: bool = False) -> None:
        if self._journal and not self.destroyed:
            self.refresh()
            try:
                self._journal.compact(self._keeps, force=force)
            except OutOfResourceException as error:
                self.warn_once(error)
            if force:
                self._freed = 0

    def compact_if_wasteful(self) -> None:
        """For a process that reaps for weeks and never closes."""
        if self._freed > max(10_000, len(self.submissions)):
            self.close()

    def _keeps(self, fact: Fact, horizon: float) -> bool:
        if fact["op"] == "gone":
            return not isinstance(at := fact.get("at"), float) or at > horizon - _TOMBSTONE_SECONDS
        return fact["token"] not in self.gone


def _intent_fact(intent: Intent) -> Fact:
    fields = ((field, getattr(intent, field.name)) for field in attrs.fields(Intent))
    return {"op": "intent", **{field.name: value for field, value in fields if value != field.default}}


def gone_fact(submission: Submission, *, abandoned: bool) -> Fact:
    return {"op": "gone", "token": submission.intent.token, "at": time.time(), "abandoned": abandoned}


def task_facts(op: str, tasks: Iterable[Task], **details: object) -> Iterator[Fact]:
    """One fact for each submission, which names its tasks as ranges."""
    numbers: dict[str, list[int]] = {}
    for task in tasks:
        numbers.setdefault(task.submission.intent.token, []).append(task.n)
    for token, listed in numbers.items():
        yield {"op": op, "token": token, "tasks": [[run.start, run.stop] for run in runs(listed)], **details}
