"""Events and ends, in the long form of bhist and bjobs."""

from datetime import timedelta

import pytest

from drmaa2py.backend import DrmCommunicationException, Handle, JobState, SlotInfo, Target, TerminationReason
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.client import IDS, read_table

from .support import HOST, NOW, TAG, calls, ending, ibm_report, recorded, report_of, sample, utc, volclava

SOON_AFTER_THE_REQUEUE = utc(2026, 12, 25, 9, 21, 30)


@pytest.mark.parametrize("command", ["bjobs", "bhist"])
@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("the job exits 0", ("DONE", None, 0)),
        ("the job exits 3", ("FAILED", "EXITED", 3)),
        ("exits 139 by itself", ("FAILED", "EXITED", 139)),
        ("dies of SIGSEGV", ("FAILED", "EXITED", 139)),  # only the script's own record can tell these apart
        ("does not exist", ("FAILED", "EXITED", 127)),
        ("overruns a 1 minute run limit", ("FAILED", "TIME_LIMIT", 140)),
        ("while pending; never ran", ("FAILED", "CANCELLED", None)),
        ("Exit 5.", ("FAILED", "EXITED", 5)),
    ],
)
def test_both_commands_tell_these_endings(command, truth, expected):
    assert ending(report_of(recorded("endings", truth, command))) == expected


@pytest.mark.parametrize(
    ("truth", "status"),
    [
        ("by its owner while running", 130),
        ("ignores INT and TERM", "SIGKILL"),
        ("and exits 0", None),
        ("twice", 130),
    ],
)
def test_bhist_tells_a_kill(truth, status):
    assert ending(report_of(recorded("endings", truth, "bhist"))) == ("FAILED", "CANCELLED", status)


def test_bhist_at_a_run_limit():
    (job,) = accounting.parse_long(sample("bhist-l-runlimit.txt"), NOW)
    assert (job.job_id, job.owner, job.queue, job.submission_machine) == ("2211", "test", "normal", HOST)
    assert (job.state, job.reason, job.exit_status) == (JobState.FAILED, TerminationReason.TIME_LIMIT, 140)
    assert (job.started, job.finished) == (utc(2026, 1, 21, 22, 12, 59), utc(2026, 1, 21, 22, 15))
    assert (job.time_limit, job.wallclock_time) == (timedelta(minutes=2), timedelta(seconds=121))
    assert (job.cpu_time, job.max_memory) == (timedelta(seconds=0.2), 9 * 1024)
    assert job.machines == [SlotInfo(machine_name=HOST, slots=1)]


def test_bhist_spells_ids_as_we_do():
    targets = [IDS.parse(row["JOBID"]) for row in read_table(sample("bhist-summary.txt"), "JOBID")]
    assert [(target.handle.job_id, target.indices) for target in targets] == [
        *[("2211", None), ("2212", None)],
        *[("2226", (index,)) for index in (3, 4, 5)],
    ]


def test_bjobs_tells_a_memory_limit():
    report = report_of(recorded("requeue", "1.3 GB", "bjobs"))
    assert (report.reason, report.max_memory) == (TerminationReason.MEMORY_LIMIT, 1313 * 1024)
    assert report.cpu_time == timedelta(seconds=6.5)


def test_a_moment_of_exit_during_a_requeue_does_not_end_the_job():
    assert report_of(recorded("requeue", "moment of EXIT", "bjobs")).unconfirmed
    history = recorded("requeue", "moment of EXIT", "bhist")
    assert ending(report_of(history, SOON_AFTER_THE_REQUEUE)) == ("REQUEUED", None, None)
    assert report_of(history, SOON_AFTER_THE_REQUEUE + timedelta(hours=1)).state is JobState.FAILED


def test_history_reports_the_last_attempt():
    waiting = report_of(recorded("requeue", "Requeued into hold"))
    assert (waiting.state, waiting.started, waiting.exit_status) == (JobState.REQUEUED, None, None)
    again = report_of(recorded("requeue", "Running again"))
    assert (again.state, again.started) == (JobState.RUNNING, utc(2026, 12, 25, 9, 21, 33))
    killed = report_of(recorded("requeue", "and killed"), SOON_AFTER_THE_REQUEUE)
    assert (killed.reason, killed.wallclock_time) == (TerminationReason.CANCELLED, timedelta(seconds=2))


def test_a_line_may_be_wrapped_anywhere():
    record = recorded("requeue", "and killed")
    text = record.stdout.replace("\n" + " " * 21, "")
    for width in range(40, 80):
        lines = [
            (f"\n{' ' * 21}").join(line[at : at + width] for at in range(0, len(line), width))
            for line in text.split("\n")
        ]
        assert accounting.parse_long("\n".join(lines), NOW) == [report_of(record)]


def test_a_command_is_not_taken_for_fields():
    record = recorded("live", "Running.")
    odd = record.stdout.replace("<sleep 600>", f"<x>, Status <DONE>, Queue <other>, {TAG} \udcff\r\x1c>")
    assert accounting.parse_long(odd, NOW) == [report_of(record)]


def test_an_array_of_one_that_stands_for_a_plain_job_is_reported_as_that():
    report = report_of(recorded("requeue", "array of one task"))
    assert (report.job_id, report.indices, report.name, report.state) == ("421", (), "sh", JobState.DONE)


