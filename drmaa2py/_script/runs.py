"""The generated lines that go with `runs.sh` and `verdicts.sh`, for a task that may be started more than once."""

import math
from collections.abc import Sequence

from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import time_limit
from drmaa2py._script import retry
from drmaa2py._script.text import assignments, command_of, function
from drmaa2py._shell import fragment
from drmaa2py.backend import ShellWords


def functions(submission: Submission, words: ShellWords, prerequisites: Sequence[str]) -> str:
    """`prerequisites` is from `check_prerequisites`."""
    if not submission.intent.resubmittable:
        return function("_d2_begin_run", [])
    template, given = submission.template(), submission.table.scheduler.settings
    grace, limit = given.grace_period, time_limit(template) if prerequisites else None
    settings = {
        "retry_on": retry.rule(template)[1],
        "evidence_wait": int(min(grace, limit or grace) / 2),
        "command_timeout": math.ceil(given.command_timeout),
        "waits_again": "yes" * bool(words.wait_again),
        "requeue_status": words.requeue_status or 1,
    }
    parts = [words.functions, fragment(__package__, "verdicts"), fragment(__package__, "runs")]
    parts += [
        assignments(settings),
        function("_d2_scheduler_ended", [command_of(words.ended, job="asked", tag="asked_tag")]),
    ]
    if not prerequisites:
        return "\n".join([*parts, function("_d2_check_prerequisites", [])])
    wait_again = function("_d2_scheduler_wait_again", [command_of(words.wait_again, jobs="awaited")])
    parts += [fragment(__package__, "dependencies"), wait_again, function("_d2_prerequisites", prerequisites)]
    return "\n".join(parts)
