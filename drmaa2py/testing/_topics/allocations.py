"""Allocations and their steps."""

import os
import signal
import subprocess
import sys
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Allocation, JobTemplate, Step
from drmaa2py.testing._lab import AT_GATE, FOR_EVER, HEARTBEAT, Lab, Topic, outcome, sh, state

EXITS_0_ON_TERM = f"trap 'echo saved; exit 0' TERM\n: > begun\n{FOR_EVER}"
ALLOCATE_AND_STAY = """
import sys, drmaa2py as drmaa2
allocation = drmaa2.open_job_session("conformance").allocate(drmaa2.JobTemplate())
allocation.run(drmaa2.JobTemplate(remote_command="/bin/sh", args=["-c", sys.argv[1]]))
sys.stdin.read()
"""


def allocate(lab: Lab, slots: int = 1, nodes: int = 1, **fields: Any) -> Allocation:
    lab.needs("allocate")
    if slots * nodes > 1:
        lab.needs_machines(nodes, slots)
    template = JobTemplate(min_slots=slots * nodes, nodes=nodes).replace(**fields)
    try:
        return lab.session.allocate(template, lab.patience)
    except drmaa2.UnsupportedAttributeException as error:
        assert slots * nodes > 1, error
        pytest.skip(str(error))


def run_two_in_turn(allocation: Allocation, script: str) -> list[Step]:
    """A step that takes every slot, which may be more than were asked for, and one that waits behind it."""
    slots = allocation.machines[0].slots
    return [allocation.run(sh(script, min_slots=slots)), allocation.run(sh())]


def outcomes(lab: Lab, *steps: Step) -> list[str]:
    return [outcome(step.wait_terminated(lab.patience)) for step in steps]


