"""The outcome is true."""

from drmaa2py import JobTemplate
from drmaa2py.testing._lab import Lab, Topic, about_files, outcome, state


class Outcomes(Topic):
    @about_files
    def test_outcomes__only_exit_0_is_done(self, lab: Lab) -> None:
        # Grid Engine gives 99 and 100 a meaning, shells 127, and 137 looks like a SIGKILL.
        statuses = [0, 3, 99, 100, 127, 137, 255]
        jobs = [lab.run('echo ran; exit "$1"', status) for status in statuses]
        seen = [(outcome(info), info.exit_status, info.terminating_signal) for info in lab.finish(*jobs)]
        assert seen == [("FAILED EXITED" if status else "DONE", status, None) for status in statuses]
        assert [job.read_output() for job in jobs] == ["ran\n"] * len(jobs)

    @about_files
    def test_outcomes__a_signal_is_named(self, lab: Lab) -> None:
        jobs = [lab.run('ulimit -c 0; kill -s "$1" $$', name) for name in ("SEGV", "KILL")]
        seen = [(outcome(info), info.terminating_signal) for info in lab.finish(*jobs)]
        assert seen == [("FAILED SIGNALED", "SIGSEGV"), ("FAILED SIGNALED", "SIGKILL")]

    @about_files
    def test_outcomes__a_missing_path_is_a_start_failure_that_names_it(self, lab: Lab) -> None:
        missing = str(lab.folder / "missing")
        mark = lab.folder / "ran"
        (lab.folder / "missing-folder").write_text("A file is where the streams' folder would be made.\n")
        jobs = [
            lab.session.run_job(JobTemplate(remote_command=missing)),
            lab.run(': > "$1"', mark, working_directory=missing),
            lab.run(': > "$1"', mark, input_path=missing),
            lab.run(': > "$1"', mark, output_path=f"{missing}-folder/out"),
            lab.run(': > "$1"', mark, error_path=f"{missing}-folder/err"),
        ]
        infos = lab.finish(*jobs)
        assert [outcome(info) for info in infos] == ["FAILED START_FAILURE"] * len(jobs)
        assert [info.annotation for info in infos if missing not in (info.annotation or "")] == []
        assert not lab.has("ran")
        assert not lab.has("missing")

    @about_files
    def test_outcomes__a_command_that_cannot_run_is_a_start_failure(self, lab: Lab) -> None:
        (lab.folder / "plain-file").write_text("not a program\n")
        commands = ["drmaa2py-no-such-command", str(lab.folder / "plain-file")]
        jobs = [lab.session.run_job(JobTemplate(remote_command=command)) for command in commands]
        for command, info in zip(commands, lab.finish(*jobs), strict=True):
            assert outcome(info) == "FAILED START_FAILURE"
            assert command in (info.annotation or "")

    @about_files
    def test_outcomes__a_final_state_never_changes(self, lab: Lab) -> None:
        jobs = [lab.run("echo ran"), lab.run("echo ran; exit 99", rerunnable=True)]
        assert lab.outcomes(*jobs) == ["DONE", "FAILED EXITED"]
        lab.let_the_scheduler_work()
        assert [state(job) for job in jobs] == ["DONE", "FAILED"]
        assert [job.get_info().exit_status for job in jobs] == [0, 99]
        assert [job.read_output() for job in jobs] == ["ran\n", "ran\n"]
