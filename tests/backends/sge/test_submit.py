"""The options that a request becomes on sites of different kinds, and what qsub's answers mean."""

import itertools
import re

import pytest

from drmaa2py.backend import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    OutcomeUnknown,
    Target,
    UserCapReached,
)
from drmaa2py_backends.sge import submit

from ..transcripts import load
from .support import backend_on, backend_with, recorded, request_for, said

COMPLEXES = """\
#name shortcut type relop requestable consumable default urgency
mem_total mt MEMORY <= YES NO 0 0
h_vmem h_vmem MEMORY <= YES NO 0 0
ssd ssd BOOL == YES NO 0 0
"""


def pairs(*, rows="", site=None, pe=None, defaults="", **fields):
    """Each word of the command, with the one after it."""
    backend = backend_with(COMPLEXES + rows, site, pe, defaults)
    return list(itertools.pairwise([*backend.command(request_for(**fields)), None]))


def job_id_in(result):
    return backend_on().read_answer(request_for(), result).job_id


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


def test_memory_for_each_slot_and_scratch_space():
    rows = "mem_free mf MEMORY <= YES YES 0 0\ntmpspace ts MEMORY <= YES JOB 0 0"
    template = {"memory_per_slot": "1M", "disk": "8M", "min_slots": 2, "max_slots": 4}
    assert requests(rows=rows, pe="smp", template=template) == ["mem_free=1024K", "tmpspace=8192K"]
    assert ("smp", "2-4") in pairs(rows=rows, pe="smp", template=template)
    for_the_job = pairs(pe="smp", template=template | {"disk": None})
    assert {("smp", "2"), ("-l", "mem_total=2048K")} <= set(for_the_job)


def test_what_a_retry_has_raised_beats_a_native_option():
    given = {
        "template": {"min_phys_memory": "1M"},
        "time_limit": 60,
        "native_options": ["-l", "vf=2G,h_rt=5,ssd"],
    }
    assert requests(**given, raised=frozenset({"time"})) == ["h_rt=60", "vf=2G", "ssd"]
    assert requests(**given, raised=frozenset({"memory"})) == ["mem_total=1024K", "h_rt=5", "ssd"]


def test_an_unknown_resource_in_a_site_option_is_named():
    with pytest.raises(InvalidArgumentException, match=r"memory_resource.*did you mean 'h_vmem'"):
        pairs(site={"memory_resource": "hvmem"})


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
    assert "-l h_rt=60" in words
    assert "-m n -scope master -l h_rt=5 -scope global -P lab -l ssd" in words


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


@pytest.mark.parametrize(
    ("template", "default"),
    [
        ({"gpus": 0}, ("-l", "g=1")),
        ({"exclusive": False}, ("-l", "excl=true")),
        ({"min_slots": 1}, ("-pe", "smp")),
    ],
)
def test_a_default_applies_unless_the_template_says_no(template, default):
    site = {"rows": "gpu g INT <= YES YES 0 0\nexclusive excl BOOL EXCL YES YES 0 0"}
    site["defaults"] = "-l g=1,excl=true -pe smp 4 -ac site=1"
    assert "-clear" not in dict(pairs(**site))
    kept = {("-l", "g=1"), ("-l", "excl=true"), ("-pe", "smp"), ("-ac", "site=1")}
    assert kept - set(pairs(**site, template=template)) == {default}


@pytest.mark.parametrize(
    ("path", "directory", "messages"),
    [("/a b", "/a b", "/a b"), ("/a,b", "/a,b", "/dev/null"), ("/$USER", "/", "/dev/null")],
)
def test_only_paths_that_grid_engine_takes_as_they_are_are_passed(path, directory, messages):
    assert {("-wd", directory), ("-o", messages)} <= set(pairs(directory=path, messages=path))


@pytest.mark.parametrize(
    "text",
    [
        *("167\n", "167.1-10:3\n", "warning: 3 queues are full\n167\n", "** 2026 **\n167\nCost: 12\n"),
        *('Your job 167 ("a") has been submitted\n', 'Your job-array 167.1-3:1 ("a") has been submitted\n'),
    ],
)
def test_the_id_is_found(text):
    assert job_id_in(said(text)) == "167"


def test_a_plain_answer_gives_the_id_that_parsing_gives():
    answers = [
        r
        for name in ("submit", "array", "outage", "control")
        for r in load(__file__, name)
        if r.argv[0] == "qsub"
    ]
    answers += map(said, ("167\n", "167.1-10:3\n", "2026\n167\n", "167@cell\n", "167.5\n"))
    matches = [(r, re.fullmatch(submit.JOB_ID, r.stdout.removesuffix("\n"))) for r in answers]
    assert [bool(match) for _, match in matches[-5:]] == [True, True, False, False, False]
    for result, match in matches:
        assert not match or match[1] == job_id_in(result)


@pytest.mark.parametrize("result", [said(""), said("2026\n167\n"), said("167\n", 1), said("167@cell\n")])
def test_a_doubtful_id_is_not_guessed(result):
    with pytest.raises(OutcomeUnknown):
        job_id_in(result)


@pytest.mark.parametrize(
    ("name", "truth", "kind"),
    [
        ("outage", "max_u_jobs", UserCapReached),
        ("outage", "xuser_lists", DeniedByDrmsException),
        ("outage", "not a submit host", DeniedByDrmsException),
        ("outage", "qmaster is down", DrmCommunicationException),
        ("submit", "may not raise priority", DeniedByDrmsException),
        ("submit", "the queue does not exist", InvalidArgumentException),
        ("submit", "the resource does not exist", InvalidArgumentException),
        ("submit", "the time is malformed", InvalidArgumentException),
        ("submit", "the parallel environment does not exist", InvalidArgumentException),
        ("submit", "the reservation does not exist", InvalidArgumentException),
        ("submit", "no queue has 500 slots", InvalidArgumentException),
        ("array", "max_aj_tasks", InvalidArgumentException),
    ],
)
def test_refusals(name, truth, kind):
    with pytest.raises(Drmaa2Exception) as caught:
        job_id_in(recorded(name, truth, "qsub"))
    assert type(caught.value) is kind
