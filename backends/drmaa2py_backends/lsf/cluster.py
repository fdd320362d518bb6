"""The site's settings, and its queues and machines, from bparams, bqueues, bhosts, lshosts, lsload and bmgroup."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.lsf.client import (
    Dialect,
    LsfClient,
    Row,
    is_on,
    parse_minutes,
    parse_settings,
    read_limit,
    read_table,
)

_MIB = 1024

# These are busy, and take jobs again when some end. Any other "closed" needs an administrator or a daemon.
_WORKING = {"ok", "closed_Full", "closed_Busy", "closed_Excl", "closed_Cu_Excl", "closed_Wind"}
_SILENT = {"unavail", "unreach", "closed_LIM"}
_EVERYONE = {"all", "others"}
# A host type is the site's own label. These are the ones that IBM ships for Linux.
_LINUX_TYPES = {
    "X86_64": b.CpuArchitecture.X64,
    "LINUX86": b.CpuArchitecture.X86,
    "LINUXPPC64": b.CpuArchitecture.PPC64,
    "LINUXPPC64LE": b.CpuArchitecture.PPC64LE,
    "LINUX_ARM64": b.CpuArchitecture.ARM64,
}


class Facts(NamedTuple):
    """What shapes a submission at this site."""

    dialect: Dialect
    max_array_size: int = 1000
    max_priority: int | None = None
    reserves_per_task: bool = False
    """`rusage` and GPU counts are multiplied by the job's slots on a machine."""
    multiplies_limit: bool = False
    """Without `-hl`, cgroups enforce `-M` times the job's slots on a machine."""
    sums_limit: bool = True
    """`-M` may be compared with the memory of all the job's machines together."""
    limit_unit: int = _MIB
    """The KiB that a bare 1 means in `-M`."""
    usage_unit: int = _MIB
    """The same in `rusage`."""
    grows: bool = False
    """Machines are started on demand, so the present ones do not say what can run."""


def read_facts(client: LsfClient) -> Facts:
    try:
        parameters = client.read(["bparams", "-a" if client.dialect.is_ibm else "-l"]).stdout
    except b.DeniedByDrmsException:  # a site may hide them
        parameters = ""
    return gather_facts(client.dialect, client.settings | parse_settings(parameters))


def gather_facts(dialect: Dialect, settings: Mapping[str, str]) -> Facts:
    """From the settings of lsf.conf and bparams together."""
    unit = (
        b.parse_size("1" + settings["LSF_UNIT_FOR_LIMITS"]) if settings.get("LSF_UNIT_FOR_LIMITS") else None
    )
    usage_unit = unit or _MIB
    if dialect.name == "volclava":  # 2.2 knows no unit below MB, and in rusage its GB is 1000 MB
        unit = max(unit or _MIB, _MIB)
        usage_unit = _MIB * 1000 ** round(math.log(unit / _MIB, 1024))
    has_cgroups = dialect.is_ibm and "memory" in settings.get("LSB_RESOURCE_ENFORCE", "").lower()
    return Facts(
        dialect=dialect,
        max_array_size=b.parse_count(settings.get("MAX_JOB_ARRAY_SIZE")) or 1000,
        max_priority=b.parse_count(settings.get("MAX_USER_PRIORITY")) or None,
        reserves_per_task=is_on(settings, "RESOURCE_RESERVE_PER_TASK", "RESOURCE_RESERVE_PER_SLOT"),
        multiplies_limit=has_cgroups,
        sums_limit=not has_cgroups or is_on(settings, "LSB_JOB_MEMLIMIT", "LSB_MEMLIMIT_ENFORCE"),
        limit_unit=unit or 1,
        usage_unit=usage_unit,
        grows="LSB_RC_EXTERNAL_HOST_FLAG" in settings,
    )


# Asking for machines and queues, each of which takes several commands


def machines(client: LsfClient) -> list[b.MachineInfo]:
    found = _machines(client, detailed=True)
    served: dict[str | None, list[str]] = {machine.name: [] for machine in found}
    for queue, names in _queue_members(client, _queue_texts(client), found).items():
        for name in names:
            served[name].append(queue)
    return [machine.replace(queues=served[machine.name]) for machine in found]


def queues(client: LsfClient) -> list[b.QueueInfo]:
    """All of them, since one unknown name would fail the whole call."""
    rows = client.table("QUEUE_NAME", "bqueues", "-w")
    texts = _queue_texts(client)
    by_name = {machine.name: machine for machine in _machines(client, detailed=False)}
    hosts = _queue_members(client, texts, list(by_name.values()))

    def parse(row: Row) -> b.QueueInfo:
        name = row["QUEUE_NAME"]
        return parse_queue(row, texts[name], [by_name[member] for member in hosts[name]])

    return b.parse_rows(rows, parse)


