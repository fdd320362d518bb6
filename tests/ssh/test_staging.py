"""Staged files cross the connection. The conformance suite has the cases that every contact shares."""

import os
import random
import re
import threading

import pytest

import drmaa2py as drmaa2
from drmaa2py._store import staging
from drmaa2py.testing._lab import outcome, sh

from .support import CONTACT, PATIENCE, output, run_python


@pytest.fixture
def remote_folder(sshd):
    return sshd().as_user('mktemp -d -p "$HOME"').decode().strip()


@pytest.fixture
def session(remote_folder, connect, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_JOB_DIR", f"{remote_folder}/jobs")
    return connect(f"{CONTACT}?directory={remote_folder}")


def test_any_bytes_go_both_ways(session, tmp_path):
    data = random.Random(2).randbytes(5 << 20)
    (tmp_path / "in").write_bytes(data)
    (tmp_path / "empty").mkdir()
    files = {
        "stage_in_files": {"in": "in", "empty": "empty"},
        "stage_out_files": {"empty/out": "results/out"},
    }
    job = session.run_job(sh("cat in in > empty/out", **files))
    (tmp_path / "in").unlink()  # It went with the submission.
    output(job)
    assert (tmp_path / "results/out").read_bytes() == data * 2


def test_linked_and_overlapping_sources_arrive(session, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    (tmp_path / "tree/file").write_text("text\n")
    os.link(tmp_path / "tree/file", tmp_path / "tree/twin")
    (tmp_path / "link").symlink_to("tree/file")
    (tmp_path / "shortcut").symlink_to("tree/deep")
    (tmp_path / "tree/inner").symlink_to("file")
    sources = {"tree": "all", "tree/file": "a", "link": "b", "shortcut/../twin": "c", "tree/inner": "d"}
    job = session.run_job(sh("cat all/file all/twin all/inner a b c d", stage_in_files=sources))
    assert output(job) == "text\n" * 7


def test_a_read_only_source_arrives_and_goes_with_the_session(sshd, remote_folder, session, tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/deep/file").write_text("text\n")
    for path in ("data/deep/file", "data/deep", "data"):
        (tmp_path / path).chmod(0o555)
    job = session.run_job(
        sh("cat copy/deep/file one", stage_in_files={"data": "copy", "data/deep/file": "one"})
    )
    assert output(job) == "text\n" * 2
    job.reap()
    assert sshd().as_user('find "$1/jobs" -name file', remote_folder) == b""


def test_an_unreadable_source_is_named_at_once(session, tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/closed").touch(0)
    with pytest.raises(drmaa2.InvalidArgumentException, match="tree/closed"):
        session.run_job(sh(stage_in_files={"tree": "tree"}))
    assert session.get_jobs() == []


def test_hard_links_and_modes_among_the_results_arrive(session, tmp_path):
    script = "mkdir out && echo text > out/one && chmod 750 out/one && ln out/one out/two && chmod 500 out"
    output(session.run_job(sh(script, stage_out_files={"out": "back"})))
    assert [(tmp_path / "back" / name).read_text() for name in ("one", "two")] == ["text\n"] * 2
    assert os.access(tmp_path / "back/one", os.X_OK)


def test_results_reach_the_submitters_directory_from_a_later_process(session, tmp_path):
    job = session.run_job(sh("echo result > out", stage_out_files={"out": "back"}, submit_as_hold=True))
    session.close()
    program = """
os.chdir("/")
job = drmaa2.open_job_session("test").get_job(sys.argv[1])
job.release()
print(job.wait_terminated().job_state.name, open(sys.argv[2]).read())
"""
    assert run_python(program, job.job_id, tmp_path / "back").split() == ["DONE", "result"]


def test_a_result_that_cannot_be_stored_here_fails_the_job(session, tmp_path):
    (tmp_path / "closed").mkdir(mode=0o500)
    job = session.run_job(sh("echo result > out", stage_out_files={"out": "closed/back"}))
    info = job.wait_terminated(PATIENCE)
    assert outcome(info).startswith("FAILED")
    assert str(tmp_path / "closed") in info.annotation


def test_a_link_that_one_job_returned_leads_no_later_result_outside(session, tmp_path):
    (tmp_path / "mine").mkdir()
    output(session.run_job(sh('mkdir a && ln -s "$1" a/x', tmp_path / "mine", stage_out_files={"a": "back"})))
    job = session.run_job(sh("mkdir -p b/x/deep && : > b/x/file", stage_out_files={"b": "back"}))
    info = job.wait_terminated(PATIENCE)
    assert os.listdir(tmp_path / "mine") == []
    assert outcome(info).startswith("FAILED") and "leads out" in info.annotation


def test_no_job_waits_for_the_download_of_another(session, tmp_path, monkeypatch):
    host, downloading, may_end = session._scheduler.host, threading.Event(), threading.Event()
    read_from = host.read_from

    def read_slowly(path, *span):
        if path.endswith(".tar"):
            downloading.set()
            may_end.wait()
        return read_from(path, *span)

    monkeypatch.setattr(host, "read_from", read_slowly)
    slow = session.run_job(sh("echo kept >out", stage_out_files={"out": "result"}))
    try:
        assert downloading.wait(PATIENCE)
        held, quick = session.run_job(sh(submit_as_hold=True)), session.run_job(sh("echo quick"))
        held.terminate()
        assert (outcome(held.wait_terminated(PATIENCE)), output(quick)) == ("FAILED CANCELLED", "quick\n")
        assert slow.last_info.job_state is drmaa2.JobState.RUNNING
    finally:
        may_end.set()
    assert slow.wait_terminated(PATIENCE).job_state is drmaa2.JobState.DONE
    assert (tmp_path / "result").read_text() == "kept\n"


def test_only_the_links_that_were_there_at_submission_are_followed(session, tmp_path):
    for folder in ("meant", "mine"):
        (tmp_path / folder).mkdir()
    for link in ("kept1", "moved"):
        (tmp_path / link).symlink_to("meant")
    destinations = [f"kept{drmaa2.PARAMETRIC_INDEX}/a", "moved/b", "new/c", "file"]
    template = sh("echo result > out", submit_as_hold=True)
    jobs = [
        session.run_bulk_jobs(template.replace(stage_out_files={"out": path}), 1, 1, 1).jobs[0]
        for path in destinations
    ]
    (tmp_path / "moved").unlink()
    for link, target in (("moved", "mine"), ("new", "mine"), ("file", "mine/d")):
        (tmp_path / link).symlink_to(target)
    session.close()  # What was there is stored.
    with drmaa2.open_job_session("test") as reopened:
        jobs = [reopened.get_job(job.job_id) for job in jobs]
        for job in jobs:
            job.release()
        kept, *others = (job.wait_terminated(PATIENCE) for job in jobs)
    assert (outcome(kept), os.listdir("meant"), os.listdir("mine")) == ("DONE", ["a"], [])
    for info in others:
        assert outcome(info).startswith("FAILED") and "was not there at submission" in info.annotation


@pytest.mark.parametrize("destination", ["out", "."])
def test_an_old_file_is_not_sent_in_place_of_a_prerequisites_result(session, tmp_path, destination):
    (tmp_path / "out").write_text("old\n")
    first = session.run_job(sh("echo new > out", stage_out_files={"out": destination}, submit_as_hold=True))
    second = sh("cat in", stage_in_files={"out": "in"}, after_success=first)
    with pytest.raises(drmaa2.InvalidArgumentException, match=f"before the prerequisite {first.job_id} has"):
        session.run_job(second)
    first.release()
    output(first)
    assert output(session.run_job(second)) == "new\n"


@pytest.fixture
def sent(monkeypatch):
    """The sizes of the pieces that have gone up."""
    sizes, write = [], staging._Upload.write
    monkeypatch.setattr(
        staging._Upload, "write", lambda self, data: sizes.append(len(data)) or write(self, data)
    )
    return sizes


def sample(tmp_path, name):
    (tmp_path / f"{name}.in").write_text(name)
    return sh(
        f"cat {name}/reads {name}/reference/genome | wc -c >{name}/size",
        stage_in_files={"reference": f"{name}/reference", f"{name}.in": f"{name}/reads"},
        stage_out_files={f"{name}/size": f"{name}.out"},
    )


@pytest.fixture
def genome(tmp_path):
    (tmp_path / "reference").mkdir()
    (tmp_path / "reference/genome").write_bytes(bytes(1_000_000))
    return tmp_path / "reference/genome"


@pytest.mark.parametrize("per_job", [1, 3])
def test_samples_that_stage_their_own_files_are_one_array(session, tmp_path, genome, sent, per_job):
    jobs = session.run_jobs([sample(tmp_path, name) for name in ("a", "bb", "ccc")], per_job=per_job)
    for job in jobs:
        output(job)
    assert len({re.search(r"\d+", job.job_id)[0] for job in jobs}) == 1
    assert [int((tmp_path / f"{name}.out").read_text()) for name in ("a", "bb", "ccc")] == [
        *(1_000_001, 1_000_002, 1_000_003)
    ]
    assert sum(sent) < 1_100_000


def test_an_input_goes_up_again_only_if_it_has_changed_or_is_gone(session, tmp_path, genome, sent):
    def run(name):
        sent.clear()
        output(job := session.run_job(sample(tmp_path, name)))
        return job, sum(sent) // 1_000_000, int((tmp_path / f"{name}.out").read_text()) - 1

    first, second = run("a"), run("b")
    assert (first[1:], second[1:]) == ((1, 1_000_000), (0, 1_000_000))
    first[0].reap()
    third = run("c")
    assert third[1:] == (0, 1_000_000)
    third[0].reap()
    assert run("d")[1:] == (1, 1_000_000)
    genome.write_bytes(bytes(2_000_000))
    assert run("e")[1:] == (2, 2_000_000)
