"""`JobExecutor`."""

import asyncio
import concurrent.futures as futures
import json
import logging
import os
import pickle
import signal
import stat
import sys
import threading
import time
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobState, JobTemplate, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .conftest import end_all_jobs
from .support import LONG, jobs_of, run_program

HOLD = JobTemplate(submit_as_hold=True)


@pytest.fixture
def start():
    """`start(template, contact=)` gives an executor in the session "calls"."""
    require_module("cloudpickle")
    from drmaa2py.futures import JobExecutor

    executors = []

    def make(template=None, contact="local?slots=4"):
        executors.append(JobExecutor(template, contact=contact, session_name="calls"))
        return executors[-1]

    yield make
    end_all_jobs()
    for executor in executors:
        executor.shutdown()


def call_folders():
    return list(Path(os.environ["DRMAA2PY_STATE_DIR"]).glob("jobs/*/files/calls-*"))


def blocker(path):
    """A function that returns once the path exists."""

    def block():
        while not os.path.exists(path):
            time.sleep(0.05)
        return "unblocked"

    return block


def test_submit_and_map(start, contact):
    with start(JobTemplate(min_slots=2), contact) as executor:
        assert isinstance(executor, futures.Executor)
        one = executor.submit(
            lambda fn, *, name: print("hello") or fn(name), os.getenv, name="DRMAA2PY_SLOTS"
        )
        many = executor.map(
            lambda a, b: (a * b, os.environ["DRMAA2PY_INDEX"]), range(5), range(9), chunksize=2
        )
        assert list(many) == [(0, "1"), (1, "1"), (4, "2"), (9, "2"), (16, "3")]
        assert list(executor.map(abs, [])) == []
    assert (one.result(0), one.job.read_output()) == ("2", "hello\n")
    assert [job.get_state()[0] for job in jobs_of("calls")] == [JobState.DONE] * 4
    assert call_folders() == []


@pytest.mark.parametrize("key", [None, "sweep"])
def test_map_is_one_array_and_its_cancel_is_few_commands(start, cluster, caplog, key):
    caplog.set_level(logging.DEBUG, "drmaa2py.commands")
    executor = start(HOLD, cluster("slurm").contact)
    executor.map(abs, range(200), key=key)
    executor.shutdown(cancel_futures=True)
    programs = [Path(record.result.argv[0]).name for record in caplog.records if hasattr(record, "result")]
    assert (programs.count("sbatch"), programs.count("scancel")) == (1, 1)
    assert {job.wait_terminated(LONG).termination_reason for job in jobs_of("calls")} == {
        TerminationReason.CANCELLED
    }


def test_functions_and_classes_of_main_and_modules_beside_it(start, tmp_path):
    (tmp_path / "beside.py").write_text("def double(x): return 2 * x")
    program = """
        import dataclasses, beside, drmaa2py
        from drmaa2py.futures import JobExecutor

        @dataclasses.dataclass
        class Box:
            value: int

        class Mine(Exception):
            pass

        def pack(x):
            if x < 0:
                raise Mine
            return Box(beside.double(x))

        with JobExecutor(drmaa2py.JobTemplate(working_directory="/"), contact="local") as executor:
            print(list(executor.map(pack, [1, 2])) == [Box(2), Box(4)])
            print(type(executor.submit(pack, -1).exception()) is Mine)
    """
    assert run_program(tmp_path, program).stdout == "True\nTrue\n"


def test_a_worker_imports_only_what_it_needs(start):
    loaded = start().submit(eval, "list(__import__('sys').modules)", {}).result(LONG)
    assert not {"drmaa2py", "attr", "attrs", "cloudpickle", "traceback"} & set(loaded)


