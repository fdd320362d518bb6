"""The job that runs Dask's workers, from a template or from the settings of dask-jobqueue's clusters."""

# Dask has few annotations.
# mypy: allow-untyped-calls

import json
import math
import os
import shlex
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import dask.config
from dask.utils import parse_bytes
from distributed.comm.addressing import get_address_host
from distributed.deploy.utils import nprocesses_nthreads

from drmaa2py import InvalidArgumentException, JobSession, JobTemplate
from drmaa2py.integrations import _job_script as scripts
from drmaa2py.tools import memory_per_machine, set_fields, worker_template

LOOPBACK = "127.0.0.1"

_LISTS = ("job_extra_directives", "job_directives_skip", "job_script_prologue", "worker_extra_args")
_RENAMED = dict(zip(("job_extra", "header_skip", "env_extra", "extra"), _LISTS, strict=True))
_OF_A_SCHEDULER = {
    "slurm": ("job_cpu", "job_mem"),
    "pbs": ("resource_spec",),
    "sge": ("resource_spec",),
    "lsf": ("ncpus", "mem", "lsf_units"),
}
_REFUSED = {
    "job_cls": "the contact chooses the scheduler",
    "host": "give it in scheduler_options",
    "dashboard_address": "give it in scheduler_options",
    "submit_command_extra": "give a template with native_options",
    "cancel_command_extra": "the contact says how the scheduler is reached",
}
_SETTINGS = {
    *("cores", "memory", "processes", "disk", "walltime", "queue", "account", "project", "job_name"),
    *("python", "worker_command", "nanny", "death_timeout", "local_directory", "log_directory", "shebang"),
    *("interface", "protocol", "scheduler_options"),
    *("shared_temp_directory", "use_stdin"),  # for key files and for bsub, neither of which needs them here
}.union(_LISTS, _RENAMED, _REFUSED, *_OF_A_SCHEDULER.values())
_LOGS = ('-e "{log_directory}/{job_name}-%J.err"', '-o "{log_directory}/{job_name}-%J.out"')
_LOG_FOLDER = ('-e "{log_directory}/"', '-o "{log_directory}/"')
_DIRECTIVES = {
    "slurm": (
        *("-J {name}", *_LOGS, "-p {queue}", "-A {account}"),
        *("-n {tasks}", "--cpus-per-task={job_cpu}", "--mem={job_mem}", "-t {walltime}"),
    ),
    "pbs": (
        *("-N {name}", "-q {queue}", "-A {account}", "-l {resource_spec}", "-l walltime={walltime}"),
        *_LOG_FOLDER,
    ),
    "sge": (
        *("-N {name}", "-q {queue}", "-P {project}", "-A {account}", "-l {resource_spec}"),
        *("-l h_rt={walltime}", *_LOG_FOLDER, "-cwd", "-j y"),
    ),
    "lsf": (
        *("-J {name}", *(each.replace("%J", "%J.%I") for each in _LOGS), "-q {queue}", '-P "{account}"'),
        *("-n {ncpus}", '-R "span[hosts={tasks}]"', "-M {lsf_memory}", "-W {walltime}"),
    ),
}
_DASK_WORKER = "distributed.cli.dask_worker"
_VARIABLE = "DASK_DRMAA2PY_WORKER"
"""It holds what differs between the jobs, so that they have one script and can go out as an array."""
# Dask's HTTP port asks for no secret, and no option closes it. The workers' Python may lack drmaa2py.
_NO_HTTP = "import distributed; distributed.Worker.start_http_server = lambda *args, **kwargs: None"


def wants_http(options: Mapping[str, Any]) -> bool:
    """Whether a scheduler's or a worker's options ask for something that is served over HTTP."""
    return (
        bool(options.get("dashboard") or options.get("jupyter"))
        or options.get("dashboard_address") is not None
    )


def read_settings(given: Mapping[str, Any], section: str | None, *, is_named: bool) -> dict[str, Any]:
    """The arguments, over a section of jobqueue.yaml. One that was not named counts only for jobs with `cores`."""
    scripts.refuse_unknown(given, _SETTINGS, "Drmaa2Cluster")
    stored = dask.config.get(f"jobqueue.{section}", None) if section else None
    if is_named and stored is None and section not in (*_DIRECTIVES, "htcondor", "local"):
        raise InvalidArgumentException(f"config_name: Dask's configuration has no jobqueue.{section}")
    stored = {"job_name" if key == "name" else key.replace("-", "_"): v for key, v in (stored or {}).items()}
    if stored.get("walltime", "") is None:
        stored["walltime"] = ""  # it takes the place of the default
    settings = {name: value for name, value in given.items() if value is not None}
    if is_named or settings.get("cores") or stored.get("cores"):
        settings = {name: value for name, value in stored.items() if value is not None} | settings
    return _checked({name: value for name, value in settings.items() if value not in ([], {}, ())}, section)


