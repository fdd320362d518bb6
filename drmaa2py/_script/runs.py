"""The generated lines for a task that may be started more than once: a dependant, or a job with `retry`.

They go with `runs.sh`, `verdicts.sh`, `dependencies.sh`, `retry.sh` and `helper.sh`.
"""

import math
from collections.abc import Iterator, Sequence

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate, memory_per_machine, time_limit
from drmaa2py._script.text import assignments, fill, fixed, function
from drmaa2py.backend import ShellWords, Traits

_NEXT = {"memory": "attempt_memory", "seconds": "attempt_seconds", "avoid": "avoid"}
# The `ShellWords`, and for each `{name}` in them the script's variable.
_OF_RETRIES: dict[str, dict[str, str]] = {
    "why_ending": {},
    "granted": {},
    "allows": _NEXT,
    "requeue": {"memory": "new_memory", "seconds": "new_seconds", "avoid": "avoid", "ending": "ending"},
    "submit_helper": {"job": "part_id"},
    "resubmit": {"tag": "run_tag", "after": "turn", **_NEXT},
}


def rule(template: JobTemplate) -> tuple[int, str]:
    """The attempts that it may have, and the reasons and statuses that lead to another."""
    if not (retry := template.retry):
        return 0, ""
    return retry.attempts, ",".join([*(reason.name for reason in retry.on), *map(str, retry.on_exit)])


def functions(submission: Submission, traits: Traits, prerequisites: Sequence[str], stub: str) -> str:
    """`prerequisites` is from `check_prerequisites`. `stub` is that of any of its jobs, after the arguments."""
    template, given, words = submission.template(), submission.table.scheduler.settings, traits.shell
    grace, limit = given.grace_period, time_limit(template) if prerequisites else None
    settings = {
        "retry_on": rule(template)[1],
        "evidence_wait": int(min(grace, limit or grace) / 2),
        "command_timeout": math.ceil(given.command_timeout),
        "waits_again": bool(words.wait_again),
        "requeue_status": words.requeue_status or 1,
    }
    parts = [words.functions, fixed("verdicts", "runs"), assignments(settings)]
    parts.append(_asking(words, "ended", job="asked", tag="asked_tag"))
    if prerequisites:
        parts += [fixed("dependencies"), function("_d2_prerequisites", prerequisites)]
        parts.append(_asking(words, "wait_again", jobs="awaited"))
    return "\n".join([*parts, *_retrying(submission, traits, stub)])


def _asking(words: ShellWords, name: str, **variables: str) -> str:
    """A function that runs the backend's command of that name, for a bounded time."""
    text = fill(getattr(words, name), **{key: f'"$_d2_{variable}"' for key, variable in variables.items()})
    return function(
        f"_d2_scheduler_{name}", [function("_d2_bounded_text", [text]), "_d2_run_bounded"] if text else []
    )


def _retrying(submission: Submission, traits: Traits, stub: str) -> Iterator[str]:
    template, words = submission.template(), traits.shell
    if not (retry := template.retry):
        return
    max_time = math.ceil(retry.max_time.total_seconds()) if retry.max_time else "-"
    paths = _places_of_tasks(submission)
    settings = {
        "memory_growth": f"{_number(retry.memory_factor)} {retry.max_memory or '-'}",
        "time_growth": f"{_number(retry.time_factor)} {max_time}",
        "first_memory": memory_per_machine(template) or "-",
        "time_limit": time_limit(template) or 0,
        "limit_step": traits.time_limit_step or 1,
        "owns_output": len({each.output for each in paths}) == len(paths),
        "owns_error": len({each.error for each in paths}) == len(paths),
        "requeues": bool(words.requeue and not traits.retries),
        "has_helper": bool(words.submit_helper),
        "tells_granted": bool(words.granted),
        "max_parallel": submission.intent.max_parallel or 0,
        "turn": None,
        "stub": stub,
    }
    yield fixed("retry", "helper") if words.submit_helper else fixed("retry")
    yield assignments(settings)
    yield from (_asking(words, name, **variables) for name, variables in _OF_RETRIES.items())


def _number(factor: float) -> str:
    return repr(factor).removesuffix(".0")


def _places_of_tasks(submission: Submission) -> list[places.Places]:
    """Of enough tasks to tell whether any two have the same stream."""
    intent = submission.intent
    return [
        places.fill(
            places.places(submission.template(n), intent.directory),
            home=intent.home,
            stem=submission.task_path(n),
            index=n if intent.indices else 0,
            job_id=str(n),
        )
        for n in range(intent.count if len(intent.templates) > 1 else min(intent.count, 2))
    ]
