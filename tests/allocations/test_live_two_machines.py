"""Steps on several machines, each with a runner that the scheduler's launcher has started."""

import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobTemplate
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Lab, Topic, sh
from drmaa2py.testing._topics import allocations
from drmaa2py.testing._topics.allocations import EXITS_0_ON_TERM, allocate, outcomes

from ..clusters import views
from ..clusters.pytest_support import obtain, skipping
from ..clusters.remote import SERVICE_VARIABLE, RemoteCluster, run_in_view
from .support import DEAF, PATIENCE, pid_of, process_state, with_own_machine_twice, with_second_machine

EXAMPLE = Path(__file__).parents[2] / "examples" / "allocation.py"
IN_VIEW = "import sys; from tests.clusters.remote import run_in_view as r; r(*sys.argv[1:3], sys.argv[3:])"


class OnTwoMachines(Topic):
    patience = PATIENCE
    #: Shell text that prints a word by which the scheduler's own machines differ.
    where: str

    def test_a_step_runs_and_is_ended_on_the_machine_that_it_names(self, lab):
        with allocate(lab, nodes=2) as allocation:
            first, second = allocation.machines
            assert (first.slots, second.slots) == (1, 1)
            here, there = (allocation.run(sh(self.where), each) for each in (first, second))
            killed = allocation.run(sh("kill -KILL $$"), second)
            ended = allocation.run(sh(EXITS_0_ON_TERM), second)
            lab.until(lambda: lab.has("begun"), "the step to begin")
            ended.terminate()
            assert outcomes(lab, here, there, killed, ended) == [
                *("DONE", "DONE", "FAILED SIGNALED", "FAILED CANCELLED")
            ]
        assert here.read_output() != there.read_output()
        assert (killed.get_info().terminating_signal, ended.read_output()) == ("SIGKILL", "saved\n")
        assert there.get_info().allocated_machines == [second]

    def test_the_first_failure_decides_and_no_copy_outlives_the_job(self, lab):
        script = f"""[ "$DRMAA2PY_NODE_RANK" = 0 ] || {{ {AT_GATE}; exit 7; }}
            trap 'exit 5' TERM; : > gate; {FOR_EVER}"""
        with allocate(lab, nodes=2) as allocation:
            failing = allocation.run(sh(script, nodes=2))
            assert (outcomes(lab, failing), failing.get_info().exit_status) == (["FAILED EXITED"], 7)
            step = allocation.run(sh(DEAF, nodes=2))
            pids = [pid_of(lab, rank) for rank in (0, 1)]
            allocation.job.terminate()
            assert outcomes(lab, step) == ["FAILED CANCELLED"]
            lab.until(lambda: not any(map(process_state, pids)), "both copies to end")

    @pytest.mark.slow
    def test_steps_on_every_machine_end_with_the_reason_of_their_allocation(self, lab):
        with allocate(lab, nodes=2, time_limit=15) as allocation:
            steps = [allocation.run(sh(EXITS_0_ON_TERM), each) for each in allocation.machines]
            assert outcomes(lab, *steps) == ["FAILED TIME_LIMIT"] * 2


class TestQrsh(OnTwoMachines):
    where = 'echo "$SGE_JOB_SPOOL_DIR"'
    test_ranks = (
        allocations.Allocations.test_allocations__a_step_runs_a_copy_on_each_machine_and_fails_with_any
    )

    @pytest.fixture
    def contact(self, cluster, monkeypatch, tmp_path):
        contact = cluster("sge").contact
        with_own_machine_twice(monkeypatch, tmp_path)
        monkeypatch.setattr(Lab, "machine_names", lambda *_: ["localhost", "LOCALHOST"])
        return contact

    def test_the_launcher_is_the_one_on_the_callers_path(self, lab, tmp_path):
        """The allocation's job inherits nothing. This `qrsh` is also what keeps the tests on loopback."""
        script = 'for pid in $(pgrep -x qrsh); do grep -m1 -o "$1/loopback.so" /proc/$pid/maps; done; :'
        with allocate(lab, nodes=2) as allocation:
            assert outcomes(lab, step := allocation.run(sh(script, tmp_path))) == ["DONE"]
        assert "loopback.so" in step.read_output()


