"""A job with retries runs the scheduler's commands itself, and must outlast them when they hang."""

import pytest

from drmaa2py import Retry

from .site import DONE, ending
from .wrappers import HANG


@pytest.mark.slow
@pytest.mark.parametrize("command", ["squeue", "sbatch"])
def test_a_command_that_hangs_inside_a_job_does_not_keep_it_from_running(make_site, command):
    site = make_site("slurm-strict", command_timeout=5)
    job = site.session().run_job(site.job(retry=Retry(2), submit_as_hold=True))
    with site.wrappers.broken(command, HANG):
        site.ask("scontrol", "release", job.job_id)
        site.await_start()
    assert ending(job) == DONE
