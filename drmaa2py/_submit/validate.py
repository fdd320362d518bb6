"""Checking a template against a scheduler, before anything is stored or submitted."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from drmaa2py._jobs import places
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    InvalidArgumentException,
    UnsupportedAttributeException,
    suggest,
)
from drmaa2py._model.info import MachineInfo
from drmaa2py._model.struct import SECRETS, plain, set_fields
from drmaa2py._model.templates import (
    JobTemplate,
    ReservationTemplate,
    memory_per_machine,
    merge_fields,
    time_limit,
)
from drmaa2py._script import launching
from drmaa2py._shell import is_exportable
from drmaa2py._site import directives, paths, plugins
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._submit import unread
from drmaa2py.backend import Monitoring, without

log = logging.getLogger("drmaa2py")

MAX_WORD = 128 * 1024 - 1
"""Linux passes no longer argument or variable to a program."""
MAX_COMMAND = 1 << 20

# Tasks of one native array may differ in these.
_OWN_FIELDS = frozenset(
    {
        *("remote_command", "args", "job_environment", "setup", "working_directory", "job_name"),
        *("input_path", "output_path", "error_path", "join_files", "stage_in_files", "stage_out_files"),
    }
)
_PARENT_VARIABLES = frozenset(
    {
        *(f"DRMAA2PY_{name}" for name in ("JOB_ID", "SLOTS", "INDEX", "HOSTFILE", "THREADS", "NODE_RANK")),
        *("DRMAA2PY_ATTEMPT", "DRMAA_JOB_ID", "DRMAA_INDEX_VAR"),
    }
)
# The backend never hears of these.
_FOR_THE_CORE = frozenset({"indices", "script", "script_dialect"})
_MEMORY = frozenset({"min_phys_memory", "memory_per_slot"})
# Every scheduler gives these without being asked.
_FREE_OF_CHARGE = {"min_slots": 1, "max_slots": 1, "nodes": 1, "tasks_per_node": 1}


class Plan(NamedTuple):
    """A template that the scheduler can honour, as the journal stores it."""

    given: dict[str, Any]
    site_fields: dict[str, Any]
    template: JobTemplate

    def resources(self) -> str:
        """Equal for plans that can share a native array."""
        template = self.template
        fields = self.given | self.site_fields | {SECRETS: template.secret_environment}
        staging = bool(template.stage_in_files), bool(template.stage_out_files), places.sends_back(template)
        return repr([staging, *((name, fields[name]) for name in sorted(fields) if name not in _OWN_FIELDS)])


class Planner:
    """Plans the templates of one call."""

    def __init__(
        self, scheduler: Scheduler, defaults: Mapping[str, Any], categories: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self._scheduler, self._defaults, self._categories = scheduler, defaults, categories
        self._machines: list[MachineInfo] | None = None
        self._warnings = {""}

    def plan(self, template: JobTemplate, *, is_array: bool = False) -> Plan:
        try:
            return self._plan(template, is_array=is_array)
        except Drmaa2Exception as error:
            from drmaa2py._submit import refusals

            refusals.name_the_line(template, error)
            raise

    def _layered(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Above the site's defaults, and below the category."""
        merged = merge_fields(self._defaults, fields) if self._defaults else fields
        if category := merged.get("job_category"):
            merged = merge_fields(merged, category_fields(category, self._categories))
        return merged

    def _of_script(self, template: JobTemplate, fields: dict[str, Any]) -> dict[str, Any]:
        from drmaa2py._submit import scripts

        reading, scheduler = directives.of_template(template), self._scheduler
        if not reading:  # another command has taken the script's place, and has kept its logs
            return scripts.with_places(template, None, self._layered(fields), scheduler.host)
        if template.script_dialect == scheduler.name:
            layered = self._layered(fields)
            own = scripts.for_its_own_scheduler(template, reading, layered, self._defaults, scheduler.backend)
            merged = {**scheduler.backend.script_defaults(), **own}
        else:
            fields, warning = scripts.for_another_scheduler(template, reading, fields, scheduler.name)
            merged = self._layered(fields)
            if warning not in self._warnings:
                self._warnings.add(warning)
                log.warning("%s", warning)
        return scripts.with_places(template, reading.dialect, merged, scheduler.host)

    def _plan(self, template: JobTemplate, *, is_array: bool) -> Plan:
        fields = set_fields(template)
        is_script = template.script_dialect not in (None, "none")
        merged = self._of_script(template, fields) if is_script else self._layered(fields)
        if _lacks_address(template, merged) and "email" in self._scheduler.features:
            merged = merged | {"email": [self._scheduler.host.user]}
        if (ranks := merged.get("nodes", 1) * merged.get("tasks_per_node", 1)) > 1:
            merged = {"min_slots": ranks, **merged}
        if "memory_per_slot" in merged and self._scheduler.features & _MEMORY == {"min_phys_memory"}:
            memory = memory_per_machine(JobTemplate.from_dict(merged))
            merged = merge_fields(merged, {"min_phys_memory": memory})
        merged = merged | paths.with_values(
            merged, lambda: inherited_environment(self._scheduler, JobTemplate())
        )
        if self._scheduler.host.is_remote:
            from drmaa2py._script import copying

            merged = merged | copying.for_remote_caller(merged)
        if changed := {
            name: merged.get(name) for name in {*fields, *merged} if merged.get(name) is not fields.get(name)
        }:
            template = template.replace(**changed)
        self._check(template, merged)
        unread.check(template, merged, self._scheduler, is_array=is_array)
        if (template.machine_os or template.machine_arch) and (fitting := self._fitting(template)):
            changed["candidate_machines"] = fitting
            template = template.replace(candidate_machines=fitting)
        fields.pop(SECRETS, None)
        changed.pop(SECRETS, None)
        return Plan(plain(fields), plain(changed) if changed else {}, template)

    def _check(self, template: JobTemplate, fields: Mapping[str, Any]) -> None:
        if template.remote_command is None:
            raise InvalidArgumentException("remote_command: a job needs a command")
        scheduler = self._scheduler
        unknown = fields.keys() - scheduler.features - _FOR_THE_CORE
        for name in sorted(unknown, reverse=True):  # nodes before its min_slots
            value = fields[name].get(scheduler.name) if name == "native_options" else fields[name]
            if value and value != _FREE_OF_CHARGE.get(name):
                raise UnsupportedAttributeException(f"{name}: the {scheduler.name} backend cannot honour it")
        for backend in (template.native_options or {}).keys() - {scheduler.name}:
            _check_backend_name(backend, scheduler.name)
        if (template.min_slots or 1) % (template.nodes or 1):
            raise InvalidArgumentException("min_slots: must be a multiple of nodes, to be spread evenly")
        launching.check(template, scheduler.traits.launcher, scheduler.name)
        _check_warning(template)
        if template.gpu_type and not template.gpus:
            raise InvalidArgumentException("gpu_type: say how many with gpus")
        if template.candidate_machines and {*template.candidate_machines} <= {
            *(template.excluded_machines or ())
        }:
            raise InvalidArgumentException("candidate_machines: all of them are in excluded_machines")
        _check_size(template)
        _check_secrets(template, scheduler)
        if template.container:
            from drmaa2py._script import container

            container.check(template)

    def _fitting(self, template: JobTemplate) -> list[str] | None:
        """The candidates that have the right system and processor, if that rules any out."""
        backend = self._scheduler.backend
        if not isinstance(backend, Monitoring):
            return None
        if self._machines is None:
            try:
                self._machines = backend.machines(None)
            except DeniedByDrmsException:  # the site hides them, so only the job script can check
                return None
        fitting = fitting_machines(self._machines, template)
        return fitting if "candidate_machines" in self._scheduler.features else None


