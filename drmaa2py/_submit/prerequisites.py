"""Finding the jobs that a template waits for, in any open session or at the scheduler."""

from collections.abc import Mapping

from drmaa2py._jobs import dependencies
from drmaa2py._jobs.dependencies import Ends, Prerequisite, Prerequisites
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.errors import InvalidArgumentException, InvalidStateException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll import external, late_evidence, wait
from drmaa2py._poll.poller import poller_for


class UnknownPrerequisite(InvalidArgumentException):
    """Neither a session nor the scheduler has a job with that id."""


def look_up(table: JobTable, template: JobTemplate, ended: Mapping[str, Ends] = {}) -> Prerequisites:
    """With their present states. Those in `ended`, and those that nobody knows, have no jobs."""
    if not (template.after_success or template.after_failure or template.after_any):
        return Prerequisites()
    table.refresh()
    poller = poller_for(table.scheduler)
    tables = [table, *poller.sessions()]

    def find(name: str) -> Prerequisite:
        if name in ended:
            return Prerequisite(name, (), ended[name])
        return dependencies.find(name, tables) or Prerequisite(name, external.find(poller, name))

    found = Prerequisites(
        *([find(name) for name in getattr(template, kind) or ()] for kind in dependencies.KINDS)
    )
    # A scheduler that has forgotten a prerequisite takes it for a success, or refuses the job.
    wait.for_current_states(found.unfinished())
    late_evidence.settle(found.deciding())
    return found


def for_new_job(table: JobTable, template: JobTemplate) -> Prerequisites:
    """Raises unless a job can wait for them all."""
    found = look_up(table, template)
    for kind, listed in zip(dependencies.KINDS, found, strict=True):
        for name in (each.name for each in listed if not each.subject):
            raise UnknownPrerequisite(f"{kind}: no open session and no scheduler knows the job {name!r}")
    if any(
        isinstance(each.subject, Submission) and not each.subject.complete for kind in found for each in kind
    ):
        raise InvalidStateException(
            "cannot wait for an array that is only partly submitted; submit the rest first"
        )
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
