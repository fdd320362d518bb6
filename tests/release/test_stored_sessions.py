"""Sessions that earlier releases wrote must open whole. Mend the code, never an archive."""

import asyncio
import contextlib
import fcntl
import json
import os
import shutil
from datetime import datetime
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, InvalidSessionException, JobState, JobTemplate
from drmaa2py_backends.local import machine

from . import archives

ARCHIVES = sorted(archives.FOLDER.glob("*.json"))


def for_archives(pattern="*"):
    chosen = [path for path in ARCHIVES if path.match(f"{pattern}.json")]
    assert chosen
    return pytest.mark.parametrize("archive", chosen, ids=lambda path: path.stem)


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def no_scheduler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.fixture
def expected(archive, state):
    return archives.unpack(archive.read_text(), state)


def change_header(path, **changes):
    header = json.loads(path.read_text()) | changes
    header.pop("crc", None)
    path.write_text(json.dumps(header))


def check_job(job, noted, expected):
    info = job.get_info().to_dict()
    assert {name: info[name] for name in noted["info"]} == noted["info"], noted["template"]
    assert job.job_template == JobTemplate.from_dict(noted["template"])
    if "replaced" in expected:
        assert job.is_replaced == (job.job_id in expected["replaced"])
    for name in ("submission_time", "finish_time")[: 1 + (info["job_state"] != "UNDETERMINED")]:
        assert (
            expected["began"] - 1 <= datetime.fromisoformat(info[name]).timestamp() <= expected["ended"] + 1
        )
    for stream, read in (("output", job.read_output), ("error", job.read_error)):
        if noted.get(stream) is not None:
            assert read() == noted[stream]
    if "attempts" in noted:
        for attempt, fate in zip(job.get_attempts(), noted["attempts"], strict=True):
            assert fate["info"].items() <= attempt.to_dict().items()
            assert Path(attempt.output_path).read_text() == fate["output"]


def check_jobs(expected):
    with drmaa2.open_job_session("jobs") as session:
        assert session.contact == expected["contact"]
        assert sorted(job.job_id for job in session.get_jobs()) == sorted(
            expected["jobs"] | expected["unseen"]
        )
        for job_id, noted in expected["jobs"].items():
            check_job(session.get_job(job_id), noted, expected)
        for array_id, members in expected["arrays"].items():
            assert [job.job_id for job in session.get_job_array(array_id).jobs] == members
        for key, job_id in expected["keys"].items():
            assert session.find_job(key) == (job_id and session.get_job(job_id))
        for job_id in expected["reaped"]:
            with pytest.raises(InvalidArgumentException):
                session.get_job(job_id)


def check_reservations(expected):
    assert drmaa2.get_reservation_session_names() == ["reservations"] * bool(expected["reservations"])
    if not expected["reservations"]:
        return
    with drmaa2.open_reservation_session("reservations") as session:
        assert [(each.reservation_id, each.reservation_template) for each in session.get_reservations()] == [
            (noted["id"], drmaa2.ReservationTemplate(**noted["template"]))
            for noted in expected["reservations"]
        ]


def check_unseen(expected):
    with drmaa2.open_job_session("jobs") as session:
        assert len(expected["unseen"]) >= 2
        for job_id, noted in expected["unseen"].items():
            session.get_job(job_id).wait_terminated(60)
            check_job(session.get_job(job_id), noted, expected)


def test_the_archives_hold_every_outcome_and_fact():
    text = "".join(path.read_text() for path in archives.FOLDER.glob("0.1.0-*.json")).replace('\\"', '"')
    reasons = "EXITED SIGNALED CANCELLED TIME_LIMIT MEMORY_LIMIT DEADLINE DEPENDENCY NODE_FAILURE PREEMPTED"
    for reason in f"{reasons} START_FAILURE LOST".split():
        assert f'"termination_reason":"{reason}"' in text
    for op in "intent placed trying released cancel ended usage pinned reaped gone reserved".split():  # noqa: SIM905
        assert f'"op":"{op}"' in text


