"""What bjobs says of jobs, and when its silence counts."""

from datetime import timedelta

import pytest

from drmaa2py.backend import DrmCommunicationException, Handle, JobInfo, JobState, SlotInfo
from drmaa2py_backends.lsf import accounting, status
from drmaa2py_backends.lsf.client import read_table
from drmaa2py_backends.lsf.unfit_jobs import note_long_wait

from ..transcripts import load
from .support import (
    NOW,
    TAG,
    answer,
    calls,
    ending,
    ibm,
    ibm_report,
    on,
    recorded,
    report_of,
    rows,
    sample,
    utc,
    volclava,
)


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


def test_one_command_answers_for_tasks_and_unknown_jobs():
    backend = volclava(recorded("requeue", "Task 1 exited 0"))
    reports = backend.query([Handle("51", indices=range(1, 3)), Handle("987654")])
    found = {(r.job_id, r.name, *r.indices[0]): ending(r) for r in reports}
    assert found == {("51", "pair", 1): ("DONE", None, 0), ("51", "pair", 2): ("FAILED", "EXITED", 1)}
    assert calls(backend, "bjobs") == [["-a", "-UF", "51", "987654"]]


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
    for parse, result in ((accounting.read_long, whole), (status.read_json, json)):
        assert len(parse(result, ["51"], NOW)) == 2
        for length in range(len(result.stdout.partition(" RESOURCE")[0].rstrip()) - 100):
            with pytest.raises(DrmCommunicationException):
                parse(result._replace(stdout=result.stdout[:length]), ["51"], NOW)


def test_an_array_cut_between_its_tasks_is_an_outage():
    whole = recorded("requeue", "Task 1 exited 0")
    end = whole.stdout.index("Job <51[1]>")
    for length in range(end - 79, end + 20):
        with pytest.raises(DrmCommunicationException):
            accounting.read_long(whole._replace(stdout=whole.stdout[:length]), ["51"], NOW)


def test_a_job_is_found_by_its_tag():
    record = recorded("requeue", "slots of lsfhost.")
    assert volclava(record).find(TAG) == [Handle("50")]
    assert volclava(record).find(TAG + "1") == []
    named = answer("bjobs -a -l", recorded("live", "Running.").stdout.replace("<ctl>", f"<ctl.{TAG}>"))
    assert on(answer("lsid", "openlava project 2.0, Jan 1 2016\n"), named).find(TAG) == [Handle("1")]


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
        report_of(record._replace(stdout=record.stdout.replace("<PEND>", "<PSUSP>")), asked).expected_start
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
    reports = status.read_json(
        listing._replace(stdout=f"Please wait {{1}}\n{listing.stdout}"), ["7", "8", "9"], NOW
    )
    assert [(r.job_id, r.name, *r.indices[0], r.state.name) for r in reports] == [
        ("8", "a", 3, "RUNNING"),
        ("9", "\udcff", 4, "DONE"),
    ]


@pytest.mark.parametrize("truth", ["field list is IBM", "No such option"])
def test_a_fix_pack_that_lacks_a_field_gets_the_long_form(truth):
    refusal = recorded("outages", truth)._replace(argv=["bjobs", "-a", "-json"])
    backend = ibm(refusal, recorded("live", "Running.")._replace(argv=["bjobs", "-a", "-UF"]))
    for _ in range(2):
        assert [report.state for report in backend.query([Handle("1")])] == [JobState.RUNNING]
    assert [argv[1] for argv in calls(backend, "bjobs")] == ["-json", "-UF", "-UF"]


def test_bjobs_with_many_fields():
    (job,) = status.read_json(answer("bjobs", sample("bjobs-json-hms-33-fields.json")), ["22005"], NOW)
    assert (job.name, job.state, job.exit_status, job.tag) == ("ls -l", JobState.DONE, 0, None)
    assert (job.owner, job.queue, job.submission_machine) == ("user001", "short-dmg", "from-host")
    assert job.machines == [SlotInfo(machine_name="exec-host", slots=2)]
    assert job.submitted == job.started == job.finished == utc(2025, 12, 28, 19, 56)
    assert job.cpu_time == job.wallclock_time == timedelta(seconds=1)
    assert (job.time_limit, round(job.max_memory / 2**20, 3)) == (timedelta(minutes=10), 5.2)


def test_bjobs_with_finished_jobs():
    reports = status.read_json(answer("bjobs", sample("bjobs-json-finished.json")), (), NOW)
    assert [report.state.name for report in reports] == ["FAILED"] * 3 + ["DONE"] * 3
    assert (reports[0].job_id, reports[0].finished) == ("487641", utc(2026, 1, 7, 9, 59))
    assert (reports[-1].job_id, reports[-1].finished) == ("491867", utc(2026, 1, 8, 14, 21))


def test_bjobs_with_pending_jobs():
    reports = [
        status.parse_row(row, NOW) for row in read_table(sample("bjobs-delimiter-pending.txt"), "JOBID")
    ]
    assert [report.job_id for report in reports] == ["173", "174", "175"]
    assert {(r.state, r.queue, r.submission_machine, r.machines, r.wallclock_time) for r in reports} == {
        (JobState.QUEUED, "normal", "ip-10-11-220-188.ec2.internal", None, timedelta())
    }


def test_bjobs_with_no_jobs():
    text = sample("bjobs-none.txt")
    for result in (answer("bjobs", text), answer("bjobs", stderr=text, status=255)):
        assert status.read_json(result, (), NOW) == accounting.read_long(result, (), NOW) == []


@pytest.mark.parametrize(
    ("why", "minutes", "blocked"),
    [
        ("Job's resource requirements not satisfied", 61, True),
        ("Job's resource requirements not satisfied", 59, False),
        ("Job dependency condition not satisfied", 61, False),
    ],
)
def test_a_job_that_has_lacked_resources_for_an_hour_is_blocked(why, minutes, blocked):
    report = ibm_report(STAT="PEND", PEND_REASON=f"{why}: 3 hosts;", SUBMIT_TIME="Jan  1 00:00:00 2026")
    noted = note_long_wait(report, report.submitted + timedelta(minutes=minutes))
    assert (noted.blocked, noted.annotation) == (blocked, why if blocked else f"{why}: 3 hosts")
