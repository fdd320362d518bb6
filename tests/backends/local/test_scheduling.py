"""Who runs when: resources, priorities, arrays, prerequisites and reservations."""

from datetime import datetime, timedelta

import pytest

from drmaa2py.backend import (
    Action,
    Booking,
    DeniedByDrmsException,
    InvalidArgumentException,
    JobInfo,
    JobState,
    Target,
    TerminationReason,
)

from .support import until

RUNNING, QUEUED, DONE = JobState.RUNNING, JobState.QUEUED, JobState.DONE


def book(pool, slots, start=None, end=3600, **fields):
    now = datetime.now().astimezone()
    fields = {"max_slots": slots, "users": [pool.backend.host.user], "machines": None, **fields}
    begin = start and now + timedelta(seconds=start)
    booking = Booking(name="r", start=begin, end=now + timedelta(seconds=end), min_slots=slots, **fields)
    return pool.backend.reserve(booking)


def test_clients_share_the_slots(connect):
    first, second = connect(), connect()
    jobs = [first.block(), second.block(), first.block()]
    assert [second.state(job) for job in jobs] == [RUNNING, RUNNING, QUEUED]
    [queue] = second.backend.queues(None)
    assert (queue.total_slots, queue.free_slots, queue.running_jobs, queue.queued_jobs) == (2, 0, 2, 1)
    assert {report.job_id for report in second.backend.jobs(JobInfo())} == {job.job_id for job in jobs}


def test_jobs_start_by_priority_and_then_by_age(connect):
    pool = connect(slots=1)
    pool.block()
    priorities = {"a": -1, "b": None, "c": 5, "d": None}
    jobs = [pool.submit(f"echo {name} >> order", template={"priority": p}) for name, p in priorities.items()]
    pool.open()
    pool.wait(jobs[0])
    assert pool.lines("order") == ["c", "b", "d", "a"]


@pytest.mark.parametrize("need", [{"min_slots": 3}, {"exclusive": True}, {"min_phys_memory": "1G"}])
def test_small_jobs_do_not_overtake_a_big_one(connect, need):
    pool = connect(slots=3, memory="1G")
    pool.block(template={"min_phys_memory": "1M"})
    big = pool.block("later", template=need)
    small = pool.submit(["true"], template={"min_phys_memory": "1M"})
    assert [pool.state(big), pool.state(small)] == [QUEUED, QUEUED]
    pool.open()
    until(lambda: pool.state(big) is RUNNING)
    assert pool.state(small) is QUEUED


def test_max_slots_takes_what_is_free(connect):
    pool = connect(slots=4)
    pool.block()
    job = pool.submit(["printenv", "DRMAA2PY_SLOTS"], template={"min_slots": 2, "max_slots": 8})
    assert (pool.output(job), pool.wait(job).slots) == (b"3\n", 3)


@pytest.mark.parametrize(
    "template",
    [
        {"min_slots": 3},
        {"min_phys_memory": "2G"},
        {"gpus": 1},
        {"nodes": 2},
        {"queue_name": "long"},
        {"candidate_machines": ["elsewhere"]},
        {"excluded_machines": ["localhost"]},
    ],
    ids=lambda template: next(iter(template)),
)
def test_what_can_never_run_is_refused_by_name(connect, template):
    pool = connect(memory="1G", gpus=0)
    for call in (pool.backend.command, pool.backend.submit):
        with pytest.raises(InvalidArgumentException, match=f"^{next(iter(template))}: "):
            call(pool.request(["true"], template=template))
    assert pool.backend.jobs(JobInfo()) == []


@pytest.mark.parametrize("option", [{"slots": "0"}, {"slots": "x"}, {"memory": "4 gigs"}, {"gpus": "-1"}])
def test_a_bad_option_is_refused_by_name(connect, option):
    with pytest.raises(InvalidArgumentException, match=f"{next(iter(option))} must be"):
        connect(**option)


def test_max_parallel_holds_and_leaves_the_rest_to_others(connect):
    pool = connect(slots=4)
    array = pool.block(indices=range(1, 6), max_parallel=2)
    assert pool.wait(pool.submit(["true"])).state is DONE
    assert list(pool.states(array).values()) == [RUNNING] * 2 + [QUEUED] * 3
    pool.open()
    assert {end.state for end in pool.wait(array).values()} == {DONE}


