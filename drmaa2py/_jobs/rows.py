"""What a job table holds. One call makes a submission, which goes out as native jobs, which hold the jobs."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timezone
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from drmaa2py._forks import cached
from drmaa2py._jobs.places import Places, fill, sends_back
from drmaa2py._jobs.status import JobStatus
from drmaa2py._model.struct import known_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend import Handle

if TYPE_CHECKING:
    from drmaa2py._jobs.table import JobTable

# Both are part of the stored format.
SUBMISSIONS_PER_FOLDER = 400
TASKS_PER_FOLDER = 500

Listener = Callable[["JobEntry"], None]


def tag(token: str, first: int, count: int) -> str:
    """What a native job carries at the scheduler."""
    return f"d2p{token}.{first}.{count}"


def tag_of_run(token: str, n: int, run: int) -> str:
    """What a native job carries that gives task `n` a further run. The zero tells that from a count."""
    return f"d2p{token}.{n}.0{run}"


def run_in(tag: str) -> tuple[int, int] | None:
    """The task's number and the run's, if it is the tag of a further run."""
    _, n, count = tag.split(".")
    return (int(n), int(count)) if count.startswith("0") else None


def token_in(tag: str) -> str:
    return tag.removeprefix("d2p").partition(".")[0]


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
    index_list: list[int] | None = None
    """All its indices, if they are not evenly spaced."""
    keys: list[str | None] | None = None
    """One for an array, else one for each task."""
    max_parallel: int | None = None
    native_size: int = 1
    """The most tasks in one native job."""
    own_indices: bool = False
    """It is one native array, which has the user's indices."""
    first_number: int = 1
    """Otherwise each native array counts from this."""
    withheld: bool = False
    """The scheduler has no dependencies, so its jobs go in held, and a caller releases each in its turn."""
    secrets: list[str] | None = None
    """The names in its `secret_environment`."""
    hold_until_complete: bool = False
    """Its native jobs go in held, and are released together."""
    wait_for_room: bool = False
    """Its native jobs go in as the scheduler has room."""
    links: dict[str, str] | None = None
    """Where the links led that were on the way to its results' places, if it fetches any over SSH."""
    transfers: bool = False
    """Its jobs cannot see the job folder, so their files travel with them."""
    has_record: bool = True
    """The job script runs it and leaves records."""
    cluster: str = ""
    """Set only while the session names none."""
    resubmittable: bool = False
    """A task may get further runs, as it has `retry` or its script checks prerequisites."""
    after_retry: bool = False
    """It waits for a job with `retry`, directly or through others."""
    packed_in: str = ""
    """For packed commands, the token of the submission of their shared jobs."""
    packs: str = ""
    """For shared jobs, the token of their commands."""
    per_job: int = 1
    at_once: int = 1
    replaces: list[str] | None = None
    """For each task, the failed one whose place it takes, as `TOKEN.N`."""
    continues: str = ""
    """The token of the array whose other tasks count as this one's too."""

    def __init__(self, **fields: object) -> None:
        if not _REQUIRED <= fields.keys() <= INTENT_DEFAULTS.keys():
            raise TypeError(f"an intent cannot consist of {', '.join(fields)}")
        self.__dict__ = fields


INTENT_DEFAULTS = {name: getattr(Intent, name, ...) for name in Intent.__annotations__}
_REQUIRED = {name for name, default in INTENT_DEFAULTS.items() if default is ...}


