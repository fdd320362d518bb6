"""How each event changes a job's status. Pure functions: the state diagram of docs/architecture.md."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from drmaa2py._jobs import events, further_runs, outcome, reports
from drmaa2py._jobs.context import Context
from drmaa2py._jobs.events import Effect, Event, PollAt, Polled, ReadRecord, Resubmit, SendCancel
from drmaa2py._jobs.reports import has_ended
from drmaa2py._jobs.status import NEW, Accounting, Control, Ended, JobStatus, Outcome, Phase
from drmaa2py._model.enums import QUEUED_STATES, REQUEUED_STATES, JobState, TerminationReason
from drmaa2py.backend import Action, Dependencies, Report

Step = tuple[JobStatus, Sequence[Effect]]

CONTROLLED_STATES = {
    Action.HOLD: {JobState.QUEUED: JobState.QUEUED_HELD, JobState.REQUEUED: JobState.REQUEUED_HELD},
    Action.RELEASE: {JobState.QUEUED_HELD: JobState.QUEUED, JobState.REQUEUED_HELD: JobState.REQUEUED},
    Action.SUSPEND: {JobState.RUNNING: JobState.SUSPENDED},
    Action.RESUME: {JobState.SUSPENDED: JobState.RUNNING},
}
END_DELAY = 0.05
"""A scheduler shows a job as ended about 20 ms after its exit record, plus the site's epilog."""

_WAITING_STATES = (*QUEUED_STATES, *REQUEUED_STATES)
_OLDEST_CACHED_ANSWER = timedelta(minutes=2)
_FIRST_REPEAT, _LATER_REPEATS = 5, 30


def advance(status: JobStatus, event: Event, context: Context) -> Step:
    """The status after the event, and what must be done now. No event changes DONE or FAILED."""
    if status.finished and not _concerns_finished(status, event):
        return status, ()
    return _TRANSITIONS[type(event)](status, event, context)


def _concerns_finished(status: JobStatus, event: Event) -> bool:
    if isinstance(event, events.Finished):
        return status.state is JobState.UNDETERMINED and event.state is not status.state and not status.reaped
    return isinstance(event, (events.UsageRead, events.Reaped, events.CancelRequested))


# What the caller has done.


def _submitted(status: JobStatus, event: events.Submitted, context: Context) -> Step:
    state = status.state or (JobState.QUEUED_HELD if event.held else JobState.QUEUED)
    return _as_users_see_it(status.replace(state=state), context), ()


def _as_users_see_it(status: JobStatus, context: Context) -> JobStatus:
    """A withheld job is QUEUED like any dependant, unless the user holds it too."""
    if status.let_go or status.state not in QUEUED_STATES or not context.intent.withheld:
        return status
    return status.replace(state=QUEUED_STATES[status.is_held_by_user(context.template)])


def _hold_requested(status: JobStatus, event: events.HoldRequested, context: Context) -> Step:
    return _as_users_see_it(status.replace(hold=max(status.hold or event, event)), context), ()


def _let_go(status: JobStatus, event: events.LetGo, context: Context) -> Step:
    control = None if status.let_go else Control(JobState.QUEUED_HELD, context.now)
    return status.replace(let_go=True, control=control or status.control), ()


def _control_sent(status: JobStatus, event: events.ControlSent, context: Context) -> Step:
    if event.action is Action.TERMINATE:
        status = status.replace(cancel_tried_at=event.at, cancel_sent=True)
        return _in_queue(status, event.at) if status.phase is Phase.ACTIVE else status, [PollAt(event.at)]
    if status.state and (state := CONTROLLED_STATES[event.action].get(status.state)):
        return status.replace(state=state, control=Control(status.state, event.at)), ()
    return status, ()


def _cancel_requested(status: JobStatus, event: events.CancelRequested, context: Context) -> Step:
    is_later = status.last_cancel is None or status.last_cancel.at <= event.cancel.at
    return status.replace(last_cancel=event.cancel) if is_later else status, ()


# What the scheduler has said.