def test_a_huge_array_takes_a_few_reports_and_bytes(pool):
    array = pool.block(indices=range(1, 100_001))
    assert [report.indices for report in pool.backend.query([array])] == [
        [range(1, 2)],
        [range(2, 3)],
        [range(3, 100_001)],
    ]
    pool.control(Action.TERMINATE, array)
    assert len(pool.wait(array)) == 100_000
    assert sum(path.lstat().st_size for path in pool.folder.rglob("*") if path.is_file()) < 10_000


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize(
    ("kind", "indices", "runs"),
    [
        ("after_any", None, True),
        ("after_success", None, False),
        ("after_success", (1, 3), True),
        ("after_failure", None, True),
        ("after_failure", (1, 2), True),
        ("after_failure", (1, 3), False),
    ],
)
def test_prerequisites(pool, kind, indices, runs, forgotten):
    index = pool.backend.describe().shell.index
    array = pool.submit(f"[ {index} != 2 ]", indices=range(1, 4), hold=not forgotten)
    if forgotten:
        pool.wait(array)
        pool.kill_supervisor()
    job = pool.submit("touch ran", **{kind: [Target(array, indices)]})
    if not forgotten:
        assert pool.state(job) is QUEUED
        pool.control(Action.RELEASE, array)
    assert pool.wait(job).reason is (None if runs else TerminationReason.DEPENDENCY)
    assert (pool.folder / "ran").exists() == runs


def test_a_failure_runs_down_a_chain_longer_than_the_stack(pool):
    first = last = pool.submit(["true"], hold=True)
    for _ in range(400):
        last = pool.submit(["true"], after_success=[Target(last)])
    pool.control(Action.TERMINATE, first)
    assert pool.wait(last).reason is TerminationReason.DEPENDENCY


def test_a_reservation_withholds_its_slots_until_it_is_given_back(connect):
    owner, other = connect(), connect()
    reservation = book(owner, 1)
    outside = [other.block(), other.block()]
    inside = [owner.block(template={"reservation_id": reservation}) for _ in range(2)]
    assert [other.state(job) for job in outside + inside] == [RUNNING, QUEUED, RUNNING, QUEUED]
    owner.backend.unreserve(reservation)
    assert {owner.wait(job).reason for job in inside} == {TerminationReason.CANCELLED}
    until(lambda: other.state(outside[1]) is RUNNING)
    assert owner.backend.reservations() == []


def test_slots_cannot_be_booked_twice_even_after_the_supervisor_is_gone(connect):
    pool = connect(slots=3)
    first = book(pool, 2, start=100, end=200)
    pool.kill_supervisor()
    with pytest.raises(InvalidArgumentException, match="only 1 of"):
        book(pool, 2, start=50, end=150)
    overlapping, later = book(pool, 1, end=150, max_slots=3), book(pool, 3, start=300, end=400)
    granted = {info.reservation_id: info.reserved_slots for info in pool.backend.reservations()}
    assert granted == {first: 2, overlapping: 1, later: 3}


def test_running_jobs_keep_their_slots_until_their_limits(pool):
    pool.block(time_limit=100)
    pool.block()
    for slots, start in ((1, 50), (2, 200)):
        with pytest.raises(InvalidArgumentException):
            book(pool, slots, start=start)
    assert book(pool, 1, start=200)


def test_only_jobs_that_end_in_time_start_before_a_reservation(pool):
    reservation = book(pool, 2, start=100)
    endless, early = pool.submit(["true"]), pool.submit(["true"], template={"reservation_id": reservation})
    assert pool.wait(pool.submit(["true"], time_limit=30)).state is DONE
    assert [pool.state(endless), pool.state(early)] == [QUEUED, QUEUED]
    assert "reserved" in pool.reports(endless)[None].annotation


def test_a_reservation_starts_and_ends_its_jobs(pool):
    pool.supervisor()
    reservation = book(pool, 2, start=0.5, end=4)
    [info] = pool.backend.reservations()
    inside, outside = pool.block(template={"reservation_id": reservation}), pool.submit(["true"])
    assert pool.wait(inside).reason is TerminationReason.TIME_LIMIT
    assert pool.wait(inside).started >= info.reserved_start_time
    assert pool.wait(outside).started >= info.reserved_end_time


def test_a_job_that_does_not_fit_its_reservation_is_refused(pool):
    small, theirs = book(pool, 1), book(pool, 1, users=["somebody-else"])
    with pytest.raises(InvalidArgumentException, match="no reservation"):
        pool.submit(["true"], template={"reservation_id": "0"})
    with pytest.raises(InvalidArgumentException, match="min_slots"):
        pool.submit(["true"], template={"reservation_id": small, "min_slots": 2})
    with pytest.raises(DeniedByDrmsException, match="somebody-else"):
        pool.submit(["true"], template={"reservation_id": theirs})
