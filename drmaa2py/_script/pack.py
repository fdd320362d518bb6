"""The generated lines that go with `pack.sh` and `workers.sh`, which run the commands that share a job."""

import math
import operator
import os
from collections.abc import Sequence
from importlib.resources import files

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.constants import CAUSE_FILE
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._script import launching, scheduler
from drmaa2py._script.text import assignments, function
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
_ENTRY = """case $1 in
pack) _d2_run_pack "$2" "$3" ;;
workers) _d2_run_workers "$2" "$3" "$4" ;;
esac"""


def start(shared: Submission) -> list[str]:
    """A shared job starts its commands' script in its own shell, since dash would drop exported functions."""
    script = f"{os.path.dirname(shared.path)}/{shared.intent.packs}.sh"
    return [
        "_d2_shell=${BASH_VERSION:+$BASH}",
        f'[ -n "$_d2_shell" ] || _d2_shell={quote(shared.table.scheduler.shell)}',
        "_d2_restore_options",
        f'exec $_d2_exec_prefix "$_d2_shell" {quote(script)} pack "$_d2_stem" "$_d2_index"',
    ]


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
    return bool(intent.packed_in and intent.per_job >= _FEWEST_TURNS * intent.at_once) and not (
        any(getattr(first, name) for name in _NOT_PLAIN)
        or places.varies(f"{first.working_directory} {first.job_environment}")
        or (first.remote_command or "").startswith("-")
        or not all(map(is_exportable, first.job_environment or ()))
    )


def _are_plain(commands: Submission) -> bool:
    """Whether they differ only in their arguments, and need no more than a directory and variables."""
    if not _may_be_plain(commands):
        return False
    templates = [*map(commands.template, range(len(commands.intent.templates)))]
    first, filled = _start_of(templates[0]), [CAUSE_FILE] * (len(templates) > 1)
    return all(_start_of(each) == first for each in templates) and not any(
        places.has_placeholder(word) and word not in filled for each in templates for word in _argv(each)
    )


def functions(commands: Submission, traits: Traits) -> str:
    """With any other arguments their script is an ordinary one, which runs a command's retry."""
    intent, template = commands.intent, commands.template()
    if not intent.packed_in:
        return ""
    warning = template.warning_time
    program = (
        files(__package__).joinpath("plain_worker.py").read_text("utf-8") if _are_plain(commands) else ""
    )
    settings = {
        "shared_token": intent.packed_in,
        "per_job": intent.per_job,
        "at_once": intent.at_once,
        "plain_shell": commands.table.scheduler.shell,
        "command_limit": time_limit(template) or 0,
        "warning": (template.warning_signal or "SIGUSR1").removeprefix("SIG") if warning else "",
        "warning_time": math.ceil(warning.total_seconds()) if warning else "",
        "gpus": template.gpus or 0,
        "slot_variables": traits.shell.slot_variables,
        "stages_out": "yes" * bool(template.stage_out_files),
        "plain_worker": program,
        "forks": "yes" * (_FORKS in (template.job_environment or ())),
    }
    kills = [*scheduler.check_memory(traits.shell, "_d2_count_memory_kills")] or ["echo 0"]
    parts = [fragment(__package__, "pack"), fragment(__package__, "workers"), assignments(settings)]
    parts += [function("_d2_memory_kills", kills), function("_d2_begin_workers", launching.begin(template))]
    return "\n".join([*parts, _ENTRY])
