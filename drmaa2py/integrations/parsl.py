"""A Parsl execution provider whose blocks are jobs."""

import logging
import math
import os
import re
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from drmaa2py import (
    Drmaa2Exception,
    InvalidArgumentException,
    Job,
    JobInfo,
    JobState,
    JobTemplate,
    TerminationReason,
)
from drmaa2py.integrations import _job_script as scripts
from drmaa2py.tools import memory_per_machine, needs_extra, open_worker_session, summarize, worker_template

with needs_extra("parsl"):
    from parsl.jobs.states import JobState as BlockState
    from parsl.jobs.states import JobStatus
    from parsl.launchers import SimpleLauncher, SingleNodeLauncher
    from parsl.launchers.base import Launcher
    from parsl.providers.base import ExecutionProvider
    from parsl.utils import RepresentationMixin

__all__ = ["Drmaa2Provider"]

log = logging.getLogger("drmaa2py")

_SYNONYMS = {
    "partition": "queue",
    "project": "account",
    "cpus_per_node": "cores_per_node",
    "cores_per_slot": "cores_per_node",
    "mem_per_slot": "mem_per_node",
}
_OF_A_SCHEDULER = {
    "slurm": ("qos", "constraint", "gres"),
    "pbs": ("select_options",),
    "lsf": ("request_by_nodes", "cores_per_block"),
}
_REFUSED = {
    "clusters": "choose one cluster with contact='slurm?cluster=NAME'",
    "requirements": "give a template with native_options",
    "transfer_input_files": "give a template with stage_in_files",
}
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("nodes_per_block", "cores_per_node", "cores_per_block", "gpus_per_node"), int),
    **dict.fromkeys(("queue", "account", "qos", "constraint", "gres", "select_options"), str),
    **dict.fromkeys(("walltime", "scheduler_options", "worker_init"), str),
    **dict.fromkeys(("exclusive", "request_by_nodes"), bool),
    "mem_per_node": int | float,
    "environment": Mapping,
    # These say how Parsl runs a scheduler's commands, which it does not do here.
    **dict.fromkeys(
        ("cmd_timeout", "cmd_chunk_size", "status_batch_size", "regex_job_id", "bsub_redirection"), object
    ),
}
# Parsl writes some directives before the user's `scheduler_options` and some after, which decides who wins.
_BEFORE = {
    "slurm": ("--nodes={nodes_per_block}", "--ntasks-per-node={tasks}", "--time={minutes}"),
    "pbs": ("-m n", "-l walltime={walltime}", "-l select={chunks}"),
    "sge": ("-cwd", "-l h_rt={walltime}"),
    "lsf": ("-W {minutes}",),
}
_AFTER = {
    "slurm": (
        *("--{whole}", "--partition={queue}", "--account={account}", "--qos={qos}", "--gres={gres}"),
        *("--constraint={constraint}", "--gpus-per-node={gpus}", "--mem={megabytes}M", "-c {threads}"),
    ),
    "pbs": ("-q {queue}", "-A {account}"),
    "sge": ("-q {queue}", "-P {account}"),
    "lsf": ("-P {account}", "-q {queue}", "-nnodes {whole_nodes}", "-n {slots}", '-R "span[ptile={each}]"'),
}

# Held and requeued blocks are PENDING, since Parsl would not count them as HELD and would ask for more.
_STATES = {
    JobState.RUNNING: BlockState.RUNNING,
    JobState.SUSPENDED: BlockState.RUNNING,
    JobState.DONE: BlockState.COMPLETED,
    JobState.FAILED: BlockState.FAILED,
    JobState.UNDETERMINED: BlockState.FAILED,
}
# Parsl gives up when too many blocks are FAILED, so ends that say nothing against the block are told apart.
_REASONS = {
    TerminationReason.TIME_LIMIT: BlockState.TIMEOUT,
    TerminationReason.DEADLINE: BlockState.TIMEOUT,
    TerminationReason.CANCELLED: BlockState.CANCELLED,
    TerminationReason.PREEMPTED: BlockState.CANCELLED,
}


