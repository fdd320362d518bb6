"""Seeded properties of the job table, under any order of events."""

import itertools
import random
import time
from types import SimpleNamespace

import pytest

from drmaa2py import JobState, TerminationReason
from drmaa2py._jobs import events
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._jobs.runs import parse_run
from drmaa2py._jobs.status import Cancel, Phase
from drmaa2py._jobs.table import JobTable
from drmaa2py.backend import Action, Handle, Report, ShellWords, Traits

S, R = JobState, TerminationReason
START, SUCCESS = b"start 100 n1\n", b"exit 0 - - 101\n"
LIVE = [Report(job_id="1", state=state) for state in [None, *S] if not (state and state.is_final)]
ENDED = [None, Report(job_id="1", state=S.DONE), Report(job_id="1", state=S.FAILED, reason=R.NODE_FAILURE)]
SEEDS = pytest.mark.parametrize("seed", range(0, 500, 50))


class Job:
    """The one job of a table. Its clock moves a second with each call of `tick`."""

    def __init__(self, monkeypatch, **traits):
        scheduler = SimpleNamespace(
            traits=Traits(drms_name="", version="", shell=ShellWords(job_id=""), **traits),
            settings=SimpleNamespace(grace_period=5),
            host=SimpleNamespace(is_remote=False),
            accounting=True,
        )
        self.table, self.now, self.shown = JobTable(scheduler), 1, []
        monkeypatch.setattr(time, "monotonic", lambda: self.now)
        intent = Intent(token="t", at=0, writer="", serial=0, count=1, templates=[{}])
        (self.entry,) = self.table.add_native_job(Submission(self.table, intent), 0, Handle("1")).jobs
        self.table.listen(self.entry, lambda entry: self.shown.append(entry.status.state))

    def tick(self):
        self.now += 1
        return self.now

    def apply(self, event):
        effects = list(self.table.apply([([self.entry], event)]))
        for effect in effects:
            if isinstance(effect, events.StoreOutcome):
                self.table.finish([self.entry], effect.outcome)
        return effects


@pytest.fixture
def new_job(monkeypatch, caplog):
    yield lambda **traits: Job(monkeypatch, **traits)
    assert not caplog.get_records("call")  # the table logs what a transition raises


def runs(seed):
    return map(random.Random, range(seed, seed + 50))


def any_event(rng, now):
    record = parse_record(rng.choice([b"", START, START + SUCCESS, START + SUCCESS + START]))
    return rng.choice(
        [
            events.Submitted(held=rng.random() < 0.5),
            *(events.Polled(rng.choice(LIVE), now, pushed=rng.random() < 0.2) for _ in range(4)),
            events.Polled(rng.choice(ENDED), now),
            events.PollFailed(),
            events.Unmatched(now),
            events.RecordRead(record, now, readable=record is not None or rng.random() < 0.8),
            events.Accounted(rng.choice(ENDED), now),
            events.WorkerStopped(),
            events.ControlSent(rng.choice(list(Action)), now),
            events.CancelRequested(Cancel(now, rng.choice([None, R.CANCELLED]))),
        ]
    )


@SEEDS
def test_a_started_job_is_never_queued_again_and_an_outcome_never_changes(new_job, seed):
    finished = 0
    for rng in runs(seed):
        job, delayed = new_job(), []
        for _ in range(150):
            delayed.append(any_event(rng, job.tick()))
            while delayed and rng.random() < 0.6:
                job.apply(delayed.pop(rng.randrange(len(delayed))))
            status = job.entry.status
            assert (job.table.active, job.table.unfinished) == (
                status.phase is Phase.ACTIVE,
                not status.finished,
            )
            assert status.finished == bool(status.state and status.state.is_final) == (not job.table.live)
        for before, after in itertools.combinations(job.shown, 2):
            assert after is before or not before.is_final
            assert after not in (S.QUEUED, S.QUEUED_HELD) or before in (S.QUEUED, S.QUEUED_HELD)
        finished += job.entry.status.finished
    assert finished > 10


@SEEDS
def test_no_poll_undoes_a_control_call_that_followed_its_answer(new_job, seed):
    for rng in runs(seed):
        job, truth, under_way = new_job(), S.QUEUED, []
        job.apply(events.Submitted(held=False))
        for _ in range(40):
            if rng.random() < 0.4:
                action, truth = (
                    (Action.HOLD, S.QUEUED_HELD) if truth is S.QUEUED else (Action.RELEASE, S.QUEUED)
                )
                job.apply(events.ControlSent(action, job.tick()))
            elif under_way and rng.random() < 0.5:
                job.apply(under_way.pop(rng.randrange(len(under_way))))
            else:
                under_way.append(events.Polled(Report(job_id="1", state=truth), job.tick()))
            assert job.entry.status.state is truth


