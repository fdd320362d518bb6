"""Finding the cluster, and what scontrol says about it: its settings, nodes and partitions."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.slurm.client import SlurmClient, expand_hosts, partial_answer, split_id

_CONFIG_FILES = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")
_LAYOUT_LIFETIME = 300

# A node that is powered down to save energy is woken for a job, so it counts as available.
_OUT_OF_SERVICE = r"DOWN(?<!_DOWN)|DRAIN|FAIL|NOT_RESP|\*|UNKNOWN|FUTURE|ERROR|INVAL|MAINT|_ISSUED"
_REASON = r"(?s) Reason=(.*?)(?: \[[^\]]*@[^\]]*\]| Comment=| Extra=|$)"
_GPUS = r"(?:^|,)gpu(?::(?!no_consume:)([^:,(]+))?(?::no_consume)?:([0-9]{1,4})(?=[,(]|$)"


class Config(NamedTuple):
    """The settings that matter here."""

    name: str
    version: str
    has_accounting: bool
    tracking: str
    """How it finds a job's processes: "cgroup", "linuxproc" or "pgid"."""
    limits_rate: bool
    max_array_index: int
    max_array_size: int

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"[0-9]{1,9}", self.version)[:2])


class Layout(NamedTuple):
    """The partitions and nodes. Either is empty if the site keeps it private."""

    queues: Mapping[str, b.QueueInfo]
    machines: Mapping[str, b.MachineInfo]

    def queue(self, name: str | None) -> b.QueueInfo | None:
        """The partition of that name, or with none the default one."""
        if name:
            return self.queues.get(name)
        return next((queue for queue in self.queues.values() if queue.is_default), None)

    def machines_in(self, partition: str | None) -> list[b.MachineInfo]:
        """Of a private one it is only known that it has no more slots than its whole partition."""
        queue = self.queue(partition) or b.QueueInfo()
        return [
            self.machines.get(name) or b.MachineInfo(name=name, total_slots=queue.total_slots)
            for name in queue.machines or ()
        ]

    def machine_names(self) -> set[str]:
        return {*self.machines, *(name for queue in self.queues.values() for name in queue.machines or ())}

    def fills_cores(self, name: str, slots: int) -> bool:
        """Whether that many slots are known to be whole cores of a machine."""
        return name in self.machines and slots % self.machines[name].threads_per_core == 0


class Cluster:
    """What is known of one cluster. Its settings are kept for good, and its layout for some minutes."""

    def __init__(self, client: SlurmClient) -> None:
        self.client = client
        self.layout = b.Cache(self._load_layout, _LAYOUT_LIFETIME)

    @b.cached
    def config(self) -> Config:
        if config := parse_config((result := self.client.read(["scontrol", "show", "config"])).stdout):
            return config
        raise partial_answer(result)

    def _load_layout(self) -> Layout:
        machines = parse_machines(self.client.show("node", if_permitted=True))
        queues = parse_queues(self.client.show("partition", if_permitted=True), machines)
        return Layout({q.name or "": q for q in queues}, {m.name or "": m for m in machines})

    def machines(self, names: Collection[str] | None) -> list[b.MachineInfo]:
        return parse_machines(self.client.show("node"), None if names is None else set(names))

    def queues(self, names: Collection[str] | None) -> list[b.QueueInfo]:
        partitions, nodes = self.client.show("partition"), self.client.show("node", if_permitted=True)
        queues = [
            q for q in parse_queues(partitions, parse_machines(nodes)) if names is None or q.name in names
        ]
        if not queues:
            return []
        options = [] if names is None else ["--partition=" + ",".join(queue.name or "" for queue in queues)]
        return _with_load(queues, self.client.squeue(options, ("JobArrayID", "State", "Partition")))

    def qos_may_lift_time_limit(self) -> bool:
        host = self.client.host
        if not (self.config.has_accounting and host.which("sacctmgr")):
            return self.config.has_accounting
        result = host.run(["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=Flags"])
        return bool(result.status) or "PartitionTimeLimit" in result.stdout


def is_configured(host: b.Host) -> bool:
    """Debian's packages may be installed with no cluster behind them."""
    sbatch = host.which("sbatch")
    if not sbatch or not host.which("squeue"):
        return False
    environment = host.environment()
    if environment.get("SLURM_CONF") or environment.get("SLURM_CONF_SERVER"):
        return True
    *files, resolver = host.read([*_CONFIG_FILES, "/etc/resolv.conf"])
    if any(file is not None for file in files):
        return True
    # A packaged Slurm has one source left: a DNS record under one of the machine's search domains.
    has_domain = environment.get("LOCALDOMAIN") or re.search(rb"(?m)^(search|domain)\s+\w", resolver or b"")
    if posixpath.dirname(sbatch) in ("/usr/bin", "/bin") and not has_domain:
        return False
    try:
        return "Slurmctld" in host.run(["scontrol", "ping"]).stdout  # it names a controller that is down too
    except b.OutcomeUnknown:
        return True
    except b.DrmCommunicationException:
        return False


def parse_config(text: str) -> Config | None:
    """From `scontrol show config`. None if it is cut short."""
    settings = dict(re.findall(r"^(\w+) *= *(.*?) *$", text, re.MULTILINE))
    if not {"SLURM_VERSION", "ClusterName", "MaxArraySize"} <= settings.keys():
        return None
    max_index = max((b.parse_count(settings["MaxArraySize"]) or 0) - 1, 0)
    tasks = re.search(r"max_array_tasks=([0-9]{1,9})", settings.get("SchedulerParameters", ""))
    job_count = b.parse_count(settings.get("MaxJobCount"))
    caps = [max_index, int(tasks[1]) if tasks else max_index, job_count - 1 if job_count else max_index]
    return Config(
        name=settings["ClusterName"],
        version=settings["SLURM_VERSION"],
        has_accounting=settings.get("AccountingStorageType", "").endswith("slurmdbd"),
        tracking=settings.get("ProctrackType", "").rpartition("/")[2],
        limits_rate="rl_enable" in settings.get("SlurmctldParameters", ""),
        max_array_index=max_index,
        max_array_size=max(min(caps), 1),
    )


