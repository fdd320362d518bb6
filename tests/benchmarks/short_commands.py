"""Short commands that are packed into few jobs, with keys, from the call until every outcome is read."""

import subprocess
import sys

import drmaa2py as drmaa2

from . import task_runners
from .support import others, running, show, timed

TRUE, NAP = ["/bin/true", "x"], ["/bin/sleep", "0.05"]
IN_A_NEW_PROCESS = """
import sys
from tests.benchmarks.short_commands import TRUE, packed
seconds = packed("local?slots=2", TRUE, int(sys.argv[1]), per_job=500)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(seconds, int(peak.split()[1]) / 1024)
"""


def packed(contact, command, count, **packing):
    templates = [drmaa2.JobTemplate(remote_command=command[0], args=command[1:]) for _ in range(count)]

    def run():
        jobs = session.run_jobs(templates, keys=map(str, range(count)), **packing)
        assert {info.job_state for info in session.wait_all_terminated(jobs)} == {drmaa2.JobState.DONE}

    with drmaa2.create_job_session(contact=contact) as session:
        session.run_job(templates[0]).wait_terminated()  # as the others' servers have started
        return timed(run)


def _others(seconds_of, *work):
    """Their times, and the cell that shows them."""
    skipped = {name: why for name in task_runners.RUNNERS if (why := task_runners.why_skipped(name))}
    times = {
        name: seconds_of(name, task_runners.argv(name, *work))
        for name in task_runners.RUNNERS
        if name not in skipped
    }
    return times, ", ".join([others(times), *(f"{name} skipped ({why})" for name, why in skipped.items())])


def _here(_, argv):
    return float(subprocess.check_output(argv, stderr=subprocess.DEVNULL).split()[-1])


def _in_one_job(name, argv):
    """Only the time of xargs includes its job's start and end."""
    with drmaa2.create_job_session(contact="slurm") as session:
        job = session.run_job(drmaa2.JobTemplate(remote_command=argv[0], args=argv[1:], min_slots=16))
        whole = timed(job.wait_terminated)
        assert job.last_info.job_state is drmaa2.JobState.DONE, job.read_error()
        return whole if name == "xargs" else float(job.read_output().split()[-1])


def on_slurm(_):
    with running("slurm-strict"):
        ours = packed("slurm", NAP, 5000, per_job=5000, at_once=16)
        times, cell = _others(_in_one_job, 5000, 16, NAP)
    ratio = ours / times.pop("xargs")
    yield (
        "5,000 commands of 50 ms on 16 slots of Slurm, packed",
        f"{show(ours)}: {ratio:.2f}x xargs",
        cell,
        "at most 1.3x xargs in one job, ahead of the others",
        ratio <= 1.3 and all(ours < each for each in times.values()),
    )


def rate(_):
    ours = packed("local?slots=2", TRUE, 2000, per_job=2000, at_once=2)
    times, cell = _others(_here, 2000, 2, TRUE)
    share = times["xargs"] / ours
    figure = f"{show(ours)}: {2000 / ours:.0f} a second, {share:.2f} of xargs's rate"
    yield "2,000 `true` commands on 2 local slots, packed", figure, cell, "half of xargs's rate", share >= 0.5


def growth(_):
    (tenth, tenths_memory), (seconds, memory) = (
        map(float, subprocess.check_output([sys.executable, "-c", IN_A_NEW_PROCESS, count]).split())
        for count in ("10000", "100000")
    )
    yield (
        "100,000 packed commands, local",
        f"{show(seconds)} and {memory:.0f} MB; a tenth of them {show(tenth)} and {tenths_memory:.0f} MB",
        "",
        "at most 10x the time and memory of a tenth",
        seconds <= 10 * tenth and memory <= 10 * tenths_memory,
    )