def test_the_archives_hold_all_that_format_2_adds():
    text = "".join(path.read_text() for path in archives.FOLDER.glob("0.2.0-*.json")).replace('\\"', '"')
    ops = ["run", "replaced", "hold", "outside", "let_go"]
    fields = (
        "retry script index_list first_number withheld transfers resubmittable after_retry packed_in packs"
    )
    facts = [f'"op":"{op}"' for op in ops] + [
        f'"{name}":' for name in f"{fields} replaces continues crc".split()
    ]
    facts += [
        '"format": 2',
        "keys/bulk.0",
        ".claim.2",
        ".out.attempt1",
        ".pack",
        "# retry TIME_LIMIT",
        ".delivered",
    ]
    assert [fact for fact in facts if fact not in text] == []


@for_archives()
def test_it_opens_whole_from_another_folder_with_no_scheduler(expected, no_scheduler, caplog):
    assert "jobs" in drmaa2.get_job_session_names()
    check_jobs(expected)
    check_reservations(expected)
    assert "damaged" not in caplog.text


@for_archives()
def test_it_is_whole_after_this_release_has_merged_it(expected, no_scheduler, state):
    with drmaa2.open_job_session("jobs") as session:
        session._table.compact(force=True)
    shutil.copytree(state, state.with_name("copy"), symlinks=True)
    shutil.rmtree(state)
    os.environ["DRMAA2PY_STATE_DIR"] = str(state.with_name("copy"))
    check_jobs(expected)


@for_archives("*-local")
def test_a_local_end_that_nobody_saw_is_read_from_the_job_folder(expected):
    check_unseen(expected)


@for_archives("*-slurm")
def test_a_slurm_end_that_nobody_saw_is_not_guessed_without_a_scheduler(expected, no_scheduler):
    with drmaa2.open_job_session("jobs") as session, pytest.raises(drmaa2.DrmCommunicationException):
        session.get_job(min(expected["unseen"])).get_state()


@for_archives("*-slurm")
def test_a_slurm_end_that_nobody_saw_is_read_once_slurm_does_not_know_the_job(expected, private_cluster):
    private_cluster("slurm-bare")  # in a shared one, other tests' jobs would have the same ids
    check_unseen(expected)


def check_running(archive, expected, state):
    archives.turn_back(archive.read_text(), state)
    with contextlib.ExitStack() as locks, drmaa2.open_job_session("jobs") as session:
        for path in state.glob("local/*/exits"):  # As its supervisor would, or the pool counts as gone.
            fcntl.flock(locks.enter_context(path.open()), fcntl.LOCK_SH)
        for job_id, so_far in expected["running"].items():
            job = session.get_job(job_id)
            assert (job.get_info().returncode, job.read_output()) == (None, so_far)
        again = JobTemplate(**expected["unseen"][expected["keys"]["unseen/0"]]["template"])
        assert session.run_job(again, key="unseen/0").job_id == expected["keys"]["unseen/0"]
        archives.turn_forward(archive.read_text(), state)
    check_unseen(expected)


@for_archives("0.2.0-local")
def test_local_jobs_that_are_running_get_their_outcomes_when_they_end(archive, expected, state):
    check_running(archive, expected, state)


@pytest.mark.slow
@for_archives("0.2.0-slurm")
def test_slurm_jobs_that_are_running_get_their_outcomes_when_they_end(
    archive, expected, state, private_cluster
):
    private_cluster("slurm-bare")
    check_running(archive, expected, state)


