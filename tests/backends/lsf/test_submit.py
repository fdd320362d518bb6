"""bsub's command line, environment and answers."""

import re
import subprocess
from datetime import timedelta, timezone
from unittest import mock

import pytest

from drmaa2py.backend import (
    CapReached,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    Target,
)
from drmaa2py_backends.lsf import backend as backend_module
from drmaa2py_backends.lsf.client import Dialect, parse_settings
from drmaa2py_backends.lsf.cluster import gather_facts

from ..transcripts import load
from .support import NOW, TAG, answer, calls, on, recorded, request_for, utc, volclava

VOLCLAVA, OPENLAVA = Dialect("volclava", "2.2"), Dialect("OpenLava", "2.0")

IBM, FIX_PACK_6, FIX_PACK_1 = (Dialect("LSF", f"10.1.0.{number}") for number in (14, 6, 1))

ACCEPTED = recorded("submit", "the job exits 0")


def command(request, dialect=VOLCLAVA, settings=None, now=NOW):
    backend = on(elastic="true")
    backend.client.dialect, backend.facts = dialect, gather_facts(dialect, settings or {})
    with mock.patch.object(backend_module, "utc_now", lambda: now):
        return backend.prepare(request)


def read_answer(result):
    return on().read_answer(request_for(), result)


def options(template=None, dialect=VOLCLAVA, settings=None, now=NOW, **fields):
    """Each option's value, or True for a flag."""
    _, *words = command(request_for(template, **fields), dialect, settings or {}, now).argv
    pairs = [(word, after) for word, after in zip(words, [*words[1:], "-"], strict=True) if word[0] == "-"]
    assert len(dict(pairs)) == len(pairs), "an option is repeated"
    return {name: after[0] == "-" or after for name, after in pairs}


def test_a_plain_job_asks_for_nothing():
    assert options() == {"-o": "/dev/null", "-J": "test", "-Jd": TAG}
    assert options(dialect=IBM) == {"-o": "/dev/null", "-J": "test", "-Jd": TAG, "-rn": True}


def test_what_a_retry_has_raised_wins_over_native_options():
    native = ["-W", "1", "-M", "100", "-R", "rusage[mem=100:licence=1]"]
    raised = {"raised": frozenset({"memory", "time"}), "time_limit": 600}
    chosen = options({"min_phys_memory": "2G"}, native_options=native, **raised)
    assert [chosen[name] for name in ("-W", "-M", "-R")] == [
        "10",
        "2048",
        "rusage[mem=2048:licence=1] select[mem>2048]",
    ]


def test_disk_and_memory_for_each_slot_that_the_job_may_get():
    chosen = options({"memory_per_slot": "1G", "min_slots": 2, "max_slots": 4, "disk": "10G"}, dialect=IBM)
    assert chosen["-M"] == "4096MB"
    assert "rusage[mem=4096MB/host:tmp=10240MB/host] select[mem>4096MB && tmp>10240MB]" in chosen["-R"]


def test_on_volclava_a_plain_dependant_goes_in_as_an_array_of_one():
    after = [Target(Handle("4"))]
    assert options(after_any=after) == options() | {"-J": "test[1]", "-Jd": f"{TAG}.single", "-w": "ended(4)"}
    assert options(dialect=IBM, after_any=after) == options(dialect=IBM) | {"-w": "ended(4)"}


def test_such_a_dependant_sees_the_index_of_a_plain_job():
    request = request_for(after_any=[Target(Handle("4"))])._replace(
        script="#!/bin/sh\nprintenv LSB_JOBINDEX\n"
    )
    assert (
        subprocess.check_output(["/bin/sh", "-c", command(request).stdin], env={"LSB_JOBINDEX": "1"})
        == b"0\n"
    )


def test_without_descriptions_the_name_carries_the_tag():
    assert options(dialect=OPENLAVA, indices=range(1, 4)) == {"-o": "/dev/null", "-J": f"test.{TAG}[1-3]"}


