"""The state model: which control call is valid when, and that each really takes effect."""

import pytest

import drmaa2py as drmaa2
from drmaa2py import Job
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, HEARTBEAT, Lab, Topic, from_now, state

WITH_CHILDREN = f"({HEARTBEAT}) &\n(trap '' TERM INT HUP; {HEARTBEAT}) &\nwait"


def check_only_valid(lab: Lab, job: Job, *valid: str) -> None:
    """Every other call raises, and leaves the state alone."""
    before = state(job)
    for call in ("hold", "release", "suspend", "resume", "terminate", "reap"):
        if call not in valid and (call == "reap" or lab.session.supports(call)):
            with pytest.raises(drmaa2.InvalidStateException):
                getattr(job, call)()
    assert state(job) == before


def check_cancels_with_children(lab: Lab, job: Job) -> None:
    job.terminate()
    assert state(job) == "FAILED"
    assert lab.outcomes(job) == ["FAILED CANCELLED"]
    lab.until(lab.heartbeat_has_stopped, "the job's child processes to end")


class Control(Topic):
    def test_control__a_job_submitted_on_hold_runs_only_once_released(self, lab: Lab) -> None:
        lab.needs("release")
        job = lab.run(": > ran", submit_as_hold=True)
        lab.let_the_scheduler_work()
        assert not lab.has("ran")
        assert state(job) == "QUEUED_HELD"
        check_only_valid(lab, job, "release", "terminate")
        job.release()
        assert state(job) != "QUEUED_HELD"
        assert lab.outcomes(job) == ["DONE"]
        assert lab.has("ran")

    def test_control__hold_keeps_a_queued_job_from_running(self, lab: Lab) -> None:
        lab.needs("hold", "release")
        first = lab.run(AT_GATE)
        job = lab.run(": > ran", after_any=first)
        job.hold()
        assert state(job) == "QUEUED_HELD"
        lab.open_gate()
        lab.finish(first)
        lab.let_the_scheduler_work()
        assert not lab.has("ran")
        assert state(job) == "QUEUED_HELD"
        job.release()
        assert lab.outcomes(job) == ["DONE"]

    def test_control__a_queued_job_can_be_held_and_released_again(self, lab: Lab) -> None:
        lab.needs("hold", "release")
        job = lab.run(": > ran", start_time=from_now(86400))
        assert state(job) == "QUEUED"
        check_only_valid(lab, job, "hold", "terminate")
        job.hold()
        assert state(job) == "QUEUED_HELD"
        job.release()
        assert state(job) == "QUEUED"
        lab.let_the_scheduler_work()
        assert not lab.has("ran"), "the release also lifted the start time"
        assert state(job) == "QUEUED"

    def test_control__suspend_stops_a_job_and_resume_continues_it(self, lab: Lab) -> None:
        lab.needs("suspend", "resume")
        job = lab.running(f'({HEARTBEAT}) &\n{AT_GATE}\nkill "$!"', prelude=": > heartbeat")
        job.suspend()
        assert state(job) == "SUSPENDED"
        lab.until(lab.heartbeat_has_stopped, "the job's child process to stop")
        check_only_valid(lab, job, "resume", "terminate")
        job.resume()
        assert state(job) == "RUNNING"
        lab.until(lambda: not lab.heartbeat_has_stopped(), "the job's child process to go on")
        lab.open_gate()
        assert lab.outcomes(job) == ["DONE"]

    def test_control__running_and_ended_jobs_refuse_invalid_calls(self, lab: Lab) -> None:
        job = lab.running()
        check_only_valid(lab, job, "suspend", "terminate")
        failing = lab.run("exit 1")
        lab.open_gate()
        assert lab.outcomes(job, failing) == ["DONE", "FAILED EXITED"]
        check_only_valid(lab, job, "reap")
        check_only_valid(lab, failing, "reap")

    @pytest.mark.parametrize("waiting", ["queued", "held"])
    def test_control__terminate_cancels_a_waiting_job(self, lab: Lab, waiting: str) -> None:
        fields = {"submit_as_hold": True} if waiting == "held" else {"start_time": from_now(86400)}
        job = lab.run(": > ran", **fields)
        job.terminate()
        assert state(job) == "FAILED"
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
        assert job.get_info().dispatch_time is None
        assert not lab.has("ran")

    def test_control__terminate_ends_a_running_job_and_its_children(self, lab: Lab) -> None:
        job = lab.running(WITH_CHILDREN)
        lab.until(lambda: lab.has("heartbeat"), "the job's child processes to start")
        check_cancels_with_children(lab, job)

    def test_control__terminate_ends_a_suspended_job_and_its_children(self, lab: Lab) -> None:
        lab.needs("suspend")
        job = lab.running(WITH_CHILDREN)
        lab.until(lambda: lab.has("heartbeat"), "the job's child processes to start")
        job.suspend()
        lab.until(lab.heartbeat_has_stopped, "the job's child processes to stop")
        check_cancels_with_children(lab, job)

    def test_control__a_terminated_job_that_exits_0_has_still_failed(self, lab: Lab) -> None:
        job = lab.running(FOR_EVER, prelude="trap 'exit 0' TERM INT")
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]

    def test_control__a_job_terminated_as_it_starts_is_cancelled(self, lab: Lab) -> None:
        job = lab.run(FOR_EVER)
        job.wait_started(lab.patience)
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]

    def test_control__terminate_all_skips_ended_jobs(self, lab: Lab) -> None:
        ended = lab.run()
        lab.finish(ended)
        chosen, spared = lab.run(FOR_EVER), lab.run(FOR_EVER)
        tasks = lab.run_array(FOR_EVER, 2).jobs
        lab.session.terminate_all([])
        lab.session.terminate_all([ended, chosen])
        assert lab.outcomes(ended, chosen) == ["DONE", "FAILED CANCELLED"]
        assert {state(job) for job in (spared, *tasks)} <= {"QUEUED", "RUNNING"}
        lab.session.terminate_all()
        assert lab.outcomes(ended, spared, *tasks) == ["DONE", *["FAILED CANCELLED"] * 3]