class Submission:
    """An intent, and how far it has been carried out. Only its table changes it."""

    further_runs: tuple["NativeJob", ...] = ()
    """The native jobs to which single tasks have moved."""
    accepted: int = 0
    """How many of its tasks the scheduler has taken."""
    unfinished: int = 0
    succeeded: int = 0
    failed: int = 0
    reaped: int = 0
    released: bool = False
    abandoned: bool = False
    """Its writer has stopped working on it."""
    keeps_records: bool = False
    """A dependant's script reads its records."""
    replaced: frozenset[int] = frozenset()
    """The tasks whose places later jobs have taken, even if those are reaped by now."""
    tried_size: int | None = None
    awaited: "set[Submission] | None" = None
    """If it is withheld, the submissions of its prerequisites in this session, once they have been looked up."""
    ended_outside: Mapping[str, tuple[int, int]] = MappingProxyType({})
    """Of its other prerequisites, those that have ended: how many of their jobs FAILED, and are UNDETERMINED."""

    def __init__(self, table: "JobTable", intent: Intent) -> None:
        self.table, self.intent = table, intent
        self.native_jobs: list[NativeJob] = []
        """In the order of their tasks."""

    @property
    def complete(self) -> bool:
        return self.accepted == self.intent.count

    @property
    def is_shown(self) -> bool:
        """Whether users see its jobs, which they do not if those are shared or may yet be rolled back."""
        return not self.intent.packs and (self.complete or self.intent.wait_for_room)

    @property
    def shared(self) -> "Submission | None":
        """The shared jobs that its commands are packed into."""
        return self.table.submissions.get(self.intent.packed_in)

    @property
    def commands(self) -> "Submission | None":
        """The commands that are packed into its jobs, until they are all reaped."""
        return self.table.submissions.get(self.intent.packs)

    @property
    def awaits_release(self) -> bool:
        return self.intent.hold_until_complete and not self.released

    @property
    def sources_environment(self) -> bool:
        """Whether its script brings the inherited variables. A shared job passes its own on to its commands."""
        is_carried = self.table.scheduler.traits.carries_environment and not self.template().clean_environment
        return not (is_carried or self.intent.packed_in)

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
        return f"{self.table.job_folder}/{self.stem}"

    @cached
    def indices(self) -> Sequence[int] | None:
        """The user's indices, if it is an array: a range, or else an ascending tuple."""
        if not self.intent.indices:
            return None
        if self.intent.index_list:
            return tuple(self.intent.index_list)
        first, step = self.intent.indices
        return range(first, first + self.intent.count * step, step)

    def fetches_results(self, n: int = 0) -> bool:
        """Whether the caller has to put a task's files in their places, before it has an outcome."""
        return self.intent.transfers or (self.table.scheduler.host.is_remote and sends_back(self.template(n)))

    def task_stem(self, n: int) -> str:
        return self.stem if self.intent.count == 1 else f"{self.stem}/{n // TASKS_PER_FOLDER}/{n}"

    def task_path(self, n: int) -> str:
        return f"{self.table.job_folder}/{self.task_stem(n)}"

    def tag(self, first: int, count: int) -> str:
        return tag(self.intent.token, first, count)

    def messages_path(self, tag: str) -> str:
        """For what the scheduler says of a native job. It then shows the tag even where the site rewrites comments."""
        return f"{self.path.rpartition('/')[0]}/{tag}.log"

    def native_indices(self, count: int) -> Sequence[int] | None:
        """One task goes as a plain job, since not every scheduler has arrays of one."""
        if count == 1:
            return None
        if self.intent.own_indices and count == self.intent.count:
            return self.indices
        return range(self.intent.first_number, self.intent.first_number + count)

    def jobs(self) -> list["JobEntry"]:
        return [job for native in self.native_jobs for job in native.jobs]

    def members(self) -> list["JobEntry"]:
        """An array's jobs, with those of the array that it continues at the indices that it lacks."""
        if not (earlier := self.table.submissions.get(self.intent.continues)):
            return self.jobs()
        by_index = {job.index or 0: job for job in [*earlier.members(), *self.jobs()]}
        return [by_index[index] for index in sorted(by_index)]

    def job(self, n: int) -> "JobEntry | None":
        """Task number `n`, if the scheduler has taken it."""
        if not (after := bisect.bisect(self.native_jobs, n, key=first_task)):
            return None
        native = self.native_jobs[after - 1]
        return native.jobs[n - native.first] if n - native.first < len(native.jobs) else None

    @cached
    def _templates(self) -> dict[tuple[int, bool], JobTemplate]:
        return {}

    def remember(self, templates: list[JobTemplate]) -> None:
        """Save `template` from building again what the submitter has at hand."""
        as_given = self.intent.site_fields is None
        if self.intent.secrets:
            templates = [template.replace(secret_environment=None) for template in templates]
        self._templates.update(((n, as_given), template) for n, template in enumerate(templates))

    def templates(self) -> list[JobTemplate]:
        """One for all its tasks, or one for each."""
        return [self.template(n) for n in range(len(self.intent.templates))]

    def template(self, n: int = 0, *, as_given: bool = False) -> JobTemplate:
        """A task's template, with what the configuration added unless `as_given`."""
        site_fields = None if as_given else self.intent.site_fields
        key = (n if len(self.intent.templates) > 1 else 0, site_fields is None)
        if key not in self._templates:
            fields = self.intent.templates[key[0]] | (site_fields[key[0]] if site_fields else {})
            self._templates[key] = JobTemplate.from_dict(known_fields(JobTemplate, fields))
        return self._templates[key]