@pytest.mark.parametrize(
    ("template", "fields", "expected"),
    [
        ({}, {"indices": range(1, 11, 3), "max_parallel": 2}, {"-J": "test[1-10:3]%2"}),
        ({}, {"hold": True, "time_limit": 61}, {"-H": True, "-W": "2"}),
        ({"rerunnable": True, "exclusive": True}, {}, {"-r": True, "-x": True}),
        ({"queue_name": "short", "accounting_id": "lab 7"}, {}, {"-q": "short", "-P": "lab 7"}),
        ({"min_slots": 4}, {}, {"-n": "4", "-R": "span[hosts=1]"}),
        ({"max_slots": 4}, {}, {"-n": "1,4", "-R": "span[hosts=1]"}),
        ({"min_slots": 8, "max_slots": 12, "nodes": 2}, {}, {"-n": "8", "-R": "span[ptile=4]"}),
        ({"candidate_machines": ["a", "b.c"]}, {}, {"-m": "a b.c"}),
        ({"features": ["fs"], "excluded_machines": ["a-1"]}, {}, {"-R": "select[fs && hname!='a-1']"}),
        ({"email": ["a@b", "c"], "email_on_started": True}, {}, {"-u": "a@b,c", "-B": True}),
        ({"email": ["a@b"], "email_on_terminated": True}, {}, {"-u": "a@b", "-N": True}),
        ({"email_on_terminated": True}, {}, {}),
        (
            {},
            {"after_any": [Target(Handle("4")), Target(Handle("8"), (2, 3))], "indices": range(1, 3)},
            {"-w": "ended(4) && ended(8[2]) && ended(8[3])", "-J": "test[1-2]"},
        ),
    ],
)
def test_fields_become_options(template, fields, expected):
    assert options(template, **fields) == options() | expected


@pytest.mark.parametrize(
    ("dialect", "settings", "limit", "usage"),
    [
        (VOLCLAVA, {}, "1536", "1536"),
        (VOLCLAVA, {"LSF_UNIT_FOR_LIMITS": "KB"}, "1536", "1536"),
        (VOLCLAVA, {"LSF_UNIT_FOR_LIMITS": "GB"}, "2", "1.536"),  # 0.25 was seen to reserve 250 MB
        (VOLCLAVA, {"RESOURCE_RESERVE_PER_TASK": "Y"}, "1536", "384"),
        (OPENLAVA, {}, "1572864", "1536"),
        (FIX_PACK_1, {}, "1572864", "1536"),
        (FIX_PACK_1, {"LSF_UNIT_FOR_LIMITS": "G"}, "2", "1.5"),
        (FIX_PACK_6, {"LSF_UNIT_FOR_LIMITS": "GB"}, "1536MB", "1536MB"),
        (FIX_PACK_6, {"RESOURCE_RESERVE_PER_TASK": "y"}, "1536MB", "384MB"),
        (IBM, {"LSF_UNIT_FOR_LIMITS": "TB", "RESOURCE_RESERVE_PER_TASK": "Y"}, "1536MB", "1536MB/host"),
    ],
)
def test_memory_means_the_same_at_every_site(dialect, settings, limit, usage):
    found = options({"min_phys_memory": "1536M", "min_slots": 4}, dialect, settings)
    assert (found["-M"], found["-R"]) == (
        limit,
        f"span[hosts=1] rusage[mem={usage}] select[mem>{usage.removesuffix('/host')}]",
    )


@pytest.mark.parametrize(
    ("configuration", "expected"),
    [
        ('LSB_RESOURCE_ENFORCE="cpu gpu"', ("2048MB", None)),
        ('LSB_RESOURCE_ENFORCE="cpu memory"', ("1024MB", True)),
        ("LSB_RESOURCE_ENFORCE=memory\nLSB_JOB_MEMLIMIT=Y", ("2048MB", True)),
    ],
)
def test_cgroups_do_not_multiply_the_memory_limit_by_the_slots(configuration, expected):
    template, settings = {"min_phys_memory": "1G", "min_slots": 8, "nodes": 2}, parse_settings(configuration)
    found = options(template, IBM, settings)
    assert (found["-M"], found.get("-hl")) == expected
    assert "-hl" not in options(template, IBM, settings, native_options=["-M", "1GB"])


def test_lsfs_messages_go_to_the_job_folder_unless_it_would_misread_the_path():
    assert options(messages="/jobs/a b.log")["-e"] == "/jobs/a b.log"
    assert options(messages="/%J/a.log") == options(messages="/a\nb.log") == options()


