"""Packed commands on each scheduler: what they see of their shared job, and what its end does to them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import JobState, Retry
from drmaa2py.futures import JobExecutor
from tests.faults.callers import elsewhere
from tests.script.support import COUNT_TERMS, EVERYWHERE, PATIENCE, await_ready, ending, run, sh, slow, until
from tests.script.unwatched import lines

WAITS = "until [ -e go ]; do sleep 0.1; done"
INDICES = ("DRMAA2PY_INDEX", "DRMAA2PY_LOCAL_TASK", "SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX")
INDICES += ("SGE_TASK_ID", "LSB_JOBINDEX")
SLOTS = ("DRMAA2PY_SLOTS", "SLURM_CPUS_PER_TASK", "NSLOTS", "NCPUS", "LSB_DJOB_NUMPROC")


def end_shared_job(session, command):
    """As somebody else would, who knows only the scheduler's id."""
    shared_id = command.job_id.removeprefix("pack-").rpartition("-")[0]
    run(sys.executable, "-m", "drmaa2py", "cancel", "--contact", session.contact, shared_id)


@pytest.mark.parametrize("name", EVERYWHERE)
def test_a_command_sees_the_callers_variables_its_own_slots_and_no_index(connect, name, monkeypatch):
    monkeypatch.setenv("KEPT", "a 'b'\n$c")
    monkeypatch.setenv("BASH_FUNC_greet%%", "() { echo hello; }")
    show = [sys.executable, "-c", "import json, os; print(json.dumps({**os.environ}))"]
    template = drmaa2py.JobTemplate(remote_command=show[0], args=show[1:], setup=["greet >&2"])
    for job in connect(name).run_jobs([template] * 3, per_job=2, at_once=2):
        assert (ending(job), job.read_error()) == ("DONE EXITED 0", "hello\n")
        seen = json.loads(job.read_output())
        assert (seen["KEPT"], seen["DRMAA2PY_JOB_ID"]) == ("a 'b'\n$c", job.job_id)
        assert {seen.get(each, "") for each in INDICES} <= {"", "undefined", "0"}
        assert {seen.get(each, "1") for each in SLOTS} == {"1"}


@pytest.mark.parametrize("name", EVERYWHERE)
def test_a_cancel_of_the_shared_job_ends_what_has_not_ended_with_one_term(connect, name):
    session, code = connect(name), f"trap '' INT; echo $$ >>pids; {COUNT_TERMS}"
    jobs = session.run_jobs([sh("true"), sh(code), sh(code), sh("touch ran")], per_job=4, at_once=2)
    await_ready(*jobs[1:3])
    end_shared_job(session, jobs[0])
    assert [ending(job).rpartition(" ")[0] for job in jobs] == ["DONE EXITED", *["FAILED CANCELLED"] * 3]
    until(lambda: not any(os.path.exists(f"/proc/{pid}/cwd") for pid in lines("pids")), "the commands to die")
    terms = "" if name == "sge" else "TERM\n"  # qdel sends only KILL
    assert [job.read_output() for job in jobs[1:3]] == [f"ready\n{terms}"] * 2
    assert not Path("ran").exists()


