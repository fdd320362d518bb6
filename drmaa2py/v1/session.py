"""The session of DRMAA v1."""

import contextlib
import operator
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import drmaa2py
from drmaa2py.v1 import _active, _outcomes, _room, const, errors
from drmaa2py.v1._dialects import dialect_of
from drmaa2py.v1._error_mapping import Kind, translated, v1_error
from drmaa2py.v1._outcomes import JobInfo
from drmaa2py.v1._template import JobTemplate, values_of
from drmaa2py.v1._translate import translate
from drmaa2py.v1._values import word
from drmaa2py.v1.const import JobControlAction, JobState

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["JobInfo", "JobTemplate", "Session"]

_ANY, _ALL = const.JOB_IDS_SESSION_ANY.decode(), const.JOB_IDS_SESSION_ALL.decode()
_WRONG_STATE: dict[str, Kind] = {
    JobControlAction.SUSPEND: errors.SuspendInconsistentStateException,
    JobControlAction.RESUME: errors.ResumeInconsistentStateException,
    JobControlAction.HOLD: errors.HoldInconsistentStateException,
    JobControlAction.RELEASE: errors.ReleaseInconsistentStateException,
}
_ALREADY_SO = {
    JobControlAction.HOLD: (JobState.USER_ON_HOLD, JobState.USER_SYSTEM_ON_HOLD),
    JobControlAction.RELEASE: (JobState.QUEUED_ACTIVE, JobState.SYSTEM_ON_HOLD),
}


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class _Computed:
    """A property that the class has too."""

    def __init__(self, compute: Callable[[], str]) -> None:
        self._compute = compute

    def __get__(self, *_: object) -> str:
        return self._compute()


def _drms_info() -> str:
    with translated(invalid=errors.DefaultContactStringException):
        contact = _active.current().session.contact if _active.contact() else None
        with drmaa2py.open_monitoring_session(contact) as session:
            return f"{session.backend_name.upper()} {session.drms_version or ''}".strip()


