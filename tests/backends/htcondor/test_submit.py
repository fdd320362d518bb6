"""The submit description."""

import pytest

from drmaa2py.backend import InvalidArgumentException

from .support import MACHINE, SETTINGS, backend, request


def lines(template=None, pool=None, **fields):
    *pairs, _ = (pool or backend(elastic="true")).prepare(request(template, **fields)).stdin.splitlines()
    return dict(pair.split(" = ", 1) for pair in pairs)


@pytest.mark.parametrize(
    ("template", "key", "value"),
    [
        ({"min_phys_memory": 1025}, "request_memory", "2"),
        ({"memory_per_slot": "1G", "min_slots": 3}, "request_memory", "3072"),
        ({"disk": "1G"}, "request_disk", "1048576K"),
        ({"priority": -5}, "priority", "-5"),
        ({"accounting_id": "group_lab.rna"}, "accounting_group", "group_lab.rna"),
        ({"email": ["me@example.org"], "email_on_terminated": True}, "notification", "Complete"),
    ],
)
def test_a_field_becomes_its_line(template, key, value):
    assert lines(template)[key] == value != lines().get(key)


def test_a_native_line_replaces_ours_or_narrows_it():
    native = ["Request_Memory=8G", "requirements = A || B", '+ProjectName = "x = y"']
    found = lines({"min_phys_memory": "1G", "excluded_machines": ["n1"]}, native_options=native)
    assert ("request_memory" in found, found["Request_Memory"], found["+ProjectName"]) == (
        False,
        "8G",
        '"x = y"',
    )
    assert found["requirements"].startswith('!(member(TARGET.Machine, {"n1"}) || ')
    assert found["requirements"].endswith(" && (A || B)")


def test_memory_that_a_retry_has_raised_beats_a_native_line():
    fields = {"native_options": ["request_memory = 1G"], "raised": frozenset({"memory"})}
    assert lines({"min_phys_memory": "2G"}, **fields)["request_memory"] == "2048"


@pytest.mark.parametrize(
    "line",
    [
        "queue 5",
        "rank = 1\nqueue",
        "rank = 1 \\",
        "-append",
        "rank =",
        "Executable = x",
        "getenv=true",
        "universe = grid",
    ],
)
def test_a_native_line_that_would_break_the_job_is_refused(line):
    with pytest.raises(InvalidArgumentException, match="native_options"):
        lines(native_options=[line])


@pytest.mark.parametrize("field", ["features", "candidate_machines", "gpu_type", "accounting_id", "email"])
@pytest.mark.parametrize("text", ['a" || "b', "$(HOME)", "a\nqueue"])
def test_a_fields_text_is_never_read_as_code(field, text):
    with pytest.raises(InvalidArgumentException, match=field):
        lines({field: text, "gpus": 1})


def test_a_job_folder_that_htcondor_would_misread_is_refused():
    assert lines(notes="/it's my/jobs/é")["input"] == "/it's my/jobs/é"
    with pytest.raises(InvalidArgumentException, match="job_dir"):
        lines(notes="/a,b/notes")


def test_a_pool_that_sends_jobs_elsewhere_rules_none_out():
    with pytest.raises(InvalidArgumentException, match="min_slots"):
        lines({"min_slots": 65}, backend())
    flocks = backend(settings=SETTINGS._replace(stdout=f"{SETTINGS.stdout}FLOCK_TO = other.example.org\n"))
    assert lines({"min_slots": 65}, flocks)["request_cpus"] == "65"


def test_a_container_asks_for_a_machine_with_its_runtime_if_any_says_that_it_has_one():
    stdout = MACHINE.stdout.replace("<c>", '<c>\n<a n="HasSingularity"><b v="t"/></a>')
    pools = [backend(), backend(machines=MACHINE._replace(stdout=stdout))]
    asked = [lines({"container": {"image": "a.sif"}}, pool)["requirements"] for pool in pools]
    assert ["HasSingularity" in each for each in asked] == [False, True]
