"""The check that no healthy machine fits. It must never rule out a job that could run."""

import pytest

from drmaa2py import Gpu, InvalidArgumentException, JobTemplate, Machine, Queue, TryLaterException
from drmaa2py._submit.estimate import resource_error
from drmaa2py.backend import suitable_machines


def machine(name, **fields):
    usual = {"available": True, "total_slots": 8, "free_slots": 0, "phys_memory": "16G"}
    return Machine(name=name, **{**usual, "gpus": [], "features": [], **fields})


MACHINES = [
    machine("plain"),
    machine("fast", features=["fast"], gpus=[Gpu(type="TeslaV100_SXM2")] * 2),
    machine("big", total_slots=64, phys_memory="1T", available=False, reason="bad fan"),
]
QUEUES = [
    Queue(name="small", is_default=True, machines=["plain"], max_wallclock_time="1h"),
    Queue(name="shut", available=False, machines=["plain"]),
    Queue(name="route", machines=[]),
]


@pytest.mark.parametrize(
    "fields",
    [
        {"min_slots": 8, "min_phys_memory": "16G", "exclusive": True},
        {"nodes": 2, "min_slots": 16},
        {"gpus": 2, "features": ["fast"]},  # outside the default queue
        {"gpus": 1, "gpu_type": "v100"},
        {"gpus": 1, "gpu_type": "TeslaV100_SXM2-16G"},
        {"gpus": 1, "gpu_type": "a100|v100"},
        {"features": ["licence"]},
        {"candidate_machines": ["@group", "big"]},
        {"queue_name": "small,other"},
        {"queue_name": "small", "time_limit": "2h"},
        {"queue_name": "route", "gpus": 1},
        {"min_slots": 64, "reservation_id": "maintenance", "queue_name": "R12"},
    ],
)
def test_a_job_that_could_run_is_not_ruled_out(fields):
    assert resource_error(JobTemplate(**fields), QUEUES, MACHINES) is None


@pytest.mark.parametrize("machines", [[], [Machine(name="mute")], [Machine(name="new", total_slots=0)]])
def test_what_is_not_told_rules_nothing_out(machines):
    template = JobTemplate(min_slots=99, min_phys_memory="9T", gpus=9, gpu_type="x", features=["y"])
    assert resource_error(template, [], machines) is None


def test_a_queue_may_offer_more_memory_than_its_machines_have():
    assert (
        resource_error(JobTemplate(min_phys_memory="2T"), [Queue(name="q", max_memory="4T")], MACHINES)
        is None
    )


@pytest.mark.parametrize(
    ("fields", "kind", "start"),
    [
        ({"min_slots": 9}, TryLaterException, "no healthy machine fits; out of service: big (bad fan)"),
        ({"nodes": 3, "min_slots": 3}, TryLaterException, "no healthy machine fits"),
        ({"candidate_machines": ["big"]}, TryLaterException, "no healthy machine fits"),
        ({"excluded_machines": ["plain", "fast"]}, TryLaterException, "no healthy machine fits"),
        ({"queue_name": "shut"}, TryLaterException, "queue_name: the queue 'shut' is closed"),
        ({"queue_name": "smal"}, InvalidArgumentException, "queue_name: there is no queue 'smal'; did you"),
        ({"min_slots": 65}, InvalidArgumentException, "min_slots: no machine has 65 slots"),
        ({"nodes": 2, "min_slots": 18}, InvalidArgumentException, "min_slots: fewer than 2 machines"),
        ({"nodes": 4, "min_slots": 4}, InvalidArgumentException, "nodes: "),
        ({"min_phys_memory": "2T"}, InvalidArgumentException, "min_phys_memory: "),
        ({"gpus": 3}, InvalidArgumentException, "gpus: "),
        ({"gpus": 1, "queue_name": "small"}, InvalidArgumentException, "gpus: "),
        ({"gpus": 1, "gpu_type": "a100"}, InvalidArgumentException, "gpu_type: "),
        ({"min_slots": 9, "features": ["fast"]}, InvalidArgumentException, "features: "),
    ],
)
def test_a_job_that_cannot_is_told_why(fields, kind, start):
    error = resource_error(JobTemplate(**fields), QUEUES, MACHINES)
    assert (type(error), str(error)[: len(start)]) == (kind, start)


def test_an_exact_gpu_type_beats_a_longer_name():
    machines = [machine(kind, gpus=[Gpu(type=kind)]) for kind in ("a100", "a10")]
    assert suitable_machines(JobTemplate(gpus=1, gpu_type="a10"), machines) == machines[1:]
