"""What a large session costs."""

import subprocess
import sys
import time

import drmaa2py as drmaa2

from .support import TRUE, running, show

HELD = TRUE.replace(submit_as_hold=True)
REOPEN = """
import sys, time, drmaa2py
began = time.perf_counter()
count = len(drmaa2py.open_job_session(sys.argv[1]).get_jobs())
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(count, time.perf_counter() - began, int(peak.split()[1]) / 1024)
"""
FILE_EVENTS = ("open", "os.listdir", "os.mkdir", "os.symlink", "os.rename", "os.remove")


def _reopen_ended(count):
    """Every task gets a copy of one real task's outcome, since really running them all takes minutes."""
    with drmaa2.create_job_session(f"ended-{count}", "local") as session:
        (real,) = session.run_bulk_jobs(TRUE, 1, 1).jobs
        real.wait_terminated()
        entry = {"op": "ended", "state": "DONE", **real._entry.status.parsed_summary()}
        real.reap()
        submission = session.run_bulk_jobs(HELD, 1, count)._submission
        submission.table.write([entry | {"token": submission.intent.token, "n": n} for n in range(count)])
    found, seconds, megabytes = subprocess.check_output(
        [sys.executable, "-c", REOPEN, f"ended-{count}"]
    ).split()
    assert int(found) == count
    return float(seconds), float(megabytes)


def _file_operations(session, counter):
    before = counter[0]
    session.wait_all_terminated([session.run_job(TRUE) for _ in range(20)])
    return (counter[0] - before) / 20


def large_session(folder):
    (tenth, _), (seconds, megabytes) = _reopen_ended(10_000), _reopen_ended(100_000)
    yield (
        "Reopening a session of 100,000 ended tasks",
        f"{show(seconds)} and {megabytes:.0f} MB; a tenth of them {show(tenth)}",
        "",
    )
    counter = [0]

    def count(event, arguments):
        counter[0] += event in FILE_EVENTS and folder in f"{arguments[:2]}"

    settings = {"MaxArraySize": 100_001, "MaxJobCount": 200_000}
    with running("slurm", settings=settings), drmaa2.create_job_session(contact="slurm") as session:
        sys.addaudithook(count)
        small = _file_operations(session, counter)
        jobs = session.run_bulk_jobs(HELD, 1, 100_000).jobs
        large = _file_operations(session, counter)
        began = time.process_time()
        try:
            session.wait_all_terminated(jobs, timeout=60)
        except drmaa2.TimeoutException:
            share = (time.process_time() - began) / 60
    yield "Waiting a minute on 100,000 Slurm tasks", f"{share:.1%} of a core", ""
    figure = f"{small:.0f} in a new session, {large:.0f} beside 100,000 tasks"
    yield "The caller's file operations for each Slurm job", figure, ""
