"""Reading a cell's configuration, and choosing the names that sites are free to invent."""

import re
from collections.abc import Mapping, Sequence

from attrs import frozen

from drmaa2py.backend import InvalidArgumentException, parse_clock, parse_count, suggest
from drmaa2py_backends.sge.formats import assignments, settings

NAME_FILES = ("cluster_name", "shadow_masters", "act_qmaster")
_BANNER = r"^(SGE|GE|OGS/GE|UGE|AGE|OCS|GCS) (\d[\w.]*)"
# The usual names, the likeliest first.
_MEMORY = ("m_mem_free", "mem_free", "h_vmem", "h_rss", "h_data", "virtual_free", "s_vmem", "mem", "ram_free")
_GPUS = ("gpu", "gpus", "ngpus", "ngpu", "num_gpu", "gpu_card", "nvidia_gpu", "cuda")
_GPU_TYPE = ("gpu_type", "gputype", "gpu_model")


@frozen
class Resource:
    """A row of `qconf -sc`."""

    name: str
    shortcut: str
    type: str
    relation: str
    consumable: str
    """YES where a request counts for each slot; else NO, JOB or HOST."""


@frozen(kw_only=True)
class Cell:
    """What a site has configured."""

    max_array_size: int = 75000
    accounting_lag: float | None = None
    """The seconds until an ended job's record is written; None if there may never be one."""
    lists_finished: bool = False
    """`qstat -s z` shows the last jobs that have ended. Open Cluster Scheduler 9.2 drops that."""
    resources: Sequence[Resource] = ()
    memory: Resource | None = None
    gpus: Resource | None = None
    gpu_type: Resource | None = None
    exclusive: Resource | None = None
    has_parallel_environments: bool = False

    def resource(self, name: str) -> Resource | None:
        return next((r for r in self.resources if name in (r.name, r.shortcut)), None)


def parse_version(text: str) -> str | None:
    """From a command's help. None if that is not Grid Engine's."""
    match = re.search(_BANNER, text, re.MULTILINE)
    return match[2] if match else None


def cluster_name(files: Sequence[bytes | None], port: str) -> str:
    """From the cell's `NAME_FILES`, which all its machines share. It stays when a shadow master takes over.

    The installer's name for a cluster, `p6444`, is the same at most sites, and so is the cell's, `default`.
    """
    words = (
        re.findall(r"^\s*([^#\s]+)", (file or b"").decode(errors="replace"), re.MULTILINE) for file in files
    )
    given, shadows, acting = words
    if given and not re.fullmatch(r"p\d+|default", given[0]):
        return str(given[0])
    return next((f"{master.lower()}:{port}" for master in (*shadows, *acting)), "")


def parse_cell(configuration: str, complexes: str, parallel: bool, options: Mapping[str, str]) -> Cell:
    """From `qconf -sconf` and `qconf -sc`, which are empty where the site does not show them."""
    rows = [line.split() for line in complexes.split("\n") if not line.startswith("#")]
    resources = [Resource(r[0], r[1], r[2], r[3], r[5]) for r in rows if len(r) >= 8 and r[4] != "NO"]
    by_name = {resource.name: resource for resource in resources}
    counted = {name: resource for name, resource in by_name.items() if resource.consumable != "NO"}

    def choose(option: str, usual: Sequence[str], among: Mapping[str, Resource]) -> Resource | None:
        if not (name := options.get(option)):
            return next((among[name] for name in usual if name in among), None)
        if by_name and name not in by_name:
            raise InvalidArgumentException(f"{option}: the cell has no {name!r}{suggest(name, by_name)}")
        return by_name.get(name, Resource(name, name, "", "<=", "YES"))

    values = settings(configuration)
    most_tasks = parse_count(values.get("max_aj_tasks", "75000"))
    return Cell(
        max_array_size=most_tasks or 1_000_000,
        accounting_lag=_accounting_lag(assignments(values.get("reporting_params", ""))),
        lists_finished=bool(parse_count(values.get("finished_jobs"))),
        resources=resources,
        # Where memory is not counted, a job can at least be kept off machines that are too small.
        memory=choose("memory_resource", _MEMORY, counted) or by_name.get("mem_total"),
        gpus=choose("gpu_resource", _GPUS, counted),
        gpu_type=choose("gpu_type_resource", _GPU_TYPE, by_name),
        exclusive=next((resource for resource in resources if resource.relation == "EXCL"), None),
        has_parallel_environments=parallel or "parallel_environment" in options,
    )


def _accounting_lag(reporting: Mapping[str, str]) -> float | None:
    lag = parse_clock(reporting.get("accounting_flush_time") or reporting.get("flush_time"))
    return lag.total_seconds() if lag is not None and reporting.get("accounting") == "true" else None
