"""`JobExecutor(python=)`, here and over SSH."""

import importlib
import re
import sys
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobTemplate, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .conftest import end_all_jobs
from .support import LONG, jobs_of, python_for_anyone, run_program

require_module("cloudpickle")
from drmaa2py.futures import JobExecutor, JobFailedError  # noqa: E402

NOTEBOOK = """
    import dataclasses, getpass, importlib.util, multiprocessing, sys, cloudpickle
    import beside, drmaa2py
    from drmaa2py.futures import Continue, JobExecutor

    @dataclasses.dataclass
    class Box:
        value: object

    class Mine(Exception):
        pass

    def work(box):
        if box.value == 0:
            raise Mine("zero")
        if box.value == 1:
            raise Continue(Box(10 + drmaa2py.futures.warned()))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(Box, [(beside.double(box.value), importlib.util.find_spec("beside"))])

    template = drmaa2py.JobTemplate(retry=drmaa2py.Retry(attempts=2))
    with JobExecutor(template, contact=sys.argv[1], python=sys.argv[2], session_name="calls") as executor:
        try:
            executor.submit_many(work, map(Box, range(3)))
        except drmaa2py.InvalidArgumentException as error:
            print(error, executor.session.get_jobs())
        cloudpickle.register_pickle_by_value(beside)
        failed, *good = executor.submit_many(work, map(Box, range(3)), keys=["a", "b", "c"], per_job=3)
        print(type(failed.exception()) is Mine, [call.result() for call in good] == [Box((20, None)), Box((4, None))])
        print(executor.submit(lambda size: "x" * size, 1_000_000).result() == "x" * 1_000_000)
"""


@pytest.fixture(autouse=True)
def no_jobs_left(sshd, private_sshd):  # so that they end before the servers do
    yield
    end_all_jobs()


def test_a_notebook_runs_its_functions_on_a_python_that_has_no_packages(ssh_slurm, tmp_path):
    (tmp_path / "beside.py").write_text("def double(x): return 2 * x")
    refusal, *answers = run_program(tmp_path, NOTEBOOK, ssh_slurm, python_for_anyone()).stdout.splitlines()
    assert re.fullmatch(r"python: \S+ on slurm\+ssh://login lacks the module beside; .* \[\]", refusal)
    assert answers == ["True True", "True"]


def test_a_cancel_and_an_outage_over_ssh(private_sshd):
    server = private_sshd("slurm")
    template = JobTemplate(submit_as_hold=True)
    with JobExecutor(template, contact="slurm+ssh://login", python=python_for_anyone()) as executor:
        cancelled, call = executor.submit_many(abs, [-1, -2])
        assert cancelled.cancel()
        cancelled.job.wait_terminated(LONG)
        real, outages = call._batch.read_result, []

        def read(*args):  # the connection goes between the news of the end and the result
            if not outages:
                server.go_down()
            try:
                return real(*args)
            except drmaa2py.DrmCommunicationException as error:
                outages.append(error)
                raise

        call._batch.read_result = read
        call.job.release()
        wait_until(lambda: outages, "the outage", timeout=LONG)
        server.come_back()
        assert call.result(LONG) == 2


@pytest.fixture
def other_version(tmp_path):
    """This Python, saying that it is 3.6."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.version_info = 3, 6, 8; sys.version = '3.6.8 x'"
    )
    path = tmp_path / "python"
    path.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path} exec {python_for_anyone()} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture
def only_here(tmp_path, monkeypatch):
    """A function of a module that only this process finds."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/only_here.py").write_text("def work(value): pass")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    yield importlib.import_module("only_here").work
    del sys.modules["only_here"]


def test_a_python_that_cannot_run_the_calls_is_refused_before_any_job(other_version, only_here):
    for python, words in {
        other_version: rf"is Python 3\.6, and the caller's is 3\.{sys.version_info.minor}",
        "/no/python": r"does not start \[.*/no/python",
        python_for_anyone(): "lacks the module only_here;",
    }.items():
        with (
            JobExecutor(contact="local", session_name="calls", python=python) as executor,
            pytest.raises(InvalidArgumentException, match=words),
        ):
            executor.submit_many(only_here, [int, str])
    assert jobs_of("calls") == []


@pytest.mark.parametrize("fault", ["version", "module"])
def test_where_only_a_job_can_tell_the_first_one_speaks_for_all(other_version, only_here, fault):
    python = other_version if fault == "version" else python_for_anyone()
    with JobExecutor(JobTemplate(setup="true"), contact="local?slots=1", python=python) as executor:
        calls = executor.submit_many(only_here, [int] * 100)
    (error,) = {call.exception(0) for call in calls}
    assert isinstance(error, JobFailedError)
    assert ("is Python 3.6.8" if fault == "version" else "lacks the module only_here,") in str(error)
    assert calls[-1].job.wait_terminated(LONG).termination_reason is TerminationReason.CANCELLED


def test_another_python_here_finds_the_modules_beside_the_script(tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("from drmaa2py.futures import warned\ndef look(): return warned()")
    (tmp_path / "python").symlink_to(python_for_anyone())
    monkeypatch.setenv("HOME", str(tmp_path))
    program = """
        import beside, os, sys
        from drmaa2py.futures import JobExecutor

        os.chdir("/")
        with JobExecutor(contact="local", python="~/python") as executor:
            print(executor.submit(beside.look).result(), executor.submit(lambda: sys.executable).result())
    """
    assert run_program(tmp_path, program).stdout.split() == ["False", str(Path(tmp_path, "python"))]
