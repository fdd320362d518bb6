"""A job script inside a container."""

from pathlib import Path

import drmaa2py as drmaa2

from .test_live import output, session  # noqa: F401


def test_the_copy_of_a_script_runs_in_the_image(session, box):  # noqa: F811
    Path("job.sh").write_text('#!/bin/sh\n#SBATCH -c 2\necho "$FROM_IMAGE $SLURM_CPUS_PER_TASK $1"\n')
    template = drmaa2.JobTemplate.from_script("job.sh", ["a b"]).replace(container={"image": box.image})
    assert output(session.run_job(template)) == "image 2 a b\n"
