"""New jobs for failed ones, and then for the dependants that those had ruled out."""

import contextlib
import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from drmaa2py._jobs import dependencies, ids, retries
from drmaa2py._jobs.info import job_info
from drmaa2py._jobs.retries import Resources
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model import indices, retry, values
from drmaa2py._model.enums import JobState
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.errors import InvalidArgumentException, InvalidStateException, TimeoutException
from drmaa2py._model.struct import checked, plain, set_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import late_evidence, wait
from drmaa2py._site import caller
from drmaa2py._store import bulk_keys, entries
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import keys, prerequisites, submit
from drmaa2py._submit.call import Packing
from drmaa2py._submit.claim import Overtaken
from drmaa2py._submit.requests import Order
from drmaa2py._submit.validate import Plan, Planner

log = logging.getLogger("drmaa2py")

_DEPENDANTS_PATIENCE = 120
_STAGING = ("stage_in_files", "stage_out_files")


class More(NamedTuple):
    """What the new jobs get. An amount wins over its factor."""

    memory_factor: float
    time_factor: float
    amounts: Resources

    @classmethod
    def checked(
        cls, memory_factor: object, time_factor: object, memory: object, time_limit: object
    ) -> "More":
        span = None if time_limit is None else checked("time_limit", values.span, time_limit)
        size = None if memory is None else checked("memory", values.memory, memory)
        return cls(
            checked("memory_factor", retry.factor, memory_factor),
            checked("time_factor", retry.factor, time_factor),
            Resources(size, span and math.ceil(span.total_seconds())),
        )


def resubmit(
    table: SessionTable, planner: Planner, chosen: Sequence[JobEntry] | None, more: More
) -> list[JobEntry]:
    """Returns the new jobs, in the order of the old ones."""
    _update(table)
    wanted = set(_failed(table.jobs()) if chosen is None else _checked([_latest(job) for job in chosen]))
    failed = [job for job in wanted if _reason(job) is not Reason.DEPENDENCY]
    changes = {job: retries.changed_fields(_given(job), _resources(job, more)) for job in failed}
    new = _submit(table, planner, changes)
    ruled_out = (job for job in table.jobs() if _reason(job) is Reason.DEPENDENCY and not job.is_replaced)
    for _, group in itertools.groupby(sorted(ruled_out, key=_order), lambda job: job.submission):
        jobs = list(group)
        if jobs := jobs if _waits_for(jobs[0], new) else [job for job in jobs if job in wanted]:
            new |= _submit_dependants(table, planner, jobs)
    return [new[job] for job in sorted(new, key=_order)]


def _submit_dependants(
    table: SessionTable, planner: Planner, jobs: list[JobEntry]
) -> dict[JobEntry, JobEntry]:
    """Unless they are still ruled out, or nothing shows any longer how a prerequisite ended."""
    try:
        why = prerequisites.for_new_job(table, _given(jobs[0]).replace(**_repointed(jobs[0]))).failure()
    except prerequisites.UnknownPrerequisite as error:
        log.warning("the job %s is not submitted again: %s", jobs[0].job_id, error)
        return {}
    return {} if why else _submit(table, planner, {job: {} for job in jobs})


def failed_among(jobs: Sequence[JobEntry]) -> list[JobEntry]:
    wait.for_current_states(jobs)
    return _failed(jobs)


def _failed(jobs: Sequence[JobEntry]) -> list[JobEntry]:
    failed = (job for job in jobs if _reason(job) not in (None, Reason.CANCELLED, Reason.LOST))
    return [job for job in failed if not job.is_replaced]


def _update(table: SessionTable) -> None:
    """Dependants that are ruled out and still queued are about to be cancelled, and belong with the rest."""
    wait.for_current_states(table.live_jobs())
    natives = (native for native in table.live_native_jobs() if native.submission)
    doomed = [each for each in natives if dependencies.within(table, each.jobs[0].template).failure()]
    with contextlib.suppress(TimeoutException):
        wait.for_all(
            [job for each in doomed for job in each.unfinished_jobs()], wait.ended, _DEPENDANTS_PATIENCE
        )


def _checked(jobs: Sequence[JobEntry]) -> list[JobEntry]:
    for job in jobs:
        if not job.status.finished or job.status.state is JobState.DONE:
            state = job.status.state.name if job.status.state else "unfinished"
            raise InvalidStateException(f"cannot resubmit the job {job.job_id}, which is {state}")
    late_evidence.settle(jobs)
    return [job for job in dict.fromkeys(jobs) if job.status.state is not JobState.DONE]


def _reason(job: JobEntry) -> Reason | None:
    if not job.status.finished or job.status.state is JobState.DONE:
        return None
    return Reason[job.status.parsed_summary()["info"]["termination_reason"]]


def _order(job: JobEntry) -> tuple[float, int, int]:
    return job.submission.intent.at, job.submission.intent.serial, job.n


def _given(job: JobEntry) -> JobTemplate:
    return job.submission.template(job.n, as_given=True)


def _latest(job: JobEntry) -> JobEntry:
    while later := job.replacement():
        job = later
    return job