class Identity(NamedTuple):
    """What tells a native job from another with the same id; see `ownership.py`."""

    accepted: tuple[float, float] | None = None
    """Between which Unix times the scheduler took it."""
    timed_by_scheduler: bool = False
    """`accepted` is from its own row, so that no difference of clocks matters."""
    certain_until: float = 0.0
    """Until this monotonic time its id cannot have passed to another job."""
    renamed: bool = False
    """The site has changed its name."""
    reused: bool = False
    """Its id now belongs to another job."""
    doubt: str | None = None
    """Why the last poll said nothing of it: neither a row nor the lack of one is known to be about this job."""


class NativeJob:
    """One job or array of the scheduler's. Only its table changes it."""

    real: bool = True
    """False if the scheduler never saw it: it is a pack, or a failed dependency ruled it out before submission."""
    jobs: Sequence["JobEntry"] = ()
    unfinished: int = 0
    identity: Identity = Identity()
    original: "NativeJob | None" = None
    """For a further run, the native job in which its task was first submitted."""
    awaited_prerequisites: bool = True
    """False for a further run that was submitted when all its prerequisites had their outcomes."""
    shared: "JobEntry | None" = None
    """Makes it a pack: commands that the scheduler does not know, and that run inside this job."""
    cancelled: set["JobEntry"] | None = None
    """Of a pack, the unfinished commands that have been asked to end. None until one has."""

    def __init__(self, table: "JobTable", submission: Submission | None, first: int, handle: Handle) -> None:
        self.table, self.handle = table, handle
        self.submission = submission
        """None for an external job: one that no open session has submitted."""
        self.first = first
        """The number of its first task within the submission."""

    def unfinished_jobs(self) -> list["JobEntry"]:
        """Less those that have moved to a further run."""
        return [job for job in self.jobs if job.native is self and not job.status.finished]

    @property
    def run_number(self) -> int:
        """The run that it was submitted for."""
        return run[1] if self.original and (run := run_in(self.handle.tag or "")) else 1

    @property
    def has_record(self) -> bool:
        return bool(self.submission and self.submission.intent.has_record)

    @property
    def is_addressable(self) -> bool:
        """Whether its id may be given to the scheduler's commands."""
        return self.real and not (self.identity.reused or self.identity.doubt)

    def job_at(self, native_index: int | None) -> "JobEntry | None":
        indices = self.handle.indices
        if indices is None or native_index is None:
            return self.jobs[0] if indices is None and native_index is None else None
        if isinstance(indices, range):
            return self.jobs[indices.index(native_index)] if native_index in indices else None
        at = bisect.bisect(indices, native_index) - 1
        return self.jobs[at] if indices[at] == native_index else None


def first_task(native: NativeJob) -> int:
    return native.first


