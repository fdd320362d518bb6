"""What a step costs inside a Slurm allocation."""

import subprocess

import drmaa2py as drmaa2

from .support import TRUE, medians, others, running, show


def round_trip(folder):
    with (
        running("slurm"),
        drmaa2.create_job_session(contact="slurm") as session,
        session.allocate(drmaa2.JobTemplate(min_slots=2)) as allocation,
    ):
        bare = ["srun", f"--jobid={allocation.job.job_id}", "/bin/true"]
        contenders = {
            "ours": lambda: allocation.run(TRUE).wait_terminated(),
            "bare": lambda: subprocess.run(bare, stdin=subprocess.DEVNULL, check=True),
        }
        times = medians(contenders, 20, 3)
        assert all(step.get_state()[0] is drmaa2.JobState.DONE for step in allocation.get_steps())
    ours = times.pop("ours")
    figure = f"{show(ours)}: {ours / times['bare']:.2f}x bare"
    yield "One Slurm step of `true`", figure, others(times)