class Allocations(Topic):
    def test_allocations__each_step_has_its_own_outcome_and_output(self, lab: Lab) -> None:
        text = "a 'b' $HOME\n`c`"
        identity = 'echo "$DRMAA2PY_JOB_ID $DRMAA2PY_CONTACT$S" | cat'
        with allocate(lab) as allocation:
            steps = [
                allocation.run(sh('printf %s "$1$A"; echo oops >&2', text, job_environment={"A": text})),
                allocation.run(sh("exit 137")),
                allocation.run(sh("kill -KILL $$")),
                allocation.run(JobTemplate(remote_command="no-such-command")),
                allocation.run(sh(FOR_EVER, time_limit=1)),
                allocation.run(sh(identity, clean_environment=True, secret_environment={"S": "a,b"})),
            ]
            failures = [f"FAILED {why}" for why in ("EXITED", "SIGNALED", "START_FAILURE", "TIME_LIMIT")]
            assert outcomes(lab, *steps) == ["DONE", *failures, "DONE"]
            assert allocation.get_steps() == steps
            assert state(allocation.job) == "RUNNING"
        assert (steps[0].read_output(), steps[0].read_error()) == (2 * text, "oops\n")
        assert (steps[1].get_info().exit_status, steps[2].get_info().terminating_signal) == (137, "SIGKILL")
        assert "no-such-command" in (steps[3].get_info().annotation or "")
        assert list(steps[5].tail()) == [f"{steps[5].step_id} a,b\n"]
        allocation.job.reap()
        assert not lab.path(steps[0].get_info().output_path).exists()

    def test_allocations__steps_share_the_slots_and_ending_one_leaves_the_others(self, lab: Lab) -> None:
        with allocate(lab, slots=2) as allocation:
            assert [machine.slots for machine in allocation.machines] == [2]
            scripts = (EXITS_0_ON_TERM, f": > second; {AT_GATE}", ": > third", ": > fourth")
            first, second, third, fourth = (allocation.run(sh(script)) for script in scripts)
            lab.until(lambda: lab.has("begun") and lab.has("second"), "two steps to run together")
            assert [step.get_state()[0].name for step in (second, third)] == ["RUNNING", "QUEUED"]
            with pytest.raises(drmaa2.TimeoutException):
                third.wait_started(0.1)
            lab.until(lambda: len(allocation.job.get_steps()) == 2, "the scheduler to list both")
            fourth.terminate()
            first.terminate()
            assert outcomes(lab, first, third, fourth) == ["FAILED CANCELLED", "DONE", "FAILED CANCELLED"]
            assert second.get_state()[0].name == "RUNNING"
            lab.open_gate()
            assert outcomes(lab, second) == ["DONE"]
        assert first.read_output() == "saved\n"
        assert not lab.has("fourth")

    def test_allocations__a_step_runs_a_copy_on_each_machine_and_fails_with_any(self, lab: Lab) -> None:
        with allocate(lab, nodes=2) as allocation:
            names = [machine.machine_name or "" for machine in allocation.machines][::-1]
            ranked = allocation.run(sh('echo $DRMAA2PY_NODE_RANK $(cat "$DRMAA2PY_HOSTFILE")'), names)
            failing = allocation.run(sh(f'[ "$DRMAA2PY_NODE_RANK" = 0 ] || exit 7; {FOR_EVER}', nodes=2))
            assert outcomes(lab, ranked, failing) == ["DONE", "FAILED EXITED"]
        assert ranked.read_output() == "".join(f"{rank} {' '.join(names)}\n" for rank in (0, 1))
        assert failing.get_info().exit_status == 7

    def test_allocations__a_step_that_cannot_fit_is_refused_at_once(self, lab: Lab) -> None:
        with allocate(lab) as allocation:
            too_large: dict[str, Any] = {"min_slots": 4096, "nodes": 2, "gpus": 1, "min_phys_memory": "1G"}
            for field, value in too_large.items():
                with pytest.raises(drmaa2.InvalidArgumentException, match=field):
                    allocation.run(sh().replace(**{field: value}))
            with pytest.raises(drmaa2.InvalidArgumentException, match="elsewhere"):
                allocation.run(sh(), ["elsewhere"])
            with pytest.raises(drmaa2.UnsupportedAttributeException, match="queue_name"):
                allocation.run(sh(queue_name="any"))
        with pytest.raises(drmaa2.InvalidStateException, match="released"):
            allocation.run(sh())
        with pytest.raises(drmaa2.InvalidArgumentException, match="remote_command"):
            lab.session.allocate(JobTemplate(remote_command="true"))
        assert allocation.get_steps() == []

    def test_allocations__an_interrupt_gives_the_machines_back(self, lab: Lab) -> None:
        with pytest.raises(KeyboardInterrupt), allocate(lab) as allocation:
            steps = run_two_in_turn(allocation, HEARTBEAT)
            lab.until(lambda: lab.has("heartbeat"), "the step to begin")
            raise KeyboardInterrupt
        assert outcome(allocation.job.last_info) == "FAILED CANCELLED", allocation.job.last_info
        assert outcomes(lab, *steps) == ["FAILED CANCELLED"] * 2
        assert lab.heartbeat_has_stopped()

    def test_allocations__a_request_that_times_out_is_withdrawn(self, lab: Lab) -> None:
        lab.needs("allocate", "submit_as_hold")
        with pytest.raises(drmaa2.TimeoutException):
            lab.session.allocate(JobTemplate(submit_as_hold=True), timeout=0.2)
        assert lab.outcomes(*lab.session.get_jobs()) == ["FAILED CANCELLED"]

    def test_allocations__steps_end_with_the_reason_of_their_allocation(self, lab: Lab) -> None:
        with allocate(lab, time_limit=12) as allocation:
            steps = run_two_in_turn(allocation, EXITS_0_ON_TERM)
            assert outcomes(lab, *steps) == ["FAILED TIME_LIMIT"] * 2
            assert lab.outcomes(allocation.job) == ["FAILED TIME_LIMIT"]
            with pytest.raises(drmaa2.InvalidStateException):
                allocation.run(sh())

    def test_allocations__the_machines_are_given_back_when_the_caller_is_killed(self, lab: Lab) -> None:
        lab.needs("allocate")
        with subprocess.Popen(
            [sys.executable, "-c", ALLOCATE_AND_STAY, HEARTBEAT],
            env=os.environ | {"DRMAA2PY_GRACE_PERIOD": "8"},
            stdin=subprocess.PIPE,
        ) as caller:
            lab.until(lambda: lab.has("heartbeat") or caller.poll() is not None, "the step to begin")
            caller.kill()
        assert caller.returncode == -signal.SIGKILL
        [job] = lab.session.get_jobs()
        assert lab.outcomes(job) == ["FAILED EXITED"]
        assert "no sign of life for 8 seconds" in job.read_error()
        lab.until(lab.heartbeat_has_stopped, "the step to end")

    def test_allocations__are_not_retried(self, lab: Lab) -> None:
        with pytest.raises(drmaa2.Drmaa2Exception, match=r"retry|cannot allocate"):
            lab.session.allocate(JobTemplate(retry=drmaa2.Retry(2)))

    def test_allocations__are_refused_where_undeclared(self, lab: Lab) -> None:
        if not lab.session.supports("allocate"):
            with pytest.raises(drmaa2.UnsupportedOperationException, match="allocate"):
                lab.session.allocate(JobTemplate())
        assert lab.session.get_jobs() == []

    def test_allocations__spawn_gives_a_terminal(self, lab: Lab) -> None:
        script = 'test -t 0 && echo ready; read -r word; echo "got $word in $1"; read -r word'
        with allocate(lab) as allocation:
            if not lab.session.supports("spawn"):
                with pytest.raises(drmaa2.UnsupportedOperationException, match="terminal"):
                    allocation.spawn(["sh"])
                pytest.skip("spawn is not declared")
            child = allocation.spawn(["sh", "-c", script, "sh", "a b"], timeout=lab.patience)
            child.expect_exact("ready")
            child.sendline("plum")
            child.expect_exact("got plum in a b")
        assert not child.isalive()
        child.close()
