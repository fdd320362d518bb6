"""Short commands that share jobs by `per_job`, and are each still a job of their own."""

from typing import Any

from drmaa2py import Job, Retry
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, HEARTBEAT, Lab, Topic, about_files, sh, state


def _packed(lab: Lab, *scripts: str, per_job: int = 9, **fields: Any) -> list[Job]:
    return lab.session.run_jobs([sh(script, **fields) for script in scripts], per_job=per_job)


class Packing(Topic):
    @about_files
    def test_packing__each_command_has_its_own_outcome_and_output(self, lab: Lab) -> None:
        says = 'echo "$DRMAA2PY_JOB_ID $DRMAA2PY_ATTEMPT ${DRMAA2PY_INDEX-none}"'
        jobs = _packed(lab, says, "echo no >&2; exit 3", "kill 0", "kill -KILL $$", says, per_job=3)
        assert lab.outcomes(*jobs) == ["DONE", "FAILED EXITED", "FAILED SIGNALED", "FAILED SIGNALED", "DONE"]
        assert lab.outputs(jobs[0], jobs[4]) == [f"{job.job_id} 1 none\n" for job in (jobs[0], jobs[4])]
        assert (jobs[1].get_info().exit_status, jobs[1].read_error()) == (3, "no\n")

    def test_packing__terminate_ends_one_command_with_its_processes(self, lab: Lab) -> None:
        lab.needs("shared_folder")
        first, skipped, last = _packed(lab, f"({HEARTBEAT}) & wait", ": > ran", AT_GATE)
        lab.until(lambda: lab.has("heartbeat"), "the first command to begin")
        skipped.terminate()
        assert lab.outcomes(skipped) == ["FAILED CANCELLED"]
        first.terminate()
        assert lab.outcomes(first) == ["FAILED CANCELLED"]
        lab.until(lambda: state(last) == "RUNNING", "the last command to begin")
        assert lab.heartbeat_has_stopped()
        lab.open_gate()
        assert lab.outcomes(last) == ["DONE"]
        assert not lab.has("ran")

    def test_packing__a_command_past_its_time_limit_is_retried_alone(self, lab: Lab) -> None:
        late = f'[ "$DRMAA2PY_ATTEMPT" = 2 ] || {FOR_EVER}'
        jobs = _packed(lab, late, "echo ran >> runs", time_limit=3, retry=Retry(2, time_factor=20))
        assert [info.attempt for info in lab.finish(*jobs)] == [2, 1]
        assert lab.outcomes(*jobs) == ["DONE", "DONE"]
        reason = jobs[0].get_attempts()[0].termination_reason
        assert reason and reason.name == "TIME_LIMIT"
        assert (lab.folder / "runs").read_text() == "ran\n"

    def test_packing__dependants_follow_their_own_commands(self, lab: Lab) -> None:
        lab.needs("after_success", "after_failure")
        good, bad = _packed(lab, AT_GATE, "exit 1")
        dependants = [
            lab.run(":", **{kind: job}) for kind in ("after_success", "after_failure") for job in (good, bad)
        ]
        lab.open_gate()
        assert lab.outcomes(*dependants) == ["DONE", "FAILED DEPENDENCY", "FAILED DEPENDENCY", "DONE"]
