"""The part of the job script that runs the command in a container. `container.sh` drives the runtime."""

import os
import re
from collections.abc import Callable, Iterator, Sequence

from drmaa2py._model.constants import HOME_DIR, WALLCLOCK_TIME, WORKING_DIR
from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException, suggest
from drmaa2py._model.templates import Container, JobTemplate
from drmaa2py._script.copying import anchored
from drmaa2py._shell import fragment

_RUNTIMES = ("apptainer", "singularity", "podman", "docker")
# These describe the host's files, so only `job_environment` sets them in a container.
_HOSTS_OWN = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD")
_SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
# Runtimes pass their settings around as JSON, which replaces the bytes that are not UTF-8.
_NOT_UTF8 = re.compile("[\ud800-\udfff]")
_NOT_IN_A_MOUNT = re.compile('[\0-\x1f\x7f"\ud800-\udfff]|\\s$')


def check(template: JobTemplate) -> None:
    """Refuse what a runtime would mangle or ignore."""
    if not (container := template.container):
        return
    if container.runtime and (kind := os.path.basename(container.runtime)) not in _RUNTIMES:
        raise InvalidArgumentException(f"container: unknown runtime {kind!r}{suggest(kind, _RUNTIMES)}")
    if container.image.startswith("-"):
        raise InvalidArgumentException(f"container: the image {container.image!r} would be read as an option")
    _check_binds(container)
    if template.launch == "mpi":
        raise UnsupportedAttributeException("container: cannot be combined with launch='mpi'")
    for key in (template.resource_limits or {}).keys() - {WALLCLOCK_TIME}:
        raise UnsupportedAttributeException(f"resource_limits: {key} cannot be set for a container")
    texts = {
        "remote_command": [template.remote_command or ""],
        "args": template.args or (),
        "job_environment": map("=".join, (template.job_environment or {}).items()),
    }
    for field, words in texts.items():
        if any(map(_NOT_UTF8.search, words)):
            raise InvalidArgumentException(f"{field}: only UTF-8 reaches a container unchanged")


def _check_binds(container: Container) -> None:
    for source, destination in (container.binds or {}).items():
        for path in filter(_NOT_IN_A_MOUNT.search, (source, destination)):
            raise InvalidArgumentException(
                f"container: binds cannot express {path!r}, which holds a double quote, "
                "a control character, a final space or bytes that are not UTF-8"
            )
        if not destination.startswith(("/", HOME_DIR, WORKING_DIR)):
            raise InvalidArgumentException(f"container: binds need an absolute target, got {destination!r}")
        if destination.endswith((":ro", ":rw")):
            raise InvalidArgumentException(f"container: binds take no mount options, got {destination!r}")


def functions(template: JobTemplate) -> str:
    return fragment(__package__, "container") if template.container else ""


def before(template: JobTemplate) -> list[str]:
    """Remember what `job_environment` is about to replace for the container's sake, as the runtime needs it."""
    return [f"_d2_host_{name}=${{{name}-}}" for name in _replaced(template)]


def _replaced(template: JobTemplate) -> list[str]:
    return [name for name in _HOSTS_OWN if template.container and name in (template.job_environment or ())]


def command(template: JobTemplate, odd: Sequence[str], word: Callable[[str], str]) -> Iterator[str]:
    """The lines that end in `exec`. `odd` are the assignments that a shell cannot export, as words."""
    assert template.container
    container, variables, replaced = template.container, template.job_environment or {}, _replaced(template)
    for name in replaced:  # `setup` may have added the runtime to PATH
        yield "PATH=$PATH:$_d2_host_PATH" if name == "PATH" else f"{name}=$_d2_host_{name}"
        yield f'[ -n "${name}" ] || unset {name}'
    yield f"_d2_container_gpus={'yes' if template.gpus else ''}"
    yield f"_d2_container_own='{'|'.join(_HOSTS_OWN + _SHELLS_OWN)}'"
    yield f"_d2_container_open {word(container.image)} {word(container.runtime or '')}"
    for source, destination in (container.binds or {}).items():
        yield f"_d2_container_bind {word(anchored(source))} {word(destination)}"
    plain = [name for name in variables if name.isascii() and name.isidentifier() and name not in replaced]
    yield " ".join(["_d2_container_prepare", *(name for name in plain if name not in _SHELLS_OWN)])

    program = template.remote_command or ""
    inside = [*odd, *(word(f"{name}=") + word(variables[name]) for name in replaced)]
    prefix = ["/usr/bin/env", "--", *inside] if inside else []
    yield f"_d2_program={word(program)}"
    yield " ".join(["_d2_container_try", *prefix])
    if prefix and "=" in program:  # `env` would read it as a variable
        prefix += ["/bin/sh", "-c", """'exec "$@"'""", "sh"]
    yield " ".join(["_d2_container_run", *prefix, word(program), *map(word, template.args or ())])
