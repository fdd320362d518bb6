"""The cell: its name and configuration, its parallel environments, and its machines and queues."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.sge.client import (
    SgeClient,
    assignments,
    common_folder,
    document,
    number,
    settings,
    size,
)

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_NAME_FILES = ("cluster_name", "shadow_masters", "act_qmaster")
_BANNER = r"^(SGE|GE|OGS/GE|UGE|AGE|OCS|GCS) (\d[\w.]*)"
# The usual names, the likeliest first.
_MEMORY = ("m_mem_free", "mem_free", "h_vmem", "h_rss", "h_data", "virtual_free", "s_vmem", "mem", "ram_free")
DISK = (
    *("scratch", "local_scratch", "localscratch", "tmpspace", "tmp_space", "tmpfs", "tmp_free"),
    *("tmp", "disk"),
)
_GPUS = ("gpu", "gpus", "ngpus", "ngpu", "num_gpu", "gpu_card", "nvidia_gpu", "cuda")
_GPU_TYPE = ("gpu_type", "gputype", "gpu_model")
_ONE_MACHINE = "$pe_slots"
_SPREADING = ("$fill_up", "$round_robin")
_USUAL_NAMES = ("smp", "threaded", "threads", "openmp", "omp", "sharedmem", "shared", "shm")
# The letters that close a queue instance. A load alarm (a) and subordination (S) only mean that it is busy.
_CLOSED = {
    "u": "unreachable",
    "d": "disabled",
    "D": "disabled by its calendar",
    "s": "suspended",
    "C": "suspended by its calendar",
    "E": "in error",
    "c": "configured ambiguously",
    "o": "orphaned",
}
_MOST_GPUS = 1024


class Resource(NamedTuple):
    """A row of `qconf -sc`."""

    name: str
    shortcut: str
    type: str
    relation: str
    consumable: str
    """YES where a request counts for each slot; else NO, JOB or HOST."""

    @property
    def is_per_slot(self) -> bool:
        """A queue's limit, such as h_vmem, is multiplied by the slots even where it is not counted."""
        return self.consumable == "YES" or (self.consumable == "NO" and self.name.startswith(("h_", "s_")))


class Config(NamedTuple):
    """What a site has configured."""

    max_array_size: int = 75000
    accounting_lag: float | None = None
    """The seconds until an ended job's record is written; None if there may never be one."""
    lists_finished: bool = False
    """`qstat -s z` shows the last jobs that have ended. Open Cluster Scheduler 9.2 drops that."""
    resources: Sequence[Resource] = ()
    memory: Resource | None = None
    disk: Resource | None = None
    gpus: Resource | None = None
    gpu_type: Resource | None = None
    exclusive: Resource | None = None
    has_parallel_environments: bool = False

    def resource(self, name: str) -> Resource | None:
        return next((r for r in self.resources if name in (r.name, r.shortcut)), None)


class Environment(NamedTuple):
    """What `qconf -sp` shows, with the queues that offer it."""

    name: str
    rule: str
    """`$pe_slots` for one machine, a number of slots on each, or a rule that spreads them freely."""
    queues: frozenset[str]
    starts_tasks: bool
    """It allows `qrsh -inherit`."""


class Instance(NamedTuple):
    """A queue on one machine."""

    queue: str
    slots: int
    used: int
    free: int
    state: str

    @property
    def is_open(self) -> bool:
        return _CLOSED.keys().isdisjoint(self.state)


class Machine(NamedTuple):
    """A host as qhost shows it."""

    name: str
    values: Mapping[str | None, str | None]
    resources: Mapping[str | None, str | None]
    """What is left of each, not what there is."""
    instances: Sequence[Instance]


