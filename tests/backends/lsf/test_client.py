"""Dialects, variables, ids and times."""

import pytest

from drmaa2py.backend import DrmCommunicationException, Handle, OutcomeUnknown, Target
from drmaa2py_backends.lsf.client import Dialect, parse_dialect, parse_past

from .support import NOW, sample, utc, volclava


def test_lsid():
    assert parse_dialect(sample("lsid.txt")) == Dialect("LSF", "10.1.0.15", "test-cluster")


def test_a_hung_question_leaves_no_outcome_open(monkeypatch):
    def hang(*_, **__):
        raise OutcomeUnknown("lsid gave no answer")

    backend = volclava()
    monkeypatch.setattr(backend.host, "run", hang)
    with pytest.raises(DrmCommunicationException, match="lsid gave no answer") as caught:
        backend.describe()
    assert not isinstance(caught.value, OutcomeUnknown)


def test_a_job_inherits_nothing_of_a_parent_job():
    ours = {"PATH": "/bin", "LSF_ENVDIR": "/lsf", "LSB_JOB_REPORT_MAIL": "N"}
    parent = dict.fromkeys(
        ["LSB_JOBID", "LSB_JOBINDEX_END", "LSB_HOSTS", "LSB_DJOB_NUMPROC", "LS_JOBPID"], "1"
    )
    assert volclava().inheritable(ours | parent | {"__LSF_JOB_TMPDIR__": "/t", "TMPDIR": "/t"}) == ours


def test_ids_from_outside():
    backend = volclava()
    assert backend.parse_id(backend.task_id("12", 3)) == Target(Handle("12"), (3,))
    assert [backend.parse_id(text) for text in ("0", "12[0]", "12.3", "١٢", "12\n")] == [None] * 5


@pytest.mark.parametrize(
    ("text", "now", "expected"),
    [
        ("Dec 31 23:59:58", utc(2027, 1, 1, 0, 0, 5), utc(2026, 12, 31, 23, 59, 58)),
        ("Jan  1 00:00:03", utc(2026, 12, 31, 23, 59, 58), utc(2027, 1, 1, 0, 0, 3)),  # the clocks differ
        ("Feb 29 10:00", utc(2029, 1, 5), utc(2028, 2, 29, 10)),
        ("Jan  7 09:59 L", NOW, utc(2026, 1, 7, 9, 59)),
        ("Feb 21 00:02 2019", NOW, utc(2019, 2, 21, 0, 2)),
        ("Apr 12 18:20:55 2026", NOW, utc(2026, 4, 12, 18, 20, 55)),
        ("Feb 30 10:00", NOW, None),
        ("soon", NOW, None),
    ],
)
def test_times_get_the_right_year(text, now, expected):
    assert parse_past(text, now) == expected