def test_bsub_runs_in_the_jobs_directory_unless_that_would_break_lsfs_listings():
    assert [command(request_for(directory=name)).directory for name in ("/a b", "/a\nb")] == ["/a b", "/"]


def test_gpus_are_the_jobs_own_and_count_for_each_machine():
    template = {"gpus": 2, "gpu_type": "TeslaV100", "reservation_id": "user1#0"}
    assert options(template, IBM)["-gpu"] == "num=2/host:j_exclusive=yes:gmodel=TeslaV100"
    assert options(template, FIX_PACK_6)["-gpu"] == "num=2:j_exclusive=yes:gmodel=TeslaV100"
    assert options(template, IBM)["-U"] == "user1#0"


def test_priority_counts_from_the_sites_default():
    settings = {"MAX_USER_PRIORITY": "100"}
    assert [options({"priority": p}, settings=settings)["-sp"] for p in (-49, 0, 50)] == ["1", "50", "100"]
    for priority in (-50, 51):
        with pytest.raises(InvalidArgumentException, match="priority: this site allows -49 to 50"):
            options({"priority": priority}, settings=settings)


def test_a_start_time_is_rounded_up_in_utc():
    start = utc(2026, 12, 31, 23, 59, 1).astimezone(timezone(timedelta(hours=9)))
    assert options({"start_time": start})["-b"] == "01:01:00:00"
    assert options({"start_time": start}, IBM)["-b"] == "2027:01:01:00:00"


def test_volclava_is_never_given_a_time_that_it_would_put_in_another_year():
    assert "-b" not in options({"start_time": NOW - timedelta(minutes=10)})
    almost = utc(2026, 12, 25, 12, 0, 59)
    assert options({"start_time": utc(2026, 12, 25, 12, 1)}, now=almost)["-b"] == "12:25:12:02"
    with pytest.raises(InvalidArgumentException, match="start_time"):
        options({"start_time": NOW + timedelta(days=400)})


@pytest.mark.parametrize("field", ["features", "excluded_machines", "candidate_machines", "queue_name"])
@pytest.mark.parametrize("name", ["a b", "x] rusage[mem=1", "a'", "-K", "a||b"])
def test_names_are_never_read_as_expressions(field, name):
    with pytest.raises(InvalidArgumentException, match=field):
        options({field: name})


@pytest.mark.parametrize(
    ("native", "expected"),
    [
        (["-q", "other", "-W", "5"], {"-q": "other", "-W": "5"}),
        (["-R", "span[ptile=1]"], {"-R": "rusage[mem=64] select[mem>64 && fs] span[ptile=1]"}),
        (["-R", "span [ptile=1]"], {"-R": "rusage[mem=64] select[mem>64 && fs] span[ptile=1]"}),
        (["-R", "rusage[lic=1]"], {"-R": "span[hosts=1] rusage[mem=64:lic=1] select[mem>64 && fs]"}),
        (["-R", "rusage[lic=1:mem=9]"], {"-R": "span[hosts=1] select[fs] rusage[lic=1:mem=9]"}),
        (
            ["-R", "a || b order[ut]"],
            {"-R": "span[hosts=1] rusage[mem=64] select[mem>64 && fs && (a || b)] order[ut]"},
        ),
        (["-R", "1*{span[hosts=1]} + 1*{mem>9}"], {"-R": "1*{span[hosts=1]} + 1*{mem>9}"}),
    ],
)
def test_native_options_replace_or_join_the_generated_ones(native, expected):
    template = {"queue_name": "short", "min_slots": 2, "min_phys_memory": "64M", "features": ["fs"]}
    assert options(template, native_options=native) == options(template) | expected


def test_ibm_takes_options_that_we_do_not_know():
    found = options(dialect=IBM, native_options=["-app", "mpi", "-r", "-gpu", "num=1"])
    assert found == options() | {"-app": "mpi", "-r": True, "-gpu": "num=1"}


@pytest.mark.parametrize("dialect", [VOLCLAVA, IBM])
@pytest.mark.parametrize(
    "native",
    [
        "-K",
        "-Is",
        "-J a[1-9]",
        "-Jd x",
        "-oo f",
        "-env all",
        "-w done(1)",
        "-x stray",
        "-q",
        "-q -K",
        "-W5",
        "-V",
    ],
)
def test_native_options_that_would_break_a_promise_are_refused(dialect, native):
    with pytest.raises(InvalidArgumentException, match="native_options"):
        options(dialect=dialect, native_options=native.split())