def test_an_exception_comes_with_its_remote_traceback(start):
    def deep_inside(n):
        return {0: "zero"}[n]

    results = start().map(deep_inside, [0, 7])
    assert next(results) == "zero"
    with pytest.raises(KeyError, match="7") as raised:
        next(results)
    (frame,) = str(raised.value.__cause__).split("  File ")[1:]
    assert frame.startswith(f'"{__file__}"') and 'in deep_inside\n    return {0: "zero"}[n]' in frame
    assert [job.get_state()[0] for job in jobs_of("calls")] == [JobState.DONE, JobState.FAILED]


def test_a_killed_job_gives_the_reason_and_the_end_of_its_stderr(start, contact):
    from drmaa2py.futures import JobFailedError

    def die():
        print("first words" + "." * 10_000 + "last words", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    error = start(None, contact).submit(die).exception(LONG)
    assert isinstance(error, JobFailedError)
    assert "SIGNALED, SIGKILL" in str(error)
    assert "last words" in str(error)
    assert "first words" not in str(error)
    assert pickle.loads(pickle.dumps(error)).info.terminating_signal == "SIGKILL"


@pytest.mark.parametrize(
    ("fields", "function", "argument", "words"),
    [
        ({"time_limit": 1}, time.sleep, 600, "TIME_LIMIT"),
        ({"setup": "echo no such module >&2; false"}, abs, 1, "(?s)START_FAILURE.*no such module"),
        ({"job_environment": {"PYTHONHOME": "/nowhere"}}, abs, 1, "(?s)exit status 1.*encodings"),
        ({}, os._exit, 0, "no result.*exit status 0"),
    ],
)
def test_jobs_that_leave_no_result(start, monkeypatch, fields, function, argument, words):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "2")
    with pytest.raises(RuntimeError, match=words):
        start(JobTemplate(**fields)).submit(function, argument).result(LONG)
    assert len(jobs_of("calls")) == 1


def test_a_result_that_shows_up_late_is_waited_for(start, monkeypatch):
    from drmaa2py.futures._batch import Batch

    real, absences = Batch.read, [None, None]
    monkeypatch.setattr(Batch, "read", lambda *args: absences.pop() if absences else real(*args))
    assert start().submit(abs, -4).result(LONG) == 4


def test_what_cannot_be_pickled_fails_that_one_future(start):
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(one + two)

    def fail(make):
        raise make()

    executor, lock = start(), threading.Lock()
    bad = {
        "function": executor.submit(lambda: lock),
        "argument": executor.submit(repr, lock),
        "result": executor.submit(lambda: threading.Lock()),
        "exception": executor.submit(fail, lambda: ValueError(threading.Lock())),
    }
    unbuildable, good = executor.submit(fail, lambda: Picky("wor", "ds")), executor.submit(abs, -1)
    for future in bad.values():
        with pytest.raises(TypeError, match=r"pickle.*lock"):
            future.result(LONG)
    assert isinstance(unbuildable.exception(LONG), pickle.UnpicklingError)
    assert "Picky: words" in str(unbuildable.exception().__cause__)
    assert good.result(LONG) == 1
    results = executor.map(str, [1, lock, 3])
    assert next(results) == "1"
    with pytest.raises(TypeError, match="lock"):
        next(results)


def test_cancel_works_until_the_call_starts(start, contact, tmp_path):
    running = start(None, contact).submit(blocker(tmp_path / "go"))
    held = start(HOLD, contact).submit((tmp_path / "ran").touch)
    wait_until(running.running, "the start")
    assert (held.running(), held.cancel(), held.cancel(), running.cancel()) == (False, True, True, False)
    assert futures.wait([held], 0).done == {held}
    assert held.job.wait_terminated(LONG).termination_reason is TerminationReason.CANCELLED
    (tmp_path / "go").touch()
    assert (running.result(LONG), running.cancel(), running.running()) == ("unblocked", False, False)
    assert not (tmp_path / "ran").exists()


