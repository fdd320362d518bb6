"""The answers of bjobs and bhist, and control calls."""

from datetime import timedelta

import pytest
from attrs import evolve

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    InvalidStateException,
    JobInfo,
    JobState,
    OutcomeUnknown,
    SlotInfo,
    Target,
    TerminationReason,
)
from drmaa2py_backends.lsf import events, jobs
from drmaa2py_backends.lsf.times import parse_past

from ..transcripts import load
from .support import NOW, TAG, answer, calls, ibm, on, recorded, rows, utc, volclava

SOON_AFTER_THE_REQUEUE = utc(2026, 12, 25, 9, 21, 30)


def report_of(record, now=NOW):
    (report,) = events.parse_long(record.stdout, now)
    return report


def ending(report):
    return report.state.name, report.reason and report.reason.name, report.signal or report.exit_status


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


@pytest.mark.parametrize(
    ("truth", "state", "annotation"),
    [
        ("Held, never started", "QUEUED_HELD", "The job was suspended by the user while pending: 1 host"),
        ("Running.", "RUNNING", None),
        ("Suspended by its owner", "SUSPENDED", "The job was suspended by user"),
        ("Begin tomorrow", "QUEUED", "The job has a specified start time: 1 host"),
        ("never be satisfied", "QUEUED", "Dependency condition invalid or never satisfied: 1 host"),
    ],
)
def test_live_states(truth, state, annotation):
    report = report_of(recorded("live", truth))
    assert (report.state.name, report.annotation, report.reason, report.finished) == (
        state,
        annotation,
        None,
        None,
    )


@pytest.mark.parametrize("truth", ["slots of lsfhost.", "wrapped"])
def test_all_that_is_known_of_a_running_job(truth):
    report = report_of(recorded("requeue", truth))
    assert (report.job_id, report.name, report.owner, report.tag) == ("50", "again", "hpcuser", TAG)
    assert (report.queue, report.submission_machine, report.slots) == ("normal", "lsfhost", 2)
    assert report.machines == [SlotInfo(machine_name="lsfhost", slots=2)]
    assert (report.submitted, report.started) == (utc(2026, 12, 25, 9, 21, 24), utc(2026, 12, 25, 9, 21, 26))


def test_a_line_may_be_wrapped_anywhere():
    record = recorded("requeue", "and killed")
    text = record.stdout.replace("\n" + " " * 21, "")
    for width in range(40, 80):
        lines = [
            (f"\n{' ' * 21}").join(line[at : at + width] for at in range(0, len(line), width))
            for line in text.split("\n")
        ]
        assert events.parse_long("\n".join(lines), NOW) == [report_of(record)]


def test_a_command_is_not_taken_for_fields():
    record = recorded("live", "Running.")
    odd = record.stdout.replace("<sleep 600>", f"<x>, Status <DONE>, Queue <other>, {TAG} \udcff\r\x1c>")
    assert events.parse_long(odd, NOW) == [report_of(record)]


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("Dec 31 23:59:58", utc(2027, 1, 1, 0, 0, 5), utc(2026, 12, 31, 23, 59, 58)),
        ("Jan  1 00:00:03", utc(2026, 12, 31, 23, 59, 58), utc(2027, 1, 1, 0, 0, 3)),  # the clocks differ
        ("Feb 29 10:00", utc(2029, 1, 5), utc(2028, 2, 29, 10)),
        ("Jan  7 09:59 L", NOW, utc(2026, 1, 7, 9, 59)),
        ("Feb 21 00:02 2019", NOW, utc(2019, 2, 21, 0, 2)),
        ("Apr 12 18:20:55 2026", NOW, utc(2026, 4, 12, 18, 20, 55)),
        ("Feb 30 10:00", NOW, None),
        ("soon", NOW, None),
    ],
)
def test_times_get_the_right_year(text, now, expected):
    assert parse_past(text, now) == expected


