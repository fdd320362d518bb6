"""Polling and control calls, on recorded answers."""

from datetime import timedelta

import pytest

from drmaa2py.backend import (
    Action,
    Handle,
    InvalidArgumentException,
    JobInfo,
    JobState,
    Target,
    UnsupportedOperationException,
)
from drmaa2py_backends.pbs import client, status

from ..transcripts import load, pick
from .support import HISTORY_OFF, HISTORY_ON, NOW, STATES, TAG, altered, backend, id_in, listing, says

QUERIES = load(__file__, "query")
RUNNING = pick(STATES, "running on 4 CPUs")
ARRAY = pick(STATES, "History on. Array")
JOB, TASKS = Handle(id_in(RUNNING)), Handle(id_in(ARRAY), indices=range(1, 10, 2))
ORDINARY = altered(HISTORY_ON, "operators = hpcuser@", "operators = someone@")


def changes(made):
    return [" ".join(argv) for argv in made.host.calls if argv[0] not in ("qstat", "qselect")]


def test_a_thousand_jobs_take_one_connection():
    made = backend(RUNNING)
    made.query([Handle(f"{number}.pbshost") for number in range(1000)])
    (argv,) = made.host.calls
    assert (argv[:6], len(argv)) == (["qstat", "-x", "-E", "-f", "-w", "-t"], 1006)


def test_no_ids_run_nothing():
    made = backend()
    assert made.query([]) == made.history([]) == []
    for action in Action:
        made.control(action, [])
    assert made.host.calls == []


@pytest.mark.parametrize("action", Action)
def test_a_word_that_is_no_id_reaches_no_command(action):
    made = backend()
    with pytest.raises(InvalidArgumentException, match="no job id"):
        made.control(action, [Target(Handle("workq"))])
    assert made.host.calls == []


def test_without_history_a_forgotten_job_is_absent():
    made = backend(
        says("qstat -E", stderr="qstat: Unknown Job Id 1.pbshost\n", status=153), described=HISTORY_OFF
    )
    assert made.query([JOB]) == made.history([Target(JOB)]) == []
    assert made.host.calls == [["qstat", "-E", "-f", "-w", "-t", JOB.job_id]]


def test_history_that_is_turned_off_hides_no_live_job():
    refusal = pick(QUERIES, "history is off and -x was given")
    made = backend(says("qstat -x", stderr=refusal.stderr), says("qstat -E", RUNNING.stdout))
    assert [report.state for _ in range(2) for report in made.query([JOB])] == [JobState.RUNNING] * 2
    assert [argv[1] for argv in made.host.calls] == ["-x", "-E", "-E"]


def test_of_a_large_array_only_the_active_subjobs_are_read():
    array, *_, running, _, _ = (f"{record}\n\n" for record in ARRAY.stdout.strip().split("\n\n"))
    active = TASKS.job_id.replace("[]", "[5]")
    made = backend(
        says("qstat -x", array), says("qselect", f"1.pbshost\n{active}\n"), says("qstat -x", running)
    )
    reports = made.query([Handle(TASKS.job_id, indices=range(1, 5000))])
    assert {r.state: [i for run in r.indices for i in run] for r in reports} == {
        JobState.RUNNING: [5],
        JobState.QUEUED: [7, 9],
    }
    assert made.host.calls[-1] == ["qstat", "-x", "-E", "-f", "-w", active]


@pytest.mark.parametrize(
    ("filter", "first"),
    [
        ({}, "qstat -f -w -t"),
        ({"job_state": "DONE"}, "qstat -x -f -w -t"),
        ({"job_owner": "first.last"}, "qselect -u first.last"),
        ({"job_id": JOB.job_id}, f"qstat -x -E -f -w -t {JOB.job_id}"),
    ],
)
def test_a_listing_asks_for_no_more_than_its_filter_needs(filter, first):
    made = backend(RUNNING, says("qstat -f", RUNNING.stdout), says("qselect", f"{JOB.job_id}\n"))
    assert [report.job_id for report in made.jobs(JobInfo(**filter))] == [JOB.job_id]
    assert made.host.calls[0] == first.split()


def test_terminate_passes_over_ended_jobs_and_never_mixes_an_array_with_others():
    gone = pick(load(__file__, "errors"), "Ids are unknown, running, finished")
    made = backend(listing(RUNNING, ARRAY), gone)
    some, plain = Handle("9[].pbshost"), Handle("8.pbshost")
    targets = [Target(some, (1, 2)), Target(JOB), Target(TASKS, (7,)), Target(TASKS), Target(some, (3, 7))]
    made.control(Action.TERMINATE, [*targets, Target(plain)])
    assert changes(made) == [
        f"qdel {JOB.job_id} 8.pbshost",
        f"qdel {TASKS.job_id}",
        "qdel 9[1-3].pbshost 9[7-8:2].pbshost",
    ]


