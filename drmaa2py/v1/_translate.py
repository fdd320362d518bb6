"""From the attributes of a v1 template to a `drmaa2py.JobTemplate`."""

import functools
import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import drmaa2py
from drmaa2py import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py.v1 import _values, const, errors
from drmaa2py.v1._dialects import JOB_NAME, USER, Dialect, Fields, dialect_of, take_fields
from drmaa2py.v1._error_mapping import v1_error

T = TypeVar("T")
log = logging.getLogger("drmaa2py")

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
_TIMES = {"startTime": "start_time", "deadlineTime": "deadline_time"}


def translate(
    attributes: Mapping[str, Any], backend: str, first_index: int | None, user: str
) -> drmaa2py.JobTemplate:
    """`first_index` is None for a single job. `user` is whom the job will belong to."""
    given = {name: value for name, value in attributes.items() if value not in ("", [])}
    dialect = dialect_of(backend)
    if "remoteCommand" not in given:
        raise _denied("remoteCommand: a job needs a command")
    if "transferFiles" in given:
        raise _denied("transferFiles: files are not copied; use paths that execution hosts can reach")
    words = _read(given, "nativeSpecification", shlex.split) or []
    if dialect.adapt:
        try:
            given, words = dialect.adapt(given, words)
        except ValueError as error:
            raise _denied(f"jobCategory: {error}") from None
    fields, native = take_fields(words, dialect)
    if native:
        fields["native_options"] = {backend: native}
    fields |= {field: given[name] for name, field in _RENAMED.items() if name in given}
    fields |= {field: _without_host(name, given[name]) for name, field in _STREAMS.items() if name in given}
    fields |= _scheduling(given)
    fields |= _environment(given.get("jobEnvironment", {}), dialect, bulk=first_index is not None)
    if not fields.pop("is_binary", True):
        fields = _over_script(fields, dialect, backend)
    fields |= _paths(fields, dialect, first_index, user)
    if "script" not in fields:
        _resolve_command(fields)
        fields |= dialect.finish(fields)
    return drmaa2py.JobTemplate(**fields)


def _over_script(fields: Fields, dialect: Dialect, backend: str) -> Fields:
    """The command is a job script, whose directives count where the template is silent."""
    directory = _directory(fields, dialect)
    path = _local_path(_expand(fields["remote_command"], _PLACEHOLDERS), directory)
    script = drmaa2py.JobTemplate.from_script(path, dialect=backend).to_dict()
    if "shell" in fields:
        raise _denied("nativeSpecification: with -b n, put -S in the script")
    fields.pop("through_shell", None)
    merged = {name: value for each in (script, fields) for name, value in each.items() if value is not None}
    merged["job_environment"] = (script["job_environment"] or {}) | (fields["job_environment"] or {}) or None
    if script["native_options"] and "native_options" in fields:
        merged["native_options"] = {
            backend: script["native_options"][backend] + fields["native_options"][backend]
        }
    return merged


def _denied(text: str) -> errors.DrmaaException:
    return v1_error(errors.DeniedByDrmException, text)


def _read(given: Mapping[str, Any], name: str, parse: Callable[[str], T]) -> T | None:
    try:
        return parse(given[name]) if name in given else None
    except ValueError as error:
        raise _denied(f"{name}: {error}") from None


def _without_host(name: str, value: str) -> str:
    host, colon, path = value.partition(":")
    if not colon or "/" in host:
        text = f"{name}: expected [host]:path, such as {':' + value!r}, got {value!r}"
        raise v1_error(errors.InvalidArgumentException, text)
    return path


@functools.cache
def _warn_once(soft: str) -> None:
    log.warning("%s is only an estimate, and ends no job; %s does", soft, soft.replace("soft", "hard"))


def _scheduling(given: Mapping[str, Any]) -> Fields:
    """The standard makes the soft limits hints, so they are no reason to refuse a job or to signal it."""
    for name in filter(given.get, ("softWallclockTimeLimit", "softRunDurationLimit")):
        _warn_once(name)
    now = datetime.now().astimezone()
    fields: Fields = {
        field: _read(given, name, lambda text: _values.instant(text, now)) for name, field in _TIMES.items()
    }
    limits = (given.get("hardWallclockTimeLimit"), given.get("hardRunDurationLimit"))
    fields["time_limit"] = min(filter(None, limits), default=None)
    if given.get("jobSubmissionState") == const.SUBMISSION_STATE_HOLD:
        fields["submit_as_hold"] = True
    if "email" in given and not given.get("blockEmail"):
        fields |= {"email": given["email"], "email_on_terminated": True}
    return fields


def _environment(variables: Mapping[str, str], dialect: Dialect, *, bulk: bool) -> Fields:
    """Programs pass all of `os.environ`, secrets too. What is inherited anyway stays out of the journal."""
    own = {name: value for name, value in variables.items() if os.environ.get(name) != value}
    inherits = len(own) < len(variables)
    if bulk and dialect.index_variable:  # the scheduler's own is absent or offset in a tiny or split array
        own[dialect.index_variable] = PARAMETRIC_INDEX
    return {"job_environment": own or None, "clean_environment": False if inherits else None}


def _paths(fields: Fields, dialect: Dialect, first_index: int | None, user: str) -> Fields:
    """A stream that is unset or names a folder gets a file: drmaa2py's default would go when `wait` reaps."""
    name = (fields.get("job_name") or os.path.basename(fields["remote_command"])).replace("/", "_")
    if first_index is None:
        for field in ("working_directory", *_STREAMS.values()):
            if const.PLACEHOLDER_INCR.decode() in fields.get(field, ""):
                raise _denied(f"{fields[field]!r} holds the index placeholder, which needs runBulkJobs")
    directory = _directory(fields, dialect)
    paths = {"working_directory": directory}
    for field, letter in (("input_path", ""), ("output_path", "o"), ("error_path", "e")):
        path = _expand(fields.get(field, ""), {**_PLACEHOLDERS, **dialect.patterns}).replace(JOB_NAME, name)
        path = path.replace(USER, user)
        if letter and (
            not os.path.basename(path) or os.path.isdir(_local_path(path, directory, first_index))
        ):
            path = os.path.join(path, f"{name}.{letter}{JOB_ID}")
        if path:
            paths[field] = path
    return paths


def _directory(fields: Fields, dialect: Dialect) -> str:
    directory = _expand(fields.get("working_directory", ""), _PLACEHOLDERS)
    if directory.startswith(("/", HOME_DIR, WORKING_DIR)):
        return directory
    return f"{HOME_DIR if dialect.starts_at_home else WORKING_DIR}/{directory}".rstrip("/")


def _expand(text: str, meanings: Mapping[str, str]) -> str:
    return re.sub("|".join(map(re.escape, meanings)), lambda match: meanings[match[0]], text)


def _local_path(path: str, directory: str, index: int | None = None) -> str:
    """Where a path of the job's is on this machine."""
    meanings = {HOME_DIR: os.path.expanduser("~"), PARAMETRIC_INDEX: str(index), WORKING_DIR: "."}
    return os.path.join(_expand(directory, meanings), _expand(path, meanings))


def _resolve_command(fields: Fields) -> None:
    command, shell = _expand(fields["remote_command"], _PLACEHOLDERS), fields.pop("shell", "/bin/sh")
    beside = "/" not in command and os.path.isfile(_local_path(command, fields["working_directory"]))
    if beside and not shutil.which(command):
        command = f"./{command}"
    if fields.pop("through_shell", False):
        command, fields["args"] = shell, ["-c", " ".join([command, *fields.get("args", ())])]
    fields["remote_command"] = command
