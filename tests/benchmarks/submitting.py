"""What it costs to get jobs in, and locally to get them back."""

import os
import subprocess
import sys
import time

import drmaa2py as drmaa2

from .support import (
    NAMES,
    TRUE,
    commands,
    medians,
    others,
    psij_submitter,
    running,
    show,
    submitit_executor,
    timed,
)

BARE = {
    "slurm": ["sbatch", "--parsable", "--output=/dev/null"],
    "sge": ["qsub", "-terse", "-o", "/dev/null", "-j", "y"],
}
C_LIBRARY = """
import drmaa, time
with drmaa.Session() as session:
    template, began = session.createJobTemplate(), time.perf_counter()
    template.remoteCommand, template.outputPath, template.joinFiles = "/bin/echo", ":/dev/null", True
    for n in range(1000):
        template.args = [str(n)]
        session.runJob(template)
    print(time.perf_counter() - began)
"""


def local(folder):
    psij, submitit = psij_submitter("local", folder), submitit_executor("local", folder)
    with drmaa2.create_job_session(contact="local") as session:
        contenders = {
            "ours": lambda: session.run_job(TRUE).wait_terminated(),
            "bare": lambda: subprocess.run(["/bin/true"]),
            "psij": lambda: psij("/bin/true").wait(),
        }
        times = medians(contenders, 10, 30)
        times |= medians({"submitit": lambda: submitit.submit(int).result()}, 2)
        yield _against_bare_and_psij("Local round trip of `true`", times)

        contenders = {
            "ours": lambda: session.wait_all_terminated([session.run_job(TRUE) for _ in range(1000)]),
            "bare": lambda: [each.wait() for each in [subprocess.Popen(["/bin/true"]) for _ in range(1000)]],
            "psij": lambda: [each.wait() for each in [psij("/bin/true") for _ in range(1000)]],
        }
        times = {name: seconds / 1000 for name, seconds in medians(contenders, 3).items()}
        few = timed(lambda: [job.result() for job in [submitit.submit(int) for _ in range(20)]])
        yield _against_bare_and_psij("Local burst of 1,000, per job", times | {"submitit (of 20)": few / 20})


def _against_bare_and_psij(work, times):
    ours = times.pop("ours")
    figure = f"{show(ours)}: {ours / times['bare']:.1f}x bare, {times['psij'] / ours:.1f}x faster than psij"
    return work, figure, others(times)


def _bare(name, command="true"):
    subprocess.run(BARE[name], input=f"#!/bin/sh\n{command}\n", text=True, capture_output=True, check=True)


def slurm(folder):
    """No job starts, since running jobs would compete with the submitter for the cores."""
    with running("slurm") as cluster, drmaa2.create_job_session(contact="slurm") as session:
        cluster.admin(["scontrol", "update", "PartitionName=batch", "State=DOWN"])
        psij, submitit = psij_submitter("slurm", folder), submitit_executor("slurm", folder)
        times = medians(
            {
                "ours": lambda: session.run_job(TRUE),
                "bare": lambda: _bare("slurm"),
                "psij": lambda: psij("/bin/true"),
            },
            30,
            5,
        )
        times |= medians({"submitit": lambda: submitit.submit(int)}, 5)
        ours = times.pop("ours")
        figure = f"{show(ours)}: {ours / times['bare']:.2f}x bare, {ours / times['psij']:.2f}x psij"
        yield "One Slurm submission", figure, others(times)
        yield _sweep("slurm", session, {"submitit": timed(lambda: submitit.map_array(print, range(1000)))})


def soon(_):
    """Keyed jobs, as an engine hands them over. None starts."""

    def measured(submit):
        templates = (drmaa2.JobTemplate(remote_command="/bin/echo", args=[n]) for n in range(1000))
        with drmaa2.create_job_session(contact="slurm") as session, commands() as seen:
            seconds = timed(lambda: submit(session, ((each, str(each.args)) for each in templates)))
        count = sum(os.path.basename(result.argv[0]) == "sbatch" for _, result in seen)
        return seconds, f"{show(seconds)} and {count:,} `sbatch` commands"

    def hand_over(session, work):
        futures = [session.run_job_soon(template, key=key) for template, key in work]
        return [future.result() for future in futures]

    with running("slurm") as cluster:
        cluster.admin(["scontrol", "update", "PartitionName=batch", "State=DOWN"])
        ours, figure = measured(hand_over)
        plain, cell = measured(lambda session, work: [session.run_job(each, key=key) for each, key in work])
    figure += f": {plain / ours:.0f}x sooner"
    yield "A burst of 1,000 `run_job_soon` calls, Slurm", figure, f"`run_job` {cell}"


def sge(_):
    with running("sge") as cluster, drmaa2.create_job_session(contact="sge") as session:
        cluster.admin(["qmod", "-d", "*"])
        library = {
            "DRMAA_LIBRARY_PATH": "/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0",
            "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=16384",
        }
        printed = subprocess.check_output([sys.executable, "-c", C_LIBRARY], env=os.environ | library)
        yield _sweep("sge", session, {"C library": float(printed)})


def _sweep(name, session, peers):
    def ours():
        session.run_jobs([drmaa2.JobTemplate(remote_command="/bin/echo", args=[n]) for n in range(1000)])

    time.sleep(1)
    seconds = medians({"ours": ours}, 3)["ours"]
    bare = timed(lambda: [_bare(name, f"echo {n}") for n in range(1000)])
    return (
        f"1,000 different commands with `run_jobs`, {NAMES[name]}",
        f"{show(seconds)}: {bare / seconds:.0f}x faster than bare",
        others({"bare": bare} | peers),
    )
