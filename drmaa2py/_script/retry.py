"""The generated lines that go with `retry.sh` and `helper.sh`: a job's rule, and how it asks the scheduler."""

import math
from collections.abc import Iterator

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate, memory_per_machine, time_limit
from drmaa2py._script.text import assignments, command_of, function
from drmaa2py._shell import fragment
from drmaa2py.backend import Traits

_NEXT = {"memory": "attempt_memory", "seconds": "attempt_seconds", "avoid": "avoid"}
_CHANGES = {"memory": "new_memory", "seconds": "new_seconds", "avoid": "avoid", "ending": "ending"}
_IF_ATTEMPTS_REMAIN = '[ "$_d2_attempt" -ge "$_d2_attempts" ] ||'


def rule(template: JobTemplate) -> tuple[int, str]:
    """The attempts that it may have, and the reasons and statuses that lead to another."""
    if not (retry := template.retry):
        return 0, ""
    return retry.attempts, ",".join([*(reason.name for reason in retry.on), *map(str, retry.on_exit)])


def functions(submission: Submission, traits: Traits, stub: str) -> str:
    """`stub` is that of any of the submission's jobs, after its arguments."""
    template, words = submission.template(), traits.shell
    if not (retry := template.retry):
        return ""
    max_time = math.ceil(retry.max_time.total_seconds()) if retry.max_time else "-"
    owns_output, owns_error = _own_streams(submission)
    settings = {
        "memory_growth": f"{_number(retry.memory_factor)} {retry.max_memory or '-'}",
        "time_growth": f"{_number(retry.time_factor)} {max_time}",
        "first_memory": memory_per_machine(template) or "-",
        "time_limit": time_limit(template) or 0,
        "limit_step": traits.time_limit_step or 1,
        "owns_output": "yes" * owns_output,
        "owns_error": "yes" * owns_error,
        "requeues": "yes" * bool(words.requeue),
        "has_helper": "yes" * bool(words.submit_helper),
        "max_parallel": submission.intent.max_parallel or 0,
        "turn": "",
        "stub": stub,
    }
    commands = {
        "why_ending": command_of(words.why_ending),
        "granted": command_of(words.granted),
        "allows": command_of(words.allows, **_NEXT),
        "requeue": command_of(words.requeue, **_CHANGES),
        "submit_helper": command_of(words.submit_helper, job="part_id"),
        "resubmit": command_of(words.resubmit, tag="run_tag", after="turn", **_NEXT),
    }
    return "\n".join(
        [
            fragment(__package__, "retry"),
            fragment(__package__, "helper") if words.submit_helper else "",
            assignments(settings),
            *(function(f"_d2_scheduler_{name}", [text]) for name, text in commands.items()),
        ]
    )


def begin(template: JobTemplate, traits: Traits) -> Iterator[str]:
    if template.retry and traits.shell.submit_helper:
        yield f"{_IF_ATTEMPTS_REMAIN} _d2_leave_helper"
    if template.retry and traits.shell.granted:
        yield f"{_IF_ATTEMPTS_REMAIN} _d2_note_granted"


def end(template: JobTemplate, traits: Traits) -> Iterator[str]:
    """After the exit line. It succeeds if the task may run again."""
    if not template.retry:
        yield '[ -n "$_d2_rerunnable" ] && [ -n "$_d2_inherits" ]'  # a site's epilog can still requeue it
        return
    if traits.shell.requeue and not traits.retries:
        yield f"{_IF_ATTEMPTS_REMAIN} _d2_retry_if_due"
    yield "_d2_may_be_retried"


def _number(factor: float) -> str:
    return repr(factor).removesuffix(".0")


def _own_streams(submission: Submission) -> tuple[bool, bool]:
    """Whether each task has an output file, and an error file, that no other has."""
    intent = submission.intent
    numbers = range(intent.count if len(intent.templates) > 1 else min(intent.count, 2))
    paths = [
        places.fill(
            places.places(submission.template(n), intent.directory),
            home=intent.home,
            stem=submission.task_path(n),
            index=n if intent.indices else 0,
            job_id=str(n),
        )
        for n in numbers
    ]
    return len({each.output for each in paths}) == len(paths), len({each.error for each in paths}) == len(
        paths
    )
