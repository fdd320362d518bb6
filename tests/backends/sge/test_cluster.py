"""Reading a cell's version, name, parallel environments and machines."""

import pytest

from drmaa2py_backends.sge import cluster

from ..transcripts import load
from .support import edited, said


@pytest.mark.parametrize(
    ("banner", "version"),
    [
        *(("GE 6.2u5", "6.2u5"), ("OGS/GE 2011.11p1", "2011.11p1"), ("UGE 8.6.6", "8.6.6")),
        *(("OCS 9.0.1 (121024-1200)", "9.0.1"), ("qstat: invalid option -- 'h'", None), ("Usage:", None)),
    ],
)
def test_versions(banner, version):
    assert cluster.parse_version(said(f"{banner}\nusage: qstat [options]\n")) == version


def test_the_parallel_environment_is_chosen_by_rule_access_name_and_queue():
    rules = {"cores": "$pe_slots", "mpi": "$fill_up", "omp": "$pe_slots", "smp": "$pe_slots", "mpi4": "4"}
    known = [{"pe_name": name, "allocation_rule": rule} for name, rule in rules.items()]
    known[3]["user_lists"] = "staff"
    queues = [{"qname": "a", "pe_list": "mpi omp smp"}, {"qname": "b", "pe_list": "NONE,[@big=cores mpi4]"}]
    ranked = cluster.rank(known, queues)
    assert cluster.choose(ranked, ["$pe_slots"], None) == "omp"
    assert cluster.choose(ranked, ["$pe_slots"], "b") == "cores"
    assert cluster.choose(ranked, ["4"], None) == "mpi4"
    assert cluster.choose(ranked, ["8"], None) is None


def machine_of(record):
    [machine] = cluster.parse_hosts(record)
    return cluster.machine_info(machine, cluster.Config(), {})


def test_machines():
    [record] = [r for r in load(__file__, "monitor") if r.argv[0] == "qhost"]
    info = machine_of(record)
    assert (info.sockets, info.cores_per_socket, info.threads_per_core) == (1, 2, 1)
    assert (info.available, info.total_slots, info.free_slots) == (True, 128, 123)
    assert machine_of(edited(record, "lx-amd64", "lx26-amd64")) == info
    assert (info.machine_os.name, info.machine_arch.name) == ("LINUX", "X64")
    silent = machine_of(edited(record, "'state_string'>", "'state_string'>au"))
    assert (silent.available, silent.free_slots, silent.reason) == (False, 0, "unreachable")
    assert machine_of(edited(record, "'state_string'>", "'state_string'>a")).available


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ([b"hydra\n", b"head\nspare\n", b"spare\n"], "hydra"),
        ([b"p6444\n", b"# masters\nHead\nspare\n", b"spare\n"], "head:6444"),
        ([None, None, b"head\n"], "head:6444"),
        ([None, None, None], ""),
    ],
)
def test_names(files, name):
    assert cluster.parse_name(files, "6444") == name
