"""Detection, traits, queues and machines."""

from datetime import timedelta

import pytest
from attrs import evolve

from drmaa2py.backend import (
    DrmCommunicationException,
    Gpu,
    ImplementationSpecificException,
    InvalidArgumentException,
    MachineInfo,
    OperatingSystem,
    QueueInfo,
)
from drmaa2py_backends.lsf import LsfBackend, cluster
from drmaa2py_backends.lsf.tables import read_table

from ..transcripts import ReplayHost, load
from .support import answer, calls, ibm, on, recorded, request_for, volclava

CAPPED = load(__file__, "capped")
MEMORY = 24102 * 1024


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
        evolve(r, argv=[*r.argv, "-X"]) if r.argv[0] == "bhosts" else r for r in CAPPED if r.argv[0] != "lsid"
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
