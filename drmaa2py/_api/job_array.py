"""The jobs of one bulk submission."""

import itertools

from drmaa2py._api.job import Job
from drmaa2py._api.public_errors import public_calls
from drmaa2py._jobs import ids
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model.errors import InvalidStateException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import late_evidence, wait
from drmaa2py._poll.control import control
from drmaa2py._store import cleanup
from drmaa2py.backend import Action


@public_calls
class JobArray:
    """One array, even where the site's caps made it several of the scheduler's.

    A control call acts on the members whose state allows it, and raises `InvalidStateException` if there is
    none. `terminate` and `reap` never raise for that.
    """

    def __init__(self, *, submission: Submission) -> None:
        self._submission = submission

    @property
    def job_array_id(self) -> str:
        """The scheduler's id of the array or of the first of them, else a generated one."""
        return ids.array_id(self._submission)

    @property
    def jobs(self) -> list[Job]:
        """The members in the order of their indices, less those that were reaped."""
        return [Job(entry=entry) for entry in self._members()]

    @property
    def session_name(self) -> str | None:
        """The session that it belongs to."""
        return self._submission.table.session_name

    @property
    def job_template(self) -> JobTemplate:
        """The template as it was submitted."""
        return self._submission.template(as_given=True).replace()

    def hold(self) -> None:
        """Keep the queued members from starting."""
        self._control(Action.HOLD)

    def release(self) -> None:
        """Let the held members start."""
        self._control(Action.RELEASE)

    def suspend(self) -> None:
        """Stop the running members."""
        self._control(Action.SUSPEND)

    def resume(self) -> None:
        """Let the suspended members go on."""
        self._control(Action.RESUME)

    def terminate(self) -> None:
        """End all unfinished members."""
        control(self._submission.table.scheduler, Action.TERMINATE, self._members())

    def reap(self) -> None:
        """Reap the members that have ended."""
        wait.for_current_states(members := self._members())
        if ended := [entry for entry in members if entry.status.finished]:
            late_evidence.settle(ended)
            for _, own in itertools.groupby(
                sorted(ended, key=lambda job: job.submission.stem), lambda job: job.submission
            ):
                cleanup.reap(list(own))

    def _members(self) -> list[JobEntry]:
        self._submission.table.check(max_age=1)
        return [entry for entry in self._submission.members() if not entry.status.reaped]

    def _control(self, action: Action) -> None:
        if not control(self._submission.table.scheduler, action, self._members()):
            raise InvalidStateException(
                f"no job of the array {self.job_array_id} is in a state to {action.value}"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobArray) and self._submission is other._submission

    def __hash__(self) -> int:
        return hash(self._submission)

    def __repr__(self) -> str:
        return f"<JobArray {self.job_array_id}>"