class Drmaa2Provider(ExecutionProvider, RepresentationMixin):
    """Each block is one job.

    It is described by `template`, or by the arguments of Parsl's `SlurmProvider` and its siblings, such as
    `partition`, `cores_per_node`, `walltime` and `worker_init`. Those are read as the contact's scheduler would,
    or as `dialect` says. The other arguments are Parsl's usual ones.
    """

    def __init__(
        self,
        template: JobTemplate | str | None = None,
        *,
        contact: str | None = None,
        session_name: str | None = None,
        init_blocks: int = 1,
        min_blocks: int = 0,
        max_blocks: int = 1,
        parallelism: float = 1,
        launcher: Launcher | None = None,
        dialect: str | None = None,
        **options: Any,
    ) -> None:
        self.contact, self.session_name, self.dialect = contact, session_name, dialect
        self.init_blocks, self.min_blocks, self.max_blocks = init_blocks, min_blocks, max_blocks
        self.parallelism, self.script_dir, self.resources = parallelism, None, {}
        self._session = session = open_worker_session(session_name, contact)
        try:
            self._dialect = scripts.choose_dialect(dialect, session)
            if isinstance(template, str) and self._dialect == "slurm":  # SlurmProvider's first argument
                template, options = None, {"partition": template, **options}
            self.template = worker_template(template, "parsl")  # type: ignore[arg-type]
            self._given = template if isinstance(template, JobTemplate) else JobTemplate()
            self._settings = s = _read_settings(options, self._dialect)
            if is_parsls := bool(options) and template is None:
                self._settings = _defaults(s, self._dialect, session.backend_name) | s
            self._asked = asked = scripts.checked_size(session, self._request(1))
        except BaseException:
            session.close()
            raise
        self.launcher = launcher or (SingleNodeLauncher() if is_parsls else SimpleLauncher())
        self.nodes_per_block = self._settings.get("nodes_per_block") or asked.nodes or 1
        self._is_whole = asked.exclusive or self._settings.get("request_by_nodes")
        cores = None if self._is_whole else max((asked.min_slots or 1) // self.nodes_per_block, 1)
        self.cores_per_node = self._settings.get("cores_per_node", cores)
        grows = self._is_whole and asked.memory_per_slot
        self.mem_per_node = None if grows else (memory_per_machine(asked) or 0) / 2**20 or None

    @property
    def label(self) -> str:
        """The provider's name in Parsl's logs."""
        return "drmaa2py"

    @property
    def status_polling_interval(self) -> int:
        """`status` answers from memory, so asking often costs the scheduler nothing."""
        return 1

    def submit(self, command: str, tasks_per_node: int, job_name: str = "parsl.auto") -> str:
        """Submit a block, and return its job's id."""
        if re.search(r"--cert_dir[ =]None\b", command):
            raise InvalidArgumentException(
                "whoever reaches an unencrypted executor can run code as you; give it encrypted=True"
            )
        name, request = f"{job_name}.{time.time()}", self._request(tasks_per_node)
        # Launchers write a file that has the job's name, which need not be the block's alone.
        folder = os.path.abspath(os.path.join(self.script_dir, name)) if self.script_dir else ""
        if folder:
            os.makedirs(folder)
        if folder and request.script_dialect and not (request.output_path or request.error_path):
            error = None if request.join_files else f"{folder}.stderr"
            request = request.replace(output_path=f"{folder}.stdout", error_path=error)
        sizes = self._sizes(tasks_per_node)  # the user's own win, but not those that the caller was given
        variables = dict.fromkeys(sizes, "") | (self._asked.job_environment or {})
        lines = [
            *(f'export {name}="${{{name}:-{size}}}"' for name, size in sizes.items()),
            f"export JOBNAME={shlex.quote(name)}",
            self.launcher(command, tasks_per_node, self.nodes_per_block, folder),
        ]
        request = scripts.with_command(request, lines).replace(
            job_name=request.job_name or job_name, job_environment=variables
        )
        job = self._session.run_job(request)
        self.resources[job.job_id] = job
        return job.job_id

    def _request(self, tasks: int) -> JobTemplate:
        """A block's job, without its commands."""
        s, dialect = self._settings, self._dialect
        has_directives = s.keys() - {"worker_init", "environment"}
        header = _header(dialect, s, tasks) if has_directives else []
        request = scripts.read_script(
            "parsl-block", ["#!/usr/bin/env bash", *header, s.get("worker_init", "")]
        )
        request = request.replace(**_without_directives(request, dialect, s))
        if variables := {name: str(value) for name, value in s.get("environment", {}).items()}:
            request = request.replace(job_environment=(request.job_environment or {}) | variables)
        return scripts.combine(request, self._given)

    def _sizes(self, tasks: int) -> dict[str, object]:
        """The variables that tell a pool of workers what it may use. Without them it takes its whole machine."""
        cores: object = f"$((DRMAA2PY_SLOTS / {self.nodes_per_block * tasks}))"
        counts_all = self._session.backend_name in ("slurm", "local")  # others only the slots asked for
        if "cores_per_node" in self._settings:
            cores = max(self._settings["cores_per_node"] // tasks, 1)
        elif self._is_whole and not (counts_all and self.nodes_per_block == 1):
            cores = ""  # the machines may differ
        return {"PARSL_CORES": cores, "PARSL_MEMORY_GB": self.mem_per_node or ""}

    def status(self, job_ids: Sequence[object]) -> list[JobStatus]:
        """What this process last learned of these blocks."""
        return [_status(job.last_info) for job in self._jobs(job_ids)]

    def cancel(self, job_ids: Sequence[object]) -> list[bool]:
        """End these blocks together, and say for each whether the scheduler accepted that."""
        try:
            self._session.terminate_all(self._jobs(job_ids))
        except Drmaa2Exception as error:
            log.warning("cannot end Parsl's blocks: %s", error)
            return [False] * len(job_ids)
        return [True] * len(job_ids)

    def _jobs(self, job_ids: Sequence[object]) -> list[Job]:
        return [self.resources.get(job_id) or self._session.get_job(str(job_id)) for job_id in job_ids]


def _status(info: JobInfo) -> JobStatus:
    """Parsl quotes the two files when it gives up on an executor."""
    state = _STATES.get(info.job_state or JobState.QUEUED, BlockState.PENDING)
    if (reason := info.termination_reason) is None:
        return JobStatus(state)
    message = f"job {info.job_id} ended: {summarize(info)}"
    return JobStatus(
        _REASONS.get(reason, state), message, info.exit_status, info.output_path, info.error_path
    )


def _read_settings(given: Mapping[str, Any], dialect: str) -> dict[str, Any]:
    """Under one name each, and without those that ask for nothing."""
    scripts.refuse_unknown(given, {*_KINDS, *_SYNONYMS, *_REFUSED}, "Drmaa2Provider")
    asked = {name: value for name, value in given.items() if value not in (None, "", [], {})}
    scripts.refuse_unfit(asked, dialect, _OF_A_SCHEDULER, _REFUSED)
    settings: dict[str, Any] = {}
    for name, value in asked.items():
        own = _SYNONYMS.get(name, name)
        _check(name, value, _KINDS[own])
        if _KINDS[own] is not object and settings.setdefault(own, value) != value:
            raise InvalidArgumentException(f"{name}: another argument has given {settings[own]!r} for it")
    if "cores_per_block" in settings:
        if settings.setdefault("request_by_nodes", False):
            raise InvalidArgumentException("cores_per_block: give it or request_by_nodes=True, not both")
        settings["nodes_per_block"] = math.ceil(
            settings["cores_per_block"] / settings.get("cores_per_node", 1)
        )
    return settings


def _check(name: str, value: Any, kind: Any) -> None:
    least = 0 if name in ("gpus_per_node", "mem_per_node") else 1
    if not isinstance(value, kind) or (
        isinstance(value, int | float) and kind not in (bool, object) and value < least
    ):
        wanted = f"a whole number from {least}" if kind is int else getattr(kind, "__name__", "a number")
        raise InvalidArgumentException(f"{name}: expected {wanted}, got {value!r}")
    if name == "walltime" and not re.fullmatch("[0-9]+:[0-9]+:[0-9]+", value):
        raise InvalidArgumentException(f"walltime: expected hours:minutes:seconds, got {value!r}")


def _defaults(s: Mapping[str, Any], dialect: str, backend: str) -> dict[str, Any]:
    """Those of Parsl's own provider for this scheduler."""
    if backend != dialect:
        return {"exclusive": True} if backend == "local" and "cores_per_node" not in s else {}
    own = {"slurm": {"exclusive": True}, "lsf": {"request_by_nodes": True}}.get(dialect, {})
    return {"nodes_per_block": 1, "walltime": "00:20:00" if dialect == "pbs" else "00:10:00", **own}


def _header(dialect: str, s: Mapping[str, Any], tasks: int) -> list[str]:
    nodes, cores = s.get("nodes_per_block"), s.get("cores_per_node")
    implied = {
        "tasks": nodes and tasks,
        "threads": cores and max(cores // tasks, 1),
        "whole": "exclusive" if s.get("exclusive") else None,
        "megabytes": math.ceil(s["mem_per_node"] * 1024) if "mem_per_node" in s else None,
        "gpus": s.get("gpus_per_node") or None,
    }
    if "walltime" in s:
        hours, minutes, seconds = map(int, s["walltime"].split(":"))
        implied["minutes"] = math.ceil(hours * 60 + minutes + seconds / 60)
    if s.keys() & {"nodes_per_block", "cores_per_node", "select_options"}:
        implied["chunks"] = (
            f"{nodes or 1}:ncpus={cores or 1}:{s.get('select_options', '').lstrip(':')}".rstrip(":")
        )
    if s.get("request_by_nodes"):
        implied["whole_nodes"] = nodes or 1
    else:
        implied |= {"slots": s.get("cores_per_block") or (cores and cores * (nodes or 1)), "each": cores}
    before, after = (
        scripts.directives(dialect, each[dialect], {**s, **implied}) for each in (_BEFORE, _AFTER)
    )
    return [*before, *_own_directives(s.get("scheduler_options", ""), dialect), *after]


def _own_directives(text: str, dialect: str) -> Iterator[str]:
    """The scheduler would take another's for comments, and stop reading at a command."""
    for line in filter(None, map(str.strip, text.splitlines())):
        if not line.startswith("#"):
            raise InvalidArgumentException(
                f"scheduler_options: {line!r} is no directive; give commands in worker_init, "
                "and other options in a template's native_options"
            )
        for other, prefix in scripts.PREFIXES.items():
            if other != dialect and line.startswith(prefix):
                raise InvalidArgumentException(
                    f"scheduler_options: to carry {line!r} over, give dialect={other!r}"
                )
        yield line


def _without_directives(asked: JobTemplate, dialect: str, s: Mapping[str, Any]) -> dict[str, Any]:
    """The fields for the arguments that Parsl has only for Slurm, unless the user's directives ask for them."""
    nodes = s.get("nodes_per_block", 1)
    fields = {
        "exclusive": s.get("exclusive"),
        "gpus": s.get("gpus_per_node"),
        "min_phys_memory": not asked.memory_per_slot and math.ceil(s.get("mem_per_node", 0) * 2**20),
    }
    if not (asked.min_slots or s.get("request_by_nodes")):
        fields |= {"nodes": nodes > 1 and nodes, "min_slots": nodes * s.get("cores_per_node", 0)}
    unset = {name: value for name, value in fields.items() if value and not getattr(asked, name)}
    return {} if dialect == "slurm" else unset