class Cell:
    """Asks about the cell, and keeps what seldom changes."""

    def __init__(self, client: SgeClient) -> None:
        self._client = client

    def name(self) -> str:
        variables = self._client.host.environment()
        files = self._client.readable([f"{common_folder(variables)}/{name}" for name in _NAME_FILES])
        return parse_name(files, variables.get("SGE_QMASTER_PORT") or "6444")

    @b.cached
    def config(self) -> Config:
        show = self._client.show
        return parse_config(show("-sconf"), show("-sc"), bool(show("-spl")), self._client.site.options)

    @b.cached
    def environments(self) -> list[Environment]:
        """The parallel environments: the only way to more than one slot, under names that each site invents."""
        names = [line for line in self._client.show("-spl").split("\n") if re.fullmatch(r"\S+", line)]
        return rank(self._client.show_each("-sp", names, "pe_name"), self._queues())

    def environment_for(self, request: "b.Request") -> str | None:
        """None if the job can do with one slot, or names its own."""
        template = request.template
        if (template.max_slots or template.min_slots or 1) == 1 or "-pe" in request.native_options:
            return None
        if (template.nodes or 1) == 1 and (given := self._client.site.options.get("parallel_environment")):
            return given
        return _for_job(template, self.environments)

    def environments_for(self, booking: "b.Booking") -> list[str]:
        """The names to try. One machine comes first, since only then can a single job use all the slots."""
        given = self._client.site.options.get("parallel_environment")
        together = given or choose(self.environments, [_ONE_MACHINE], booking.queue)
        names = [name for name in (together, choose(self.environments, _SPREADING, booking.queue)) if name]
        if not names and booking.min_slots > 1:
            raise b.InvalidArgumentException("min_slots: the cell has no parallel environment")
        return names

    def machines(self, names: Sequence[str] | None) -> list[b.MachineInfo]:
        # Not `qhost -h`, which fails altogether on one unknown name.
        machines = [machine for machine in self._hosts() if names is None or machine.name in names]
        gpus = self._gpus(machines)
        return [machine_info(machine, self.config, gpus) for machine in machines]

    def queues(self, jobs: Sequence[b.Report]) -> list[b.QueueInfo]:
        machines = self._hosts()
        return _queue_infos(
            self._queues(), machines, self._gpus(machines) if self.config.gpus else None, jobs
        )

    def overloaded(self) -> list[str]:
        """The machines where the load keeps new jobs out of some queue that is open."""
        return [
            m.name for m in self._hosts() if any(i.is_open and "a" in i.state.lower() for i in m.instances)
        ]

    def _queues(self) -> list[dict[str, str]]:
        return self._client.show_each("-sq", ["*"], "qname")

    def _hosts(self) -> list[Machine]:
        """From qhost, which no defaults file can filter."""
        shown = [resource.name for resource in (self.config.gpus, self.config.gpu_type) if resource]
        values = ",".join(["slots", *shown, *_features(self.config)])
        return parse_hosts(self._client.ask(["qhost", "-xml", "-q", "-F", values]))

    def _gpus(self, machines: Sequence[Machine]) -> dict[str, int]:
        """Each machine's count. Univa follows the number with the devices' names."""
        if not (gpus := self.config.gpus):
            return {}
        names = [machine.name for machine in machines if gpus.name in machine.resources]
        hosts = self._client.show_each("-se", names, "hostname")
        counts = {
            h["hostname"]: number(assignments(h.get("complex_values", "")).get(gpus.name)) for h in hosts
        }
        return {name: min(int(count), _MOST_GPUS) for name, count in counts.items() if count}


def parse_version(answer: b.Result) -> str | None:
    """From a command's help. None if that is not Grid Engine's."""
    match = re.search(_BANNER, f"{answer.stdout}\n{answer.stderr}", re.MULTILINE)
    return match[2] if match else None


def parse_name(files: Sequence[bytes | None], port: str) -> str:
    """From the cell's `_NAME_FILES`, which all its machines share. It stays when a shadow master takes over.

    The installer's name for a cluster, `p6444`, is the same at most sites, and so is the cell's, `default`.
    """
    words = (
        re.findall(r"^\s*([^#\s]+)", (file or b"").decode(errors="replace"), re.MULTILINE) for file in files
    )
    given, shadows, acting = words
    if given and not re.fullmatch(r"p\d+|default", given[0]):
        return str(given[0])
    return next((f"{master.lower()}:{port}" for master in (*shadows, *acting)), "")


