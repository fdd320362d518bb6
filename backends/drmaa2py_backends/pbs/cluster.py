"""Queues and machines, from `qstat -Q -f -w` and `pbsnodes -av`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import drmaa2py.backend as b
from drmaa2py_backends.pbs.client import PbsClient, Record, parse_memory, parse_records

CHUNK_RESOURCES = ("ncpus", "mem", "vmem", "ngpus", "mpiprocs", "ompthreads", "host", "vnode", "arch")
"""The usual ones that belong inside `-l select`."""

_OFFERED = "resources_available."
_USABLE = {"free", "busy", "job-busy", "job-exclusive", "job-sharing", "resv-exclusive", "sleep"}
_USABLE |= {"provisioning", "wait-provisioning"}
_OPEN = {"free", "sleep"}
_MAX_GPUS = 4096


class GpuResources(NamedTuple):
    """The site's names for the resources that count GPUs and tell their type."""

    number: str = "ngpus"
    type: str | None = None


class Cluster:
    """What the server has. A site may hide its machines."""

    def __init__(self, client: PbsClient) -> None:
        self._client, options = client, client.site.options
        self.gpus = GpuResources(options.get("gpu_resource", "ngpus"), options.get("gpu_type_resource"))
        self.disk = options.get("disk_resource")

    def queues(self) -> list[b.QueueInfo]:
        queues = self._queues()
        try:
            vnodes = self._vnodes()
        except (b.DeniedByDrmsException, b.DrmCommunicationException):
            vnodes = []
        return queue_infos(queues, vnodes, self._client.server.default_queue, self.gpus)

    def machines(self, *, with_queues: bool = True) -> list[b.MachineInfo]:
        return machines(self._vnodes(), self._queues() if with_queues else [], self.gpus)

    def visible_machines(self, *, with_queues: bool = True) -> list[b.MachineInfo]:
        """An empty list if they cannot be listed."""
        try:
            return self.machines(with_queues=with_queues)
        except (b.DeniedByDrmsException, b.DrmCommunicationException):
            return []

    def best_candidates(self, template: b.JobTemplate) -> list[str]:
        """PBS cannot be given a choice. The best candidates serve the queue, are up, and are the emptiest."""
        names, queue, wanted = template.candidate_machines or (), template.queue_name, template.nodes or 1
        if not names:
            return []
        listed = self.visible_machines() or [b.MachineInfo(name=name) for name in names]
        if not (candidates := [machine for machine in listed if machine.name in names]):
            hint = b.suggest(names[0], [machine.name or "" for machine in listed])
            raise b.InvalidArgumentException(f"candidate_machines: there is no machine {names[0]!r}{hint}")

        def rank(machine: b.MachineInfo) -> tuple[bool, bool, int]:
            serves = not queue or queue in (machine.queues or ())
            return not serves, not machine.available, -(machine.free_slots or 0)

        best = sorted(b.suitable_machines(template, candidates), key=rank)[:wanted]
        return [b.plain_word("candidate_machines", machine.name or "") for machine in best]

    def _queues(self) -> list[Record]:
        return parse_queues(self._client.read(["qstat", "-Q", "-f", "-w"]).stdout)

    def _vnodes(self) -> list[Record]:
        return parse_vnodes(self._client.read(["pbsnodes", "-av"], "Server has no node list").stdout)


def parse_queues(text: str) -> list[Record]:
    """The queues, less the one that each reservation brings."""
    return [
        queue
        for queue in parse_records("qstat", text, r"Queue: (\S+)")
        if not (re.fullmatch(r"[RSM][0-9]+", queue["id"]) and queue.get("acl_user_enable") == "True")
    ]


def parse_vnodes(text: str) -> list[Record]:
    return list(parse_records("pbsnodes", text, r"(\S+)(?=\n +\S+ = )"))


def machines(vnodes: list[Record], queues: list[Record], gpus: GpuResources) -> list[b.MachineInfo]:
    """One entry a host, which PBS may split into several vnodes."""
    served: dict[str, list[str]] = {}
    for name, members in _members(queues, vnodes).items():
        for host in _by_host(members):
            served.setdefault(host, []).append(name)
    hosts = _by_host(vnodes)
    return b.parse_rows(hosts, lambda host: _machine(host, hosts[host], served.get(host, []), gpus))


def queue_infos(
    queues: list[Record], vnodes: list[Record], default: str | None, gpus: GpuResources
) -> list[b.QueueInfo]:
    members = _members(queues, vnodes)
    infos = b.parse_rows(queues, lambda queue: _queue(queue, members[queue["id"]], default, gpus))
    unknown = {"machines": None, "total_slots": None, "free_slots": None, "total_gpus": None}
    return infos if vnodes else [info.replace(**unknown) for info in infos]


