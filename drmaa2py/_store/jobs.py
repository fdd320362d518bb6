"""A session's jobs in memory. One call makes a submission, which goes out in parts, which hold tasks."""

import bisect
from collections.abc import Callable
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import Factory, define

from drmaa2py._forks import cached
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.struct import known_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._store.record import Record
from drmaa2py.backend import Handle, Report

if TYPE_CHECKING:
    from drmaa2py._store.ledger import Ledger

# Both are part of the stored format.
SUBMISSIONS_PER_FOLDER = 400
TASKS_PER_FOLDER = 500


@define(kw_only=True)
class Intent:
    """What one call asked for. It is on disk before the scheduler hears of it.

    A field is stored only where it differs from its default, so the defaults are part of the stored format.
    """

    token: str
    at: float
    writer: str
    serial: int
    count: int
    templates: list[dict[str, Any]]
    """The fields that the user set: for all tasks, or for each."""
    site_fields: list[dict[str, Any]] | None = None
    """What the configuration changed in each."""
    directory: str = ""
    home: str = ""
    indices: list[int] | None = None
    """The first index and the step, if this is an array."""
    keys: list[str | None] | None = None
    """One for an array, else one for each task."""
    max_parallel: int | None = None
    part_size: int = 1
    own_indices: bool = False
    """It is one native array, which has the user's indices."""
    staged: bool = False
    """Its parts go in held, and are released together."""
    fed: bool = False
    """Its parts go in as the scheduler has room."""
    scripted: bool = True
    """The job script runs it and leaves records."""
    cluster: str = ""
    """Set only while the session names none."""


@define(eq=False, slots=False)
class Submission:
    """An intent, and what has become of it."""

    ledger: "Ledger"
    intent: Intent
    parts: dict[int, "Part"] = Factory(dict)
    """By the number of their first task."""
    firsts: list[int] = Factory(list)
    placed: int = 0
    unfinished: int = 0
    succeeded: int = 0
    reaped: int = 0
    released: bool = False
    left: bool = False
    """Its writer has stopped working on it."""
    pinned: bool = False
    """A dependant's gate reads its records."""
    tried_size: int | None = None
    recovered_at: float = float("-inf")
    _templates: dict[tuple[int, bool], JobTemplate] = Factory(dict)

    @property
    def complete(self) -> bool:
        return self.placed == self.intent.count

    @property
    def awaits_release(self) -> bool:
        return self.intent.staged and not self.released

    @cached
    def submitted(self) -> datetime:
        return datetime.fromtimestamp(self.intent.at, timezone.utc)

    @cached
    def stem(self) -> str:
        """Where its files are, in the job folder. No folder gets more than a few thousand."""
        return f"{self.intent.serial // SUBMISSIONS_PER_FOLDER}/{self.intent.token}"

    @property
    def path(self) -> str:
        """What the paths of its files start with."""
        return f"{self.ledger.job_folder}/{self.stem}"

    @property
    def indices(self) -> range | None:
        """The user's indices, if it is an array."""
        if not self.intent.indices:
            return None
        first, step = self.intent.indices
        return range(first, first + self.intent.count * step, step)

    def task_stem(self, n: int) -> str:
        return self.stem if self.intent.count == 1 else f"{self.stem}/{n // TASKS_PER_FOLDER}/{n}"

    def task_path(self, n: int) -> str:
        return f"{self.ledger.job_folder}/{self.task_stem(n)}"

    def tag(self, first: int, count: int) -> str:
        return f"d2p{self.intent.token}.{first}.{count}"

    def native_indices(self, count: int) -> range | None:
        """A part of one task is a plain job, since not every scheduler has arrays of one."""
        if count == 1:
            return None
        return self.indices if self.intent.own_indices and count == self.intent.count else range(1, count + 1)

    def tasks(self) -> list["Task"]:
        return [task for _, part in sorted(self.parts.items()) for task in part.tasks]

    def task(self, n: int) -> "Task | None":
        part = self.parts.get(self.firsts[bisect.bisect(self.firsts, n) - 1]) if self.firsts else None
        return part.tasks[n - part.first] if part and 0 <= n - part.first < len(part.tasks) else None

    def remember(self, templates: list[JobTemplate]) -> None:
        """Save `template` from building again what the submitter has at hand."""
        as_given = self.intent.site_fields is None
        self._templates = {(n, as_given): template for n, template in enumerate(templates)}

    def template(self, n: int = 0, *, as_given: bool = False) -> JobTemplate:
        """A task's template, with what the configuration added unless `as_given`."""
        site_fields = None if as_given else self.intent.site_fields
        key = (n if len(self.intent.templates) > 1 else 0, site_fields is None)
        if key not in self._templates:
            fields = self.intent.templates[key[0]] | (site_fields[key[0]] if site_fields else {})
            self._templates[key] = JobTemplate.from_dict(known_fields(JobTemplate, fields))
        return self._templates[key]


