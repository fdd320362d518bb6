"""Whole answers, ids and host lists."""

import pytest

from drmaa2py.backend import DrmCommunicationException, Handle, JobState, Target
from drmaa2py_backends.slurm.client import compress_hosts, expand_hosts
from tests.backends.transcripts import Record, load

from .support import TableHost, backend_on, cells, failing, queued, raised

ERRORS = load(__file__, "errors")
RUNNING = cells(next(record for record in load(__file__, "states") if record.truth == "Running."))[0]


@pytest.mark.parametrize("record", [*(r for r in ERRORS if r.argv[0] == "squeue"), Record([], 0)])
def test_a_failed_or_silent_query_never_means_that_a_job_is_absent(record):
    backend = failing("squeue", record)
    for error in (raised(backend.query, [Handle("5")]), raised(backend.find, "tag")):
        assert isinstance(error, DrmCommunicationException)
        assert record.stderr.strip() in str(error)


@pytest.mark.parametrize("stdout", ["", "ClusterName = lab\nMaxArraySize = 10", "NodeName=n1 Arch=x86"])
def test_half_an_answer_from_scontrol_is_an_outage(stdout):
    backend = failing("scontrol", Record([], 0, stdout))
    for error in (raised(backend.describe), raised(backend.machines, None), raised(backend.reservations)):
        assert type(error) is DrmCommunicationException


def test_banners_around_an_answer_do_no_harm():
    (report,) = queued(RUNNING, spoil=lambda text: f"CLUSTER: lab\n42 | users\n{text}12 jobs today\n")
    assert (report.job_id, report.state) == ("5", JobState.RUNNING)


def test_an_answer_cut_anywhere_within_a_row_is_an_outage():
    for kept in range(1000):
        whole = []

        def cut(text, kept=kept, whole=whole):
            whole.append(text[:kept].endswith("\n"))
            return text[:kept]

        try:
            queued(RUNNING, spoil=cut)
        except DrmCommunicationException:
            assert whole == [False]
        else:
            assert whole == [True]


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("12", Target(Handle("12"))),
        ("12_0", Target(Handle("12"), (0,))),
        ("12+1", Target(Handle("12+1"))),
        *((text, None) for text in ("", "12.4", "12_", "12_[1-2]", "--all", "1,2", "١٢", "12\n")),
    ],
)
def test_external_ids(text, target):
    assert backend_on(TableHost()).parse_id(text) == target


def test_thousands_of_machines_fit_one_argument():
    names = {*(f"node{number:04}" for number in range(5000) if number != 7), "gpu9", "gpu10", "a0", "login"}
    text = compress_hosts(names)
    assert len(text) < 100
    assert sorted(expand_hosts(text)) == sorted(names)
