"""What a real cell says of a job that is not submitted."""

from datetime import datetime, timezone

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobInfo, JobTemplate

from ...clusters.base import wait_until
from ...clusters.sge import SHARE

INSISTS_ON_A_JOB = f"""#!/bin/bash
jsv_on_start() {{ :; }}
jsv_on_verify() {{ jsv_set_param w e; jsv_correct checked; }}
. {SHARE}/util/resources/jsv/jsv_include.sh
jsv_main
"""


def test_the_start_is_now_while_there_is_room_and_nothing_is_submitted(private_cluster):
    cell = private_cluster("sge")
    wide = JobTemplate(
        remote_command="sleep", args=["300"], min_slots=8, queue_name="short.q", time_limit=250
    )
    with (
        drmaa2.open_monitoring_session("sge") as monitor,
        drmaa2.create_job_session(contact="sge") as session,
    ):
        before = datetime.now(timezone.utc)
        assert before <= monitor.estimate_start(wide) <= datetime.now(timezone.utc)
        assert monitor.estimate_start(wide.replace(native_options={"sge": ["-w", "n", "-l", "mem_free=1K"]}))
        for too_large in (wide.replace(min_slots=9), wide.replace(time_limit=9999)):
            with pytest.raises(InvalidArgumentException, match="no suitable queues"):
                monitor.estimate_start(too_large)
        with pytest.raises(InvalidArgumentException, match="queue"):
            monitor.estimate_start(wide.replace(queue_name="absent"))

        job = session.run_job(wide)
        job.wait_started(120)
        assert monitor.estimate_start(wide) is None
        elsewhere = wide.replace(queue_name="all.q")
        assert monitor.estimate_start(elsewhere)

        cell.admin(["tee", "jsv"], input=INSISTS_ON_A_JOB)
        cell.admin(["chmod", "755", "jsv"])
        assert (
            monitor.estimate_start(elsewhere.replace(native_options={"sge": ["-jsv", f"{cell.folder}/jsv"]}))
            is None
        )
        assert [listed.job_id for listed in monitor.get_all_jobs(JobInfo())] == [job.job_id]

        cell.admin(["qconf", "-mattr", "queue", "load_thresholds", "mem_free=900T", "all.q"])
        wait_until(lambda: "<state>a" in cell.admin(["qstat", "-f", "-xml"]).stdout, "the load alarm")
        assert monitor.estimate_start(elsewhere) is None
        job.terminate()
