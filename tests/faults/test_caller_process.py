"""Ctrl-C, fork, threads and exit: no hang, no damaged session, and nothing leaked."""

import contextlib
import functools
import gc
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from drmaa2py import InvalidArgumentException, InvalidStateException, JobState, TerminationReason

from ..clusters import wait_until
from .callers import Caller, elsewhere, interrupted_at
from .flavours import BARE, LOCAL
from .site import DONE, PATIENCE, ending, exited, until
from .wrappers import HANG


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def children():
    return [
        pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()
    ]


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def await_rest():
    until(lambda: threading.active_count() == 1, "the library's threads to end")


def is_interrupted(point, call):
    try:
        with interrupted_at(point):
            call()
    except KeyboardInterrupt:
        return True
    return False


@pytest.mark.parametrize("name", [LOCAL, *BARE])
def test_ctrl_c_at_any_point_of_a_submission(make_site, name):
    site, stride = make_site(name), 1 if name == "local" else 37

    def sweep():
        session, jobs = site.session(), []
        points, interrupted = itertools.count(0, stride), True
        while interrupted:
            point = next(points)
            submit = functools.partial(session.run_job, site.job(f"p{point}", "exit 3"), key=f"p{point}")
            interrupted = is_interrupted(point, submit)
            jobs.append(submit())
        assert {ending(job) for job in jobs} == {exited(3)}
        return sorted(job.job_id for job in jobs)

    ids = elsewhere(sweep)
    assert len(ids) > 10
    assert sorted(job.job_id for job in site.session().get_jobs()) == ids
    assert list(site.final_runs().values()) == [1] * len(ids)


@pytest.mark.parametrize("call", ["release", "terminate", "wait_terminated", "reap"])
def test_ctrl_c_at_any_point_of_another_call(make_site, call):
    site = make_site("local")

    def survives(session, point):
        template = site.job(f"p{point}", submit_as_hold=call in ("release", "terminate"))
        job = session.run_job(template, key=f"p{point}")
        if call == "reap":
            ending(job)
        action = getattr(job, call)
        if interrupted := is_interrupted(point, action):
            with contextlib.suppress(InvalidStateException, InvalidArgumentException):  # It had been done.
                action()
        if call == "reap":
            assert session.find_job(f"p{point}") is None
        elif call == "terminate":
            assert ending(job)[1] is TerminationReason.CANCELLED
        else:
            assert ending(job) == DONE
        return not interrupted

    def sweep():
        session = site.session()
        return next(point for point in itertools.count() if survives(session, point)) + 1

    count = elsewhere(sweep)
    assert count > 10
    assert len(site.session().get_jobs()) == (0 if call == "reap" else count)
    assert list(site.final_runs().values()) == ([] if call == "terminate" else [1] * count)


def test_ctrl_c_at_any_point_of_opening_a_session(make_site):
    site = make_site("local")
    assert elsewhere(lambda: ending(site.session().run_job(site.job(then="exit 3")))) == exited(3)

    def survives(point):
        interrupted = is_interrupted(point, lambda: site.session().close())
        assert [ending(job) for job in site.session().get_jobs()] == [exited(3)]
        return not interrupted

    assert next(point for point in itertools.count(0, 13) if elsewhere(survives, point)) > 10


def test_ctrl_c_ends_a_hung_command_and_a_wait(make_site, scheduler):
    site = make_site(scheduler)
    helper = site.folder / "helper"
    site.wrappers.once(
        site.commands.submit, f'real "$@" >/dev/null; sleep 600 & echo $! >{helper}; kill -INT $PPID; {HANG}'
    )

    def impatient():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session, before = site.session(), descriptors()
        template = site.job(then="exit 3", gate="go")
        with pytest.raises(KeyboardInterrupt):
            session.run_job(template, key="k")
        until(lambda: not is_alive(helper.read_text().strip()), "the command's own child to end")
        job = session.run_job(template, key="k")
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            job.wait_terminated()
        site.open_gate()
        assert ending(job) == exited(3)
        await_rest()
        return descriptors() - before, children()

    assert elsewhere(impatient) == (0, [])
    assert site.final_runs() == {"job": 1}