@pytest.mark.slow
class TestTwoPbsDaemons(OnTwoMachines, allocations.Allocations):
    where = 'echo "$PBS_MOMPORT"'

    @pytest.fixture
    def contact(self, monkeypatch):
        gpus = [f"set node {name} resources_available.ngpus=2" for name in ("localhost", "node2")]
        return obtain(lambda: RemoteCluster.shared("pbs", machines=2, settings=gpus), monkeypatch).contact

    def test_the_example_runs(self, lab):
        printed = subprocess.check_output([sys.executable, EXAMPLE], text=True, timeout=PATIENCE)
        assert "with 2 slots each" in printed
        assert printed.endswith(f"the total is {sum(range(1001))}\n")

    def test_each_machine_shares_out_its_own_gpus(self, lab):
        script = f'echo "$CUDA_VISIBLE_DEVICES"; : > "begun.$1"; {AT_GATE}'
        with allocate(lab, slots=2, nodes=2, gpus=2) as allocation:
            one = allocation.run(sh(script, 1, gpus=1), allocation.machines[1])
            both = allocation.run(sh(script, 2, gpus=1, nodes=2))
            lab.until(lambda: lab.has("begun.1") and lab.has("begun.2"), "both steps to begin")
            lab.open_gate()
            assert outcomes(lab, one, both) == ["DONE", "DONE"]
        assert (one.read_output(), both.read_output()) == ("0\n", "0\n1\n")

    def test_a_native_select_gives_each_machine_its_own_slots(self, lab):
        options = {"pbs": ["-l", "select=1:ncpus=1+1:ncpus=3", "-l", "place=scatter"]}
        with lab.session.allocate(JobTemplate(native_options=options), PATIENCE) as allocation:
            assert [machine.slots for machine in allocation.machines] == [1, 3]
            assert outcomes(lab, step := allocation.run(sh(min_slots=3))) == ["DONE"]
        assert step.get_info().allocated_machines == allocation.machines[1:]


class TestLaunchers(Topic):
    patience = PATIENCE

    @pytest.fixture
    def contact(self, cluster):
        return cluster("sge").contact

    @pytest.fixture
    def with_launcher(self, lab, monkeypatch):
        """Gives a session whose jobs reach the machine `other` by that command."""

        def create(on_one):
            with_second_machine(monkeypatch, "other", on_one=on_one)
            return drmaa2.create_job_session("two", settings=drmaa2.Settings(grace_period=15))

        return create

    def test_without_one_several_machines_are_refused(self, with_launcher):
        with with_launcher("") as session:
            with pytest.raises(drmaa2.UnsupportedAttributeException, match=r"nodes: .* no launcher"):
                session.allocate(JobTemplate(nodes=2))
            assert session.get_jobs() == []

    def test_a_machine_that_cannot_be_reached_fails_the_request(self, with_launcher):
        why = r"not granted: .* on other .* not be started"
        with with_launcher("false") as session, pytest.raises(drmaa2.InvalidStateException, match=why):
            session.allocate(JobTemplate(nodes=2), PATIENCE)

    def test_a_machine_without_bash_runs_and_ends_steps(self, lab, with_launcher):
        def without_bash(script):
            return sh(f"export PATH=/usr/bin:/bin; {script}", clean_environment=True)

        scripts = ['cat "/proc/$PPID/comm"', "kill -INT $$", "exit 3", EXITS_0_ON_TERM]
        with (
            with_launcher("env -i PATH=/nowhere /bin/sh -c") as session,
            session.allocate(JobTemplate(nodes=2), PATIENCE) as allocation,
        ):
            steps = [allocation.run(without_bash(script), "other") for script in scripts]
            lab.until(lambda: lab.has("begun"), "the last step to begin")
        assert outcomes(lab, *steps) == ["DONE", "FAILED SIGNALED", "FAILED EXITED", "FAILED CANCELLED"]
        assert (steps[0].read_output(), steps[3].read_output()) == ("sh\n", "saved\n")

    @pytest.mark.slow
    @pytest.mark.parametrize("view", views.CACHING)
    def test_a_machine_that_caches_the_job_folder_takes_requests_at_once(self, lab, with_launcher, view):
        """Its caches last a minute, so the limit on each wait is the assertion. It ends with the heartbeat."""
        top = lab.folder.parent
        with skipping():
            run_in_view(view, top, ["true"])
        variables = f"PYTHONPATH={views.REPOSITORY} {SERVICE_VARIABLE}={lab.environment[SERVICE_VARIABLE]}"
        launcher = f"env {variables} {sys.executable} -c '{IN_VIEW}' {view} {top} /bin/sh -c"
        with (
            with_launcher(launcher) as session,
            session.allocate(JobTemplate(nodes=2), PATIENCE) as allocation,
        ):
            for n in range(4):
                step = allocation.run(sh("echo $1; stat -f -c %T .", n), "other")
                assert step.wait_terminated(25).job_state.name == "DONE"
                assert step.read_output().startswith(f"{n}\nfuse")
            (step := allocation.run(sh(FOR_EVER), "other")).wait_started(25)
            step.terminate()
            assert step.wait_terminated(25).termination_reason.name == "CANCELLED"
