"""bkill, bstop and bresume."""

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    Target,
)

from .support import answer, calls, ibm, recorded, volclava


@pytest.mark.parametrize("action", Action)
def test_nothing_that_means_every_job_reaches_a_command(action):
    backend = volclava()
    backend.control(action, [])
    backend.control(action, [Target(Handle("5"), ())])
    for target in [
        *(Target(Handle(text)) for text in ("0", "00", "", "-u", "1 0")),
        Target(Handle("5"), (0,)),
    ]:
        with pytest.raises(InvalidArgumentException):
            backend.control(action, [Target(Handle("4")), target])
    assert backend.history([]) == []
    assert backend.host.calls == []


@pytest.mark.parametrize(
    "truth", ["Kill.", "job has ended.", "No such job", "between two unknown", "Every element"]
)
def test_to_terminate_what_has_ended_is_no_error(truth):
    backend = volclava(recorded("control", truth, "bkill"))
    backend.control(Action.TERMINATE, [Target(Handle("1")), Target(Handle("3"), (7, 1, 2, 3))])
    assert calls(backend, "bkill") == [["1", "3[1-3]", "3[7]"]]


def test_volclava_kills_an_array_task_by_task():
    for site, words in ((volclava, ["3[1-4]", "1"]), (ibm, ["3", "1"])):
        backend = site(recorded("control", "Kill."))
        backend.control(Action.TERMINATE, [Target(Handle("3", indices=range(1, 5))), Target(Handle("1"))])
        assert calls(backend, "bkill") == [words]


def test_an_operation_in_progress_is_accepted():
    backend = volclava(recorded("control", "Release the array"))
    backend.control(Action.RELEASE, [Target(Handle("3"))])
    assert calls(backend, "bresume") == [["3"]]


@pytest.mark.parametrize(
    ("action", "record", "kind"),
    [
        (Action.TERMINATE, recorded("control", "belongs to", "bkill"), DeniedByDrmsException),
        (Action.TERMINATE, recorded("control", "Not a job id"), InvalidArgumentException),
        (Action.TERMINATE, recorded("outages", "LIM is up", "bkill"), DrmCommunicationException),
        (Action.TERMINATE, recorded("outages", "LIM are down", "bkill"), DrmCommunicationException),
        (Action.TERMINATE, answer("bkill", status=255), OutcomeUnknown),
        (Action.SUSPEND, recorded("control", "has ended", "bstop"), InvalidStateException),
        (Action.RESUME, recorded("control", "No such job", "bresume"), InvalidStateException),
        (
            Action.RESUME,
            answer("bresume", "", "Job <1> : Job has not started yet\n", 255),
            InvalidStateException,
        ),
    ],
)
def test_failed_control_calls_are_sorted(action, record, kind):
    with pytest.raises(kind) as caught:
        volclava(record).control(action, [Target(Handle("1"))])
    assert type(caught.value) is kind


def test_a_hold_that_came_too_late_is_undone():
    stop, resume = recorded("control", "Suspend a running"), recorded("control", "Resume.")
    backend = volclava(stop, resume, recorded("live", "Suspended by its owner"))
    with pytest.raises(InvalidStateException, match="job 1 started before it could be held"):
        backend.control(Action.HOLD, [Target(Handle("1"))])
    assert calls(backend, "bresume") == [["1"]]
    backend = volclava(stop, recorded("live", "Held, never started"))
    backend.control(Action.HOLD, [Target(Handle("1"))])
    assert calls(backend, "bresume") == []
