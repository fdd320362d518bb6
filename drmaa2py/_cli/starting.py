"""Handing a template to a session, for `run` and `submit`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from drmaa2py import Job, JobSession, JobTemplate, tools
from drmaa2py._cli.lookup import JobLookup, temporary_session
from drmaa2py._cli.templates import PREREQUISITES
from drmaa2py._cli.terminal import say


def start(session: JobSession, template: JobTemplate, **once: Any) -> tuple[str, list[Job]]:
    """Submit a job or an array. Gives its id and its jobs."""
    if template.indices is None:
        job = session.run_job(template, **once)
        return job.job_id, [job]
    array = session.run_array(template.replace(indices=None), template.indices, **once)
    return array.job_array_id, array.jobs


def warn_of_retries(session: JobSession, template: JobTemplate, waited_for: str) -> None:
    if template.retry and template.retry.attempts > 1 and not session.supports("retry_unattended"):
        say(
            f"on {session.backend_name}, a further attempt may have to wait until a caller submits it; "
            f"'drmaa2py wait {waited_for}' does"
        )


@contextlib.contextmanager
def with_prerequisites(contact: str | None, listed: list[JobTemplate]) -> Iterator[list[JobTemplate]]:
    """With ids in place of keys and names. The library reads a job's true outcome only if its session is open."""
    with JobLookup(contact) as lookup:
        ids = functools.cache(lookup.ids)

        def resolved(template: JobTemplate) -> JobTemplate:
            given = {field: words for field in PREREQUISITES if (words := getattr(template, field))}
            found = {field: [job for word in words for job in ids(word)] for field, words in given.items()}
            return template if found == given else JobTemplate.from_dict(tools.set_fields(template) | found)

        yield [resolved(template) for template in listed]


def dry_run(contact: str | None, template: JobTemplate) -> None:
    with temporary_session(contact) as session, with_prerequisites(contact, [template]) as (template,):
        print(str(session.render(template)).rstrip("\n"))