def test_a_cancelled_call_does_not_run_even_if_its_job_does(start, tmp_path, monkeypatch, caplog):
    def unreachable(*_):
        raise drmaa2py.DrmCommunicationException("down")

    with monkeypatch.context() as patch, start(HOLD) as executor:
        patch.setattr(drmaa2py.JobSession, "terminate_all", unreachable)
        future = executor.submit((tmp_path / "ran").touch)
        assert future.cancel()
    future.job.release()
    assert future.job.wait_terminated(LONG).job_state is JobState.FAILED
    assert not (tmp_path / "ran").exists()
    assert "stay queued" in caplog.text


def test_shutdown(start, tmp_path):
    executor = start(JobTemplate(min_slots=4))
    running, queued = executor.submit(blocker(tmp_path / "go")), executor.submit(abs, 1)
    wait_until(running.running, "the start")
    executor.shutdown(wait=False)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    assert not queued.done()
    executor.shutdown(wait=False, cancel_futures=True)
    assert (running.done(), queued.cancelled()) == (False, True)
    (tmp_path / "go").touch()
    executor.shutdown()
    assert running.result(0) == "unblocked"


def test_a_map_that_times_out_cancels_the_rest(start):
    with start(HOLD) as executor, pytest.raises(futures.TimeoutError):
        next(executor.map(abs, range(3), timeout=0.01))
    assert [job.get_state()[0] for job in jobs_of("calls")] == [JobState.FAILED] * 3


def test_it_serves_an_event_loop(start):
    async def main():
        return await asyncio.wrap_future(await asyncio.to_thread(start().submit, pow, 2, 5))

    assert asyncio.run(main()) == 32


def test_the_interpreter_can_exit_and_still_sends_its_cancels(start, tmp_path):
    program = """
        import drmaa2py
        from drmaa2py.futures import JobExecutor

        executor = JobExecutor(drmaa2py.JobTemplate(submit_as_hold=True), contact="local", session_name="calls")
        executor.submit(abs, 1)
        executor.submit(abs, 2).cancel()
    """
    assert run_program(tmp_path, program).stderr == ""
    assert [job.get_state()[0] for job in jobs_of("calls")] == [JobState.QUEUED_HELD, JobState.FAILED]