def parse_config(configuration: str, complexes: str, parallel: bool, options: Mapping[str, str]) -> Config:
    """From `qconf -sconf` and `qconf -sc`, which are empty where the site does not show them."""
    rows = [line.split() for line in complexes.split("\n") if not line.startswith("#")]
    resources = [Resource(r[0], r[1], r[2], r[3], r[5]) for r in rows if len(r) >= 8 and r[4] != "NO"]
    by_name = {resource.name: resource for resource in resources}
    counted = {name: resource for name, resource in by_name.items() if resource.consumable != "NO"}

    def choose(option: str, usual: Sequence[str], among: Mapping[str, Resource]) -> Resource | None:
        if not (name := options.get(option)):
            return next((among[name] for name in usual if name in among), None)
        if by_name and name not in by_name:
            raise b.InvalidArgumentException(f"{option}: the cell has no {name!r}{b.suggest(name, by_name)}")
        return by_name.get(name, Resource(name, name, "", "<=", "YES"))

    values = settings(configuration)
    most_tasks = b.parse_count(values.get("max_aj_tasks", "75000"))
    return Config(
        max_array_size=most_tasks or 1_000_000,
        accounting_lag=_accounting_lag(assignments(values.get("reporting_params", ""))),
        lists_finished=bool(b.parse_count(values.get("finished_jobs"))),
        resources=resources,
        # Where memory is not counted, a job can at least be kept off machines that are too small.
        memory=choose("memory_resource", _MEMORY, counted) or by_name.get("mem_total"),
        disk=choose("disk_resource", DISK, {r.name: r for r in resources if r.type == "MEMORY"}),
        gpus=choose("gpu_resource", _GPUS, counted),
        gpu_type=choose("gpu_type_resource", _GPU_TYPE, by_name),
        exclusive=next((resource for resource in resources if resource.relation == "EXCL"), None),
        has_parallel_environments=parallel or "parallel_environment" in options,
    )


def _accounting_lag(reporting: Mapping[str, str]) -> float | None:
    lag = b.parse_clock(reporting.get("accounting_flush_time") or reporting.get("flush_time"))
    return lag.total_seconds() if lag is not None and reporting.get("accounting") == "true" else None


def rank(environments: Sequence[Mapping[str, str]], queues: Sequence[Mapping[str, str]]) -> list[Environment]:
    """Those that some queue offers: first the ones open to all users, and among them the usual names."""

    def place(environment: Mapping[str, str]) -> tuple[bool, int]:
        name = environment["pe_name"]
        usual = _USUAL_NAMES.index(name) if name in _USUAL_NAMES else len(_USUAL_NAMES)
        return environment.get("user_lists", "NONE") != "NONE", usual

    offers = {queue["qname"]: re.split(r"[\s,=\[\]]+", queue.get("pe_list", "")) for queue in queues}
    ranked = [
        Environment(
            environment["pe_name"],
            environment.get("allocation_rule", ""),
            frozenset(queue for queue, names in offers.items() if environment["pe_name"] in names),
            environment.get("control_slaves", "").upper() == "TRUE",
        )
        for environment in sorted(environments, key=place)
        if environment.get("slots") != "0"
    ]
    return [environment for environment in ranked if environment.queues]


def choose(environments: Sequence[Environment], rules: Sequence[str], queue: str | None) -> str | None:
    """The best with one of these allocation rules. One that the job's queue offers beats any other."""
    fitting = [each for rule in rules for each in environments if each.rule == rule]
    offered = [each for each in fitting if (queue or "").partition("@")[0] in each.queues]
    return next((each.name for each in offered or fitting), None)


