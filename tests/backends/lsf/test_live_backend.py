"""What the conformance suite cannot provoke. These run where DRMAA2TEST_LSF names an installed volclava."""

import subprocess

import pytest

from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Topic, state


class TestLive(Topic):
    @pytest.fixture
    def contact(self, cluster, monkeypatch):
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "0.5")
        return cluster("lsf").contact

    def test_a_requeued_job_runs_again(self, lab):
        job = lab.running(f"echo ran; {AT_GATE}", rerunnable=True)
        for _ in range(3):
            subprocess.run(["brequeue", job.job_id], check=True)
            lab.until(lambda: state(job) == "FAILED" or lab.has("begun"), "the job to begin again")
            assert state(job) != "FAILED", job.get_info()
            (lab.folder / "begun").unlink()
        lab.open_gate()
        assert lab.outputs(job)[0].endswith("ran\n")

    def test_a_job_requeued_into_hold_can_be_released(self, lab):
        job = lab.running(rerunnable=True)
        subprocess.run(["brequeue", "-H", job.job_id], check=True)
        lab.until(lambda: state(job) in ("REQUEUED_HELD", "FAILED"), "the hold")
        lab.open_gate()
        job.release()
        assert lab.outcomes(job) == ["DONE"]

    def test_a_kill_from_outside_is_a_cancel(self, lab):
        running = lab.running(FOR_EVER, prelude="trap 'exit 0' INT TERM")
        held = lab.run(submit_as_hold=True)
        subprocess.run(["bkill", running.job_id, held.job_id], check=True)
        assert lab.outcomes(running, held) == ["FAILED CANCELLED"] * 2

    def test_a_kill_from_outside_just_at_the_start_is_never_a_success(self, lab):
        jobs = []
        for _ in range(5):
            jobs.append(job := lab.run(FOR_EVER))
            until_it_runs = 'until bjobs -w "$1" | grep -q " RUN "; do sleep 0.02; done; bkill "$1"'
            subprocess.run(["sh", "-c", until_it_runs, "sh", job.job_id], check=True, timeout=lab.patience)
        assert lab.outcomes(*jobs) == ["FAILED CANCELLED"] * 5

    def test_lsfs_own_run_limit(self, lab):
        jobs = [lab.run(f"{trap}; {FOR_EVER}", time_limit="1m") for trap in (":", "trap 'exit 0' USR2")]
        assert lab.outcomes(*jobs) == ["FAILED TIME_LIMIT"] * 2

    def test_the_users_settings_change_nothing(self, lab, monkeypatch):
        settings = {"TZ": "JST-9", "BSUB_QUIET": "1", "LSB_DEFAULTQUEUE": "none", "LSB_NTRIES": "7"}
        for name, value in settings.items():
            monkeypatch.setenv(name, value)
        job = lab.run('echo "$TZ $BSUB_QUIET $LSB_DEFAULTQUEUE $LSB_NTRIES ${LSB_DISPLAY_YEAR-unset}"')
        assert lab.outputs(job) == ["JST-9 1 none 7 unset\n"]
