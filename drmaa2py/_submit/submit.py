"""Submitting the jobs of one call: all of them, or none."""

import contextlib
import itertools
import math
import os
import shlex
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from drmaa2py._jobs import dependencies
from drmaa2py._jobs.dependencies import Prerequisite, Prerequisites
from drmaa2py._jobs.rows import JobEntry, NativeJob, Submission
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    InvalidArgumentException,
    InvalidStateException,
    TryLaterException,
    suggest,
)
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import commands, external, late_evidence, wait
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import bulk_keys, clusters, entries, keys
from drmaa2py._store.keys import Holder
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import claim, packing, recover, scripts
from drmaa2py._submit.requests import Order, Requests, intend
from drmaa2py._submit.room import Room
from drmaa2py.backend import Monitoring


class UnknownPrerequisite(InvalidArgumentException):
    """Neither a session nor the scheduler has a job with that id."""


class Rendering(NamedTuple):
    """A dry run: the submit command, and the script that the job would run."""

    command: list[str]
    script: str

    def __str__(self) -> str:
        return f"{shlex.join(self.command)}\n\n{self.script}"


def render(table: SessionTable, order: Order) -> Rendering:
    requests = _prepare(table, order, 0, alone=True)
    requests.submission.intent.has_record = True
    request = requests.request(0, requests.submission.intent.native_size)
    script = request.script + "\n" + next(iter(requests.files().values()))
    return Rendering(table.scheduler.backend.command(request), script)


def submit(
    table: SessionTable,
    orders: Sequence[Order],
    free_keys: dict[str, Holder],
    bulk_links: int,
    turn: Holder | None = None,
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
        _take_keys(table, wanted, free_keys, bulk_links)
        earlier: list[NativeJob] = []
        for requests in prepared:
            _submit_all(table, requests, earlier)
        for submission in submissions:
            commands.release(table, submission)
    except BaseException:
        recover.after_error(table, [each for each in submissions if each.intent.token in table.submissions])
        raise
    return wanted


def submit_rest(table: SessionTable, submission: Submission) -> None:
    """Go on with a submission that was interrupted while it waited for room."""
    recover.close_claims(table, submission, search=True)
    requests = Requests(table.scheduler, submission, find_prerequisites(table, submission.template()))
    if commands := submission.commands:
        requests.commands = Requests(table.scheduler, commands, Prerequisites())
    _submit_all(table, requests, list(submission.native_jobs))


def _prepare(table: SessionTable, order: Order, position: int, *, alone: bool) -> Requests:
    if order.packing.per_job > 1:
        packing.check(table.scheduler, order.plans[0].template, order.packing)
        if len(order.plans) > 1:
            return _prepare_packed(table, order, position, alone=alone)
    prerequisites = find_prerequisites(table, order.plans[0].template)
    draft = _draft(table, order, position, alone=alone)
    requests = Requests(table.scheduler, draft, prerequisites)
    draft.intent.resubmittable = bool(draft.template().retry or any(requests.checked_by_script))
    draft.intent.has_record |= draft.intent.resubmittable
    draft.intent.after_retry = prerequisites.may_be_retried()
    return requests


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
    plan = packing.shared_plan(commands, table.scheduler.shell)
    shared = Order([plan], None, indices, limit and limit // intent.at_once, order.wait_for_room)
    requests = _prepare(table, shared, position, alone=alone)
    intent.packed_in, requests.submission.intent.packs = requests.submission.intent.token, intent.token
    requests.commands = Requests(table.scheduler, commands, Prerequisites())
    return requests


def find_prerequisites(table: SessionTable, template: JobTemplate) -> Prerequisites:
    if not (template.after_success or template.after_failure or template.after_any):
        return Prerequisites()
    table.refresh()
    poller = poller_for(table.scheduler)
    tables = [table, *poller.sessions()]

    def find(kind: str, name: str) -> Prerequisite:
        found = dependencies.find(name, tables) or Prerequisite(name, external.find(poller, name))
        if not found.subject:
            raise UnknownPrerequisite(f"{kind}: no open session and no scheduler knows the job {name!r}")
        return found

    found = Prerequisites(
        *([find(kind, name) for name in getattr(template, kind) or ()] for kind in dependencies.KINDS)
    )
    # A scheduler that has forgotten a prerequisite takes it for a success, or refuses the job.
    wait.for_current_states(found.unfinished())
    late_evidence.settle(found.deciding())
    for job in found.unfinished():
        if job.table is not table and not job.is_external:
            _check_other_session(job)
        if doubt := job.native.identity.doubt:
            raise InvalidStateException(f"cannot wait for the job {job.job_id}: {doubt}")
    return found


def _check_other_session(prerequisite: JobEntry) -> None:
    """A process that has only the dependant's session open could not tell when the last attempt has ended."""
    may_be_retried = prerequisite.template.retry or prerequisite.submission.intent.after_retry
    if prerequisite.native.shared or (may_be_retried and not prerequisite.table.scheduler.traits.retries):
        kind = "has retry" if prerequisite.template.retry else "shares a job or waits for one with retry"
        raise InvalidArgumentException(
            f"cannot wait for the job {prerequisite.job_id}, which {kind} and is in another session; use one session"
        )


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


def _submit_all(table: SessionTable, requests: Requests, earlier: list[NativeJob]) -> None:
    """One native job after the other. `earlier` gains each."""
    submission, intent = requests.submission, requests.submission.intent
    _provide_inputs(table.scheduler, requests)
    files = {path: os.fsencode(text) for path, text in requests.files().items()}
    room = Room(table, submission)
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
            raise _explained(submission, error) from None
        else:
            room.accepted(count)
            files = {}


def _explained(submission: Submission, refusal: Drmaa2Exception) -> Drmaa2Exception:
    unknown = None
    if isinstance(refusal, InvalidArgumentException):
        unknown = _unknown_queue(submission.table.scheduler, submission.template(), refusal)
        scripts.name_the_line(submission.template(as_given=True), unknown or refusal)
    if not unknown:
        packing.explain_refusal(submission, refusal)
    return unknown or refusal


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


def _has_outlived_a_prerequisite(scheduler: Scheduler, prerequisites: Prerequisites) -> bool:
    """Slurm 23.02 and LSF refuse a job whose prerequisite they have forgotten, and we may not know of its end."""
    poller_for(scheduler).update(jobs := prerequisites.unfinished(), max_age=0)
    return any(job.status.finished for job in jobs)


def _rule_out(table: SessionTable, submission: Submission, first: int, why: str) -> None:
    """A dependency has already failed, so the scheduler need not hear of the jobs."""
    now = datetime.now(timezone.utc)
    info = {"termination_reason": TerminationReason.DEPENDENCY, "annotation": why, "finish_time": now}
    table.write([entries.ruled_out(submission, first, info)], essential=True)


def _unknown_queue(
    scheduler: Scheduler, template: JobTemplate, refusal: Drmaa2Exception
) -> Drmaa2Exception | None:
    """A refusal that names the field and the nearest name, if the submit command refused an unknown queue."""
    backend, queue = scheduler.backend, template.queue_name
    if queue and refusal.command and isinstance(backend, Monitoring):
        with contextlib.suppress(Drmaa2Exception):
            if queue not in (names := [each.name for each in backend.queues(None) if each.name]):
                words = " ".join((refusal.output or "").split())
                error = InvalidArgumentException(
                    f"queue_name: there is no queue {queue!r}{suggest(queue, names)} [{words}]"
                )
                error.command, error.output = refusal.command, refusal.output
                return error
    return None
