"""Text stays text: it arrives byte for byte, and is never read as shell code or as a directive."""

import os
import random

import pytest

from drmaa2py import JobTemplate
from drmaa2py.testing._lab import AnyPath, Lab, Topic, about_files, names

TRAPS = (
    *(" ", "  ", "\t", "\n", "\r", "'", '"', "\\", "\\n", ",", ";", ":", "=", "&", "|", "<", ">", "(", "#"),
    *("*", "?", "[a]", "{a,b}", "~", "!", "-", "--", "-n", "word", "\x01", "\x7f", "é", "日本語", "🙂"),
    *("$", "$$", "$HOME", "${PATH}", '$(touch "$CANARY")', '`touch "$CANARY"`', '; touch "$CANARY" #'),
    *("%", "%j", "%A_%a", "%J", "%I", "%s", "$JOB_ID", "$TASK_ID", "^array_index^", "\nEOF\n"),
    *("\n#SBATCH --hold\n", "\n#$ -h\n", "\n#PBS -h\n", "\n#BSUB -H\n"),
)
NOT_UTF8 = os.fsdecode(b"\xff\xfe")
VARIABLES = ("FIRST", "second", "_3rd", "INHERITED")
PROGRAM = r"""#!/bin/sh
printf '%s\0' "$@" "$FIRST" "$second" "$_3rd" "$INHERITED"
cat >&2
: > was-here
"""


def _text(chance: random.Random, most: int = 6) -> str:
    return "".join(chance.choices(TRAPS, k=chance.randint(1, most)))


def _template(folder: AnyPath, chance: random.Random, args: list[str], values: list[str]) -> JobTemplate:
    """A job whose command, directory and streams all have hard names."""
    directory = folder / f"d{_text(chance)}"
    directory.mkdir(parents=True)
    command, stdin, stdout, stderr = (directory / f"{first}{_text(chance)}" for first in "cioe")
    command.write_text(PROGRAM)
    command.chmod(0o700)
    stdin.write_text("input")
    return JobTemplate(
        remote_command=command,
        args=args,
        job_environment=dict(zip(VARIABLES[:3], values, strict=False)),
        job_name=_text(chance),
        working_directory=directory,
        input_path=stdin,
        output_path=stdout,
        error_path=stderr,
    )


def _check_arrival(lab: Lab, template: JobTemplate, expected: list[str]) -> None:
    printed = lab.path(template.output_path).read_bytes()
    assert printed.split(b"\0")[:-1] == [os.fsencode(word) for word in expected]
    assert lab.path(template.error_path).read_text() == "input"
    assert "was-here" in names(lab.path(template.working_directory))


class Text(Topic):
    @pytest.mark.parametrize("seed", [1, 2])
    @about_files
    def test_text__arguments_variables_names_and_paths_arrive_byte_for_byte(
        self, lab: Lab, seed: int
    ) -> None:
        chance = random.Random(seed)
        lab.setenv("CANARY", str(lab.folder / "canary"))
        cases = [(["", *TRAPS, NOT_UTF8, ""], ["", NOT_UTF8, "".join(TRAPS), "".join(TRAPS) + NOT_UTF8])]
        cases += [([_text(chance) for _ in range(20)], [_text(chance) for _ in VARIABLES]) for _ in range(4)]
        jobs = []
        for number, (args, values) in enumerate(cases):
            lab.setenv("INHERITED", values[3])
            template = _template(lab.folder / str(number), chance, args, values)
            if not lab.is_shared:  # Only a relative command travels.
                template = template.replace(remote_command=f"./{lab.path(template.remote_command).name}")
            jobs.append(lab.session.run_job(template))
        lab.outputs(*jobs)
        for job, (args, values) in zip(jobs, cases, strict=True):
            _check_arrival(lab, job.job_template, args + values)
            assert job.get_info().job_name == job.job_template.job_name
        assert not lab.has("canary")

    @about_files
    def test_text__arrives_byte_for_byte_in_arrays_and_batches(self, lab: Lab) -> None:
        words = [_text(random.Random(seed), 20) for seed in range(3)]
        template = JobTemplate(remote_command="printf", job_environment={"CANARY": lab.folder / "canary"})
        tasks = lab.session.run_bulk_jobs(template.replace(args=["%s|", *words]), 1, 2, 1).jobs
        batch = lab.session.run_jobs([template.replace(args=["%s|", word]) for word in words])
        assert lab.outputs(*tasks) == ["|".join([*words, ""])] * 2
        assert lab.outputs(*batch) == [f"{word}|" for word in words]
        assert not lab.has("canary")

    @about_files
    def test_text__may_be_long(self, lab: Lab) -> None:
        long = "0123456789 '" * 2500
        job = lab.run('printf %s "$1$LONG"', long, job_environment={"LONG": long}, job_name="n" * 1000)
        assert lab.outputs(job) == [long * 2]
        assert job.get_info().job_name == "n" * 1000