def machines_for(client: LsfClient, queue: str | None) -> list[b.MachineInfo]:
    """The machines that a queue's jobs can use, or any job's. There are none if that cannot be told."""
    found = _machines(client, detailed=False)
    if queue is None or (text := _queue_texts(client).get(queue)) is None:  # bsub refuses an unknown one
        return found
    words, names = hosts_of(text), _names(found)
    groups = _groups(client, words)
    if forwards(text) or not are_known(words, groups, names):
        return []
    usable = set(members(words, groups, names))
    return [machine for machine in found if machine.name in usable]


def _machines(client: LsfClient, *, detailed: bool) -> list[b.MachineInfo]:
    """If `detailed`, with their load and topology."""
    is_ibm = client.dialect.is_ibm
    batch = client.table("HOST_NAME", "bhosts", "-w", *(["-X"] if is_ibm else []))  # -X unfolds groups
    tables = [client.table("HOST_NAME", "lshosts", "-w")]
    if detailed:
        tables.append(client.table("HOST_NAME", "lsload", "-w"))
    gpus: dict[str, list[b.Gpu]] = {}
    if is_ibm:  # older fix packs lack these two options, and then say nothing
        gpus = parse_gpus(client.ask(["lshosts", "-gpu", "-w"]).stdout)
        if detailed:
            topology = client.ask(["lshosts", "-o", "HOST_NAME nprocs ncores nthreads"])
            tables.append(read_table(topology.stdout, "HOST_NAME") or [])
    return parse_machines(batch, by_host(*tables), gpus)


def _queue_texts(client: LsfClient) -> dict[str, str]:
    return queue_texts(client.read(["bqueues", "-l"]).stdout)


def _queue_members(
    client: LsfClient, texts: Mapping[str, str], found: Sequence[b.MachineInfo]
) -> dict[str, list[str]]:
    hosts = {queue: hosts_of(text) for queue, text in texts.items()}
    groups, names = _groups(client, [word for words in hosts.values() for word in words]), _names(found)
    return {queue: members(words, groups, names) for queue, words in hosts.items()}


def _groups(client: LsfClient, words: Sequence[str]) -> dict[str, list[str]]:
    if not any(word.endswith("/") for word in words):
        return {}
    return parse_groups(client.read(["bmgroup", "-w", "-r"]).stdout)


def _names(found: Sequence[b.MachineInfo]) -> list[str]:
    return [machine.name for machine in found if machine.name]


# Reading the answers


def by_host(*tables: Iterable[Row]) -> dict[str, Row]:
    """Each host's columns from all the tables."""
    hosts: dict[str, Row] = {}
    for table in tables:
        for row in table:
            hosts.setdefault(row.get("HOST_NAME", ""), {}).update(row)
    return hosts


def parse_machines(
    batch: Sequence[Row], details: Mapping[str, Row], gpus: Mapping[str, list[b.Gpu]]
) -> list[b.MachineInfo]:
    """From the rows of bhosts, and those of lshosts and lsload by host."""
    # Where LSF detects GPUs at all, a machine that answers and is not listed has none.
    detects = bool(gpus) and gpus.keys() <= {row.get("HOST_NAME") for row in batch}

    def parse(row: Row) -> b.MachineInfo:
        name, told = row["HOST_NAME"], detects and row["STATUS"] not in _SILENT
        return _machine(details.get(name, {}) | row, gpus.get(name, [] if told else None))

    return b.parse_rows(batch, parse)


def _machine(row: Row, gpus: Sequence[b.Gpu] | None) -> b.MachineInfo:
    available, total = row["STATUS"] in _WORKING, b.parse_count(row.get("MAX"))
    used = b.parse_count(row.get("NJOBS")) or 0
    memory = b.parse_size(row.get("MAXMEM"), "M")
    system, processor = _platform(row.get("TYPE", ""))
    load = re.fullmatch(r"\*?(\d{1,9}\.?\d*)", row.get("R1M", ""))  # a star marks a load past its threshold
    return b.MachineInfo(
        name=row["HOST_NAME"],
        available=available,
        state=row["STATUS"],
        sockets=b.parse_count(row.get("NPROCS")) or 1,
        cores_per_socket=b.parse_count(row.get("NCORES")) or b.parse_count(row.get("NCPUS")) or 1,
        threads_per_core=b.parse_count(row.get("NTHREADS")) or 1,
        load=float(load[1]) if load else None,
        phys_memory=memory,
        virt_memory=memory and memory + (b.parse_size(row.get("MAXSWP"), "M") or 0),
        machine_os=system,
        machine_arch=processor,
        total_slots=total,
        free_slots=total and (max(total - used, 0) if row["STATUS"] == "ok" else 0),
        features=re.findall(r"[\w.-]+", row["RESOURCES"]) if "RESOURCES" in row else None,
        gpus=gpus,
    )


