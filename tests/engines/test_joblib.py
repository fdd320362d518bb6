"""joblib's and scikit-learn's parallel calls, with the backend `drmaa2py`."""

import itertools
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobTemplate, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .other_python import python_with_packages, shared_folder  # noqa: F401
from .support import LONG, jobs_of, run_program

require_module("joblib")
from joblib import Parallel, delayed, effective_n_jobs, parallel_config  # noqa: E402

from drmaa2py.futures import JobFailedError  # noqa: E402
from drmaa2py.integrations import joblib as adapter  # noqa: E402

LOCAL = "local?slots=4"
slow = pytest.mark.slow


def on(contact=LOCAL, **options):
    return parallel_config(
        backend="drmaa2py", contact=contact, **{"session_name": "joblib", "n_jobs": 2} | options
    )


def job_ids(count, **options):
    return Parallel(**options)(delayed(lambda: os.environ["DRMAA2PY_JOB_ID"])() for _ in range(count))


def reasons():
    return [job.last_info.termination_reason for job in jobs_of("joblib")]


@slow
def test_a_search_gives_what_it_gives_without_us(contact, tmp_path):
    require_module("sklearn")
    program = """
        import sys, joblib, drmaa2py.integrations.joblib
        from sklearn import datasets, model_selection, tree

        def search():
            grid = {"max_depth": [1, 2, 3, 5, 8], "criterion": ["gini", "entropy"], "min_samples_leaf": [1, 9]}
            found = model_selection.GridSearchCV(tree.DecisionTreeClassifier(random_state=0), grid)
            found.fit(*datasets.load_wine(return_X_y=True))
            return found.best_params_, list(found.cv_results_["mean_test_score"])

        with joblib.parallel_config(backend="drmaa2py", contact=sys.argv[1], session_name="joblib", n_jobs=2):
            ours = search()
        assert ours == search() and len(set(ours[1])) > 5
    """
    run_program(tmp_path, program, contact)
    assert 3 <= len(jobs_of("joblib")) <= 6  # for 100 fits


def test_short_calls_share_jobs_and_keep_their_order(capsys):
    def call(n):
        if n == 700:
            print("seven hundred"), print("a remark", file=sys.stderr)
        return n * n, os.environ["DRMAA2PY_JOB_ID"], os.environ["OMP_NUM_THREADS"]

    with on(inner_max_num_threads=3):
        squares, ids, threads = zip(*Parallel()(delayed(call)(n) for n in range(2000)), strict=True)
    assert list(squares) == [n * n for n in range(2000)]
    assert set(ids) == {job.job_id for job in jobs_of("joblib")} and len(set(ids)) <= 6
    assert set(threads) == {"3"}
    assert capsys.readouterr() == ("seven hundred\n", "a remark\n")


def test_an_exception_arrives_and_ends_the_other_jobs():
    calls = [delayed(time.sleep)(1000), delayed(divmod)(1, 0), *[delayed(abs)(1)] * 50]
    with on(), pytest.raises(ZeroDivisionError) as raised:
        Parallel()(calls)
    assert "Traceback" in str(raised.value.__cause__)
    assert reasons() == [TerminationReason.CANCELLED, TerminationReason.EXITED]


@slow
def test_an_exception_of_the_input_is_not_taken_for_its_end():
    def calls():
        yield from [delayed(abs)(1)] * 4
        raise OSError("no more input")

    with on(), pytest.raises(OSError, match="no more input"):
        Parallel()(calls())


def test_bad_arguments_are_refused():
    with pytest.raises(InvalidArgumentException, match="template: expected a JobTemplate"):
        on(template={"min_slots": 2})
    with pytest.raises(TypeError, match="memory"):
        on(memory="1G")
    with pytest.raises(InvalidArgumentException, match="memory: the backend drmaa2py has no such argument"):
        Parallel(backend="drmaa2py", memory="1G")([])
    with on(template=JobTemplate(min_slots=64)), pytest.raises(InvalidArgumentException, match="min_slots"):
        job_ids(9)
    with on(), pytest.raises(TypeError, match="cannot pickle"):
        Parallel()([delayed(id)(each for each in ())])
    assert jobs_of("joblib") == []


def test_n_jobs_is_counted_as_joblib_counts_it():
    with on("slurm", n_jobs=-1):
        assert [effective_n_jobs(n) for n in (None, -1, -2, 1, 200)] == [32, 32, 31, 1, 200]


@slow
def test_arguments_of_parallel_itself_count_and_no_session_is_left(contact):
    ids = job_ids(6, backend="drmaa2py", n_jobs=2, contact=contact, batch_size=3, pre_dispatch="all")
    assert [len(list(same)) for _, same in itertools.groupby(ids)] == [3, 3]
    assert drmaa2py.get_job_session_names() == []


