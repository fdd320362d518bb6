"""Refusing what LSF would keep pending for ever."""

import pytest
from attrs import evolve

from drmaa2py.backend import InvalidArgumentException

from ..transcripts import load
from .support import answer, calls, ibm, on, recorded, request_for, volclava

# In the form of a public capture from IBM's LSF. The machine `big` has four GPUs.
GPUS = "HOST_NAME gpu_id gpu_model gpu_driver gpu_factor numa_id\nbig" + " 0 TeslaV100 396.37 7.0 8\n" * 4


def two_machines(hosts="racks/", *, gpus=GPUS, state="ok"):
    """The recorded machine, which alone is in the group `racks`, and a larger one. `hosts` is for `capped`."""
    slots, sizes, groups = (recorded("capped", "", name) for name in ("bhosts", "lshosts", "bmgroup"))
    (queues,) = [record for record in load(__file__, "capped") if record.argv == ["bqueues", "-l"]]
    return ibm(
        evolve(slots, stdout=slots.stdout.replace(" ok ", f" {state} ") + "big ok - 64 0 0 0 0 0\n"),
        evolve(sizes, stdout=sizes.stdout + "big linux IntelI5 100.0 64 512G - Yes (cs)\n"),
        evolve(queues, stdout=queues.stdout.replace("racks/", hosts)),
        groups,
        answer("lshosts -gpu", gpus),
    )


def fits(backend, template, **fields):
    return backend.command(request_for(template, **fields))[0] == "bsub"


@pytest.mark.parametrize(
    "template",
    [
        {"min_phys_memory": "24G"},
        {"min_slots": 33},
        {"nodes": 2, "min_slots": 2},
        {"excluded_machines": "lsfnode"},
    ],
)
def test_what_no_machine_can_run_is_refused_since_it_would_pend_for_ever(template):
    site = load(__file__, "cluster")
    with pytest.raises(InvalidArgumentException, match=next(iter(template))):
        volclava(*site).command(request_for(template))
    assert volclava(*site, elastic="true").command(request_for(template))[0] == "bsub"


def test_machines_are_listed_once_while_requests_fit():
    backend = volclava(*load(__file__, "cluster"))
    for _ in range(3):
        backend.command(request_for({"min_slots": 32, "min_phys_memory": "23G", "features": "cs"}))
    assert len(calls(backend, "bhosts")) == 1
    with pytest.raises(InvalidArgumentException, match=r"features: .* did you mean 'cs'"):
        backend.command(request_for({"features": "css"}))


@pytest.mark.parametrize("need", [{"min_slots": 33}, {"min_phys_memory": "100G"}, {"gpus": 1}], ids=str)
@pytest.mark.parametrize("hosts", ["racks/", "lsfhost+2", "all ~big"])
def test_a_job_too_large_only_for_its_queue_is_refused(hosts, need):
    backend = two_machines(hosts)
    with pytest.raises(InvalidArgumentException, match=f"^{next(iter(need))}: .*in the queue 'capped'"):
        fits(backend, need | {"queue_name": "capped"})
    assert fits(backend, need | {"queue_name": "normal"})
    assert fits(backend, need)
    assert fits(backend, need | {"queue_name": "capped", "reservation_id": "user1#0"})
    assert fits(backend, need | {"queue_name": "capped"}, native_options=["-q", "normal"])


@pytest.mark.parametrize(
    "hosts", ["none", "lsfhost allremote", "lsfhost unit1/", "lsfhost\nSEND_JOBS_TO: q@far"]
)
def test_a_queue_that_may_reach_other_machines_refuses_nothing(hosts):
    assert fits(two_machines(hosts), {"min_slots": 99, "queue_name": "capped"})


def test_too_many_gpus_are_refused_only_if_every_machine_has_told_its_own():
    assert fits(two_machines(), {"gpus": 4, "gpu_type": "V100-16G"})
    with pytest.raises(InvalidArgumentException, match="gpus: no machine has 5 GPUs"):
        fits(two_machines(), {"gpus": 5})
    assert fits(two_machines(state="unavail"), {"gpus": 5})
    assert fits(two_machines(gpus=""), {"gpus": 5})
    assert fits(two_machines(gpus=GPUS.replace("big", "bi")), {"gpus": 5})


def test_a_plain_job_costs_one_command():
    backend = volclava(recorded("submit", "the job exits 0"))
    backend.describe()
    backend.host.calls.clear()
    backend.submit(request_for({"queue_name": "normal"}, time_limit=60))
    assert [argv[0] for argv in backend.host.calls] == ["bsub"]


def test_a_check_that_cannot_be_made_is_skipped():
    denied = (answer(command, "", "User permission denied\n", 255) for command in ("bhosts", "bparams"))
    backend = on(recorded("cluster", "Cluster volclava"), *denied)
    assert fits(backend, {"min_slots": 33, "min_phys_memory": "1T"})
