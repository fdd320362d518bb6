"""Reading squeue and sacct: recordings of 22.05, and the forms of later releases."""

import random

import pytest

from drmaa2py.backend import (
    JobState,
    SlotInfo,
)
from drmaa2py.backend import TerminationReason as Why
from tests.backends.transcripts import load, pick

from .support import (
    accounted,
    cells,
    new_tag,
    queued,
    read,
    tasks,
)

OUTCOMES, STATES, ARRAYS = (load(__file__, name) for name in ("outcomes", "states", "arrays"))
RUNNING = cells(next(record for record in STATES if record.truth == "Running."))[0]


@pytest.mark.parametrize("command", ["squeue", "sacct"])
@pytest.mark.parametrize(
    ("truth", "reason", "status", "signal"),
    [
        ("the job exits 0.", Why.EXITED, 0, None),
        ("exits 3", Why.EXITED, 3, None),
        ("execs a program that does not exist", Why.EXITED, 127, None),
        ("execs a program that dies of SIGSEGV", Why.SIGNALED, None, "SIGSEGV"),
        ("kills itself with SIGKILL", Why.SIGNALED, None, "SIGKILL"),
        ("kills itself with SIGTERM", Why.SIGNALED, None, "SIGTERM"),
        ("output path it may not write", Why.START_FAILURE, None, None),
        ("input file that does not exist", Why.START_FAILURE, None, None),
        ("cancelled while pending", Why.CANCELLED, None, None),
        ("catches SIGTERM and exits 0", Why.CANCELLED, None, None),
    ],
)
def test_outcomes(command, truth, reason, status, signal):
    (report,) = read(pick(OUTCOMES, truth, command))
    assert (report.reason, report.exit_status, report.signal) == (reason, status, signal)
    assert report.state is (JobState.DONE if status == 0 else JobState.FAILED)
    assert (report.started is None) == (truth == "cancelled while pending")


@pytest.mark.parametrize("command", ["squeue", "sacct"])
@pytest.mark.parametrize(
    ("truth", "job_id", "reason"),
    [
        ("sleeps past its one-minute limit", "4", Why.TIME_LIMIT),
        ("Preempted", "18", Why.PREEMPTED),
        ("Their node went down", "15", Why.NODE_FAILURE),
        ("never got to start before its own deadline", "46", Why.DEADLINE),
    ],
)
def test_verdicts(command, truth, job_id, reason):
    (report,) = [r for r in read(pick(OUTCOMES, truth, command)) if r.job_id == job_id]
    assert (report.state, report.reason, report.exit_status) == (JobState.FAILED, reason, None)
    assert report.signal in (None, "SIGTERM")


@pytest.mark.parametrize(("truth", "status"), [("exits 137", 137), ("exits 255", 255), ("status 139", 139)])
def test_squeue_keeps_high_exit_statuses(truth, status):
    (report,) = read(pick(OUTCOMES, truth, "squeue"))
    assert (report.reason, report.exit_status, report.signal) == (Why.EXITED, status, None)


@pytest.mark.parametrize(
    ("truth", "state", "reason"),
    [
        ("Held by its owner", JobState.QUEUED_HELD, None),
        ("Running, after a hold", JobState.RUNNING, None),
        ("Suspended by an administrator", JobState.SUSPENDED, None),
        ("the processes really are stopped", JobState.SUSPENDED, None),
        ("Just requeued", None, None),
        ("Requeued once and waiting", JobState.REQUEUED, None),
        ("Requeued and held.", JobState.REQUEUED_HELD, None),
        ("special-exit flag", JobState.REQUEUED_HELD, None),
        ("Pending again, after having been FAILED", JobState.REQUEUED, None),
        ("Waits behind a 30-minute job", JobState.QUEUED, None),
        ("Its partition is DOWN", JobState.QUEUED, None),
        ("No node of its partition is usable", JobState.QUEUED, None),
        ("Waits for its reservation", JobState.QUEUED, None),
    ],
)
def test_live_states(truth, state, reason):
    report = read(pick(STATES, truth, "squeue"))[0]
    assert (report.state, report.reason, report.exit_status, report.finished) == (state, reason, None, None)


@pytest.mark.parametrize(
    "truth", ["No node has that many CPUs", "The partition has two nodes", "exceeds the 10 minutes"]
)
def test_a_job_beyond_its_partition_is_blocked_and_keeps_its_place(truth):
    report = read(pick(STATES, truth, "squeue"))[0]
    assert (report.state, report.reason, report.blocked) == (JobState.QUEUED, None, True)


def test_an_ended_job_that_still_shows_as_stopped_counts_as_absent():
    (row,) = cells(pick(STATES, "Cancelled a moment after SIGSTOP"))
    assert queued(row) == []
    assert queued({**row, "EndTime": str(int(row["StartTime"]) + 600)})[0].state is JobState.SUSPENDED


def test_a_failed_prerequisite():
    reports = {r.job_id: r for r in read(pick(OUTCOMES, "The parent failed", "squeue"))}
    assert (reports["9"].state, reports["9"].reason) == (JobState.FAILED, Why.DEPENDENCY)
    assert (reports["6"].state, reports["6"].reason) == (JobState.QUEUED, Why.DEPENDENCY)
    assert reports["13"].reason is None


