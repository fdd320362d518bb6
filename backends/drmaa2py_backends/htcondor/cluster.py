"""The pool: its settings, and its machines from condor_status."""

from collections.abc import Sequence

import drmaa2py.backend as b
from drmaa2py_backends.htcondor.client import Ad, HTCondorClient

_DOMAINS = {"FileSystemDomain": "FILESYSTEM_DOMAIN", "UidDomain": "UID_DOMAIN"}
_SETTINGS = (
    *("CONDOR_VERSION", "DAEMON_LIST", "SCHEDD_HOST", "SCHEDD_NAME", "FULL_HOSTNAME", *_DOMAINS.values()),
    *("FLOCK_TO", "HISTORY", "MAX_JOBS_PER_SUBMISSION", "SCHEDD_ALLOW_LATE_MATERIALIZE"),
)
_ATTRIBUTES = (
    *("Machine", "State", "Activity", "DrainReason", "Offline", "Cpus", "TotalCpus", "TotalMemory"),
    *("TotalVirtualMemory", "TotalLoadAvg", "OpSys", "UtsnameRelease", "Arch", "TotalGPUs"),
    *("GPUs_DeviceName", "GPUs_GlobalMemoryMb", "GPUs_Capability", *_DOMAINS, "HasSingularity"),
    "GLIDEIN_Site",
)
# Each running job has a dynamic slot, cut from its machine's partitionable one.
_NOT_DYNAMIC = "DynamicSlot =!= true"
_OUT_OF_SERVICE = ("Owner", "Drained")


class Pool:
    def __init__(self, client: HTCondorClient) -> None:
        self._client = client
        self.slots = b.Cache(lambda: client.ads(["condor_status"], _NOT_DYNAMIC, _ATTRIBUTES))
        self._matches = b.Cache(lambda test: client.ads(["condor_status", "-limit", "1"], test, ["Machine"]))

    @b.cached
    def settings(self) -> dict[str, str]:
        return self._client.settings(*_SETTINGS)

    def has_scheduler(self) -> bool:
        daemons = self.settings.get("DAEMON_LIST", "").replace(",", " ").split()
        return "SCHEDD" in daemons or "SCHEDD_HOST" in self.settings

    def scheduler_name(self) -> str:
        """Each scheduler of a pool numbers its own jobs."""
        host, name = self.settings.get("FULL_HOSTNAME", ""), self.settings.get("SCHEDD_NAME")
        return self.settings.get("SCHEDD_HOST") or (
            f"{name}@{host}" if name and "@" not in name else name or host
        )

    def shares_folders(self) -> bool:
        """Whether most machines say that they have this one's file system, and run jobs as their owners."""
        own = {attribute: self.settings.get(setting, "").lower() for attribute, setting in _DOMAINS.items()}
        shares = {
            slot.get("Machine"): all(slot.get(name, "").lower() == domain for name, domain in own.items())
            for slot in self.slots()
        }
        return 2 * sum(shares.values()) > len(shares)

    def grows(self) -> bool:
        """Whether jobs may run on machines that join when there is work for them."""
        slots = self.slots()
        return not slots or any("GLIDEIN_Site" in slot for slot in slots)

    def has_machine(self, test: str) -> bool:
        """Whether any machine passes this ClassAd test. Only a fresh answer denies it."""
        return bool(self._matches(test) or self._matches(test, fresh=True))

    def machines(self) -> list[b.MachineInfo]:
        by_machine: dict[str, list[Ad]] = {}
        for slot in self.slots(fresh=True):
            by_machine.setdefault(slot.get("Machine", ""), []).append(slot)
        return b.parse_rows(by_machine.values(), machine)


def machine(slots: Sequence[Ad]) -> b.MachineInfo:
    """From its slots, which all repeat its totals. A partitionable one counts only what is free."""
    first = slots[0]
    usable = [slot for slot in slots if slot["State"] not in _OUT_OF_SERVICE and not slot.get("Offline")]
    total = int(first["TotalCpus"])
    gpu = b.Gpu(
        type=first.get("GPUs_DeviceName"),
        memory=int(first.get("GPUs_GlobalMemoryMb", 0)) * 1024 or None,
        compute_capability=str(first.get("GPUs_Capability", "")) or None,
    )
    return b.MachineInfo(
        name=first["Machine"],
        available=bool(usable),
        state="/".join(sorted({slot["State"] for slot in slots})),
        reason=first.get("DrainReason"),
        cores_per_socket=max(total, 1),
        total_slots=total,
        free_slots=min(total, sum(int(slot["Cpus"]) for slot in usable if slot["State"] == "Unclaimed")),
        load=first.get("TotalLoadAvg"),
        phys_memory=int(first["TotalMemory"]) * 1024,
        virt_memory=first.get("TotalVirtualMemory"),
        machine_os=b.parse_system(first.get("OpSys")),
        machine_os_version=b.parse_version(first.get("UtsnameRelease")),
        machine_arch=b.parse_processor(first.get("Arch")),
        gpus=[gpu] * int(first.get("TotalGPUs", 0)),
    )
