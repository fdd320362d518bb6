"""Reading qstat. What is expected comes from each record's `truth`."""

import random
from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import Drmaa2Exception, DrmCommunicationException, SlotInfo
from drmaa2py_backends.pbs import client, cluster, reservations, status

from ..transcripts import load, pick
from .support import NOW, SITES, STATES, TAG, altered, sample_as_listing

QUERIES = load(__file__, "query")
ESTIMATES = load(__file__, "estimates")
UNLESS_IT_RAN = "FAILED CANCELLED if unstarted"


def read(text, now=NOW, has_history=True):
    return status.parse_reports(client.parse_jobs(text), now, has_history=has_history)


def words(report):
    parts = (report.state and report.state.name, report.reason and report.reason.name)
    marks = ["blocked"] * report.blocked + ["if unstarted"] * report.only_if_unstarted
    return " ".join(
        str(part) for part in (*parts, report.exit_status, report.signal, *marks) if part is not None
    )


def by_index(reports):
    return {index: words(report) for report in reports for run in report.indices for index in run}


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("The job exited 0.", "DONE EXITED 0"),
        ("The job exited 3.", "FAILED EXITED 3"),
        ("called exit 137 itself", "FAILED EXITED 137"),
        ("killed itself with SIGKILL", "FAILED SIGNALED SIGKILL"),
        ("killed at its walltime", "FAILED TIME_LIMIT"),
        ("running on 4 CPUs", "RUNNING"),
        ("exited 0 on TERM", "FAILED CANCELLED 0"),
        ("held by its owner, and another", "QUEUED_HELD"),
        ("only waits for a prerequisite", "QUEUED"),
        ("held by its owner and waits", "QUEUED_HELD"),
        ("withdrawn with qalter", "FAILED CANCELLED"),
        ("deleted while held", "FAILED CANCELLED"),
        ("dropped unrun", "FAILED DEPENDENCY"),
        ("waits for its start time", "QUEUED"),
        ("The job asks for 99 CPUs", "QUEUED blocked"),
        ("has suspended the job", "SUSPENDED"),
        ("requeued after one run", "REQUEUED"),
        ("requeued and then held", "REQUEUED_HELD"),
        ("requeued and then deleted", "FAILED CANCELLED"),
        ("The job could not be started 21 times", "REQUEUED_HELD blocked"),
        ("machine is offline", "QUEUED"),
        ("waits while the only machine is down", "QUEUED"),
        ("machine of the job went down", "FAILED NODE_FAILURE"),
    ],
)
def test_a_job(truth, expected):
    record = pick(STATES, truth)
    (report,) = read(record.stdout)
    assert (report.job_id, report.indices, words(report)) == (record.argv[-1], (), expected)


@pytest.mark.parametrize(
    ("truth", "expected"),
    [
        ("Array 1-3 asks for 99", dict.fromkeys((1, 2, 3), "QUEUED blocked")),
        ("deleted before any subjob ran", dict.fromkeys((1, 2, 3), "FAILED CANCELLED")),
        ("subjob 1 could not be started", {1: "REQUEUED_HELD blocked", 2: "QUEUED_HELD blocked"}),
        (
            "History on. Array",
            {1: "DONE EXITED 0", 3: "FAILED EXITED 3", 5: "RUNNING", 7: "QUEUED", 9: "QUEUED"},
        ),
        (
            "held while 5 runs",
            {1: "DONE EXITED 0", 3: "FAILED EXITED 3", 5: "RUNNING", 7: "QUEUED_HELD", 9: "QUEUED_HELD"},
        ),
        ("subjob 1 was deleted", {1: "FAILED CANCELLED", 2: "QUEUED_HELD"}),
        ("deleted singly", dict.fromkeys((1, 2), "FAILED CANCELLED")),
        ("Array 1-2 was dropped", dict.fromkeys((1, 2), "FAILED DEPENDENCY")),
        ("after 1 had exited 0", {1: UNLESS_IT_RAN, 2: "FAILED CANCELLED SIGTERM", 3: UNLESS_IT_RAN}),
        ("Array 1-2 is over", {1: "FAILED EXITED 1", 2: "DONE EXITED 0"}),
        # In these two, the other subjobs show the array's exit status, 1, which none of them had.
        ("History off. Array", {5: "RUNNING", 7: "QUEUED", 9: "QUEUED"}),
        (
            "deleted while 5 ran",
            {**dict.fromkeys((1, 3, 7, 9), UNLESS_IT_RAN), 5: "FAILED CANCELLED SIGTERM"},
        ),
    ],
)
def test_a_subjob_is_never_judged_by_its_array(truth, expected):
    record = pick([*STATES, *SITES], truth)
    reports = read(record.stdout, has_history="History off" not in truth)
    assert by_index(reports) == expected
    assert {report.job_id for report in reports} == {record.argv[-1]}


