"""Retries on a real Slurm, with the caller gone: each test closes its session before anything fails."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from drmaa2py import Retry
from tests.script.support import ending, path_without_bash, run, sh, until
from tests.script.unwatched import Unwatched, lines

NOTE = 'echo "$DRMAA2PY_ATTEMPT $SLURM_MEM_PER_NODE" >>"ran$DRMAA2PY_INDEX"'
NOTE_LIMIT = 'echo "$DRMAA2PY_ATTEMPT $(squeue -h -j $SLURM_JOB_ID -o %l)" >>ran'
FIRST_WAITS = '[ "$DRMAA2PY_ATTEMPT" != 1 ] || sleep 600'
AFTER = "cat ran* >seen"


def needs(mib):
    """It holds that much until Slurm kills it, unless it has been granted more."""
    hold = f"import time; x = b'x' * ({mib} << 20); time.sleep(600)"
    return f'[ "${{SLURM_MEM_PER_NODE:-0}}" -gt {mib} ] || {sys.executable} -c "{hold}"'


@pytest.fixture
def unwatched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Unwatched() as jobs:
        yield jobs


@pytest.fixture
def strict(cluster):
    return cluster("slurm-strict")


def submit(unwatched, template, **fields):
    """The job `job`, and `next`, which waits for its success. Both are held until the session is closed."""
    with unwatched.session() as session:
        job = session.run_job(template.replace(submit_as_hold=True), key="job")
        session.run_job(sh(AFTER, after_success=job, **fields), key="next")
    run("scontrol", "release", job.job_id)
    return job.job_id


def test_a_job_that_is_killed_for_memory_gets_more(strict, unwatched, monkeypatch):
    monkeypatch.setenv("KEPT", "a 'b'\n$c")
    code = f'{NOTE}; echo "$DRMAA2PY_JOB_ID $KEPT$_d2_sbatch"; {needs(150)}'
    job_id = submit(unwatched, sh(code, min_phys_memory="100M", retry=Retry(3)))
    unwatched.until_idle()
    assert lines("seen") == ["1 100", "2 200"]
    assert unwatched.outcomes("job", "next") == ["DONE EXITED 2", "DONE EXITED 1"]
    with unwatched.session() as session:
        first, second = session.find_job("job").get_attempts()
        assert session.find_job("next").read_error() == ""
    assert first.termination_reason.name == "MEMORY_LIMIT"
    assert "exceeded memory limit" in Path(first.error_path).read_text()
    assert {Path(each.output_path).read_text() for each in (first, second)} == {f"{job_id} a 'b'\n$c\n"}
    assert not list(Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.env"))


def test_only_the_failed_tasks_of_an_array_run_again_and_then_its_dependant(strict, unwatched):
    code = f"{NOTE}; case $DRMAA2PY_INDEX$DRMAA2PY_ATTEMPT in 3?) {needs(150)} ;; 71) exit 75 ;; esac"
    with unwatched.session() as session:
        template = sh(code, min_phys_memory="100M", retry=Retry(2), submit_as_hold=True)
        array = session.run_array(template, "0,3,7")
        session.run_job(sh(AFTER, after_success=array), key="next")
    run("scontrol", "release", array.jobs[0].job_id.partition("_")[0])
    unwatched.until_idle()
    assert [lines(f"ran{index}") for index in (0, 3, 7)] == [
        ["1 100"],
        ["1 100", "2 200"],
        ["1 100", "2 100"],
    ]
    assert len(lines("seen")) == 5
    assert unwatched.outcomes() == [f"DONE EXITED {attempt}" for attempt in (1, 2, 2, 1)]


def test_time_grows_up_to_the_maximum_given(strict, unwatched):
    retry = Retry(5, time_factor=3, max_time="2s")
    submit(unwatched, sh(f"{NOTE_LIMIT}; sleep 600", time_limit="1s", retry=retry))
    unwatched.until_idle()
    assert (lines("ran"), lines("seen")) == (["1 1:00", "2 1:00"], [])
    assert unwatched.outcomes("job") == ["FAILED TIME_LIMIT 2"]
    assert unwatched.outcomes("next")[0].startswith("FAILED DEPENDENCY")


@pytest.mark.parametrize(
    "on_term", ["trap 'exit 75' TERM", pytest.param("trap '' TERM", marks=pytest.mark.slow)]
)
def test_a_plain_scancel_starts_no_attempt(strict, unwatched, on_term):
    job_id = submit(
        unwatched, sh(f"{on_term}; {NOTE}; sleep 600 & wait", min_phys_memory="100M", retry=Retry(3))
    )
    unwatched.until(lambda: lines("ran"), "the job to start")
    run("scancel", job_id)
    unwatched.until_idle()
    assert (lines("ran"), lines("seen")) == (["1 100"], [])
    assert unwatched.outcomes("job") == ["FAILED CANCELLED 1"]


def test_a_job_that_is_cancelled_between_attempts_keeps_nothing_of_the_last(strict, unwatched):
    job_id = submit(unwatched, sh(f"{NOTE}; exit 75", min_phys_memory="100M", retry=Retry(3)))
    until(lambda: [job_id, "PENDING", "BeginTime"] in [row[:3] for row in unwatched.rows()], "the requeue")
    run("scancel", job_id)
    unwatched.until_idle()
    assert (lines("ran"), lines("seen")) == (["1 100"], [])
    with unwatched.session() as session:
        assert ending(session.find_job("job")) == "FAILED CANCELLED None"


@pytest.mark.slow
@pytest.mark.parametrize("has_bash", [True, False])
def test_a_job_that_checkpoints_runs_through_three_time_limits(strict, unwatched, monkeypatch, has_bash):
    if not has_bash:
        monkeypatch.setenv("PATH", path_without_bash(Path("bin").absolute()))
    code = """trap 'echo saved; exit 75' USR1; echo $DRMAA2PY_ATTEMPT >>ran
        [ $DRMAA2PY_ATTEMPT = 4 ] || { sleep 600 & wait; }"""
    submit(unwatched, sh(code, time_limit="60s", warning_time="57s", retry=Retry(9), output_path="log"))
    unwatched.until_idle()
    assert (lines("seen"), lines("log")) == (["1", "2", "3", "4"], ["saved"] * 3)
    assert unwatched.outcomes("job", "next") == ["DONE EXITED 4", "DONE EXITED 1"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slurm-strict", "slurm-current-strict"])
@pytest.mark.parametrize("on_term", ["", "trap '' TERM"])
def test_slurms_own_time_limit_is_raised_up_to_the_partitions(cluster, unwatched, name, on_term):
    cluster(name)
    code = f"{on_term}\n{NOTE_LIMIT}; {FIRST_WAITS}"
    submit(unwatched, sh(code, time_limit="1m", queue_name="short", retry=Retry(2, time_factor=9)))
    unwatched.until_idle()
    assert lines("seen") == ["1 1:00", "2 5:00"]
    assert unwatched.outcomes("job", "next") == ["DONE EXITED 2", "DONE EXITED 1"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slurm-strict", "slurm-current-strict"])
@pytest.mark.parametrize("clean", [False, True])
def test_memory_grows_from_a_native_option_up_to_the_sites_maximum(private_cluster, unwatched, name, clean):
    private_cluster(name, settings={"MaxMemPerNode": 250})
    native = {"slurm": ["--mem-per-cpu=50", "--comment=mine"]}
    template = sh(f"{NOTE}; {needs(300)}", native_options=native, retry=Retry(9), clean_environment=clean)
    submit(unwatched, template)
    unwatched.until_idle()
    assert lines("ran") == ["1 ", "2 200", "3 250"]
    assert unwatched.outcomes("job") == ["FAILED MEMORY_LIMIT 3"]


@pytest.mark.slow
def test_a_helper_that_waits_until_slurm_has_forgotten_the_job_still_retries_it(private_cluster, unwatched):
    private_cluster("slurm-bare-strict")
    code = f"{NOTE}; until [ -e go ]; do sleep 0.2; done; {needs(150)}"
    job_id = submit(unwatched, sh(code, min_phys_memory="100M", retry=Retry(2)))
    unwatched.until(lambda: lines("ran"), "the job to start")
    [helper] = [row[0] for row in unwatched.rows() if row[-1].endswith(".retry")]
    run("scontrol", "hold", helper)
    Path("go").touch()
    unwatched.until(lambda: job_id not in [row[0] for row in unwatched.rows("--states=all")], "the purge")
    run("scontrol", "release", helper)
    unwatched.until_forgotten()
    assert lines("seen") == ["1 100", "2 200"]
    assert unwatched.outcomes("job", "next") == ["DONE EXITED 2", "DONE EXITED 1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "on", "outcome"),
    [
        ("REQUEUE", "PREEMPTED", "DONE EXITED 2"),
        ("CANCEL", "PREEMPTED", "DONE EXITED 2"),
        ("REQUEUE", "TIME_LIMIT", "FAILED PREEMPTED 1"),
    ],
)
def test_a_preempted_job_runs_again_if_it_may(private_cluster, unwatched, mode, on, outcome):
    private_cluster("slurm-strict", extra_lines=[f"PartitionName=low Nodes=n1 PreemptMode={mode}"])
    template = sh(f"{NOTE}; {FIRST_WAITS}", min_phys_memory="100M", min_slots=16, queue_name="low")
    submit(unwatched, template.replace(retry=Retry(2, on=on)))
    unwatched.until(lambda: lines("ran"), "the job to start")
    run("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    unwatched.until_idle()
    assert lines("seen") == (["1 100", "2 100"] if on == "PREEMPTED" else [])
    assert unwatched.outcomes("job") == [outcome]
    assert len(lines("ran")) == int(outcome[-1])


@pytest.mark.slow
@pytest.mark.parametrize(("machines", "second"), [(["n1", "n2"], "n2"), (["n1"], "n1")])
def test_a_node_that_failed_is_avoided_where_another_fits(private_cluster, unwatched, machines, second):
    slurm = private_cluster("slurm-strict")
    code = f'echo "$SLURMD_NODENAME" >>ran; {FIRST_WAITS}'
    submit(unwatched, sh(code, candidate_machines=machines, retry=Retry(2)))
    unwatched.until(lambda: lines("ran"), "the job to start")
    slurm.admin(["scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=test"])
    slurm.admin(["scontrol", "update", "NodeName=n1", "State=RESUME"], check=False)  # it may be back already
    unwatched.until_idle()
    assert lines("seen") == ["n1", second]
    assert unwatched.outcomes("job") == ["DONE EXITED 2"]
    with unwatched.session() as session:
        reasons = [each.termination_reason.name for each in session.find_job("job").get_attempts()[:-1]]
    assert reasons == ["NODE_FAILURE"]


@pytest.mark.slow
def test_a_site_that_lets_nobody_change_a_job_gets_a_new_one(strict, unwatched, monkeypatch, tmp_path):
    refusal = "case $* in *TimeLimit=*) echo 'Access/permission denied' >&2; exit 1 ;; esac"
    Path("scontrol").write_text(f'#!/bin/sh\n{refusal}\nexec {shutil.which("scontrol")} "$@"\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    submit(unwatched, sh(f"{NOTE_LIMIT}; {FIRST_WAITS}", time_limit="2s", retry=Retry(2, time_factor=50)))
    unwatched.until_idle()
    assert lines("seen") == ["1 1:00", "2 2:00"]
    assert unwatched.outcomes("job", "next") == ["DONE EXITED 2", "DONE EXITED 1"]


@pytest.mark.slow
def test_a_caller_and_a_helper_that_race_start_each_attempt_once(strict, unwatched):
    with unwatched.session() as session:
        template = sh(f"{NOTE}; {needs(250)}", min_phys_memory="100M", retry=Retry(3))
        array = session.run_array(template, "1-4", max_parallel=2)
        assert {ending(job) for job in array.jobs} == {"DONE EXITED 0"}
    unwatched.until_idle()
    assert [lines(f"ran{index}") for index in range(1, 5)] == [["1 100", "2 200", "3 400"]] * 4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["slurm-strict", "slurm-current-strict"])
def test_a_qos_bounds_what_a_job_and_its_helper_ask_for(private_cluster, unwatched, name):
    """Slurm accepts a job that is past such limits, and never starts it."""
    slurm = private_cluster(name, settings={"AccountingStorageEnforce": "limits,qos"})
    limits = ["MaxWall=3", "MaxTRESPerJob=mem=170", "MinTRESPerJob=cpu=4"]
    slurm.admin(["sacctmgr", "--immediate", "modify", "qos", "normal", "set", *limits])
    until(lambda: "MaxWallPJ=3" in run("scontrol", "show", "assoc_mgr", "flags=qos"), "the limits")
    code = (
        f"{NOTE_LIMIT}; echo $SLURM_MEM_PER_NODE >>ran; {needs(150)}; [ $DRMAA2PY_ATTEMPT = 3 ] || sleep 600"
    )
    retry = Retry(3, memory_factor=9, time_factor=100)
    size = {"min_slots": 4, "min_phys_memory": "100M", "time_limit": "15s"}
    submit(unwatched, sh(code, retry=retry, **size), **size)
    unwatched.until_idle()
    assert lines("seen") == ["1 1:00", "100", "2 1:00", "170", "3 3:00", "170"]


@pytest.mark.slow
def test_memory_grows_up_to_that_of_nodes_that_are_private(strict, unwatched):
    """It would be too much to use, so the job notes the kill as its script would for a cgroup's."""
    kill = 'echo "fail MEMORY_LIMIT injected" >>"${LOG%.out}.rec"'
    code = f'{NOTE}; LOG=$(readlink /proc/$$/fd/1); [ "$DRMAA2PY_ATTEMPT" = 2 ] || {kill}'
    submit(unwatched, sh(code, min_phys_memory="9000M", retry=Retry(2)))
    unwatched.until_idle()
    assert lines("seen") == ["1 9000", "2 16000"]
