"""From an engine's settings to a job script, so that they mean what its own adapter's directives would."""

import re
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from drmaa2py import WORKING_DIR, InvalidArgumentException, JobSession, JobTemplate
from drmaa2py.tools import effective_template

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "sge": "#$", "lsf": "#BSUB"}
_SETTING = re.compile(r"\{(\w+)\}")


def choose_dialect(given: str | None, session: JobSession) -> str:
    """The scheduler that the settings were written for. Slurm's stand in where there are no directives."""
    if given is None:
        return session.backend_name if session.backend_name in PREFIXES else "slurm"
    if given not in PREFIXES:
        raise InvalidArgumentException(f"dialect: expected one of {', '.join(PREFIXES)}, got {given!r}")
    return given


def refuse_others(names: Iterable[str], dialect: str, own: Mapping[str, Collection[str]]) -> None:
    """`own` has the settings that only some schedulers have."""
    for name in names:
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
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_text("".join(f"{line}\n" for line in lines))
        try:
            read = JobTemplate.from_script(path)
        except InvalidArgumentException as error:
            raise InvalidArgumentException(str(error).replace(str(path), name)) from None
    if read.indices:
        raise InvalidArgumentException(f"{name}: its directives ask for an array, but it is one job")
    return read.replace(remote_command=name, script=read.script)


def combine(script: JobTemplate, template: JobTemplate) -> JobTemplate:
    """Both requests. Where a directive and the user's template disagree, neither may win in silence."""
    fields = {
        name: getattr(template, name) for name, value in template.to_dict().items() if value is not None
    }
    if native := script.native_options:
        own = fields.get("native_options", {})
        fields["native_options"] = own | {key: [*words, *own.get(key, ())] for key, words in native.items()}
    for name in fields.keys() - {"native_options"}:
        if (asked := getattr(script, name)) and asked not in (WORKING_DIR, fields[name]):
            raise InvalidArgumentException(
                f"{name}: the template has {fields[name]!r}, but the other arguments ask for {asked!r}"
            )
    return script.replace(**fields)


def with_command(template: JobTemplate, lines: Iterable[str]) -> JobTemplate:
    """Its script with more lines at the end."""
    return template.replace(script=f"{template.script}" + "".join(f"{line}\n" for line in lines))


def checked_size(session: JobSession, template: JobTemplate) -> JobTemplate:
    """What the job gets, with the site's defaults. It raises for what the session's scheduler cannot honour."""
    planned = effective_template(session, template)  # where a directive is passed on, this lacks its field
    names = ["nodes", "min_slots", "max_slots", "exclusive"]
    names += [] if memory_per_machine(planned) else ["min_phys_memory", "memory_per_slot"]
    return planned.replace(**{name: getattr(planned, name) or getattr(template, name) for name in names})


def memory_per_machine(template: JobTemplate) -> int:
    """In KiB, or 0 if none is asked for."""
    slots = (template.min_slots or 1) // (template.nodes or 1)
    return template.min_phys_memory or (template.memory_per_slot or 0) * slots
