"""Queues and machines."""

from datetime import timedelta

import pytest

from drmaa2py.backend import (
    CpuArchitecture,
    DrmCommunicationException,
    Gpu,
    MachineInfo,
    OperatingSystem,
    QueueInfo,
)
from drmaa2py_backends.lsf import cluster
from drmaa2py_backends.lsf.client import read_table

from ..transcripts import load
from .support import HOST, answer, calls, ibm, on, recorded, sample, volclava

CAPPED = load(__file__, "capped")
MEMORY = 24102 * 1024


def test_queues():
    common = QueueInfo(available=True, machines=["lsfhost"], total_gpus=0, queued_jobs=0, running_jobs=0)
    wide = common.replace(is_default=False, total_slots=32, free_slots=29, max_memory=MEMORY)
    assert on(*CAPPED).queues(None) == [
        wide.replace(name="short", max_wallclock_time=timedelta(minutes=5)),
        wide.replace(name="normal", is_default=True, running_jobs=3),
        wide.replace(
            name="capped", total_slots=8, free_slots=8, max_memory="4G", max_wallclock_time=timedelta(hours=2)
        ),
    ]


def test_a_closed_queue_with_a_long_name():
    row = read_table(recorded("cluster", "Four queues").stdout, "QUEUE_NAME")[-1]
    queue = cluster.parse_queue(row, "", on(*CAPPED).machines(None))
    assert (queue.name, queue.available, queue.free_slots) == ("a_queue_with_a_long_name", False, 0)


def test_machines():
    assert on(*CAPPED).machines(None) == [
        MachineInfo(
            name="lsfhost",
            available=True,
            state="ok",
            cores_per_socket=2,
            load=0.4,
            phys_memory=MEMORY,
            virt_memory=MEMORY,
            machine_os=OperatingSystem.LINUX,
            total_slots=32,
            free_slots=29,
            queues=["short", "normal", "capped"],
            features=["cs"],
        )
    ]


@pytest.mark.parametrize(
    ("state", "available"),
    [("closed_Full", True), ("closed_Adm", False), ("unavail", False), ("unreach", False)],
)
def test_a_busy_machine_is_available_and_a_sick_one_is_not(state, available):
    (machine,) = cluster.parse_machines([{"HOST_NAME": "a", "STATUS": state, "MAX": "4"}], {}, {})
    assert (machine.available, machine.free_slots, machine.phys_memory) == (available, 0, None)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ("all", "abc"),
        ("rack/+2 c+1", "abc"),
        ("all ~rack/", "c"),
        ("b others", "abc"),
        ("none", ""),
        ("c", "c"),
    ],
)
def test_a_queues_hosts(hosts, expected):
    words = cluster.hosts_of(f"USERS: all\nHOSTS:  {hosts} \n")
    assert cluster.members(words, {"rack": ["b", "a"]}, list("abc")) == list(expected)


def test_ibm_adds_sockets_and_gpus_where_its_fix_pack_has_them():
    site = [
        r._replace(argv=[*r.argv, "-X"]) if r.argv[0] == "bhosts" else r
        for r in CAPPED
        if r.argv[0] != "lsid"
    ]
    topology = answer("lshosts -o", "HOST_NAME nprocs ncores nthreads\nlsfhost 2 16 2\n")
    gpus = "HOST_NAME gpu_id gpu_model gpu_driver gpu_factor\nlsfhost 0 A100 535.1 8.0\n   1 Vega 5.6 -\n"
    backend = ibm(*site, topology, answer("lshosts -gpu", gpus))
    (machine,) = backend.machines(None)
    assert (machine.sockets, machine.cores_per_socket, machine.threads_per_core) == (2, 16, 2)
    assert machine.gpus == [Gpu(type="A100", compute_capability="8.0"), Gpu(type="Vega")]
    assert calls(backend, "bhosts") == [["-w", "-X"]]
    older = [answer(f"lshosts {option}", stderr="Usage: lshosts", status=255) for option in ("-o", "-gpu")]
    assert ibm(*site, *older).machines(None) == on(*CAPPED).machines(None)


def test_an_outage_is_never_an_empty_cluster():
    with pytest.raises(DrmCommunicationException, match="Connection refused"):
        volclava(recorded("outages", "LIM is up", "bqueues")).queues(None)
    with pytest.raises(DrmCommunicationException, match="LIM is down"):
        volclava(recorded("capped", "", "bhosts"), recorded("outages", "", "lshosts")).machines(None)


def test_bhosts_lshosts_and_lsload():
    batch = read_table(sample("bhosts-delimiter.txt").replace("..", "."), "HOST_NAME")  # a slip in the sample
    details = cluster.by_host(
        *(read_table(sample(name), "HOST_NAME") for name in ("lshosts-o.txt", "lsload-l.txt"))
    )
    (machine,) = cluster.parse_machines(batch, details, {})
    assert (machine.name, machine.available, machine.total_slots, machine.free_slots) == (HOST, True, 4, 4)
    assert (machine.sockets, machine.cores_per_socket, machine.threads_per_core) == (1, 4, 1)
    assert (machine.phys_memory, machine.virt_memory, machine.load) == (16030 * 1024, 16030 * 1024, 0.0)
    assert (machine.machine_os, machine.machine_arch) == (OperatingSystem.LINUX, CpuArchitecture.X64)


def test_bhosts_with_a_full_machine():
    (machine,) = cluster.parse_machines(read_table(sample("bhosts-json.json"), "HOST_NAME"), {}, {})
    assert (machine.name, machine.state, machine.available) == ("ip-10-30-9-105", "closed_Full", True)
    assert (machine.total_slots, machine.free_slots) == (4, 0)


def test_bqueues():
    queues = [cluster.parse_queue(row, "", []) for row in read_table(sample("bqueues-o.txt"), "QUEUE_NAME")]
    assert (
        " ".join(queue.name for queue in queues)
        == "admin owners priority night short normal interactive idle"
    )
    assert {(queue.available, queue.queued_jobs, queue.running_jobs) for queue in queues} == {(True, 0, 0)}