def test_one_command_answers_for_tasks_and_unknown_jobs():
    backend = volclava(recorded("requeue", "Task 1 exited 0"))
    reports = backend.query([Handle("51", indices=range(1, 3)), Handle("987654")])
    found = {(r.job_id, r.name, *r.indices[0]): ending(r) for r in reports}
    assert found == {("51", "pair", 1): ("DONE", None, 0), ("51", "pair", 2): ("FAILED", "EXITED", 1)}
    assert calls(backend, "bjobs") == [["-a", "-UF", "51", "987654"]]


def test_an_array_of_one_that_stands_for_a_plain_job_is_reported_as_that():
    report = report_of(recorded("requeue", "array of one task"))
    assert (report.job_id, report.indices, report.name, report.state) == ("421", (), "sh", JobState.DONE)


def test_absence_needs_lsfs_own_word():
    assert volclava(recorded("requeue", "No such job")).query([Handle("987654")]) == []
    with pytest.raises(DrmCommunicationException):
        volclava(recorded("requeue", "No such job")).query([Handle("987654"), Handle("50")])


OUTAGES = [r for r in load(__file__, "outages") if r.argv[0] == "bjobs" and r.status != 99][:-2]


@pytest.mark.parametrize("site", [volclava, ibm])
@pytest.mark.parametrize("record", [*OUTAGES, answer("bjobs"), answer("bjobs", status=-11)])
def test_an_outage_is_never_taken_for_no_jobs(site, record):
    for ask in (lambda b: b.query([Handle("109")]), lambda b: b.find(TAG), lambda b: b.jobs(JobInfo())):
        with pytest.raises(DrmCommunicationException):
            ask(site(record))


def test_no_jobs_is_no_outage():
    assert ibm(recorded("outages", "has no jobs")).find(TAG) == []
    assert volclava(recorded("requeue", "has no jobs")).find(TAG) == []
    assert volclava(recorded("requeue", "No such queue")).jobs(JobInfo(queue_name="nosuch")) == []


def test_half_an_answer_is_an_outage():
    whole = recorded("requeue", "Task 1 exited 0")
    json = rows(*({"JOBID": "51", "JOBINDEX": index, "STAT": "RUN"} for index in "12"))
    for parse, result in ((jobs.parse_long, whole), (jobs.parse_json, json)):
        assert len(parse(result, ["51"], NOW)) == 2
        for length in range(len(result.stdout.partition(" RESOURCE")[0].rstrip()) - 100):
            with pytest.raises(DrmCommunicationException):
                parse(evolve(result, stdout=result.stdout[:length]), ["51"], NOW)


def test_an_array_cut_between_its_tasks_is_an_outage():
    whole = recorded("requeue", "Task 1 exited 0")
    end = whole.stdout.index("Job <51[1]>")
    for length in range(end - 79, end + 20):
        with pytest.raises(DrmCommunicationException):
            jobs.parse_long(evolve(whole, stdout=whole.stdout[:length]), ["51"], NOW)


def test_a_hung_question_leaves_no_outcome_open(monkeypatch):
    def hang(*_, **__):
        raise OutcomeUnknown("lsid gave no answer")

    backend = volclava()
    monkeypatch.setattr(backend.host, "run", hang)
    with pytest.raises(DrmCommunicationException, match="lsid gave no answer") as caught:
        backend.describe()
    assert not isinstance(caught.value, OutcomeUnknown)


def test_a_job_is_found_by_its_tag():
    record = recorded("requeue", "slots of lsfhost.")
    assert volclava(record).find(TAG) == [Handle("50")]
    assert volclava(record).find(TAG + "1") == []
    named = answer("bjobs -a -l", recorded("live", "Running.").stdout.replace("<ctl>", f"<ctl.{TAG}>"))
    assert on(answer("lsid", "openlava project 2.0, Jan 1 2016\n"), named).find(TAG) == [Handle("1")]