@define(eq=False)
class Part:
    """One job or array of the scheduler's."""

    submission: Submission
    first: int
    handle: Handle
    tasks: list["Task"] = Factory(list)
    unfinished: int = 0
    real: bool = True
    """False if it was doomed before submission, so that the scheduler never saw it."""
    reused: bool = False
    """Its id now belongs to another job."""
    doubt: str | None = None
    """Why the last poll said nothing of it: neither a row nor the lack of one is known to be about this job."""
    accepted: tuple[float, float] | None = None
    """Between which Unix times the scheduler took it."""
    timed_by_scheduler: bool = False
    """`accepted` is from its own row, so that no difference of clocks matters."""
    fresh_until: float = 0.0
    """Until this monotonic time its id is too new to have passed to another job."""

    @property
    def is_addressable(self) -> bool:
        """Whether its id may be given to the scheduler's commands."""
        return self.real and not (self.reused or self.doubt)


class Cancel(NamedTuple):
    """A request to end a job. It is stored before it is sent, and withdrawn (no reason) if that fails."""

    at: float
    reason: TerminationReason | None
    annotation: str | None = None


@define(eq=False)
class Task:
    """One job, as users see it."""

    part: Part
    n: int
    state: JobState | None = None
    """None until this process has learned it."""
    outcome: str | None = None
    """The journal's line, parsed only when someone asks."""
    usage: dict[str, Any] | None = None
    cancel: Cancel | None = None
    reaped: bool = False
    listeners: tuple[Callable[["Task"], None], ...] = ()
    # The rest is evidence about an unfinished job. Times are monotonic.
    report: Report | None = None
    record: Record | None = None
    started: datetime | None = None
    shown_started: bool = False
    """The scheduler, and not only the record, has told of a start."""
    spent_attempts: int = 0
    """Attempts that were requeued: their records say nothing about the outcome."""
    ending_since: float | None = None
    cancel_sent: float | None = None
    gone_since: float | None = None
    """Since when the scheduler has shown it as ended, or not at all."""
    outdated: tuple[JobState | None, float] | None = None
    """A state that our own control call ended, and until when the scheduler may still report it."""

    @property
    def submission(self) -> Submission:
        return self.part.submission

    @property
    def ledger(self) -> "Ledger":
        return self.part.submission.ledger

    @property
    def template(self) -> JobTemplate:
        return self.part.submission.template(self.n)

    @property
    def stem(self) -> str:
        return self.part.submission.task_stem(self.n)

    @property
    def path(self) -> str:
        """What the paths of its files start with."""
        return self.part.submission.task_path(self.n)

    @property
    def index(self) -> int | None:
        """The user's index."""
        indices = self.part.submission.intent.indices
        return indices[0] + self.n * indices[1] if indices else None

    @property
    def native_index(self) -> int | None:
        indices = self.part.handle.indices
        return indices[self.n - self.part.first] if indices else None

    @property
    def cancelled(self) -> Cancel | None:
        return self.cancel if self.cancel and self.cancel.reason else None