def test_a_queued_subjob_does_not_take_its_arrays_start_time():
    group = next(r for r in read(pick(STATES, "History on. Array").stdout) if words(r) == "QUEUED")
    assert (group.started, group.annotation) == (None, None)


def test_the_start_that_a_backfilling_site_expects():
    (running,) = read(pick(ESTIMATES, "The job fills").stdout)
    waiting = pick(ESTIMATES, "is next").stdout
    assert [report.expected_start for report in read(waiting)] == [running.started + timedelta(minutes=10)]
    assert [report.expected_start for report in read(waiting, NOW + timedelta(hours=1))] == [None]
    assert [report.expected_start for report in read(pick(ESTIMATES, "held since").stdout)] == [None]


def test_an_arrays_estimate_is_only_for_its_next_subjob():
    (running,) = read(pick(ESTIMATES, "The job fills").stdout)
    reports = read(pick(ESTIMATES, "Array 1-3").stdout)
    starts = [(index, report.expected_start) for report in reports for run in report.indices for index in run]
    assert starts == [(1, running.started + timedelta(minutes=15)), (2, None), (3, None)]


def test_details():
    (ended,) = read(pick(STATES, "The job exited 0.").stdout)
    assert (ended.name, ended.tag, ended.owner, ended.queue) == ("ok", TAG, "hpcuser", "workq")
    assert ended.submission_machine == "pbshost"
    (running,) = read(pick(STATES, "running on 4 CPUs").stdout)
    assert (running.slots, running.machines) == (4, [SlotInfo(machine_name="pbshost", slots=4)])
    assert (running.tag, running.finished) == (None, None)
    (late,) = read(pick(STATES, "killed at its walltime").stdout)
    assert late.wallclock_time > late.time_limit == timedelta(seconds=2)
    assert "walltime" in late.annotation


def test_a_poll_of_several_jobs():
    array, held, ended = read(pick(QUERIES, "The recommended poll").stdout)
    assert (array.job_id, by_index([array])) == ("1174[].pbshost", {1: "QUEUED_HELD", 2: "QUEUED_HELD"})
    assert (words(held), words(ended)) == ("QUEUED_HELD", "FAILED EXITED 3")
    submitted = datetime(2026, 12, 25, 5, 1, 12, tzinfo=timezone.utc)
    assert (ended.submitted, ended.started) == (submitted, submitted)
    assert ended.finished == submitted + timedelta(seconds=1)


def test_a_job_that_ends_in_the_queue_says_so():
    ends = ("requeued and then deleted", "deleted while held", "exited 0 on TERM", "The job exited 3.")
    assert [read(pick(STATES, truth).stdout)[0].ended_waiting for truth in ends] == [True, True, False, False]


def test_the_released_client_and_folded_lines():
    assert [words(r) for r in read(pick(QUERIES, "release with -E").stdout)] == ["FAILED DEPENDENCY"]
    wide, folded = (read(r.stdout) for r in QUERIES if r.truth == "Running for the second time.")
    assert wide == folded
    assert [words(report) for report in wide] == ["RUNNING"]


