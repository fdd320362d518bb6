"""What travels with a job, and where what it wrote ends up."""

import os
import shutil
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import JOB_ID, PARAMETRIC_INDEX, JobTemplate
from drmaa2py._site import plugins

from ..clusters import wait_until
from .support import ends, job_folder, outputs, sh, tree

BOTH = "echo out; echo err >&2"
ODD = "-it's a $(name) *\n\\"


@pytest.mark.parametrize("has_bash", [True, False])
def test_a_job_runs_in_its_scratch_folder_and_what_it_made_comes_back(
    session, pool, here, tmp_path, has_bash
):
    if not has_bash:
        pool.path = str(tmp_path / "empty")
    (here / "unseen").write_text("stays\n")
    job = session.run_job(sh('pwd; ls -A; mkdir d; echo made > d/"$1"; echo err >&2', ODD))
    assert Path(outputs(session, job)[0].removesuffix("\n")).parent == pool.tasks[0].scratch
    assert job.read_error() == Path(job.get_info().error_path).read_text() == "err\n"
    assert tree(here) == {"unseen": "stays\n", f"d/{ODD}": "made\n"}
    assert not session.supports("shared_folder")


def test_the_script_names_no_path_in_the_job_folder_and_the_description_shows(session):
    description, _, script = session.render(sh()).script.partition("\n")
    assert description.startswith(f"carry = {job_folder(session)}/")
    assert str(job_folder(session)) not in script


def test_named_streams_are_appended_to_and_read_apart(session, here):
    (here / "inner").mkdir()
    for name in ("in", "log"):
        (here / "inner" / name).write_text(f"{name}\n")
    fields = {"working_directory": "inner", "input_path": "in", "output_path": "log"}
    joined = session.run_job(sh("cat; echo err >&2", join_files=True, **fields))
    assert outputs(session, joined) == ["in\nerr\n"]
    apart = session.run_job(sh(BOTH, error_path=f"new/{JOB_ID}", **fields))
    dropped = session.run_job(sh(BOTH, output_path=os.devnull))
    assert (outputs(session, apart, dropped), apart.read_error()) == (["out\n", ""], "err\n")
    assert tree(here / "inner") == {
        "in": "in\n",
        "log": "log\nin\nerr\nout\n",
        f"new/{apart.job_id}": "err\n",
    }


def test_staged_inputs_come_back_only_if_they_were_changed(session, pool, here):
    (here / "tree/deep").mkdir(parents=True)
    for name in ("tree/deep/.leaf", ODD, "edited"):
        (here / name).write_text("old\n")
    (here / "tool").write_text("#!/bin/sh\necho new >> copy\ncat t/deep/.leaf in/*\nmv t/deep/.leaf moved\n")
    (here / "tool").chmod(0o755)
    before, copies = tree(here), {"tree": "t", ODD: "in/", "edited": "copy"}
    job = session.run_job(JobTemplate(remote_command="./tool", stage_in_files=copies))
    assert outputs(session, job) == ["old\nold\n"]
    assert tree(here) == before | {"copy": "old\nnew\n", "moved": "old\n"}
    assert {path.name for path in here.iterdir()} == {"tree", ODD, "edited", "tool", "copy", "moved"}


def test_each_task_takes_only_its_own_input_and_only_staged_results_come_back(session, pool, here):
    for name in ("in3", "in7", "common"):
        (here / name).write_text(f"{name}\n")
    before = tree(here)
    template = sh(
        "cat got common > made; mkdir d; : > d/empty; : > temporary; echo said",
        output_path="log",
        stage_in_files={f"in{PARAMETRIC_INDEX}": "got", "common": "common"},
        stage_out_files={"made": f"out{PARAMETRIC_INDEX}/", "d": "folder"},
    )
    outputs(session, *session.run_array(template, [3, 7]).jobs)
    made = {f"out{index}/made": f"in{index}\ncommon\n" for index in (3, 7)}
    assert tree(here) == before | made | {"folder/empty": "", "log": "said\nsaid\n"}
    carried = [
        {path.read_text() for path in task.scratch.glob("in.*") if path.is_file()} for task in pool.tasks
    ]
    assert carried == [{"", "common\n", f"in{index}\n"} for index in (3, 7)]


