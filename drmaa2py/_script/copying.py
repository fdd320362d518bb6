"""The part of the job script that stages files in and out. `copying.sh` makes the copies.

For a `remote` caller, a place in the job folder stands in for each of the caller's paths; see `_store/staging.py`.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from drmaa2py._jobs.places import STEM, anchored, is_callers, sends_back
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import function, word
from drmaa2py._site import caller


def for_remote_caller(fields: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """The staging fields with the caller's paths made absolute, since a job's directory is the remote host's."""
    changed = {}
    if copies := fields.get("stage_in_files"):
        changed["stage_in_files"] = {
            anchored(source, caller.directory()): to for source, to in copies.items()
        }
    if copies := fields.get("stage_out_files"):
        changed["stage_out_files"] = {
            source: anchored(to, caller.directory()) for source, to in copies.items()
        }
    return changed


def inbox(submission: Submission) -> str:
    return f"{submission.path}.in"


def origin(source: str, submission: Submission, remote: bool) -> str:
    """Where a source that is staged in is on the host."""
    if remote and is_callers(source):
        return inbox(submission) + os.path.normpath(source)
    return anchored(source, submission.intent.directory)


def definitions(template: JobTemplate, submission: Submission, remote: bool) -> list[str]:
    """One task's functions that stage in and out."""
    inward = [
        f"_d2_stage_in {word(origin(source, submission, remote))} {word(anchored(destination))}"
        for source, destination in (template.stage_in_files or {}).items()
    ]
    outward = []
    for place, (source, destination) in enumerate((template.stage_out_files or {}).items()):
        is_fetched = remote and is_callers(destination)
        goal = f"{STEM}.back/{place}" if is_fetched else anchored(destination, submission.intent.directory)
        outward.append(f"_d2_stage_out {word(anchored(source))} {word(goal)}")
    if remote and sends_back(template):
        outward.append("_d2_pack")
    return [function("_d2_before", inward), staging_out(outward)]


def staging_out(lines: Iterable[str]) -> str:
    return function(
        "_d2_after", ["_d2_command_ran || return 0", "_d2_copied=yes", *lines, '[ -n "$_d2_copied" ]']
    )
