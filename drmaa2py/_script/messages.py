"""What the scheduler itself says about a job. It writes that to one file for each native job or array.

The script copies its job's lines to the error stream as it starts and as it ends. If it was killed, or the
scheduler spoke only afterwards, the process that sees the end does that, with the same shell function.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from drmaa2py._jobs.rows import Submission
from drmaa2py._script import scheduler
from drmaa2py._shell import quote
from drmaa2py.backend import Host, ShellWords


class Files(NamedTuple):
    """Of one job."""

    messages: str
    record: str
    error: str


def path(submission: Submission, first: int, count: int) -> str:
    """Its name holds the tag, which a scheduler then shows even where the site rewrites comments."""
    return f"{os.path.dirname(submission.path)}/{submission.tag(first, count)}.log"


def paths(submission: Submission) -> list[str]:
    parts = submission.native_jobs if submission.intent.has_record else ()
    return [path(submission, part.first, len(part.jobs)) for part in parts]


def copy(host: Host, words: ShellWords, jobs: Sequence[tuple[str, str, str]]) -> None:
    """No line is copied twice. The records may then tell of a limit, so read them again."""
    calls = (" ".join(["_d2_copy_messages", *map(quote, files)]) for files in jobs)
    script = [scheduler.messages(words), *calls, ""]
    host.run(["/bin/sh"], stdin="\n".join(script))
