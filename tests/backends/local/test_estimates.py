"""When the pool says that jobs will start, against when they do."""

from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import Action, Booking, InvalidArgumentException, JobState

from .support import until

HOUR = timedelta(hours=1)


def estimate(pool, time_limit=None, **template):
    return pool.backend.estimate(pool.request(["true"], template=template, time_limit=time_limit))


def expected(pool, job, index=None):
    return pool.reports(job)[index].expected_start


def is_near(one, other):
    return one is not None and abs(one - other) < timedelta(milliseconds=1)


def is_now(ask):
    before = datetime.now(timezone.utc)
    return before <= ask() <= datetime.now(timezone.utc)


def test_a_pool_that_was_never_used_answers_without_a_supervisor(pool):
    assert is_now(lambda: estimate(pool, min_slots=2))
    for field, value in (("min_slots", 3), ("reservation_id", "7"), ("queue_name", "long")):
        with pytest.raises(InvalidArgumentException, match=f"^{field}: "):
            estimate(pool, **{field: value})
    assert list(pool.folder.iterdir()) == []


def test_a_job_starts_when_it_was_expected_to(connect):
    pool = connect(slots=1)
    first = pool.block(time_limit=3)
    told = estimate(pool)
    second = pool.submit(["true"])
    ended, started = pool.wait(first), pool.wait(second).started
    assert ended.started + timedelta(seconds=2.99) <= told <= started
    assert told <= ended.finished <= started


def test_the_queue_is_played_through_by_priority_and_size(pool):
    start = pool.reports(pool.block(time_limit=3600))[None].started
    assert is_now(lambda: estimate(pool))
    wide = pool.block(time_limit=7200, template={"min_slots": 2})
    pool.block(hold=True, template={"min_slots": 2})
    array = pool.block(time_limit=3600, indices=range(1, 4))
    until(lambda: is_near(expected(pool, array, 3), start + 4 * HOUR))
    assert is_near(expected(pool, wide), start + HOUR)
    assert is_near(expected(pool, array, 1), start + 3 * HOUR)
    assert is_near(estimate(pool), start + 4 * HOUR)
    assert is_near(estimate(pool, exclusive=True), start + 5 * HOUR)
    assert is_now(lambda: estimate(pool, priority=1))
    assert pool.states(array) == dict.fromkeys((1, 2, 3), JobState.QUEUED)


def test_nothing_is_expected_behind_a_job_that_may_never_end(connect):
    pool = connect(slots=1)
    first, second, third = pool.block(time_limit=3600), pool.block(), pool.block()
    until(lambda: expected(pool, second))
    assert (expected(pool, third), estimate(pool)) == (None, None)
    pool.control(Action.SUSPEND, first)
    until(lambda: expected(pool, second) is None)
    pool.control(Action.RESUME, first)
    until(lambda: expected(pool, second))


def test_start_times_and_reservations_count(pool):
    start = datetime.now(timezone.utc).replace(microsecond=0) + HOUR
    booking = Booking(
        name="r", start=start, end=start + HOUR, min_slots=2, max_slots=2, users=[], machines=None
    )
    reservation = pool.backend.reserve(booking)
    assert is_now(lambda: estimate(pool, time_limit=60))
    assert estimate(pool) == estimate(pool, time_limit=4000) == start + HOUR
    assert estimate(pool, reservation_id=reservation) == start
    assert estimate(pool, start_time=start + 5 * HOUR) == start + 5 * HOUR
    inside = pool.block(template={"reservation_id": reservation, "min_slots": 2})
    until(lambda: expected(pool, inside) == start)
    assert estimate(pool, reservation_id=reservation) is None