@for_archives("*-local")
def test_a_local_pool_goes_on_where_it_was_left(archive, state, tmp_path):
    """A pool belongs to its machine and its folder, so the archive is given this test's."""
    text = archive.read_text().replace(archives.MACHINE, machine.name()).replace(archives.HOME, str(tmp_path))
    expected = archives.unpack(text, state)
    with drmaa2.open_job_session("waiting") as session:
        (job,) = session.get_jobs()
        assert job.get_state()[0] is JobState.QUEUED_HELD
        job.release()
        assert (job.wait_terminated(60).job_state, job.read_output()) == (JobState.DONE, "at last\n")
    with drmaa2.open_job_session("jobs") as session:
        retried = expected["keys"]["retried"]
        assert (
            session.run_job(JobTemplate(**expected["jobs"][retried]["template"]), key="retried").job_id
            == retried
        )
        new = session.run_job(JobTemplate(remote_command="true", after_success=[retried]), key="freed")
        assert new.job_id not in [job.job_id, *expected["jobs"], *expected["unseen"], *expected["reaped"]]
        assert new.wait_terminated(60).job_state is JobState.DONE
    with drmaa2.open_reservation_session("reservations") as session:
        given_back, kept = session.get_reservations()
        assert (kept.get_info().reserved_slots, kept.get_info().reserved_start_time.year) == (2, 2036)
        kept.terminate()
        with pytest.raises(InvalidArgumentException):
            given_back.get_info()


@for_archives()
def test_what_a_later_release_may_add_is_ignored_and_kept(expected, no_scheduler, state, caplog):
    for path in state.glob("journals/*/session.json"):
        change_header(path, novelty=1)
    for path in state.glob("journals/*/log/*"):
        entries = [json.loads(line) for line in path.read_text().splitlines()]
        for entry in entries:
            entry.pop("crc", None)
            structs = [entry.get(name) for name in ("info", "doomed", "template")] + entry.get(
                "templates", []
            )
            for fields in [entry, *(each for each in structs if each is not None)]:
                fields["novelty"] = 1
        entries += [{"op": "novelty", "token": entry["token"]} for entry in entries]
        path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    check_jobs(expected)
    check_reservations(expected)
    assert "damaged" not in caplog.text
    with drmaa2.open_job_session("jobs") as session:
        session._table.compact(force=True)
        assert '"op": "novelty"' in max(Path(session._stored.folder, "log").glob("*.closed")).read_text()


def snapshot(folder):
    return {
        path: os.readlink(path) if path.is_symlink() else (path.stat().st_mtime_ns, path.stat().st_size)
        for path in folder.rglob("*")
    }


@for_archives("*-local")
def test_a_newer_format_is_refused_and_left_untouched(expected, state):
    for path in state.glob("journals/*/session.json"):
        change_header(path, format=99, generated=True)
    for path in state.glob("journals/*/**/*"):
        os.utime(path, (0, 0), follow_symlinks=False)  # long enough ago for pruning
    shutil.rmtree(state / "swept")
    before = {folder: snapshot(folder) for folder in [*state.glob("journals/*"), *state.glob("jobs/*")]}
    for call in (
        drmaa2.open_job_session,
        drmaa2.destroy_session,
        lambda name: drmaa2.create_job_session(name, exist_ok=True),
    ):
        with pytest.raises(
            InvalidSessionException, match=r"has format 99, .* reads up to 2; upgrade drmaa2py"
        ):
            call("jobs")
    drmaa2.create_job_session("new", expected["contact"]).close()
    assert list((state / "swept").iterdir()), "creating it has swept the state folder"
    assert drmaa2.get_job_session_names() == ["new"]
    assert {folder: snapshot(folder) for folder in before} == before
    assert (state / "sessions/jobs").is_symlink()


@for_archives("*-local")
def test_a_damaged_header_cannot_have_another_folder_removed(expected, state):
    for path in state.glob("journals/*/session.json"):
        change_header(path, job_folder="")
    with pytest.raises(InvalidSessionException, match="job_folder"):
        drmaa2.destroy_session("jobs")


@for_archives("*-local")
def test_a_stored_job_can_be_reaped(expected, state):
    async def wait(job):
        return await job

    with drmaa2.open_job_session("jobs") as session:
        job = session.find_job("sample/17")
        output = Path(asyncio.run(wait(job)).output_path)
        assert output.is_relative_to(state) and output.exists()
        job.reap()
        assert session.find_job("sample/17") is None and not output.exists()
        with pytest.raises(InvalidArgumentException, match="reaped"):
            job.read_output()
        assert asyncio.run(wait(job)).output_path == str(output)
