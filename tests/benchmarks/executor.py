"""Short Python functions as jobs."""

import multiprocessing
import py_compile
from concurrent.futures import ProcessPoolExecutor

from drmaa2py.futures import JobExecutor, _call

from .support import NAMES, others, peak_megabytes, running, show, submitit_executor, timed

COUNT, PACKED, PER_JOB = 200, 10_000, 500


def _ours(contact, function):
    with JobExecutor(contact=contact) as executor:
        assert list(executor.map(function, range(COUNT))) == [n * n for n in range(COUNT)]


def _submitit(executor, function):
    jobs = executor.map_array(function, range(COUNT))
    assert [job.result() for job in jobs] == [n * n for n in range(COUNT)]


def _packed():
    """The seconds and the driver's peak in MB. It runs in a new process, which has nothing else in its memory."""

    def run():
        with JobExecutor(contact="slurm", session_name="packed") as executor:
            keys = map(str, range(PACKED))
            calls = executor.submit_many(lambda n: n * n, range(PACKED), keys=keys, per_job=PER_JOB)
            assert [call.result() for call in calls] == [n * n for n in range(PACKED)]

    return timed(run), peak_megabytes()


def _submitits_seconds(name, folder):
    py_compile.compile(_call.__file__)  # as pip does, and has done for submitit
    peer = submitit_executor(name, folder)
    return timed(lambda: _submitit(peer, lambda n: n * n))


def packed(folder):
    with running("slurm"), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs = _submitits_seconds("slurm", folder) / COUNT
        seconds, megabytes = pool.submit(_packed).result()
    ours = seconds / PACKED
    yield (
        f"A call among {PACKED:,} keyed ones through `submit_many(per_job={PER_JOB})`, Slurm",
        f"{show(ours)}: {theirs / ours:.1f}x sooner, {megabytes:.0f} MB",
        others({f"submitit's `map_array` of {COUNT}": theirs}),
    )


def _race(name, folder):
    """Both run a job for each call. A lambda goes by value, which is the dearer way for our workers."""
    theirs, ours = _submitits_seconds(name, folder), timed(lambda: _ours(name, lambda n: n * n))
    return (
        f"{COUNT} short functions through `JobExecutor.map`, {NAMES[name]}",
        f"{show(ours)}: {theirs / ours:.1f}x sooner",
        others({"submitit": theirs}),
    )


def local(folder):
    """submitit starts all its calls at once here, so nothing else should be running."""
    yield _race("local", folder)


def slurm(folder):
    with running("slurm"):
        yield _race("slurm", folder)
