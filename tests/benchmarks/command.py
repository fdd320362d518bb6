"""What `drmaa2py jobs` costs on top of the scheduler's own listing, start-up included."""

import os
import subprocess
import sys

import drmaa2py as drmaa2

from .support import TRUE, medians, running, show

COUNT = 1000


def listing_jobs(folder):
    with running("slurm") as cluster:
        with drmaa2.create_job_session(contact="slurm") as session:
            for n in range(COUNT):  # not an array, which Slurm would list in one row
                session.run_job(TRUE.replace(job_name=f"job-{n}", submit_as_hold=True))
        # An installed package has its bytecode, which a checkout may lack.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

        def lister(*argv):
            def call():
                assert subprocess.check_output(argv, env=environment).count(b"\n") == COUNT + 1

            return call

        ours = (sys.executable, "-m", "drmaa2py", "jobs")
        contenders = {"squeue": lister("squeue", "--me"), "detected": lister(*ours)}
        times = medians(contenders | {"named": lister(*ours, "--contact", cluster.contact)}, 15)
    yield (
        f"`drmaa2py jobs` on {COUNT:,} jobs, Slurm",
        f"{show(times['detected'])}; {show(times['named'])} with the contact named",
        f"squeue {show(times['squeue'])}",
    )
