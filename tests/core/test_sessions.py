"""What sessions keep on disk, and when they let go of it."""

import os
import time
from pathlib import Path
from unittest import mock

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, InvalidSessionException, JobState, JobTemplate
from drmaa2py._store import cleanup
from tests.clusters import wait_until

TRUE = JobTemplate(remote_command="true")


def state(*parts):
    return Path(os.environ["DRMAA2PY_STATE_DIR"], *parts)


def files(folder):
    return [path for path in state(folder).rglob("*") if not path.is_dir()]


def age_everything(days):
    then = time.time() - days * 86400
    for path in [*files("journals"), *files("swept")]:
        os.utime(path, (then, then), follow_symlinks=False)


@pytest.mark.parametrize("name", ["a b", "../up", ".", "%2F", "名前", "-x"])
def test_any_printable_name_stays_inside_the_state_folder(name):
    drmaa2.create_job_session(name, "local").close()
    assert drmaa2.get_job_session_names() == [name]
    assert len(list(state("sessions").iterdir())) == 1
    drmaa2.destroy_session(name)
    assert drmaa2.get_job_session_names() == files("journals") == []


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 300, 3])
def test_a_bad_name_is_refused(name):
    with pytest.raises(InvalidArgumentException, match="session_name"):
        drmaa2.create_job_session(name, "local")


@pytest.mark.parametrize(
    ("flag", "words"), [("retry_failed", "expected True or False"), ("wait_for_room", "cannot read 'no'")]
)
def test_text_is_no_flag(flag, words):
    with drmaa2.create_job_session("s", "local") as session:
        with pytest.raises(InvalidArgumentException, match=f"{flag}: {words}"):
            session.run_job(TRUE, **{flag: "no"})
        assert session.get_jobs() == []


def test_both_kinds_share_their_names():
    drmaa2.create_reservation_session("s", "local").close()
    with pytest.raises(InvalidArgumentException, match="is a reservation session"):
        drmaa2.create_job_session("s", "local", exist_ok=True)
    assert (drmaa2.get_job_session_names(), drmaa2.get_reservation_session_names()) == ([], ["s"])


def test_exist_ok_does_not_switch_schedulers():
    drmaa2.create_job_session("s", "local").close()
    with pytest.raises(InvalidArgumentException, match="exists on local"):
        drmaa2.create_job_session("s", "slurm", exist_ok=True)


def test_reaping_frees_the_job_folder_and_the_journal():
    with drmaa2.create_job_session("s", "local") as session:
        jobs = [session.run_job(TRUE.replace(args=["x" * 5000])) for _ in range(20)]
        array = session.run_bulk_jobs(TRUE, 1, 20)
        session.wait_all_terminated([*jobs, *array.jobs], 60)
        for each in [*jobs, array]:
            each.reap()
    assert files("jobs") == []
    assert sum(path.lstat().st_size for path in files("journals")) < 3000


def test_only_nameless_sessions_whose_jobs_are_long_over_are_pruned():
    names = {}
    for label, name, hold in [("named", "kept", None), ("over", None, None), ("waiting", None, True)]:
        with drmaa2.create_job_session(name, "local") as session:
            job = session.run_job(TRUE.replace(submit_as_hold=hold))
            names[label] = session.session_name
            assert hold or job.wait_terminated(60).job_state is JobState.DONE
    for days, left in [(29, names), (31, ["named", "waiting"])]:
        age_everything(days)
        drmaa2.destroy_session(drmaa2.create_job_session(contact="local"))
        assert drmaa2.get_job_session_names() == sorted(names[label] for label in left)
    assert len(list(state("jobs").iterdir())) == 2
    job.terminate()


def test_a_destroyed_session_leaves_a_job_its_files_until_it_ends(tmp_path):
    session = drmaa2.create_job_session("s", "local")
    code = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo late"
    job = session.run_job(JobTemplate(remote_command="sh", args=["-c", code]))
    output, future = Path(job.wait_started(60).output_path), job.as_future()
    drmaa2.destroy_session("s")
    assert isinstance(future.exception(60), InvalidSessionException)
    with pytest.raises(InvalidSessionException):
        job.get_state()
    (tmp_path / "go").touch()
    wait_until(lambda: output.read_text() == "late\n", "the job to write")

    def pruned():
        age_everything(2)
        drmaa2.destroy_session(drmaa2.create_job_session("s", "local"))
        return not output.exists()

    wait_until(pruned, "the files to be removed")
    assert files("journals") == []


def test_reaping_the_same_tasks_twice_at_once_forgets_no_other():
    with drmaa2.create_job_session("s", "local") as session:
        array = session.run_bulk_jobs(TRUE.replace(submit_as_hold=True), 1, 4)
        ended, held = array.jobs[:2], array.jobs[2:]
        session.terminate_all(ended)
        session.wait_all_terminated(ended, 60)
        for _ in range(2):  # as two threads do that both saw them unreaped
            cleanup.reap([job._entry for job in ended])
        assert array.jobs == held
        assert {job.get_state()[0] for job in held} == {JobState.QUEUED_HELD}
        array.terminate()


def test_a_session_survives_a_moment_in_which_its_folder_is_out_of_reach():
    with drmaa2.create_job_session("s", "local") as session:
        state("sessions").rename(state("away"))
        session._table.refresh()
        state("away").rename(state("sessions"))
        assert session.run_job(TRUE).wait_terminated(60).job_state is JobState.DONE
    assert "ended" in "".join(path.read_text() for path in state("journals").glob("*/log/*"))


def test_polling_a_closed_sessions_job_does_not_query_each_time():
    with drmaa2.create_job_session("s", "local") as session:
        job = session.run_job(TRUE.replace(submit_as_hold=True))
    backend = session._scheduler.backend
    with mock.patch.object(backend, "query", wraps=backend.query) as query:
        for _ in range(20):
            assert job.get_state()[0] is JobState.QUEUED_HELD
            time.sleep(0.12)  # long enough for the poller to notice that nobody is waiting
    assert query.call_count < 10
    job.terminate()
