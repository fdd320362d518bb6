"""Building sbatch's command, and reading its answer."""

from datetime import datetime, timezone

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    OutcomeUnknown,
    Target,
    TryLaterException,
    UserCapReached,
)
from tests.backends.transcripts import Record, load, pick

from .support import TableHost, backend_on, failing, raised, request, sbatch_argv

ERRORS = load(__file__, "errors")
JOB = [Target(Handle("5"))]
TAG = "d2p" + "0" * 18 + ".0.0"


def added(template=None, **fields):
    """The options beyond those of a plain job."""
    plain = sbatch_argv(request(tag=TAG))
    return [word for word in sbatch_argv(request("true", template, tag=TAG, **fields)) if word not in plain]


def answering(stdout, status=0):
    host = TableHost(Record(["sbatch"], status, stdout), Record(["scancel"], 0))
    backend = backend_on(host)
    backend.describe()
    return backend, host


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ({"min_phys_memory": 0, "gpus": 0, "priority": 0, "exclusive": False}, []),
        ({"email_on_started": True, "email": ["a@b"]}, ["--mail-type=BEGIN", "--mail-user=a@b"]),
        ({"min_slots": 8, "tasks_per_node": 2}, ["--nodes=1", "--ntasks-per-node=2", "--cpus-per-task=4"]),
        ({"gpu_type": "a100"}, ["--gres=gpu:a100:1"]),
        ({"start_time": datetime.fromtimestamp(2e9 + 0.1, timezone.utc)}, ["--begin=uts2000000001"]),
        ({"start_time": datetime.fromtimestamp(5, timezone.utc)}, ["--begin=uts1000000"]),
    ],
)
def test_edge_values(template, expected):
    assert added(template) == expected


def test_prerequisites_are_jobs_arrays_or_single_tasks():
    array = Handle("7", indices=range(1, 4))
    targets = {
        "after_success": [Target(array), Target(Handle("8"))],
        "after_any": [Target(array, (2,))],
    }
    assert added(**targets)[0] == "--dependency=afterok:7:8,afterany:7_2"


@pytest.mark.parametrize(
    "template", [{"features": ["a|b"]}, {"gpu_type": "a,mps"}, {"excluded_machines": ["/etc/hosts"]}]
)
def test_a_name_is_never_read_as_an_expression_or_a_file(template):
    with pytest.raises(InvalidArgumentException, match=f"^{next(iter(template))}: "):
        added(template)


@pytest.mark.parametrize(
    ("template", "native", "expected"),
    [
        ({"gpus": 1}, ["--gres", "scratch:10"], ["--gres=gpu:1,scratch:10"]),
        (
            {"gpus": 1},
            ["--gres=scratch:1", "--gres=gpu:v100:2"],
            ["--gres=scratch:1", "--gres=gpu:v100:2"],
        ),
        ({"gpus": 1}, ["-G4"], ["--gpus=4"]),
        ({"gpus": 1}, ["--gres-flags=x"], ["--gres=gpu:1", "--gres-flags=x"]),
        ({"excluded_machines": ["a"]}, ["-x", "b"], ["--exclude=a,b"]),
        ({"exclusive": True}, ["-sO"], ["--oversubscribe", "--overcommit"]),
        ({"nodes": 2, "min_slots": 8}, ["--ntasks-per-node=4"], ["--nodes=2", "--ntasks-per-node=4"]),
        ({"queue_name": "a"}, ["--part", "b", "-q", "high"], ["--partition=b", "--qos=high"]),
        ({}, ["--wckey", "-x", "-koff", "--extra", "a"], ["--wckey=-x", "--no-kill=off", "--extra=a"]),
        ({}, ["--export=ALL", "--wait-all-nodes=1"], ["--wait-all-nodes=1"]),
        ({}, ["--site-flag", "--site-value", "x y"], ["--site-flag", "--site-value=x y"]),
    ],
)
def test_native_options(template, native, expected):
    assert added(template, native_options=native) == expected


def test_a_native_dependency_adds_to_ours():
    words = added(after_any=[Target(Handle("8"))], native_options=["-d", "singleton"])
    assert [word for word in words if "--dependency" in word] == ["--dependency=afterany:8,singleton"]


@pytest.mark.parametrize(
    "native",
    [
        *("--wait", "-W", "-vW", "--arr=1-3", "-a1-3", "-o x", "--chdir /", "--wrap=id", "--test-only"),
        *("--export=NONE", "-M other", "--requeue", "-Q", "-H", "other.sh", "--exclusive other.sh"),
        *("-n1 : -n2", "--external", "--", "-", "--mail=END", "--time", "--workdir=/"),
    ],
)
def test_native_options_that_break_a_promise(native):
    with pytest.raises(InvalidArgumentException, match=r"^native_options: "):
        added(native_options=native.split())


@pytest.mark.parametrize(
    "stdout",
    [
        "123\n",
        "123",
        "123;lab\n",
        "Submitted batch job 123\n",
        "Welcome: 42 jobs in 2026\n123\r\nYou have 7 hours left\n",
        "123\nSubmitted batch job 123\n",
    ],
)
def test_the_id_among_a_wrappers_words(stdout):
    assert answering(stdout)[0].submit(request()) == Handle("123")


@pytest.mark.parametrize(
    ("stdout", "status"), [("", 0), ("ok 5\n", 0), ("2026\n123\n", 0), ("123\n", 1), ("", 255)]
)
def test_an_unclear_answer_is_an_unknown_outcome(stdout, status):
    with pytest.raises(OutcomeUnknown):
        answering(stdout, status)[0].submit(request())


@pytest.mark.parametrize("stdout", ["123;far\n", "Submitted batch job 123 on cluster far\n"])
def test_later_calls_reach_the_cluster_that_took_the_job(stdout):
    backend, host = answering(stdout)
    handle = backend.submit(request())
    host.calls.clear()
    host.rows = [{"JobArrayID": "123", "State": "PENDING", "Comment": TAG}]
    assert [report.cluster for report in backend.query([handle])] == ["far"]
    backend.history([Target(handle)])
    backend.control(Action.TERMINATE, [Target(handle)])
    assert [argv[:2] for argv in host.calls] == [
        [name, "--clusters=far"] for name in ("squeue", "sacct", "scancel")
    ]
    assert handle in backend.find(TAG)


def test_outside_a_job_the_users_own_slurm_defaults_are_inherited():
    backend = backend_on(TableHost())
    assert backend.inheritable({"SLURM_ACCOUNT": "a", "SLURM_ARRAY_TASK_ID": "1"}) == {"SLURM_ACCOUNT": "a"}
    inside = {"SLURM_JOB_ID": "77", "SLURM_NTASKS": "2", "SLURM_CONF": "c", "TMPDIR": "/scratch/77"}
    assert backend.inheritable(inside) == {"SLURM_CONF": "c"}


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
        ("already has the three jobs allowed", UserCapReached),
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


def test_options_that_sbatch_finds_at_odds_are_bad_input():
    """The message is from the source of 26.05."""
    said = (
        "sbatch: fatal: You can not have --tres-per-task=cpu= and --cpus-per-task please use one or the other"
    )
    assert (
        type(raised(failing("sbatch", Record([], 1, "", said)).submit, request())) is InvalidArgumentException
    )
