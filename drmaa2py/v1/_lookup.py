"""Finding a job by an id that another process was given."""

import contextlib
from datetime import datetime

import drmaa2py
from drmaa2py.tools import stored_jobs


class JobLookup:
    """Looks through the user's other sessions on one contact, and then asks the scheduler."""

    def __init__(self, session: drmaa2py.JobSession) -> None:
        self._session = session
        self._session_of: dict[str, str] = {}
        self._opened: dict[str, drmaa2py.JobSession] = {}

    def find(self, job_id: str) -> drmaa2py.Job | None:
        if job_id not in self._session_of:
            self._session_of = self._read_sessions()
        with contextlib.suppress(drmaa2py.InvalidArgumentException, drmaa2py.InvalidSessionException):
            if (name := self._session_of.get(job_id)) is None:
                return self._listed(job_id)
            if name not in self._opened:
                self._opened[name] = drmaa2py.open_job_session(name)
            return self._opened[name].get_job(job_id)
        return None

    def close(self) -> None:
        for session in self._opened.values():
            with contextlib.suppress(drmaa2py.Drmaa2Exception):
                session.close()

    def _read_sessions(self) -> dict[str, str]:
        """The session of each id. Schedulers reuse ids, so the newest job has it."""
        found: list[tuple[datetime, str, str]] = []
        stored = drmaa2py.list_sessions(self._session.contact)
        here = ("", self._session.cluster_name)
        for name in (
            each.session_name for each in stored if each.kind == "job" and each.cluster_name in here
        ):
            with contextlib.suppress(drmaa2py.Drmaa2Exception):
                for job in stored_jobs(name):
                    if submitted := job.last_info.submission_time:
                        found.append((submitted, job.job_id, name))
        return {job_id: name for _, job_id, name in sorted(found)}

    def _listed(self, job_id: str) -> drmaa2py.Job | None:
        if not self._session.supports("get_all_jobs"):
            return None
        with drmaa2py.open_monitoring_session(self._session.contact) as monitor:
            return next(iter(monitor.get_all_jobs(drmaa2py.JobInfo(job_id=job_id))), None)