@pytest.mark.parametrize("name", EVERYWHERE)
def test_many_plain_commands_and_calls_keep_their_own_outcomes(connect, name):
    """Enough of them for `plain_worker.py` to start them."""
    session, code = connect(name), f"trap '' INT; echo $$ >>pids; {COUNT_TERMS}"
    codes = ["ps -o comm= -p $PPID", "exit 3", "kill 0", "echo $DRMAA2PY_JOB_ID", code, *["touch ran"] * 3]
    jobs = session.run_jobs(map(sh, codes), per_job=8)
    await_ready(jobs[4])
    end_shared_job(session, jobs[0])
    reasons = ["DONE EXITED", "FAILED EXITED", "FAILED SIGNALED", "DONE EXITED", *["FAILED CANCELLED"] * 4]
    assert [ending(job).rpartition(" ")[0] for job in jobs] == reasons
    until(lambda: not os.path.exists(f"/proc/{lines('pids')[0]}/cwd"), "the command to die")
    outputs = ["python3\n", "", "", f"{jobs[3].job_id}\n", "ready\n" + "TERM\n" * (name != "sge")]
    assert [job.read_output() for job in jobs[:5]] == outputs
    assert jobs[0].last_info.cpu_time is not None and not Path("ran").exists()

    with JobExecutor(contact=session.contact) as executor:
        alone, calls = executor.submit(pow, 2, 5), executor.submit_many(lambda n: 8 // n, range(8), per_job=8)
        assert isinstance(calls[0].exception(), ZeroDivisionError)
        assert [call.result() for call in (alone, *calls[1:])] == [32, 8, 4, 2, 2, 1, 1, 1]


WRAPPERS = {
    "none": 'exec "$python" "$@"',
    "takes descriptor 3": 'exec "$python" "$@" 3>>log',
    "has a pipe on 3": 'mkfifo $$; exec "$python" "$@" 3<>$$',
    "takes descriptor 5": 'exec "$python" "$@" 5</dev/null',
    "stays the parent": '"$python" "$@"; exit',
    "has its own process numbers": 'exec unshare -Urpf "$python" "$@"',
    "makes a generator": 'PYTHONPATH=$PWD exec "$python" "$@"',
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_calls_run_once_and_are_forked_only_from_a_python_that_is_fit_for_it(connect, kind):
    if "unshare" in WRAPPERS[kind] and subprocess.call("unshare -Urpf true", shell=True):
        pytest.skip("needs user namespaces")
    session, wrapper = connect("local"), Path("python").absolute()
    wrapper.write_text(f"#!/bin/sh\npython={sys.executable}\n{WRAPPERS[kind]}\n")
    wrapper.chmod(0o755)
    Path("sitecustomize.py").write_text("import random\ndice = random.Random()")

    def call(n):
        with open("ran", "a") as file:
            print(n, file=file)
        dice = getattr(sys.modules.get("sitecustomize"), "dice", None)
        return "/dev/null/worker" in Path("/proc/self/cmdline").read_text(), dice.random() if dice else n

    with JobExecutor(contact=session.contact, python=str(wrapper)) as executor:
        calls = executor.submit_many(call, range(8), per_job=8)
        are_forked, drawn = zip(*(each.result(PATIENCE) for each in calls), strict=True)
    assert (set(are_forked), len(set(drawn))) == ({kind == "none"}, 8)
    assert lines("ran") == [*map(str, range(8))]


@pytest.mark.parametrize("name", ["local", *slow("sge", "pbs", "lsf")])
def test_after_a_kill_of_the_runner_only_what_had_not_begun_runs(connect, name):
    runner = "$(ps -ww -o args= -p $PPID | awk '{ print $(NF - 1) }')"
    codes = ["echo 0 >>ran", f"echo 1 >>ran; kill -KILL {runner}; sleep 600", "echo 2 >>ran"]
    jobs = connect(name).run_jobs(map(sh, codes), per_job=3)
    assert [ending(job).rpartition(" ")[0] for job in jobs] == [
        "DONE EXITED",
        "FAILED SIGNALED",
        "DONE EXITED",
    ]
    assert lines("ran") == ["0", "1", "2"]


@pytest.mark.parametrize("name", ["local", *slow("slurm-strict", "sge", "pbs", "lsf")])
def test_dependants_scripts_judge_commands_with_the_caller_gone(cluster, open_session, name):
    contact = "local?slots=8" if name == "local" else cluster(name).contact
    with drmaa2py.create_job_session("night", contact) as session:
        good, bad, cancelled, far = session.run_jobs(map(sh, [WAITS, "exit 1", "true", "true"]), per_job=3)
        cancelled.terminate()
        for kind in ("after_success", "after_failure", "after_any"):
            for label, jobs in {"good": [good, far], "bad": [good, bad], "cancelled": [cancelled]}.items():
                session.run_job(sh(f"echo {kind} {label} >>ran", **{kind: jobs}), key=f"{kind} {label}")
    Path("go").touch()
    expected = ["after_success good", "after_failure bad", "after_failure cancelled"]
    expected += [f"after_any {label}" for label in ("good", "bad", "cancelled")]
    until(lambda: len(lines("ran")) >= len(expected), "the dependants to run")
    with drmaa2py.open_job_session("night") as session:
        endings = {job.key: ending(job) for job in session.get_jobs() if job.key}
    assert sorted(lines("ran")) == sorted(expected)
    assert {end for key, end in endings.items() if key not in expected} == {"FAILED DEPENDENCY None"}


@pytest.mark.parametrize("name", ["local", *slow("slurm-strict", "sge")])
def test_a_dependant_waits_for_a_commands_retry(connect, name):
    session = connect(name)
    code = f'{WAITS}; echo "$DRMAA2PY_JOB_ID $DRMAA2PY_ATTEMPT" | tee -a ran; [ $DRMAA2PY_ATTEMPT = 3 ] || exit 75'
    retried, _ = session.run_jobs([sh(code, retry=Retry(3)), sh("true", retry=Retry(3))], per_job=2)
    then, otherwise = (
        session.run_job(sh("cat ran", **{kind: retried})) for kind in ("after_success", "after_failure")
    )
    last = session.run_job(sh("true", after_success=then))
    Path("go").touch()
    assert [*map(ending, (then, otherwise, last))] == [
        "DONE EXITED 0",
        "FAILED DEPENDENCY None",
        "DONE EXITED 0",
    ]
    expected = [f"{retried.job_id} {attempt}\n" for attempt in (1, 2, 3)]
    assert then.read_output() == "".join(expected)
    assert [Path(each.output_path).read_text() for each in retried.get_attempts()] == expected
    until(lambda: not list(Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.env")), "the variables to go")


@pytest.mark.parametrize(("last", "per_job", "left"), [("exit 3", 2, 0), ("true", 3, 0), ("exit 75", 2, 1)])
def test_inherited_variables_leave_the_disk_unless_a_retry_is_due(open_session, last, per_job, left):
    def submit():
        templates = [sh(code, retry=Retry(2)) for code in (WAITS, "true", f"{WAITS}; {last}")]
        drmaa2py.create_job_session("night", "local?slots=8").run_jobs(templates, per_job=per_job)

    elsewhere(submit)  # this process would go on to submit the retry
    Path("go").touch()
    state = Path(os.environ["DRMAA2PY_STATE_DIR"])

    def ended():
        return sum("\nexit 0" in path.read_text() for path in state.rglob("*.rec"))

    until(lambda: ended() == 4 - per_job, "the shared jobs to end")
    assert len(list(state.rglob("*.env"))) == left


@pytest.mark.timeout(900)
@pytest.mark.parametrize("count", [1000, *slow(100_000)])
def test_keyed_commands_leave_few_files(connect, count):
    session = connect("local")
    templates = [drmaa2py.JobTemplate(remote_command="true", args=[n]) for n in range(count)]
    jobs = session.run_jobs(templates, keys=map(str, range(count)), per_job=500)
    assert {info.job_state for info in session.wait_all_terminated(jobs, count)} == {JobState.DONE}
    state = Path(os.environ["DRMAA2PY_STATE_DIR"])
    until(lambda: sum(1 for _ in state.rglob("*")) < count / 10, "the empty streams to go")
