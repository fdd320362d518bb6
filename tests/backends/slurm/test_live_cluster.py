"""Monitoring, reservations and outages on a real Slurm."""

import platform
from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import (
    Booking,
    DeniedByDrmsException,
    DrmCommunicationException,
    Gpu,
    InvalidArgumentException,
    JobInfo,
    JobState,
    OperatingSystem,
    OutcomeUnknown,
    SlotInfo,
    Target,
    TerminationReason,
    TryLaterException,
    parse_processor,
)
from tests.clusters.base import wait_until

from .support import new_tag


def booking(slurm, name, slots, **fields):
    end = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(hours=1)
    defaults = {"start": None, "end": end, "users": [slurm.cluster.user], "machines": None}
    return Booking(name=name, min_slots=slots, max_slots=slots, **{**defaults, **fields})


def test_machines_are_as_configured(slurm):
    n2, n3 = slurm.backend.machines(["n2", "n3", "nope"])
    assert (n2.features, n2.queues, n2.gpus) == (["fast", "big"], ["batch", "short"], [])
    assert (n3.features, n3.queues, n3.gpus) == ([], ["batch", "gpu"], [Gpu(type="fake")] * 2)
    assert (n3.sockets, n3.cores_per_socket, n3.total_slots, n3.phys_memory) == (1, 8, 8, 16000 * 1024)
    assert (n3.machine_os, str(n3.machine_os_version)) == (OperatingSystem.LINUX, platform.release())
    assert (n3.machine_arch, n3.available) == (parse_processor(platform.machine()), True)


def test_queues_are_as_configured(slurm):
    queues = {queue.name: queue for queue in slurm.backend.queues(None)}
    assert {name: (queue.available, queue.is_default, queue.machines) for name, queue in queues.items()} == {
        "batch": (True, True, ["n1", "n2", "n3"]),
        "short": (True, False, ["n1", "n2"]),
        "gpu": (True, False, ["n3"]),
        "hidden": (True, False, ["n1"]),
        "down": (False, False, ["n1"]),
    }
    assert (queues["short"].max_wallclock_time, queues["gpu"].total_gpus) == (timedelta(minutes=5), 2)
    assert slurm.backend.queues(["nope"]) == []


def test_filters_go_to_squeue(slurm):
    mine = slurm.submit(template={"queue_name": "hidden"}, hold=True).job_id
    other = slurm.cluster.admin(["sbatch", "--parsable", "--hold", "--wrap=true"]).stdout.strip()

    def listed(**fields):
        return {report.job_id for report in slurm.backend.jobs(JobInfo(**fields))} & {mine, other}

    try:
        assert listed() == listed(job_state="QUEUED_HELD") == {mine, other}
        assert listed(queue_name="hidden") == listed(job_id=mine, job_owner=slurm.cluster.user) == {mine}
        assert listed(job_id=other, job_owner=slurm.cluster.administrator) == {other}
        for nothing in ({"job_id": "60000000"}, {"job_id": "x"}, {"job_owner": "nope"}, {"queue_name": "no"}):
            assert listed(**nothing) == set()
    finally:
        slurm.cluster.admin(["scancel", other])


def test_drained_and_lost_nodes(own_slurm):
    slurm = own_slurm(settings={"MinJobAge": 300})
    script = "scontrol update JobId=$SLURM_JOB_ID Requeue=0; echo; sleep 600"
    lost = slurm.submit(script, {"candidate_machines": ["n3"], "min_slots": 3})
    wait_until(lambda: slurm.output(lost), "the job to start")
    slurm.cluster.admin(["scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=disk | State=IDLE, [x]"])
    (n1,), (batch,) = slurm.backend.machines(["n1"]), slurm.backend.queues(["batch"])
    assert (n1.available, n1.state, n1.reason) == (False, "IDLE+DRAIN", "disk | State=IDLE, [x]")
    assert (batch.total_slots, batch.free_slots, batch.running_jobs, batch.queued_jobs) == (24, 13, 1, 0)

    # The node may come back, so a job that needs it is not blocked.
    for template in ({"nodes": 2, "min_slots": 2, "queue_name": "short"}, {"queue_name": "hidden"}):
        patient = slurm.submit(template=template)
        report = wait_until(lambda h=patient: [r for r in slurm.reports(h) if r.annotation], "a reason")[0]
        assert (report.state, report.blocked) == (JobState.QUEUED, False), report.annotation

    slurm.cluster.stop_daemon("slurmd-n3", crash=True)
    slurm.cluster.admin(["scontrol", "update", "NodeName=n3", "State=DOWN", "Reason=lost"])
    assert slurm.wait(lost).reason is TerminationReason.NODE_FAILURE


