"""Files and folders are copied in before the command and out after it, and a failed copy fails the job."""

import os
import re

import pytest

from drmaa2py import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR, InvalidArgumentException
from drmaa2py.testing._lab import AnyPath, Lab, Topic, about_files, names, outcome

ODD = "-it's a $(name) *\n\\"


def _other_folder(lab: Lab) -> AnyPath:
    """A working directory other than the caller's."""
    (lab.folder / "there").mkdir()
    return lab.folder / "there"


class Staging(Topic):
    @about_files
    def test_staging__copies_files_and_folders_both_ways(self, lab: Lab) -> None:
        there = _other_folder(lab)
        (lab.here / "tree/deep").mkdir(parents=True)
        (lab.here / "tree/deep/.hidden").write_text("leaf\n")
        (lab.here / ODD).write_text("input\n")
        (lab.here / "tool").write_text("#!/bin/sh\ncat - copy/deep/.hidden\n")
        (lab.here / "tool").chmod(0o755)
        job = lab.run(
            "bin/tool > copy/result; echo printed",
            working_directory=there,
            input_path="new/in",
            output_path="log",
            stage_in_files={ODD: "new/in", "tree": "copy", "tool": "bin/"},
            stage_out_files={"copy": "back/tree", "log": f"{ODD}.log"},
        )
        lab.outputs(job)
        assert "back" in names(lab.here)
        assert (lab.here / "back/tree/result").read_text() == "input\nleaf\n"
        assert (lab.here / "back/tree/deep/.hidden").read_text() == "leaf\n"
        assert (lab.here / f"{ODD}.log").read_text() == "printed\n"
        assert names(there) == (["bin", "copy", "log", "new"] if lab.is_shared else ["log"])

    @about_files
    def test_staging__takes_placeholders(self, lab: Lab) -> None:
        there = _other_folder(lab)
        inside = f"{HOME_DIR}/{os.path.relpath(there, lab.home)}" if lab.is_shared else WORKING_DIR
        for index in (1, 2):
            (lab.here / f"in{index}").write_text(f"input {index}\n")
        array = lab.run_array(
            'cat "got$1" > "made$1"',
            2,
            working_directory=there,
            stage_in_files={f"in{PARAMETRIC_INDEX}": f"{WORKING_DIR}/got{PARAMETRIC_INDEX}"},
            stage_out_files={f"{inside}/made{PARAMETRIC_INDEX}": f"out/{JOB_ID}"},
        )
        lab.outputs(*array.jobs)
        assert "out" in names(lab.here)
        copies = [(lab.here / "out" / job.job_id).read_text() for job in array.jobs]
        assert copies == ["input 1\n", "input 2\n"]

    @about_files
    def test_staging__a_failed_copy_in_is_a_start_failure(self, lab: Lab) -> None:
        (lab.folder / "stale").touch()
        source = "absent"
        if lab.is_remote:
            # The caller's files go with the submission, so only a remote one can be missing later.
            with pytest.raises(InvalidArgumentException, match=re.escape(str(lab.here / source))):
                lab.run(": > ran", stage_in_files={source: "copy"})
            source = f"{WORKING_DIR}/absent"
        job = lab.run(": > ran", stage_in_files={source: "copy"}, stage_out_files={"stale": "result"})
        (info,) = lab.finish(job)
        assert outcome(info) == "FAILED START_FAILURE"
        assert str(lab.folder / "absent") in (info.annotation or "")
        assert {*names(lab.folder), *names(lab.here)} == {"stale"}

    @about_files
    def test_staging__a_failed_copy_out_fails_the_job_and_stops_no_other(self, lab: Lab) -> None:
        job = lab.run(": > made", stage_out_files={"absent": "first", "made": "second"})
        after = [lab.run(": > ran", after_success=job)] if lab.session.supports("after_success") else []
        (info,) = lab.finish(job)
        assert (outcome(info), info.exit_status) == ("FAILED EXITED", 0)
        assert (str(lab.folder / "absent") if lab.is_shared else "absent") in (info.annotation or "")
        for dependant in after:
            assert lab.outcomes(dependant) == ["FAILED DEPENDENCY"]
        assert {*names(lab.folder), *names(lab.here)} == {"second", *["made"] * lab.is_shared}
        assert "second" in names(lab.here)

    @about_files
    def test_staging__a_failed_command_keeps_its_status_and_its_files(self, lab: Lab) -> None:
        (info,) = lab.finish(lab.run(": > log; exit 3", stage_out_files={"absent": "result", "log": "kept"}))
        assert (outcome(info), info.exit_status) == ("FAILED EXITED", 3)
        assert "kept" in names(lab.here)