def _polled(status: JobStatus, event: Polled, context: Context) -> Step:
    if status.is_with_worker or event.started < status.polled_at:
        return status, ()
    if event.report is None or has_ended(event.report):
        return _left_queue(status, event, context)
    if not _is_outdated(status, event.report, event, context):
        status = _as_users_see_it(_with_live_state(status, event.report, context, event.pushed), context)
    status = status.replace(
        report=event.report, polled_at=event.started, accounting=Accounting.NOT_ASKED, awaits_run=None
    )
    return _while_in_queue(_in_queue(status, context.now), context)


def _unmatched(status: JobStatus, event: events.Unmatched, context: Context) -> Step:
    if status.is_with_worker:
        return status, ()
    if outcome.has_ended_by_record(status.last_attempt, context.template):
        return _polled(status, Polled(None, event.started), context)
    status = _in_queue(status.replace(accounting=Accounting.NOT_ASKED), context.now)
    return _with_some_state(status), ()


def _with_some_state(status: JobStatus) -> JobStatus:
    return status.replace(state=status.state or (JobState.RUNNING if status.started else JobState.QUEUED))


def _poll_failed(status: JobStatus, event: events.PollFailed, context: Context) -> Step:
    """An outage says nothing of how long a job has been absent, so its grace period starts again."""
    if status.phase is Phase.LEFT_QUEUE and not has_ended(status.report):
        return _in_queue(status.replace(accounting=Accounting.NOT_ASKED), context.now), ()
    return status, ()


def _is_outdated(status: JobStatus, report: Report, event: Polled, context: Context) -> bool:
    """Whether the report may be from before our own control call, or before the job's start."""
    if event.pushed and status.started and report.state in QUEUED_STATES:
        return True
    if (control := status.control) is None:
        return False
    if event.pushed:
        return report.state is control.old_state
    delay = context.scheduler.traits.control_delay if report.state is control.old_state else 0
    return event.started <= control.sent_at + delay


def _with_live_state(status: JobStatus, report: Report, context: Context, is_pushed: bool) -> JobStatus:
    state = report.state or status.state or (JobState.RUNNING if report.started else JobState.QUEUED)
    if state not in QUEUED_STATES:
        status = status.replace(
            started=status.started or report.started or context.wall_clock,
            reported_started=status.reported_started or report.state is not None,
        )
    elif status.started:
        if not _was_requeued(status, context):
            return status
        state = REQUEUED_STATES[QUEUED_STATES.index(state)]
    # A pushed report may be older than the record, and so be about an earlier attempt.
    if state in REQUEUED_STATES and status.record and status.record.finished and not is_pushed:
        status = status.replace(requeued_attempts=status.record.attempt)
    return status.replace(state=state, control=None)


def _was_requeued(status: JobStatus, context: Context) -> bool:
    """Of a started job that is reported as queued. Some sites cache their status commands for a while."""
    record = status.record
    if status.reported_started or record is None or record.caught or record.next:
        return True
    return context.wall_clock - record.started > _OLDEST_CACHED_ANSWER


def _in_queue(status: JobStatus, now: float) -> JobStatus:
    """With the phase of a job that the scheduler still holds."""
    record = status.last_attempt
    if not (status.cancel_sent or (record and record.finished)):
        is_same = status.phase is Phase.ACTIVE
        return status if is_same else status.replace(phase=Phase.ACTIVE, since=now, exiting_since=None)
    since = status.exiting_since or now
    return status.replace(phase=Phase.EXITING, since=since, exiting_since=since)


def _while_in_queue(status: JobStatus, context: Context) -> Step:
    if _has_hung_epilog(status, context):
        return _decide(status, context, patient=True)
    effects: list[Effect] = []
    if cancel := _due_cancel(status, context):
        status = status.replace(cancel_tried_at=context.now)
        effects.append(cancel)
    if status.phase is Phase.EXITING:
        effects.append(_follow_up(status, context))
    elif (left := _seconds_to_deadline(context)) is not None and left > 0:
        effects.append(PollAt(context.now + left))
    if status.control:
        effects.append(PollAt(context.now + 1))
    return status, effects