def test_an_ordinary_user_is_told_what_to_ask_for(slurm):
    if slurm.cluster.user_is_admin:
        pytest.skip("the tests run as the cluster's administrator")
    with pytest.raises(DeniedByDrmsException, match=r"ask an administrator.*AdminLevel=Operator"):
        slurm.backend.reserve(booking(slurm, "denied", 1))


def test_an_operator_reserves_runs_and_gives_back(own_slurm):
    slurm = own_slurm("slurm")
    slurm.cluster.grant_reservations(slurm.cluster.user, True)
    backend = slurm.backend

    def granted(*arguments, **fields):
        name = backend.reserve(booking(slurm, *arguments, **fields))
        return next(info for info in backend.reservations() if info.reservation_id == name)

    first = granted("first", 5, machines=["n3"])
    assert (first.reserved_slots, first.users_acl) == (5, [slurm.cluster.user])
    assert first.reserved_machines == [SlotInfo(machine_name="n3", slots=5)]
    spread = granted("spread", 11, machines=["n2", "n3"])
    assert (spread.reserved_slots, [held.machine_name for held in spread.reserved_machines]) == (
        11,
        ["n2", "n3"],
    )

    def shares():
        return [[held.slots for held in info.reserved_machines] for info in backend.reservations()]

    wait_until(lambda: shares() == [[5], [8, 3]], "Slurm to list the cores")
    start = first.reserved_end_time + timedelta(minutes=5)
    later = granted("later", 12, start=start, end=start + timedelta(seconds=90))
    assert (later.reserved_start_time, later.reserved_end_time) == (start, start + timedelta(seconds=90))
    assert later.reserved_slots == 12
    for fields in ({"machines": ["n2", "n3"]}, {"queue": "gpu"}, {"users": ["nope"]}):
        with pytest.raises(InvalidArgumentException):
            granted("refused", 1, **fields)

    inside = slurm.submit("sleep 600", {"reservation_id": "first"})
    assert slurm.wait(inside, JobState.RUNNING).machines[0].machine_name == "n3"
    with pytest.raises(TryLaterException):
        backend.unreserve("first")
    assert slurm.wait(inside).reason is TerminationReason.CANCELLED
    backend.unreserve("first")
    backend.unreserve("first")
    assert {info.reservation_id for info in backend.reservations()} == {"spread", "later"}


def test_a_frozen_controller_makes_the_job_after_all(own_slurm):
    slurm = own_slurm(settings={"MessageTimeout": 2})
    tag = new_tag()
    slurm.cluster.freeze("slurmctld")
    with pytest.raises(OutcomeUnknown, match="timed out"):
        slurm.submit(tag=tag, hold=True)
    slurm.cluster.thaw("slurmctld")
    (handle,) = wait_until(lambda: slurm.backend.find(tag), "the job to appear")
    slurm.cluster.stop_daemon("slurmctld", crash=True)
    with pytest.raises(DrmCommunicationException, match="Unable to contact"):
        slurm.backend.query([handle])
    with pytest.raises(DrmCommunicationException, match="Unable to contact") as refusal:
        slurm.submit()
    assert not isinstance(refusal.value, OutcomeUnknown)


def test_a_cap_on_submitted_jobs_means_try_later(own_slurm):
    slurm = own_slurm("slurm", settings={"AccountingStorageEnforce": "limits"})
    limits = ["MaxSubmitJobs=2", "MaxWall=10"]
    slurm.cluster.admin(["sacctmgr", "--immediate", "modify", "account", "lab", "set", *limits])
    show = ["scontrol", "show", "assoc_mgr", "flags=assoc"]
    wait_until(lambda: "MaxSubmitJobs=2" in slurm.cluster.admin(show).stdout, "the cap")
    stuck = slurm.submit(time_limit=3600)
    report = wait_until(lambda: [r for r in slurm.reports(stuck) if r.blocked], "a reason")[0]
    assert "AssocMaxWallDurationPerJobLimit" in report.annotation
    handles = [stuck, slurm.submit(hold=True)]
    with pytest.raises(TryLaterException, match="MaxSubmitJob"):
        slurm.submit(hold=True)
    slurm.cluster.stop_daemon("slurmdbd", crash=True)
    assert len(slurm.backend.query(handles)) == 2
    with pytest.raises(DrmCommunicationException, match="database"):
        slurm.backend.history([Target(handles[0])])
