"""A dependant's fate agrees with the outcome that is reported for its prerequisite, whether or not anyone watches."""

import subprocess
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobState, TerminationReason

from ...clusters.base import wait_until
from .test_live_sessions import PATIENCE, brisk_polls, has_left, sh  # noqa: F401

SLOW = pytest.mark.slow
ENDINGS = {
    "done": (sh("true"), TerminationReason.EXITED),
    "failed": (sh("exit 3"), TerminationReason.EXITED),
    "late": (sh("sleep 300", time_limit=2), TerminationReason.TIME_LIMIT),
    "deleted": (sh(": > up; sleep 300"), TerminationReason.CANCELLED),
}


@pytest.mark.parametrize(
    ("is_watched", "lags"),
    [pytest.param(True, False, marks=SLOW), (False, False), pytest.param(False, True, marks=SLOW)],
    ids=["caller there", "caller gone", "caller gone and accounting late"],
)
def test_dependants_follow_the_reported_outcome(cluster, private_cluster, is_watched, lags):
    cell = private_cluster("sge", accounting_lag=True) if lags else cluster("sge")
    with drmaa2.create_job_session("s", contact=cell.contact) as session:
        gate = session.run_job(sh("until [ -e go ]; do sleep 1; done"))
        jobs = {
            name: session.run_job(template.replace(after_any=gate), key=name)
            for name, (template, _) in ENDINGS.items()
        }
        dependants = [
            session.run_job(sh(f": > ran.{kind}.{name}", **{f"after_{kind}": job}))
            for name, job in jobs.items()
            for kind in ("success", "failure")
        ]
        if not is_watched:
            session.close()
        Path("go").touch()
        wait_until(Path("up").exists, "the job to start")
        subprocess.run(["qdel", jobs["deleted"].job_id], check=True, capture_output=True)
        if is_watched:
            session.wait_all_terminated(dependants, PATIENCE)
    wait_until(lambda: all(map(has_left, dependants)), "the dependants to end")
    expected = {"ran.success.done", "ran.failure.failed", "ran.failure.late", "ran.failure.deleted"}
    assert {path.name for path in Path().glob("ran.*")} == expected

    with drmaa2.open_job_session("s") as session:
        for name, (_, reason) in ENDINGS.items():
            info = session.find_job(name).wait_terminated(PATIENCE)
            assert (info.job_state is JobState.DONE, info.termination_reason) == (name == "done", reason)
        infos = session.wait_all_terminated([session.get_job(job.job_id) for job in dependants], PATIENCE)
    assert sorted(info.termination_reason.name for info in infos) == ["DEPENDENCY"] * 4 + ["EXITED"] * 4
    assert {path.name for path in Path().glob("ran.*")} == expected