@SEEDS
def test_a_clean_exit_is_never_done_before_the_accounting_that_overrules_it_has_answered(new_job, seed):
    killed = Report(job_id="1", state=S.FAILED, reason=R.MEMORY_LIMIT)
    for rng in runs(seed):
        job, under_way = new_job(history_overrules=True), []
        while not job.entry.status.finished:
            now = job.tick()
            record = events.RecordRead(parse_record(START + SUCCESS), now)
            under_way.append(rng.choice([events.Polled(None, now), record, events.PollFailed()]))
            while under_way and rng.random() < 0.6:
                for effect in job.apply(under_way.pop(rng.randrange(len(under_way)))):
                    if isinstance(effect, events.ReadAccounting):
                        under_way.append(
                            rng.choice([events.Accounted(killed, job.tick()), events.WorkerStopped()])
                        )
            assert now < 5000
        assert job.entry.status.parsed_summary()["info"]["termination_reason"] == "MEMORY_LIMIT"


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_stored_events_give_the_same_in_any_order(new_job, order):
    stored = [
        events.Submitted(held=True),
        events.Finished(S.DONE, '{"info": {}}'),
        events.UsageRead({"slots": 2}),
        events.CancelRequested(Cancel(1, R.CANCELLED)),
    ]
    job = new_job()
    for at in (*order, *order):
        job.apply(stored[at])
    assert (job.entry.status.state, job.entry.status.usage) == (S.DONE, {"slots": 2})


def leave_queue(job, record=None, *, readable=True):
    """A poll leaves the job out, and its record is read. Returns the effects."""
    job.apply(events.Polled(None, job.tick()))
    return job.apply(events.RecordRead(record, job.tick(), readable))


def test_a_job_is_not_lost_on_an_answer_of_accounting_from_before_the_grace_period(new_job):
    job = new_job()
    assert leave_queue(job) == [events.ReadAccounting(history=True)]
    asked_at = job.tick()
    for _ in range(10):
        assert leave_queue(job) == []
    job.apply(events.Accounted(None, asked_at))
    assert not job.entry.status.finished
    leave_queue(job)
    job.apply(events.Accounted(None, job.tick()))
    assert job.entry.status.state is S.UNDETERMINED


def test_the_grace_period_does_not_run_while_the_record_cannot_be_read(new_job):
    job = new_job()
    for readable in [False] * 10 + [True]:
        leave_queue(job, readable=readable)
        job.apply(events.Accounted(None, job.tick()))
    assert not job.entry.status.finished


def test_a_record_that_has_not_changed_asks_for_no_poll(new_job):
    job = new_job()
    assert job.apply(events.RecordRead(parse_record(START + SUCCESS), job.tick()))
    assert not job.apply(events.RecordRead(parse_record(START + SUCCESS), job.tick()))


def test_polls_back_off_for_a_cancelled_job_that_only_accounting_lists(new_job):
    job, delays = new_job(), []
    job.apply(events.ControlSent(Action.TERMINATE, job.tick()))
    for _ in range(3):
        leave_queue(job)
        (poll,) = job.apply(events.Accounted(Report(job_id="1", state=S.RUNNING), job.tick()))
        delays.append(poll.at - job.now)
    assert delays == [3, 6, 9]


def test_a_requeue_that_is_pushed_late_does_not_void_the_attempt_after_it(new_job):
    job = new_job()
    job.apply(events.RecordRead(parse_record(START + b"exit 75 - - 101\n" + START + SUCCESS), job.tick()))
    job.apply(events.Polled(Report(job_id="1", state=S.REQUEUED), job.tick(), pushed=True))
    assert job.entry.status.last_attempt.status == 0


def test_a_packed_command_whose_retry_has_begun_elsewhere_takes_no_outcome_from_its_shared_job(new_job):
    job = new_job()
    job.entry.submission.intent.resubmittable = True
    first = START + b"fail TIME_LIMIT\nexit 143 TERM - 101\n"
    both = first + b"# run 2 7\n" + START
    job.apply(events.RecordRead(parse_record(both), job.tick(), run=parse_run(both)))
    ended = events.CommandRead(record=parse_record(first), report=ENDED[1], started=job.tick())
    assert job.apply(ended) == [events.Resubmit(2, None)]


def test_nor_does_one_that_has_just_moved_to_its_retry(new_job):
    job = new_job()
    read_at = job.tick()
    job.apply(events.RunClaimed(2))
    job.apply(events.CommandRead(parse_record(START + b"exit 75 - - 101\n"), ENDED[1], read_at))
    assert job.entry.status.state is S.QUEUED
