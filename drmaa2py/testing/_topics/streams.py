"""Directories, the three streams, and placeholders."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

from drmaa2py import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py.testing._lab import AT_GATE, Lab, Topic, about_files, names

BOTH = "echo out; echo err >&2"


class Streams(Topic):
    @about_files
    def test_streams__by_default_are_kept_apart_and_hold_only_what_the_command_wrote(self, lab: Lab) -> None:
        talker, silent, binary = lab.run(BOTH), lab.run("cat"), lab.run(r"printf 'a\377b'")
        assert lab.outputs(talker, silent, binary) == ["out\n", "", "a\ufffdb"]
        assert (talker.read_error(), silent.read_error()) == ("err\n", "")
        info = talker.get_info()
        assert lab.path(info.output_path).read_text() == "out\n"
        assert lab.path(info.error_path).read_text() == "err\n"
        assert names(lab.folder) == [], "the scheduler left files in the working directory"

    @about_files
    def test_streams__named_files_are_created_or_appended_to(self, lab: Lab) -> None:
        for name in ("in", "old.out", "old.err"):
            (lab.folder / name).write_text(f"{name}\n")
        old = lab.run(BOTH, output_path=lab.folder / "old.out", error_path=lab.folder / "old.err")
        new = lab.run("cat; echo err >&2", input_path=lab.folder / "in", output_path="out", error_path="err")
        lab.outputs(old, new)
        written = [(lab.folder / name).read_text() for name in ("old.out", "old.err", "out", "err")]
        assert written == ["old.out\nout\n", "old.err\nerr\n", "in\n", "err\n"]
        assert (old.read_output(), list(old.tail()), old.read_error()) == ("out\n", ["out\n"], "err\n")
        assert new.get_info().output_path == str(lab.folder / "out")

    @about_files
    def test_streams__of_jobs_that_use_one_file_in_turn_are_read_apart(self, lab: Lab) -> None:
        first = lab.run("echo half", output_path="out", join_files=True)
        lab.finish(first)
        second = lab.run("echo whole", output_path="out", join_files=True)
        assert list(second.tail()) == ["whole\n"]
        assert (first.read_output(), second.read_error()) == ("half\n", "whole\n")

    @about_files
    def test_streams__get_their_folders_made(self, lab: Lab) -> None:
        job = lab.run(BOTH, output_path="logs/new/out", error_path=lab.folder / "errors" / "err")
        assert (lab.outputs(job), job.read_error()) == (["out\n"], "err\n")
        assert (lab.folder / "logs" / "new" / "out").read_text() == "out\n"

    @about_files
    def test_streams__join_files_ignores_the_error_path(self, lab: Lab) -> None:
        named = lab.run(BOTH, join_files=True, output_path="out", error_path="err")
        default = lab.run(BOTH, join_files=True)
        assert lab.outputs(named, default) == ["out\nerr\n"] * 2
        assert named.get_info().error_path == named.get_info().output_path
        assert not lab.has("err")

    @about_files
    def test_streams__relative_paths_start_in_the_working_directory(self, lab: Lab) -> None:
        inner = lab.folder / "inner"
        inner.mkdir()
        (inner / "in").write_text("inner input\n")
        default = lab.run("pwd -P")
        moved = lab.run("pwd -P; cat", working_directory=inner, input_path="in", output_path="out")
        (first,), (second, read) = map(str.splitlines, lab.outputs(default, moved))
        assert read == "inner input"
        assert ([first, second] == [str(lab.folder), str(inner)]) == lab.is_shared  # or in scratch folders
        assert (inner / "out").exists()

    @about_files
    def test_streams__placeholders_stand_for_home_and_working_directory(self, lab: Lab) -> None:
        from_home = os.path.relpath(lab.folder, lab.home)
        (lab.folder / "in").write_text("input\n")
        at_home = lab.run("pwd -P", working_directory=HOME_DIR)
        job = lab.run(
            "cat; echo err >&2",
            input_path=f"{WORKING_DIR}/in",
            output_path=f"{WORKING_DIR}/out",
            error_path=f"{HOME_DIR}/{from_home}/err",
        )
        where, read = lab.outputs(at_home, job)
        assert (where == f"{lab.home}\n", read) == (lab.is_shared, "input\n")
        assert [(lab.folder / name).read_text() for name in ("out", "err")] == ["input\n", "err\n"]

    @about_files
    def test_streams__placeholders_stand_for_the_id_and_the_index(self, lab: Lab) -> None:
        both = f"{JOB_ID}-{PARAMETRIC_INDEX}"
        job = lab.run('echo "$1 $BOTH"', both, job_environment={"BOTH": both}, output_path=f"{both}.out")
        expected = f"{job.job_id}-0"
        assert lab.outputs(job) == [f"{expected} {expected}\n"]
        assert job.get_info().output_path == str(lab.folder / f"{expected}.out")
        assert lab.has(f"{expected}.out")

    def test_streams__tail_follows_a_job_to_its_end(self, lab: Lab) -> None:
        job = lab.running(f"{AT_GATE}; echo two; printf three", prelude="echo one")
        lines = job.tail()
        assert next(lines) == "one\n"
        assert list(job.tail(follow=False)) == ["one\n"]
        lab.open_gate()
        lab.finish(job)
        assert list(lines) == ["two\n", "three"]

    def test_streams__tail_joins_partial_lines_and_replaces_bad_bytes(self, lab: Lab) -> None:
        job = lab.running(rf"{AT_GATE}; printf '\251\n\377\n\303'", prelude=r"printf 'one\ncaf\303'")
        lines = job.tail()
        assert next(lines) == "one\n"  # It has read half of the next line's last letter too.
        lab.open_gate()
        assert list(lines) == ["caf\xe9\n", "\ufffd\n", "\ufffd"]

    def test_streams__tail_waits_for_a_file_that_does_not_exist_yet(self, lab: Lab) -> None:
        lab.needs("release")
        job, never = (lab.run("echo late", submit_as_hold=True, output_path=name) for name in ("out", "none"))
        assert list(job.tail(follow=False)) == []
        with ThreadPoolExecutor() as threads:
            followed = [threads.submit(lambda each: list(each.tail()), each) for each in (job, never)]
            try:
                assert not wait(followed, timeout=0.3).done
            finally:
                job.release()
                never.terminate()
            assert [lines.result(lab.patience) for lines in followed] == [["late\n"], []]