def _machine(host: str, vnodes: list[Record], queues: list[str], gpus: GpuResources) -> b.MachineInfo:
    offered = {
        key.removeprefix(_OFFERED): value
        for vnode in vnodes
        for key, value in vnode.items()
        if key.startswith(_OFFERED)
    }
    gpu = b.Gpu(type=offered.get(gpus.type or ""))
    return b.MachineInfo(
        name=host,
        available=any(_states(vnode) <= _USABLE for vnode in vnodes if _offers(vnode) or len(vnodes) == 1),
        phys_memory=_memory(vnodes),
        virt_memory=_memory(vnodes, "vmem"),
        machine_os=b.parse_system(offered.get("arch", "").partition("_")[0]),
        state=",".join(dict.fromkeys(vnode["state"] for vnode in vnodes)),
        reason=next((vnode["comment"] for vnode in vnodes if "comment" in vnode), None),
        total_slots=_total(vnodes, "ncpus"),
        free_slots=_free(vnodes),
        queues=queues,
        features=[name for name, value in offered.items() if value == "True"],
        gpus=[gpu] * min(_total(vnodes, gpus.number), _MAX_GPUS),
    )


def _queue(queue: Record, vnodes: list[Record], default: str | None, gpus: GpuResources) -> b.QueueInfo:
    hosts = _by_host(vnodes)
    jobs = {
        state: int(count) for state, count in re.findall(r"(\w+):([0-9]{1,9})", queue.get("state_count", ""))
    }
    largest = max(filter(None, map(_memory, hosts.values())), default=None)
    caps = filter(None, (largest, parse_memory(queue.get("resources_max.mem"))))
    return b.QueueInfo(
        name=queue["id"],
        available=queue.get("enabled") == queue.get("started") == "True",
        is_default=queue["id"] == default,
        max_wallclock_time=b.parse_clock(queue.get("resources_max.walltime")),
        machines=list(hosts),
        total_slots=_total(vnodes, "ncpus"),
        free_slots=_free(vnodes),
        max_memory=min(caps, default=None),
        total_gpus=_total(vnodes, gpus.number),
        queued_jobs=sum(jobs.get(state, 0) for state in ("Transit", "Queued", "Held", "Waiting")),
        running_jobs=sum(jobs.get(state, 0) for state in ("Running", "Exiting")),
    )


def _members(queues: list[Record], vnodes: list[Record]) -> dict[str, list[Record]]:
    """The vnodes on which each queue's jobs can run."""
    by_name = {queue["id"]: queue for queue in queues}
    direct = {name: _own_vnodes(queue, vnodes) for name, queue in by_name.items()}
    return {
        name: list({v["id"]: v for last in _destinations(name, by_name) for v in direct[last]}.values())
        for name in by_name
    }


def _destinations(name: str, queues: dict[str, Record]) -> list[str]:
    """The queues that a job can reach from one, which routes may lead back to."""
    reached = [name]
    for known in reached:
        routes = queues[known].get("route_destinations", "").split(",")
        reached += [route for route in dict.fromkeys(routes) if route in queues and route not in reached]
    return reached


def _own_vnodes(queue: Record, vnodes: list[Record]) -> list[Record]:
    """Sites tie a vnode to a queue by its `queue`, or by a label that the queue adds to every chunk."""
    if queue.get("queue_type", "").lower().startswith("r"):
        return []
    tied = [vnode for vnode in vnodes if vnode.get("queue") == queue["id"]]
    members = tied or [vnode for vnode in vnodes if "queue" not in vnode]
    for key, label in queue.items():
        if key.startswith("default_chunk.") and not label[:1].isdigit():
            offer = _OFFERED + key.removeprefix("default_chunk.")
            members = [vnode for vnode in members if label in vnode.get(offer, "False").split(",")]
    return members


def _by_host(vnodes: Iterable[Record]) -> dict[str, list[Record]]:
    hosts: dict[str, list[Record]] = {}
    for vnode in vnodes:
        hosts.setdefault(vnode.get(_OFFERED + "host", vnode["id"]), []).append(vnode)
    return hosts


def _states(vnode: Record) -> set[str]:
    return set(vnode.get("state", "").split(","))


def _offers(vnode: Record, resource: str = "ncpus") -> int:
    return b.parse_count(vnode.get(_OFFERED + resource)) or 0


def _total(vnodes: list[Record], resource: str) -> int:
    return sum(_offers(vnode, resource) for vnode in vnodes)


def _free(vnodes: list[Record]) -> int:
    return sum(
        max(0, _offers(vnode) - (b.parse_count(vnode.get("resources_assigned.ncpus")) or 0))
        for vnode in vnodes
        if _states(vnode) <= _OPEN
    )


def _memory(vnodes: list[Record], resource: str = "mem") -> int | None:
    return sum(parse_memory(vnode.get(_OFFERED + resource)) or 0 for vnode in vnodes) or None
