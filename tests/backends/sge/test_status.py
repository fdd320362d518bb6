"""Reading qstat, on what Son of Grid Engine 8.1.9 printed and on other versions' forms."""

from datetime import timedelta

import pytest

from drmaa2py.backend import DrmCommunicationException, SlotInfo
from drmaa2py.backend import JobState as S
from drmaa2py.backend import TerminationReason as R
from drmaa2py_backends.sge import accounting, status

from ..transcripts import load
from .support import edited, recorded, sample, states, utc


@pytest.mark.parametrize(
    ("truth", "state"),
    [
        ("pending with a user hold", S.QUEUED_HELD),
        ("The job is running.", S.RUNNING),
        ("its start time is missing", S.RUNNING),
        ("user hold but keeps running", S.RUNNING),
        ("The job is suspended", S.SUSPENDED),
        ("its queue was suspended", S.SUSPENDED),
        ("requeued and waits", S.REQUEUED),
        ("requeued and held", S.REQUEUED_HELD),
        ("in its second run", S.RUNNING),
        ("second run is suspended", S.SUSPENDED),
    ],
)
def test_live_states(truth, state):
    [report] = status.parse_listing(recorded("control", truth, "qstat"))
    assert (report.job_id, report.state, report.reason, report.owner) == ("42", state, None, "hpcuser")


def test_an_unknown_state_says_nothing():
    [report] = status.parse_listing(edited(recorded("control", "The job is running."), ">r<", ">Y<"))
    assert (report.state, report.sub_state) == (None, "Y")


def test_tasks_come_in_groups():
    running = status.parse_listing(recorded("array", "7 and 10 wait for -tc 2"))
    assert states(running) == {1: S.RUNNING, 4: S.RUNNING, 7: S.QUEUED, 10: S.QUEUED}
    held = status.parse_listing(recorded("array", "Held tasks"))
    assert states(held) == dict.fromkeys([1, 2, 6, 7, 8, 10, 11, 13, 15, 17, 19, 20], S.QUEUED_HELD)


def test_a_full_listing_gives_the_queue():
    running, held = status.parse_listing(recorded("environment", 'holds "-f"'))
    assert (running.queue, running.machines) == ("all.q", (SlotInfo(machine_name="vm", slots=1),))
    assert (held.state, held.queue) == (S.QUEUED_HELD, None)


def test_a_job_in_error_has_the_schedulers_words():
    failed = status.parse_listing(recorded("terminal", "Five jobs that could not be started"))
    failed[0].tag = "ours"
    status.add_details(failed, status.parse_details(recorded("terminal", "The job never ran: the working")))
    assert [(r.reason, r.blocked) for r in failed] == [(R.START_FAILURE, False), *[(None, True)] * 4]
    assert failed[0].annotation.endswith("can't chdir to /home/hpcuser/missing: No such file or directory")


def test_a_wait_for_another_job_is_no_hold():
    _, waiting = status.parse_listing(recorded("dependency", "after_100 keeps waiting"))
    assert waiting.state is S.QUEUED


@pytest.mark.parametrize("name", ["a\x1bb", "a\udcffb", "a&b"])
def test_a_name_that_is_not_xml_spoils_nothing(name):
    listing = recorded("terminal", "Five jobs that could not be started")
    names = [report.name for report in status.parse_listing(edited(listing, "noout", name))]
    assert names == ["nowd", "a\ufffdb", "noin", "nobin", "noshell"]


def test_a_bad_row_or_time_spoils_nothing_else():
    listing = recorded("terminal", "Five jobs that could not be started")
    reports = status.parse_listing(edited(edited(listing, ">38<", "><"), "2026-12-25", "2026-13-45"))
    assert [(r.job_id, r.submitted) for r in reports] == [(n, None) for n in ("37", "39", "40", "41")]


def test_misspelled_and_raw_characters():
    reports = status.parse_listing(recorded("quoting", "Six held jobs"))
    assert next(report.name for report in reports if report.job_id == "73") == "a<&>\"'b"
    assert status.parse_details(recorded("quoting", "ESC byte"))[0].job_id == "141"


def test_half_an_answer_is_never_an_empty_one():
    for parse, record in [
        (status.parse_listing, recorded("array", "7 and 10 wait for -tc 2")),
        (status.parse_details, recorded("terminal", "The job never ran: the working")),
    ]:
        for length in range(0, len(record.stdout.rstrip()), 7):
            with pytest.raises(DrmCommunicationException):
                parse(record._replace(stdout=record.stdout[:length]))


def test_banners_around_xml_are_ignored():
    record = recorded("control", "The job is running.")
    assert len(status.parse_listing(record._replace(stdout=f"Welcome <3\n{record.stdout}Bye >\n"))) == 1


def test_an_outage_is_never_an_absence():
    listing, details = [r for r in load(__file__, "outage") if r.argv[0] == "qstat"]
    for parse, record in [(status.parse_listing, listing), (status.parse_details, details)]:
        with pytest.raises(DrmCommunicationException, match="Connection refused"):
            parse(record)
    assert status.parse_details(recorded("terminal", "deleted while pending", "qstat")) == []


def test_sge_6_2_samples():
    reports = status.parse_listing(sample("sge-6.2-qstat-F-r.xml"))
    assert [(r.job_id, r.state) for r in reports] == [
        *(("88", S.RUNNING), ("1045", S.QUEUED), ("1046", S.QUEUED), ("44", S.QUEUED_HELD))
    ]
    assert {(r.queue, r.time_limit) for r in reports} == {("general.q", timedelta(seconds=360))}
    assert list(states([reports[2]])) == [1, 3, 5, 7, 9]
    assert status.parse_details(sample("sge-6.2-qstat-j-unknown.xml")) == []


def test_univa_samples():
    _, task = status.parse_details(sample("uge-8.6.6-qstat-j.xml"))
    assert (task.job_id, task.state, task.submission_machine) == ("748172", S.RUNNING, "oak")
    assert task.started == utc(2020, 6, 23, 16, 7, 5)
    [done] = accounting.parse_records(sample("uge-qacct-j.txt"))
    assert (done.job_id, done.state, done.max_memory) == ("2701173", S.DONE, 904316)
    assert (done.finished, done.cpu_time) == (utc(2020, 6, 11, 13, 27, 51, 952000), timedelta(0, 300.736))


def test_the_submission_time_as_open_cluster_scheduler_names_it():
    """The element's name is from the source of 9.1.4."""
    listing = recorded("control", "pending with a user hold", "qstat")
    [usual], [renamed] = map(
        status.parse_listing, (listing, edited(listing, "JB_submission", "JAT_submission"))
    )
    assert renamed.submitted == usual.submitted is not None
