"""No dependant is dropped or left waiting for a job that has ended. The answers are recorded ones."""

import re

import pytest

from drmaa2py.backend import Action, Handle, OutcomeUnknown, Target
from drmaa2py_backends.pbs import dependencies

from ..transcripts import load, pick
from .support import SITES, STATES, TAG, altered, backend, id_in, listing, request, says


def tagged(record):
    return altered(record, "    substate", f"    Resource_List.software = {TAG}\n    substate")


# A chain of three: each waits for the one before.
FIRST = pick(STATES, "held by its owner, and another")
SECOND = tagged(pick(STATES, "only waits for a prerequisite"))
THIRD = tagged(pick(STATES, "held by its owner and waits"))
FIRST_DELETED = pick(STATES, "deleted while held")
RUNNING = pick(STATES, "running on 4 CPUs")
ONE, TWO, THREE, OTHER = map(id_in, (FIRST, SECOND, THIRD, RUNNING))
HELD = says("qselect", f"{ONE}\n{TWO}\n{THREE}\n")
HELPER = "9[].pbshost"
AFTER_ONE = request(after_any=[Target(Handle(ONE))])


def changes(made):
    """The commands that change something, with only the dependency of a qsub."""
    calls = [argv for argv in made.host.calls if argv[0] not in ("qstat", "qselect")]
    return [" ".join(["qsub", *(w for w in a if "depend=" in w)] if a[0] == "qsub" else a) for a in calls]


def poll(made, *job_ids):
    """What the core does with its own jobs."""
    return made.maintain(made.query([Handle(job_id, tag=TAG) for job_id in job_ids]))


def exiting(substate):
    return altered(
        altered(FIRST, "job_state = H", "job_state = E"), "substate = 20", f"substate = {substate}"
    )


def test_a_live_prerequisite_costs_one_qselect():
    made = backend(says("qsub", TWO), says("qselect", f"{ONE}\n{TWO}\n"))
    assert made.submit(AFTER_ONE) == Handle(TWO)
    assert [argv[0] for argv in made.host.calls] == ["qsub", "qselect"]


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(says("qstat -x", stderr=f"qstat: Unknown Job Id {ONE}", status=153), id="dropped"),
        pytest.param(listing(exiting(51), SECOND), id="stranded"),
    ],
)
def test_a_job_that_joined_too_late_is_submitted_again_without_that_prerequisite(answer):
    made = backend(says("qsub", TWO), says("qsub", THREE), says("qselect"), answer, says("qdel"))
    assert made.submit(AFTER_ONE) == Handle(THREE)
    assert changes(made) == [f"qsub depend=afterany:{ONE}", f"qdel -x {TWO}", "qsub"]


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(listing(exiting(50), SECOND), id="still to be released"),
        pytest.param(listing(FIRST_DELETED, altered(RUNNING, OTHER, TWO)), id="released"),
    ],
)
def test_a_job_that_joined_in_time_is_kept(answer):
    made = backend(says("qsub", TWO), says("qselect", f"{TWO}\n"), answer)
    assert made.submit(AFTER_ONE) == Handle(TWO)
    assert changes(made) == [f"qsub depend=afterany:{ONE}"]


def test_an_outage_after_qsub_is_no_refusal():
    down = pick(load(__file__, "errors"), "The server is stopped", "qselect")
    with pytest.raises(OutcomeUnknown, match=TWO):
        backend(says("qsub", TWO), down).submit(AFTER_ONE)


def test_deleting_a_job_that_never_ran_frees_each_dependant_although_it_lists_only_one():
    late = altered(SECOND, f"Job Id: {TWO}", "Job Id: 9.pbshost")
    answers = (listing(FIRST), listing(SECOND, THIRD, late), listing(FIRST_DELETED, SECOND, late))
    made = backend(*answers, HELD, says("qdel"), says("qalter"))
    made.control(Action.TERMINATE, [Target(Handle(ONE))])
    freed = [f"qalter -W depend=afterany:{ONE} {job_id}" for job_id in (TWO, "9.pbshost")]
    assert changes(made) == [f"qdel {ONE}", *freed]