def test_forked_children_share_an_open_session(make_site, backend):
    site = make_site(backend)
    session = site.session()
    shared = session.run_job(site.job("shared", "exit 3", gate="go"))
    wait = shared.as_future()

    def child(n):
        own = session.run_job(site.job(f"child{n}", f"exit {n}"))
        return ending(own), ending(shared)

    callers = [Caller(child, n) for n in range(4)]
    mine = session.run_job(site.job("parent"))
    until(lambda: len(site.runs()) == 6)
    site.open_gate()
    assert [caller.result() for caller in callers] == [(exited(n), exited(3)) for n in range(4)]
    assert (ending(mine), wait.result(PATIENCE).exit_status) == (DONE, 3)
    assert len(session.get_jobs()) == 6
    assert list(site.final_runs().values()) == [1] * 6


def test_children_forked_in_the_middle_of_submissions_hold_nothing_up(make_site, backend):
    """Each child inherits whatever the other thread has open, uses the session, and outlives the submissions."""
    site = make_site(backend, command_timeout=PATIENCE * 2)
    session = site.session()
    callers = []

    def child(n):
        job = session.run_job(site.job(f"child{n}"))
        until((site.folder / "go").exists)
        return ending(job)

    def submit():
        while len(callers) < 10:
            yield session.run_job(site.job(f"parent{len(callers)}-{os.urandom(4).hex()}"))

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(list, itertools.islice(submit(), 20))
        callers.extend(Caller(child, n) for n in range(10))
        try:
            jobs = submitting.result(PATIENCE / 2)
        finally:
            site.open_gate()
    assert {ending(job) for job in jobs} | {caller.result() for caller in callers} == {DONE}
    assert list(site.final_runs().values()) == [1] * (len(jobs) + 10)


def test_32_threads_share_a_session_and_leak_nothing(make_site, backend):
    site = make_site(backend)

    def work(session, n):
        own = session.run_job(site.job(f"t{n}", f"exit {n}", submit_as_hold=True))
        common = session.run_job(site.job("common"), key="common")
        own.get_state()
        own.release()
        assert (ending(own), ending(common)) == (exited(n), DONE)
        assert own in session.get_jobs()
        own.reap()

    def crowd():
        session = site.session()
        ending(session.run_job(site.job("first")))
        await_rest()
        before = descriptors(), children()
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(functools.partial(work, session), range(32)))
        await_rest()
        assert (descriptors(), children()) == before
        return True

    assert elsewhere(crowd)
    assert len(site.session().get_jobs()) == 2
    assert list(site.final_runs().values()) == [1] * 34


LEAVER = """
import json, sys, drmaa2py
settings, template = map(json.loads, sys.argv[2:])
drmaa2py.register_event_notification(lambda _: None)
session = drmaa2py.create_job_session("s", sys.argv[1], settings=drmaa2py.Settings.from_dict(settings))
job = session.run_job(drmaa2py.JobTemplate.from_dict(template))
future = job.as_future()
job.wait_started()
"""


def test_the_interpreter_exits_in_silence_and_its_jobs_go_on(make_site, backend):
    site = make_site(backend)
    structs = [json.dumps(each.to_dict()) for each in (site.settings, site.job(then="exit 3", gate="go"))]
    command = [sys.executable, "-X", "dev", "-c", LEAVER, site.contact, *structs]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    [job] = site.session().get_jobs()
    assert job.get_state()[0] is JobState.RUNNING
    site.open_gate()
    assert ending(job) == exited(3)


def test_the_interpreter_exits_while_a_status_command_hangs(make_site, scheduler):
    site = make_site(scheduler, command_timeout=PATIENCE * 2)
    hung = site.folder / "hung"
    site.wrappers.once(
        site.commands.submit,
        f"""real "$@"; echo 'echo $$ >{hung}; {HANG}' >"$here/{site.commands.status}.once" """,
    )
    structs = [json.dumps(each.to_dict()) for each in (site.settings, site.job(gate="go"))]
    program = (
        LEAVER
        + f"import os, time\nwhile not (os.path.exists('{hung}') and os.path.getsize('{hung}')): time.sleep(0.1)"
    )
    program = program.replace("job.wait_started()", "")
    subprocess.run([sys.executable, "-c", program, site.contact, *structs], check=True, timeout=PATIENCE)
    pid = int(hung.read_text())
    try:
        wait_until(lambda: not is_alive(pid), "the hung command to end with its caller", 30)
    finally:
        if is_alive(pid):
            os.kill(pid, signal.SIGKILL)
