"""A job that has come from another process, as a pickle."""

from drmaa2py._api import manager
from drmaa2py._api.job import Job, Reference
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import InvalidArgumentException, InvalidSessionException
from drmaa2py._model.info import JobInfo


class ReferredJob(Job):
    """It is looked up on first use, since a pool's worker dies of an error in unpickling."""

    __slots__ = ("_found", "_reference")

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._found: Job | None = None

    @property
    def _entry(self) -> JobEntry:
        return self._looked_up()._entry

    def _looked_up(self) -> Job:
        self._found = self._found or _look_up(self._reference)
        return self._found

    @property
    def job_id(self) -> str:
        return self._reference.job_id

    @property
    def session_name(self) -> str | None:
        return self._reference.session_name

    @property
    def last_info(self) -> JobInfo:
        return self._found.last_info if self._found else JobInfo(job_id=self.job_id)

    def _refer(self) -> Reference:
        return self._reference

    def _identity(self) -> object:
        return self._reference.task or self._looked_up()._identity()


def _look_up(reference: Reference) -> Job:
    name, job_id = reference.session_name, reference.job_id
    if name is None or reference.task is None:
        with manager.open_monitoring_session(reference.url, settings=reference.settings) as monitor:
            for job in monitor.find_jobs(job_id):
                return job
        raise InvalidArgumentException(f"the scheduler no longer knows the job {job_id}")
    session_id, token, n = reference.task
    with manager.open_job_session(name, settings=reference.settings) as session:
        if session._stored.id != session_id:
            raise InvalidSessionException(f"the session {name!r} has been destroyed")
        submission = session._table.submissions.get(token)
        if not (entry := submission.job(n) if submission else None):
            raise InvalidArgumentException(f"the job {job_id} has been reaped")
        return Job(entry=entry)
