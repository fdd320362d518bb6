"""after_success, after_failure and after_any. A dependant runs when it should, and never pends for ever."""

from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Job
from drmaa2py.testing import _elsewhere
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, Lab, Topic, sh, state

KINDS = ("after_success", "after_failure", "after_any")
SUCCEEDS = f"{AT_GATE}; sleep 1; : > succeeded"
FAILS = f"{AT_GATE}; sleep 1; : > failed; exit 3"
RAN, NEVER_RAN = ("DONE", "ran\n"), ("FAILED DEPENDENCY", "")
AFTER_A_SUCCESS = [RAN, NEVER_RAN, RAN]
AFTER_A_FAILURE = [NEVER_RAN, RAN, RAN]


def _dependants(lab: Lab, prerequisites: Any, *marks: str) -> list[Job]:
    """One of each kind. It fails if it runs before the prerequisites have left these files."""
    script = 'echo ran; for mark do ls | grep -qx "$mark" || exit 9; done'
    return [lab.run(script, *marks, **{kind: prerequisites}) for kind in KINDS]


def _fates(lab: Lab, jobs: list[Job]) -> list[tuple[str, str]]:
    return list(zip(lab.outcomes(*jobs), (job.read_output() for job in jobs), strict=True))


class Dependencies(Topic):
    def test_dependencies__on_a_job_or_its_id(self, lab: Lab) -> None:
        good, bad = lab.run(SUCCEEDS), lab.run(FAILS)
        after_good, after_bad = _dependants(lab, good, "succeeded"), _dependants(lab, bad.job_id, "failed")
        assert {state(job) for job in after_good + after_bad} == {"QUEUED"}
        lab.open_gate()
        assert _fates(lab, after_good) == AFTER_A_SUCCESS
        assert _fates(lab, after_bad) == AFTER_A_FAILURE

    def test_dependencies__on_several_jobs_wait_for_all(self, lab: Lab) -> None:
        slow, quick_bad, quick_good = lab.run(SUCCEEDS), lab.run("exit 3"), lab.run()
        after_mixed = _dependants(lab, [quick_bad, slow], "succeeded")
        after_good = _dependants(lab, [quick_good, slow], "succeeded")
        both_kinds = lab.run("echo ran; ls succeeded >&2", after_success=slow, after_failure=quick_bad)
        lab.open_gate()
        assert _fates(lab, after_mixed) == AFTER_A_FAILURE
        assert _fates(lab, after_good) == AFTER_A_SUCCESS
        assert _fates(lab, [both_kinds]) == [RAN]

    def test_dependencies__on_jobs_that_ended_earlier(self, lab: Lab) -> None:
        good, bad = lab.run(), lab.run("exit 3")
        lab.finish(good, bad)
        after_good, after_bad = _dependants(lab, good), _dependants(lab, bad)
        assert _fates(lab, after_good) == AFTER_A_SUCCESS
        assert _fates(lab, after_bad) == AFTER_A_FAILURE

    def test_dependencies__on_a_cancelled_job(self, lab: Lab) -> None:
        first = lab.running(FOR_EVER, prelude="trap 'exit 0' TERM INT")
        dependants = _dependants(lab, first)
        first.terminate()
        assert _fates(lab, dependants) == AFTER_A_FAILURE

    def test_dependencies__on_a_job_that_was_cancelled_before_it_started(self, lab: Lab) -> None:
        first = lab.run(submit_as_hold=True)
        dependants = _dependants(lab, first)
        first.terminate()
        assert _fates(lab, dependants) == AFTER_A_FAILURE

    def test_dependencies__on_arrays(self, lab: Lab) -> None:
        good = lab.run_array(f'{AT_GATE}; sleep "$(($1 - 1))"; : > "good$1"', 2)
        mixed = lab.run_array(f'{AT_GATE}; sleep "$(($1 - 1))"; : > "mixed$1"; [ "$1" = 2 ]', 2)
        after_good = _dependants(lab, good, "good1", "good2")
        after_mixed = _dependants(lab, mixed.job_array_id, "mixed1", "mixed2")
        lab.open_gate()
        assert _fates(lab, after_good) == AFTER_A_SUCCESS
        assert _fates(lab, after_mixed) == AFTER_A_FAILURE

    def test_dependencies__on_single_tasks(self, lab: Lab) -> None:
        bad, good = lab.run_array(f'{AT_GATE}; : > "task$1"; [ "$1" = 2 ]', 2).jobs
        after_good, after_bad = _dependants(lab, good, "task2"), _dependants(lab, bad, "task1")
        lab.open_gate()
        assert _fates(lab, after_good) == AFTER_A_SUCCESS
        assert _fates(lab, after_bad) == AFTER_A_FAILURE

    def test_dependencies__of_arrays(self, lab: Lab) -> None:
        first = lab.run(FAILS)
        doomed = lab.run_array("echo ran", 2, after_success=first)
        rescue = lab.run_array("echo ran; ls failed >&2", 2, after_failure=first)
        lab.open_gate()
        assert _fates(lab, [*doomed.jobs, *rescue.jobs]) == [NEVER_RAN, NEVER_RAN, RAN, RAN]

    def test_dependencies__pass_a_failure_down_a_chain(self, lab: Lab) -> None:
        second = lab.run("echo ran", after_success=lab.run(FAILS))
        dependants = _dependants(lab, second, "failed")
        lab.open_gate()
        assert _fates(lab, [second, *dependants]) == [NEVER_RAN, *AFTER_A_FAILURE]

    def test_dependencies__hold_with_the_caller_gone(self, lab: Lab) -> None:
        lab.needs(*KINDS, "dependencies_unattended")
        templates = [
            sh(SUCCEEDS),
            sh(FAILS),
            sh("ls succeeded && : > next", after_success="0"),
            sh("ls failed && : > rescue", after_failure="1"),
            sh(": > wrong", after_success="1"),
            sh(": > wrong", after_failure="0"),
            sh(": > last", after_any=["2", "3", "4", "5"]),
        ]
        job_ids = lab.elsewhere(_elsewhere.submit_and_die, "orphans", templates)
        lab.open_gate()
        lab.until(lambda: lab.has("last"), "the last job to run with no process watching")
        assert [lab.has(name) for name in ("next", "rescue", "wrong")] == [True, True, False]
        with drmaa2.open_job_session("orphans") as session:
            infos = session.wait_all_terminated([session.get_job(each) for each in job_ids], lab.patience)
        reasons = [info.termination_reason and info.termination_reason.name for info in infos]
        assert reasons == [*["EXITED"] * 4, "DEPENDENCY", "DEPENDENCY", "EXITED"]

    def test_dependencies__on_text_that_is_no_id_are_refused(self, lab: Lab) -> None:
        lab.needs("after_success")
        with pytest.raises(drmaa2.InvalidArgumentException, match="after_success"):
            lab.run(after_success="no such job")
        assert lab.session.get_jobs() == []