def _for_job(template: b.JobTemplate, environments: Sequence[Environment]) -> str | None:
    """None if there is none, and the job can do with one slot."""
    slots, nodes = template.min_slots or 1, template.nodes or 1
    rules = [_ONE_MACHINE, str(slots)] if nodes == 1 else [str(slots // nodes)]
    launches = nodes > 1 and template.launch in ("per_node", "mpi")
    usable = [each for each in environments if each.starts_tasks or not launches]
    name = next(filter(None, (choose(usable, [rule], template.queue_name) for rule in rules)), None)
    if not name and slots > 1:
        raise b.InvalidArgumentException(
            f"{'min_slots' if nodes == 1 else 'nodes'}: no queue has a parallel environment with the allocation "
            f"rule {rules[0]}{' and control_slaves' * launches}; name one with -pe in native_options"
        )
    return name


def _features(config: Config) -> list[str]:
    return [r.name for r in config.resources if r.type == "BOOL" and r.consumable == "NO"]


def parse_hosts(result: b.Result) -> list[Machine]:
    return b.parse_rows(document(result, "qhost").iter("host"), _host)


def _host(host: "Element") -> Machine | None:
    if host.attrib["name"] == "global":
        return None
    resources = _values(host, "resourcevalue")
    left = number(resources.get("slots"))  # A machine may have fewer slots than its queues add up to.
    instances = [_instance(queue, left) for queue in host.findall("queue")]
    return Machine(host.attrib["name"], _values(host, "hostvalue"), resources, instances)


def _values(parent: "Element", tag: str) -> dict[str | None, str | None]:
    return {value.get("name"): value.text for value in parent.findall(tag) if value.text != "-"}


def _instance(queue: "Element", left: float | None) -> Instance:
    values = _values(queue, "queuevalue")
    slots, used, reserved = (
        b.parse_count(values.get(key)) or 0 for key in ("slots", "slots_used", "slots_resv")
    )
    state = values.get("state_string") or ""
    free = 0 if state else max(slots - used - reserved, 0)
    return Instance(queue.attrib["name"], slots, used, free if left is None else min(free, int(left)), state)


def machine_info(machine: Machine, config: Config, gpus: Mapping[str, int]) -> b.MachineInfo:
    values, instances = machine.values, machine.instances
    sockets, cores, threads = (
        b.parse_count(values.get(key)) or 0 for key in ("m_socket", "m_core", "m_thread")
    )
    processors = b.parse_count(values.get("num_proc")) or 1
    memory, swap = size(values.get("mem_total")), size(values.get("swap_total"))
    system, _, processor = (values.get("arch_string") or "").partition("-")
    letters = "".join(dict.fromkeys("".join(instance.state for instance in instances)))
    total, free = sum(i.slots for i in instances), sum(i.free for i in instances)
    if (left := number(machine.resources.get("slots"))) is not None:
        total, free = min(total, int(left) + sum(i.used for i in instances)), min(free, int(left))
    gpu = b.Gpu(type=machine.resources.get(config.gpu_type.name)) if config.gpu_type else b.Gpu()
    return b.MachineInfo(
        name=machine.name,
        available=any(instance.is_open for instance in instances),
        sockets=sockets or 1,
        cores_per_socket=max((cores or processors) // (sockets or 1), 1),
        threads_per_core=max((threads or processors) // (cores or processors), 1),
        load=number(values.get("load_avg")),
        phys_memory=memory // 1024 if memory else None,
        virt_memory=(memory + (swap or 0)) // 1024 if memory else None,
        machine_os=b.parse_system(re.sub(r"^[ux](?=lx)|\d+$", "", system)),  # 6.2 says lx24 or lx26
        machine_arch=b.parse_processor(processor),
        state=letters or None,
        reason=", ".join(_CLOSED[letter] for letter in letters if letter in _CLOSED) or None,
        total_slots=total,
        free_slots=free,
        queues=[instance.queue for instance in instances],
        features=[name for name in _features(config) if _is_true(machine.resources.get(name))],
        gpus=[gpu] * gpus.get(machine.name, 0) if config.gpus else None,
    )


def _is_true(value: str | None) -> bool:
    return bool(number(value)) or (value or "").lower() == "true"


def _queue_infos(
    queues: Sequence[Mapping[str, str]],
    machines: Sequence[Machine],
    gpus: Mapping[str, int] | None,
    jobs: Sequence[b.Report],
) -> list[b.QueueInfo]:
    """A waiting job belongs to no queue, so it counts only where it asked for exactly one."""
    members: dict[str, list[tuple[Machine, Instance]]] = {queue["qname"]: [] for queue in queues}
    for machine in machines:
        for instance in machine.instances:
            members.get(instance.queue, []).append((machine, instance))
    counts: Counter[tuple[str | None, bool]] = Counter()
    for job in jobs:
        started = job.state in (b.JobState.RUNNING, b.JobState.SUSPENDED)
        counts[job.queue, started] += sum(map(len, job.indices)) or 1

    def info(queue: Mapping[str, str]) -> b.QueueInfo:
        name = queue["qname"]
        hosts, instances = [m for m, _ in members[name]], [i for _, i in members[name]]
        memory = max((size(host.values.get("mem_total")) or 0 for host in hosts), default=0)
        return b.QueueInfo(
            name=name,
            available=any(instance.is_open for instance in instances),
            max_wallclock_time=_longest(queue.get("h_rt", "")),
            machines=[host.name for host in hosts],
            total_slots=sum(instance.slots for instance in instances),
            free_slots=sum(instance.free for instance in instances),
            max_memory=memory // 1024 or None,
            total_gpus=None if gpus is None else sum(gpus.get(host.name, 0) for host in hosts),
            queued_jobs=counts[name, False],
            running_jobs=counts[name, True],
        )

    return [info(queue) for queue in queues]


def _longest(setting: str) -> timedelta | None:
    """From a limit with its exceptions, as in `1:00:00,[@big=48:00:00]`. None if there is no limit."""
    limits = [b.parse_clock(item.strip(" []").rpartition("=")[2]) for item in setting.split(",")]
    return None if None in limits else max(filter(None, limits), default=None)