def test_its_files_are_private_and_in_the_job_folder(start, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_JOB_DIR", str(tmp_path / "shared"))
    mask = os.umask(0)
    try:
        assert list(start().map(abs, [-1], key="kept")) == [1]
    finally:
        os.umask(mask)
    (folder,) = tmp_path.glob("shared/*/files/calls-*")
    paths = [folder, *folder.glob("calls*"), folder / "1.result"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]
    drmaa2py.destroy_session("calls")
    assert not folder.exists()


SWEEP = """
    import os, sys, time
    from drmaa2py.futures import JobExecutor

    contact, run = sys.argv[1:]

    def work(n):
        with open("ran", "a") as file:
            print(n, file=file)
        if n == 1 and run == "first":
            raise ValueError("a bug that is mended before the second run")
        while n == 2 and not os.path.exists("go"):
            time.sleep(0.05)
        return f"{n}-{run}"

    with JobExecutor(contact=contact, session_name="calls") as executor:
        results = executor.map(work, range(3), key="sweep-1")
        if run == "first":
            os._exit(9)
        open("go", "w").close()
        print(*results)
"""


def test_a_rerun_picks_up_finished_and_running_work_and_repeats_what_failed(start, contact, tmp_path):
    ran = tmp_path / "ran"
    run_program(tmp_path, SWEEP, contact, "first", status=9)
    for job in jobs_of("calls")[:2]:
        job.wait_terminated(LONG)
    wait_until(lambda: "2" in ran.read_text(), "the third call")
    for run in ("second", "third"):
        assert run_program(tmp_path, SWEEP, contact, run).stdout == "0-first 1-second 2-first\n"
    assert sorted(ran.read_text().split()) == ["0", "1", "1", "2"]


def test_a_rerun_submits_what_was_cancelled(start):
    executor = start(HOLD)
    executor.map(abs, [-1, -2], key="k")
    executor.shutdown(cancel_futures=True)
    assert list(start().map(abs, [-1, -2], key="k")) == [1, 2]


def test_only_the_key_matches_work(start):
    executor = start()
    pids = [list(executor.map(lambda _: os.getpid(), [0], key=key)) for key in ("a", "a", "b", None, None)]
    assert pids[0] == pids[1]
    assert len({pid for (pid,) in pids}) == 4
    for items, chunksize in (([0, 1], 1), ([0], 2)):
        with pytest.raises(InvalidArgumentException, match="another number of calls or another chunksize"):
            executor.map(abs, items, chunksize=chunksize, key="a")


OTHER_WORK = """
    import dataclasses, functools, sys, drmaa2py
    from drmaa2py.futures import JobExecutor

    @dataclasses.dataclass
    class Sample:
        tags: set

    def scaler(factor):
        return lambda n: n * factor

    def count(sample, extra=0):
        return len(sample.tags) + extra

    with JobExecutor(contact="local?slots=4", session_name="calls") as executor:
        for call in sys.argv[1:]:
            try:
                print(list(eval(f"executor.map({call})")))
            except drmaa2py.InvalidArgumentException as error:
                print(error)
"""


def test_a_key_gives_no_results_of_other_work(start, tmp_path, monkeypatch):
    samples = "[Sample(set('abcdefgh'))], key='s'"
    first = [f"count, {samples}", "scaler(2), [1, 2], key='n'", "lambda n: 1 // n, [1, 0], key='f'"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    assert run_program(tmp_path, OTHER_WORK, *first, status=1).stdout == "[8]\n[2, 4]\n"
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    expected = {
        first[0]: "[8]",
        first[1]: "[2, 4]",
        "count, [Sample({'a'})], key='s'": "calls with other arguments",
        "scaler(2), [1, 20], key='n'": "other arguments; use a new key, or pass reuse_results=True",
        "scaler(3), [1, 2], key='n'": "calls of another function",
        f"functools.partial(count, extra=1), {samples}": "calls of another function",
        "lambda n: 2 // n, [1, 0], key='f'": "calls of another function",
        "lambda n: 7 + n, [1, 0], key='f', reuse_results=True": "[1, 7]",
    }
    lines = run_program(tmp_path, "\n\n" + OTHER_WORK, *expected).stdout.splitlines()
    assert [words for line, words in zip(lines, expected.values(), strict=True) if words not in line] == []
    assert len(jobs_of("calls")) == 6


def test_a_failed_call_takes_a_new_function_and_new_arguments(start):
    executor = start()
    with pytest.raises(ZeroDivisionError):
        list(executor.map(lambda n: 1 // n, [0], key="k"))
    assert list(executor.map(abs, [-3], key="k")) == [3]


def test_a_call_can_give_a_function_of_main_to_a_pool(start, tmp_path):
    program = """
        import multiprocessing
        from drmaa2py.futures import JobExecutor

        def square(n):
            return n * n

        def work():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                return pool.map(square, [2, 3])

        with JobExecutor(contact="local") as executor:
            print(executor.submit(work).result())
    """
    assert run_program(tmp_path, program).stdout == "[4, 9]\n"


def test_bad_input(start):
    from drmaa2py.futures import JobExecutor

    for words, call in {
        "chunksize": lambda: start().map(abs, [1], chunksize=0),
        "key: expected text": lambda: start().map(abs, [1], key=1),
        "session_name": lambda: JobExecutor(contact="local").map(abs, [1], key="k"),
        "remote_command": lambda: start(JobTemplate(remote_command="python")),
        "expected a JobTemplate": lambda: start({"min_slots": 2}),
        "queue_name": lambda: start(JobTemplate(queue_name="nowhere")).submit(abs, 1),
    }.items():
        with pytest.raises(InvalidArgumentException, match=words):
            call()
    assert (jobs_of("calls"), call_folders()) == ([], [])


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("futures", "cloudpickle", "futures"),
        ("integrations.dask", "distributed", "dask"),
        ("integrations.parsl", "parsl", "parsl"),
    ],
)
def test_a_missing_extra_says_what_to_install(tmp_path, module, missing, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; import drmaa2py.{module}"
    assert f"pip install 'drmaa2py[{extra}]'" in run_program(tmp_path, program, status=1).stderr


def test_cancels_that_race_with_starts_tell_the_truth(start, tmp_path):
    with start() as executor:
        calls = {str(n): executor.submit(os.mkdir, str(tmp_path / str(n))) for n in range(30)}
        futures.wait(calls.values(), LONG, futures.FIRST_COMPLETED)
        too_late = {name for name, future in calls.items() if not future.cancel()}
    for future in calls.values():
        future.job.wait_terminated(LONG)
    assert set(os.listdir(tmp_path)) == too_late
    assert [calls[name].result(0) for name in too_late] == [None] * len(too_late)


@pytest.mark.parametrize("name", ["slurm-bare", "sge"])
def test_maps_past_an_array_cap_and_on_another_scheduler(start, cluster, name):
    executor = start(None, cluster(name).contact)
    plain, keyed = executor.map(abs, range(-12, 0)), executor.map(abs, range(-12, 0), key="k")
    assert list(plain) == list(keyed) == list(range(12, 0, -1))


FORKING = """
    import concurrent.futures, json, os, threading, time
    import drmaa2py
    from drmaa2py.futures import JobExecutor

    def note(_):
        with open("callbacks", "a") as file:
            print(os.getpid(), file=file)

    def until_go():
        while not os.path.exists("go"):
            time.sleep(0.05)
        return "parent's"

    class SlowToPickle:
        def __reduce__(self):
            submitting.set()
            forked.wait()
            return int, ()

    submitting, forked = threading.Event(), threading.Event()
    executor = JobExecutor(contact="local?slots=4")
    (early := executor.submit(abs, -1)).result()
    pending, results = executor.submit(until_go), executor.map(lambda _: until_go(), [1])
    pending.add_done_callback(note)
    (thread := threading.Thread(target=executor.submit, args=[abs, SlowToPickle()])).start()
    submitting.wait()  # so that the child inherits a lock that is held
    if (child := os.fork()) == 0:
        assert concurrent.futures.wait([pending], 0).done and not pending.cancel()
        try:
            next(results)
        except drmaa2py.InvalidSessionException:
            own = executor.submit(pow, 2, 5).result()
        open("go", "w").close()
        pending.job.wait_terminated()
        executor.shutdown()
        print(json.dumps([early.result(), own, str(pending.exception())]))
    else:
        forked.set()
        thread.join()
        assert os.waitpid(child, 0)[1] == 0
        answers = [pending.result(), *results, executor.submit(abs, -2).result()]
        executor.shutdown()
        print(json.dumps([*answers, open("callbacks").read().split() == [str(os.getpid())]]))
"""


def test_a_forked_child_makes_its_own_calls_and_leaves_its_parents_alone(start, tmp_path):
    child, parent = map(json.loads, run_program(tmp_path, FORKING).stdout.splitlines())
    assert child == [1, 32, "this call belongs to the process that forked this one"]
    assert parent == ["parent's", "parent's", 2, True]


def test_an_executor_that_was_shut_down_is_so_in_a_forked_child_too(start, tmp_path):
    program = """
        import os
        from drmaa2py.futures import JobExecutor

        with JobExecutor(contact="local?slots=4") as executor:
            pass
        if os.fork() == 0:
            executor.shutdown()
            executor.submit(abs, 1)
        os.wait()
    """
    assert "cannot schedule new futures after shutdown" in run_program(tmp_path, program).stderr
