"""Submitting under keys: within a session the same key gives the same job, from any process."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from drmaa2py._backoff import LongWait, attempts, pauses
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import InvalidSessionException
from drmaa2py._poll import late_evidence, wait
from drmaa2py._store import bulk_keys, entries, keys
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import recover, same_work, submit
from drmaa2py._submit.call import Call
from drmaa2py._submit.claim import Overtaken
from drmaa2py._submit.requests import Order
from drmaa2py._submit.validate import Plan, Planner


class Found(NamedTuple):
    """Task number `n` of a submission, or all of it if it is an array."""

    submission: Submission
    n: int

    def jobs(self) -> list[JobEntry]:
        submission = self.submission
        return (
            submission.members()
            if submission.intent.indices
            else list(filter(None, [submission.job(self.n)]))
        )

    def is_reaped(self) -> bool:
        if self.submission.intent.indices and not self.submission.intent.continues:
            return self.submission.reaped == self.submission.intent.count
        return bool(jobs := self.jobs()) and all(job.status.reaped for job in jobs)

    def has_failed(self) -> bool:
        """An array has failed once all of it has ended, and not all DONE."""
        statuses = [job.status for job in self.jobs()]
        ended = self.submission.complete and all(status.finished for status in statuses)
        return ended and any(status.state is not JobState.DONE for status in statuses)


def submit_once(table: SessionTable, planner: Planner, call: Call) -> list[Found]:
    """A job for each template: the one that its key has, else a new one."""
    while True:
        bulk_links = bulk_keys.update(table) if any(key is not None for key in call.keys) else 0
        found, free_keys, failed = _look_up_all(table, call)
        plans = {
            at: planner.plan(template, is_array=bool(call.indices))
            for at, template in enumerate(call.templates)
            if at not in found
        }
        groups = _by_resources(plans)
        orders = [_order(call, plans, group) for group in groups]
        try:
            until = call.room_until or math.inf
            for at, (each, _) in found.items():
                if not each.complete:
                    plan = planner.plan(call.templates[at], is_array=bool(call.indices))
                    submit.submit_rest(table, each.shared or each, plan, until)
            submissions = submit.submit(table, orders, free_keys, bulk_links, None, until) if orders else []
        except Overtaken:
            table.refresh()
            continue
        table.write(entries.replaced(failed))
        for submission, group in zip(submissions, groups, strict=True):
            found.update((at, Found(submission, n)) for n, at in enumerate(group))
        return [found[at] for at in range(len(call.templates))]


def _by_resources(plans: Mapping[int, Plan]) -> list[list[int]]:
    """The positions of those that can share a native array."""
    groups: dict[str, list[int]] = {}
    for at, plan in plans.items():
        groups.setdefault(plan.resources() if len(plans) > 1 else "", []).append(at)
    return list(groups.values())


def _order(call: Call, plans: Mapping[int, Plan], group: Sequence[int]) -> Order:
    named = [call.keys[at] for at in group]
    return Order(
        [plans[at] for at in group],
        named,
        call.indices,
        call.max_parallel,
        bool(call.room_until),
        packing=call.packing,
    )


def _look_up_all(
    table: SessionTable, call: Call
) -> tuple[dict[int, Found], dict[str, keys.Holder], list[JobEntry]]:
    """The jobs that keys have, by position in the call; the keys that pass to new jobs; and whose those were."""
    named = {at: key for at, key in enumerate(call.keys) if key is not None}
    holders = keys.holders(table.session.folder, list(named.values()))
    looked_up = {at: (key, *_await_holder(table, key, holders[key])) for at, key in named.items()}
    if call.retry_failed:
        held = [found for _, found, _ in looked_up.values() if found]
        wait.for_current_states([job for found in held for job in found.jobs()])
        late_evidence.settle(job for found in held if found.has_failed() for job in found.jobs())
    kept, free_keys, failed = {}, {}, list[JobEntry]()
    for at, (key, found, holder) in looked_up.items():
        if found and not (call.retry_failed and found.has_failed()):
            same_work.check(key, found.submission, found.n, call.templates[at], call.indices)
            kept[at] = found
        else:
            free_keys[key] = holder
            failed += found.jobs() if found else ()
    return kept, free_keys, failed


def look_up(table: SessionTable, key: str) -> tuple[Found | None, keys.Holder]:
    """The key's job, once whoever is submitting it has finished or has been cleared up after."""
    bulk_keys.update(table)
    return _await_holder(table, key, keys.holder(table.session.folder, key))


def await_turn(table: SessionTable, failed: Submission) -> keys.Holder:
    """Those who resubmit jobs of one submission take turns by a key that no user's text can be."""
    for _ in attempts(0.002, 1, waiting_for="another process that is resubmitting these jobs"):
        holder = keys.holder(table.session.folder, f"\0{failed.intent.token}")
        table.check(max_age=0)
        if holder.token is None or holder.token in table.removed:
            break
        rival = table.submissions.get(holder.token)
        if _is_settled(table, rival) if rival else bulk_keys.is_old(holder.token):
            break
    return holder


def _await_holder(table: SessionTable, key: str, linked: keys.Holder) -> tuple[Found | None, keys.Holder]:
    waiting: tuple[LongWait, Iterator[float]] | None = None
    while True:
        holder = linked if linked.token else _in_bulk(table, key, linked)
        if holder.token is None:  # a power cut can lose a link, but not the synced journal
            stored = None if holder.links else table.keyed.get(key)
            return _unless_reaped(Found(*stored)) if stored else None, holder
        if holder.token in table.removed:
            return None, holder
        submission = table.submissions.get(holder.token)
        if submission and _is_settled(table, submission.shared or submission):
            return _unless_reaped(Found(submission, holder.task_in(submission.intent, key))), holder
        long_wait, next_pauses = waiting = waiting or (LongWait(), pauses(0.002, 1))
        if (pause := next(next_pauses)) > 0.01 and submission is None and bulk_keys.is_old(holder.token):
            raise InvalidSessionException(
                f"the journal has lost the job with the key {key!r}, which may have run; use another key"
            )
        long_wait.note(f"the process that is submitting the key {key!r}")
        time.sleep(pause)
        table.check(max_age=0)
        linked = keys.holder(table.session.folder, key)


def _in_bulk(table: SessionTable, key: str, linked: keys.Holder) -> keys.Holder:
    """A free link over such a holder is from a rival that gave way, unless the key had passed on after a failure."""
    token, n = bulk_keys.known(table).holders.get(key, (None, 0))
    if not (submission := table.submissions.get(token or "")) or (
        linked.links and any(job.is_replaced for job in Found(submission, n).jobs())
    ):
        return linked
    return linked._replace(token=token, n=n)


def _is_settled(table: SessionTable, submission: Submission) -> bool:
    """Whether its jobs will stay. If its submitter has gone, this first clears up after it."""
    if submission.intent.token not in table.pending or not table.is_abandoned(submission):
        return submission.complete
    if not (submission.intent.wait_for_room and submission.accepted):
        recover.recover(table, submission)
    return submission.complete or bool(submission.intent.wait_for_room and submission.accepted)


def _unless_reaped(found: Found) -> Found | None:
    return None if found.is_reaped() else found
