"""What tests do in a second process; see `Lab.elsewhere`. It does not import pytest, to start quickly."""

import json
import os
import signal
import sys
from typing import Any

import drmaa2py as drmaa2
from drmaa2py.testing import _recording

Fields = dict[str, Any]


def submit(session_name: str, template: Fields, key: str | None = None) -> str:
    with drmaa2.open_job_session(session_name) as session:
        return session.run_job(drmaa2.JobTemplate.from_dict(template), key=key).job_id


def submit_and_die(session_name: str, templates: list[Fields]) -> None:
    """Submit jobs and die of SIGKILL. A prerequisite is given as a place in the list."""
    session = drmaa2.create_job_session(session_name)
    job_ids: list[str] = []
    for fields in templates:
        for kind in ("after_success", "after_failure", "after_any"):
            if fields.get(kind):
                fields[kind] = [job_ids[int(place)] for place in fields[kind]]
        job_ids.append(session.run_job(drmaa2.JobTemplate.from_dict(fields)).job_id)
    print(json.dumps(job_ids), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


def results(session_name: str, patience: float) -> dict[str, Fields]:
    """Each job's final info, template and output, by its id."""
    with drmaa2.open_job_session(session_name) as session:
        return {
            job.job_id: {
                "info": job.wait_terminated(patience).to_dict(),
                "template": job.job_template.to_dict(),
                "output": job.read_output(),
            }
            for job in session.get_jobs()
        }


def terminate(session_name: str, job_id: str) -> None:
    with drmaa2.open_job_session(session_name) as session:
        session.get_job(job_id).terminate()


def reservations(session_name: str) -> Fields:
    """The ids of a session's reservations, and of all that a monitoring session lists."""
    with (
        drmaa2.open_reservation_session(session_name) as session,
        drmaa2.open_monitoring_session() as monitor,
    ):
        return {
            "own": [reservation.get_info().to_dict() for reservation in session.get_reservations()],
            "listed": [reservation.reservation_id for reservation in monitor.get_all_reservations()],
        }


def listed_jobs(filter: Fields) -> list[str]:
    with drmaa2.open_monitoring_session() as monitor:
        return [job.job_id for job in monitor.get_all_jobs(drmaa2.JobInfo.from_dict(filter))]


if __name__ == "__main__":
    _recording.join()
    print(json.dumps(globals()[sys.argv[1]](*json.load(sys.stdin))))