def test_volclava_gets_no_option_that_it_would_misread():
    with pytest.raises(InvalidArgumentException, match="'-app' is no option of volclava"):
        options(native_options=["-app", "mpi"])


def test_bsub_gets_only_what_it_needs():
    caller = {
        "PATH": "/site/bin",
        "LSF_SERVERDIR": "/lsf",
        "SITE_KEY": "1",
        "SECRET": "x",
        "TZ": "JST-9",
        "BSUB_QUIET": "1",
        "BSUB_CHK_RESREQ": "1",
        "LSB_DEFAULTQUEUE": "q",
        "LSF_UNIT_FOR_LIMITS": "GB",
        "LSB_JOBID": "5",
        "LSB_NTRIES": "99",
    }
    backend = volclava(ACCEPTED, environment=caller, submit_variables="SITE_KEY,UNSET")
    assert backend.submit(request_for()) == Handle("7")
    assert backend.host.environments[-1] == {
        "PATH": "/site/bin",
        "LSF_SERVERDIR": "/lsf",
        "LSF_ENVDIR": "/nonexistent",
        "SITE_KEY": "1",
        "TZ": "UTC0",
        "LC_ALL": "C",
        "LSB_NTRIES": "1",
        "LSB_DISPLAY_YEAR": "Y",
    }
    backend.submit(request_for({"clean_environment": True}))
    assert "/site/bin" not in backend.host.environments[-1]["PATH"]


def test_the_job_does_not_see_the_variables_set_for_bsub():
    script = command(request_for()._replace(script='#!/bin/sh\necho "${TZ-no} ${LSB_NTRIES-no}"\n')).stdin
    assert script.startswith("#!/bin/sh\n")
    assert (
        subprocess.check_output(["/bin/sh", "-c", script], env={"TZ": "UTC0", "LSB_NTRIES": "1"})
        == b"no no\n"
    )


@pytest.mark.parametrize(
    ("result", "job_id"),
    [
        (ACCEPTED, "7"),
        (recorded("submit", "Pending until"), "60"),
        (recorded("submit", "The job was accepted."), "105"),
        (recorded("submit", "prints a notice"), "107"),
        (recorded("submit", "moves the job"), "108"),
        (answer("bsub", f"Lab 42 has <300> hours left\n{ACCEPTED.stdout}Ticket 9\n"), "7"),
        (answer("bsub", "7\n"), "7"),
    ],
)
def test_the_id_is_found(result, job_id):
    assert read_answer(result) == Handle(job_id)


@pytest.mark.parametrize(
    "result",
    [
        recorded("submit", "although nothing is printed"),
        recorded("outages", "the client ended after 2.0 s"),
        recorded("outages", "killed by the caller after 4.0 s"),
        answer("bsub", status=255),
        answer("bsub", "0\n"),
        answer("bsub", "Job <7"),
        answer("bsub", ACCEPTED.stdout, "the wrapper failed afterwards", 1),
        answer("bsub", "Job <7@other> is submitted to queue <normal>.\n"),
        answer("bsub", "Job <6> is submitted to queue <data>.\n" + ACCEPTED.stdout),
        answer("bsub", stderr="Bad news: the site closes on Friday\n", status=1),
        answer("bsub", stderr="Something new. Job not submitted.\n", status=255),
        answer("bsub", stderr="LSF is processing your request. Job not submitted.\n", status=255),
    ],
)
def test_any_other_answer_leaves_the_outcome_open(result):
    with pytest.raises(OutcomeUnknown):
        read_answer(result)