def _has_hung_epilog(status: JobStatus, context: Context) -> bool:
    """Its command ended long ago, and the scheduler still holds the job."""
    if status.phase is not Phase.EXITING or status.state is not JobState.RUNNING:
        return False
    waited = context.now - status.since > max(context.scheduler.settings.grace_period, 10)
    return waited and outcome.exited_undisturbed(status.last_attempt)


def _follow_up(status: JobStatus, context: Context) -> PollAt:
    """Ask again about an end that is under way, after as long as it has taken so far.

    A scheduler may look for ends only once a second, so the pauses stay short in the first one.
    """
    taken = context.now - status.since
    return PollAt(context.now + max(taken if taken > 1 else min(taken, 0.15), END_DELAY))


def _due_cancel(status: JobStatus, context: Context) -> SendCancel | None:
    """A cancel's sender may have died or got no answer, and volclava 2.2 can drop one that it has accepted."""
    tried = status.cancel_tried_at
    if tried is not None and context.now - tried < (_LATER_REPEATS if status.cancel else _FIRST_REPEAT):
        return None
    if status.cancel:
        is_due = tried is not None or context.wall_clock.timestamp() - status.cancel.at > _FIRST_REPEAT
        return SendCancel() if is_due and status.report and status.report.state else None
    return _unrunnable(status, context) if context.in_session else None


def _unrunnable(status: JobStatus, context: Context) -> SendCancel | None:
    """The cancel for a job that can never run, or may run no longer."""
    judged_here = context.scheduler.traits.dependencies < Dependencies.ALL or context.intent.resubmittable
    if judged_here and status.state in QUEUED_STATES and (why := context.failed_dependency):
        return SendCancel(TerminationReason.DEPENDENCY, why)
    if status.report and status.report.reason and not status.report.blocked:
        return SendCancel(status.report.reason, status.report.annotation)
    if status.phase is Phase.ACTIVE and (left := _seconds_to_deadline(context)) is not None and left <= 0:
        return SendCancel(TerminationReason.DEADLINE, "the job reached its deadline")
    return None


def _seconds_to_deadline(context: Context) -> float | None:
    """None unless it is we who must keep one."""
    if context.scheduler.traits.enforces_deadline or not context.in_session:
        return None
    deadline = context.template.deadline_time
    return (deadline - context.wall_clock).total_seconds() if deadline else None


# From leaving the queue to an outcome.


def _left_queue(status: JobStatus, event: Polled, context: Context) -> Step:
    status = status.replace(
        phase=Phase.LEFT_QUEUE,
        since=status.since if status.phase is Phase.LEFT_QUEUE else event.started,
        report=event.report or status.report,  # the scheduler may forget an end that we have seen
        polled_at=event.started,
        accounting=Accounting.ASKING if status.accounting is Accounting.ASKING else Accounting.NOT_ASKED,
    )
    return (status, [ReadRecord.NOW]) if context.intent.has_record else _conclude(status, context)


def _record_read(status: JobStatus, event: events.RecordRead, context: Context) -> Step:
    if status.is_with_worker or event.started < status.record_read_at:
        return status, ()
    earlier, status = status.record, _with_record(status, event)
    if status.phase is Phase.LEFT_QUEUE:  # an earlier read may have missed the record's last line
        return _conclude(status, context) if event.started >= status.since else (status, ())
    status = _in_queue(status, context.now)
    if status.phase is not Phase.EXITING or status.record is earlier:
        return status, ()
    exited = status.record and status.record.finished  # by another clock, so it may only shorten the delay
    age = (context.wall_clock - exited).total_seconds() if exited else 0
    return status, [PollAt(context.now + END_DELAY - min(max(age, 0), END_DELAY))]