@slow
def test_no_more_than_n_jobs_run_at_once_and_slow_calls_go_to_other_jobs(monkeypatch):
    """The first calls are short, so the long ones are put together, and all but one are handed back."""
    monkeypatch.setattr(adapter, "_LONGEST_JOB", 0.3)

    def call(seconds):
        start = time.time()
        time.sleep(seconds)
        return os.environ["DRMAA2PY_JOB_ID"], start, time.time()

    with on():
        results = Parallel()(delayed(call)(seconds) for seconds in [0] * 6 + [0.4] * 5)
    assert len({job_id for job_id, _, _ in results[6:]}) == 5
    assert max(sum(start <= at < end for _, start, end in results) for _, at, _ in results) <= 2


@pytest.mark.parametrize("limit", [{"time_limit": 200}, {"resource_limits": {drmaa2py.WALLCLOCK_TIME: 200}}])
def test_a_job_begins_calls_for_a_quarter_of_its_time_limit(limit):
    with on(template=JobTemplate(**limit)), Parallel() as parallel:
        assert parallel([]) == []
        assert parallel._backend._run._longest == 50


@slow
def test_large_arguments_are_not_read_far_ahead(monkeypatch):
    monkeypatch.setattr(adapter, "_MOST_WAITING_BYTES", 1_000_000)
    made = []

    def calls():
        for n in range(10_000):
            made.append(n)
            yield delayed(lambda data: time.sleep(1000 * (data[0] > 10)))(bytes([min(n, 99)]) * 100_000)

    with on(), pytest.warns(UserWarning, match="cancelled"):
        results = Parallel(return_as="generator")(calls())
        wait_until(lambda: len(jobs_of("joblib")) > 2, "the next jobs")
        results.close()
    assert 10 < len(made) < 60


@slow
def test_nested_calls_stay_in_their_job():
    def outer():
        inner = Parallel(n_jobs=2)(delayed(os.getpid)() for _ in range(3))
        return set(inner) == {os.getpid()}

    with on():
        assert Parallel()([delayed(outer)()] * 2) == [True, True]
    assert len(jobs_of("joblib")) == 2


@slow
def test_two_generators_at_once_of_which_one_is_left_early():
    with on(), pytest.warns(UserWarning, match="cancelled"):
        endless = Parallel(return_as="generator")(delayed(abs)(-n) for n in itertools.count())
        unordered = Parallel(return_as="generator_unordered")([delayed(time.sleep)(1000), delayed(abs)(-7)])
        assert next(unordered) == 7
        unordered.close()
        assert list(itertools.islice(endless, 500)) == list(range(500))
        endless.close()
    assert None not in reasons()


@slow
def test_one_parallel_is_used_again_after_a_killed_job_and_a_timeout():
    with on(), Parallel(timeout=LONG) as parallel:
        with pytest.raises(JobFailedError, match="SIGKILL"):
            parallel([delayed(signal.raise_signal)(signal.SIGKILL)])
        parallel.timeout = 0.5
        with pytest.raises(Exception) as raised:
            parallel([delayed(time.sleep)(1000)])
        assert raised.typename == "TimeoutError"
        parallel.timeout = None
        assert parallel(delayed(abs)(n) for n in (-1, -2)) == [1, 2]
    assert None not in reasons()


@slow
@pytest.mark.parametrize("end", ["list(results)", "input()"], ids=["Ctrl-C", "exit"])
def test_no_job_outlives_the_program(end, contact, tmp_path):
    program = f"""
        import pathlib, sys, time, joblib, drmaa2py.integrations.joblib
        def call(n):
            pathlib.Path(f"started{{n}}").touch()
            time.sleep(1000)
        with joblib.parallel_config(backend="drmaa2py", contact=sys.argv[1], session_name="joblib", n_jobs=2):
            results = joblib.Parallel(return_as="generator")(joblib.delayed(call)(n) for n in range(9))
            {end}
    """
    command = [sys.executable, "-c", textwrap.dedent(program), contact]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(list(Path(tmp_path).glob("started*"))) == 2, "two calls to start")
        if end == "list(results)":
            process.send_signal(signal.SIGINT)
        process.communicate("\n", timeout=LONG)
    assert process.returncode == (0 if end == "input()" else -signal.SIGINT)
    assert reasons() == [TerminationReason.CANCELLED] * 2


@slow
def test_calls_run_over_ssh_on_a_python_without_drmaa2py(ssh_slurm, shared_folder):  # noqa: F811
    def call(n):
        import getpass, importlib.metadata  # noqa: E401, I001

        return n, getpass.getuser(), [each.name for each in importlib.metadata.distributions()]

    with on(ssh_slurm, python=python_with_packages(shared_folder, "joblib")):
        numbers, users, packages = zip(*Parallel()(delayed(call)(n) for n in range(40)), strict=True)
    assert list(numbers) == list(range(40))
    assert all(user.startswith("drmaa2far") for user in users)
    assert "drmaa2py" not in packages[0]
