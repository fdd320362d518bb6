"""The monitoring session: queues, machines, jobs and start estimates."""

import contextlib
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Job, JobInfo, JobState, JobTemplate
from drmaa2py.testing._lab import FOR_EVER, Lab, Topic, from_now, ids, outcome, sh, state


def _own_jobs(lab: Lab, **fields: Any) -> list[Job]:
    return lab.monitor.get_all_jobs(JobInfo(job_owner=lab.user, **fields))


def _await_listing(lab: Lab, job_id: str, **fields: Any) -> Job:
    (job,) = lab.until(lambda: _own_jobs(lab, job_id=job_id, **fields), f"{job_id} to be listed", pause=2)
    return job


class Monitoring(Topic):
    def test_monitoring__lists_queues(self, lab: Lab) -> None:
        queues = lab.listed_queues()
        names = [queue.name for queue in queues if queue.name]
        assert len(set(names)) == len(queues)
        assert queues or not lab.session.supports("queue_name")
        for queue in queues:
            assert queue.total_slots is None or (queue.free_slots or 0) <= queue.total_slots
        assert [queue.name for queue in lab.monitor.get_all_queues([*names[:1], "no-such"])] == names[:1]
        assert lab.monitor.get_all_queues(["no-such"]) == lab.monitor.get_all_queues([]) == []
        with contextlib.suppress(drmaa2.DeniedByDrmsException):  # The next test reports that.
            machines = {machine.name for machine in lab.monitor.get_all_machines(None)}
            assert {name for queue in queues for name in queue.machines or ()} <= machines

    def test_monitoring__lists_machines(self, lab: Lab) -> None:
        machines = lab.listed_machines()
        names = [machine.name for machine in machines if machine.name]
        assert len(set(names)) == len(machines)
        assert any(machine.available for machine in machines)
        for machine in machines:
            assert machine.available is not None
            assert machine.total_slots is None or (machine.free_slots or 0) <= machine.total_slots
            if machine.available and machine.phys_memory:
                assert 2**15 < machine.phys_memory < 2**37, "memory is not in KiB"
        assert [each.name for each in lab.monitor.get_all_machines([names[0], "no-such"])] == names[:1]
        assert lab.monitor.get_all_machines(["no-such"]) == lab.monitor.get_all_machines([]) == []

    def test_monitoring__shows_a_running_job(self, lab: Lab) -> None:
        lab.needs("monitoring")
        job = lab.running()
        info = _await_listing(lab, job.job_id, job_state=JobState.RUNNING).get_info()
        assert (info.job_id, info.job_owner) == (job.job_id, lab.user)
        assert info.allocated_machines
        assert job.job_id in ids(_own_jobs(lab, queue_name=info.queue_name))
        assert job.job_id not in ids(_own_jobs(lab, job_state=JobState.QUEUED_HELD))
        assert _own_jobs(lab, queue_name="no-such") == []

    def test_monitoring__shows_the_slot_that_a_job_takes(self, lab: Lab) -> None:
        lab.listed_machines()
        job = lab.running()
        slots = lab.until(lambda: job.get_info().allocated_machines, "the job's machine")

        def slot_is_taken() -> bool:
            (machine,) = lab.monitor.get_all_machines([slots[0].machine_name])
            return machine.free_slots is None or machine.free_slots != machine.total_slots

        lab.until(slot_is_taken, "the machine to show a slot in use", pause=2)

    def test_monitoring__lists_each_task_of_a_waiting_array(self, lab: Lab) -> None:
        lab.needs("monitoring")
        tasks = set(ids(lab.run_array(":", 3, submit_as_hold=True).jobs))
        lab.until(
            lambda: tasks <= set(ids(_own_jobs(lab, job_state=JobState.QUEUED_HELD))),
            "the held tasks to be listed",
            pause=2,
        )

    def test_monitoring__controls_and_waits_for_a_job_that_is_in_no_session(self, lab: Lab) -> None:
        lab.needs("monitoring")
        job_id = lab.running(FOR_EVER).job_id
        drmaa2.destroy_session(lab.session.session_name)
        job = _await_listing(lab, job_id, job_state=JobState.RUNNING)
        assert job.job_template is not None
        assert state(job) == "RUNNING"
        job.terminate()
        assert outcome(job.wait_terminated(lab.patience)) == "FAILED CANCELLED"

    def test_monitoring__an_estimate_submits_nothing_and_respects_what_the_job_waits_for(
        self, lab: Lab
    ) -> None:
        estimate, before = lab.monitor.estimate_start, from_now()
        template = sh(": > ran")
        assert (estimate(template) or before) >= before
        if lab.session.supports("start_time"):
            later = from_now(3600)
            assert (estimate(template.replace(start_time=later)) or later) >= later
        if lab.session.supports("submit_as_hold"):
            assert estimate(template.replace(submit_as_hold=True)) is None
        lab.let_the_scheduler_work()
        assert not lab.has("ran")

    def test_monitoring__an_estimate_raises_for_a_job_that_can_never_run(self, lab: Lab) -> None:
        lab.needs("queue_name", "min_slots")
        for template in (JobTemplate(queue_name="no-such"), JobTemplate(min_slots=60_000)):
            with pytest.raises((drmaa2.InvalidArgumentException, drmaa2.DeniedByDrmsException)):
                lab.monitor.estimate_start(template)

    def test_monitoring__ranks_the_contact_above_one_that_is_out(self, lab: Lab) -> None:
        lab.needs("monitoring")
        first, last = drmaa2.rank_contacts(sh(), ["no-such", lab.contact], timeout=lab.patience)
        assert (first.contact, first.problem) == (lab.contact, None)
        assert (last.contact, last.start_time, bool(last.problem)) == ("no-such", None, True)

    def test_monitoring__a_closed_session_refuses_calls(self, lab: Lab) -> None:
        monitor = lab.monitor
        monitor.close()
        for use in (monitor.get_all_jobs, monitor.get_all_queues, monitor.close):
            with pytest.raises(drmaa2.InvalidSessionException):
                use()
