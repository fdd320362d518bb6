"""`JobExecutor`: calls that stand alone, keys, `max_workers`, checkpoints and packing."""

import concurrent.futures as futures
import functools
import hashlib
import logging
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobState, JobTemplate, Retry, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .conftest import end_all_jobs
from .support import LONG, jobs_of, run_program

require_module("cloudpickle")
from drmaa2py.futures import Continue, JobExecutor, JobFailedError, warned  # noqa: E402

SLOW = pytest.mark.slow


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start(template, contact=, ...)` gives an executor in the session "calls". Jobs run in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    executors = []

    def make(template=None, contact="local?slots=8", **options):
        executors.append(JobExecutor(template, contact=contact, session_name="calls", **options))
        return executors[-1]

    yield make
    end_all_jobs()
    for executor in executors:
        executor.shutdown()


def by_value():
    """A function of this module would make each job import pytest."""

    def noted(n):
        with open("ran", "a") as file:
            print(n, file=file)
        return 12 // n

    def gated(name):
        open(f"{name}.started", "w").close()
        while not os.path.exists(f"{name}.go") and not os.path.exists("all.go"):
            time.sleep(0.05)
        return name

    return noted, gated


noted, gated = by_value()


def ran():
    return sorted(map(int, Path("ran").read_text().split()))


def started():
    return {path.stem for path in Path().glob("*.started")}


def outcomes(calls):
    return [type(call.exception(LONG)) if call.exception(LONG) else call.result() for call in calls]


def command(*words):
    return subprocess.run([sys.executable, "-m", "drmaa2py", *words], capture_output=True, text=True).stdout


def test_no_call_touches_another(start):
    executor = start(contact="local?slots=1")
    calls = executor.submit_many(noted, [0, threading.Lock(), 3, 4])
    assert outcomes(calls) == [ZeroDivisionError, TypeError, 4, 3]
    assert executor.session.get_jobs() == [call.job for call in calls if call.job]
    assert outcomes(executor.submit_many(pow, [2, 3], [5, 2, 7])) == [32, 9]
    assert executor.submit_many(abs, []) == executor.submit_many(abs, [], keys=[]) == []


def test_a_further_point_runs_alone_and_any_executor_collects_them_all(start):
    assert outcomes(start().submit_many(noted, [1, 0, 2], keys=["a", "b", "c"])) == [12, ZeroDivisionError, 6]
    assert outcomes(start().submit_many(noted, [3, 2, 1], keys=["d", "c", "a"])) == [4, 6, 12]
    executor = start()
    assert list(executor.map(abs, [-1, -2, -3], chunksize=2, key="m")) == [1, 2, 3]
    executor.session.run_job(JobTemplate(remote_command="true"), key="no call").wait_terminated(LONG)
    found = start().futures()
    assert all(future.done() for future in found.values())
    expected = {"a": 12, "b": ZeroDivisionError, "c": 6, "d": 4, "m#1": [1, 2], "m#2": [3]}
    assert dict(zip(found, outcomes(found.values()), strict=True)) == expected
    assert (ran(), len(jobs_of("calls"))) == ([0, 1, 2, 3], 7)

    for words, (function, argument, key) in {
        "'a' belongs to calls with other arguments.*reuse_results=True": (noted, 5, "a"),
        "'a' belongs to calls of another function": (abs, 1, "a"),
        "a job that is no call": (abs, 1, "no call"),
    }.items():
        with pytest.raises(InvalidArgumentException, match=words):
            executor.submit_many(function, [argument], keys=[key])
    assert outcomes(executor.submit_many(abs, [-5, -7], keys=["a", "b"], reuse_results=True)) == [12, 7]
    assert start().futures()["b"].result(0) == 7


def test_futures_gives_unfinished_calls_too(start):
    start().submit_many(gated, ["a"], keys=["a"])
    (future,) = start().futures().values()
    wait_until(future.running, "the start")
    Path("a.go").touch()
    assert future.result(LONG) == "a"


def test_a_map_that_the_last_release_has_stored(start):
    """Its files and commands, as that release made them. One job has not started yet."""
    executor = start()
    folder = Path(
        executor.session.get_files_folder(), f"calls-{hashlib.sha256(b'k').hexdigest()[:24]}-2-by-1"
    )
    pickles = [pickle.dumps(each) for each in [(sys.path, pickle.dumps(abs)), [((-1,), {})], [((-2,), {})]]]
    offsets = [sum(map(len, pickles[:n])).to_bytes(8, "big") for n in (3, 2, 1, 0)]
    folder.mkdir()
    (folder / "calls").write_bytes(b"".join(pickles + offsets))
    worker = Path(drmaa2py.__file__).with_name("futures") / "_worker.py"
    done, held = executor.session.run_jobs(
        [
            JobTemplate(remote_command=sys.executable, args=[worker, folder, n], submit_as_hold=n == 2)
            for n in (1, 2)
        ],
        keys=["k#1", "k#2"],
    )
    done.wait_terminated(LONG)
    with pytest.raises(InvalidArgumentException, match=r"an earlier release.*reuse_results=True"):
        executor.map(abs, [-1, -2], key="k")
    results = executor.map(abs, [-1, -2], key="k", reuse_results=True)
    held.release()
    assert (list(results), len(jobs_of("calls"))) == ([1, 2], 2)


def test_bad_input(start):
    executor = start()
    for words, call in {
        "keys: there are 1 for 2 calls": lambda: executor.submit_many(abs, [1, 2], keys=["a"]),
        "keys: there are more for 1": lambda: executor.submit_many(abs, [1], keys=iter(str, None)),
        "keys: expected one for each": lambda: executor.submit_many(abs, [1, 2], keys="ab"),
        "in their order": lambda: executor.submit_many(abs, [1, 2], keys={"a", "b"}),
        "keys: expected text, got 1": lambda: executor.submit_many(abs, [1], keys=[1]),
        "'a' is repeated": lambda: executor.submit_many(abs, [1, 2], keys=["a", "a"]),
        "keys: give the executor": lambda: JobExecutor(contact="local").submit_many(abs, [1], keys=["a"]),
        "futures: give the executor": lambda: JobExecutor(contact="local").futures(),
        "per_job: must be": lambda: executor.submit_many(abs, [1], per_job=0),
        "at_once: must be at most": lambda: executor.submit_many(abs, [1], at_once=2),
        "max_workers: must be": lambda: start(max_workers=0),
        "python: expected": lambda: start(python=3.11),
    }.items():
        with pytest.raises(InvalidArgumentException, match=words):
            call()
    assert jobs_of("calls") == []


@pytest.mark.parametrize("where", ["local", "slurm", pytest.param("sge", marks=SLOW)])
def test_max_workers_holds_over_all_submissions_with_the_caller_gone(start, cluster, tmp_path, where):
    contact = "local?slots=8" if where == "local" else cluster(where).contact
    program = """
        import os, sys, time
        from drmaa2py.futures import JobExecutor

        def work(name):
            with open("log", "a") as file:
                print(1, file=file, flush=True)
                while not os.path.exists("go"):
                    time.sleep(0.05)
                time.sleep(0.2)
                print(-1, file=file)

        executor = JobExecutor(contact=sys.argv[1], session_name="calls", max_workers=2)
        executor.submit_many(work, sys.argv[2], keys=list(sys.argv[2]))
        for name in sys.argv[3]:
            executor.submit(work, name)
    """
    run_program(tmp_path, program, contact, "abc", "")
    run_program(tmp_path, program, contact, "abcd", "xy")
    log = Path("log")
    wait_until(lambda: log.exists() and len(log.read_text().split()) >= 2, "two calls")
    Path("go").touch()
    wait_until(lambda: len(log.read_text().split()) == 12, "all calls", timeout=LONG)
    changes = list(map(int, log.read_text().split()))
    assert max(sum(changes[:n]) for n in range(12)) == 2


def test_a_cancel_lets_no_call_pass_max_workers_and_a_free_place_is_used(start):
    executor = start(max_workers=2)
    a, b, c, d, e = (executor.submit(gated, name) for name in "abcde")
    wait_until(lambda: started() == {"a", "b"}, "two calls")
    assert c.cancel()
    c.job.wait_terminated(LONG)
    Path("b.go").touch()
    Path("d.go").touch()
    assert outcomes([b, d]) == ["b", "d"]
    assert executor.submit(abs, -1).result(LONG) == 1
    assert started() == {"a", "b", "d"}
    Path("all.go").touch()
    assert outcomes([a, e]) == ["a", "e"]


def test_many_calls_wait_for_many_others_through_one_job(start, monkeypatch):
    monkeypatch.setattr("drmaa2py.futures._submitter._MOST_PREREQUISITES", 3)
    executor = start(max_workers=2)
    first, second = executor.submit_many(gated, "ab"), executor.submit_many(gated, "cd")
    wait_until(lambda: started() >= {"a", "b"}, "two calls")
    assert [len(call.job.job_template.after_any) for call in second] == [1, 1]
    assert started() == {"a", "b"}
    Path("all.go").touch()
    assert outcomes(first + second) == list("abcd")


def test_each_attempt_goes_on_where_the_last_has_left(start):
    def count(n, *, seen=()):
        seen += (os.environ["DRMAA2PY_ATTEMPT"],)
        if n:
            raise Continue(n - 1, seen=seen)
        return "".join(seen)

    executor = start(JobTemplate(retry=Retry(attempts=3)))
    assert list(executor.map(count, [0, 1, 1], chunksize=3)) == ["1", "12", "23"]
    (call,) = executor.submit_many(count, [4], keys=["long"])
    with pytest.raises(JobFailedError, match=r"Continue in attempt 3.*needs a retry"):
        call.result(LONG)
    assert outcomes(executor.submit_many(count, [0, 4], keys=["new", "long"])) == ["1", "12312"]
    assert not list(Path(executor.session.get_files_folder()).glob("*/2.saved"))
    assert not warned()


@pytest.mark.parametrize("per_job", [1, 2])
def test_the_warning_reaches_a_call(start, per_job):
    def train(resumed):
        while not resumed:
            time.sleep(0.05)
            if warned():
                raise Continue(True)
        return os.environ["DRMAA2PY_ATTEMPT"]

    template = JobTemplate(
        time_limit=600, warning_time=599, warning_signal="SIGUSR2", retry=Retry(attempts=2)
    )
    calls = start(template).submit_many(train, [False, True], per_job=per_job)
    assert outcomes(calls) == ["2", "1"]


PREEMPTED = """
    import os, time
    from drmaa2py import JobTemplate, Retry
    from drmaa2py.futures import Continue, JobExecutor, warned

    def train(step):
        while step == 0 and not warned():
            open("train.started", "w").close()
            time.sleep(0.05)
        if step == 0:
            raise Continue(1)
        open("resumed.started", "w").close()
        return step, os.environ["DRMAA2PY_ATTEMPT"]

    executor = JobExecutor(JobTemplate(retry=Retry(attempts=2)), contact="slurm", session_name="calls")
    print(executor.submit_many(train, [0], keys=["k"])[0].job.job_id)
"""


def test_a_call_saves_when_slurm_takes_its_machine_away(start, cluster, tmp_path):
    cluster("slurm")
    job_id = run_program(tmp_path, PREEMPTED).stdout.strip()
    wait_until(started, "the start")
    subprocess.run(["scontrol", "requeue", job_id], check=True)  # as a preemption does

    def hurry():  # or Slurm would wait two minutes
        subprocess.run(["scontrol", "update", f"JobId={job_id}", "StartTime=now"], capture_output=True)
        return "resumed" in started()

    wait_until(hurry, "the second attempt", timeout=LONG)
    assert start(contact="slurm").futures()["k"].result(LONG) == (1, "2")


def test_a_cancel_is_no_checkpoint(start):
    def train():
        while not warned():
            open("train.started", "w").close()
            time.sleep(0.05)
        raise Continue

    call = start(JobTemplate(retry=Retry(attempts=2))).submit(train)
    wait_until(started, "the start")
    call.job.terminate()
    info = call.exception(LONG).info
    assert (info.termination_reason, info.attempt) == (TerminationReason.CANCELLED, 1)


def test_output_can_be_followed_and_outlasts_a_kill(start):
    call = start().submit(lambda: print("so far", end="") or time.sleep(600))
    wait_until(lambda: call.job.read_output() == "so far", "the output")
    call.job.terminate()
    assert isinstance(call.exception(LONG), JobFailedError)
    assert call.job.read_output() == "so far"


@pytest.mark.parametrize("per_job", [1, 2])
def test_jobs_and_report_name_the_function_the_key_and_the_exception(start, per_job):
    def fit(text, scale):
        raise LookupError(text)

    texts = ["no column\ntime_limit", "é \udcff \x1b[2J"]
    calls = start().submit_many(functools.partial(fit, scale=2), texts, keys=["lr=1", "b\n"], per_job=per_job)
    assert outcomes(calls) == [LookupError] * 2
    assert calls[1].job.last_info.job_name == "fit:b\\n"
    listing, report = command("jobs", "--session", "calls"), command("report", "--session", "calls")
    assert re.search(r"fit:lr=1 .*FAILED.*LookupError: no column time_limit", listing)
    assert "LookupError: no column time_limit" in report and "fit:" in report
    assert "\x1b" not in listing + report
    assert start(JobTemplate(job_name="mine")).submit(abs, 1).job.last_info.job_name == "mine"


def test_any_command_can_tell_why_it_fails(start):
    session = start().session
    script = 'printf "no such sample\\nmore" >"$1"; exit $2'
    templates = [
        JobTemplate(remote_command="sh", args=["-c", script, "sh", drmaa2py.CAUSE_FILE, n]) for n in (3, 0)
    ]
    infos = session.wait_all_terminated([session.run_job(template) for template in templates], LONG)
    assert [(info.exit_status, info.annotation) for info in infos] == [(3, "no such sample"), (0, None)]
    assert not list(Path(session.get_files_folder()).parent.rglob("*.cause"))


@pytest.mark.parametrize(
    "leave", [functools.partial(sys.exit, 0), lambda: signal.raise_signal(signal.SIGINT)]
)
def test_what_ends_a_program_fails_only_that_future(start, leave):
    with pytest.raises(JobFailedError, match=r"SystemExit\(0\)|KeyboardInterrupt"):
        (call := start().submit(leave)).result(LONG)
    assert call.job.last_info.job_state is JobState.FAILED


def test_a_pool_in_a_call_finds_what_the_script_defines(start, tmp_path):
    program = """
        import dataclasses, multiprocessing
        from drmaa2py.futures import JobExecutor, warned

        @dataclasses.dataclass
        class Box:
            value: int

        def square(n):
            return Box(n * n)

        def unbox(box):
            return box.value

        def work(method, given, own):
            warned()
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.map(given, pool.map(square, [2, 3])), pool.apply(own, [4])

        with JobExecutor(contact="local?slots=3") as executor:
            for call in executor.submit_many(work, ["fork", "spawn", "forkserver"], [unbox] * 3, [square] * 3):
                print(call.result() == ([4, 9], Box(16)))
    """
    assert run_program(tmp_path, program).stdout == "True\n" * 3


def test_a_plain_function_by_value_needs_no_cloudpickle_in_its_job(start):
    def make(offset):
        def recurse(n):
            return (
                recurse(n - 1)
                if n
                else (offset, warned(), {"cloudpickle", "drmaa2py", "re"} & set(sys.modules))
            )

        return recurse

    assert start(JobTemplate(job_environment={"A": "b"})).submit(make(5), 2).result(LONG) == (5, False, set())


@pytest.mark.parametrize("keyed", [False, True])
def test_packed_calls_stand_alone_and_leave_few_files(start, keyed):
    def work(n):
        return os.kill(os.getpid(), signal.SIGKILL) if n == 5 else "x" * 10_000 if n == 7 else 60 // n

    executor = start()
    calls = executor.submit_many(
        work, range(30), keys=map(str, range(30)) if keyed else None, per_job=15, at_once=2
    )
    special = {0: ZeroDivisionError, 5: JobFailedError, 7: "x" * 10_000}
    expected = [special.get(n) or 60 // n for n in range(30)]
    assert outcomes(calls) == expected
    folder = Path(executor.session.get_files_folder())
    executor.shutdown()
    assert len(list(folder.glob("*/*"))) == (8 if keyed else 0)
    assert outcomes(start().futures().values()) == (expected if keyed else [])


def test_keyed_calls_are_found_after_a_shutdown(start):
    with start() as executor:
        executor.submit_many(abs, [-1], keys=["one"])
    assert executor.futures()["one"].result(0) == 1
    executor = start()
    executor.submit_many(gated, ["a"], keys=["a"])
    executor.shutdown(wait=False)
    running = executor.futures()["a"]
    Path("a.go").touch()
    assert running.result(LONG) == "a"


def test_a_packed_call_can_be_cancelled_until_it_starts(start, monkeypatch):
    executor = start()
    monkeypatch.setattr(executor._collector, "_job_ended", lambda *_: None)  # as if the news were late
    Path("a.go").touch()
    a, b, c, d = executor.submit_many(gated, "abcd", per_job=4)
    wait_until(lambda: "b" in started(), "the second call")
    assert [call.cancel() for call in (a, b, c)] == [False, False, True]
    Path("all.go").touch()
    for call in (a, b, d):
        call._take_outcome(call.job.wait_terminated(LONG))
    assert (outcomes([a, b, d]), started()) == (list("abd"), set("abd"))


def test_packed_calls_are_one_array_on_slurm(start, cluster, caplog):
    caplog.set_level(logging.DEBUG, "drmaa2py.commands")
    calls = start(contact=cluster("slurm").contact).submit_many(abs, range(-20, 0), per_job=10)
    assert not futures.wait(calls, LONG).not_done
    assert outcomes(calls) == list(range(20, 0, -1))
    programs = [Path(record.result.argv[0]).name for record in caplog.records if hasattr(record, "result")]
    assert programs.count("sbatch") == 1


def test_a_sweep_that_was_killed_while_it_waited_for_room_is_completed(start, tmp_path):
    program = """
        import os, sys
        from drmaa2py._submit.room import Room
        from drmaa2py.futures import JobExecutor

        if sys.argv[1] == "first":  # as at a site's cap of two jobs
            Room.next_count = lambda _, first: os._exit(9) if first else 2
        with JobExecutor(contact="local?slots=8", session_name="calls") as executor:
            numbers = range(int(sys.argv[2]))
            print(*(call.result() for call in executor.submit_many(abs, numbers, keys=map(str, numbers))))
    """
    run_program(tmp_path, program, "first", 4, status=9)
    assert len(jobs_of("calls")) == 2
    assert run_program(tmp_path, program, "second", 4).stdout == "0 1 2 3\n"
    assert len(jobs_of("calls")) == 4


def test_a_module_of_the_users_can_import_warned_and_continue(start, tmp_path, monkeypatch):
    (tmp_path / "trainer.py").write_text(
        "import signal\nfrom drmaa2py.futures import Continue, warned\n"
        "def train(saw=None):\n"
        "    if saw: return saw\n"
        "    before = warned(); signal.raise_signal(signal.SIGUSR1); raise Continue([before, warned()])\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    executor = start(JobTemplate(time_limit="1h", warning_time="1m", retry=Retry(attempts=2)))
    assert executor.submit(__import__("trainer").train).result(LONG) == [False, True]


def test_max_workers_counts_packed_calls(start):
    executor = start(max_workers=2)
    calls = [*executor.submit_many(gated, "abcdef", per_job=3, at_once=2), executor.submit(gated, "g")]
    wait_until(lambda: len(started()) >= 2, "two calls")
    assert started() == {"a", "b"}
    Path("all.go").touch()
    assert outcomes(calls) == list("abcdefg")


def test_packed_calls_are_forked_and_share_nothing(start, tmp_path, monkeypatch):
    (tmp_path / "seeded.py").write_text("import os\nSEED = os.urandom(8)\n")
    monkeypatch.syspath_prepend(tmp_path)

    def work(n):
        import atexit
        import multiprocessing

        import seeded

        atexit.register(print, "left", n)
        assert "LEFT" not in os.environ and os.getpgrp() == os.getpid()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        os.environ["LEFT"] = "behind"
        if n == 2:
            os.kill(0, signal.SIGTERM)
        elif n == 3:
            os.kill(os.getppid(), signal.SIGKILL)
        elif n == 4:
            raise KeyError(n)
        elif n == 5:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                assert pool.map(abs, [-1]) == [1]
        time.sleep(600 * (n in (3, 6)))
        return seeded.SEED, os.environ["DRMAA2PY_JOB_ID"], Path(f"/proc/{os.getppid()}/exe").resolve()

    calls = start().submit_many(work, range(9), per_job=9)
    wait_until(calls[6].running, "the call that is to be ended")
    calls[6].job.terminate()
    ends = [(info := call.job.wait_terminated(LONG)).terminating_signal or info.exit_status for call in calls]
    assert ends == [0, 0, "SIGTERM", "SIGKILL", 70, 0, "SIGTERM", 0, 0]
    assert calls[4].job.last_info.annotation == "KeyError: 4"
    good = [n for n, end in enumerate(ends) if end == 0]
    seeds, ids, parents = zip(*(calls[n].result(LONG) for n in good), strict=True)
    assert (len({*seeds}), {*parents}) == (len(good), {Path(sys.executable).resolve()})
    assert [*ids] == [calls[n].job.job_id for n in good]
    assert [calls[n].job.read_output() for n in good] == [f"left {n}\n" for n in good]


def test_packed_calls_run_once_through_a_wrapper_that_drops_variables(start, tmp_path):
    (wrapper := tmp_path / "python").write_text(f'#!/bin/sh\nexec env -i {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    assert outcomes(start(python=wrapper).submit_many(noted, range(1, 9), per_job=8))[:2] == [12, 6]
    assert ran() == list(range(1, 9))
