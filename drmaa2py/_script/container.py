"""The part of the job script that runs the command in a container. `container.sh` drives the runtime."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from drmaa2py._jobs.places import anchored
from drmaa2py._model.constants import HOME_DIR, WALLCLOCK_TIME, WORKING_DIR
from drmaa2py._model.container import Container
from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException, suggest
from drmaa2py._model.templates import JobTemplate, memory_per_machine
from drmaa2py._script.text import assignments, word

_RUNTIMES = ("apptainer", "singularity", "podman", "docker")
# These describe the host's files, so only `job_environment` sets them in a container.
_HOSTS_OWN: tuple[str, ...] = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "LD_PRELOAD")
# A runtime finds its images, settings and certificates by these, so `job_environment` must not change them for it.
_RUNTIMES_OWN = (*_HOSTS_OWN, "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR")
_RUNTIMES_OWN += ("DBUS_SESSION_BUS_ADDRESS", "SSL_CERT_FILE", "SSL_CERT_DIR")
_SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
# What a job is told of itself. It passes whatever the image and the runtime's settings say.
_JOBS_OWN = (
    *(
        f"DRMAA2PY_{name}"
        for name in ("JOB_ID", "INDEX", "ATTEMPT", "SLOTS", "THREADS", "HOSTFILE", "NODE_RANK")
    ),
    *("DRMAA_JOB_ID", "DRMAA_INDEX_VAR"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
)
_MOUNT_OPTIONS = re.compile(r"(.*):((?:ro|rw|z|Z)(?:,[\w=]+)*)", re.DOTALL)
# With these the job would end before its container, or lose hold of it.
_OWN_OPTIONS = re.compile(r"-[it]*d[it]*|--(detach|name)(=.*)?", re.DOTALL)
_DOCKERS_LEAST_KIB = 6 << 10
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
    _check_options(container.options or ())
    if template.launch == "mpi":
        raise UnsupportedAttributeException("container: cannot be combined with launch='mpi'")
    for key in (template.resource_limits or {}).keys() - {WALLCLOCK_TIME}:
        raise UnsupportedAttributeException(f"resource_limits: {key} cannot be set for a container")
    for name in (template.secret_environment or {}).keys() & {*_RUNTIMES_OWN}:
        raise InvalidArgumentException(
            f"secret_environment: {name} could reach a container only on a command line"
        )
    texts = {
        "remote_command": [template.remote_command or ""],
        "args": template.args or (),
        "job_environment": map("=".join, (template.job_environment or {}).items()),
    }
    for field, words in texts.items():
        if any(map(_NOT_UTF8.search, words)):
            raise InvalidArgumentException(f"{field}: only UTF-8 reaches a container unchanged")


def _binds(container: Container) -> Iterator[tuple[str, str, str]]:
    """The source, the target and the mount options of each."""
    for source, target in (container.binds or {}).items():
        match = _MOUNT_OPTIONS.fullmatch(target)
        yield (source, match[1], match[2]) if match else (source, target, "rw")


def _check_binds(container: Container) -> None:
    targets = set()
    for source, target, mode in _binds(container):
        for path in filter(_NOT_IN_A_MOUNT.search, (source, target)):
            raise InvalidArgumentException(
                f"container: binds cannot express {path!r}, which holds a double quote, "
                "a control character, a final space or bytes that are not UTF-8"
            )
        if not target.startswith(("/", HOME_DIR, WORKING_DIR)):
            raise InvalidArgumentException(f"container: binds need an absolute target, got {target!r}")
        if mode not in ("ro", "rw"):
            raise InvalidArgumentException(
                f"container: binds take only :ro or :rw, got :{mode}; give such a mount in options"
            )
        if posixpath.normpath(target) in targets:
            raise InvalidArgumentException(f"container: two binds have the target {target!r}")
        targets.add(posixpath.normpath(target))


def _check_options(options: Sequence[str]) -> None:
    if options and not options[0].startswith("-"):
        raise InvalidArgumentException(f"container: options: {options[0]!r} would be read as the image")
    for option in filter(_OWN_OPTIONS.fullmatch, options):
        raise InvalidArgumentException(
            f"container: options: with {option} the job could not follow its container"
        )


def remember(template: JobTemplate) -> list[str]:
    """What `job_environment` is about to replace for the container's sake, as the runtime needs it."""
    return [f"_d2_host_{name}=${{{name}-}}" for name in _replaced(template)]


def _replaced(template: JobTemplate) -> list[str]:
    return [name for name in _RUNTIMES_OWN if name in (template.job_environment or ())]


def command(template: JobTemplate, odd: Sequence[str]) -> Iterator[str]:
    """The lines that end in `exec`. `odd` are the assignments that a shell cannot export, as words."""
    assert template.container
    container, variables, replaced = template.container, template.job_environment or {}, _replaced(template)
    for name in replaced:  # `setup` may have added the runtime to PATH
        yield "PATH=$PATH:$_d2_host_PATH" if name == "PATH" else f"{name}=$_d2_host_{name}"
        yield f'[ -n "${name}" ] || unset {name}'
    yield _settings(template, container)
    yield f"_d2_container_open {word(container.image)} {word(container.runtime or '')}"
    binds = (f"{word(anchored(source))} {word(target)} {mode}" for source, target, mode in _binds(container))
    yield " ".join(["_d2_container_binds", *binds])
    plain = [name for name in variables if name.isascii() and name.isidentifier() and name not in replaced]
    yield " ".join(
        [
            "_d2_container_prepare $_d2_secrets",
            *_JOBS_OWN,
            *(name for name in plain if name not in _SHELLS_OWN),
        ]
    )
    inside = [*odd]
    for name in replaced:
        if name == "HOME":  # Apptainer lets nothing outside the container set it
            inside.append(word("HOME=") + word(variables[name]))
        else:
            yield f"_d2_container_set {name} {word(variables[name])}"
    yield " ".join(["_d2_container_option", *map(word, container.options or ())])

    program = template.remote_command or ""
    prefix = ["/usr/bin/env", "--", *inside] if inside else []
    yield f"_d2_program={word(program)}"
    yield " ".join(["_d2_container_try", *prefix])
    if prefix and "=" in program:  # `env` would read it as a variable
        prefix += ["/bin/sh", "-c", """'exec "$@"'""", "sh"]
    yield " ".join(["_d2_container_run", *prefix, word(program), *map(word, template.args or ())])


def _settings(template: JobTemplate, container: Container) -> str:
    asked = memory_per_machine(template)
    settings = {
        "container_gpus": bool(template.gpus),
        "container_memory": max(asked, _DOCKERS_LEAST_KIB) if asked else None,
        "container_names_groups": any(option.startswith("--group-add") for option in container.options or ()),
        "container_own": " ".join(_HOSTS_OWN + _SHELLS_OWN),
    }
    return assignments(settings)
