"""Slurm as computing centres set it up: private data, filters, failing nodes, preemption and federations."""

from datetime import timedelta

import pytest

import drmaa2py as drmaa2
from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    InvalidArgumentException,
    JobState,
    Target,
    TerminationReason,
)
from drmaa2py.testing._lab import outcome, sh
from tests.clusters.base import wait_until

from .support import Driver, new_tag

PATIENCE = 200


@pytest.fixture
def strict(cluster, tmp_path):
    driver = Driver(cluster("slurm-strict"), tmp_path)
    yield driver
    driver.close()


def ordinary(slurm):
    if slurm.cluster.user_is_admin:
        pytest.skip("the tests run as the cluster's administrator")
    return slurm


def open_session():
    return drmaa2.create_job_session(contact="slurm", settings=drmaa2.Settings(poll_interval=1))


def test_private_nodes_skip_the_checks_that_need_them(strict):
    slurm = ordinary(strict)
    template = {"min_slots": 2, "candidate_machines": ["n2", "n3"], "excluded_machines": ["n3"]}
    assert slurm.run("echo $SLURMD_NODENAME", template, time_limit=60)[1] == "n2\n"
    with pytest.raises(InvalidArgumentException, match=r"^time_limit: "):
        slurm.submit(template={"queue_name": "short"}, time_limit=600)
    with pytest.raises(DeniedByDrmsException, match="nodes only to administrators"):
        slurm.backend.machines(None)
    (short,) = slurm.backend.queues(["short"])
    assert (short.machines, short.total_slots, short.free_slots) == (["n1", "n2"], 32, None)


def test_private_partitions_stop_no_job(own_slurm):
    slurm = ordinary(own_slurm(settings={"PrivateData": "nodes,partitions", "MinJobAge": 300}))
    template = {"min_slots": 2, "candidate_machines": ["n2", "n3"]}
    assert slurm.run("echo $SLURMD_NODENAME", template, time_limit=60)[1] in ("n2\n", "n3\n")
    with pytest.raises(DeniedByDrmsException, match="partitions only to administrators"):
        slurm.backend.queues(None)
    with drmaa2.open_monitoring_session("slurm") as session:
        assert session.estimate_start(sh("true", min_slots=2, time_limit="1m")) is not None


def test_a_job_keeps_its_place_while_an_administrator_lowers_a_limit(own_slurm):
    admin = own_slurm().cluster.admin
    change = ["scontrol", "update", "PartitionName=short"]
    admin([*change, "State=DOWN"])
    with open_session() as session:
        jobs = [
            session.run_job(sh("true", queue_name="short", **fields))
            for fields in ({"time_limit": "4m"}, {"nodes": 2, "min_slots": 2})
        ]
        admin([*change, "MaxTime=1", "MaxNodes=1", "State=UP"])
        for job, reason in zip(jobs, ("PartitionTimeLimit", "PartitionNodeLimit"), strict=True):
            wait_until(lambda j=job, r=reason: r in (j.get_info().annotation or ""), reason)
        admin([*change, "MaxTime=5", "MaxNodes=UNLIMITED"])
        assert [outcome(job.wait_terminated(PATIENCE)) for job in jobs] == ["DONE", "DONE"]


def test_what_a_filter_says_as_it_accepts_a_job_is_kept(strict):
    handle = strict.submit(time_limit=30 * 86400, hold=True)
    assert handle.notice == "The time limit was cut to 7 days"
    assert strict.reports(handle)[0].time_limit == timedelta(days=7)
    assert strict.submit(hold=True).notice == ""


def test_a_job_is_found_by_its_output_path_where_a_filter_replaces_comments(own_slurm, tmp_path):
    slurm, tag = own_slurm(submit_filter='job.comment = "project=lab"'), new_tag()
    handle = slurm.submit(tag=tag, messages=str(tmp_path / f"{tag}.log"), hold=True)
    slurm.submit(hold=True)
    assert slurm.backend.find(tag) == [handle]


def test_the_template_beats_the_sites_variables(slurm, monkeypatch):
    defaults = {"SBATCH_GRES": "gpu:1", "SBATCH_EXCLUSIVE": "exclusive", "SBATCH_CONSTRAINT": "big"}
    for name, value in {**defaults, "SBATCH_GPUS": "1", "SLURM_EXPORT_ENV": "NONE"}.items():
        monkeypatch.setenv(name, value)
    script = "export OWN=own; srun /bin/sh -c 'echo \"$OWN [$CUDA_VISIBLE_DEVICES]\"'"
    report, output = slurm.run(script, {"gpus": 0, "exclusive": False, "features": []})
    assert (report.slots, output) == (1, "own []\n")
    assert slurm.run(script, {"gpus": 2, "exclusive": False, "features": []})[1] == "own [0,1]\n"
    monkeypatch.delenv("SBATCH_GPUS")
    assert slurm.run(script, {"exclusive": False, "features": []})[1] in ("own [0]\n", "own [1]\n")


@pytest.mark.slow
def test_a_job_is_followed_to_a_sibling_cluster(own_slurm):
    slurm = own_slurm("slurm-federated")
    slurm.cluster.admin(["scontrol", "update", "NodeName=n[1-3]", "State=DRAIN", "Reason=full"])
    short, long = slurm.submit("echo $SLURM_CLUSTER_NAME; exit 3"), slurm.submit("exec sleep 600")
    assert (slurm.wait(short).exit_status, slurm.output(short)) == (3, "sibling\n")
    assert wait_until(lambda: slurm.backend.history([Target(short)]), "accounting")[0].exit_status == 3
    slurm.wait(long, JobState.RUNNING)
    slurm.control(Action.TERMINATE, long)
    assert slurm.wait(long).reason is TerminationReason.CANCELLED
    with open_session() as session:
        assert outcome(session.run_job(sh("true")).wait_terminated(100)) == "DONE"