def records(text: str, first_key: str) -> list[str]:
    """The records of `scontrol --oneliner show`, each from its name on. Free text may span lines."""
    return [f"{record.rstrip()} " for record in f"\n{text}".split(f"\n{first_key}=")[1:]]


def value(record: str, key: str) -> str:
    """The word after ` Key=`, or nothing. The first such key counts, since free text comes last."""
    if (start := record.find(key)) < 0:
        return ""
    start += len(key)
    return record[start : record.find(" ", start)]


def listed(text: str) -> list[str]:
    return [] if text in ("", "(null)") else text.split(",")


def parse_machines(text: str, names: Collection[str] | None = None) -> list[b.MachineInfo]:
    """From `scontrol --oneliner show node`."""
    nodes = records(text, "NodeName")
    return b.parse_rows([n for n in nodes if names is None or n.partition(" ")[0] in names], _machine)


def _machine(record: str) -> b.MachineInfo:
    state = value(record, " State=")
    available = _is_in_service(state)
    slots = int(value(record, " CPUEfctv=") or value(record, " CPUTot="))
    load = value(record, " CPULoad=")
    reason = re.search(_REASON, record) if " Reason=" in record else None
    system, version = _system(record.partition(" OS=")[2][:80].partition(" RealMemory=")[0])
    return b.MachineInfo(
        name=record.partition(" ")[0],
        available=available,
        sockets=int(value(record, " Sockets=") or 1) or 1,
        cores_per_socket=int(value(record, " CoresPerSocket=") or 1) or 1,
        threads_per_core=int(value(record, " ThreadsPerCore=") or 1) or 1,
        load=float(load) if load[:1].isdigit() else None,
        phys_memory=int(value(record, " RealMemory=")) * 1024,
        machine_os=system,
        machine_os_version=version,
        machine_arch=b.parse_processor(value(record, " Arch=")),
        state=state,
        reason=reason[1].strip() if reason else None,
        total_slots=slots,
        free_slots=max(slots - int(value(record, " CPUAlloc=")), 0) if available else 0,
        queues=listed(value(record, " Partitions=")),
        features=listed(value(record, " AvailableFeatures=")),
        gpus=list(_gpus(value(record, " Gres="))),
    )


@lru_cache(256)
def _is_in_service(state: str) -> bool:
    return bool(state) and not re.search(_OUT_OF_SERVICE, state)


@lru_cache(256)
def _system(text: str) -> tuple[b.OperatingSystem | None, b.Version | None]:
    name, release, *_ = [*text.split(), "", ""]
    return b.parse_system(name), b.parse_version(release)


@lru_cache(256)
def _gpus(resources: str) -> tuple[b.Gpu, ...]:
    """From `gpu:a100:4(S:0-1),gpu:2,mps:200`."""
    return tuple(
        gpu for kind, n in re.findall(_GPUS, resources) for gpu in [b.Gpu(type=kind or None)] * int(n)
    )


def parse_queues(text: str, machines: Iterable[b.MachineInfo]) -> list[b.QueueInfo]:
    """From `scontrol --oneliner show partition`. The counts of jobs are left unknown."""
    members = defaultdict(list)
    for machine in machines:
        for queue in machine.queues or ():
            members[queue].append(machine)
    return b.parse_rows(records(text, "PartitionName"), lambda r: _queue(r, members[r.partition(" ")[0]]))


def _queue(record: str, machines: Sequence[b.MachineInfo]) -> b.QueueInfo:
    memory = max((machine.phys_memory or 0 for machine in machines), default=None)
    if memory and (cap := b.parse_count(value(record, " MaxMemPerNode="))):
        memory = min(memory, cap * 1024)
    queue = b.QueueInfo(
        name=record.partition(" ")[0],
        available=value(record, " State=") == "UP",
        is_default=value(record, " Default=") == "YES",
        max_wallclock_time=b.parse_clock(value(record, " MaxTime=")),
    )
    if not machines and (nodes := listed(value(record, " Nodes="))):  # the nodes are private
        names = expand_hosts(",".join(nodes))
        return queue.replace(machines=names, total_slots=b.parse_count(value(record, " TotalCPUs=")))
    return queue.replace(
        machines=[machine.name or "" for machine in machines],
        total_slots=sum(machine.total_slots or 0 for machine in machines),
        free_slots=sum(machine.free_slots or 0 for machine in machines),
        max_memory=memory,
        total_gpus=sum(len(machine.gpus or ()) for machine in machines),
    )


def _with_load(queues: Iterable[b.QueueInfo], rows: Iterable[Sequence[str]]) -> list[b.QueueInfo]:
    """The queues with their counts of jobs and tasks."""
    queued: Counter[str] = Counter()
    running: Counter[str] = Counter()
    for tasks, state, names in b.parse_rows(rows, lambda row: (split_id(row[0])[1], row[1], row[2])):
        waits = state == "PENDING" or state.startswith(("REQUEUE", "RESV_DEL", "SPECIAL", "EXPEDIT"))
        for name in names.split(","):
            (queued if waits else running)[name] += sum(map(len, tasks)) or 1
    return [q.replace(queued_jobs=queued[q.name or ""], running_jobs=running[q.name or ""]) for q in queues]
