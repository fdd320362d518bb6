"""The options that a request becomes, on sites that are configured in different ways."""

import itertools

import pytest

from drmaa2py.backend import Handle, InvalidArgumentException, Target
from drmaa2py_backends.sge import cell, environment, options, parallel, submit

from .support import request_for

COMPLEXES = """\
#name shortcut type relop requestable consumable default urgency
mem_total mt MEMORY <= YES NO 0 0
h_vmem h_vmem MEMORY <= YES NO 0 0
ssd ssd BOOL == YES NO 0 0
"""


def pairs(*, rows="", site=None, pe=None, defaults="", **fields):
    """Each word of the command, with the one after it."""
    configured = cell.parse_cell("", COMPLEXES + rows, True, site or {})
    argv = submit.command(request_for(**fields), configured, pe, options.parse_defaults([defaults.encode()]))
    return list(itertools.pairwise([*argv, None]))


def requests(**arguments):
    return [value for name, value in pairs(**arguments) if name == "-l"]


@pytest.mark.parametrize(
    ("rows", "site", "expected"),
    [
        ("", {}, "mem_total=4096K"),
        ("mem_free mf MEMORY <= YES YES 0 0", {}, "mem_free=1024K"),
        ("m_mem_free mfree MEMORY <= YES JOB 0 0", {}, "m_mem_free=4096K"),
        ("ram ram MEMORY <= YES HOST 0 0", {"memory_resource": "ram"}, "ram=4096K"),
        ("", {"memory_resource": "h_vmem"}, "h_vmem=1024K"),
    ],
)
def test_memory_is_per_machine(rows, site, expected):
    template = {"min_phys_memory": "4M", "min_slots": 8, "nodes": 2}
    assert requests(rows=rows, site=site, pe="four", template=template) == [expected]


@pytest.mark.parametrize(
    ("row", "gpus", "expected"),
    [
        ("gpu gpu INT <= YES YES 0 0", 2, "gpu=0.666666"),
        ("gpu gpu INT <= YES YES 0 0", 6, "gpu=2"),
        ("ngpus g INT <= YES JOB 0 0", 2, "ngpus=2"),
        ("gpu gpu RSMAP <= YES HOST 0 0", 2, "gpu=2"),
    ],
)
def test_gpus_are_per_machine(row, gpus, expected):
    assert requests(rows=row, pe="smp", template={"gpus": gpus, "min_slots": 3}) == [expected]


def test_an_unknown_resource_in_a_site_option_is_named():
    with pytest.raises(InvalidArgumentException, match=r"memory_resource.*did you mean 'h_vmem'"):
        pairs(site={"memory_resource": "hvmem"})


def test_the_parallel_environment_is_chosen_by_rule_access_name_and_queue():
    rules = {"cores": "$pe_slots", "mpi": "$fill_up", "omp": "$pe_slots", "smp": "$pe_slots", "mpi4": "4"}
    known = [{"pe_name": name, "allocation_rule": rule} for name, rule in rules.items()]
    known[3]["user_lists"] = "staff"
    queues = [{"qname": "a", "pe_list": "mpi omp smp"}, {"qname": "b", "pe_list": "NONE,[@big=cores mpi4]"}]
    ranked = parallel.rank(known, queues)
    assert parallel.choose(ranked, ["$pe_slots"], None) == "omp"
    assert parallel.choose(ranked, ["$pe_slots"], "b") == "cores"
    assert parallel.choose(ranked, ["4"], None) == "mpi4"
    assert parallel.choose(ranked, ["8"], None) is None


def test_mail_is_sent_only_when_asked():
    assert ("-m", "n") in pairs(template={"email": ["a@example.org"]})
    asked = pairs(template={"email": ["a@example.org", "b"], "email_on_terminated": True})
    assert {("-m", "ea"), ("-M", "a@example.org,b")} <= set(asked)