class JobEntry:
    """One job, as users see it: a plain job, a task of an array, or a step. Only its table changes it."""

    __slots__ = ("listeners", "n", "native", "status")

    def __init__(self, native: NativeJob, n: int, status: JobStatus) -> None:
        self.native = native
        """The one that has its latest run."""
        self.n = n
        """Its number within the submission."""
        self.status = status
        self.listeners: tuple[Listener, ...] = ()

    @property
    def table(self) -> "JobTable":
        return self.native.table

    @property
    def is_external(self) -> bool:
        return self.native.submission is None

    @property
    def submission(self) -> Submission:
        """An external job has none, and so no template and no files."""
        assert self.native.submission
        return self.native.submission

    @property
    def template(self) -> JobTemplate:
        return self.submission.template(self.n)

    @property
    def stem(self) -> str:
        return self.submission.task_stem(self.n)

    @property
    def path(self) -> str:
        """What the paths of its files start with."""
        return self.submission.task_path(self.n)

    @property
    def index(self) -> int | None:
        """The user's index."""
        indices = self.submission.indices
        return indices[self.n] if indices else None

    @property
    def pack(self) -> NativeJob | None:
        """Of a shared job: its commands."""
        commands = self.native.submission and self.native.submission.commands
        first = commands.job(self.n * commands.intent.per_job) if commands else None
        return first.native.original or first.native if first else None

    @property
    def carrier(self) -> "JobEntry":
        """The job that the scheduler runs for it: its shared job, or itself."""
        return self.native.shared or self

    @property
    def key(self) -> str | None:
        """An array's tasks share one."""
        intent = self.submission.intent
        return intent.keys[0 if intent.indices else self.n] if intent.keys else None

    @property
    def transfers(self) -> bool:
        """Whether it cannot see the job folder."""
        return bool(self.native.submission and self.native.submission.intent.transfers)

    @property
    def is_withheld(self) -> bool:
        """Whether the core still keeps it held at the scheduler."""
        submission = self.native.submission
        return bool(submission and submission.intent.withheld and not self.status.let_go)

    @property
    def is_held_by_user(self) -> bool:
        """Of a withheld job."""
        return self.status.is_held_by_user(self.submission.template())

    @property
    def is_replaced(self) -> bool:
        return self.n in self.submission.replaced or self.replacement() is not None

    def filled(self, where: Places, machine: str = "") -> Places:
        """With its own values in place of the placeholders."""
        home = self.submission.intent.home
        return fill(where, home=home, stem=self.path, index=self.index, job_id=self.job_id, machine=machine)

    def replacement(self) -> "JobEntry | None":
        """The later job that has taken its place, by `resubmit` or by its key."""
        submission, table = self.submission, self.table
        if later := table.replaced.get(f"{submission.intent.token}.{self.n}"):
            return later[0].job(later[1])
        holder, n = table.keyed.get(self.key or "", (submission, 0))
        while earlier := table.submissions.get(holder.intent.continues):
            holder = earlier
        if holder.intent.at <= submission.intent.at:
            return None
        if holder.indices and self.index is not None:
            n = max(bisect.bisect(holder.indices, self.index) - 1, 0)
        return holder.job(n)

    @property
    def native_index(self) -> int | None:
        return self._index_in(self.native)

    @property
    def job_id(self) -> str:
        """It stays the same through all its runs."""
        return self._id_in(self.native.original or self.native)

    @property
    def native_id(self) -> str | None:
        """What the scheduler's commands take now."""
        return self._id_in(self.native) if self.native.real else None

    def _index_in(self, native: NativeJob) -> int | None:
        indices = native.handle.indices
        return indices[self.n - native.first] if indices else None

    def _id_in(self, native: NativeJob) -> str:
        if native.shared:
            return f"{native.handle.job_id}-{self.n - native.first + 1}"
        if (index := self._index_in(native)) is None:
            return native.handle.job_id
        if not native.real:
            return f"{native.handle.job_id}.{index}"
        return native.table.scheduler.backend.task_id(native.handle.job_id, index)


def numbers_by_submission(jobs: Iterable[JobEntry]) -> dict[Submission, list[int]]:
    numbers: dict[Submission, list[int]] = {}
    for job in jobs:
        numbers.setdefault(job.submission, []).append(job.n)
    return numbers
