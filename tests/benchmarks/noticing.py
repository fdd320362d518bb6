"""How soon the end of a job is noticed, and how many commands that takes."""

import contextlib
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import drmaa2py as drmaa2
from tests.clusters import views
from tests.clusters.remote import RemoteCluster, start_service
from tests.clusters.user import become, ensure_test_user, hand_over

from .support import NAMES, TRUE, commands, others, psij_submitter, running, show, submitit_executor


def _stamp(seconds, path=""):
    """An argv whose last instruction prints the time."""
    return ["/bin/sh", "-c", f"sleep {seconds}; date +%s.%N {path and '>' + path}"]


def _template(argv):
    return drmaa2.JobTemplate(remote_command=argv[0], args=argv[1:])


def lone_job(folder):
    rng, path = random.Random(0), f"{folder}/stamp"

    def delay(run, rounds):
        """submitit looks once a second, so a few rounds can give any figure up to that."""
        delays = []
        for _ in range(rounds):
            run(_stamp(rng.uniform(1, 4), path))
            delays.append(time.time() - float(Path(path).read_text()))
        return statistics.median(delays)

    peers = {}
    for name in ("slurm", "sge"):
        with running(name), drmaa2.create_job_session(contact=name) as session:
            ours = delay(lambda argv: session.run_job(_template(argv)).wait_terminated(), 15)
            if name == "slurm":
                psij, submitit = psij_submitter(name, folder), submitit_executor(name, folder)
                peers["submitit"] = delay(lambda argv: submitit.submit(subprocess.call, argv).result(), 15)  # noqa: B023
                peers["psij"] = delay(lambda argv: psij(*argv).wait(), 1)  # noqa: B023
        yield (
            f"From a lone job's end to the wait's return, {NAMES[name]}",
            show(ours),
            others(peers) if name == "slurm" else "no peer runs there",
        )


def _delay_in_view(name, folder):
    """The cluster's daemons stay outside the view, and this process cannot leave it."""
    rng, user, delays = random.Random(0), ensure_test_user(), []
    with contextlib.ExitStack() as stack:
        stack.callback(start_service(user.pw_uid))
        hand_over(folder, user)
        stack.enter_context(views.enter("cto", folder, user))
        become(user)
        os.environ.update(RemoteCluster.private(name).environment, DRMAA2PY_STATE_DIR=f"{folder}/state")
        session = stack.enter_context(drmaa2.create_job_session(contact=name))
        for _ in range(15):
            job = session.run_job(_template(_stamp(rng.uniform(1, 4))).replace(working_directory="/"))
            job.wait_terminated()
            delays.append(time.time() - float(job.read_output()))
    return statistics.median(delays)


def through_a_view(_):
    views.check()
    for name in ("slurm", "sge"):
        with (
            tempfile.TemporaryDirectory(prefix="drmaa2py-benchmark-", ignore_cleanup_errors=True) as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            delay = pool.submit(_delay_in_view, name, folder).result()
        yield f"The same through a model of NFS's caches, {NAMES[name]}", show(delay), ""


def under_load(_):
    with running("slurm"), drmaa2.create_job_session(contact="slurm") as session:
        array = session.run_bulk_jobs(_template(_stamp(0.9)), 1, 1000)
        with commands() as seen:
            noticed = {job: time.time() for job in session.as_completed(array)}
        ended = {job: float(job.read_output()) for job in noticed}
    delay = statistics.median(noticed[job] - ended[job] for job in noticed)
    most = max(sum(start <= at < start + 60 for at, _ in seen) for start, _ in seen)
    yield (
        f"While 1,000 Slurm jobs end over {max(ended.values()) - min(ended.values()):.0f} s",
        f"{most} status commands in the busiest minute, median delay {show(delay)}",
        "",
    )


def _idle_minutes(jobs, threads):
    """Commands and file operations in the second and third minute."""
    session, operations = drmaa2.create_job_session(contact="slurm"), []
    held = [session.run_job(TRUE.replace(submit_as_hold=True)) for _ in range(jobs)]

    for n in range(threads):
        threading.Thread(target=held[n % jobs].wait_terminated, daemon=True).start()
    time.sleep(62)
    with commands() as seen:
        sys.addaudithook(lambda event, args: event in ("open", "os.listdir") and operations.append(args[0]))
        time.sleep(120)
    return len(seen) / 2, sum("drmaa2py-benchmark" in str(path) for path in operations) / 2


def idle(_):
    with running("slurm"), ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        (few, few_files), (many, many_files) = pool.map(_idle_minutes, (1, 1000), (1, 32))
    figure = f"{few:g} with 1 job, {many:g} with 1,000 and 32 threads"
    yield "Status commands a minute while nothing changes", figure, ""
    figure = f"{few_files:.0f} with 1 job, {many_files:.0f} with 1,000"
    yield "Files opened in such a minute", figure, ""
