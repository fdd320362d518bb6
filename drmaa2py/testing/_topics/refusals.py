"""What is undeclared, wrong or impossible is refused by name, and never ignored."""

from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Capability, JobTemplate
from drmaa2py.testing._lab import Lab, Topic, from_now, outcome, sh

CAPABILITY_FIELDS = {
    Capability.JT_EMAIL: ("email", "email_on_started", "email_on_terminated"),
    Capability.JT_STAGING: ("stage_in_files", "stage_out_files"),
    Capability.JT_DEADLINE: ("deadline_time",),
    Capability.JT_MAXSLOTS: ("max_slots",),
    Capability.JT_ACCOUNTINGID: ("accounting_id",),
    Capability.ADVANCE_RESERVATION: ("request_reservation",),
}
IMPOSSIBLE: dict[str, Any] = {
    "min_slots": 30_000,
    "min_phys_memory": "900T",
    "nodes": 30_000,
    "gpus": 1000,
    "candidate_machines": ["no-such-machine"],
    "features": ["nosuchfeature"],
    "machine_os": drmaa2.OperatingSystem.IRIX,
    "machine_arch": drmaa2.CpuArchitecture.ALPHA,
}


def _samples() -> dict[str, Any]:
    """A value for each field that a contact may lack."""
    return {
        **dict.fromkeys(("submit_as_hold", "rerunnable", "exclusive"), True),
        **dict.fromkeys(("email_on_started", "email_on_terminated"), True),
        **dict.fromkeys(("min_slots", "max_slots", "nodes", "tasks_per_node", "gpus", "priority"), 2),
        **dict.fromkeys(("queue_name", "reservation_id", "accounting_id", "gpu_type", "email"), "some"),
        **dict.fromkeys(("candidate_machines", "excluded_machines", "features"), "some"),
        **dict.fromkeys(("after_success", "after_failure", "after_any"), "1"),
        **dict.fromkeys(("start_time", "deadline_time"), from_now(3600)),
        **dict.fromkeys(("time_limit", "warning_time"), 60),
        **{name: {"from": "to"} for name in ("stage_in_files", "stage_out_files")},
        "min_phys_memory": "64M",
        "machine_os": drmaa2.OperatingSystem.LINUX,
        "machine_arch": drmaa2.CpuArchitecture.X64,
        "warning_signal": "SIGUSR2",
        "launch": "mpi",
        "container": {"image": "some"},
    }


class Refusals(Topic):
    def test_refusals__undeclared_fields_are_refused_by_name(self, lab: Lab) -> None:
        for field, value in _samples().items():
            if not lab.session.supports(field):
                with pytest.raises(drmaa2.UnsupportedAttributeException, match=field):
                    lab.session.run_job(sh(**{field: value}))
                with pytest.raises(drmaa2.UnsupportedAttributeException, match=field):
                    lab.session.run_bulk_jobs(sh(**{field: value}), 1, 2, 1)
        assert lab.session.get_jobs() == []

    def test_refusals__undeclared_calls_are_refused(self, lab: Lab) -> None:
        job = lab.running()
        for call in ("hold", "release", "suspend", "resume"):
            if not lab.session.supports(call):
                with pytest.raises(drmaa2.UnsupportedOperationException, match=call):
                    getattr(job, call)()
        if not lab.session.supports("monitoring"):
            with pytest.raises(drmaa2.UnsupportedOperationException):
                drmaa2.open_monitoring_session(lab.contact).get_all_queues()
        if not lab.session.supports(Capability.ADVANCE_RESERVATION):
            template = drmaa2.ReservationTemplate(start_time=from_now(3600), end_time=from_now(4200))
            with pytest.raises(drmaa2.UnsupportedOperationException):
                drmaa2.create_reservation_session("refused", lab.contact).request_reservation(template)
        if not lab.session.supports(Capability.CALLBACK):
            with pytest.raises(drmaa2.UnsupportedOperationException):
                drmaa2.register_event_notification(print)
        lab.open_gate()
        assert lab.outcomes(job) == ["DONE"]

    def test_refusals__capabilities_agree_with_fields_and_calls(self, lab: Lab) -> None:
        for capability, names in CAPABILITY_FIELDS.items():
            assert lab.session.supports(capability) == all(map(lab.session.supports, names)), capability
        for capability in Capability:
            assert drmaa2.supports(capability) is lab.session.supports(capability)
        assert lab.session.supports("terminate")

    @pytest.mark.parametrize(
        ("field", "value"),
        [
            pytest.param("min_phys_memory", "4 gigs", id="4 gigs"),
            pytest.param("args", ["a\0b"], id="NUL"),
            pytest.param("remote_command", None, id="no command"),
            pytest.param("resource_limits", {"NO_SUCH_LIMIT": "1"}, id="unknown limit"),
            pytest.param("job_category", "no-such-category", id="unknown category"),
            pytest.param("queue_name", "no-such-queue", id="unknown queue"),
            pytest.param("reservation_id", "999999", id="unknown reservation"),
        ],
    )
    def test_refusals__bad_input_is_named_at_once(self, lab: Lab, field: str, value: Any) -> None:
        lab.needs(field)
        with pytest.raises(drmaa2.InvalidArgumentException, match=f"(?i){field.removesuffix('_id')}"):
            lab.session.run_job(JobTemplate.from_dict({"remote_command": "true", field: value}), key="k")
        assert lab.session.get_jobs() == []
        assert lab.session.find_job("k") is None

    def test_refusals__a_misspelt_queue_gets_a_suggestion(self, lab: Lab) -> None:
        queue = lab.queue().name
        with pytest.raises(drmaa2.InvalidArgumentException) as raised:
            lab.run(queue_name=f"{queue}x")
        assert f"did you mean {queue!r}" in str(raised.value)

    def test_refusals__a_misspelt_contact_gets_a_suggestion(self, lab: Lab) -> None:
        with pytest.raises(drmaa2.InvalidArgumentException, match="did you mean 'local'"):
            drmaa2.create_job_session("misspelt", "locale")
        assert drmaa2.get_job_session_names() == [lab.session.session_name]

    @pytest.mark.parametrize("field", IMPOSSIBLE)
    def test_refusals__an_impossible_request_never_pends(self, lab: Lab, field: str) -> None:
        try:
            job = lab.run(": > ran", **{field: IMPOSSIBLE[field]})
        except (drmaa2.InvalidArgumentException, drmaa2.DeniedByDrmsException):
            assert lab.session.get_jobs() == []
        else:
            lab.until(lambda: job.get_info().annotation, "the reason why the job cannot run")
            if lab.session.supports("monitoring"):
                lab.listed_machines()  # Where they are hidden nobody can tell, and the job keeps its place.
            (info,) = lab.finish(job)
            assert outcome(info) == "FAILED START_FAILURE"
            assert info.annotation
        assert not lab.has("ran")