@pytest.mark.parametrize(
    ("result", "is_refusal"),
    [
        (answer("bsub", stderr="Bad news: the site closes on Friday\n", status=1), True),
        (answer("bsub", stderr="Something new. Job not submitted.\n", status=255), True),
        (answer("bsub", stderr="XDR encode/decode error. Job not submitted.\n", status=255), False),
        (answer("bsub", stderr="LSF is down. Please wait\n", status=1), False),
        (answer("bsub", "Job <7@other> is submitted to queue <normal>.\n", status=1), False),
        (recorded("outages", "the client ended after 2.0 s"), False),
    ],
)
def test_unknown_words_may_be_a_refusal_and_a_broken_connection_is_none(result, is_refusal):
    with pytest.raises(OutcomeUnknown) as caught:
        read_answer(result)
    assert caught.value.may_be_refusal is is_refusal


@pytest.mark.parametrize(
    ("result", "notice"),
    [
        (ACCEPTED, ""),
        (recorded("sites", "with a start time"), ""),
        (answer("bsub", "7\n", "LSF is down. Please wait ...\n"), ""),
        (recorded("submit", "prints a notice"), "Site notice: no memory request, assuming 2048 MB"),
        (answer("bsub", f"300 hours left\n{ACCEPTED.stdout}Ticket 9\n"), "300 hours left\nTicket 9"),
    ],
)
def test_what_the_site_says_is_passed_on(result, notice):
    assert read_answer(result).notice == notice


def test_the_plain_answer_names_the_job_that_submit_returns():
    plain = volclava().describe().plain_answer
    odd = ["Job <7@other> is submitted to queue <normal>.\n", ACCEPTED.stdout * 2, "7\n"]
    answers = [*load(__file__, "submit"), *(answer("bsub", text) for text in odd)]
    matches = [(result, re.fullmatch(f"{plain}\n", result.stdout)) for result in answers]
    assert all(read_answer(result) == Handle(match[1]) for result, match in matches if match)
    assert [bool(match) for result, match in matches if result.stdout in odd] == [False] * 3
    assert re.fullmatch(f"{plain}\n", ACCEPTED.stdout)[1] == "7"


KINDS = {
    DeniedByDrmsException: ("admits only", "is closed", "limit is 10 minutes", "as root", "esub rejects"),
    CapReached: ("limit of pending jobs",),
    InvalidStateException: ("Unknown parent", "has been cleaned"),
}


@pytest.mark.parametrize("record", [r for r in load(__file__, "submit") if r.status], ids=lambda r: r.truth)
def test_real_refusals_are_sorted(record):
    kinds = (kind for kind, truths in KINDS.items() if any(truth in record.truth for truth in truths))
    with pytest.raises(next(kinds, InvalidArgumentException)) as caught:
        read_answer(record)
    assert caught.value.output == record.stderr.strip()


@pytest.mark.parametrize("status", [0, 255])
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Connection refused by server", DrmCommunicationException),
        ("batch system daemon not responding ... still trying", DrmCommunicationException),
        ("LSF daemon (LIM) not responding ... still trying", DrmCommunicationException),
        ("Failed in an LSF library call: LIM is down; try later", DrmCommunicationException),
        ("LSF is down. Please wait", DrmCommunicationException),
        ("Cannot connect to LSF. Please wait", DrmCommunicationException),
        ("Request from non-LSF host rejected", DrmCommunicationException),
        ("Failed in an LSF library call: Unable to open file lsf.conf", DrmCommunicationException),
        ("User <a>: Pending job threshold reached. Retrying in 60 seconds...", CapReached),
        ("Bad job name", InvalidArgumentException),
        ("Error in rusage section", InvalidArgumentException),
        ('Error near "select": duplicate section', InvalidArgumentException),
        ("LSF is down. Please wait ...\nnosuch: No such queue", InvalidArgumentException),
    ],
)
def test_other_messages_are_sorted(text, kind, status):
    with pytest.raises(kind) as caught:
        read_answer(answer("bsub", stderr=f"{text}. Job not submitted.\n", status=status))
    assert type(caught.value) is kind


def test_a_prerequisite_that_lsf_has_forgotten_is_left_out():
    running = recorded("live", "Running.", "bjobs")
    known = answer("bjobs", running.stdout, "Job <2121> is not found\n", 255)
    backend = volclava(recorded("submit", "has been cleaned"), ACCEPTED, known)
    assert backend.submit(request_for(after_any=[Target(Handle("2121")), Target(Handle("1"))])) == Handle("7")
    assert [argv[-1] for argv in calls(backend, "bsub")] == ["ended(2121) && ended(1)", "ended(1)"]
