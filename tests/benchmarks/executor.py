"""Short Python functions as jobs."""

import multiprocessing
import py_compile
import resource
from concurrent.futures import ProcessPoolExecutor

from drmaa2py.futures import JobExecutor, _call

from .support import NAMES, others, running, show, submitit_executor, timed

COUNT, PACKED, PER_JOB = 200, 10_000, 500


def _ours(contact, function):
    with JobExecutor(contact=contact) as executor:
        assert list(executor.map(function, range(COUNT))) == [n * n for n in range(COUNT)]


def _submitit(executor, function):
    jobs = executor.map_array(function, range(COUNT))
    assert [job.result() for job in jobs] == [n * n for n in range(COUNT)]


def _packed(contact):
    """The seconds and the driver's peak in MB. It runs in a new process, which has nothing else in its memory."""

    def run():
        with JobExecutor(contact=contact, session_name=f"packed-{contact}") as executor:
            keys = map(str, range(PACKED))
            calls = executor.submit_many(lambda n: n * n, range(PACKED), keys=keys, per_job=PER_JOB)
            assert [call.result() for call in calls] == [n * n for n in range(PACKED)]

    return timed(run), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _races(name, folder, factor):
    """A lambda goes by value, which is the dearer way for our workers."""
    py_compile.compile(_call.__file__)  # as pip does, and has done for submitit
    function, peer = (lambda n: n * n), submitit_executor(name, folder)
    theirs = timed(lambda: _submitit(peer, function))
    yield _race_in_packs(name, theirs)
    yield _race(name, timed(lambda: _ours(name, function)), theirs, factor)


def _race_in_packs(name, theirs):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes = pool.submit(_packed, name).result()
    ours, theirs = seconds / PACKED, theirs / COUNT
    return (
        f"A call among {PACKED:,} keyed ones through `submit_many(per_job={PER_JOB})`, {NAMES[name]}",
        f"{show(ours)}: {theirs / ours:.1f}x sooner, {megabytes:.0f} MB",
        others({f"submitit's `map_array` of {COUNT}": theirs}),
        "at least 20x sooner, under 200 MB",
        ours * 20 <= theirs and megabytes < 200,
    )


def _race(name, ours, theirs, factor):
    """Both run a job for each call."""
    return (
        f"{COUNT} short functions through `JobExecutor.map`, {NAMES[name]}",
        f"{show(ours)}: {theirs / ours:.1f}x sooner",
        others({"submitit": theirs}),
        f"at least {factor}x sooner" if factor > 1 else "no later",
        ours * factor <= theirs,
    )


def local(folder):
    """submitit starts all its calls at once here, so nothing else should be running."""
    yield from _races("local", folder, 5)


def slurm(folder):
    with running("slurm"):
        yield from _races("slurm", folder, 1)
