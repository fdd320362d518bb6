"""Timing, clusters and peers for the benchmarks."""

import contextlib
import logging
import os
import statistics
import time
from pathlib import Path
from unittest import mock

import drmaa2py as drmaa2
from tests.clusters import FLAVOURS

TRUE = drmaa2.JobTemplate(remote_command="/bin/true")
NAMES = {"slurm": "Slurm", "sge": "Grid Engine", "local": "local"}


def timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def medians(contenders, rounds, batch=1):
    """Contenders take turns, so that a busy moment hits them all alike. The first round only warms up."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, call in contenders.items():
            times[name] += [timed(call) for _ in range(batch)]
    return {name: statistics.median(seconds[batch:]) for name, seconds in times.items()}


def peak_megabytes():
    """Of this process. `getrusage` would count the one that started it."""
    (line,) = (
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM")
    )
    return int(line.split()[1]) * 1024 / 1e6


def show(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-4 else ("ms", 1e3) if seconds < 0.1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}"


def others(times):
    return ", ".join(f"{name} {show(seconds)}" for name, seconds in times.items())


@contextlib.contextmanager
def running(name, **options):
    cluster = FLAVOURS[name](**options)
    cluster.start()
    try:
        with mock.patch.dict(os.environ, cluster.environment):
            # The library keeps facts about a site for each state folder.
            os.environ["DRMAA2PY_STATE_DIR"] += f"-{cluster.folder.name}"
            yield cluster
    finally:
        cluster.stop()


@contextlib.contextmanager
def commands():
    """A list that gets the time and the `Result` of each command that the library runs."""
    seen, logger, handler = [], logging.getLogger("drmaa2py.commands"), logging.Handler()
    handler.emit = lambda record: seen.append((record.created, record.result))
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield seen
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)


def psij_submitter(name, folder):
    """A function that submits an argv with psij's default settings, and returns its job."""
    import psij

    config = None
    if name == "slurm":
        from psij.executors.batch.slurm import SlurmExecutorConfig

        config = SlurmExecutorConfig(work_directory=Path(folder))
    executor = psij.JobExecutor.get_instance(name, config=config)

    def submit(program, *arguments):
        job = psij.Job(psij.JobSpec(executable=program, arguments=list(arguments)))
        executor.submit(job)
        return job

    return submit


def submitit_executor(name, folder, **parameters):
    import submitit

    executor = submitit.AutoExecutor(folder=f"{folder}/submitit", cluster=name)
    executor.update_parameters(timeout_min=5, **parameters)
    return executor
