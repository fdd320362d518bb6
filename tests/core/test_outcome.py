"""The outcome that each combination of evidence leads to."""

import itertools
from datetime import datetime, timezone

import pytest

from drmaa2py import JobState, JobTemplate, TerminationReason
from drmaa2py._jobs.outcome import Evidence, decide
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.status import Cancel
from drmaa2py.backend import Report

S, R = JobState, TerminationReason
FINAL = (S.DONE, S.FAILED, S.UNDETERMINED)
START = b"start 100 n1\n"
RECORDS = {
    "none": b"",
    "started": START,
    "torn": START + b"exit 0 - - 1",
    "success": START + b"exit 0 - - 101\n",
    "failure": START + b"exit 3 - - 101\n",
    "signal": START + b"Killed\nexit 137 KILL - 101\n",
    "trapped": START + b"exit 0 - TERM 101\n",
    "watchdog": START + b"fail TIME_LIMIT x\nexit 0 - - 101\n",
    "restarted": START + b"exit 0 - - 101\n" + START,
}
REPORTS = [
    None,
    Report(job_id="1", state=S.DONE),
    *(
        Report(job_id="1", state=S.FAILED, reason=reason, exit_status=0)
        for reason in R
        if reason is not R.LOST
    ),
]


def test_a_line_that_a_later_release_adds_to_a_record_is_no_sign_of_a_signal():
    assert parse_record(START + b"Killed\nexit 137 KILL - 101\n").signal == "SIGKILL"
    assert parse_record(START + b"# novelty\nexit 137 KILL - 101\n").signal is None


def test_success_is_never_guessed_and_every_end_has_a_reason():
    cancels = [None, Cancel(200, R.CANCELLED)]
    for report, name, cancel, patient in itertools.product(REPORTS, RECORDS, cancels, [True, False]):
        outcome = decide(
            Evidence(JobTemplate(), report, parse_record(RECORDS[name]), cancel, None, True, patient)
        )
        case = (report, name, cancel, patient, outcome)
        assert outcome or patient, case
        silent = name in ("none", "started", "torn", "restarted")
        vouched = report is not None and report.state is S.DONE
        done = (name == "success" and (report is None or vouched)) or (
            silent and vouched and not (cancel or patient)
        )
        assert bool(outcome and outcome.state is S.DONE) == done, case
        lost = silent and report is None and not (cancel or patient)
        assert bool(outcome and outcome.state is S.UNDETERMINED) == lost, case


@pytest.mark.parametrize("reason", [R.MEMORY_LIMIT, R.NODE_FAILURE, R.PREEMPTED, R.TIME_LIMIT, R.CANCELLED])
def test_the_schedulers_reason_beats_a_clean_exit(reason):
    report = Report(job_id="1", state=S.FAILED, reason=reason)
    outcome = decide(
        Evidence(JobTemplate(), report, parse_record(RECORDS["success"]), None, None, True, True)
    )
    assert (outcome.state, outcome.reason, outcome.exit_status) == (S.FAILED, reason, 0)


def test_the_first_start_is_the_dispatch_time():
    record = parse_record(
        b"start 100,5 n1\nexit 0 - TERM 101\nstart 200 n2\n0m0.1s 0m0s\n1m2,5s 0m0.5s\nexit 3 - - 201\n"
    )
    assert (record.attempt, record.machine, record.status, record.caught) == (2, "n2", 3, None)
    assert record.first_started == datetime.fromtimestamp(100.5, timezone.utc)
    assert record.cpu_time.total_seconds() == 63
