"""From an engine's settings to a job script, so that they mean what its own adapter's directives would."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from drmaa2py import WORKING_DIR, InvalidArgumentException, JobSession, JobTemplate, tools
from drmaa2py.backend import suggest

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "sge": "#$", "lsf": "#BSUB"}
_SETTING = re.compile(r"\{(\w+)\}")


def choose_dialect(given: str | None, session: JobSession) -> str:
    """The scheduler that the settings were written for. Slurm's stand in where there are no directives."""
    if given is None:
        return session.backend_name if session.backend_name in PREFIXES else "slurm"
    if given not in PREFIXES:
        raise InvalidArgumentException(f"dialect: expected one of {', '.join(PREFIXES)}, got {given!r}")
    return given


def refuse_unknown(names: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in names:
        if name not in known:
            raise InvalidArgumentException(f"{name}: {owner} has no such argument{suggest(name, known)}")


def refuse_unfit(
    names: Iterable[str], dialect: str, own: Mapping[str, Collection[str]], refused: Mapping[str, str]
) -> None:
    """`own` has the settings that only some schedulers have, and `refused` says what to do instead of others."""
    for name in names:
        if name in refused:
            raise InvalidArgumentException(f"{name}: cannot be honoured; {refused[name]}")
        if (owners := [each for each in own if name in own[each]]) and dialect not in owners:
            choices = " or ".join(f"dialect={each!r}" for each in owners)
            raise InvalidArgumentException(
                f"{name}: {dialect} has no such setting; to carry it over from its scheduler, give {choices}"
            )


def directives(dialect: str, patterns: Iterable[str], settings: Mapping[str, Any]) -> list[str]:
    """A line for each pattern whose settings are all given."""
    lines = []
    for pattern in patterns:
        values = {name: settings.get(name) for name in _SETTING.findall(pattern)}
        for name, value in values.items():
            if "\n" in str(value):
                raise InvalidArgumentException(f"{name}: must be one line, got {value!r}")
        if not any(value in (None, "") for value in values.values()):
            lines.append(f"{PREFIXES[dialect]} {pattern.format_map(values)}")
    return lines


def read_script(name: str, lines: Sequence[str]) -> JobTemplate:
    read = tools.read_script("".join(f"{line}\n" for line in lines), name)
    if read.indices:
        raise InvalidArgumentException(f"{name}: its directives ask for an array, but it is one job")
    return read


def combine(script: JobTemplate, template: JobTemplate) -> JobTemplate:
    """Both requests. Where a directive and the user's template disagree, neither may win in silence."""
    asked, own = tools.set_fields(script), tools.set_fields(template)
    for name in (asked.keys() & own.keys()) - {"native_options"}:
        if _contradicts(asked[name], own[name]):
            raise InvalidArgumentException(
                f"{name}: the template has {own[name]!r}, but the other arguments ask for {asked[name]!r}"
            )
    merged = tools.merge_fields(asked, own)
    return script.replace(**{name: merged[name] for name in own})


def _contradicts(asked: Any, own: Any) -> bool:
    if isinstance(asked, dict):
        return any(own.get(key, value) != value for key, value in asked.items())
    return bool(asked) and asked not in (WORKING_DIR, own)


def with_command(template: JobTemplate, lines: Iterable[str]) -> JobTemplate:
    """Its script with more lines at the end."""
    return template.replace(script=f"{template.script}" + "".join(f"{line}\n" for line in lines))


def checked_size(session: JobSession, template: JobTemplate) -> JobTemplate:
    """What the job gets, with the site's defaults. It raises for what the session's scheduler cannot honour."""
    planned = tools.effective_template(
        session, template
    )  # it lacks the field of a directive that is passed on
    names = ["nodes", "min_slots", "max_slots", "exclusive"]
    names += [] if tools.memory_per_machine(planned) else ["min_phys_memory", "memory_per_slot"]
    return planned.replace(**{name: getattr(planned, name) or getattr(template, name) for name in names})