@pytest.mark.parametrize("command", ["bjobs", "bhist"])
def test_a_report_says_whose_job_it_is(command):
    record = recorded("sites", "sbatchd was restarted", command)
    report = report_of(record, utc(2027, 1, 1))
    assert (report.tag, report.owner, report.submitted) == (TAG, "drmaa2test", utc(2026, 12, 31, 20, 26, 26))
    rewritten = record.stdout.replace(TAG, "lab7").replace(
        "</dev/null>", f"</dev/null>, Error File </j/{TAG}.log>"
    )
    assert report_of(evolve(record, stdout=rewritten)).tag == TAG
    assert ibm_report(STAT="RUN", JOB_DESCRIPTION="lab7", ERROR_FILE=f"/j/{TAG}.log").tag == TAG


def test_an_exit_with_no_code_signal_or_reason_is_left_to_the_exit_record():
    backend = volclava(*(recorded("sites", "sbatchd was restarted", name) for name in ("bjobs", "bhist")))
    ours = Handle("2", tag=TAG)
    assert backend.query([ours]) == backend.history([Target(ours)]) == []
    assert [report.state for report in backend.query([Handle("2")])] == [JobState.FAILED]


@pytest.mark.parametrize(
    ("truth", "state", "words"),
    [
        ("pre-exec command failed", JobState.QUEUED, "pre-exec command exited with non-zero status"),
        ("cannot be written", JobState.QUEUED, "Unable to determine job's home"),
        ("Held by LSF itself", JobState.QUEUED_HELD, "after many failures to start it"),
    ],
)
def test_a_job_that_fails_to_start_again_and_again_is_blocked(truth, state, words):
    report = report_of(recorded("sites", truth))
    assert (report.state, report.blocked, report.reason) == (state, True, None)
    assert words in report.annotation


def test_ordinary_waits_are_not_blocked():
    assert not any(report_of(recorded("live", truth)).blocked for truth in ("Held, never", "Begin tomorrow"))


def test_a_job_does_not_run_before_its_pre_exec_command_has_passed():
    assert report_of(recorded("sites", "pre-exec command runs")).state is None
    assert report_of(recorded("sites", "Running its script")).state is JobState.RUNNING


def test_older_event_files_are_read_only_for_jobs_that_the_newest_lacks():
    backend = volclava(recorded("endings", "over 1000 jobs"), recorded("endings", "all event files"))
    assert [ending(report) for report in backend.history([Target(Handle("10"))])] == [("FAILED", "EXITED", 3)]
    assert calls(backend, "bhist") == [["-l", "10"], ["-n", "0", "-l", "10"]]
    backend = volclava(recorded("endings", "Exit 5.", "bhist"))
    assert len(backend.history([Target(Handle("3"), (4,))])) == 1
    assert calls(backend, "bhist") == [["-l", "3[4]"]]
    with pytest.raises(DrmCommunicationException, match="LIM is down"):
        volclava(recorded("outages", "LIM are down", "bhist")).history([Target(Handle("109"))])


def ibm_report(now=NOW, **row):
    (report,) = jobs.parse_json(rows({"JOBID": "9", "JOBINDEX": "0", **row}), ["9"], now)
    return report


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


@pytest.mark.parametrize(("stat", "state"), [("WAIT", "QUEUED"), ("PROV", "QUEUED"), ("SSUSP", "SUSPENDED")])
def test_ibms_other_states(stat, state):
    assert ibm_report(STAT=stat).state.name == state


@pytest.mark.parametrize("stat", ["UNKWN", "ZOMBI", "NEWER"])
def test_a_state_that_says_nothing_keeps_the_job_live(stat):
    report = ibm_report(STAT=stat, FINISH_TIME="Dec 25 13:00 E", EXEC_HOST="4*a:b:b")
    assert (report.state, report.sub_state, report.finished) == (None, stat, None)
    assert report.machines == [SlotInfo(machine_name="a", slots=4), SlotInfo(machine_name="b", slots=2)]