def _checked(settings: dict[str, Any], section: str | None) -> dict[str, Any]:
    for name in settings.keys() - _SETTINGS:
        raise InvalidArgumentException(f"{name}: jobqueue.{section} has it, but it cannot be honoured")
    for old in settings.keys() & _RENAMED.keys():
        warnings.warn(f"{old} has been renamed to {_RENAMED[old]}", FutureWarning, stacklevel=4)
        settings.setdefault(_RENAMED[old], settings.pop(old))
    for name in settings.keys() & _LISTS:
        if not isinstance(settings[name], list | tuple | set):
            raise InvalidArgumentException(f"{name}: expected a list of text, got {settings[name]!r}")
    for name in settings.keys() & {"cores", "processes", "job_cpu", "ncpus"}:
        if type(settings[name]) is not int or settings[name] < 1:
            raise InvalidArgumentException(f"{name}: expected a whole number from 1, got {settings[name]!r}")
    return settings


class WorkerJob:
    """What each of a cluster's jobs asks for, and runs. `memory` is in bytes, and 0 if it is not known."""

    def __init__(
        self,
        session: JobSession,
        template: JobTemplate | None,
        dialect: str,
        settings: Mapping[str, Any],
        nanny_options: Mapping[str, Any],
    ) -> None:
        scripts.refuse_unfit(settings, dialect, _OF_A_SCHEDULER, _REFUSED)
        s: dict[str, Any] = {"job_name": worker_template(template, "dask-worker").job_name, **settings}
        self._settings = s
        is_jobqueues = template is None and "cores" in s
        if is_jobqueues:
            s.setdefault("processes", nprocesses_nthreads(s["cores"])[0])
        if is_jobqueues and session.backend_name in _DIRECTIVES:
            s.setdefault("walltime", "00:30" if dialect == "lsf" else "00:30:00")
        self.header = _header(dialect, s) if is_jobqueues or _has_directives(settings) else []
        prologue = filter(None, s.get("job_script_prologue", ()))
        shebang = s.get("shebang", "#!/usr/bin/env bash").replace("condor_submit", "bash")
        script = scripts.read_script("dask-worker", [shebang, *self.header, *prologue])
        script = scripts.combine(script, template or JobTemplate())
        fields = _without_directives(script, dialect, s)
        self._beside = (template or JobTemplate()).replace(**fields)
        self.template = script.replace(**fields, job_name=script.job_name or s["job_name"])
        self._asked = scripts.checked_size(session, self.template)
        self.processes: int = s.get("processes", 1)
        self.cores: int = s.get("cores") or (self._asked.min_slots or 1) // (self._asked.nodes or 1)
        self.memory = _bytes(s, "memory") or (memory_per_machine(self._asked) or 0) * 1024
        self._nanny_options = _checked_nanny_options(nanny_options, s)

    def of(self, name: str, address: str) -> JobTemplate:
        """The job whose workers have this name, followed by their numbers if there are several."""
        value = json.dumps(self._nannies(name, address)) if self._nanny_options else name
        variables = {**(self.template.job_environment or {}), _VARIABLE: value}
        return self._with_command(address).replace(job_environment=variables)

    def script(self, address: str) -> str:
        fields = set_fields(self._beside.replace(secret_environment=None))
        return f"{self._with_command(address).script}" + f"# The job also asks for: {fields}\n" * bool(fields)

    def suffixes(self) -> list[str]:
        return [f"-{n}" for n in range(self.processes)] if self.processes > 1 else [""]

    def _with_command(self, address: str) -> JobTemplate:
        """Like the prologue, `python`, `local_directory` and `worker_extra_args` are shell text."""
        s = self._settings
        if self._nanny_options:
            words = ["distributed.cli.dask_spec", address, f'--spec "${_VARIABLE}"']
        else:
            words = [s.get("worker_command", _DASK_WORKER), address, f'--name "${_VARIABLE}"']
            words += self._arguments(address)
        command = " ".join(map(str, [s.get("python", shlex.quote(sys.executable)), "-m", *words]))
        return scripts.with_command(self.template, [command])

    def _options(self, address: str, own: str) -> dict[str, Any]:
        """Of each process. `own` is the text of the user's options."""
        s = self._settings
        options: dict[str, Any] = {
            "nthreads": max(self.cores // self.processes, 1),
            "memory_limit": self.memory // self.processes or "auto",
            "death_timeout": s.get("death_timeout", 60),  # or a job that starts too late would idle
            **{name: s[name] for name in ("local_directory", "interface", "protocol") if name in s},
        }
        is_placed = "interface" in s or any(word in own for word in ("interface", "-host", "listen-address"))
        if get_address_host(address) == LOOPBACK and not is_placed:
            options["host"] = LOOPBACK  # else the worker would listen on every interface
        return options

    def _arguments(self, address: str) -> list[str]:
        s, asked = self._settings, self._asked
        own = " ".join(map(str, s.get("worker_extra_args", ())))
        options = self._options(address, own)
        if "cores" not in s and (asked.exclusive or asked.max_slots) and (asked.nodes or 1) == 1:
            options["nthreads"] = f"$((DRMAA2PY_SLOTS / {self.processes}))"
        words = [f"--{name.replace('_', '-')} {value}" for name, value in options.items()]
        if s.get("worker_command", _DASK_WORKER) == _DASK_WORKER:
            words += [f"--nworkers {self.processes}", "--nanny" if s.get("nanny", True) else "--no-nanny"]
        if "--dashboard" not in own:
            preloads = _preloads([] if "--preload" in own else None)
            words += ["--no-dashboard", *(f"--preload {shlex.quote(each)}" for each in preloads)]
        return [*words, own]

    def _nannies(self, name: str, address: str) -> dict[str, Any]:
        options = self._options(address, " ".join(self._nanny_options)) | self._nanny_options
        if not wants_http(options):
            options["preload"] = _preloads(options.get("preload"))
        names = [name + suffix for suffix in self.suffixes()]
        return {f"_{each}": {"cls": "distributed.Nanny", "opts": {**options, "name": each}} for each in names}


def _preloads(own: str | list[str] | None) -> list[str]:
    """Dask reads the configured ones only if it is given none."""
    others = dask.config.get("distributed.worker.preload") if own is None else own
    return [_NO_HTTP, *([others] if isinstance(others, str) else others)]


def _checked_nanny_options(given: Mapping[str, Any], s: Mapping[str, Any]) -> dict[str, Any]:
    if not s.get("nanny", True) and (given or s.get("processes", 1) > 1):
        raise InvalidArgumentException("nanny: several processes, and worker_options, need one")
    for name in s.keys() & {"worker_extra_args", "worker_command"}:
        if given and s[name] != _DASK_WORKER:
            raise InvalidArgumentException(f"worker_options: give them or {name}, not both")
    if "name" in given:
        raise InvalidArgumentException("worker_options: the cluster names its workers")
    try:
        json.dumps(dict(given))
    except TypeError as error:
        raise InvalidArgumentException(f"worker_options: must be plain data, for JSON: {error}") from None
    return dict(given)


def _bytes(settings: Mapping[str, Any], name: str) -> int:
    """To Dask, "1GB" is 10**9 bytes and "1GiB" is 2**30."""
    try:
        size: int = parse_bytes(settings.get(name, 0))
    except (ValueError, AttributeError):
        size = -1
    if size < 0:
        raise InvalidArgumentException(f"{name}: expected a size such as '16GB', got {settings[name]!r}")
    return size


def _rounded_up(size: int, least: int, units: tuple[str, str, str]) -> str | None:
    """In the largest unit of which there are at least so many."""
    power = max((power for power in (2, 3) if size >= least * 1024**power), default=1)
    return f"{math.ceil(size / 1024**power)}{units[power - 1]}" if size else None


def _has_directives(settings: Mapping[str, Any]) -> bool:
    names = {"walltime", "queue", "account", "project", "log_directory", "job_extra_directives"}
    return bool(settings.keys() & names.union({"cores", "memory"}, *_OF_A_SCHEDULER.values()))


def _header(dialect: str, s: Mapping[str, Any]) -> list[str]:
    """The lines that dask-jobqueue would write, since `job_directives_skip` goes by their text."""
    cores, memory = s.get("cores"), _bytes(s, "memory")
    implied = {
        "name": s["job_name"] and shlex.quote(s["job_name"]),
        "tasks": cores and 1,
        "job_cpu": cores,
        "ncpus": cores,
        "job_mem": _rounded_up(memory, 1, ("K", "M", "G")),
    }
    if dialect != "sge":
        implied["account"] = s.get("project") or (os.environ.get("PBS_ACCOUNT") if dialect == "pbs" else None)
    if dialect == "pbs" and cores:
        size = _rounded_up(memory, 10, ("kB", "MB", "GB"))
        implied["resource_spec"] = f"select=1:ncpus={cores}" + f":mem={size}" * bool(size)
    if "lsf_units" in s:
        unit = _bytes({"lsf_units": f"1{s['lsf_units']}"}, "lsf_units")
        implied["lsf_memory"] = math.ceil((_bytes(s, "mem") or memory) / unit) or None
    lines = scripts.directives(dialect, _DIRECTIVES[dialect], implied | dict(s))
    extra = [f"{scripts.PREFIXES[dialect]} {each}" for each in s.get("job_extra_directives", ())]
    return [*(line for line in lines if not _is_skipped(line, s)), *extra]


def _is_skipped(line: str, s: Mapping[str, Any]) -> bool:
    return any(text in line for text in s.get("job_directives_skip", ()))


def _without_directives(asked: JobTemplate, dialect: str, s: Mapping[str, Any]) -> dict[str, Any]:
    """The fields for what each site spells in its own way, unless the user has spelled it."""
    fields = {"disk": math.ceil(_bytes(s, "disk") / 1024)}
    if dialect == "sge" and not asked.min_slots and s.get("cores", 1) > 1:
        fields["min_slots"] = s["cores"]
    is_ours = {"sge": "resource_spec" not in s, "lsf": not _is_skipped("#BSUB -M ", s)}.get(dialect)
    if is_ours and not memory_per_machine(asked):
        fields["min_phys_memory"] = math.ceil((_bytes(s, "mem") or _bytes(s, "memory")) / 1024)
    return {name: value for name, value in fields.items() if value}