class Session:
    """A process has one session, so every method is static. As a context manager it initializes and exits."""

    TIMEOUT_WAIT_FOREVER = const.TIMEOUT_WAIT_FOREVER
    TIMEOUT_NO_WAIT = const.TIMEOUT_NO_WAIT
    JOB_IDS_SESSION_ANY = const.JOB_IDS_SESSION_ANY
    JOB_IDS_SESSION_ALL = const.JOB_IDS_SESSION_ALL

    contact = _Computed(_active.contact)
    drmsInfo = _Computed(_drms_info)
    drmaaImplementation = drmaa2py.drmaa_name
    version = Version(1, 0)

    def __init__(self, contactString: str | bytes | None = None) -> None:
        self.contactString = contactString

    @staticmethod
    def initialize(contactString: str | bytes | None = None) -> None:
        """Open a new session on a drmaa2py contact or the default one, or take up `session=NAME`."""
        _active.begin(word(contactString or ""))

    @staticmethod
    def exit() -> None:
        """Close the session. Its jobs go on, and their ids stay good in later sessions."""
        _active.end()

    @staticmethod
    def createJobTemplate() -> JobTemplate:
        """An empty template."""
        return JobTemplate()

    @staticmethod
    def deleteJobTemplate(jobTemplate: JobTemplate) -> None:
        """End a template's use."""
        jobTemplate.delete()

    @staticmethod
    def runJob(jobTemplate: JobTemplate) -> str:
        """Submit a job, and return its id. At a site's cap this waits for room."""
        table = _active.current()
        with translated(invalid=errors.DeniedByDrmException, denied=errors.DeniedByDrmException):
            return table.add([_room.run_job(table.session, _in_drmaa2(jobTemplate, None))])[0]

    @staticmethod
    def runBulkJobs(jobTemplate: JobTemplate, beginIndex: int, endIndex: int, step: int) -> list[str]:
        """Submit a job for each index up to and including `endIndex`, and return their ids."""
        table = _active.current()
        first, last, step = _indices(beginIndex, endIndex, step)
        with translated(invalid=errors.DeniedByDrmException, denied=errors.DeniedByDrmException):
            template = _in_drmaa2(jobTemplate, first)
            return table.add(_room.run_bulk_jobs(table.session, template, first, last, step).jobs)

    @staticmethod
    def jobStatus(jobId: str | bytes) -> str:
        """A `JobState`. In an outage it is the last known one, and a lost job has FAILED."""
        with translated(invalid=errors.InvalidJobException):
            table, job_id = _active.current(), word(jobId)
            if (state := _outcomes.present_state(table.find(job_id))) in (JobState.DONE, JobState.FAILED):
                table.note_told(job_id)
            return state

    @staticmethod
    def control(jobId: str | bytes, operation: str) -> None:
        """Apply a `JobControlAction` to a job, or to all of the session's whose state allows it."""
        const.string_to_control_action(operation)
        table = _active.current()
        with translated(invalid=errors.InvalidJobException):
            if word(jobId) != _ALL:
                job = table.find(word(jobId))
                if operation == JobControlAction.TERMINATE:
                    table.note_told(word(jobId))
                _control(job, operation)
            elif operation == JobControlAction.TERMINATE:
                table.session.terminate_all()
            else:
                unfinished = [job for job in table.session.get_jobs() if not _outcomes.has_ended(job)]
                drmaa2py.control_jobs(operation, unfinished)

    @staticmethod
    def wait(jobId: str | bytes, timeout: float = -1) -> JobInfo:
        """Wait for a job, or for any of the session's, and reap it."""
        table, limit = _active.current(), _limit(timeout)
        with translated(invalid=errors.InvalidJobException):
            if (job_id := word(jobId)) == _ANY:
                job_id, job = table.take_any(limit)
            else:
                table.wait_all({job_id: table.find(job_id)}, limit)
                job = table.take(job_id)
            info = job.wait_terminated(0)
            table.reap(job)
        return _outcomes.outcome(job_id, info, dialect_of(table.session.backend_name))

    @staticmethod
    def synchronize(jobIds: Iterable[str | bytes], timeout: float = -1, dispose: bool = False) -> None:
        """Wait for all these jobs, and with `dispose` reap them. An unknown id counts as reaped."""
        table, limit = _active.current(), _limit(timeout)
        jobs: dict[str, drmaa2py.Job] = {}
        with translated(invalid=errors.InvalidJobException):
            for job_id in map(word, [jobIds] if isinstance(jobIds, str | bytes) else jobIds):
                with contextlib.suppress(errors.InvalidJobException):
                    jobs |= table.own() if job_id == _ALL else {job_id: table.find(job_id)}
            table.wait_all(jobs, limit)
        for job_id in jobs if dispose else ():
            with contextlib.suppress(errors.InvalidJobException):  # another thread's wait has taken it
                table.reap(table.take(job_id))

    def __enter__(self) -> "Self":
        self.initialize(self.contactString)
        return self

    def __exit__(self, *_: object) -> None:
        self.exit()


def _in_drmaa2(template: JobTemplate, first_index: int | None) -> drmaa2py.JobTemplate:
    session = _active.current().session
    return translate(values_of(template), session.backend_name, first_index, session.user_name)


def _control(job: drmaa2py.Job, operation: str) -> None:
    try:
        getattr(job, operation)()
    except drmaa2py.InvalidStateException as error:
        if _outcomes.has_ended(job):
            raise v1_error(errors.InvalidJobException, error) from error
        if _outcomes.last_state(job) not in _ALREADY_SO.get(operation, ()):
            raise v1_error(_WRONG_STATE.get(operation, errors.InternalException), error) from error


def _indices(*given: int) -> tuple[int, int, int]:
    with contextlib.suppress(TypeError):
        first, last, step = map(operator.index, given)
        if 1 <= first <= last and step >= 1:
            return first, last, step
    text = f"expected whole numbers with 1 <= beginIndex <= endIndex and 1 <= step, got {given}"
    raise v1_error(errors.InvalidArgumentException, text)


def _limit(timeout: float) -> float | None:
    if not isinstance(timeout, int | float) or not (timeout >= 0 or timeout == const.TIMEOUT_WAIT_FOREVER):
        raise v1_error(errors.InvalidArgumentException, f"timeout: expected seconds or -1, got {timeout!r}")
    return None if timeout < 0 or timeout > threading.TIMEOUT_MAX else timeout