def _resources(job: JobEntry, more: More) -> Resources:
    """From what its last attempt had."""
    last = job_info(job)
    seconds = last.granted_time and math.ceil(last.granted_time.total_seconds())
    has_grown = (last.attempt or 1) > 1
    return Resources(
        more.amounts.memory or _scaled(job, "memory", last.granted_memory, more.memory_factor, has_grown),
        more.amounts.seconds or _scaled(job, "time", seconds or None, more.time_factor, has_grown),
    )


def _scaled(job: JobEntry, what: str, had: int | None, factor: float, has_grown: bool) -> int | None:
    if factor == 1:
        return had if has_grown else None
    if not had:
        raise InvalidArgumentException(
            f"{what}_factor: the job {job.job_id} had no known limit of {what} to multiply; give an amount"
        )
    return math.ceil(had * factor)


def _waits_for(job: JobEntry, others: dict[JobEntry, JobEntry]) -> bool:
    return any(each in others for each in dependencies.within(job.table, job.template).deciding())


def _repointed(job: JobEntry) -> dict[str, Any]:
    """Its prerequisites, each as the job or array that has since taken its place.

    If it has run they were met, and so those that the session no longer has are dropped.
    """
    named = {kind: names for kind in dependencies.KINDS if (names := getattr(_given(job), kind))}
    if '"dispatch_time"' in job.status.summary and _reason(job) is not Reason.DEPENDENCY:
        named = {
            kind: [name for name in named[kind] if dependencies.find(name, [job.table])] for kind in named
        }
    return {kind: [_latest_id(job, name) for name in names] or None for kind, names in named.items()}


def _latest_id(job: JobEntry, name: str) -> str:
    if array := ids.find_array(job.table, name):
        return ids.array_id(_latest_array(array))
    return _latest(found).job_id if (found := ids.find_job(job.table, name)) else name


def _latest_array(array: Submission) -> Submission:
    """Of all that have tasks in its place."""
    submissions = {_latest(job).submission for job in array.members()} | {array}
    return max(submissions, key=lambda each: (each.intent.at, each.intent.serial))


def _submit(
    table: SessionTable, planner: Planner, changes: dict[JobEntry, dict[str, Any]]
) -> dict[JobEntry, JobEntry]:
    """Those that were of one submission go in together, so that its `max_parallel` holds over them all."""
    for old, group in itertools.groupby(sorted(changes, key=_order), lambda job: job.submission):
        jobs = list(group)
        while True:
            with contextlib.suppress(Overtaken):
                _submit_in_turn(table, planner, old, {job: changes[job] for job in jobs})
                break
    return {job: _latest(job) for job in changes}


def _submit_in_turn(
    table: SessionTable, planner: Planner, old: Submission, changes: dict[JobEntry, dict[str, Any]]
) -> None:
    turn, bulk_links = keys.await_turn(table, old), bulk_keys.update(table)
    holders = {key: keys.look_up(table, key)[1] for key in {job.key for job in changes} if key is not None}
    alike: dict[str, list[JobEntry]] = {}
    for job in (job for job in changes if not job.replacement()):  # a rival may have been first
        alike.setdefault(repr(changes[job]), []).append(job)
    if orders := [_order_for(planner, jobs, changes[jobs[0]]) for jobs in alike.values()]:
        submit.submit(table, orders, holders, bulk_links, turn)
        table.write(entries.replaced(changes))


def _order_for(planner: Planner, jobs: list[JobEntry], changes: dict[str, Any]) -> Order:
    """With more memory or time, packed commands get a job each."""
    is_array, intent = jobs[0].index is not None, jobs[0].submission.intent
    planned, repointed = jobs[:1] if is_array else jobs, _repointed(jobs[0])
    return Order(
        [_plan(planner, job, changes | repointed) for job in planned],
        [job.key for job in planned],
        indices.parse(_indices(jobs)).ascending if is_array else None,
        intent.max_parallel,
        replaces=jobs,
        packing=Packing() if changes else Packing(intent.per_job, intent.at_once),
        continues=_latest_array(jobs[0].submission) if is_array else None,
    )


def _indices(jobs: Iterable[JobEntry]) -> list[int]:
    return [job.index or 0 for job in jobs]


def _plan(planner: Planner, job: JobEntry, changes: dict[str, Any]) -> Plan:
    """Over SSH, the paths that it stages were made absolute in the first caller's directory."""
    given = _given(job).replace(**changes)
    staged = {
        name: value for name in _STAGING if (value := getattr(job.template, name)) != getattr(given, name)
    }
    plan = planner.plan(given.replace(**staged), is_array=job.index is not None)
    if secrets := _lost_secrets(job, plan.template):
        plan = planner.plan(
            given.replace(**staged, secret_environment=secrets), is_array=job.index is not None
        )
    return plan._replace(given=plain(set_fields(given)), site_fields=plain(staged) | plan.site_fields)


def _lost_secrets(job: JobEntry, template: JobTemplate) -> dict[str, str]:
    """They were never stored. Like inherited variables, they now come from the caller."""
    secrets = {}
    for name in {*(job.submission.intent.secrets or ())} - {*(template.secret_environment or ())}:
        if (value := caller.variable(name)) is None:
            raise InvalidArgumentException(
                f"secret_environment: the job {job.job_id} had the secret {name}, which was not stored; "
                "set that variable here, or submit the job's template again"
            )
        secrets[name] = value
    return secrets