@pytest.mark.parametrize(
    ("changes", "blocked"),
    [
        ({"Reason": "QOSMaxWallDurationPerJobLimit"}, True),
        ({"Reason": "AssocMaxGRESPerJob"}, True),
        ({"Reason": "QOSMinGRES"}, True),
        ({"Reason": "launch failed requeued held"}, True),
        ({"Reason": "QOSMaxCpuPerUserLimit"}, False),
        ({"Reason": "AssocMaxJobsLimit"}, False),
        ({"Reason": "InvalidAccount"}, False),
        ({"Reason": "PartitionTimeLimit", "Partition": "short,batch"}, False),
    ],
)
def test_only_limits_on_the_job_itself_block_it(changes, blocked):
    (report,) = queued({**RUNNING, "State": "PENDING", **changes})
    assert (report.reason, report.blocked) == (None, blocked)


@pytest.mark.parametrize(
    ("state", "code", "reason", "expected"),
    [
        ("FAILED", "137:0", "NonZeroExitCode", (JobState.FAILED, Why.EXITED, 137, None)),
        (
            "FAILED",
            "0:11",
            "RaisedSignal:11(Segmentation fault)",
            (JobState.FAILED, Why.SIGNALED, None, "SIGSEGV"),
        ),
        (
            "FAILED",
            "0:53",
            "RaisedSignal:53(Real-time signal 19)",
            (JobState.FAILED, Why.START_FAILURE, None, None),
        ),
        ("FAILED", "1:0", "JobLaunchFailure", (JobState.FAILED, Why.START_FAILURE, None, None)),
        ("OUT_OF_MEMORY", "0:125", "OutOfMemory", (JobState.FAILED, Why.MEMORY_LIMIT, None, None)),
        ("NODE_FAIL", "1:0", "NodeDown", (JobState.FAILED, Why.NODE_FAILURE, None, None)),
        ("BOOT_FAIL", "", "None", (JobState.FAILED, Why.NODE_FAILURE, None, None)),
        ("CONFIGURING", "0:0", "None", (JobState.QUEUED, None, None, None)),
        ("EXPEDITING", "1:0", "None", (JobState.REQUEUED, None, None, None)),
        ("REQUEUE_HOLD", "0:0", "None", (JobState.REQUEUED_HELD, None, None, None)),
        ("RESV_DEL_HOLD", "0:0", "ReservationDeleted", (JobState.QUEUED_HELD, None, None, None)),
        ("REVOKED", "0:0", "None", (None, None, None, None)),
        ("HIBERNATING", "0:0", "None", (None, None, None, None)),
    ],
)
def test_forms_from_slurms_source(state, code, reason, expected):
    (report,) = queued({**RUNNING, "State": state, "exit_code": code, "Reason": reason})
    assert (report.state, report.reason, report.exit_status, report.signal) == expected
    assert report.sub_state == state


def test_forecasts_are_not_facts():
    (waiting,) = read(pick(STATES, "Waits behind a 30-minute job"))
    assert (waiting.started, waiting.expected_start.timestamp()) == (None, 1798175994)
    (running,) = queued({**RUNNING, "EndTime": "1829710033", "TimeLimit": "365-00:00:00"})
    assert (running.finished, running.time_limit) == (None, None)


def test_an_unreadable_value_is_none_and_an_unreadable_row_spoils_no_other():
    odd = {**RUNNING, "State": "COMPLETED", "EndTime": "soon", "NumCPUs": "2K", "NodeList": "r[1-2]x"}
    (report,) = queued({**RUNNING, "JobArrayID": "7_[?]"}, odd)
    assert (report.state, report.finished) == (JobState.DONE, None)
    assert list(report.machines) == [SlotInfo(machine_name="r1x"), SlotInfo(machine_name="r2x")]


@pytest.mark.parametrize(
    ("truth", "command", "expected"),
    [
        ("Four held tasks, not expanded", "squeue", [[1, 4, 7, 10]]),
        ("Tasks 1 and 4 run; 7 and 10 wait", "squeue", [[7, 10], [4], [1]]),
        ("A single task", "squeue", [[7]]),
        ("All five tasks were cancelled", "sacct", [[1, 2, 3, 4, 5]]),
    ],
)
def test_groups_of_tasks(truth, command, expected):
    assert [tasks(report) for report in read(pick(ARRAYS, truth, command))] == expected


def test_a_list_of_tasks_that_slurm_cut_short_is_not_believed():
    cut, whole = (r for r in ARRAYS if "squares" in r.truth and r.argv[0] == "squeue")
    assert read(cut) == []
    assert tasks(read(whole)[0]) == [number**2 for number in range(1, 30)]


def test_a_heterogeneous_job_is_listed_by_its_parts():
    assert [report.job_id for report in read(pick(STATES, "heterogeneous"))] == ["126+1", "126+0"]


def test_the_tag_is_found_in_a_comment_that_a_site_added_to():
    tag = new_tag()
    assert [r.tag for r in queued({**RUNNING, "Comment": f"site: {tag};x"}, RUNNING)] == [tag, None]


def test_mutated_rows_never_crash_the_parsers():
    chance = random.Random(1)
    rows = [row for record in (*OUTCOMES, *STATES, *ARRAYS) for row in cells(record)]
    junk = ["", "-", "[", "]", ",", "_", ":", "%", ".", "9" * 30, "\n", "²", "\udcff", "[0-9999999999]", ":0"]
    for _ in range(3000):
        row = dict(chance.choice(rows))
        for field in chance.sample(sorted(row), 2):
            at = chance.randint(0, len(row[field]))
            row[field] = row[field][:at] + chance.choice(junk) + row[field][at + chance.randint(0, 2) :]
        for report in (*queued(row), *accounted(row)):
            assert report.state is not JobState.DONE or row["State"].startswith("COMPLETED")
