"""What each of Slurm's failures becomes."""

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    Target,
    TryLaterException,
)
from tests.backends.transcripts import Record, ReplayHost, load, pick

from .support import backend_on, request

ERRORS = load(__file__, "errors")
JOB = [Target(Handle("5"))]


def failing(command, record):
    return backend_on(ReplayHost(Record([command], record.status, record.stdout, record.stderr)))


def raised(call, *arguments):
    with pytest.raises(Drmaa2Exception) as caught:
        call(*arguments)
    return caught.value


@pytest.mark.parametrize(
    ("truth", "kind"),
    [
        *(
            (truth, InvalidArgumentException)
            for truth in (
                *("No such partition", "No node has that much memory", "No such node", "Two nodes are named"),
                *(
                    "No such feature",
                    "No such resource",
                    "has no GPU",
                    "No such reservation",
                    "No such licence",
                ),
                *(
                    "A malformed limit",
                    "An unknown option",
                    "A range of tasks",
                    "Two exclusive memory options",
                ),
                *(
                    "Accounts are enforced",
                    "QOS is enforced",
                    "Partition limits are enforced",
                    "The top index",
                ),
            )
        ),
        ("A negative nice value", DeniedByDrmsException),
        ("admits another group only", DeniedByDrmsException),
        ("not admitted to r1", DeniedByDrmsException),
        ("already has the three jobs allowed", TryLaterException),
        ("The partition is DRAIN", TryLaterException),
        ("The controller is down", DrmCommunicationException),
        ("The controller is frozen", OutcomeUnknown),
    ],
)
def test_recorded_refusals_of_sbatch(truth, kind):
    record = pick(ERRORS, truth, "sbatch")
    error = raised(failing("sbatch", record).submit, request())
    assert type(error) is kind
    assert (error.command[0], error.output) == ("sbatch", record.stderr.strip())


@pytest.mark.parametrize(
    ("stderr", "kind"),
    [
        (pick(ERRORS, "exceed MaxJobCount").stderr, TryLaterException),
        (pick(ERRORS, "authentication daemon").stderr, DrmCommunicationException),
        ("Slurm job queue full, sleeping and retrying", TryLaterException),
        ("Rate limit exceeded, please retry later", TryLaterException),
        ("Slurm backup controller in standby mode", DrmCommunicationException),
        ("Unable to contact slurm controller (send failure)", OutcomeUnknown),
        ("Unable to contact slurm controller (receive failure)", OutcomeUnknown),
        ("Zero Bytes were transmitted or received", OutcomeUnknown),
        (
            "QOSMinGRES\nsbatch: error: Job violates accounting/QOS policy (job submit limit)",
            DeniedByDrmsException,
        ),
        ("Batch job submission failed: MaxJobCount limit reached", TryLaterException),
        ("Batch job submission failed: System submissions disabled", TryLaterException),
        ("Batch job submission failed: Invalid time-min specification", InvalidArgumentException),
        ("Batch job submission failed: Message receive failure", OutcomeUnknown),
        ("Batch job submission failed: Requested operation is presently disabled", OutcomeUnknown),
        ("Batch job submission failed: Unspecified error", OutcomeUnknown),
        ("Batch job submission failed: Job dependency problem", InvalidArgumentException),
        ("Something new about an option", InvalidArgumentException),
    ],
)
def test_other_refusals_of_sbatch(stderr, kind):
    backend = failing("sbatch", Record([], 1, "", f"sbatch: error: {stderr}\n"))
    assert type(raised(backend.submit, request())) is kind


def test_a_prerequisite_that_was_just_purged_is_worth_another_try():
    refusal = Record([], 1, "", "sbatch: error: Batch job submission failed: Job dependency problem\n")
    assert type(raised(failing("sbatch", refusal).submit, request(after_success=JOB))) is TryLaterException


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


def test_options_that_sbatch_finds_at_odds_are_bad_input():
    """The message is from the source of 26.05."""
    said = (
        "sbatch: fatal: You can not have --tres-per-task=cpu= and --cpus-per-task please use one or the other"
    )
    assert (
        type(raised(failing("sbatch", Record([], 1, "", said)).submit, request())) is InvalidArgumentException
    )
