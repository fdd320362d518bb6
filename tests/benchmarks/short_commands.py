"""Short commands that are packed into few jobs, with keys, from the call until every outcome is read."""

import multiprocessing
import subprocess
from concurrent.futures import ProcessPoolExecutor

import drmaa2py as drmaa2

from . import task_runners
from .support import peak_megabytes, running, show, timed

TRUE, NAP = ["/bin/true"], ["/bin/sleep", "0.05"]
"""Each command also gets a last word of its own."""
NAPS, TRUES, MANY = 5000, 2000, 100_000


def packed(contact, command, count, **packing):
    program, *arguments = command
    templates = [
        drmaa2.JobTemplate(remote_command=program, args=[*arguments, word])
        for word in task_runners.last_words(count)
    ]

    def run():
        jobs = session.run_jobs(templates, keys=map(str, range(count)), **packing)
        assert {info.job_state for info in session.wait_all_terminated(jobs)} == {drmaa2.JobState.DONE}

    with drmaa2.create_job_session(contact=contact) as session:
        session.run_job(templates[0]).wait_terminated()  # loads the library, and starts the local supervisor
        return timed(run)


def _others(seconds_of, *work):
    """Their times, and the cell that shows them."""
    times, cells = {}, []
    for name in task_runners.RUNNERS:
        if why := task_runners.why_skipped(name):
            cells.append(f"{name} skipped ({why})")
        else:
            times[name], remark = seconds_of(task_runners.argv(name, *work))
            cells.append(f"{name} {show(times[name])}{remark}")
    return times, ", ".join(cells)


def _here(argv):
    """Without the start of a server, as our time is without the supervisor's."""
    return float(subprocess.check_output(argv, stderr=subprocess.DEVNULL).split()[-1]), ""


def _in_one_job(argv):
    """Like ours, from the submission until its outcome is read. The remark has the time once its workers are up."""

    def run():
        job = session.run_job(template, key="peer")
        assert job.wait_terminated().job_state is drmaa2.JobState.DONE, job.read_error()

    template = drmaa2.JobTemplate(remote_command=argv[0], args=argv[1:], min_slots=16)
    with drmaa2.create_job_session(contact="slurm") as session:
        return timed(run), f" ({show(float(session.get_jobs()[0].read_output().split()[-1]))} once started)"


def on_slurm(_):
    with running("slurm-strict"):
        ours = packed("slurm", NAP, NAPS, per_job=NAPS, at_once=16)
        times, cell = _others(_in_one_job, NAPS, 16, NAP)
    ratio = ours / times["xargs"]
    yield (
        f"{NAPS:,} commands of 50 ms on 16 slots of Slurm, packed",
        f"{show(ours)}: {ratio:.2f}x xargs",
        cell,
    )


def rate(_):
    ours = packed("local?slots=2", TRUE, TRUES, per_job=TRUES, at_once=2)
    times, cell = _others(_here, TRUES, 2, TRUE)
    share = times["xargs"] / ours
    yield (
        f"{TRUES:,} `true` commands on 2 local slots, packed",
        f"{show(ours)}: {TRUES / ours:.0f} a second, {share:.2f} of xargs's rate",
        cell,
    )


def _measured(count):
    return packed("local?slots=2", TRUE, count, per_job=500), peak_megabytes()


def _in_a_new_process(count):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, count).result()


def growth(_):
    (tenth, tenths_memory), (seconds, memory) = map(_in_a_new_process, (MANY // 10, MANY))
    yield (
        f"{MANY:,} packed commands, local",
        f"{show(seconds)} and {memory:.0f} MB; a tenth of them {show(tenth)} and {tenths_memory:.0f} MB",
        "",
    )