@pytest.mark.parametrize("command", ["bjobs", "bhist"])
def test_a_report_says_whose_job_it_is(command):
    record = recorded("sites", "sbatchd was restarted", command)
    report = report_of(record, utc(2027, 1, 1))
    assert (report.tag, report.owner, report.submitted) == (TAG, "drmaa2test", utc(2026, 12, 31, 20, 26, 26))
    rewritten = record.stdout.replace(TAG, "lab7").replace(
        "</dev/null>", f"</dev/null>, Error File </j/{TAG}.log>"
    )
    assert report_of(record._replace(stdout=rewritten)).tag == TAG
    assert ibm_report(STAT="RUN", JOB_DESCRIPTION="lab7", ERROR_FILE=f"/j/{TAG}.log").tag == TAG


def test_an_exit_with_no_code_signal_or_reason_is_left_to_the_exit_record():
    backend = volclava(*(recorded("sites", "sbatchd was restarted", name) for name in ("bjobs", "bhist")))
    ours = Handle("2", tag=TAG)
    assert backend.query([ours]) == backend.history([Target(ours)]) == []
    assert [report.state for report in backend.query([Handle("2")])] == [JobState.FAILED]


def test_the_status_that_stands_for_a_lost_one_gives_way_to_the_exit_record():
    record = recorded("sites", "sbatchd was restarted", "bjobs")
    exits = [
        record._replace(stdout=record.stdout.replace(": Exited", f": Exited with exit code {n}."))
        for n in (255, 3)
    ]
    assert [report_of(each).only_if_unstarted for each in exits] == [True, False]


def test_a_job_that_starts_after_a_pre_exec_command_has_run():
    record = recorded("sites", "sbatchd was restarted", "bhist")
    assert "Dispatched to" in record.stdout
    report = report_of(
        record._replace(stdout=record.stdout.replace("Dispatched to", "The batch job command is started on"))
    )
    assert (report.reason, report.ended_waiting) == (TerminationReason.EXITED, False)


def test_a_report_has_the_memory_and_whether_the_job_ended_in_the_queue():
    ran = report_of(recorded("requeue", "under a limit of 1 GB", "bjobs"))
    waited = report_of(recorded("endings", "while pending", "bjobs"))
    assert [(each.memory, each.ended_waiting) for each in (ran, waited)] == [(2**20, False), (None, True)]


def test_on_ibms_lsf_too_a_job_runs_only_once_it_has_a_home():
    row = {"STAT": "RUN", "JOB_DESCRIPTION": TAG, "EXEC_HOST": "a", "MEMLIMIT": "2 G"}
    starting, running = ibm_report(**row), ibm_report(**row, EXEC_HOME="/home/me")
    assert (starting.state, running.state, running.memory) == (None, JobState.RUNNING, 2**21)


def test_older_event_files_are_read_only_for_jobs_that_the_newest_lacks():
    backend = volclava(recorded("endings", "over 1000 jobs"), recorded("endings", "all event files"))
    assert [ending(report) for report in backend.history([Target(Handle("10"))])] == [("FAILED", "EXITED", 3)]
    assert calls(backend, "bhist") == [["-l", "10"], ["-n", "0", "-l", "10"]]
    backend = volclava(recorded("endings", "Exit 5.", "bhist"))
    assert len(backend.history([Target(Handle("3"), (4,))])) == 1
    assert calls(backend, "bhist") == [["-l", "3[4]"]]
    with pytest.raises(DrmCommunicationException, match="LIM is down"):
        volclava(recorded("outages", "LIM are down", "bhist")).history([Target(Handle("109"))])


@pytest.mark.parametrize(
    ("keyword", "reason"),
    [
        *[("OWNER", "CANCELLED"), ("FORCE_ADMIN", "CANCELLED"), ("RUNLIMIT", "TIME_LIMIT")],
        *[("MEMLIMIT", "MEMORY_LIMIT"), ("DEADLINE", "DEADLINE"), ("PREEMPT", "PREEMPTED")],
        *[("ZOMBIE", "NODE_FAILURE"), ("CWD_NOTEXIST", "START_FAILURE"), ("ORPHAN_SYSTEM", "DEPENDENCY")],
        *[("RC", "PREEMPTED"), ("PROCESSLIMIT", "CANCELLED"), ("RMS", "NODE_FAILURE")],
        *[("EXTERNAL_SIGNAL", "EXITED"), ("NEW", "EXITED")],
    ],
)
def test_ibms_termination_reasons(keyword, reason):
    report = ibm_report(STAT="EXIT", EXIT_CODE="130", EXIT_REASON=f"TERM_{keyword}: some words")
    assert (ending(report), report.annotation) == (("FAILED", reason, 130), f"TERM_{keyword}: some words")


def test_slow_bhist_is_asked_only_where_a_kill_or_a_requeue_is_possible():
    ours = {"STAT": "EXIT", "JOB_DESCRIPTION": TAG}
    assert ibm_report(**ours, EXIT_CODE="130").unconfirmed
    assert ibm_report(STAT="EXIT", EXIT_CODE="3").unconfirmed
    assert not ibm_report(**ours, EXIT_CODE="3").unconfirmed
    assert not ibm_report(**ours, EXIT_CODE="130", EXIT_REASON="TERM_OWNER: killed").unconfirmed
    assert not ibm_report(STAT="DONE").unconfirmed


def test_ibm_names_a_requeue():
    report = ibm_report(STAT="EXIT", EXIT_REASON="TERM_REQUEUE_OWNER: requeued", FINISH_TIME="Dec 25 12:00 L")
    assert ending(report) == ("REQUEUED", None, None)
