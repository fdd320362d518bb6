"""A declared field that asks for resources or a place is honoured."""

import contextlib
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import JobInfo
from drmaa2py.testing import _elsewhere
from drmaa2py.testing._lab import Lab, Topic, state

SLOTS = 'echo "$DRMAA2PY_SLOTS"'


def _while_running(lab: Lab, **fields: Any) -> JobInfo:
    """The info of a job with these fields, from while it ran."""
    job = lab.running(**fields)
    lab.until(lambda: job.get_info().allocated_machines, "the job's machines")
    lab.until(lambda: job.get_info().queue_name or not lab.session.supports("queue_name"), "the job's queue")
    info = job.get_info()
    lab.open_gate()
    lab.outputs(job)
    return info


def _names(info: JobInfo) -> list[str]:
    return [slot.machine_name for slot in info.allocated_machines or ()]


def _least_busy(lab: Lab, count: int = 1) -> list[str]:
    """Up to three names, in order: a scheduler that ignored a field would tend to take the first."""
    return sorted(lab.needs_machines(count)[:3])


class Resources(Topic):
    def test_resources__queue_name(self, lab: Lab) -> None:
        queue = lab.queue().name
        assert _while_running(lab, queue_name=queue).queue_name == queue

    def test_resources__queue_name_other_than_the_default(self, lab: Lab) -> None:
        """The job stays held, since such a queue may be meant for special work."""
        default = lab.queue().name
        for queue in [each.name for each in lab.monitor.get_all_queues() if each.name != default][:3]:
            with contextlib.suppress(drmaa2.InvalidArgumentException, drmaa2.DeniedByDrmsException):
                job = lab.run(submit_as_hold=True, queue_name=queue)
                break
        else:
            pytest.skip("no second queue takes a plain job")
        # Another process has only the scheduler's word for it.
        assert job.job_id in lab.elsewhere(
            _elsewhere.listed_jobs, JobInfo(job_owner=lab.user, queue_name=queue)
        )

    def test_resources__min_slots_are_on_one_machine(self, lab: Lab) -> None:
        lab.needs("min_slots")
        lab.needs_machines(slots=2)
        assert int(lab.outputs(lab.run(SLOTS, min_slots=2))[0]) >= 2
        info = _while_running(lab, min_slots=2)
        assert (info.slots or 0) >= 2
        assert len(_names(info)) == 1

    def test_resources__max_slots(self, lab: Lab) -> None:
        assert lab.outputs(lab.run(SLOTS, min_slots=1, max_slots=2))[0] in ("1\n", "2\n")

    def test_resources__min_phys_memory(self, lab: Lab) -> None:
        assert lab.outputs(lab.run("echo ran", min_phys_memory="64M")) == ["ran\n"]

    def test_resources__nodes(self, lab: Lab) -> None:
        lab.needs("nodes")
        lab.needs_machines(count=2)
        assert len(set(_names(_while_running(lab, nodes=2)))) == 2

    def test_resources__candidate_machines_mean_any_of_them(self, lab: Lab) -> None:
        lab.needs("candidate_machines")
        candidates = _least_busy(lab)[-2:]
        (chosen,) = _names(_while_running(lab, candidate_machines=candidates))
        assert chosen in candidates

    def test_resources__excluded_machines(self, lab: Lab) -> None:
        lab.needs("excluded_machines")
        excluded = _least_busy(lab, count=2)[:-1]
        (chosen,) = _names(_while_running(lab, excluded_machines=excluded))
        assert chosen not in excluded

    def test_resources__features(self, lab: Lab) -> None:
        lab.needs("features")
        machines = lab.machines()
        wanted = max((machine.features or [] for machine in machines), key=len, default=[])
        if not wanted:
            pytest.skip("no machine of the default queue lists a feature")
        (chosen,) = _names(_while_running(lab, features=wanted))
        assert set(wanted) <= set(lab.monitor.get_all_machines([chosen])[0].features or ())

    def test_resources__gpus(self, lab: Lab) -> None:
        lab.needs("gpus")
        machine = next((machine for machine in lab.machines() if machine.gpus), None)
        if machine is None or not machine.gpus:
            pytest.skip("no machine of the default queue lists a GPU")
        kind = {"gpu_type": machine.gpus[0].type} if lab.session.supports("gpu_type") else {}
        (chosen,) = _names(_while_running(lab, gpus=1, **kind))
        assert lab.monitor.get_all_machines([chosen])[0].gpus

    def test_resources__machine_os_and_machine_arch(self, lab: Lab) -> None:
        (machine,) = lab.listed_machines(lab.needs_machines()[:1])
        job = lab.run("echo ran", machine_os=machine.machine_os, machine_arch=machine.machine_arch)
        assert lab.outputs(job) == ["ran\n"]

    def test_resources__a_lower_priority_still_runs(self, lab: Lab) -> None:
        assert lab.outputs(lab.run("echo ran", priority=-1)) == ["ran\n"]

    @pytest.mark.parametrize("field", ["exclusive", "email", "accounting_id"])
    def test_resources__the_scheduler_accepts(self, lab: Lab, field: str) -> None:
        """The job stays held, so it takes no machine, sends no mail and bills no one."""
        choices: dict[str, dict[str, Any]] = {
            "exclusive": {"exclusive": True},
            "email": {"email": [lab.user], "email_on_terminated": True},
            "accounting_id": {"accounting_id": "drmaa2py"},
        }
        try:
            job = lab.run(submit_as_hold=True, **choices[field])
        except (drmaa2.InvalidArgumentException, drmaa2.DeniedByDrmsException) as error:
            if field == "accounting_id":
                pytest.skip(f"the site takes only accounts that it knows: {error}")
            if field != "exclusive" or not isinstance(error, drmaa2.DeniedByDrmsException):
                raise
            lab.run(submit_as_hold=True)  # The refusal must be about this field alone.
            pytest.skip(f"the default queue gives no whole machines: {error}")
        assert state(job) == "QUEUED_HELD"
