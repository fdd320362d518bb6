"""What a Toil job asks the scheduler for, by the options of Toil's own batch systems."""

import contextlib
import logging
import math
import os
import shlex
from datetime import timedelta
from typing import Any

from toil.job import JobDescription
from toil.worker import WALLTIME_SIGNAL

import drmaa2py
from drmaa2py import InvalidArgumentException, JobTemplate, QueueInfo, UnsupportedOperationException
from drmaa2py.tools import effective_template, merge_fields, read_options, set_fields

log = logging.getLogger("toil.batchSystems.drmaa2py")
_ARGUMENTS = {
    "slurm": "--slurmArgs",
    "sge": "TOIL_GRIDENGINE_ARGS",
    "pbs": "TOIL_TORQUE_ARGS or TOIL_TORQUE_REQS",
    "lsf": "TOIL_LSF_ARGS",
}
_OF_HTCONDOR = ("TOIL_HTCONDOR_PARAMS", "TOIL_HTCONDOR_COLLECTOR", "TOIL_HTCONDOR_SCHEDD")
_WARNING = timedelta(seconds=30)


class Resources:
    """Options that cannot be honoured are refused here, before any job is issued."""

    def __init__(self, config: Any, session: drmaa2py.JobSession) -> None:
        self._config, self._session, self._scheduler = config, session, session.backend_name
        if session.is_remote:
            raise UnsupportedOperationException(
                f"--drmaa2pyContact: workers need this Toil and its job store, which {session.contact} lacks; "
                "run Toil there"
            )
        self._refuse_the_rest()
        self._fields = self._extra_arguments()
        self._queues = self._queues_to_choose_from()
        self._has_warned = False

    def _refuse_the_rest(self) -> None:
        config, given = self._config, dict[str, object]()
        if self._scheduler != "slurm":
            given["--slurmQOS"], given["--slurmGPUQOS"] = config.slurm_qos, config.slurm_gpu_qos
            given["--slurmDefaultAllMem"] = config.slurm_default_all_mem
        if self._scheduler == "htcondor":
            given |= {name: os.environ.get(name) for name in _OF_HTCONDOR}
        for name in filter(given.get, given):
            raise UnsupportedOperationException(f"{name}: drmaa2py cannot honour it on {self._scheduler}")

    def _extra_arguments(self) -> dict[str, Any]:
        """Those for this scheduler. If there are none, those for another are carried over."""
        requests = os.environ.get("TOIL_TORQUE_REQS")
        texts = {name: os.environ.get(_ARGUMENTS[name].split()[0], "") for name in ("sge", "pbs", "lsf")}
        texts["slurm"] = self._config.slurm_args or ""
        texts["pbs"] += f" -l {shlex.quote(requests)}" if requests else ""
        given = [name for name, text in texts.items() if text.strip()]
        if not (dialects := [self._scheduler] if self._scheduler in given else given):
            return {}
        where = " and ".join(_ARGUMENTS[name] for name in dialects)
        if len(dialects) > 1:
            raise InvalidArgumentException(f"{where}: on {self._scheduler}, give only one of them")
        try:
            fields = set_fields(read_options(texts[dialects[0]], dialects[0], self._session))
        except drmaa2py.Drmaa2Exception as error:
            raise InvalidArgumentException(f"{where}: {error}") from None
        for name in fields.keys() & {"min_slots", "indices", "output_path", "error_path"}:
            raise InvalidArgumentException(f"{where}: Toil sets each job's {name} itself")
        if fields.keys() & {"min_phys_memory", "memory_per_slot"} and self._asks_for_memory():
            raise InvalidArgumentException(
                f"{where}: Toil sets each job's memory itself, unless you give --manualMemArgs"
            )
        return fields

    def _asks_for_memory(self) -> bool:
        return bool(self._config.slurm_allocate_mem and not self._config.manualMemArgs)

    def _queues_to_choose_from(self) -> list[QueueInfo]:
        """Only Slurm leaves a job in the default partition although it cannot run there."""
        template = effective_template(self._session, JobTemplate(remote_command="true"))
        if self._scheduler == "slurm" and not (template.queue_name or os.environ.get("SBATCH_PARTITION")):
            with (
                contextlib.suppress(drmaa2py.DeniedByDrmsException),  # the site hides them
                drmaa2py.open_monitoring_session(self._session.contact) as monitor,
            ):
                return [each for each in monitor.get_all_queues() if each.available]
        return []

    def template(self, job: JobDescription) -> JobTemplate:
        config, slots, gpus = self._config, max(math.ceil(job.cores), 1), self._gpus(job)
        own = {
            "min_slots": slots,
            "min_phys_memory": self._memory(job, slots),
            "gpus": gpus or None,
            "time_limit": config.slurm_time or job.walltime or None,
            "queue_name": (gpus and config.slurm_gpu_partition)
            or (slots > 1 and config.slurm_pe)
            or config.slurm_partition,
        }
        if words := self._native_options(job, slots, gpus):
            own["native_options"] = {self._scheduler: words}
        template = JobTemplate.from_dict(merge_fields(own, self._fields))
        if not template.queue_name:
            template = template.replace(queue_name=self._queue(template.time_limit, template.gpus or 0))
        if template.time_limit and template.time_limit >= 2 * _WARNING and not template.warning_time:
            return template.replace(warning_time=_WARNING, warning_signal=WALLTIME_SIGNAL.name)
        return template

    def _gpus(self, job: JobDescription) -> int:
        if not self._has_warned and any("model" in each for each in job.accelerators):
            self._has_warned = True
            log.warning(
                "%s names a GPU model. As with Toil's own batch systems, the scheduler gets only the count",
                job,
            )
        return sum(each["count"] for each in job.accelerators)

    def _wants_all_memory(self, job: JobDescription) -> bool:
        return bool(self._config.slurm_default_all_mem and "memory" not in job.requirements)

    def _memory(self, job: JobDescription, slots: int) -> int | None:
        """In KiB. The other backends find out by themselves whether the scheduler counts it for each slot."""
        if not self._asks_for_memory() or self._wants_all_memory(job):
            return None
        shares = slots if self._config.memory_is_product and self._scheduler == "slurm" else 1
        return math.ceil(job.memory / shares / 1024) or None

    def _native_options(self, job: JobDescription, slots: int, gpus: int) -> list[str]:
        words = []
        if qos := (gpus and self._config.slurm_gpu_qos) or self._config.slurm_qos:
            words.append(f"--qos={qos}")
        if self._asks_for_memory() and self._wants_all_memory(job):
            words.append("--mem=0")
        if self._scheduler == "sge" and slots > 1 and (name := os.environ.get("TOIL_GRIDENGINE_PE")):
            words += ["-pe", name, str(slots)]
        return words

    def _queue(self, time_limit: timedelta | None, gpus: int) -> str | None:
        """None if the default one fits. Else one with as few GPUs and as short a limit as will do."""
        fitting = [
            each
            for each in self._queues
            if (each.total_gpus is None or each.total_gpus >= gpus)
            and (each.max_wallclock_time or timedelta.max) >= (time_limit or timedelta())
        ]
        if not fitting or any(each.is_default for each in fitting):
            return None
        return min(
            fitting, key=lambda each: (bool(each.total_gpus), each.max_wallclock_time or timedelta.max)
        ).name
