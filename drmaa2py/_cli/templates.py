"""From options, a template file and a job script to a `JobTemplate`. Each wins over the next."""

import os
import re
import shutil
from typing import Any

from drmaa2py import InvalidArgumentException, JobTemplate, list_sessions, tools
from drmaa2py._cli import field_names
from drmaa2py._cli.exits import UsageError
from drmaa2py._cli.job_options import FLAGS
from drmaa2py._cli.parser import Arguments

Fields = dict[str, Any]
PREREQUISITES = ("after_success", "after_failure", "after_any")
_RIVALS = {"error_path": "join_files", "join_files": "error_path"}


def template(arguments: Arguments, command: list[str]) -> JobTemplate:
    return checked(fields(arguments, command), arguments)


def job_template(arguments: Arguments) -> JobTemplate:
    return checked(job_fields(arguments), arguments)


def checked(found: Fields, arguments: Arguments) -> JobTemplate:
    try:
        return built(found)
    except InvalidArgumentException as error:
        raise UsageError(field_names.in_options(str(error), arguments)) from None


def built(found: Fields) -> JobTemplate:
    """A copy with no destination keeps its name, which a sample sheet may only now have given it."""
    copies = {
        field: {source: to or os.path.basename(source.rstrip("/")) for source, to in found[field].items()}
        for field in ("stage_in_files", "stage_out_files")
        if field in found
    }
    return JobTemplate.from_dict(found | copies)


def job_fields(arguments: Arguments) -> Fields:
    found = fields(arguments, arguments.command)
    # A category or a contact's defaults could name one, but then a forgotten command would submit a job.
    if "remote_command" not in found:
        raise UsageError("give a command, or a --template that has a remote_command")
    return found


def fields(arguments: Arguments, command: list[str]) -> Fields:
    """They are not yet checked, so they may name the columns of a sample sheet."""
    from_file = {} if arguments.template is None else _set_fields(tools.read_template(arguments.template))
    typed = _typed(arguments)
    if command:
        typed |= {"remote_command": command[0], "args": command[1:]}
        from_file.pop("script", None)
    arguments.from_file = from_file.keys() - typed.keys()
    found = _over(from_file, typed)
    if "dialect" in arguments and (path := _script_path(found, arguments.dialect)):
        script = _set_fields(JobTemplate.from_script(path, dialect=_dialect(path, arguments)))
        return _over(script, found | {"remote_command": path})
    return found


def _set_fields(struct: JobTemplate) -> Fields:
    return {field: value for field, value in struct.to_dict().items() if value is not None}


def _typed(arguments: Arguments) -> Fields:
    typed = {field: value for field in FLAGS if (value := getattr(arguments, field, None)) is not None}
    for field in typed.keys() & {"job_environment", "stage_in_files", "stage_out_files"}:
        pairs, typed[field] = typed[field], dict(typed[field])
        for name in (name for name, value in pairs if typed[field][name] != value):
            raise UsageError(f"{FLAGS[field]}: {name!r} is given twice")
    for field, key in (("container", "image"), ("retry", "attempts")):
        if field in typed:
            typed[field] = {key: typed[field]}
    if pairs := typed.get("native_options"):
        typed["native_options"] = {name: [word for each, word in pairs if each == name] for name, _ in pairs}
    if typed.get("join_files") and "error_path" in typed:
        raise UsageError("give --error or --join, not both")
    return typed


def _over(below: Fields, above: Fields) -> Fields:
    """What is above also replaces any other way of saying the same."""
    rivals = {_RIVALS.get(field) for field, value in above.items() if value}
    merged = tools.merge_fields({field: below[field] for field in below if field not in rivals}, above)
    if above.get("gpus") == 0 and "gpu_type" not in above:
        merged.pop("gpu_type", None)
    return _reshaped(merged, below, above) if "script" in below else merged


def _reshaped(merged: Fields, script: Fields, above: Fields) -> Fields:
    """Directives count CPUs by the machine or the task, and a field counts them in all."""
    nodes = merged.get("nodes", 1)
    if "min_slots" in above:
        slots, tasks = above["min_slots"], nodes * merged.get("tasks_per_node", 1)
        stale = {"max_slots", *["tasks_per_node"] * bool(tasks and slots % tasks)} - above.keys()
        return {field: value for field, value in merged.items() if field not in stale}
    if "nodes" in above and "min_slots" in script:
        return merged | {"min_slots": script["min_slots"] // script.get("nodes", 1) * max(nodes, 1)}
    return merged


def _script_path(found: Fields, dialect: str | None) -> str | None:
    """The command's file, if it has directives, or is a script that only a submit command could run."""
    command = found.get("remote_command", "")
    if "script" in found or found.get("script_dialect") == "none":
        return None
    on_path = None if "/" in command else shutil.which(command)
    for path in (
        [on_path] if on_path else [os.path.join(found.get("working_directory", ""), command), command]
    ):
        if os.path.isfile(path) and (
            dialect or tools.script_dialects(path) or (not on_path and _only_a_script(path, command))
        ):
            return path
    if dialect:
        raise UsageError(f"--dialect: there is no script {command!r} here")
    return None


def _only_a_script(path: str, command: str) -> bool:
    if ("/" in command and os.access(path, os.X_OK)) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _dialect(path: str, arguments: Arguments) -> str | None:
    """Of several, that of the scheduler that will run it."""
    chosen: str | None = arguments.dialect
    if chosen or len(found := tools.script_dialects(path)) < 2:
        return chosen
    contact = None if isinstance(arguments.contact, list) else contact_of(arguments)
    own = re.split("[+?]", tools.get_contact(contact).url)[0]
    return own if own in found else None


def contact_of(arguments: Arguments) -> str | None:
    """The one that was named, or else that of the session that was."""
    name = getattr(arguments, "session", None)
    stored = (each.contact for each in (list_sessions() if name else ()) if each.session_name == name)
    return arguments.contact or next(stored, None)
