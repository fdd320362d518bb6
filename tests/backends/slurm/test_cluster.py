"""Reading nodes and partitions."""

import random
from datetime import timedelta

import pytest

from drmaa2py.backend import (
    CpuArchitecture,
    Gpu,
    OperatingSystem,
)
from drmaa2py_backends.slurm.cluster import parse_machines, parse_queues
from drmaa2py_backends.slurm.reservations import parse_reservations
from tests.backends.transcripts import load, pick

RECORDS = load(__file__, "cluster")
NODES = pick(RECORDS, "Three idle nodes").stdout
PARTITIONS = pick(RECORDS, "Three partitions").stdout
RESERVATIONS = pick(RECORDS, "r1 and hpcuser_4 are active").stdout
MACHINES = {machine.name: machine for machine in parse_machines(NODES)}


def first_node(old, new):
    assert old in NODES.partition("\n")[0]
    return parse_machines(NODES.replace(old, new, 1))[0]


def test_idle_nodes():
    n1 = MACHINES["n1"]
    assert (n1.sockets, n1.cores_per_socket, n1.total_slots, n1.free_slots, n1.load) == (2, 8, 16, 16, 2.21)
    assert (n1.machine_os, n1.machine_arch) == (OperatingSystem.LINUX, CpuArchitecture.X64)
    assert [(machine.available, machine.reason) for machine in MACHINES.values()] == [(True, None)] * 3


def test_a_draining_node_and_a_down_one():
    machines = parse_machines(pick(RECORDS, "n1 is draining").stdout)
    seen = [(machine.available, machine.free_slots, machine.reason) for machine in machines]
    assert seen == [(False, 0, "disk | fan=bad, call ops"), (False, 0, "lost")]


@pytest.mark.parametrize(
    ("state", "available"),
    [
        *((state, True) for state in ("ALLOCATED", "MIXED+PLANNED", "IDLE+CLOUD+POWERED_DOWN", "IDLE+NEW")),
        *((state, False) for state in ("DOWN+CLOUD", "IDLE+NOT_RESPONDING", "IDLE*", "IDLE+MAINTENANCE")),
    ],
)
def test_node_states(state, available):
    assert first_node("State=IDLE", f"State={state}").available is available


@pytest.mark.parametrize(
    ("gres", "types"),
    [
        ("gpu:2", [None, None]),
        ("gpu:a100:1(S:0,1),mps:200,gpu:1g.5gb:2(S:0)", ["a100", "1g.5gb", "1g.5gb"]),
        ("gpu:no_consume:1,gpumem:40", [None]),
    ],
)
def test_gpus(gres, types):
    assert first_node("Gres=(null)", f"Gres={gres}").gpus == [Gpu(type=kind) for kind in types]


def test_a_node_that_never_registered_and_fields_of_later_releases():
    line = (
        "NodeName=c1 CoresPerSocket=2  CPUAlloc=0 CPUEfctv=6 CPUTot=8 CPULoad=N/A AvailableFeatures=(null) "
        "Gres=(null) GresDrain=N/A RealMemory=100 FreeMem=N/A Sockets=2 CoreSpecCount=1 State=UNKNOWN "
        "ThreadsPerCore=2 ResumeAfterTime=None Comment=two\nlines Arch= Topology=t\n"
    )
    node, *others = parse_machines(f"Welcome\n{line}NodeName=torn\n{NODES}")
    assert (node.total_slots, node.load, node.machine_os, node.machine_arch) == (6, None, None, None)
    assert (node.available, node.queues, len(others)) == (False, [], 3)


def test_partitions():
    queues = parse_queues(PARTITIONS, MACHINES.values())
    assert [(q.name, q.is_default, q.total_slots, q.total_gpus, q.max_wallclock_time) for q in queues] == [
        ("batch", True, 32, 0, None),
        ("short", False, 40, 2, timedelta(minutes=10)),
        ("gpu", False, 8, 2, timedelta(days=1)),
    ]
    capped = PARTITIONS.replace("MaxMemPerNode=UNLIMITED", "MaxMemPerNode=100", 1)
    assert [q.max_memory for q in parse_queues(capped, MACHINES.values())][:2] == [100 * 1024, 16000 * 1024]


def test_mutated_answers_never_crash_the_parsers():
    chance = random.Random(2)
    junk = ["", "=", " ", "\n", "-", "[", ",", "9" * 30, "9" * 400, "²", "\udcff", "\0", "e999"]
    for _ in range(1500):
        text = chance.choice([NODES, PARTITIONS, RESERVATIONS])
        for _ in range(8):
            at = text.find("=", chance.randrange(len(text))) + chance.randint(0, 3)
            text = text[:at] + chance.choice(junk) + text[at + chance.randint(0, 2) :]
        found = [
            *parse_machines(text),
            *parse_queues(text, MACHINES.values()),
            *parse_reservations(text, MACHINES),
        ]
        assert all(type(item).from_dict(item.to_dict()) == item for item in found)
