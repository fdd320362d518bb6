"""What the transitions need to know besides a job's status."""

from datetime import datetime, timezone

from drmaa2py._forks import cached
from drmaa2py._jobs import dependencies, places
from drmaa2py._jobs.rows import NativeJob
from drmaa2py._jobs.status import Phase
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.scheduler import Scheduler


class Context:
    """The facts about one native job and its scheduler at the monotonic time `now`."""

    def __init__(self, native: NativeJob, now: float) -> None:
        self._native, self.now = native, now

    @cached
    def wall_clock(self) -> datetime:
        return datetime.now(timezone.utc)

    @property
    def scheduler(self) -> Scheduler:
        return self._native.table.scheduler

    @property
    def in_session(self) -> bool:
        """Only a session's jobs are ever ended unasked."""
        return self._native.table.session_name is not None

    @property
    def has_record(self) -> bool:
        return self._native.has_record

    @property
    def native_id(self) -> str:
        return self._native.handle.job_id

    @property
    def is_resubmittable(self) -> bool:
        return bool(self._native.submission and self._native.submission.intent.resubmittable)

    @property
    def is_withheld(self) -> bool:
        """Whether it was submitted so."""
        return bool(self._native.submission and self._native.submission.intent.withheld)

    @property
    def is_packed(self) -> bool:
        return self._native.shared is not None

    @property
    def is_retried_by_backend(self) -> bool:
        """A backend counts attempts from its own submission, so it is never asked to retry a further run."""
        return self.scheduler.traits.retries and not (self.is_packed or self._native.original)

    @property
    def awaited_prerequisites(self) -> bool:
        return self._native.awaited_prerequisites

    @property
    def knows_all_prerequisites(self) -> bool:
        """Whether its own table has them all."""
        named = sum(len(getattr(self.template, kind) or ()) for kind in dependencies.KINDS)
        return sum(map(len, self._prerequisites)) == named

    @property
    def template(self) -> JobTemplate:
        """Its jobs' templates differ only in their commands."""
        return submission.template() if (submission := self._native.submission) else JobTemplate()

    @property
    def fetches_results(self) -> bool:
        transfers = bool(self._native.submission and self._native.submission.intent.transfers)
        return transfers or (self.scheduler.host.is_remote and places.sends_back(self.template))

    @cached
    def failed_dependency(self) -> str | None:
        """Why its prerequisites rule it out."""
        return self._prerequisites.failure()

    @cached
    def awaits_prerequisites(self) -> bool:
        """Whether `failed_dependency` may be about to change, since one has left the queue and has no outcome yet."""
        if self.failed_dependency:
            return False
        statuses = (job.status for job in self._prerequisites._replace(after_any=()).unfinished())
        return any(each.phase in (Phase.LEFT_QUEUE, Phase.FETCHING) and each.is_queued for each in statuses)

    @cached
    def _prerequisites(self) -> dependencies.Prerequisites:
        """Those that its own table has. The script or the scheduler judges the rest."""
        return dependencies.within(self._native.table, self.template)
