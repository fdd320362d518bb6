"""Submitting the jobs of one call: all of them, or none."""

import itertools
import math
import os
from collections.abc import Sequence
from datetime import datetime, timezone

from drmaa2py._jobs.dependencies import Prerequisites
from drmaa2py._jobs.rows import Intent, NativeJob, Submission
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    InvalidArgumentException,
    TryLaterException,
)
from drmaa2py._poll import commands
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import bulk_keys, clusters, entries, keys
from drmaa2py._store.keys import Holder
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import claim, packing, prerequisites, recover
from drmaa2py._submit.call import Rendering
from drmaa2py._submit.requests import Order, Requests, intend
from drmaa2py._submit.room import Room
from drmaa2py._submit.validate import Plan, inherited_environment
from drmaa2py.backend import Dependencies, Traits


def render(table: SessionTable, order: Order) -> Rendering:
    requests = _prepare(table, order, 0, alone=True)
    requests.submission.intent.has_record = True
    request = requests.request(0, requests.submission.intent.native_size)
    backend = table.scheduler.backend
    texts = [backend.description(request), request.script, next(iter(requests.files().values()))]
    return Rendering(backend.command(request), "\n".join(filter(None, texts)))


def submit(
    table: SessionTable,
    orders: Sequence[Order],
    free_keys: dict[str, Holder],
    bulk_links: int,
    turn: Holder | None = None,
    room_until: float = math.inf,
) -> list[Submission]:
    """Raises `Overtaken` if another process got a key or the `turn` first. `bulk_links` preceded the look-up."""
    prepared = [_prepare(table, order, at, alone=len(orders) == 1) for at, order in enumerate(orders)]
    submissions = [requests.submission for requests in prepared]
    wanted = [
        requests.commands.submission if requests.commands else requests.submission for requests in prepared
    ]
    cluster = clusters.for_new_jobs(table)
    for submission in submissions:
        submission.intent.cluster = cluster
    for before, after in itertools.pairwise(each.intent for each in wanted if each.intent.continues):
        after.continues = before.token
    try:
        table.begin([*(each for each in wanted if each.intent.packed_in), *submissions])
        if turn and not turn.pass_to(submissions[-1].intent.token, 0):
            raise claim.Overtaken("another process is resubmitting these jobs")
        if free_keys:
            _take_keys(table, wanted, free_keys, bulk_links)
        earlier: list[NativeJob] = []
        for requests in prepared:
            _submit_all(table, requests, earlier, room_until)
        for submission in submissions:
            commands.release(table, submission)
    except BaseException:
        recover.after_error(table, [each for each in submissions if each.intent.token in table.submissions])
        raise
    for submission in submissions:
        if submission.intent.withheld and table.release_due:
            table.release_due(submission)
    return wanted


def submit_rest(table: SessionTable, submission: Submission, plan: Plan, room_until: float) -> None:
    """Go on with a submission that was interrupted while it waited for room. The plan has its secrets."""
    recover.close_claims(table, submission, search=True)
    awaited = prerequisites.for_new_job(table, submission.template())
    environment = inherited_environment(table.scheduler, plan.template)
    requests = Requests(submission, awaited, environment)
    if commands := submission.commands:
        requests.commands = Requests(commands, Prerequisites(), environment)
    _submit_all(table, requests, list(submission.native_jobs), room_until)


def _prepare(table: SessionTable, order: Order, position: int, *, alone: bool) -> Requests:
    if order.packing.per_job > 1:
        packing.check(table.scheduler, order.plans[0].template, order.packing)
        if len(order.plans) > 1:
            return _prepare_packed(table, order, position, alone=alone)
    scheduler, template = table.scheduler, order.plans[0].template
    awaited = prerequisites.for_new_job(table, template)
    draft = _draft(table, order, position, alone=alone)
    requests = Requests(draft, awaited, inherited_environment(scheduler, template))
    draft.intent.withheld = _is_withheld(draft.intent, scheduler.traits, awaited)
    draft.intent.resubmittable = bool(draft.template().retry or any(requests.checked_by_script))
    draft.intent.has_record |= draft.intent.resubmittable
    draft.intent.after_retry = awaited.may_be_retried()
    return requests


def _is_withheld(intent: Intent, traits: Traits, awaited: Prerequisites) -> bool:
    """A scheduler's own throttle holds only within one array."""
    if traits.dependencies is not Dependencies.NONE:
        return False
    is_throttled = traits.throttles_arrays and intent.native_size == intent.count and not intent.wait_for_room
    return bool(awaited.unfinished()) or (
        (intent.max_parallel or intent.count) < intent.count and not is_throttled
    )


def _draft(table: SessionTable, order: Order, position: int, *, alone: bool) -> Submission:
    draft = Submission(
        table, intend(table.scheduler, order, serial=table.next_serial + position, alone=alone)
    )
    draft.remember([plan.template for plan in order.plans])
    return draft