def _platform(label: str) -> tuple[b.OperatingSystem | None, b.CpuArchitecture | None]:
    if label in _LINUX_TYPES:
        return b.OperatingSystem.LINUX, _LINUX_TYPES[label]
    system = b.OperatingSystem.LINUX if "linux" in label.lower() else b.parse_system(label)
    processor = b.parse_processor(label)
    return (
        None if system is b.OperatingSystem.OTHER_OS else system,
        None if processor is b.CpuArchitecture.OTHER_CPU else processor,
    )


def parse_gpus(output: str) -> dict[str, list[b.Gpu]]:
    """`lshosts -gpu -w`, which names a host only on its first line."""
    gpus: dict[str, list[b.Gpu]] = {}
    name = ""
    for host, model, factor in re.findall(r"^(\S*) +\d+ +(\S+) +\S+ +(\S+)", output, re.MULTILINE):
        name = host or name
        capability = factor if re.fullmatch(r"\d+\.\d", factor) else None
        gpus.setdefault(name, []).append(b.Gpu(type=model, compute_capability=capability))
    return gpus


def parse_groups(output: str) -> dict[str, list[str]]:
    """The members of each host group, from `bmgroup -w -r`."""
    rows = read_table(output, "GROUP_NAME") or ()
    return {row["GROUP_NAME"]: row.get("HOSTS", "").split() for row in rows if "GROUP_NAME" in row}


def queue_texts(output: str) -> dict[str, str]:
    """What `bqueues -l` says of each queue."""
    pieces = re.split(r"^QUEUE: (\S+)", output, flags=re.MULTILINE)
    return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def hosts_of(text: str) -> list[str]:
    """The words after a queue's `HOSTS:`, less preferences. A group ends in a slash."""
    match = re.search(r"^HOSTS: +(.*)", text, re.MULTILINE)
    words = match[1].split() if match else []
    return ["all"] if words[:2] == ["all", "hosts"] else [re.sub(r"\+\d*", "", word) for word in words]


def members(words: Sequence[str], groups: Mapping[str, Sequence[str]], everyone: Sequence[str]) -> list[str]:
    """The machines that these words mean, in the order of `everyone`."""
    included: set[str] = set()
    excluded: set[str] = set()
    for word in words:
        name = word.strip("~/")
        names = groups.get(name, (name,))
        (excluded if word.startswith("~") else included).update(everyone if _EVERYONE & set(names) else names)
    return [name for name in everyone if name in included and name not in excluded]


def are_known(words: Sequence[str], groups: Mapping[str, Sequence[str]], everyone: Sequence[str]) -> bool:
    """Whether `members` understands every word. Compute units and other clusters' hosts it does not."""
    names = (word.strip("~/") for word in words)
    return {host for name in names for host in groups.get(name, (name,))} <= {*everyone, *_EVERYONE}


def forwards(text: str) -> bool:
    """Whether a queue sends jobs to other clusters."""
    return re.search(r"^(?:SEND_|SND)JOBS_TO:", text, re.MULTILINE) is not None


def parse_queue(row: Row, text: str, machines: Sequence[b.MachineInfo]) -> b.QueueInfo:
    """From a row of `bqueues -w`, the queue's part of `bqueues -l`, and its machines."""
    available = row["STATUS"] == "Open:Active"
    cap, running = b.parse_count(row.get("MAX")), b.parse_count(row.get("RUN"))
    total = _sum(machine.total_slots for machine in machines)
    free = _sum(machine.free_slots for machine in machines)
    if cap is not None and total is not None and free is not None:
        held = (running or 0) + (b.parse_count(row.get("SUSP")) or 0)
        total, free = min(total, cap), min(free, max(cap - held, 0))
    # Defaults come first, and a queue may have nothing else.
    defaults, _, maxima = text.rpartition("MAXIMUM LIMITS:")
    limits = "" if not defaults and "DEFAULT LIMITS:" in text else maxima
    largest = max((machine.phys_memory or 0 for machine in machines), default=0)
    return b.QueueInfo(
        name=row["QUEUE_NAME"],
        available=available,
        is_default="This is the default queue" in text or "one of the default queues" in text,
        max_wallclock_time=parse_minutes(read_limit(limits, "RUNLIMIT")),
        machines=[machine.name for machine in machines if machine.name],
        total_slots=total,
        free_slots=free if available else 0,
        max_memory=min(filter(None, (largest, b.parse_size(read_limit(limits, "MEMLIMIT")))), default=None),
        total_gpus=sum(len(machine.gpus or ()) for machine in machines),
        queued_jobs=b.parse_count(row.get("PEND")),
        running_jobs=running,
    )


def _sum(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
