"""The generated lines that go with `pack.sh` and `workers.sh`, which run the commands that share a job."""

import math
import os

from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import time_limit
from drmaa2py._script import launching, scheduler
from drmaa2py._script.text import assignments, function
from drmaa2py._shell import fragment, quote
from drmaa2py.backend import Traits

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


def functions(commands: Submission, traits: Traits) -> str:
    """With any other arguments their script is an ordinary one, which runs a command's retry."""
    intent, template = commands.intent, commands.template()
    if not intent.packed_in:
        return ""
    warning = template.warning_time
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
    }
    kills = [*scheduler.check_memory(traits.shell, "_d2_count_memory_kills")] or ["echo 0"]
    parts = [fragment(__package__, "pack"), fragment(__package__, "workers"), assignments(settings)]
    parts += [function("_d2_memory_kills", kills), function("_d2_begin_workers", launching.begin(template))]
    return "\n".join([*parts, _ENTRY])