def category_fields(name: str, categories: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Any]:
    if name not in categories:
        raise InvalidArgumentException(f"job_category: {name!r} is not configured{suggest(name, categories)}")
    return categories[name]


def _lacks_address(template: JobTemplate, fields: Mapping[str, Any]) -> bool:
    """A script's own directives for mail are passed on, and the scheduler then chooses the address."""
    events = [name for name in ("email_on_started", "email_on_terminated") if fields.get(name)]
    reading = directives.of_template(template) if events else None
    return not fields.get("email") and any(not (reading and reading.fields.get(name)) for name in events)


def _check_backend_name(name: str, own: str) -> None:
    """Options for other backends are ignored, so a misspelling of this one's name must not pass for one."""
    if (hint := suggest(name, [own])).startswith("; did") and name not in plugins.installed():
        raise InvalidArgumentException(f"native_options: there is no scheduler {name!r}{hint}")


def _check_warning(template: JobTemplate) -> None:
    if template.warning_signal and not template.warning_time:
        raise InvalidArgumentException("warning_signal: say when with warning_time")
    if template.warning_signal in ("SIGKILL", "SIGSTOP"):
        raise InvalidArgumentException(f"warning_signal: a command cannot catch {template.warning_signal}")
    if template.warning_time and template.warning_time.total_seconds() >= (time_limit(template) or 0):
        raise InvalidArgumentException("warning_time: needs a time_limit that is longer")


