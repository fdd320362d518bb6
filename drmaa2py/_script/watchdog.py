"""The generated lines that go with `watchdog.sh`: which clocks a job needs, and how they ask the scheduler."""

import math
import re
from collections.abc import Iterator

from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._script.launching import has_ranks
from drmaa2py._script.text import assignments, fill, fixed, function
from drmaa2py.backend import ShellWords, Traits


def functions(submission: Submission, traits: Traits) -> str:
    template, words, step = submission.template(), traits.shell, traits.time_limit_step or 1
    limit, has_native_limit = time_limit(template) or 0, _has_native_limit(words, submission)
    if not (timers := [*_timers(template, traits, 0 if has_native_limit else limit)]):
        return ""
    given, deadline = math.ceil(limit / step) * step, template.deadline_time
    settings = {
        "time_limit": given if has_native_limit else limit,
        "given_limit": given,
        "deadline": deadline and math.ceil(deadline.timestamp()),
    }
    clock = fill(
        words.clock or "echo limit {given}",
        start="$_d2_began",
        given="$_d2_given_limit",
        known="$_d2_known_limit",
    )
    parts = [
        fixed("watchdog"),
        assignments(settings | warning_settings(template)),
        function("_d2_start_timers", timers),
        function("_d2_scheduler_clock", [clock]),
        function("_d2_cancel", [words.cancel or "false"]),
    ]
    return "\n".join(parts)


def warning_settings(template: JobTemplate) -> dict[str, object]:
    if not template.warning_time:
        return {"warning": None, "warning_time": None}
    signal = (template.warning_signal or "SIGUSR1").removeprefix("SIG")
    return {"warning": signal, "warning_time": math.ceil(template.warning_time.total_seconds())}


def _has_native_limit(words: ShellWords, submission: Submission) -> bool:
    """The scheduler's clock cannot tell such a limit from the template's rounded one, if they are equal."""
    if not (words.limit_option and (options := submission.template().native_options)):
        return False
    return bool(re.search(words.limit_option, " ".join(options.get(submission.table.scheduler.name, ()))))


def _timers(template: JobTemplate, traits: Traits, limit: int) -> Iterator[str]:
    """The commands that start them. `_d2_gather` expects the ranks' timer to be the last."""
    step = traits.time_limit_step
    if template.deadline_time and not traits.enforces_deadline:
        yield "_d2_start_deadline || return"
    if limit and (not step or limit % step):
        yield "_d2_watch _d2_watch_limit"
    elif limit and template.retry and step != 1:  # a raised limit may be no multiple
        yield f'[ "$((_d2_time_limit % {step}))" = 0 ] || _d2_watch _d2_watch_limit'
    if template.warning_time:
        yield f"_d2_watch _d2_{'await' if has_ranks(template) else 'watch'}_warning"
    if has_ranks(template):
        yield "_d2_watch _d2_watch_ranks"
