"""Reading what a real pool printed."""

from datetime import timedelta

import pytest

from drmaa2py.backend import DrmCommunicationException, Gpu, Handle, JobState, Target
from drmaa2py.backend import TerminationReason as Reason
from drmaa2py_backends.htcondor import status
from drmaa2py_backends.htcondor.client import TAG, parse_ads

from .support import MACHINE, SETTINGS, backend, recorded


def ad(truth, **changes):
    [only] = parse_ads(recorded(truth))
    return {name: value for name, value in (only | changes).items() if value is not None}


def altered(record, old, new):
    assert old in record.stdout
    return record._replace(stdout=record.stdout.replace(old, new))


def by_task(reports):
    return {task: report.state for report in reports for run in report.indices for task in run}


@pytest.mark.parametrize(
    ("truth", "state"),
    [
        ("submitted on hold", JobState.QUEUED_HELD),
        ("running", JobState.RUNNING),
        ("suspended", JobState.SUSPENDED),
        ("removed, and its processes still run", None),
    ],
)
def test_a_live_job_has_its_state(truth, state):
    report = status.live_report(ad(truth))
    assert (report.state, report.blocked, report.indices, report.name) == (state, False, (), "test")
    assert (report.started is None) == (state is JobState.QUEUED_HELD)
    assert report.tag and report.submitted


def test_the_words_of_a_hold_arrive_as_they_were_typed():
    assert status.live_report(ad("held by hand")).annotation.startswith("für <dich> & mich")


@pytest.mark.parametrize(
    ("truth", "ending"),
    [
        ("exited 3", (Reason.EXITED, 3, None)),
        ("killed by SIGSEGV", (Reason.SIGNALED, None, "SIGSEGV")),
        ("removed while it was held", (Reason.CANCELLED, None, None)),
        ("removed while it ran", (Reason.CANCELLED, None, None)),
        ("removed after its eviction", (Reason.PREEMPTED, None, None)),
        ("removed from the hold, since its script is missing", (Reason.START_FAILURE, None, None)),
        ("removed from the hold, since it ran too long", (Reason.TIME_LIMIT, None, None)),
        ("removed from the hold, since it used too much memory", (Reason.MEMORY_LIMIT, None, None)),
    ],
)
def test_a_failure_has_its_true_reason(truth, ending):
    report = status.final_report(ad(truth))
    assert (report.state, report.reason, report.exit_status, report.signal) == (JobState.FAILED, *ending)
    assert report.ended_waiting == (truth == "removed while it was held")


def test_a_success_has_what_it_was_granted():
    report = status.final_report(ad("exited 0 with 2 CPUs, 200 MiB and 90 s"))
    assert (report.state, report.slots, report.time_limit) == (JobState.DONE, 2, timedelta(seconds=90))
    assert report.memory == 256 * 1024  # The machine rounds it up.
    assert [each.machine_name for each in report.machines] == ["localhost"]
    assert report.submitted <= report.started <= report.finished


@pytest.mark.parametrize(
    "truth",
    [
        "held, since its script is missing",
        "held, since it ran too long",
        "held, since it used too much memory",
        "evicted, and idle again",
    ],
)
def test_a_job_whose_run_is_over_is_removed_only_if_it_is_ours(truth):
    assert status.live_report(ad(truth)).sub_state == status.TO_REMOVE
    assert status.live_report(ad(truth, **{TAG: None})).state in (JobState.QUEUED_HELD, JobState.QUEUED)


def test_a_job_that_was_released_from_a_limit_keeps_that_reason():
    last_hold = {"LastHoldReasonCode": 21, "LastHoldReason": "memory usage exceeded request_memory"}
    assert status.final_report(ad("removed after its eviction", **last_hold)).reason is Reason.MEMORY_LIMIT


def test_an_evicted_job_that_may_run_again_waits():
    report = status.live_report(ad("evicted, and idle again", **{status.START_COUNTER: None}))
    assert report.state is JobState.QUEUED