def test_different_commands_and_a_job_script(session, here):
    (here / "a").write_text("a\n")
    (here / "log").write_text("an earlier run\n")
    (here / "job.sh").write_text('#!/bin/sh\n#SBATCH -o log\necho "script $1"\n')
    jobs = session.run_jobs([sh("cat", input_path="a"), sh("echo b")])
    script = session.run_job(JobTemplate.from_script("job.sh", ["c"]))
    rank = session.run_job(sh("cat", input_path="a", launch="per_node"))
    assert outputs(session, *jobs, script, rank) == ["a\n", "b\n", "script c\n", "a\n"]
    assert (here / "log").read_text() == "script c\n"


def test_a_dependant_stages_in_what_its_prerequisite_has_sent_back(session, pool):
    pool.paused = True
    first = session.run_job(sh("mkdir d; echo one > d/f; echo two > g"))
    second = session.run_job(sh("cat d/f g", stage_in_files={"d": "d", "g": "g"}, after_success=first))
    pool.paused = False
    assert outputs(session, second) == ["one\ntwo\n"]


def test_what_cannot_travel_fails_the_job_and_is_named(session, here):
    (here / "file").touch()
    templates = {
        "absent to": sh(": > ran", stage_in_files={"absent": "copy"}),
        f"input file {here}/absent": sh(": > ran", input_path="absent"),
        f"directory {here}/absent": sh(": > ran", working_directory="absent"),
        f"{here}/file/": sh(": > ran", error_path=f"file/{JOB_ID}"),
        f"to {here}": sh(": > ran", output_path=here),
        "/dev/full": sh("echo kept", output_path="/dev/full"),
        "out absent to copy": sh(stage_out_files={"absent": "copy"}),
        f"made to {here}/file/made": sh(": > made", stage_out_files={"made": "file/made"}),
    }
    jobs = [session.run_job(template) for template in templates.values()]
    assert ends(session, *jobs) == ["FAILED START_FAILURE"] * 5 + ["FAILED EXITED"] * 3
    for words, job in zip(templates, jobs, strict=True):
        assert words in job.get_info().annotation
    assert (jobs[5].read_output(), tree(here)) == ("kept\n", {"file": ""})


def test_a_job_whose_files_do_not_come_back_is_not_done(session, pool):
    pool.brings_results = False
    job = session.run_job(sh(": > result"))
    assert ends(session, job) == ["FAILED EXITED"]
    assert "did not come back" in job.get_info().annotation


def test_output_beyond_what_the_log_takes_comes_at_the_end(session, pool):
    job = session.run_job(sh("head -c 9000000 /dev/zero; sleep 0.5; echo end"))
    assert outputs(session, job) == ["\0" * 9_000_000 + "end\n"]


def test_variables_travel_privately_and_nothing_is_left(session, pool, monkeypatch):
    monkeypatch.setenv("INHERITED", "not for others")
    template = sh('echo "${#INHERITED} ${#SECRET}"; : > made', secret_environment={"SECRET": "not for you"})
    job = session.run_job(template)
    assert outputs(session, job) == ["14 11\n"]
    state = Path(os.environ["DRMAA2PY_STATE_DIR"])
    files = [path for top in (state, pool.folder) for path in top.rglob("*") if path.is_file()]
    assert [path for path in files if b"not for " in path.read_bytes()] == []
    assert "not for " not in repr(pool.tasks[0].request.transfer) + pool.tasks[0].request.script
    job.reap()
    assert tree(job_folder(session)) == {}


def test_only_a_jobs_own_files_are_taken_from_it(session, pool):
    pool.paused = True
    job = session.run_job(sh("cd ../drmaa2py; echo x | tee 0/other.rec 0/other.out"))
    (task,) = pool.tasks
    log = Path(task.path(task.request.transfer.log))
    log.write_text("".join(f"0 eA== {name} .\n" for name in ("0/other.rec", "../other.rec")))
    assert job.read_output() == ""
    pool.paused = False
    assert ends(session, job) == ["DONE"]
    assert [*job_folder(session).parent.rglob("other.*")] == []


