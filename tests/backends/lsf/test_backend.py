"""Detection, traits, the check that a job fits, and damaged answers."""

import contextlib
import random

import pytest

from drmaa2py.backend import (
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    ImplementationSpecificException,
    InvalidArgumentException,
    JobInfo,
    Target,
)
from drmaa2py_backends.lsf import LsfBackend

from ..transcripts import ReplayHost, load
from .support import TAG, answer, calls, ibm, on, recorded, request_for, rows, volclava
from .test_reservations import LISTING

CAPPED = load(__file__, "capped")

# In the form of a public capture from IBM's LSF. The machine `big` has four GPUs.
GPUS = "HOST_NAME gpu_id gpu_model gpu_driver gpu_factor numa_id\nbig" + " 0 TeslaV100 396.37 7.0 8\n" * 4

NOISE = [
    "",
    "\n",
    " ",
    "-",
    ".",
    "<",
    ">",
    "[",
    "]",
    "*",
    "0",
    "9" * 30,
    "\udcff",
    "\0",
    "²",
    '"',
    "Job <1>,",
]

JSON = rows(
    {
        "JOBID": "50",
        "JOBINDEX": "2",
        "STAT": "EXIT",
        "EXIT_CODE": "3",
        "EXEC_HOST": "2*a",
        "SLOTS": "2",
        "START_TIME": "Dec 25 09:21 2026",
        "RUN_TIME": "3 second(s)",
        "RUNTIMELIMIT": "9.0/a",
        "MAX_MEM": "9 Mbytes",
    }
)


def test_detection_needs_the_commands_and_the_configuration(tmp_path):
    environment = {"LSF_ENVDIR": str(tmp_path)}
    host = ReplayHost(answer("bsub"), answer("lsid"), environment=environment)
    assert not LsfBackend.detect(host)
    (tmp_path / "lsf.conf").write_text("LSF_LOGDIR=/var/log\n")
    assert LsfBackend.detect(host)
    assert not LsfBackend.detect(ReplayHost(environment=environment))
    assert host.calls == []


def test_volclava_declares_only_what_it_has():
    traits = volclava().describe()
    assert (traits.drms_name, traits.version, traits.max_array_size) == ("volclava", "2.2", 1000)
    assert traits.fields.isdisjoint({"gpus", "gpu_type", "reservation_id", "priority"})
    assert not traits.reserves
    assert "priority" in on(*CAPPED).describe().fields


def test_ibm_declares_by_fix_pack_and_parameters():
    traits = ibm(parameters="\tMAX_JOB_ARRAY_SIZE = 50000\n\tMAX_USER_PRIORITY = -1\n").describe()
    assert (traits.drms_name, traits.max_array_index, traits.reserves) == ("LSF", 50000, True)
    assert "priority" not in traits.fields
    gpus = [sorted(ibm(fix_pack=n).describe().fields & {"gpus", "gpu_type"}) for n in (2, 3, 6)]
    assert gpus == [[], ["gpus"], ["gpu_type", "gpus"]]


def test_neither_the_cluster_nor_the_dialect_is_guessed():
    backend = volclava(recorded("outages", "LIM are down", "lsid"))
    with pytest.raises(DrmCommunicationException, match="LIM is down"):
        backend.describe()
    assert backend.describe().cluster == "volclava"
    with pytest.raises(ImplementationSpecificException, match="Other Scheduler"):
        on(answer("lsid", "Other Scheduler 3.1\n")).describe()


def test_the_unit_and_hosts_on_demand_are_read_from_the_configuration(tmp_path):
    (tmp_path / "lsf.conf").write_text(
        '#LSF_UNIT_FOR_LIMITS=TB\n LSF_UNIT_FOR_LIMITS = "GB" # why\nLSB_RC_EXTERNAL_HOST_FLAG=aws\n'
    )
    backend = volclava(environment={"LSF_ENVDIR": str(tmp_path)})
    argv = backend.command(request_for({"min_phys_memory": "900G"}))
    assert argv[argv.index("-M") + 1] == "900"
    assert backend.describe().elastic


def test_a_bad_site_option_is_named():
    with pytest.raises(InvalidArgumentException, match="elastic is false or true"):
        on(elastic="perhaps")


def two_machines(hosts="racks/", *, gpus=GPUS, state="ok"):
    """The recorded machine, which alone is in the group `racks`, and a larger one. `hosts` is for `capped`."""
    slots, sizes, groups = (recorded("capped", "", name) for name in ("bhosts", "lshosts", "bmgroup"))
    (queues,) = [record for record in load(__file__, "capped") if record.argv == ["bqueues", "-l"]]
    return ibm(
        slots._replace(stdout=slots.stdout.replace(" ok ", f" {state} ") + "big ok - 64 0 0 0 0 0\n"),
        sizes._replace(stdout=sizes.stdout + "big linux IntelI5 100.0 64 512G - Yes (cs)\n"),
        queues._replace(stdout=queues.stdout.replace("racks/", hosts)),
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


def damaged(record, chance):
    text = record.stdout
    for _ in range(chance.randint(1, 12)):
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(NOISE) + text[at + chance.randrange(4) :]
    return record._replace(stdout=text)


def attempts(chance):
    job = damaged(chance.choice(load(__file__, chance.choice(["requeue", "endings"]))), chance)
    site = on(*(damaged(r, chance) if chance.random() < 0.5 else r for r in load(__file__, "capped")))
    yield lambda: volclava(job._replace(argv=["bjobs"])).jobs(JobInfo())
    yield lambda: volclava(job._replace(argv=["bhist"])).history([Target(Handle("50", tag=TAG))])
    yield lambda: ibm(damaged(JSON, chance)).jobs(JobInfo())
    yield lambda: ibm(damaged(answer("brsvs", LISTING), chance)).reservations()
    yield from (site.describe, lambda: site.queues(None), lambda: site.machines(None))


@pytest.mark.parametrize("seed", range(3))
def test_damaged_answers(seed):
    chance, answered = random.Random(seed), 0
    for _ in range(60):
        for attempt in attempts(chance):
            with contextlib.suppress(Drmaa2Exception):
                answered += bool(attempt())
    assert answered > 100, "the damage is so heavy that the parsers are hardly reached"
