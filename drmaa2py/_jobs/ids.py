"""Between jobs and the ids and names by which users and schedulers know them."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from drmaa2py._jobs.rows import JobEntry, NativeJob, Submission
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend import Target

if TYPE_CHECKING:
    from drmaa2py._jobs.table import JobTable


def default_name(template: JobTemplate) -> str:
    return template.job_name or (template.remote_command or "").rpartition("/")[2] or "job"


@functools.lru_cache(64)
def reduced_name(name: str) -> str:
    """A name that every scheduler takes."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).replace("d2p", "d2_p")
    return (name if name[:1].isalpha() and name.upper() not in ("NONE", "ALL") else f"j{name}")[:64]


def array_id(submission: Submission) -> str:
    """The id of the first native job, unless that is a plain job's, which must go on meaning that job."""
    handle = submission.native_jobs[0].handle
    return handle.job_id if handle.indices else f"array-{submission.intent.token}"


def find_job(table: "JobTable", wanted: str) -> JobEntry | None:
    """The newest job with that id."""
    if natives := table.by_id.get(wanted):
        return None if natives[-1].shared else natives[-1].job_at(None)
    head, _, tail = wanted.rpartition("-")
    if tail.isdecimal() and (natives := table.by_id.get(head)) and natives[-1].shared:
        return natives[-1].jobs[int(tail) - 1] if 0 < int(tail) <= len(natives[-1].jobs) else None
    head, _, tail = wanted.rpartition(".")
    if tail.isdecimal() and (natives := table.by_id.get(head)) and not natives[-1].real:
        return natives[-1].job_at(int(tail))
    target = table.scheduler.backend.parse_id(wanted)
    if target and target.indices and (natives := table.by_id.get(target.handle.job_id)):
        return natives[-1].job_at(target.indices[0])
    return None


def find_array(table: "JobTable", wanted: str) -> Submission | None:
    natives = table.by_id.get(wanted)
    submission = natives[-1].submission if natives else table.submissions.get(wanted.removeprefix("array-"))
    is_array = submission and submission.intent.indices and submission.job(0)
    return submission if submission and is_array and array_id(submission) == wanted else None


def targets(jobs: Iterable[JobEntry], *, whole_if_unfinished: bool = True) -> list[Target]:
    """The shortest way to name these jobs to the scheduler.

    A whole array stands for all its unfinished tasks, or without `whole_if_unfinished` only for all its tasks.
    """
    by_native: dict[NativeJob, set[int]] = {}
    for job in jobs:
        by_native.setdefault(job.native, set()).add(job.native_index or 0)
    named = []
    for native, indices in by_native.items():
        others = (job for job in native.jobs if job.native is not native or job.native_index not in indices)
        whole = native.handle.indices is None or (
            native.submission is not None  # of an external array we know only single tasks
            and all(
                whole_if_unfinished and (job.status.finished or job.native is not native) for job in others
            )
        )
        named.append(Target(native.handle, None if whole else tuple(sorted(indices))))
    return named