def test_the_start_that_a_backfilling_site_expects():
    record, asked = recorded("estimates", "reserves slots"), utc(2026, 12, 25, 15, 14, 10)
    report = report_of(record, asked)
    assert (report.state, report.started, report.machines) == (JobState.QUEUED, None, None)
    # volclava counts the running job's time only now and then.
    assert abs(report.expected_start - utc(2026, 12, 25, 15, 23, 59)) < timedelta(seconds=15)
    assert report_of(record, asked + timedelta(hours=1)).expected_start is None
    assert (
        report_of(evolve(record, stdout=record.stdout.replace("<PEND>", "<PSUSP>")), asked).expected_start
        is None
    )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"ESTIMATED_START_TIME": "Dec 25 13:00"}, utc(2026, 12, 25, 13)),
        ({"ESTIMATED_START_TIME": "Jan  2 08:00"}, utc(2027, 1, 2, 8)),
        (
            {"ESTIMATED_START_TIME": "Dec 25 13:00", "ESTIMATED_SIM_START_TIME": "Dec 25 14:00"},
            utc(2026, 12, 25, 14),
        ),
        ({"ESTIMATED_START_TIME": "Dec 25 11:00"}, None),
        ({"ESTIMATED_START_TIME": "Dec 25 13:00", "STAT": "PSUSP"}, None),
        ({"ESTIMATED_START_TIME": "", "ESTIMATED_SIM_START_TIME": "-"}, None),
    ],
)
def test_ibms_estimates(row, expected):
    assert ibm_report(**{"STAT": "PEND", **row}).expected_start == expected


@pytest.mark.parametrize(("setting", "asked"), [("Y", True), ("N", False)])
def test_the_estimators_field_is_asked_for_only_where_it_runs(tmp_path, setting, asked):
    (tmp_path / "lsf.conf").write_text(f"LSB_ENABLE_ESTIMATION={setting}\n")
    backend = ibm(rows({"JOBID": "9", "STAT": "PEND"}), environment={"LSF_ENVDIR": str(tmp_path)})
    backend.query([Handle("9")])
    (argv,) = calls(backend, "bjobs")
    assert ("estimated_sim_start_time" in argv[3].split()) is asked


def test_a_dependency_that_lsf_has_given_up_blocks_a_job_and_does_not_end_it():
    why = "Dependency condition invalid or never satisfied"
    report = ibm_report(STAT="PEND", PEND_REASON=f"{why};", JOB_DESCRIPTION=TAG)
    assert (report.blocked, report.annotation, report.reason) == (True, why, None)


def test_a_bad_row_spoils_no_other():
    listing = rows(
        {"JOBID": "8", "JOBINDEX": "3", "STAT": "RUN", "JOB_NAME": "a[3]"},
        {"JOBID": "what", "STAT": "RUN"},
        {
            "JOBID": "9[4]",
            "STAT": "DONE",
            "JOB_NAME": "\udcff",
            "FINISH_TIME": "?",
            "CPU_USED": "000:00:-2.00",
        },
        {"JOBID": "7", "ERROR": "Job <7> is not found"},
    )
    reports = jobs.parse_json(
        evolve(listing, stdout=f"Please wait {{1}}\n{listing.stdout}"), ["7", "8", "9"], NOW
    )
    assert [(r.job_id, r.name, *r.indices[0], r.state.name) for r in reports] == [
        ("8", "a", 3, "RUNNING"),
        ("9", "\udcff", 4, "DONE"),
    ]


@pytest.mark.parametrize("truth", ["field list is IBM", "No such option"])
def test_a_fix_pack_that_lacks_a_field_gets_the_long_form(truth):
    refusal = evolve(recorded("outages", truth), argv=["bjobs", "-a", "-json"])
    backend = ibm(refusal, evolve(recorded("live", "Running."), argv=["bjobs", "-a", "-UF"]))
    for _ in range(2):
        assert [report.state for report in backend.query([Handle("1")])] == [JobState.RUNNING]
    assert [argv[1] for argv in calls(backend, "bjobs")] == ["-json", "-UF", "-UF"]


