"""What the scheduler itself says about a job. It writes that to one file for each native job or array."""

import os

from drmaa2py._jobs.rows import Submission


def path(submission: Submission, first: int, count: int) -> str:
    """Its name holds the tag, which a scheduler then shows even where the site rewrites comments."""
    return f"{os.path.dirname(submission.path)}/{submission.tag(first, count)}.log"


def paths(submission: Submission) -> list[str]:
    parts = submission.native_jobs if submission.intent.has_record else ()
    return [path(submission, part.first, len(part.jobs)) for part in parts]
