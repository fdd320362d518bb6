"""What a template's attributes become, with no scheduler involved."""

import getpass
import os
import time
from datetime import datetime, timedelta, timezone

import pytest

import drmaa2py
from drmaa2py import HOME_DIR, JOB_ID, WORKING_DIR
from drmaa2py import v1 as drmaa
from drmaa2py.v1._native import warn_once
from drmaa2py.v1._translate import translate
from drmaa2py.v1._values import instant

NOW = datetime(2025, 12, 31, 10, 30, 20, tzinfo=timezone.utc)


@pytest.fixture
def berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("12:00", "2025-12-31T12:00+01:00"),
        ("11:30", "2025-12-31T11:30+01:00"),
        ("11:29:59", "2026-01-01T11:29:59+01:00"),
        ("31 09:00", "2026-01-31T09:00+01:00"),
        ("07/01 09:00", "2026-07-01T09:00+02:00"),
        ("02/29 09:00", "2028-02-29T09:00+01:00"),
        ("26/03/04 05:06:07", "2026-03-04T05:06:07+01:00"),
        ("2002/09/03 16:47:27 -07:00", "2002-09-03T16:47:27-07:00"),
        ("00:45 +14:00", "2026-01-01T00:45+14:00"),
        ("07:30 -03:30", "2025-12-31T07:30-03:30"),
    ],
)
def test_times(given, expected, berlin):
    assert instant(given, NOW) == datetime.fromisoformat(expected)


@pytest.mark.parametrize("given", ["soon", "24:00", "10:60", "02/30 10:00", "13/01 10:00", "10:00 +25:00"])
def test_a_bad_time_is_refused_by_name(given):
    with pytest.raises(drmaa.DeniedByDrmException, match=r"^code 17: deadlineTime: "):
        translate({"remoteCommand": "x", "deadlineTime": given}, "slurm", None, "me")


def test_limits_take_every_form(use):
    use("local")
    drmaa.Session.initialize()
    for value in (3723, 3723.0, "3723", b"3723", "1:02:03", b"62:03", timedelta(seconds=3723)):
        assert drmaa.JobTemplate(softRunDurationLimit=value).softRunDurationLimit == 3723
    for value in (-1, "1h", "1:2:3:4", 1.5, True):
        with pytest.raises(drmaa.InvalidAttributeValueException, match="hardWallclockTimeLimit"):
            drmaa.JobTemplate(hardWallclockTimeLimit=value)


def test_what_cannot_be_submitted_says_why(use, shell):
    use("local")
    drmaa.Session.initialize()
    deleted = shell("true")
    deleted.delete()
    for template, kind, cause in (
        (deleted, drmaa.InvalidArgumentException, "deleted"),
        ("sleep 1", drmaa.InvalidArgumentException, "expected a JobTemplate"),
        (shell("true", transferFiles="io"), drmaa.DeniedByDrmException, "transferFiles"),
        (shell("true", nativeSpecification="-l x=1"), drmaa.DeniedByDrmException, "-l x=1"),
        (shell("a\0b"), drmaa.DeniedByDrmException, "NUL"),
    ):
        with pytest.raises(kind, match=cause):
            drmaa.Session.runJob(template)


@pytest.mark.parametrize(
    ("backend", "attributes", "expected"),
    [
        ("pbs", {}, {"working_directory": WORKING_DIR, "output_path": f"x.o{JOB_ID}"}),
        ("pbs", {"nativeSpecification": "-joe -Nn"}, {"join_files": True, "job_name": "n"}),
        ("slurm", {"nativeSpecification": "-t24:00 -Dd"}, {"native_options": {"slurm": ["--time=24:00:00"]}}),
        ("sge", {"workingDirectory": "runs"}, {"working_directory": f"{HOME_DIR}/runs"}),
        ("slurm", {"hardWallclockTimeLimit": 90, "hardRunDurationLimit": 60}, {"time_limit": 60}),
        ("slurm", {"softWallclockTimeLimit": 90, "jobName": ""}, {"time_limit": None, "job_name": None}),
        ("slurm", {"email": ["a@example.org"]}, {"email": ["a@example.org"], "email_on_terminated": True}),
        ("slurm", {"email": ["a@example.org"], "blockEmail": True}, {"email": None}),
        ("slurm", {"jobName": "a/b", "errorPath": ":new/"}, {"error_path": f"new/a_b.e{JOB_ID}"}),
        ("sge", {"nativeSpecification": "-o a", "outputPath": ":b:c"}, {"output_path": "./b:c"}),
        (
            "sge",
            {"nativeSpecification": "-V -l 'a=b c' -r y -pe smp 2"},
            {"native_options": {"sge": ["-l", "a=b c", "-pe", "smp", "2"]}, "rerunnable": True},
        ),
        (
            "pbs",
            {"nativeSpecification": "-V -j oe -l select=1"},
            {"native_options": {"pbs": ["-l", "select=1"]}, "join_files": True},
        ),
        (
            "lsf",
            {"nativeSpecification": "-o out.%J"},
            {"native_options": None, "output_path": f"out.{JOB_ID}"},
        ),
        ("plugin", {"nativeSpecification": "-o x"}, {"native_options": {"plugin": ["-o", "x"]}}),
    ],
)
def test_fields(backend, attributes, expected):
    template = translate({"remoteCommand": "/bin/x", **attributes}, backend, None, "me")
    wanted = drmaa2py.JobTemplate(**expected)
    assert [getattr(template, name) for name in expected] == [getattr(wanted, name) for name in expected]


@pytest.mark.parametrize(
    "text", ["job_categories: 3", "job_categories: {a: {b: c}}", "job_categories {", "a: ,"]
)
def test_a_bad_configuration_of_slurm_drmaa_is_named(text, tmp_path, monkeypatch):
    (tmp_path / "site.conf").write_text(text)
    monkeypatch.setenv("SLURM_DRMAA_CONF", str(tmp_path / "site.conf"))
    with pytest.raises(drmaa.DeniedByDrmException, match=r"jobCategory: .*site\.conf: "):
        translate({"remoteCommand": "x"}, "slurm", None, "me")


@pytest.mark.parametrize(("backend", "path"), [("slurm", "%u.log"), ("sge", "$USER.log")])
def test_the_user_in_a_path_is_the_sessions(use, monkeypatch, backend, path):
    use("local")
    drmaa.Session.initialize()
    monkeypatch.setattr(drmaa2py.JobSession, "backend_name", backend)
    monkeypatch.setattr(drmaa2py.JobSession, "user_name", f"remote-{getpass.getuser()}")
    job_id = drmaa.Session.runJob(
        drmaa.JobTemplate(remoteCommand="true", outputPath=f":{path}", workingDirectory=os.getcwd())
    )
    assert drmaa.Session.wait(job_id, 60).hasExited
    assert os.path.exists(f"remote-{getpass.getuser()}.log")


def test_a_soft_limit_is_warned_of_once(caplog):
    warn_once.cache_clear()
    for _ in range(2):
        translate({"remoteCommand": "x", "softRunDurationLimit": 5}, "sge", None, "me")
    assert caplog.messages == [
        "softRunDurationLimit is only an estimate, and ends no job; hardRunDurationLimit does"
    ]
