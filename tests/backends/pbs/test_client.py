"""Each of PBS's messages is sorted into its kind."""

import pytest

import drmaa2py.backend as kinds
from drmaa2py_backends.pbs.client import GONE, refusal

from ..transcripts import load, pick
from .support import SITES, STATES, backend, id_in, says

check = backend().client.check
ERRORS = [*load(__file__, "errors"), *(record for record in STATES if record.status)]
INVALID, DENIED = kinds.InvalidArgumentException, kinds.DeniedByDrmsException
KINDS = {
    "No such queue": INVALID,
    "queue is disabled": DENIED,
    "admits only another user": DENIED,
    "Walltime above the queue limit": INVALID,
    "Unknown resource": INVALID,
    "Malformed walltime": INVALID,
    "Fractional size": INVALID,
    "select mixed with": INVALID,
    "Priority out of range": INVALID,
    "run as another user": DENIED,
    "Submitted by root": DENIED,
    "per-user limit": kinds.UserCapReached,
    "server-wide limit": kinds.CapReached,
    "The server is stopped": kinds.DrmCommunicationException,
    "configuration file does not exist": DENIED,
    "already finished": kinds.InvalidStateException,
    "tries to suspend a held job": kinds.InvalidStateException,
    "Another ordinary user": DENIED,
    "submitted with -r n": kinds.UnsupportedOperationException,
    "No such job ever existed": kinds.InvalidStateException,
    "Ids are unknown, running, finished": kinds.InvalidStateException,
    "Malformed id": INVALID,
    "One-element array": INVALID,
    "than max_array_size": INVALID,
    "hold one queued subjob": kinds.UnsupportedOperationException,
    "default_qsub_arguments": INVALID,
    "quote": INVALID,
    "routing queue": INVALID,
    "hook refuses": DENIED,
    "group that the user is not in": DENIED,
    "only a manager may make": DENIED,
    "place with a job-wide": INVALID,
    "longest walltime with no": INVALID,
    "shortest walltime above": INVALID,
    "names a resource twice": INVALID,
}


@pytest.mark.parametrize("record", ERRORS, ids=lambda record: f"{record.argv[0]}: {record.truth[:40]}")
def test_kind_and_words(record):
    (kind,) = [kind for truth, kind in KINDS.items() if truth in record.truth]
    with pytest.raises(kind) as raised:
        if record.argv[0] in ("qsub", "pbs_rsub"):
            raise refusal(record)
        check(record)
    assert type(raised.value) is kind
    assert record.stderr.splitlines()[0].strip() in str(raised.value)
    assert raised.value.command == record.argv


def test_an_unforeseen_failure_leaves_the_outcome_open():
    assert type(refusal(says("qsub", stderr="qsub: End of File", status=1))) is kinds.OutcomeUnknown
    for silent in (says("qstat", status=139), says("pbs_rstat", stderr="pbs_rstat: End of File")):
        with pytest.raises(kinds.OutcomeUnknown):
            check(silent, *GONE)


@pytest.mark.parametrize("silent", [says("qstat -x", status=139), says("qstat -x")])
def test_a_failed_or_silent_question_is_an_outage(silent):
    with pytest.raises(kinds.DrmCommunicationException):
        backend(silent).query([kinds.Handle("7.pbshost")])


def test_silence_about_another_users_hidden_job_is_absence():
    hidden, site = pick(SITES, "another user's, and hidden"), pick(SITES, "only their own")
    handle = kinds.Handle(id_in(hidden))
    assert backend(hidden, says("qselect"), described=site).query([handle]) == []
    with pytest.raises(kinds.DrmCommunicationException):
        backend(hidden, says("qselect", handle.job_id), described=site).query([handle])


def test_harmless_complaints_hide_no_other():
    gone = pick(ERRORS, "Ids are unknown, running, finished")
    check(says("qdel", stderr=f"Maintenance on 3 May\n{gone.stderr}", status=gone.status), *GONE)
    mixed = says(
        "qdel", stderr=pick(ERRORS, "Another ordinary user").stderr + gone.stderr, status=gone.status
    )
    with pytest.raises(DENIED):
        check(mixed, *GONE)