def _prepare_packed(table: SessionTable, order: Order, position: int, *, alone: bool) -> Requests:
    """What goes to the scheduler is the shared jobs."""
    commands, limit = _draft(table, order, position, alone=alone), order.max_parallel
    intent = commands.intent
    intent.per_job, intent.at_once = order.packing.within(intent.count, limit)
    intent.hold_until_complete, intent.resubmittable = False, commands.template().retry is not None
    indices = range(1, math.ceil(intent.count / intent.per_job) + 1)
    plan = packing.shared_plan(commands, order.plans[0].template, table.scheduler.shell)
    shared = Order([plan], None, indices, limit and limit // intent.at_once, order.wait_for_room)
    requests = _prepare(table, shared, position, alone=alone)
    intent.packed_in, requests.submission.intent.packs = requests.submission.intent.token, intent.token
    environment = inherited_environment(table.scheduler, order.plans[0].template)
    requests.commands = Requests(commands, Prerequisites(), environment)
    return requests


def _take_keys(
    table: SessionTable, submissions: Sequence[Submission], free_keys: dict[str, Holder], bulk_links: int
) -> None:
    """In the same order in every process, so that of two rivals one gets them all."""
    intents = [submission.intent for submission in submissions]
    wanted = {key: (each, n) for each in intents for n, key in enumerate(each.keys or ()) if key is not None}
    unused = {key for key in wanted if not (free_keys[key].links or free_keys[key].token)}
    in_bulk = {key for key in unused if wanted[key][0].packed_in}
    for key in sorted(wanted.keys() - in_bulk):
        if not free_keys[key].pass_to(wanted[key][0].token, wanted[key][1]):
            raise claim.Overtaken(f"another process is submitting the key {key!r}")
    if in_bulk:
        is_first = bulk_keys.take(table, bulk_links, sorted({wanted[key][0].token for key in in_bulk}))
        is_first = is_first and not any(
            each.links for each in keys.holders(table.session.folder, [*in_bulk]).values()
        )
    else:
        is_first = not (wanted and bulk_keys.has_grown(table, bulk_links))
    if not is_first:
        raise claim.Overtaken("another process is submitting keys")


def _submit_all(table: SessionTable, requests: Requests, earlier: list[NativeJob], room_until: float) -> None:
    """One native job after the other. `earlier` gains each."""
    submission, intent = requests.submission, requests.submission.intent
    _provide_inputs(table.scheduler, requests)
    files = {path: os.fsencode(text) for path, text in requests.files().items()}
    room = Room(table, submission, room_until)
    while (first := submission.accepted) < intent.count:  # read once, as a rival may be submitting it too
        if why := requests.prerequisites.failure():
            _rule_out(table, submission, first, why)
            return
        count = room.next_count(first)
        try:
            request = requests.request(first, count, earlier)
            earlier.append(claim.submit_native_job(table, submission, first, request, files))
        except TryLaterException as error:
            if _has_outlived_a_prerequisite(table.scheduler, requests.prerequisites):
                continue
            if not intent.wait_for_room or isinstance(error, claim.Overtaken):
                raise
            room.refused(count, earlier, error)
        except (InvalidArgumentException, DeniedByDrmsException) as error:
            from drmaa2py._submit import refusals

            raise refusals.explained(submission, error) from None
        else:
            room.accepted(count)
            files = {}


def _provide_inputs(scheduler: Scheduler, requests: Requests) -> None:
    """Keep the records that the script's dependency check will read, and send what a remote job stages in."""
    checked = (job for jobs in requests.checked_by_script for job in jobs)
    for prerequisite in {each.submission for job in checked for each in (job, job.carrier)}:
        if not prerequisite.keeps_records and isinstance(table := prerequisite.table, SessionTable):
            table.write([entries.keeps_records(prerequisite)], essential=True)
    submission = (requests.commands or requests).submission
    if scheduler.host.is_remote and submission.template().stage_in_files and not submission.accepted:
        from drmaa2py._store import staging  # it loads tarfile

        staging.send(scheduler.host, submission)


def _has_outlived_a_prerequisite(scheduler: Scheduler, awaited: Prerequisites) -> bool:
    """Slurm 23.02 and LSF refuse a job whose prerequisite they have forgotten, and we may not know of its end."""
    poller_for(scheduler).update(jobs := awaited.unfinished(), max_age=0)
    return any(job.status.finished for job in jobs)


def _rule_out(table: SessionTable, submission: Submission, first: int, why: str) -> None:
    """A dependency has already failed, so the scheduler need not hear of the jobs."""
    now = datetime.now(timezone.utc)
    info = {"termination_reason": TerminationReason.DEPENDENCY, "annotation": why, "finish_time": now}
    table.write([entries.ruled_out(submission, first, info)], essential=True)