@pytest.mark.parametrize("action", Action)
def test_nothing_that_means_every_job_reaches_a_command(action):
    backend = volclava()
    backend.control(action, [])
    backend.control(action, [Target(Handle("5"), ())])
    for target in [
        *(Target(Handle(text)) for text in ("0", "00", "", "-u", "1 0")),
        Target(Handle("5"), (0,)),
    ]:
        with pytest.raises(InvalidArgumentException):
            backend.control(action, [Target(Handle("4")), target])
    assert backend.query([]) == backend.history([]) == []
    assert backend.host.calls == []


def test_ids_from_outside():
    backend = volclava()
    assert backend.parse_id(backend.task_id("12", 3)) == Target(Handle("12"), (3,))
    assert [backend.parse_id(text) for text in ("0", "12[0]", "12.3", "١٢", "12\n")] == [None] * 5


@pytest.mark.parametrize(
    "truth", ["Kill.", "job has ended.", "No such job", "between two unknown", "Every element"]
)
def test_to_terminate_what_has_ended_is_no_error(truth):
    backend = volclava(recorded("control", truth, "bkill"))
    backend.control(Action.TERMINATE, [Target(Handle("1")), Target(Handle("3"), (7, 1, 2, 3))])
    assert calls(backend, "bkill") == [["1", "3[1-3]", "3[7]"]]


def test_volclava_kills_an_array_task_by_task():
    for site, words in ((volclava, ["3[1-4]", "1"]), (ibm, ["3", "1"])):
        backend = site(recorded("control", "Kill."))
        backend.control(Action.TERMINATE, [Target(Handle("3", indices=range(1, 5))), Target(Handle("1"))])
        assert calls(backend, "bkill") == [words]


def test_an_operation_in_progress_is_accepted():
    backend = volclava(recorded("control", "Release the array"))
    backend.control(Action.RELEASE, [Target(Handle("3"))])
    assert calls(backend, "bresume") == [["3"]]


@pytest.mark.parametrize(
    ("action", "record", "kind"),
    [
        (Action.TERMINATE, recorded("control", "belongs to", "bkill"), DeniedByDrmsException),
        (Action.TERMINATE, recorded("control", "Not a job id"), InvalidArgumentException),
        (Action.TERMINATE, recorded("outages", "LIM is up", "bkill"), DrmCommunicationException),
        (Action.TERMINATE, recorded("outages", "LIM are down", "bkill"), DrmCommunicationException),
        (Action.TERMINATE, answer("bkill", status=255), OutcomeUnknown),
        (Action.SUSPEND, recorded("control", "has ended", "bstop"), InvalidStateException),
        (Action.RESUME, recorded("control", "No such job", "bresume"), InvalidStateException),
        (
            Action.RESUME,
            answer("bresume", "", "Job <1> : Job has not started yet\n", 255),
            InvalidStateException,
        ),
    ],
)
def test_failed_control_calls_are_sorted(action, record, kind):
    with pytest.raises(kind) as caught:
        volclava(record).control(action, [Target(Handle("1"))])
    assert type(caught.value) is kind


def test_a_hold_that_came_too_late_is_undone():
    stop, resume = recorded("control", "Suspend a running"), recorded("control", "Resume.")
    backend = volclava(stop, resume, recorded("live", "Suspended by its owner"))
    with pytest.raises(InvalidStateException, match="job 1 started before it could be held"):
        backend.control(Action.HOLD, [Target(Handle("1"))])
    assert calls(backend, "bresume") == [["1"]]
    backend = volclava(stop, recorded("live", "Held, never started"))
    backend.control(Action.HOLD, [Target(Handle("1"))])
    assert calls(backend, "bresume") == []
