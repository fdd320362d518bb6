"""What a job tells about itself, finding jobs, and reaping them."""

import contextlib
from datetime import timedelta
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobInfo, JobState, SlotInfo
from drmaa2py.testing._contact import cancel_by_id
from drmaa2py.testing._lab import AT_GATE, Lab, Topic, about_files, from_now, ids, sh

CLOCK_SKEW = timedelta(minutes=5)


class Jobs(Topic):
    @about_files
    def test_jobs__info_describes_an_ended_job(self, lab: Lab) -> None:
        template = sh("sleep 1", job_name="3 little words")
        before = from_now()
        job = lab.session.run_job(template)
        info = job.wait_terminated(lab.patience)
        assert (job.session_name, job.job_template) == (lab.session.session_name, template)
        assert (info.job_id, info.job_name, info.job_state) == (job.job_id, "3 little words", JobState.DONE)
        assert (info.job_owner, info.array_index) == (lab.user, None)
        assert info.termination_reason is drmaa2.TerminationReason.EXITED
        for moment in (info.submission_time, info.dispatch_time, info.finish_time):
            assert moment is not None
            assert before - CLOCK_SKEW <= moment <= from_now() + CLOCK_SKEW
        assert info.dispatch_time and info.finish_time and info.dispatch_time <= info.finish_time
        assert info.wallclock_time is not None
        assert timedelta(0) < info.wallclock_time <= from_now() - before + CLOCK_SKEW
        assert JobInfo.from_dict(info.to_dict()) == info

    def test_jobs__info_tells_where_a_job_runs(self, lab: Lab) -> None:
        queues = [queue.name for queue in lab.listed_queues()]
        job = lab.running()
        allocated = lab.until(lambda: job.get_info().allocated_machines, "the job's machine to be known")
        assert len(allocated) == 1
        with contextlib.suppress(drmaa2.DeniedByDrmsException):  # The site hides its machines.
            assert allocated[0].machine_name in [each.name for each in lab.monitor.get_all_machines(None)]
        lab.until(lambda: job.get_info().queue_name in (queues or [None]), "the job's queue to be known")
        info = job.get_info()
        assert info.slots
        assert info.dispatch_time is not None
        assert (info.finish_time, info.exit_status, info.termination_reason) == (None, None, None)
        assert job.last_info.job_state is JobState.RUNNING

    def test_jobs__have_the_id_that_the_schedulers_commands_take(self, lab: Lab) -> None:
        job = lab.running()
        cancel_by_id(lab.contact, job.job_id)
        assert lab.finish(job)[0].job_state is JobState.FAILED

    def test_jobs__filters_narrow_the_list(self, lab: Lab) -> None:
        def found(**fields: Any) -> list[str]:
            return ids(lab.session.get_jobs(JobInfo(**fields)))

        good, bad = lab.run(job_name="same"), lab.run("exit 3", job_name="same")
        killed = lab.run("kill -s KILL $$")
        lab.finish(good, bad, killed)
        live = lab.run(AT_GATE)
        assert ids(lab.session.get_jobs()) == found() == ids([good, bad, killed, live])
        assert found(job_id=bad.job_id) == found(exit_status=3) == ids([bad])
        assert found(job_name="same") == ids([good, bad])
        assert found(job_state=JobState.FAILED) == ids([bad, killed])
        assert found(job_name="same", job_state=JobState.DONE) == ids([good])
        assert found(terminating_signal="SIGKILL") == ids([killed])
        assert found(finish_time=from_now(-86400)) == ids([good, bad, killed])
        assert found(annotation="is ignored") == found(submission_time=from_now(-86400)) == found()
        assert found(submission_time=from_now(86400)) == found(wallclock_time=86400) == []
        assert found(allocated_machines=[SlotInfo(machine_name="no-such-machine")]) == []

    def test_jobs__get_job_finds_the_jobs_of_its_session_alone(self, lab: Lab) -> None:
        job = lab.run()
        assert lab.session.get_job(job.job_id).job_template == job.job_template
        with drmaa2.create_job_session("other", lab.contact) as other:
            assert other.get_jobs() == []
            with pytest.raises(drmaa2.InvalidArgumentException):
                other.get_job(job.job_id)

    @about_files
    def test_jobs__reap_forgets_a_job_and_removes_only_its_default_streams(self, lab: Lab) -> None:
        job, kept = lab.run("echo out; echo err >&2", error_path="mine"), lab.run("echo kept")
        info, _ = lab.finish(job, kept)
        assert lab.path(info.output_path).exists()
        job.reap()
        assert not lab.path(info.output_path).exists()
        assert (lab.folder / "mine").read_text() == "err\n"
        assert ids(lab.session.get_jobs()) == ids([kept])
        assert kept.read_output() == "kept\n"
        for use in (job.get_state, job.get_info, job.terminate, job.reap):
            with pytest.raises(drmaa2.InvalidArgumentException):
                use()

    @about_files
    def test_jobs__render_shows_a_submission_without_making_it(self, lab: Lab) -> None:
        rendered = lab.session.render(sh(": > ran-by-render"))
        assert all(isinstance(word, str) for word in rendered.command)
        assert "ran-by-render" in " ".join([*rendered.command, rendered.script])
        assert lab.session.get_jobs() == []
        lab.let_the_scheduler_work()
        assert not lab.has("ran-by-render")

    @about_files
    def test_jobs__native_options_of_other_backends_are_ignored(self, lab: Lab) -> None:
        other = "pbs" if lab.session.backend_name == "slurm" else "slurm"
        job = lab.session.run_job(sh("echo ran", native_options={other: ["--no-such-option"]}))
        assert lab.outputs(job) == ["ran\n"]