def test_odd_text_in_a_value_makes_no_other_job():
    odd = [r for r in QUERIES if "T_ variables" in r.truth or "look like another record" in r.truth]
    assert [[words(report) for report in read(r.stdout)] for r in odd] == [["QUEUED_HELD"]] * 3


def test_a_job_that_can_never_run_for_now_is_blocked_and_says_why():
    (report,) = read(pick(SITES, "waits for a licence").stdout)
    assert words(report) == "QUEUED blocked"
    assert "Insufficient amount of server resource: licence" in report.annotation


def test_a_subjob_that_was_deleted_before_its_array_began_needs_no_array():
    assert by_index(read(pick(SITES, "One subjob is asked for").stdout)) == {1: "FAILED CANCELLED"}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (-27, "FAILED MEMORY_LIMIT"),
        (-28, "FAILED TIME_LIMIT"),
        (-1, "FAILED START_FAILURE"),
        (-99, "FAILED START_FAILURE"),
        (271, "FAILED TIME_LIMIT SIGTERM"),  # as before 22.05
    ],
)
def test_other_codes_in_the_place_of_the_walltime_one(code, expected):
    record = altered(pick(STATES, "killed at its walltime"), "Exit_status = -29", f"Exit_status = {code}")
    assert [words(report) for report in read(record.stdout)] == [expected]


def test_what_is_unknown_or_unreadable_spoils_nothing_else():
    strange = altered(pick(STATES, "running on 4 CPUs"), "job_state = R", "job_state = Z")
    broken = altered(pick(STATES, "The job exited 3."), "Exit_status = 3", "Exit_status = \udcff")
    timeless = altered(pick(STATES, "The job exited 0."), " Dec ", " Dez ")
    first, second = read(f"Welcome 2026\n{strange.stdout}{broken.stdout}{timeless.stdout}Goodbye\n")
    assert (first.state, first.sub_state) == (None, "Z")
    assert (words(second), second.started) == ("DONE EXITED 0", None)


def test_half_an_answer_raises():
    text = pick(STATES, "History on. Array").stdout
    for end in (text.index("Exit_status = 3"), text.index("[3]"), len(text) - 1):
        with pytest.raises(DrmCommunicationException, match="ends in the middle"):
            read(text[:end])


def test_pbs_professional():
    late, held = read(sample_as_listing("pbs/pbspro-2022-qstat-x-f.json", "Jobs", "Job Id"))
    assert (words(late), words(held)) == ("FAILED TIME_LIMIT", "QUEUED_HELD")
    assert late.job_id == "6617175.aurora-pbs-0001.hostmgmt.cm.aurora.alcf.anl.gov"
    assert (late.owner, late.queue, late.slots, late.max_memory) == ("user1", "tiny", 8320, 151384560)
    assert [machine.slots for machine in late.machines] == [208] * 40
    assert late.cpu_time == timedelta(hours=45682, minutes=59, seconds=56)
    assert late.wallclock_time == timedelta(hours=6, minutes=1, seconds=24)
    assert late.finished == datetime(2025, 7, 23, 21, 37, 59, tzinfo=timezone.utc)


def read_as_everything(text):
    read(text)
    reservations.parse_reservations(text)
    queues, vnodes = cluster.parse_queues(text), cluster.parse_vnodes(text)
    cluster.queue_infos(queues, vnodes, None, cluster.GpuResources())
    cluster.machines(vnodes, queues, cluster.GpuResources())
    client.parse_server(text)


def test_damaged_answers_raise_only_our_own_errors():
    chance = random.Random(1)
    pieces = ["", "\n", "\n\n", " = ", "[", "]", "-", ":0", "9" * 30, "\0", "\udcff", "\u0663", "*", "@", ","]
    texts = [record.stdout for record in (*STATES, *load(__file__, "reservations")) if record.stdout]
    refused = 0
    for text in chance.choices(texts, k=1500):
        for _ in range(8):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(6) :]
        try:
            read_as_everything(text)
        except Drmaa2Exception:
            refused += 1
    assert 0 < refused < 1500