def _command_read(status: JobStatus, event: events.CommandRead, context: Context) -> Step:
    """It stands for a poll, a record and accounting at once."""
    record, report = event.record, event.report
    if status.is_with_worker or event.started < status.record_read_at:
        return status, ()
    if status.run_number > 1:  # it has moved to a job of its own since the log was read
        return status, ()
    is_live = report is not None and not has_ended(report)
    status = status.replace(
        phase=status.phase if is_live else Phase.LEFT_QUEUE,
        state=report.state if report and is_live else status.state or JobState.QUEUED,
        report=report,
        record=record,
        record_read_at=event.started,
        started=record.started if record else None,
    )
    if is_live:
        return status, ()
    if further := further_runs.begun_elsewhere(status, context):  # its own record was read before the log
        return status.replace(phase=Phase.RESUBMITTING), [further]
    return _decide(status, context, patient=False)


def _with_record(status: JobStatus, event: events.RecordRead) -> JobStatus:
    record, earlier = event.record, status.record
    unreadable_at = status.record_unreadable_at if event.readable else event.started
    status = status.replace(record_read_at=event.started, record_unreadable_at=unreadable_at)
    if event.run != status.last_run and event.run.number >= status.last_run.number and event.readable:
        status = status.replace(last_run=event.run)
    if record is None or record == earlier:
        return status
    has_begun = record.attempt > max(status.requeued_attempts, earlier.attempt if earlier else 0)
    has_begun = has_begun and record.run >= status.run_number and not status.last_run.requeued
    state = JobState.RUNNING if has_begun and status.state in _WAITING_STATES else status.state
    return status.replace(record=record, started=record.first_started, state=state)


def _accounted(status: JobStatus, event: events.Accounted, context: Context) -> Step:
    if status.accounting is not Accounting.ASKING or event.started < status.since:
        return status, ()
    status, report = status.replace(accounting=Accounting.ASKED, accounted_at=event.started), event.report
    if report and not outcome.denies_the_start(report, status):
        if not has_ended(report):
            return _polled(status, Polled(report, max(event.started, status.polled_at)), context)
        status = status.replace(report=reports.combined(status.report, report))
    return _conclude(status, context)


def _conclude(status: JobStatus, context: Context) -> Step:
    """For a job that has left the queue, and whose record has been read since."""
    if status.accounting is Accounting.ASKING:
        return status, ()
    if context.intent.resubmittable and (further := further_runs.begun_elsewhere(status, context)):
        return status.replace(phase=Phase.RESUBMITTING), [further]
    if status.accounting is Accounting.NOT_ASKED:
        history = _needs_accounting(status, context)
        if history or outcome.may_lack_messages(status.last_attempt, status.report):
            return status.replace(accounting=Accounting.ASKING), [events.ReadAccounting(history)]
    if not (status.record or status.cancel) and context.intent.has_record and context.awaits_prerequisites:
        return _undecided(status, context)  # their outcomes may be the reason for its end
    return _decide(status, context, patient=_is_patient(status, context))


def _needs_accounting(status: JobStatus, context: Context) -> bool:
    record, report = status.last_attempt, status.report
    if not context.scheduler.accounting:
        return False
    if report is None or not has_ended(report):
        return context.scheduler.traits.history_overrules or not outcome.exited_undisturbed(record)
    if report.state is JobState.DONE and context.intent.has_record:
        return not (record and record.finished)
    return report.unconfirmed


def _is_patient(status: JobStatus, context: Context) -> bool:
    """Whether evidence may yet turn up. Only the time in which we have looked for it counts."""
    if context.in_session and not context.intent.has_record and status.accounting is Accounting.ASKED:
        return False  # it was started directly, so its backend's word is all there is
    grace = context.scheduler.settings.grace_period
    read_at = status.record_read_at if context.intent.has_record else context.now
    if has_ended(status.report):
        return read_at - status.since < grace / 4
    asked_at = status.accounted_at if status.accounting is Accounting.ASKED else context.now
    # A record that cannot be read is not a missing one.
    return min(read_at, status.polled_at, asked_at) - max(status.since, status.record_unreadable_at) < grace


