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


def test_change_logs_are_read_less_often_only_when_nothing_has_run_for_long():
    interval = PollInterval(30, 0)
    assert interval.until_read(600, is_running=False) > 60 / 50
    assert interval.until_read(600, is_running=True) == 0.5
    assert interval.until_read(2, is_running=False) == interval.until_read(2, is_running=True) == 0.1
