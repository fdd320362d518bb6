"""Steps on schedulers that have none, beyond what the conformance suite asks of every backend."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

import drmaa2py as drmaa2
from drmaa2py import JobTemplate
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Topic, from_now, outcome, sh, state
from drmaa2py.testing._topics.allocations import EXITS_0_ON_TERM, allocate, outcomes
from drmaa2py.testing._topics.warning import SOON, counting, warnings

from .support import DEAF, PATIENCE, pid_of, process_state

SLOT_VARIABLES = {"sge": "NSLOTS", "pbs": "NCPUS", "lsf": "DRMAA2PY_SLOTS"}  # volclava sets none
DELETE = {"sge": "qdel", "pbs": "qdel", "lsf": "bkill"}
LIST_STEPS = """
import drmaa2py as drmaa2
for step in drmaa2.open_job_session("conformance").get_jobs()[0].get_steps():
    print(step.job_id, step.job_name, step.job_state.name, step.exit_status, step.slots)
"""


class TestOneMachine(Topic):
    patience = PATIENCE

    @pytest.fixture(params=["sge", *(pytest.param(name, marks=pytest.mark.slow) for name in ("pbs", "lsf"))])
    def contact(self, cluster, request):
        return cluster(request.param).contact

    def test_a_step_has_the_callers_variables_of_that_moment_and_they_leave_the_disk(self, lab, monkeypatch):
        monkeypatch.setenv("EARLY", "secret-early")
        script = f'echo "${{EARLY-unset}} ${{LATE#secret-}} $DRMAA2PY_SLOTS ${SLOT_VARIABLES[lab.contact]}"'
        with allocate(lab, slots=3) as allocation:
            monkeypatch.delenv("EARLY")
            monkeypatch.setenv("LATE", "secret-it's\n$late")
            step = allocation.run(sh(f"{script}; : > begun; {AT_GATE}", min_slots=2))
            lab.until(lambda: lab.has("begun"), "the step to begin")
            state_dir = os.environ["DRMAA2PY_STATE_DIR"]
            search = ["grep", "-rqs", "secret-", state_dir, "--exclude=*.sh"]
            lab.until(lambda: subprocess.call(search) == 1, "the variables to leave the disk")
            scripts = b"".join(path.read_bytes() for path in Path(state_dir).rglob("*.sh"))
            assert b"secret-early" not in scripts
            assert b"$late" not in scripts
            [folder] = Path(state_dir).rglob("*.requests")
            assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, folder.parent)} == {0o700}
            lab.open_gate()
            assert outcomes(lab, step) == ["DONE"]
        assert step.read_output() == "unset it's\n$late 2 2\n"

    def test_a_step_signals_only_its_own_processes_and_leaves_none(self, lab):
        with allocate(lab, slots=2) as allocation:
            bystander = allocation.run(sh(f": > begun; {AT_GATE}"))
            lab.until(lambda: lab.has("begun"), "the step to begin")
            steps = [
                allocation.run(sh("kill -KILL 0")),
                allocation.run(sh("trap '' TERM; kill 0")),
                allocation.run(sh("sleep 300 & echo $!")),
                allocation.run(sh("kill -INT $$")),
            ]
            assert outcomes(lab, *steps) == ["FAILED SIGNALED", "DONE", "DONE", "FAILED SIGNALED"]
            lab.until(lambda: not process_state(int(steps[2].read_output())), "the leftover to be killed")
            lab.open_gate()
            assert outcomes(lab, bystander) == ["DONE"]

    def test_the_fields_of_a_command_work_as_for_a_job(self, lab):
        (lab.folder / "in").write_text("text\n")
        staged = {"stage_in_files": {"in": "copy"}, "stage_out_files": {"made": "back"}}
        with allocate(lab, slots=3) as allocation:
            warned = allocation.run(sh(counting("USR1"), **SOON))
            late = allocation.run(sh(FOR_EVER, deadline_time=from_now(2)))
            piped = allocation.run(
                sh("cat - copy > made; echo $X", input_path="in", setup="export X=1", **staged)
            )
            reserved = allocation.run(sh("exit 99"))
            lab.until(lambda: warnings(lab), "the warning")
            lab.open_gate()
            expected = ["DONE", "FAILED DEADLINE", "DONE", "FAILED EXITED"]
            assert outcomes(lab, warned, late, piped, reserved) == expected
        assert (warned.get_info().warned, warnings(lab), reserved.get_info().exit_status) == (True, 1, 99)
        assert (piped.read_output(), (lab.folder / "back").read_text()) == ("1\n", "text\ntext\n")

    def test_a_release_lets_steps_save_their_work_and_any_process_lists_them(self, lab):
        with allocate(lab, slots=2) as allocation:
            outcomes(lab, allocation.run(sh("exit 3", job_name="first")))
            step = allocation.run(sh(EXITS_0_ON_TERM, job_name="second", min_slots=2))
            lab.until(lambda: lab.has("begun"), "the step to begin")
            job_id = allocation.job.job_id
            listed = subprocess.check_output([sys.executable, "-c", LIST_STEPS], text=True).splitlines()
            assert listed == [f"{job_id}:0 first FAILED 3 1", f"{job_id}:1 second RUNNING None 2"]
        assert (outcome(step.get_info()), step.read_output()) == ("FAILED CANCELLED", "saved\n")
        assert outcome(allocation.job.get_steps()[1]) == "FAILED CANCELLED"

    def test_steps_stop_and_go_on_with_their_job_and_none_outlives_it(self, lab):
        with allocate(lab) as allocation:
            step = allocation.run(sh(DEAF))
            pid = pid_of(lab)
            allocation.job.suspend()
            lab.until(lambda: process_state(pid) == "T", "the step to stop")
            allocation.job.resume()
            lab.until(lambda: process_state(pid) != "T" and state(allocation.job) == "RUNNING", "it to go on")
            subprocess.run([DELETE[lab.contact], allocation.job.job_id], check=True)
            assert outcomes(lab, step) == ["FAILED CANCELLED"]
            lab.until(lambda: not process_state(pid), "the step's process to end")

    def test_the_sites_defaults_for_commands_apply_to_the_steps_alone(self, lab, monkeypatch, tmp_path):
        setup = f"echo $DRMAA2PY_JOB_ID >> {lab.folder}/set-up"
        config = f'[contacts.site]\nurl = "{lab.contact}"\n[contacts.site.template]\nsetup = ["{setup}"]\n'
        (tmp_path / "config.toml").write_text(config)
        monkeypatch.setenv("DRMAA2PY_CONFIG", str(tmp_path / "config.toml"))
        with (
            drmaa2.create_job_session("site", "site") as session,
            session.allocate(JobTemplate(), PATIENCE) as allocation,
        ):
            assert outcomes(lab, step := allocation.run(sh())) == ["DONE"]
        assert (lab.folder / "set-up").read_text() == f"{step.step_id}\n"

    def test_the_shell_command_says_that_it_has_no_terminal_and_submits_nothing(self, lab):
        said, status = pexpect.run(f"{sys.executable} -m drmaa2py shell", PATIENCE, withexitstatus=True)
        assert status == 1
        assert b"shell needs a terminal inside a job" in said
        assert b"waiting" not in said

    @pytest.mark.slow
    def test_a_step_that_ignores_its_one_sigterm_is_killed(self, lab):
        with allocate(lab) as allocation:
            step = allocation.run(sh(DEAF))
            pid = pid_of(lab)
            step.terminate()
            assert outcomes(lab, step, allocation.run(sh())) == ["FAILED CANCELLED", "DONE"]
            assert (process_state(pid), (lab.folder / "terms.0").read_text()) == (None, "\n")

    @pytest.mark.slow
    def test_many_steps_run_once_each_and_any_can_be_ended_as_it_starts(self, lab):
        with allocate(lab, slots=4) as allocation:
            steps = [allocation.run(sh('echo "$1" >> runs', n)) for n in range(60)]
            assert outcomes(lab, *steps) == ["DONE"] * 60
            for _ in range(15):
                (step := allocation.run(sh(FOR_EVER))).wait_started(PATIENCE)
                step.terminate()
                assert outcome(step.get_info()) == "FAILED CANCELLED"
        assert sorted(map(int, (lab.folder / "runs").read_text().split())) == list(range(60))

    @pytest.mark.slow
    def test_the_allocation_ends_if_a_runner_is_killed(self, lab):
        with allocate(lab) as allocation:
            step = allocation.run(sh(DEAF))
            pid = runner = pid_of(lab)
            while b".script/job" not in Path(f"/proc/{runner}/cmdline").read_bytes():
                runner = int(Path(f"/proc/{runner}/stat").read_text().rpartition(") ")[2].split()[1])
            os.kill(runner, 9)
            in_its_group = ["pgrep", "--pgroup", str(runner), "--runstates", "R,S,D"]
            lab.until(lambda: subprocess.call(in_its_group) == 1, "the runner's helpers to end")
            assert outcomes(lab, step) == ["FAILED CANCELLED"]
            assert lab.outcomes(allocation.job) == ["FAILED EXITED"]
            assert "the step runner on" in allocation.job.read_error()
            lab.until(lambda: not process_state(pid), "the step's process to end")

    @pytest.mark.slow
    def test_destroying_the_session_ends_the_steps(self, lab):
        session = drmaa2.create_job_session("other")
        with session.allocate(JobTemplate(), PATIENCE) as allocation:
            step = allocation.run(sh(DEAF))
            pid = pid_of(lab)
            drmaa2.destroy_session("other")
            assert outcomes(lab, step) == ["FAILED CANCELLED"]
            lab.until(lambda: not process_state(pid), "the step's process to end")


class TestGpus(Topic):
    patience = PATIENCE

    @pytest.fixture
    def contact(self, private_cluster):
        cell = private_cluster("sge")
        rows = cell.admin(["qconf", "-sc"]).stdout + "gpu gpu INT <= YES JOB 0 0\n"
        cell.admin(["sh", "-c", "cat > complexes && qconf -Mc complexes"], input=rows)
        cell.admin(["qconf", "-mattr", "exechost", "complex_values", "gpu=3", "localhost"])
        return cell.contact

    def test_steps_share_those_of_their_allocation(self, lab):
        """With `-v` the job has the variable, as at a site that names its devices. Else only the caller has."""
        lab.setenv("CUDA_VISIBLE_DEVICES", "x,y,z")
        script = f'echo "[$CUDA_VISIBLE_DEVICES]"; {FOR_EVER}'
        for options, devices in ([], "012"), (["-v", "CUDA_VISIBLE_DEVICES"], "xyz"):
            with allocate(lab, slots=4, gpus=3, native_options={"sge": options}) as allocation:
                steps = [allocation.run(sh(script, gpus=count)) for count in (None, 1, 1, 1, 2)]
                assert [next(step.tail()) for step in steps[:4]] == [f"[{each}]\n" for each in ("", *devices)]
                steps[1].terminate()
                steps[3].terminate()
                assert next(steps[4].tail()) == f"[{devices[0]},{devices[2]}]\n"
