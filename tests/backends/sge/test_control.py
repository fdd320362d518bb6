"""What the answers of qhold, qmod and qdel mean."""

import contextlib

import pytest

from drmaa2py.backend import DeniedByDrmsException, DrmCommunicationException, InvalidStateException
from drmaa2py_backends.sge import control

from .support import recorded, said


@pytest.mark.parametrize(
    ("name", "truth", "command", "kind"),
    [
        ("control", "Suspending a pending job", "qmod", InvalidStateException),
        ("control", "Resuming a job that is running", "qmod", InvalidStateException),
        ("control", "already suspended", "qmod", InvalidStateException),
        ("control", "already ended", "qhold", InvalidStateException),
        ("control", "already ended", "qmod", InvalidStateException),
        ("control", "already ended", "qdel", None),
        ("control", "Two of the three ids", "qdel", None),
        ("array", "no task 2", "qdel", None),
        *(("control", "Another user", c, DeniedByDrmsException) for c in ("qhold", "qmod", "qdel")),
        *(("outage", "qmaster is down", c, DrmCommunicationException) for c in ("qhold", "qmod", "qdel")),
    ],
)
def test_control_answers(name, truth, command, kind):
    with pytest.raises(kind) if kind else contextlib.nullcontext():
        assert control.check(recorded(name, truth, command), terminating=command == "qdel") is None


def test_a_throttled_command_did_nothing():
    answer = said('denied: job "7" does not exist\nrequest limit "qdel:del:job:*:*=5" exceeded\n', 1)
    with pytest.raises(DrmCommunicationException) as caught:
        control.check(answer, terminating=True)
    assert type(caught.value) is DrmCommunicationException