def test_terminate_needs_no_status():
    made = backend(says("qstat -x", status=139), says("qdel"))
    made.control(Action.TERMINATE, [Target(JOB._replace(tag=TAG))])
    assert changes(made) == [f"qdel {JOB.job_id}"]


CREATED = status.parse_reports(client.parse_jobs(RUNNING.stdout), NOW, has_history=True)[0].submitted
TAGGED = altered(RUNNING, "    substate", f"    Resource_List.software = {TAG}\n    substate")


@pytest.mark.parametrize("action", [Action.TERMINATE, Action.SUSPEND])
@pytest.mark.parametrize(
    ("record", "ours", "acts"),
    [
        (TAGGED, {"name": "renamed", "submitted": NOW}, True),
        (TAGGED, {"tag": TAG.replace("0123", "ffff")}, False),
        # From here on the job has no tag, as where a site rewrites it.
        (RUNNING, {}, True),
        (RUNNING, {"name": "renamed"}, True),
        (altered(RUNNING, "Job_Owner = hpcuser", "Job_Owner = other"), {}, False),
        (RUNNING, {"submitted": CREATED + timedelta(hours=1)}, False),
        (RUNNING, {"name": "align", "submitted": CREATED - timedelta(minutes=1)}, False),
    ],
)
def test_a_job_that_has_come_by_our_id_is_left_alone(record, ours, acts, action):
    made = backend(record, says("qdel"), says("qsig"))
    handle = JOB._replace(**{"tag": TAG, "name": "STDIN", "submitted": CREATED, **ours})
    made.control(action, [Target(handle)])
    assert len(changes(made)) == acts


@pytest.mark.parametrize(("action", "command"), [(Action.HOLD, "qhold"), (Action.RELEASE, "qrls")])
def test_a_hold_is_for_all_waiting_subjobs_or_none(action, command):
    made = backend(ARRAY, says(command), says("qselect"))
    with pytest.raises(UnsupportedOperationException, match=f"cannot {action.value} single jobs"):
        made.control(action, [Target(JOB), Target(TASKS, (7,))])
    made.control(action, [Target(TASKS, (7, 9))])
    assert changes(made) == [f"{command} {TASKS.job_id}"]


def test_an_operator_suspends_natively():
    suspended = pick(STATES, "has suspended the job")
    made = backend(listing(RUNNING, suspended), says("qsig"))
    made.control(Action.SUSPEND, [Target(JOB)])
    made.control(Action.RESUME, [Target(Handle(id_in(suspended)))])
    assert changes(made) == [f"qsig -s suspend {JOB.job_id}", f"qsig -s resume {id_in(suspended)}"]


def stopped(record, target):
    """The record after an ordinary user has suspended the target, and the id that was signalled."""
    made = backend(record, says("qalter"), says("qsig"), described=ORDINARY)
    made.control(Action.SUSPEND, [target])
    (_, _, name, holder), (*signal, job_id) = made.host.calls[1:]
    assert (holder, signal) == (target.handle.job_id, ["qsig", "-s", "SIGSTOP"])
    return altered(record, "Job_Name = STDIN", f"Job_Name = {name}"), job_id


@pytest.mark.parametrize(("record", "target"), [(RUNNING, Target(JOB)), (ARRAY, Target(TASKS, (5,)))])
def test_a_users_stop_shows_in_any_process_until_it_is_lifted(record, target):
    marked, job_id = stopped(record, target)
    made = backend(marked, says("qalter"), says("qsig"), says("qdel"), described=ORDINARY)
    suspended = [r for r in made.query([target.handle]) if r.state is JobState.SUSPENDED]
    assert [(r.name, [i for run in r.indices for i in run]) for r in suspended] == [
        ("STDIN", list(target.indices or ()))
    ]
    made.control(Action.RESUME, [target])
    made.control(Action.TERMINATE, [target])
    wake = f"qsig -s SIGCONT {job_id}"
    assert changes(made) == [
        wake,
        f"qalter -N STDIN {target.handle.job_id}",
        wake,
        f"qdel {job_id.replace('[5]', '[5-6:2]')}",
    ]


def test_a_stop_does_not_outlast_a_rerun():
    rerun = altered(stopped(RUNNING, Target(JOB))[0], " 2026\n", " 2027\n")
    assert [
        report.state
        for report in status.parse_reports(client.parse_jobs(rerun.stdout), NOW, has_history=True)
    ] == [JobState.RUNNING]


def test_a_user_cannot_suspend_a_job_on_two_machines():
    made = backend(altered(RUNNING, "+pbshost/", "+second/"), described=ORDINARY)
    with pytest.raises(UnsupportedOperationException, match="only an operator"):
        made.control(Action.SUSPEND, [Target(JOB)])
    assert changes(made) == []
