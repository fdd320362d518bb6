"""The generated lines that go with `watchdog.sh`: which clocks a job needs, and how they ask the scheduler."""

import math

from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._script import launching
from drmaa2py._script.text import assignments, fill, function
from drmaa2py._shell import fragment
from drmaa2py.backend import Traits


def timers(template: JobTemplate, traits: Traits, *, has_native_limit: bool) -> list[str]:
    """The commands that start them. `_d2_gather` expects the ranks' timer to be the last."""
    commands = []
    if template.deadline_time and not traits.enforces_deadline:
        commands.append("_d2_start_deadline")
    limit, step = None if has_native_limit else time_limit(template), traits.time_limit_step
    if limit and (not step or limit % step):
        commands.append("_d2_watch _d2_watch_limit")
    elif limit and template.retry and step != 1:  # a raised limit may be no multiple
        commands.append(f'[ "$((_d2_time_limit % {step}))" = 0 ] || _d2_watch _d2_watch_limit')
    if template.warning_time:
        commands.append(f"_d2_watch _d2_{'await' if launching.has_ranks(template) else 'watch'}_warning")
    if launching.has_ranks(template):
        commands.append("_d2_watch _d2_watch_ranks")
    return commands


def functions(template: JobTemplate, traits: Traits, *, has_native_limit: bool) -> str:
    limit, step, words = time_limit(template) or 0, traits.time_limit_step or 1, traits.shell
    warning, deadline = template.warning_time, template.deadline_time
    given = math.ceil(limit / step) * step
    settings = {
        "time_limit": given if has_native_limit else limit,
        "given_limit": given,
        "deadline": math.ceil(deadline.timestamp()) if deadline else "",
        "warning": (template.warning_signal or "SIGUSR1").removeprefix("SIG") if warning else "",
        "warning_time": math.ceil(warning.total_seconds()) if warning else "",
    }
    clock = fill(
        words.clock or "echo limit {given}",
        start="$_d2_began",
        given="$_d2_given_limit",
        known="$_d2_known_limit",
    )
    return "\n".join(
        [
            fragment(__package__, "watchdog"),
            assignments(settings),
            function("_d2_scheduler_clock", [clock]),
            function("_d2_cancel", [words.cancel or "false"]),
        ]
    )
