"""Queues, machines, and telling the products apart."""

from datetime import timedelta

import pytest

from drmaa2py.backend import (
    Gpu,
    OperatingSystem,
)
from drmaa2py_backends.pbs import cluster
from drmaa2py_backends.pbs.client import parse_memory

from ..transcripts import load, pick
from .support import (
    MACHINE,
    QUEUES,
    STATES,
    altered,
    backend,
    request,
    sample_as_listing,
    says,
)

CLUSTER = load(__file__, "cluster")


def test_queues_leave_out_that_of_a_reservation():
    workq, short, router = backend(QUEUES, MACHINE).queues(None)
    assert [(q.name, q.is_default) for q in (workq, short, router)] == [
        ("workq", True),
        ("short", False),
        ("router", False),
    ]
    assert (workq.running_jobs, workq.queued_jobs, workq.max_wallclock_time) == (1, 1, None)
    assert (workq.total_slots, workq.free_slots, workq.total_gpus) == (32, 29, 2)
    assert short.max_wallclock_time == timedelta(minutes=5)
    assert router.machines == short.machines == ["pbshost"]


def test_a_disabled_queue_is_not_available():
    queues = backend(pick(CLUSTER, "Five queues"), MACHINE).queues(None)
    assert [queue.name for queue in queues] == ["workq", "short", "closed", "router", "private"]
    assert [queue.name for queue in queues if not queue.available] == ["closed"]


def test_a_machine():
    (machine,) = backend(QUEUES, MACHINE, gpu_type_resource="gpu_model").machines(None)
    assert (machine.name, machine.available, machine.machine_os) == ("pbshost", True, OperatingSystem.LINUX)
    assert (machine.total_slots, machine.free_slots, machine.phys_memory) == (32, 29, 24681184)
    assert (machine.features, machine.gpus) == (["ssd"], [Gpu(type="a100")] * 2)
    assert machine.queues == ["workq", "short", "router"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (pick(CLUSTER, "two 1-CPU jobs running"), (True, 6, "free", None)),
        (pick(CLUSTER, "is offline"), (False, 0, "offline", 'disk "sda" bad, see c:\\log')),
        (pick(STATES, "The only machine is down"), (False, 0, "down", "node down: communication closed")),
        (altered(MACHINE, "state = free", "state = job-exclusive"), (True, 0, "job-exclusive", None)),
    ],
)
def test_states_of_a_machine(record, expected):
    (machine,) = backend(QUEUES, record).machines(None)
    assert (machine.available, machine.free_slots, machine.state, machine.reason) == expected


def test_the_vnodes_of_a_host_are_added_up():
    halves = "".join(MACHINE.stdout.replace("pbshost\n", f"pbshost[{n}]\n", 1) for n in (0, 1))
    (machine,) = backend(QUEUES, MACHINE._replace(stdout=halves)).machines(None)
    assert (machine.name, machine.total_slots, machine.free_slots, len(machine.gpus)) == (
        "pbshost",
        64,
        58,
        4,
    )


def test_a_machine_that_is_tied_to_a_queue_serves_no_other():
    tied = MACHINE.stdout.replace("pbshost", "fast").replace("     pcpus", "     queue = short\n     pcpus")
    queues = backend(QUEUES, MACHINE._replace(stdout=MACHINE.stdout + tied)).queues(None)
    assert [queue.machines for queue in queues] == [["pbshost"], ["fast"], ["fast"]]


def test_hidden_machines_stop_no_job_and_hide_no_queue():
    made = backend(QUEUES, says("pbsnodes", stderr="pbsnodes: Unauthorized Request", status=1))
    argv = made.command(request({"min_slots": 99, "candidate_machines": ["a", "b"]}))
    assert "select=1:ncpus=99:host=a" in argv
    assert {queue.name: queue.total_slots for queue in made.queues(None)} == dict.fromkeys(
        ["workq", "short", "router"]
    )


def test_a_server_without_machines():
    assert (
        backend(QUEUES, says("pbsnodes", stderr="pbsnodes: Server has no node list\n", status=1)).machines(
            None
        )
        == []
    )


def test_queues_of_pbs_professional():
    records = cluster.parse_queues(sample_as_listing("pbs/pbspro-2022-qstat-Q-f.json", "Queue", "Queue"))
    vnodes = [
        {"id": name, "resources_available.at_queue": label, "resources_available.system": "aurora"}
        for name, label in (("a", "validation"), ("b", "other,lustre_scaling"))
    ]
    queues = cluster.queue_infos(records, vnodes, None, cluster.GpuResources())
    assert [(q.name, q.max_wallclock_time, q.queued_jobs, q.running_jobs, q.machines) for q in queues] == [
        ("validation", None, 0, 0, ["a"]),
        ("debug", timedelta(hours=1), 2, 1, ["b"]),
        ("tiny", timedelta(hours=6), 34, 45, ["b"]),
        ("prod", None, 75, 0, ["b"]),
    ]


def test_sizes():
    sizes = {"0kb": 0, "1": 1, "2048b": 2, "3MB": 3072, "1gb": 2**20, "1kw": 8, "1.5gb": None, "@a[0]": None}
    assert {text: parse_memory(text) for text in sizes} == sizes
