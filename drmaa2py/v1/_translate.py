"""From the attributes of a v1 template to a `drmaa2py.JobTemplate`."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import drmaa2py
from drmaa2py import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py.backend import LogName, filled
from drmaa2py.tools import merge_fields, set_fields
from drmaa2py.v1 import _native, _values, const, errors
from drmaa2py.v1._dialects import Dialect, Fields, dialect_of
from drmaa2py.v1._error_mapping import v1_error

_PLACEHOLDERS = {
    const.PLACEHOLDER_HD.decode(): HOME_DIR,
    const.PLACEHOLDER_WD.decode(): WORKING_DIR,
    const.PLACEHOLDER_INCR.decode(): PARAMETRIC_INDEX,
}
_RENAMED = {
    "remoteCommand": "remote_command",
    "args": "args",
    "jobName": "job_name",
    "jobCategory": "job_category",
    "workingDirectory": "working_directory",
    "joinFiles": "join_files",
}
_STREAMS = {"inputPath": "input_path", "outputPath": "output_path", "errorPath": "error_path"}
_ROOTS = ("/", HOME_DIR, WORKING_DIR)
_TIMES = {"startTime": "start_time", "deadlineTime": "deadline_time"}


def translate(
    attributes: Mapping[str, Any], backend: str, first_index: int | None, user: str
) -> drmaa2py.JobTemplate:
    """`first_index` is None for a single job. `user` is whom the job will belong to."""
    given = {name: value for name, value in attributes.items() if value not in ("", [])}
    if "remoteCommand" not in given:
        raise _denied("remoteCommand: a job needs a command")
    if "transferFiles" in given:
        raise _denied("transferFiles: files are not copied; use paths that execution hosts can reach")
    dialect, given, fields = _with_native_options(given, backend)
    fields |= {field: given[name] for name, field in _RENAMED.items() if name in given}
    for name in _STREAMS.keys() & given.keys():
        fields[_STREAMS[name]] = _native.with_patterns(_without_host(name, given[name]), dialect)
    fields |= {name: value for name, value in _scheduling(given).items() if value is not None}
    fields |= _environment(fields, given.get("jobEnvironment", {}), dialect, bulk=first_index is not None)
    habits = dialect_of(backend)
    if not fields.pop("is_binary", True):
        fields = _over_script(fields, _directory(fields, habits), dialect.name)
    known = {**dict.fromkeys([*dialect.task_ids, LogName.NUMBER], JOB_ID), LogName.USER: user}
    fields |= _paths(fields, _directory(fields, habits), first_index, known)
    if "script" not in fields:
        _resolve_command(fields)
        fields |= _start(fields, dialect, backend)
    return drmaa2py.JobTemplate(**fields)


def _with_native_options(given: Fields, backend: str) -> tuple[Dialect, Fields, Fields]:
    """The library that the template was written for, the attributes as it takes them, and the options' fields."""
    with _about("nativeSpecification"):
        words = shlex.split(given.get("nativeSpecification", ""))
        names = _native.written_for(words, backend)
    dialect = dialect_of(names[0]) if len(names) == 1 else Dialect()
    if dialect.adapt:
        with _about("jobCategory"):
            given, words = dialect.adapt(given, words)
    if names == [backend]:
        return dialect, given, _native.on_own_scheduler(words, dialect, backend)
    with _about("nativeSpecification"):
        return dialect, given, _native.on_another_scheduler(words, names, backend)


def _start(fields: Fields, dialect: Dialect, backend: str) -> Fields:
    """A script gets its own scheduler's variables everywhere. No library reads a command's directives unasked."""
    if dialect.as_script:
        return dialect.as_script(fields)
    if dialect.name in ("", backend):
        return {"script_dialect": "none"}
    paths = fields | {"error_path": fields["output_path"]} if fields.get("join_files") else fields
    streams = {
        name: paths[field] if paths[field].startswith(_ROOTS) else f"{WORKING_DIR}/{paths[field]}"
        for name, field in dialect.stream_variables.items()
    }
    whole_id = (
        f'[ -n "$DRMAA2PY_INDEX" ] || {dialect.id_variable}=$DRMAA2PY_JOB_ID\n' if dialect.id_variable else ""
    )
    return {
        "script": f'#!/bin/sh\n{whole_id}exec "$@"\n',
        "script_dialect": dialect.name,
        "args": [fields["remote_command"], *fields.get("args", ())],
        "job_environment": (fields["job_environment"] or {}) | streams or None,
    }


