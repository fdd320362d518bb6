"""Refusing a `remote_command` that is a job script, since its directives would be dropped in silence."""

import functools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from drmaa2py._jobs import places
from drmaa2py._model.constants import WALLCLOCK_TIME, WORKING_DIR
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import directives, script_files
from drmaa2py._site.directives import Reading
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import Directive

# A template that has any of these has spoken about the field.
_SAID_BY = {
    "min_phys_memory": {"memory_per_slot"},
    "memory_per_slot": {"min_phys_memory"},
    "tasks_per_node": {"min_slots"},
    "max_slots": {"min_slots"},
    "error_path": {"join_files"},
}


def check(template: JobTemplate, fields: Mapping[str, Any], scheduler: Scheduler, *, is_array: bool) -> None:
    if template.script is not None or template.script_dialect == "none":
        return
    try:
        if not (path := _file(template, scheduler)):
            return
        status = os.stat(path)
    except OSError:
        return
    if not (found := _dialects(path, status.st_ino, status.st_size, status.st_ctime_ns)):
        return
    command, name = template.remote_command or "", scheduler.name if scheduler.name in found else found[0]
    said = {*fields, *["indices"] * is_array}
    if WALLCLOCK_TIME in (template.resource_limits or ()):
        said.add("time_limit")
    try:
        reading = directives.read(script_files.text_if_script(path), name, command)
    except InvalidArgumentException as error:
        problem = f"a directive that would be ignored [{error}]"
    else:
        if not (dropped := [*_dropped(reading, said, fields.get("native_options", {}).get(name, ()))]):
            return
        problem = f"directives that would be ignored: {reading.cite(dropped)}"
    raise InvalidArgumentException(
        f"remote_command: {command} has {problem}. Use JobTemplate.from_script({command!r}) to honour them, "
        f"or run `bash {command}` to ignore them"
    )


def _file(template: JobTemplate, scheduler: Scheduler) -> str | None:
    """Where the command can be read here."""
    command = template.remote_command or ""
    for source, destination in (template.stage_in_files or {}).items():
        if os.path.normpath(destination) == os.path.normpath(command):
            return source
    if scheduler.host.is_remote or (template.container and "/" not in command):
        return None
    if "/" not in command:
        search = (template.job_environment or {}).get("PATH") or os.environ.get("PATH", "")
        return _on_path(command, search)
    if command.startswith("/"):
        return command
    where = places.places(template, scheduler.host.directory())._replace(
        input=command if places.has_placeholder(command[:8]) else f"{WORKING_DIR}/{command}"
    )
    return places.fill(where, home=scheduler.host.home_of_jobs(), stem="", index=None, job_id="").input


@functools.lru_cache(maxsize=256)
def _on_path(command: str, search: str) -> str:
    """Raises rather than return None, which would be remembered."""
    import shutil

    if not (path := shutil.which(command, path=search)):
        raise FileNotFoundError(command)
    return path


@functools.lru_cache(maxsize=256)
def _dialects(path: str, *_version: int) -> list[str]:
    return script_files.script_dialects(path)


def _dropped(reading: Reading, said: set[str], options: list[str]) -> Iterator[Directive]:
    names = {word.partition("=")[0] for word in options}

    def is_native(directive: Directive) -> bool:
        return directive.words[0].partition("=")[0] in names

    for part in reading.parts:
        is_dropped = any(not _is_said(name, value, said) for name, value in part.fields.items())
        dropped = part.directives if is_dropped else [directive for directive, _ in part.obstacles]
        yield from (directive for directive in dropped if not is_native(directive))
    yield from (directive for directive in reading.natives if not is_native(directive))


def _is_said(name: str, value: object, said: set[str]) -> bool:
    """Or needs no saying, since it is what any job gets."""
    is_default = value in (False, WORKING_DIR) or (value == 1 and name in ("nodes", "tasks_per_node"))
    return is_default or name in said or not said.isdisjoint(_SAID_BY.get(name, ()))
