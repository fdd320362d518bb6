"""Fitting the template of a job script to the scheduler that will run it."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from drmaa2py._jobs import places
from drmaa2py._jobs.ids import default_name
from drmaa2py._model.constants import HOME_DIR, WORKING_DIR
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException, UnsupportedAttributeException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import job_id_variables
from drmaa2py._site.directives import Reading
from drmaa2py._site.host import SiteHost
from drmaa2py.backend import Backend, Dialect, Directive, Given, LogName, Request, filled

_GROWS_AFTER = {
    "min_phys_memory": TerminationReason.MEMORY_LIMIT,
    "memory_per_slot": TerminationReason.MEMORY_LIMIT,
    "time_limit": TerminationReason.TIME_LIMIT,
}
_PATHS = ("working_directory", "input_path", "output_path", "error_path")
_IS_FOLDER = 'test -d "$1"'


def for_another_scheduler(
    template: JobTemplate, reading: Reading, fields: Mapping[str, Any], scheduler: str
) -> tuple[dict[str, Any], str]:
    """The fields less those of the script's own site, and a warning that lists them."""
    options = (template.native_options or {}).get(template.script_dialect or "", ())
    natives = [each for each in reading.natives if {*each.words} <= {*options}]
    names, aside = reading._replace(natives=natives).set_aside(fields)
    obstacles = [each for part in reading.parts for each in part.obstacles]
    for directive, why in obstacles + [(each, "") for each in natives if each not in aside]:
        raise _cannot_carry(template, reading, directive, scheduler, why)
    remarks = [f"these are set aside: {reading.cite(aside)}"] if aside else []
    remarks += _about_job_id(template, reading.dialect.proof, scheduler)
    start = f"{template.remote_command} was written for {template.script_dialect}, so on {scheduler} "
    return {name: fields[name] for name in fields if name not in names}, start + "; and ".join(
        remarks
    ) if remarks else ""


def _about_job_id(template: JobTemplate, names: Collection[str], scheduler: str) -> list[str]:
    script = template.script or ""
    for line, name in job_id_variables.empty_in_paths(script, names):
        raise UnsupportedAttributeException(
            f"{template.remote_command}, line {line}: on {scheduler} {name} would be empty in this path, "
            f"since it is never exported there; write ${{{name}:-$DRMAA2PY_JOB_ID}}"
        )
    where = " for the programs that it starts" if job_id_variables.is_for_a_shell(script) else ""
    used = [name for name in names if any(job_id_variables.uses(script, name))]
    return [f"{name} is not set{where} (DRMAA2PY_JOB_ID is)" for name in used]


def _cannot_carry(
    template: JobTemplate, reading: Reading, directive: Directive, scheduler: str, why: str
) -> Drmaa2Exception:
    return UnsupportedAttributeException(
        f"{template.remote_command}, {reading.cite([directive])}: {directive.name} cannot be carried over "
        f"from {template.script_dialect} to {scheduler}{why and ': '}{why}"
    )


def for_its_own_scheduler(
    template: JobTemplate,
    reading: Reading,
    fields: Mapping[str, Any],
    defaults: Mapping[str, Any],
    backend: Backend,
) -> dict[str, Any]:
    """With the directives that say more than their fields, as long as those fields are what the script says."""
    wants_mail = fields.get("email_on_started") or fields.get("email_on_terminated")
    kept, words = dict(fields), [] if wants_mail else [*reading.dialect.default_mail]
    asked = {k: v for k, v in fields.items() if getattr(template, k) is not None or v != defaults.get(k)}
    for part in (part for part in reading.parts if part.replaced is not None):
        if (own := _own_words(template, reading, part, asked, backend)) is not None:
            words += own
            kept = {name: value for name, value in kept.items() if name not in (part.replaced or ())}
    if words:
        name, options = template.script_dialect, fields.get("native_options", {})
        kept["native_options"] = options | {name: [*words, *options.get(name, ())]}
    return kept


def _own_words(
    template: JobTemplate, reading: Reading, part: Given, asked: Mapping[str, Any], backend: Backend
) -> Sequence[str] | None:
    """None if the fields must speak instead, because the caller has changed them or a retry may."""
    names = sorted({*part.concerns, *(part.replaced or ())})
    reasons = asked["retry"].on if "retry" in asked else ()
    may_grow = any(name in asked and _GROWS_AFTER.get(name) in reasons for name in names)
    changed = [name for name in names if asked.get(name) != reading.fields.get(name)]
    if not (changed or may_grow):
        return [word for directive in part.directives for word in directive.words]
    cause = changed[0] if changed else "retry"
    if lost := [*(each for each, _ in part.obstacles), *(part.of_the_site if part.fields else ())]:
        raise InvalidArgumentException(
            f"{cause}: it would replace {reading.cite(lost)} of {template.remote_command}, "
            "which asks for more than fields can say; change the script"
        )
    if part.respell and may_grow and not _asks_alike(part, backend):
        raise InvalidArgumentException(
            f"retry: it could not raise {reading.cite(part.directives)} of {template.remote_command}, "
            "since the backend counts another resource; name this one in the contact's options"
        )
    return part.respell(asked) if part.respell and not may_grow else None


def _asks_alike(part: Given, backend: Backend) -> bool:
    """Whether the backend makes one of these directives of their fields."""
    template = JobTemplate.from_dict(part.fields)
    request = Request(
        template=template, script="#!/bin/sh\n", name="j", tag="t", environment={}, notes=os.devnull
    )
    names = {word.partition("=")[0] for word in backend.command(request)}
    return any(directive.words[-1].partition("=")[0] in names for directive in part.directives)


def with_places(
    template: JobTemplate, dialect: Dialect | None, fields: Mapping[str, Any], host: SiteHost
) -> dict[str, Any]:
    """With the scheduler's default directory and logs, and with all that is known now filled into their names."""
    placed = dict(fields)
    if dialect:
        defaults = {
            "working_directory": HOME_DIR if dialect.starts_at_home else None,
            "output_path": dialect.output,
            "error_path": None if fields.get("join_files") else dialect.error,
        }
        placed = {name: value for name, value in defaults.items() if value} | placed
        if "output_path" in placed and "error_path" not in placed:
            placed.setdefault("join_files", True)
    known = {LogName.USER: host.user, LogName.JOB_NAME: default_name(template).replace("/", "_")}
    placed |= {name: filled(placed[name], known) for name in _PATHS if name in placed}
    for at, name in enumerate(_PATHS[-2:]):
        if dialect and name in placed:
            placed[name] = filled(_log(placed[name], at, dialect, placed, host), known)
    return placed


def _log(path: str, stream: int, dialect: Dialect, fields: Mapping[str, Any], host: SiteHost) -> str:
    caller = host.directory()
    if dialect.logs_start_at_caller and not path.startswith((HOME_DIR, WORKING_DIR)):
        path = os.path.join(caller, path)
    if not dialect.in_folder:
        return path
    where = places.places(
        JobTemplate(working_directory=fields.get("working_directory"), output_path=path), caller
    )
    if path.endswith("/") or _is_folder(where, host):
        return os.path.join(path, dialect.in_folder[stream])
    return path


def _is_folder(where: places.Places, host: SiteHost) -> bool:
    if places.varies(where.output):
        return False
    path = places.fill(where, home=host.home_of_jobs(), stem="", index=None, job_id="").output
    return (
        not host.run(["sh", "-c", _IS_FOLDER, "sh", path]).status if host.is_remote else os.path.isdir(path)
    )
