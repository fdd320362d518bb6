"""`~` and variables in the paths that people write, which are expanded on the side where the path is used."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._site import caller

Environment = Mapping[str, str]

# The library's own placeholders are passed over. What else a shell would expand has no group, and is refused.
_WRITTEN = r"(?a)(\$DRMAA2_\w+?\$)|\$(\$)|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|\$[{(]"
_MARK = "$DRMAA2_VARIABLE_"
_MARKED = re.escape(_MARK) + r"(\w+)\$"
_PLAIN_FIELDS = ("remote_command", "working_directory", "input_path", "output_path", "error_path")
_NESTED_FIELDS = ("stage_in_files", "stage_out_files", "container")


def expanded(label: str, path: str, environment: Environment) -> str:
    """A setting's path, with the variables of the machine that it is on."""
    return _filled(label, _marked(label, path), environment) if "$" in path or "~" in path else path


def with_marks(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The path fields of a file, with a placeholder for each variable, since its contact is not yet known."""
    return _changed(fields, _marked, _marked)


def with_values(fields: Mapping[str, Any], environment: Callable[[], Environment]) -> dict[str, Any]:
    """The fields that `with_marks` has changed, filled in. `environment` gives what a job would inherit."""
    marked = {
        name: fields[name] for name in (*_PLAIN_FIELDS, *_NESTED_FIELDS) if _MARK in str(fields.get(name))
    }
    if not marked:
        return marked
    # The job gets a TMPDIR of its own.
    inherited = {name: value for name, value in environment().items() if name != "TMPDIR"}
    of_job = inherited | (fields.get("job_environment") or {})
    return _changed(
        marked,
        lambda label, path: _filled(label, path, of_job),
        lambda label, path: _filled(label, path, caller.environment()),
    )


def _changed(
    fields: Mapping[str, Any], of_job: Callable[[str, str], str], of_caller: Callable[[str, str], str]
) -> dict[str, Any]:
    changed: dict[str, Any] = {name: of_job(name, fields[name]) for name in _PLAIN_FIELDS if name in fields}
    for name, source, goal in (("stage_in_files", of_caller, of_job), ("stage_out_files", of_job, of_caller)):
        if name in fields:
            changed[name] = {source(name, key): goal(name, value) for key, value in fields[name].items()}
    if container := fields.get("container"):
        binds = container.binds and {
            of_job("container", outer): of_job("container", inner) for outer, inner in container.binds.items()
        }
        changed["container"] = container.replace(image=of_job("container", container.image), binds=binds)
    return changed


def _marked(label: str, path: str) -> str:
    def mark(match: re.Match[str]) -> str:
        if not match.lastindex:
            raise InvalidArgumentException(f"{label}: no shell reads {path!r}; write $NAME or ${{NAME}}")
        return match[1] or match[2] or f"{_MARK}{match[3] or match[4]}$"

    if re.match(r"~[^/]", path):
        raise InvalidArgumentException(f"{label}: write out the home folder in {path!r}, or begin with ~/")
    return re.sub(_WRITTEN, mark, re.sub("^~", "${HOME}", path))


def _filled(label: str, path: str, environment: Environment) -> str:
    def value(match: re.Match[str]) -> str:
        if not environment.get(match[1]):
            raise InvalidArgumentException(
                f"{label}: ${match[1]} is not known where the path is used; set it, or write $$ for a dollar sign"
            )
        return environment[match[1]]

    return re.sub(_MARKED, value, path)