def _over_script(fields: Fields, directory: str, dialect: str) -> Fields:
    """The command is a job script, whose directives count where the template is silent."""
    path = _local_path(filled(fields["remote_command"], _PLACEHOLDERS), directory)
    script = drmaa2py.JobTemplate.from_script(path, dialect=dialect)
    if "shell" in fields:
        raise _denied("nativeSpecification: with -b n, put -S in the script")
    own = {name: value for name, value in fields.items() if value is not None and name != "through_shell"}
    return merge_fields(set_fields(script), own)


def _denied(text: str) -> errors.DrmaaException:
    return v1_error(errors.DeniedByDrmException, text)


@contextlib.contextmanager
def _about(attribute: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _denied(f"{attribute}: {error}") from None


def _without_host(name: str, value: str) -> str:
    host, colon, path = value.partition(":")
    if not colon or "/" in host:
        text = f"{name}: expected [host]:path, such as {':' + value!r}, got {value!r}"
        raise v1_error(errors.InvalidArgumentException, text)
    return path


def _scheduling(given: Mapping[str, Any]) -> Fields:
    """The standard makes the soft limits hints, so they are no reason to refuse a job or to signal it."""
    for name in filter(given.get, ("softWallclockTimeLimit", "softRunDurationLimit")):
        _native.warn_once(f"{name} is only an estimate, and ends no job; {name.replace('soft', 'hard')} does")
    now = datetime.now().astimezone()
    fields: Fields = {}
    for name in _TIMES.keys() & given.keys():
        with _about(name):
            fields[_TIMES[name]] = _values.instant(given[name], now)
    limits = (given.get("hardWallclockTimeLimit"), given.get("hardRunDurationLimit"))
    fields["time_limit"] = min(filter(None, limits), default=None)
    if given.get("jobSubmissionState") == const.SUBMISSION_STATE_HOLD:
        fields["submit_as_hold"] = True
    if "email" in given and not given.get("blockEmail"):
        fields |= {"email": given["email"], "email_on_terminated": True}
    return fields


def _environment(fields: Fields, variables: Mapping[str, str], dialect: Dialect, *, bulk: bool) -> Fields:
    """Programs pass all of `os.environ`, secrets too. What is inherited anyway stays out of the journal."""
    own = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    inherits = len(own) < len(variables)
    if bulk and dialect.index_variable:  # the scheduler's own is absent or offset in a tiny or split array
        own[dialect.index_variable] = PARAMETRIC_INDEX
    return {
        "job_environment": fields.get("job_environment", {}) | own or None,
        "clean_environment": False if inherits else fields.get("clean_environment"),
    }


def _paths(fields: Fields, directory: str, first_index: int | None, known: Mapping[str, str]) -> Fields:
    """A stream that is unset or names a folder gets a file: drmaa2py's default would go when `wait` reaps."""
    name = (fields.get("job_name") or os.path.basename(fields["remote_command"])).replace("/", "_")
    if first_index is None:
        for field in ("working_directory", *_STREAMS.values()):
            if const.PLACEHOLDER_INCR.decode() in fields.get(field, ""):
                raise _denied(f"{fields[field]!r} holds the index placeholder, which needs runBulkJobs")
    meanings = {**_PLACEHOLDERS, **known, LogName.JOB_NAME: name}
    paths = {"working_directory": (directory := filled(directory, meanings))}
    for field, letter in (("input_path", ""), ("output_path", "o"), ("error_path", "e")):
        path = filled(fields.get(field, ""), meanings)
        if letter and (
            not os.path.basename(path) or os.path.isdir(_local_path(path, directory, first_index))
        ):
            path = os.path.join(path, f"{name}.{letter}{JOB_ID}")
        if path:
            paths[field] = path
    return paths


def _directory(fields: Fields, dialect: Dialect) -> str:
    directory = filled(fields.get("working_directory", ""), _PLACEHOLDERS)
    if directory.startswith(_ROOTS):
        return directory
    return f"{HOME_DIR if dialect.starts_at_home else WORKING_DIR}/{directory}".rstrip("/")


def _local_path(path: str, directory: str, index: int | None = None) -> str:
    """Where a path of the job's is on this machine."""
    meanings = {HOME_DIR: os.path.expanduser("~"), PARAMETRIC_INDEX: str(index), WORKING_DIR: "."}
    return os.path.join(filled(directory, meanings), filled(path, meanings))


def _resolve_command(fields: Fields) -> None:
    command, shell = filled(fields["remote_command"], _PLACEHOLDERS), fields.pop("shell", "/bin/sh")
    beside = "/" not in command and os.path.isfile(_local_path(command, fields["working_directory"]))
    if beside and not shutil.which(command):
        command = f"./{command}"
    if fields.pop("through_shell", False):
        command, fields["args"] = shell, ["-c", " ".join([command, *fields.get("args", ())])]
    fields["remote_command"] = command