def test_a_native_option_replaces_only_its_own_family():
    given = {"template": {"min_phys_memory": "1G"}, "time_limit": 60}
    assert requests(**given, native_options=["-l", "vf=2G,ssd"]) == ["h_rt=60", "vf=2G", "ssd"]
    assert requests(**given, native_options=["-soft", "-l", "mt=9G"])[:2] == ["h_rt=60", "mem_total=1048576K"]


def test_a_scope_holds_only_its_own_requests():
    native = ["-scope", "master", "-l", "h_rt=5", "-P", "lab", "-scope", "global", "-l", "ssd"]
    words = " ".join(word for word, _ in pairs(time_limit=60, native_options=native))
    assert "-l h_rt=60 -m n -scope master -l h_rt=5 -scope global -P lab -l ssd" in words


@pytest.mark.parametrize(
    ("value", "waits"), [("y", True), ("x", True), ("rx", True), ("n", False), ("NO", False)]
)
def test_every_default_that_makes_qsub_wait_is_noticed(value, waits):
    assert submit.would_wait([["-sync", value]]) is waits


def test_a_native_name_keeps_the_tag_and_a_native_wait_keeps_ours():
    found = dict(
        pairs(native_options=["-N", "mine", "-hold_jid", "7"], after_any=[Target(Handle("5"), (2,))])
    )
    assert found["-N"].startswith("mine.d2p")
    assert found["-hold_jid"] == "5,7"


@pytest.mark.parametrize(
    "native",
    [
        *(["-sync", "y"], ["-now", "y"], ["-t", "1-3"], ["-V"], ["-o", "out"], ["-cwd"], ["-b", "y"]),
        *(["-w", "v"], ["-clear"], ["job.sh"], ["-q", "a", "job.sh"], ["-N"], ["-l h_rt=5"], ["-soft", "x"]),
    ],
)
def test_native_options_that_would_break_a_promise(native):
    with pytest.raises(InvalidArgumentException, match="native_options"):
        pairs(native_options=native)


@pytest.mark.parametrize(
    "template",
    [
        *({"queue_name": "a,b"}, {"queue_name": "*"}, {"candidate_machines": ["a|b"]}, {"priority": -2000}),
        *({"excluded_machines": ["a,h_rt=1"]}, {"accounting_id": "a b"}, {"reservation_id": "0"}),
        *({"email": ["a,b"]}, {"features": ["sdd"]}),
    ],
)
def test_text_is_never_read_as_a_pattern_or_a_list(template):
    with pytest.raises(InvalidArgumentException, match=f"^{next(iter(template))}: "):
        pairs(template=template)


def test_a_request_for_a_load_value_is_not_verified():
    assert ("-w", "e") in pairs(defaults="-l h_rt=60", template={"min_phys_memory": "1G"})
    assert ("-w", "e") not in pairs(defaults="-l mem_free=1G")
    assert ("-w", "e") not in pairs(native_options=["-l", "scratch_free=1G"])


def test_harmless_defaults_survive_unwanted_ones():
    assert "-clear" not in dict(pairs(defaults="-P lab\n# -h\n"))
    found = pairs(defaults="-P lab -h\n-V -t 1-3 -q slow -l h_rt=5,ssd", template={"queue_name": "fast"})
    assert found[0] == ("qsub", "-clear")
    assert {("-P", "lab"), ("-l", "h_rt=5"), ("-l", "ssd"), ("-q", "fast")} <= set(found)
    assert not {"-h", "-V", "-t", "slow"} & dict(found).keys()


def test_a_parent_jobs_variables_are_not_inherited():
    own = {"SGE_ROOT": "/sge", "PE": "mine"}
    assert environment.inheritable(own | {"TMPDIR": "/scratch"}) == own
    parent = {"SGE_JOB_SPOOL_DIR": "/spool", "JOB_ID": "5", "SGE_TASK_ID": "2", "SGE_O_HOME": "/home"}
    assert environment.inheritable(own | parent) == {"SGE_ROOT": "/sge"}
