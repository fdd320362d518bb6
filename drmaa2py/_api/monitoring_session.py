"""Looking at a scheduler: all its jobs, queues, machines and reservations."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from drmaa2py import _reservations
from drmaa2py._api.job import Job
from drmaa2py._api.listed_job import Listing
from drmaa2py._api.public_errors import public_calls
from drmaa2py._api.reservation import Reservation
from drmaa2py._api.session import Session
from drmaa2py._jobs import dependencies, info
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model import values
from drmaa2py._model.errors import UnsupportedOperationException
from drmaa2py._model.info import JobInfo, MachineInfo, QueueInfo
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import external
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.config import load_config
from drmaa2py._site.scheduler import choose_contact
from drmaa2py.backend import Monitoring

Named = TypeVar("Named", QueueInfo, MachineInfo)


@public_calls
class MonitoringSession(Session):
    """It has no name and keeps no state."""

    def get_all_jobs(self, filter: JobInfo | None = None) -> list[Job]:
        """All users' jobs that match the filter. One's own can be controlled and waited for."""
        conditions = info.conditions(filter)
        # The scheduler has a reduced name for our jobs, so it cannot filter by theirs.
        passed_on = JobInfo(**{name: value for name, value in conditions.items() if name != "job_name"})
        jobs = Listing(poller_for(self._scheduler), self._backend(), passed_on).jobs()
        return [job for job in jobs if not conditions or info.matches(job.last_info, conditions)]

    def find_jobs(self, job_id: str) -> list[Job]:
        """The job with that id, or the tasks of that array, from the scheduler's listing or else its accounting."""
        self._check()
        poller, job_id = poller_for(self._scheduler), checked("job_id", values.name, job_id)
        # The user's own jobs come first, since all of those share the poller's queries.
        if (in_session := dependencies.find(job_id, poller.sessions())) and _jobs(in_session.jobs()):
            return _jobs(in_session.jobs())
        own = _jobs(external.find(poller, job_id, with_accounting=False))
        return own or self._listed(job_id) or _jobs(external.find(poller, job_id))

    def _listed(self, job_id: str) -> list[Job]:
        if not isinstance(self._scheduler.backend, Monitoring):
            return []
        if exact := self.get_all_jobs(JobInfo(job_id=job_id)):
            return exact[:1]
        targets = ((job, self._scheduler.backend.parse_id(job.job_id)) for job in self.get_all_jobs())
        return [job for job, target in targets if target and target.handle.job_id == job_id]

    def get_all_queues(self, names: Iterable[str] | None = None) -> list[QueueInfo]:
        """All queues, or those of these names that exist."""
        backend, wanted = self._backend(), _names(names)
        return [] if wanted == [] else _only(backend.queues(wanted), wanted)

    def get_all_machines(self, names: Iterable[str] | None = None) -> list[MachineInfo]:
        """All execution hosts, or those of these names that exist."""
        backend, wanted = self._backend(), _names(names)
        return [] if wanted == [] else _only(backend.machines(wanted), wanted)

    def get_all_reservations(self) -> list[Reservation]:
        """All users' present and future reservations."""
        self._check()
        listed = _reservations.backend_of(self._scheduler).reservations()
        return [Reservation(self._scheduler, each.reservation_id or "", listed=each) for each in listed]

    def estimate_start(self, template: JobTemplate) -> datetime | None:
        """When the job would start if it were submitted now; None if the scheduler will not say.

        Nothing is submitted, and the template needs no command. For a job that can never run this raises
        as `run_job` would, and `TryLaterException` if its machines or its queue are out of service.
        """
        from drmaa2py._submit import estimate, validate

        self._check()
        config = load_config()
        planner = validate.Planner(
            self._scheduler, choose_contact(self.contact, config).template, config.categories
        )
        return estimate.estimate_start(self._scheduler, planner, template)

    def _backend(self) -> Monitoring:
        self._check()
        if not isinstance(backend := self._scheduler.backend, Monitoring):
            raise UnsupportedOperationException(f"the {self._scheduler.name} backend has no monitoring")
        return backend

    def __repr__(self) -> str:
        return f"<MonitoringSession on {self.contact}>"


def _jobs(entries: Iterable[JobEntry]) -> list[Job]:
    return [Job(entry=entry) for entry in entries if not entry.status.reaped]


def _names(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else list(checked("names", values.names, names))


def _only(listed: list[Named], names: list[str] | None) -> list[Named]:
    wanted = set(names or ())
    return listed if names is None else [each for each in listed if each.name in wanted]