def _check_secrets(template: JobTemplate, scheduler: Scheduler) -> None:
    secrets = template.secret_environment or {}
    kept = scheduler.backend.inheritable(dict(secrets)) if secrets else {}
    for name in secrets:
        if name not in kept or name in _PARENT_VARIABLES or not is_exportable(name):
            raise InvalidArgumentException(f"{SECRETS}: no job inherits {name}; choose another name")


def _check_size(template: JobTemplate) -> None:
    variables = [f"{name}={value}" for name, value in (template.job_environment or {}).items()]
    options = [word for words in (template.native_options or {}).values() for word in words]
    secrets = [f"{name}={value}" for name, value in (template.secret_environment or {}).items()]
    texts = {
        "args": template.args or (),
        "job_environment": variables,
        "native_options": options,
        SECRETS: secrets,
    }
    total = 0
    for field, words in texts.items():
        sizes = [len(os.fsencode(word)) for word in words]
        if max(sizes, default=0) > MAX_WORD:
            raise InvalidArgumentException(f"{field}: one item is over {MAX_WORD} bytes; pass it in a file")
        if (total := total + sum(sizes) + 9 * len(sizes)) > MAX_COMMAND:
            raise InvalidArgumentException(f"{field}: over {MAX_COMMAND} bytes in all; pass them in a file")


def fitting_machines(
    machines: Sequence[MachineInfo], template: JobTemplate | ReservationTemplate
) -> list[str] | None:
    """The candidates that fit, or None if all do. What the scheduler does not tell rules nothing out."""
    named = template.candidate_machines
    fitting = candidates = [machine for machine in machines if not named or machine.name in named]
    tests = {
        "machine_os": lambda machine, wanted: machine.machine_os in (None, wanted),
        "machine_arch": lambda machine, wanted: machine.machine_arch in (None, wanted),
    }
    if isinstance(template, ReservationTemplate):  # for a job, memory is the scheduler's business
        tests["min_phys_memory"] = lambda machine, wanted: (machine.phys_memory or wanted) >= wanted
    for field, fits in tests.items():
        if (wanted := getattr(template, field)) and candidates:
            fitting = [machine for machine in fitting if fits(machine, wanted)]  # type: ignore[no-untyped-call]
            if not fitting:
                raise InvalidArgumentException(f"{field}: no machine offers {plain(wanted)}")
    return [machine.name for machine in fitting if machine.name] if len(fitting) < len(candidates) else None


def inherited_environment(scheduler: Scheduler, template: JobTemplate) -> dict[str, str]:
    """With the template's secrets."""
    if template.clean_environment:
        return dict(template.secret_environment or {})
    environment = scheduler.host.environment()
    for name in _PARENT_VARIABLES.intersection(environment):
        del environment[name]
    if template.launch == "mpi":
        environment = without(environment, (), *launching.OF_A_RANK)
    return scheduler.backend.inheritable(environment) | (template.secret_environment or {})
