"""When a real Slurm says that jobs will start, against when they do."""

from datetime import datetime, timedelta, timezone

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobInfo, JobTemplate, TryLaterException
from tests.clusters.base import wait_until


def test_estimates_follow_running_jobs_and_sick_machines(private_cluster, monkeypatch):
    slurm = private_cluster("slurm-bare")
    monkeypatch.setenv("TZ", "XXX-13")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "1")
    session, monitor = drmaa2.create_job_session(contact="slurm"), drmaa2.open_monitoring_session("slurm")

    def whole(node, **fields):
        return JobTemplate(
            remote_command="sleep", args=[600], min_slots=8, candidate_machines=[node], **fields
        )

    def shown(job, field):
        words = ["env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", "-j", job.job_id, "-O", field]
        return datetime.fromtimestamp(int(slurm.admin(words).stdout), timezone.utc)

    before, told = datetime.now(timezone.utc), monitor.estimate_start(whole("n1"))
    limited, endless = session.run_job(whole("n1", time_limit="1h")), session.run_job(whole("n2"))
    assert before <= told <= limited.wait_started(200).submission_time
    endless.wait_started(200)
    end = shown(limited, "EndTime")
    assert monitor.estimate_start(whole("n1")) == end
    assert monitor.estimate_start(whole("n2")) is None

    start = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=3)
    later = JobTemplate(remote_command="true", candidate_machines=["n3"], start_time=start)
    told, job = monitor.estimate_start(later), session.run_job(later)
    job.wait_terminated(200)
    assert start <= told.replace(microsecond=0) <= job.get_info().dispatch_time

    unplanned, waiting = (session.run_job(whole(node, time_limit="1h")) for node in ("n2", "n1"))
    assert wait_until(lambda: waiting.get_info().expected_start_time, "a forecast", timeout=200) == end
    assert unplanned.get_info().expected_start_time is None
    assert len(monitor.get_all_jobs(JobInfo(job_state="QUEUED"))) == 2

    slurm.admin(["scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=bad fan"])
    with pytest.raises(TryLaterException, match=r"^no healthy machine fits.*n3 \(bad fan\)"):
        monitor.estimate_start(JobTemplate(gpus=1))
    [placement] = drmaa2.rank_contacts(JobTemplate(gpus=1), ["slurm"], timeout=200)
    assert placement.problem.startswith("try later: no healthy machine fits")
    session.terminate_all()


@pytest.mark.parametrize(
    ("fields", "kind", "message"),
    [
        ({"queue_name": "down"}, TryLaterException, "^queue_name: .* closed"),
        ({"queue_name": "short", "time_limit": "6m"}, InvalidArgumentException, "^time_limit: "),
        ({"queue_name": "short", "gpus": 1}, InvalidArgumentException, "^gpus: "),
        ({"min_phys_memory": "17G"}, InvalidArgumentException, "^min_phys_memory: "),
        ({"native_options": {"slurm": ["--nonsense"]}}, InvalidArgumentException, "^native_options: "),
    ],
)
def test_what_a_dry_run_passes_over_or_leaves_vague_is_named(cluster, fields, kind, message):
    cluster("slurm")
    with drmaa2.open_monitoring_session("slurm") as monitor, pytest.raises(kind, match=message):
        monitor.estimate_start(JobTemplate(**fields))
