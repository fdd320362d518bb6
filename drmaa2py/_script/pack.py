"""The generated lines that go with `pack.sh` and `workers.sh`, which run the commands that share a job."""

import operator
import os
from collections.abc import Sequence

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.constants import CAUSE_FILE
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._script import watchdog
from drmaa2py._script.text import assignments, fixed, function
from drmaa2py._shell import fragment, is_exportable, quote
from drmaa2py.backend import Traits

_FORKS = "_DRMAA2PY_FORKS"
"""A template with this variable has a Python script that runs `plain_worker.Forking` when it is asked to."""
_FEWEST_TURNS = 8
"""The commands for each worker that make up for the start of a Python."""
_NOT_PLAIN = (
    *("setup", "container", "resource_limits", "warning_time", "stage_in_files", "stage_out_files"),
    *("input_path", "output_path", "error_path", "join_files"),
)
_start_of = operator.attrgetter("remote_command", "working_directory", "job_environment", *_NOT_PLAIN)


def of_shared_job(shared: Submission) -> str:
    """A shared job starts its commands' script in its own shell, since dash would drop exported functions."""
    script = f"{os.path.dirname(shared.path)}/{shared.intent.packs}.sh"
    lines = [
        "_d2_shell=${BASH_VERSION:+$BASH}",
        f'[ -n "$_d2_shell" ] || _d2_shell={quote(shared.table.scheduler.shell)}',
        "_d2_restore_options",
        f'exec $_d2_exec_prefix "$_d2_shell" {quote(script)} pack "$_d2_stem" "$_d2_index"',
    ]
    return function("_d2_run", lines)


def words(commands: Submission, numbers: Sequence[int]) -> dict[str, str]:
    """The arguments of one folder's commands, for `plain_worker.py`."""
    if not _may_be_plain(commands):
        return {}
    return {"words": ",".join(".".join(map(_hex, _argv(commands.template(n)))) for n in numbers)}


def _argv(template: JobTemplate) -> list[str]:
    return [template.remote_command or "", *(template.args or ())]


def _hex(word: str) -> str:
    return "-" if word == CAUSE_FILE else os.fsencode(word).hex()


def _may_be_plain(commands: Submission) -> bool:
    intent, first = commands.intent, commands.template()
    return intent.per_job >= _FEWEST_TURNS * intent.at_once and not (
        any(getattr(first, name) for name in _NOT_PLAIN)
        or places.varies(f"{first.working_directory} {first.job_environment}")
        or (first.remote_command or "").startswith("-")
        or not all(map(is_exportable, first.job_environment or ()))
    )


def _are_plain(commands: Submission) -> bool:
    """Whether they differ only in their arguments, and need no more than a directory and variables."""
    if not _may_be_plain(commands):
        return False
    templates = commands.templates()
    first, filled = _start_of(templates[0]), [CAUSE_FILE] * (len(templates) > 1)
    return all(_start_of(each) == first for each in templates) and not any(
        places.has_placeholder(word) and word not in filled for each in templates for word in _argv(each)
    )


def of_commands(commands: Submission, traits: Traits) -> str:
    """With other arguments than those of `pack.sh` their script is an ordinary one, which runs a command's retry."""
    intent, template = commands.intent, commands.template()
    settings = {
        "shared_token": intent.packed_in,
        "per_job": intent.per_job,
        "at_once": intent.at_once,
        "plain_shell": commands.table.scheduler.shell,
        "command_limit": time_limit(template) or 0,
        "gpus": template.gpus or 0,
        "slot_variables": traits.shell.slot_variables,
        "counts_kills": bool(traits.shell.cgroup),
        "plain_worker": _are_plain(commands) and fragment(__package__, "plain_worker", "py"),
        "forks": _FORKS in (template.job_environment or ()),
    }
    return "\n".join(
        [assignments(settings | watchdog.warning_settings(template)), fixed("sharing", "workers", "pack")]
    )
