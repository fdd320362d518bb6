"""How often the scheduler is asked."""

from drmaa2py._poll.interval import PollInterval


def polls(seconds, *, busy):
    interval, times = PollInterval(30, 0), []
    for tick in range(seconds * 20):
        now = tick / 20
        if busy:
            interval.reset(now)
            interval.poll_by(now)
        if interval.until_poll(now, free=False) <= 0:
            interval.begin()
            interval.finish(now, cost=1)
            times.append(now)
    return times


def test_polls_are_few_when_idle_and_bounded_when_busy():
    assert len([at for at in polls(660, busy=False) if at >= 60]) == 20
    assert 24 <= len(polls(60, busy=True)) <= 28
