"""The conformance suite on each backend that can run here."""

import pytest

from drmaa2py.testing import Conformance

from .support import PATIENCE, only, run_command, table

# A reservation would take slots from the other tests of a shared cluster.
WithoutReservations = only(lambda name: not name.startswith("reservations__"))

# Slurm makes a requeued job wait for two minutes.
WithoutWaits = only(lambda name: not name.startswith(("reservations__", "retries__")))

# Accounting, the array cap and the controller's memory are all that set the two Slurm flavours apart.
WhereBareSlurmDiffers = only(
    lambda name: name.startswith(
        (
            *("outcomes__", "control__terminate", "limits__a_job_past", "jobs__info", "sessions__outlive"),
            *("arrays__each_task", "dependencies__on_jobs_that_ended", "dependencies__hold"),
            "monitoring__controls",
        )
    )
)


# The connection is the same for every scheduler. Its commands, their times and how variables reach them, are not.
WhereSchedulersDifferOverSsh = only(
    lambda name: name.startswith(
        (
            *("outcomes__a_signal", "control__terminate_cancels", "environment__is_inherited"),
            *("text__arrives", "monitoring__lists_queues", "dependencies__of_arrays"),
            *("jobs__info_describes", "limits__a_job_does_not_run_before"),
        )
    )
)


WhereTransferMeetsSsh = only(
    lambda name: (
        name.startswith(("staging__", "streams__named", "streams__tail_follows", "retries__exit_75"))
        or getattr(WhereSchedulersDifferOverSsh, f"test_{name}")
    )
)


class TestLocal(Conformance):
    patience = PATIENCE

    @pytest.fixture
    def contact(self):
        return "local?slots=8"


@pytest.mark.slow
class TestSlurm(WithoutWaits):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("slurm").contact


class TestStrictSlurm(WithoutWaits):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("slurm-strict").contact


@pytest.mark.slow
class TestRetriesOnStrictSlurm(only(lambda name: name.startswith("retries__"))):
    patience = 300

    @pytest.fixture
    def contact(self, cluster):
        return cluster("slurm-strict").contact


@pytest.mark.slow
class TestCurrentSlurm(WithoutWaits):
    @pytest.fixture(params=["slurm-current", "slurm-current-strict"])
    def contact(self, cluster, request):
        return cluster(request.param).contact


class TestBareSlurm(WhereBareSlurmDiffers):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("slurm-bare").contact


class TestGridEngine(WithoutReservations):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("sge").contact


@pytest.mark.slow
class TestPbs(WithoutReservations):
    @pytest.fixture(params=["pbs", "pbs-bare"])
    def contact(self, cluster, request):
        return cluster(request.param).contact


@pytest.mark.slow
class TestLsf(WithoutReservations):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("lsf").contact


@pytest.mark.slow
class TestHTCondor(WithoutReservations):
    @pytest.fixture
    def contact(self, cluster):
        return cluster("htcondor").contact


class TestUnsharedHTCondor(WithoutReservations):
    @pytest.fixture
    def contact(self, cluster):
        pool = cluster("htcondor-unshared")
        self.scratch = pool.folder / "meeting"
        return pool.contact


@pytest.mark.slow
class TestHTCondorOverSsh(WhereTransferMeetsSsh):
    @pytest.fixture(params=["htcondor", "htcondor-unshared"])
    def contact(self, cluster, sshd, request):
        sshd(request.param)
        if request.param == "htcondor-unshared":
            self.scratch = cluster(request.param).folder / "meeting"
        return "htcondor+ssh://login"


class TestSlurmOverSsh(WithoutWaits):
    @pytest.fixture
    def contact(self, sshd):
        sshd("slurm").confine_mpirun()
        return "slurm+ssh://login"


class TestGridEngineOverSsh(WhereSchedulersDifferOverSsh):
    @pytest.fixture
    def contact(self, sshd):
        sshd("sge").confine_mpirun()
        return "sge+ssh://login"


@pytest.mark.parametrize("flavour", ["slurm", "sge"])
def test_reservations_work_for_a_user_with_the_right(private_cluster, flavour):
    cluster = private_cluster(flavour)
    if not cluster.user_is_admin:
        refused = run_command(cluster.contact, "-k", "reservations__last_across")
        ((row, result),) = table(refused).items()
        assert (result, refused.returncode) == ("skipped", 0)
        assert "no right to reserve" in row
        cluster.grant_reservations(cluster.user, True)
    done = run_command(cluster.contact, "-k", "reservations__ and not undeclared")
    assert set(table(done).values()) == {"works"}, done.stdout
