"""What the transitions need to know besides a job's status."""

from datetime import datetime, timezone

from drmaa2py._forks import cached
from drmaa2py._jobs import dependencies
from drmaa2py._jobs.rows import Intent, NativeJob
from drmaa2py._jobs.status import Phase
from drmaa2py._model.templates import JobTemplate

_EXTERNAL = Intent(token="", at=0, writer="", serial=0, count=1, templates=[], has_record=False)


class Context:
    """The facts about one native job and its scheduler at the monotonic time `now`."""

    def __init__(self, native: NativeJob, now: float) -> None:
        self.native, self.now, self.scheduler = native, now, native.table.scheduler
        self.in_session = native.table.session_name is not None
        """Only a session's jobs are ever ended unasked."""

    @cached
    def wall_clock(self) -> datetime:
        return datetime.now(timezone.utc)

    @property
    def intent(self) -> Intent:
        return submission.intent if (submission := self.native.submission) else _EXTERNAL

    @cached
    def template(self) -> JobTemplate:
        """Its jobs' templates differ only in their commands."""
        return submission.template() if (submission := self.native.submission) else JobTemplate()

    @property
    def knows_all_prerequisites(self) -> bool:
        """Whether its own table has them all."""
        return sum(map(len, self._prerequisites)) == len(dependencies.names(self.template))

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
        return dependencies.within(self.native.table, self.template)
