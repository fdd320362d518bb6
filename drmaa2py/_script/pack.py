"""The generated lines that go with `pack.sh`, `workers.sh` and `plain.sh`, which run the commands that share a job."""

import math
import operator
import os
from collections.abc import Iterator, Sequence

from drmaa2py._jobs import places
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._script import launching, scheduler
from drmaa2py._script.command import _preparation, _word
from drmaa2py._script.text import assignments, function
from drmaa2py._shell import fragment, is_exportable, quote
from drmaa2py.backend import Traits

_FORKS = "_DRMAA2PY_FORKS"
"""A template with this variable has a program that can fork for each command."""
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
    """The variables from which `plain.sh` starts these commands, which are those of one folder."""
    if not (commands.intent.packed_in and _is_plain(commands.template())):
        return {}
    return {f"words_{at}": _words(commands.template(n)) for at, n in enumerate(numbers)}


def _is_plain(template: JobTemplate) -> bool:
    return not (
        any(getattr(template, name) for name in _NOT_PLAIN)
        or places.varies(f"{template.working_directory} {template.remote_command} {template.job_environment}")
        or (template.remote_command or "").startswith("-")
        or not all(map(is_exportable, template.job_environment or ()))
    )


def _words(template: JobTemplate) -> str:
    return " ".join(map(_word, [template.remote_command or "", *(template.args or ())]))


def _prepare_plain(template: JobTemplate, traits: Traits) -> Iterator[str]:
    """What a plain command's worker cannot do once for all."""
    if "{output}" in traits.shell.variables or "{error}" in traits.shell.variables:
        yield "_d2_name_packed; _d2_scheduler_variables"
    yield from _preparation(template)


def functions(commands: Submission, traits: Traits) -> str:
    """With any other arguments their script is an ordinary one, which runs a command's retry."""
    intent, template = commands.intent, commands.template()
    if not intent.packed_in:
        return ""
    warning = template.warning_time
    is_plain = _is_plain(template) and all(
        _start_of(each) == _start_of(template) for each in commands.templates()
    )
    prepare = [*_prepare_plain(template, traits)] if is_plain else []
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
        "is_plain": "yes" * is_plain,
        "same_words": _words(template) if is_plain and len(intent.templates) == 1 else "",
        "prepares": "_d2_prepare_plain" * bool(prepare),
        "forks": "yes" * (_FORKS in (template.job_environment or ())),
    }
    kills = [*scheduler.check_memory(traits.shell, "_d2_count_memory_kills")] or ["echo 0"]
    parts = [*(fragment(__package__, name) for name in ("pack", "workers", "plain")), assignments(settings)]
    parts.append(function("_d2_prepare_plain", prepare))
    parts += [function("_d2_memory_kills", kills), function("_d2_begin_workers", launching.begin(template))]
    return "\n".join([*parts, _ENTRY])
