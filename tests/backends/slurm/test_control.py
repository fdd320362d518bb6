"""Control calls on recorded and failing commands. tests/script has them on real clusters."""

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidStateException,
    OutcomeUnknown,
    Result,
    Target,
)
from tests.backends.transcripts import Record, load, pick

from .support import TableHost, backend_on, failing, raised

ERRORS = load(__file__, "errors")
JOB = [Target(Handle("5"))]
ARRAY = [Target(Handle("5", indices=range(1, 7)))]


def with_scancel(record):
    return backend_on(TableHost(Record(["scancel"], record.status, record.stdout, record.stderr)))


@pytest.mark.parametrize(
    ("truth", "kind"),
    [
        ("Holds another user's job", DeniedByDrmsException),
        ("release an administrator's hold", DeniedByDrmsException),
        ("Suspends a pending job", InvalidStateException),
        ("Resumes a job that is not suspended", InvalidStateException),
        ("hold on a job that has finished", InvalidStateException),
        ("suspend on a job that has finished", InvalidStateException),
        ("Requeues a --no-requeue job", InvalidStateException),
        ("the second does not exist", InvalidStateException),
        ("only tasks 1 and 4 run", InvalidStateException),
        ("(Run as root.) No such job", OutcomeUnknown),
    ],
)
def test_recorded_refusals_of_scontrol(truth, kind):
    backend = failing("scontrol", pick(ERRORS, truth, "scontrol"))
    assert type(raised(backend.control, Action.HOLD, JOB)) is kind


def test_a_job_that_has_ended_can_be_cancelled_but_not_suspended():
    backend = with_scancel(pick(ERRORS, "Job 1 had finished"))
    backend.control(Action.TERMINATE, JOB)
    with pytest.raises(InvalidStateException):
        backend.control(Action.SUSPEND, JOB)


@pytest.mark.parametrize("name", [None, "job"])
@pytest.mark.parametrize(
    ("record", "kind"),
    [
        (pick(ERRORS, "Cancels another user's job"), DeniedByDrmsException),
        (pick(ERRORS, "The controller is down", "scancel"), DrmCommunicationException),
        (Record([], 1), OutcomeUnknown),
    ],
)
def test_scancel_is_judged_by_its_words(record, kind, name):
    with pytest.raises(kind):
        with_scancel(record).control(Action.TERMINATE, [Target(Handle("5", name=name))])


class SlowSignals(TableHost):
    """Its scancel stops `reach` tasks before it is cut short."""

    def __init__(self, reach):
        running = [{"JobArrayID": f"5_{n}", "State": "RUNNING"} for n in range(1, 6)]
        super().__init__(rows=[*running, {"JobArrayID": "5_[6]", "State": "PENDING"}])
        self.reach = reach

    def run(self, argv, **options):
        if argv[0] != "scancel":
            return super().run(argv, **options)
        running = [row for row in self.rows if row["State"] == "RUNNING"]
        for row in running[: self.reach]:
            row["State"] = "STOPPED"
        if len(running) > self.reach:
            raise OutcomeUnknown("scancel gave no answer")
        return Result(argv, 0)


def test_suspending_a_wide_array_goes_on_for_as_long_as_it_gets_further():
    backend_on(host := SlowSignals(reach=1)).control(Action.SUSPEND, ARRAY)
    assert {row["State"] for row in host.rows} == {"STOPPED", "PENDING"}
    with pytest.raises(OutcomeUnknown):
        backend_on(SlowSignals(reach=0)).control(Action.SUSPEND, ARRAY)
