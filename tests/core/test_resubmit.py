"""`resubmit`, and what a key compares. The jobs really run, on the local machine."""

import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, InvalidStateException, JobState, JobTemplate
from drmaa2py import TerminationReason as Reason

PATIENCE = 120
DONE = JobState.DONE


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with drmaa2py.create_job_session("s", "local?slots=4") as opened:
        yield opened
        opened.terminate_all()


def sh(name, then="true", **fields):
    script = f'echo {name}"$DRMAA2PY_INDEX" >>runs; {then}'
    return JobTemplate(remote_command="sh", args=["-c", script], **fields)


def states(session, jobs):
    return [info.job_state for info in session.wait_all_terminated(jobs, PATIENCE)]


def runs(folder):
    return sorted((folder / "runs").read_text().split())


def test_failed_jobs_and_the_dependants_that_they_ruled_out_run_again(session, tmp_path, monkeypatch):
    good, bad = session.run_job(sh("good")), session.run_job(sh("bad", "test -e mended"), key="bad")
    second = session.run_job(sh("second", after_success=[good, bad]), key="second")
    third = session.run_job(sh("third", after_success=second))
    needless = session.run_job(sh("needless", after_failure=good))
    cancelled = session.run_job(sh("cancelled", submit_as_hold=True))
    cancelled.terminate()
    states(session, session.get_jobs())
    (tmp_path / "mended").touch()
    monkeypatch.chdir("/")  # the new jobs start where the old ones did
    new = session.resubmit()
    assert states(session, new) == [DONE] * 3
    assert runs(tmp_path) == ["bad", "bad", "good", "second", "third"]
    assert [session.find_job("bad"), session.find_job("second")] == new[:2]
    assert [job.is_replaced for job in (bad, second, third, needless, cancelled)] == [True] * 3 + [False] * 2
    assert session.resubmit() == []


def test_a_dependant_that_another_failure_rules_out_stays(session):
    one, other = (session.run_job(sh(name, "false")) for name in ("one", "other"))
    states(session, [one, other, session.run_job(sh("both", after_success=[one, other]))])
    assert len(session.resubmit([one])) == 1


def test_only_the_failed_tasks_of_an_array_run_again(session, tmp_path):
    template = sh("task", 'test ! -e "bad$DRMAA2PY_INDEX"', time_limit="10m")
    for index in (0, 3, 8):
        (tmp_path / f"bad{index}").touch()
    array = session.run_array(template, "0,3,7-9", key="all")
    merge = session.run_job(sh("merge", after_success=array), key="merge")
    states(session, [*array.jobs, merge])
    for path in tmp_path.glob("bad*"):
        path.unlink()
    (first,) = session.resubmit([array.jobs[1]], time_factor=2)
    assert first.wait_terminated(PATIENCE).granted_time == timedelta(minutes=20)
    rest = session.resubmit()
    assert states(session, rest) == [DONE] * 3
    assert runs(tmp_path) == ["merge", *(f"task{index}" for index in (0, 0, 3, 3, 7, 8, 8, 9))]
    again = session.run_array(template, "0,3,7-9", key="all", retry_failed=True)
    assert [(job.last_info.array_index, job.last_info.job_state) for job in again.jobs] == [
        (index, DONE) for index in (0, 3, 7, 8, 9)
    ]
    assert session.run_job(sh("merge", after_success=again), key="merge") == rest[-1]


def test_an_amount_replaces_the_one_that_was_asked_for(session):
    job = session.run_job(sh("slow", "sleep 600", time_limit=1, min_phys_memory="100M"))
    assert job.wait_terminated(PATIENCE).termination_reason is Reason.TIME_LIMIT
    (new,) = session.resubmit(memory_factor=1.5, time_limit="2h")
    assert (new.job_template.min_phys_memory, new.job_template.time_limit) == (150 * 1024, timedelta(hours=2))


def test_what_cannot_be_resubmitted_is_refused_before_anything_is_submitted(session):
    done, failed = session.run_job(sh("done")), session.run_job(sh("failed", "false"))
    states(session, [done, failed])
    with pytest.raises(InvalidStateException, match="which is DONE"):
        session.resubmit([failed, done])
    with pytest.raises(InvalidArgumentException, match="no known limit of time to multiply"):
        session.resubmit(time_factor=2)
    assert len(session.get_jobs()) == 2


def test_a_keyed_rerun_may_ask_for_more(session, tmp_path):
    def pipeline(memory):
        templates = [sh("S01", min_phys_memory=memory), sh("S02", "test -e mended", min_phys_memory=memory)]
        jobs = session.run_jobs(templates, keys=["S01", "S02"], retry_failed=True)
        report = session.run_job(sh("report", after_any=jobs), key="report", retry_failed=True)
        return states(session, [*jobs, report])

    assert pipeline("100M") == [DONE, JobState.FAILED, DONE]
    (tmp_path / "mended").touch()
    assert pipeline("200M") == [DONE] * 3
    assert runs(tmp_path) == ["S01", "S02", "S02", "report"]
    with pytest.raises(InvalidArgumentException, match="differs in args"):
        session.run_job(sh("other"), key="S01")


def test_one_warning_says_that_unfinished_jobs_keep_their_resources(session, caplog):
    for limit in ("1h", "2h"):
        session.run_jobs([sh(name, submit_as_hold=True, time_limit=limit) for name in "ab"], keys=["a", "b"])
    (warning,) = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert "'a' has an unfinished job, which keeps its own time_limit" in warning


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ("", "cannot read"),
        ("3-1", "must count upwards"),
        ("1-5%x", "after '%'"),
        ([-1], "must not be negative"),
        ([], "there are none"),
        ("1-99999999999", "at most 1,000,000"),
        (None, "the template has none"),
    ],
)
def test_bad_indices_are_refused(session, indices, message):
    with pytest.raises(InvalidArgumentException, match=f"indices: .*{message}"):
        session.run_array(sh("never"), indices)


@pytest.mark.parametrize("by_key", [False, True])
def test_a_job_stays_replaced_when_its_replacement_is_reaped(session, tmp_path, by_key):
    template = sh("job", "test -e mended")
    session.run_job(template, key="k").wait_terminated(PATIENCE)
    (tmp_path / "mended").touch()
    new = session.run_job(template, key="k", retry_failed=True) if by_key else session.resubmit()[0]
    assert states(session, [new]) == [DONE]
    new.reap()
    session._table.close()
    with drmaa2py.open_job_session("s", settings=drmaa2py.Settings(poll_interval=7)) as later:
        assert later.resubmit() == []


def test_rivals_resubmit_a_job_without_a_key_once(session, tmp_path):
    session.run_job(sh("job", "test -e mended")).wait_terminated(PATIENCE)
    (tmp_path / "mended").touch()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: session.resubmit(), range(4)))
    assert states(session, session.get_jobs()) == [JobState.FAILED, DONE]


def test_a_reaped_prerequisite_stops_only_the_job_that_it_had_ruled_out(session, tmp_path, caplog):
    good, bad = session.run_job(sh("good")), session.run_job(sh("bad", "false"))
    session.run_job(sh("ran", "test -e mended", after_success=good))
    session.run_job(sh("never", after_success=bad))
    states(session, session.get_jobs())
    good.reap()
    bad.reap()
    (tmp_path / "mended").touch()
    assert states(session, session.resubmit()) == [DONE]
    assert runs(tmp_path) == ["bad", "good", "ran", "ran"]
