"""What `drmaa2py submit` and `drmaa2py jobs` cost on top of the scheduler's own commands, start-up included."""

import functools
import os
import subprocess
import sys

import drmaa2py as drmaa2

from .support import TRUE, medians, running, show

OURS = (sys.executable, "-m", "drmaa2py")


def whole_processes(folder):
    def run(*argv, lines):
        # An installed package has its bytecode, which a checkout may lack.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        printed = subprocess.check_output(argv, env=environment, cwd=folder, stderr=subprocess.DEVNULL)
        assert printed.count(b"\n") == lines

    def row(work, ours, bare, lines):
        ways = {"ours": (*OURS, *ours), "bare": bare}
        times = medians({way: functools.partial(run, *argv, lines=lines) for way, argv in ways.items()}, 20)
        return work, show(times["ours"]), f"{bare[0]} {show(times['bare'])}"

    with running("slurm") as cluster, drmaa2.create_job_session(contact="slurm") as session:
        cluster.admin(["scontrol", "update", "PartitionName=batch", "State=DOWN"])
        had = 0
        for count in (10, 1000):
            for n in range(had, count):  # not an array, which Slurm would list in one row
                session.run_job(TRUE.replace(job_name=f"job-{n}", submit_as_hold=True))
            had = count
            yield row(f"`drmaa2py jobs` on {count:,} jobs, Slurm", ["jobs"], ["squeue", "--me"], count + 1)
        yield row("`drmaa2py submit`, Slurm", ["submit", "--", "true"], ["sbatch", "--wrap=true"], 1)