def test_deleting_a_blocked_job_spares_its_dependants_even_without_history():
    made = backend(listing(SECOND), listing(THIRD), HELD, says("qdel"), says("qalter"), says("qsub", HELPER))
    made.control(Action.TERMINATE, [Target(Handle(TWO))])
    assert changes(made) == [
        f"qalter -W depend=beforeany:{TWO.replace('.', '[].')} {TWO}",
        f"qdel {TWO}",
        "qsub",
        f"qalter -W depend=afterany:{HELPER} {THREE}",
        f"qdel {HELPER}",
    ]


def test_deleting_a_whole_chain_frees_nothing():
    made = backend(listing(FIRST, SECOND, THIRD), HELD, says("qdel"))
    made.control(Action.TERMINATE, [Target(Handle(job_id)) for job_id in (ONE, TWO, THREE)])
    assert changes(made) == [f"qdel {ONE} {TWO} {THREE}"]


def test_a_query_changes_nothing_and_maintenance_frees_a_stranded_job():
    made = backend(listing(FIRST_DELETED, SECOND), says("qalter"))
    reports = made.query([Handle(TWO, tag=TAG)])
    assert changes(made) == []
    assert made.maintain(reports) == []
    assert changes(made) == [f"qalter -W depend=afterany:{ONE} {TWO}"]


def test_a_poll_of_a_sound_chain_asks_only_for_its_status_and_for_held_duplicates():
    made = backend(listing(FIRST, SECOND, THIRD), HELD)
    poll(made, ONE, TWO, THREE)
    assert [argv[0] for argv in made.host.calls] == ["qstat", "qselect"]


def test_a_helper_waits_for_the_prerequisite_that_still_runs():
    both = altered(SECOND, f"afterany:{ONE}@pbshost", f"afterany:{ONE}@pbshost:{OTHER}@pbshost")
    answers = (says("qsub", HELPER), says("qselect", f"{OTHER}\n{HELPER}\n"), says("qalter"))
    made = backend(listing(both, RUNNING), *answers)
    poll(made, TWO)
    submitted, joined, opened = changes(made)
    assert (submitted, joined) == (
        f"qsub depend=afterany:{OTHER}",
        f"qalter -W depend=afterany:{HELPER} {TWO}",
    )
    assert opened.startswith("qalter -a ") and opened.endswith(HELPER)


def test_a_job_that_the_site_will_not_let_be_freed_is_kept_and_the_site_is_not_pestered():
    made = backend(listing(SECOND), pick(STATES, "hook refuses"))
    for _ in range(3):
        (report,) = poll(made, TWO)
        assert (report.blocked, report.reason) == (True, None)
        assert ONE in report.annotation
    assert changes(made) == ["qsub", "qsub"]


def test_a_full_queue_only_delays_the_repair():
    made = backend(listing(SECOND), pick(load(__file__, "errors"), "server-wide limit"))
    assert poll(made, TWO) == poll(made, TWO) == []
    assert changes(made) == ["qsub", "qsub"]


def test_the_helper_asks_for_what_its_dependant_did_but_first_for_little():
    stranded = pick(SITES, "deleted and forgotten")
    refusal = pick(STATES, "hook refuses")._replace(argv=["qsub"])
    made = backend(stranded, refusal, says("qsub", HELPER), says("qalter"), says("qdel"))
    poll(made, stranded.argv[-2])
    small, full = (argv[argv.index("-a") + 2 : -2] for argv in made.host.calls if argv[0] == "qsub")
    assert small == ["-q", "short", "-l", "filesystems=home", "-l", "walltime=60", "-A", "lab 7"]
    assert full == [*small[:2], "-l", "select=1:ncpus=8:mem=1gb", *small[2:]]


def test_no_piece_of_a_list_of_prerequisites_ends_at_the_size_of_pbss_buffer():
    for length in range(1, 30):
        job_ids = [f"{number}.{'a' * length}" for number in range(1000, 1400)]
        text = dependencies.option(job_ids)[1].removeprefix("depend=")
        assert dependencies.awaited({"depend": text}) == job_ids
        assert 2040 not in [piece.end() for piece in re.finditer("[:,]|[^:,]+", text)]