def test_a_backend_can_do_the_copying_itself(contact, pool, here, tmp_path):
    def send_permit(self, handle, permit):
        permitted.add(handle.job_id)

    def fetch(self, task, log, results):
        for source, destination in (("stdout", log), ("results.tar", results)):
            if destination and (file := pool.folder / f"{task.handle.job_id}.0" / source).exists():
                shutil.copy(file, destination)

    permitted, pool.streams, pool.brings_results = set(), False, False
    pool.has_permit = lambda task: task.job_id in permitted
    plugins._loaded[contact].send_permit, plugins._loaded[contact].fetch = send_permit, fetch
    with drmaa2py.create_job_session(None, contact) as session:
        script = 'echo begun; until [ -e "$1" ]; do sleep 0.1; done; echo made > file'
        job = session.run_job(sh(script, tmp_path / "gate"))
        assert next(job.tail()) == "begun\n"
        (tmp_path / "gate").touch()
        assert (ends(session, job), tree(here)) == (["DONE"], {"file": "made\n"})


def _unwatched(contact, pool, template):
    """A session whose one job has ended, and which no process has seen since."""
    pool.paused = True
    with drmaa2py.create_job_session("unwatched", contact) as session:
        session.run_job(template)
    pool.paused = False
    wait_until(lambda: pool.tasks[0].end, "the job to end")


@pytest.mark.parametrize("staged", [None, {"edited": "edited", "old": "old"}])
def test_late_results_do_not_replace_newer_work(contact, pool, here, staged):
    (here / "old").write_text("mine\n")
    _unwatched(contact, pool, sh("echo job | tee edited old", stage_out_files=staged))
    (here / "edited").write_text("mine\n")
    with drmaa2py.open_job_session("unwatched") as session:
        (info,) = session.wait_all_terminated(session.get_jobs(), 120)
    assert (info.job_state.name, tree(here)) == ("DONE", {"edited": "mine\n", "old": "job\n"})
    assert info.annotation.startswith(f"{here}/edited has changed")
    assert os.path.exists(info.annotation.split()[-1].removesuffix("."))


def test_destroying_a_session_first_puts_its_results_in_place(contact, pool, here):
    _unwatched(contact, pool, sh("echo said; echo made > file", output_path="log"))
    drmaa2py.destroy_session("unwatched")
    assert tree(here) == {"file": "made\n", "log": "said\n"}


def test_results_follow_the_users_linked_folders_and_no_link_of_a_jobs(session, here, tmp_path):
    (tmp_path / "precious").write_text("mine\n")
    (here / "linked").symlink_to(tmp_path)
    (here / "file").symlink_to(tmp_path / "precious")
    script = 'mkdir linked; echo job | tee file linked/new; ln -s "$1" out; ln -s .. up; ln -s file near'
    job = session.run_job(sh(script, tmp_path))
    outputs(session, job)
    assert tree(tmp_path) == {"precious": "mine\n", "new": "job\n"}
    assert sorted(path.name for path in here.iterdir()) == ["file", "linked", "near"]
    assert f"link {here}/out was left out" in job.get_info().annotation


def test_the_callers_own_files_travel_both_ways_if_they_are_named(session):
    folder = Path(session.get_files_folder())
    (folder / "count").write_text("1")
    outputs(session, session.run_job(sh(f"cat {folder}/count > {folder}/was; printf 2 1<> {folder}/count")))
    assert tree(folder) == {"count": "2", "was": "1"}
    for path in (folder, f"{folder}/out.{PARAMETRIC_INDEX}"):
        with pytest.raises(drmaa2py.InvalidArgumentException, match="get_files_folder"):
            session.run_job(sh(":", path))
    assert len(session.get_jobs()) == 1


def test_each_held_task_gets_its_input_as_it_is_released(session, here):
    template = sh("cat", input_path=f"in{PARAMETRIC_INDEX}", submit_as_hold=True)
    for index, job in enumerate(session.run_array(template, [0, 1]).jobs):
        (here / f"in{index}").write_text(str(index))
        job.release()
        assert outputs(session, job) == [str(index)]


def test_two_copies_of_one_source_are_apart(session, here):
    (here / "source").write_text("old\n")
    job = session.run_job(sh("echo new >> a; cat b", stage_in_files={"source": "a", here / "source": "b"}))
    assert outputs(session, job) == ["old\n"]