def _decide(status: JobStatus, context: Context, *, patient: bool) -> Step:
    evidence = outcome.gather(
        status,
        context.template,
        context.failed_dependency,
        has_record=context.intent.has_record,
        patient=patient,
    )
    if (decided := outcome.decide(evidence)) is None:
        return _undecided(status, context)
    if further := further_runs.due(status, decided, context):
        return _resubmitting(status, further, decided)
    decided = further_runs.in_the_end(status, decided)
    if (submission := context.native.submission) and submission.fetches_results():
        return status.replace(phase=Phase.FETCHING), [events.Fetch(decided, patient)]
    return status, [events.StoreOutcome(decided)]


def _undecided(status: JobStatus, context: Context) -> Step:
    status = _with_some_state(status)
    if has_ended(status.report):
        return status, [ReadRecord.LATER]
    grace_ends = status.since + context.scheduler.settings.grace_period + 0.01
    return status, [_follow_up(status, context), *[PollAt(grace_ends)] * (grace_ends > context.now)]


def _worker_stopped(status: JobStatus, event: events.WorkerStopped, context: Context) -> Step:
    if not status.awaits_worker:
        return status, ()
    status = status.replace(phase=Phase.LEFT_QUEUE, accounting=Accounting.NOT_ASKED)
    return _with_some_state(status), [PollAt(context.now + max(context.now - status.since, 1))]


# From one run to the next.


def _resubmitting(status: JobStatus, further: Resubmit, decided: Outcome) -> Step:
    if decided.reason is TerminationReason.DEPENDENCY:
        why = "it waits to be submitted again, since its prerequisites may yet let it run"
    else:
        why = f"it waits to be retried after {decided.reason.name}, by a process that waits on the session"
    state = JobState.REQUEUED if status.started else JobState.QUEUED
    return status.replace(phase=Phase.RESUBMITTING, state=state, awaits_run=why), [further]


def _run_claimed(status: JobStatus, event: events.RunClaimed, context: Context) -> Step:
    """Only the record and a cancel outlast a native job."""
    has_begun = status.record and status.record.run >= event.number and not status.record.finished
    state = JobState.RUNNING if has_begun else JobState.REQUEUED if status.started else JobState.QUEUED
    fresh = NEW.replace(
        state=state,
        last_cancel=status.last_cancel,
        let_go=True,
        since=context.now,
        polled_at=context.now,
        record=status.record,
        started=status.started,
        run_number=event.number,
        last_run=status.last_run,
    )
    return fresh, ()


def _run_refused(status: JobStatus, event: events.RunRefused, context: Context) -> Step:
    if status.phase is not Phase.RESUBMITTING:
        return status, ()
    status = status.replace(phase=Phase.LEFT_QUEUE, last_refusal=event.why)
    return _decide(status, context, patient=False)


# What the journal keeps.


def _finished(status: JobStatus, event: events.Finished, context: Context) -> Step:
    ended: JobStatus = Ended(event.state, event.summary)
    if status.usage is not None or status.last_cancel:
        ended = ended.replace(usage=status.usage, last_cancel=status.last_cancel)
    return ended, ()


def _usage_read(status: JobStatus, event: events.UsageRead, context: Context) -> Step:
    return status.replace(usage=event.usage), ()


def _reaped(status: JobStatus, event: events.Reaped, context: Context) -> Step:
    final = status if status.finished else _finished(status, events.Finished(event.state, ""), context)[0]
    return final.replace(reaped=True), ()


_TRANSITIONS: dict[type[Event], Callable[[JobStatus, Any, Context], Step]] = {
    events.Submitted: _submitted,
    events.ControlSent: _control_sent,
    events.CancelRequested: _cancel_requested,
    events.HoldRequested: _hold_requested,
    events.LetGo: _let_go,
    Polled: _polled,
    events.Unmatched: _unmatched,
    events.PollFailed: _poll_failed,
    events.RecordRead: _record_read,
    events.CommandRead: _command_read,
    events.Accounted: _accounted,
    events.WorkerStopped: _worker_stopped,
    events.RunClaimed: _run_claimed,
    events.RunRefused: _run_refused,
    events.Finished: _finished,
    events.UsageRead: _usage_read,
    events.Reaped: _reaped,
}