# No site's policy was captured: these words are written into a real ad.
@pytest.mark.parametrize(
    ("code", "words", "reason"),
    [
        (34, "Job has gone over cgroup memory limit of 128 megabytes.", Reason.MEMORY_LIMIT),
        (34, "Job has exceeded request_disk.", Reason.DISK_LIMIT),
        (26, "Job exceeded its maximum wall time", Reason.TIME_LIMIT),
        (26, "Job failed to complete in 72 hrs", Reason.TIME_LIMIT),
        (26, "Put on hold due to memory usage 4123456.", Reason.MEMORY_LIMIT),
        (26, "The expression 'JobStatus == 1 && RequestMemory > 64000' evaluated to TRUE", None),
        (12, "Transfer output files failure", Reason.EXITED),
        (26, "Held for maintenance of the disks", None),
        (26, "Over its memory or run time", None),
        (1, "memory limit exceeded, says its owner", None),
        (13, "reading from file /jobs/a.permit: (errno 2) No such file or directory", None),
    ],
)
def test_a_hold_is_an_end_only_for_a_known_cause(code, words, reason):
    held = ad("held, since it ran too long", HoldReasonCode=code, HoldReason=words)
    assert (status.live_report(held).sub_state == status.TO_REMOVE) == bool(reason)
    removed = ad(
        "removed from the hold, since it ran too long", LastHoldReasonCode=code, LastHoldReason=words
    )
    assert status.final_report(removed).reason is (reason or Reason.CANCELLED)


def test_tasks_that_do_not_exist_yet_are_reported():
    listed = parse_ads(recorded("of 6 throttled tasks two run, and task 3 was cancelled"))
    states = ["RUNNING", "RUNNING", "QUEUED", "FAILED", "QUEUED", "QUEUED"]
    assert by_task(status.reports(listed)) == {task: JobState[name] for task, name in enumerate(states)}
    paused = parse_ads(recorded("a throttled array of 3, submitted on hold"))
    assert by_task(status.reports(paused)) == dict.fromkeys(range(3), JobState.QUEUED_HELD)


@pytest.mark.parametrize("share", [0, 0.5, 0.98])
def test_only_a_whole_answer_counts(share):
    assert backend(recorded("no job matches")).query([]) == []
    whole = recorded("running")
    with pytest.raises(DrmCommunicationException, match="condor_q"):
        backend(whole._replace(stdout=whole.stdout[: int(len(whole.stdout) * share)])).query([])


def test_commands_do_not_grow_with_jobs():
    pool = backend(recorded("running"), recorded("exited 3"))
    handles = [Handle(str(number), tag=f"t{number}") for number in range(1, 1001)]
    pool.query(handles)
    pool.history([Target(handle) for handle in handles])
    assert [argv[0] for argv in pool.host.calls] == ["condor_q", "condor_config_val", "condor_history"]


def test_a_machine_is_described():
    [machine] = backend().machines(None)
    assert (machine.name, machine.available, machine.total_slots, machine.free_slots) == (
        "localhost",
        True,
        64,
        64,
    )
    assert (machine.phys_memory, machine.machine_os.name) == (64 * 2**20, "LINUX")
    assert machine.gpus == [Gpu(type="NVIDIA A100-SXM4-40GB", memory="40536M", compute_capability="8.0")] * 2
    [drained] = backend(machines=altered(MACHINE, "Unclaimed", "Drained")).machines(None)
    assert (drained.available, drained.free_slots) == (False, 0)


def test_a_folder_is_shared_if_the_machines_or_the_option_say_so():
    elsewhere = altered(MACHINE, 'Domain"><s>localhost', 'Domain"><s>other')
    empty = MACHINE._replace(stdout=recorded("no job matches").stdout)
    pools = [backend(), backend(machines=elsewhere, shared_folder="true")]
    pools += [backend(machines=elsewhere), backend(machines=empty), backend(shared_folder="false")]
    assert [pool.describe().transfers_files for pool in pools] == [False, False, True, True, True]


def test_the_commands_alone_are_no_scheduler():
    host = backend(SETTINGS._replace(argv=["condor_submit"])).host
    without = backend(
        SETTINGS._replace(argv=["condor_submit"]), settings=altered(SETTINGS, " SCHEDD ", " ")
    ).host
    assert [type(backend()).detect(each) for each in (host, without)] == [True, False]
