"""Python functions, whose calls and results travel with their jobs."""

import os
import sys

import pytest

from drmaa2py import JobTemplate, Retry
from drmaa2py.futures import Continue, JobExecutor


@pytest.fixture(autouse=True)
def python_on_path(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.defpath}")


@pytest.mark.parametrize("per_job", [1, 3])
def test_results_and_exceptions_come_back(contact, pool, per_job):
    with JobExecutor(contact=contact) as executor:
        futures = executor.submit_many(lambda n: (bytes(6000 // n), os.getcwd()), [1, 0, 6], per_job=per_job)
        (large, directory), (small, _) = futures[0].result(120), futures[2].result(120)
        assert isinstance(futures[1].exception(120), ZeroDivisionError)
    assert (large, small) == (bytes(6000), bytes(1000))
    assert directory.startswith(str(pool.folder))


def test_a_checkpoint_reaches_the_next_attempt(contact):
    def count(*attempts):
        attempts += (os.environ["DRMAA2PY_ATTEMPT"],)
        if len(attempts) < 3:
            raise Continue(*attempts)
        return attempts

    with JobExecutor(JobTemplate(retry=Retry(3)), contact=contact) as executor:
        assert executor.submit(count).result(120) == ("1", "2", "3")


def test_cancel_promises_nothing_that_the_job_could_not_learn(contact, pool):
    pool.paused = True
    with JobExecutor(contact=contact) as executor:
        future = executor.submit(abs, -1)
        is_cancelled, pool.paused = future.cancel(), False
        assert (is_cancelled, future.result(120)) == (False, 1)
