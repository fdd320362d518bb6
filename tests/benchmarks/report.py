"""What `drmaa2py report` costs on 10,000 jobs, as a whole process."""

import os
import re
import resource
import subprocess
import sys
import time

import drmaa2py as drmaa2

from .support import TRUE, running, show

COUNT, FAILING, HELD = 10_000, 100, 100


def _template(n, **fields):
    script = 'echo "no such sample $0" >&2; exit 1' if n < FAILING else ""
    return drmaa2.JobTemplate(remote_command="/bin/sh", args=["-c", script, n], job_name=f"job-{n}", **fields)


def _report(folder, *words):
    """Its seconds, the CPU seconds among them, and the scheduler's commands."""
    # An installed package has its bytecode, which a checkout may lack.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
    argv = [sys.executable, "-m", "drmaa2py", "report", "--verbose", *words]
    began, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(argv, env=environment, capture_output=True, text=True, check=True)
    seconds, cpu = time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    assert words or (f"{COUNT:,} jobs" in done.stdout and f"{FAILING} failed" in done.stdout), done.stdout
    return seconds, cpu, re.findall(r"^drmaa2py: (s[a-z]+) .* -> \d+$", done.stderr, re.MULTILINE)


def _median(folder):
    return sorted(_report(folder) for _ in range(5))[2]


def _time(measured):
    return f"{show(measured[0])}, with {show(measured[1])} of CPU"


def _on_local(folder):
    """They really run, and no process sees them end."""
    with drmaa2.create_job_session(contact="local") as session:
        session.run_bulk_jobs(TRUE.replace(remote_command="/bin/false"), 1, FAILING)
        session.run_bulk_jobs(TRUE, 1, COUNT - FAILING)
    listing = "import drmaa2py as d; m = d.open_monitoring_session('local'); "
    listing += "exit(any(not job.last_info.job_state.is_final for job in m.get_all_jobs()))"
    while subprocess.run([sys.executable, "-c", listing]).returncode:
        time.sleep(5)
    first, later = _report(folder), _median(folder)
    work = f"`drmaa2py report` on {COUNT:,} jobs, local"
    yield f"{work}: the first to see their ends", _time(first), ""
    yield f"{work}: again", _time(later), ""


def _on_slurm(folder):
    """Most get a copy of a real job's outcome, since really running them all takes many minutes."""
    settings = {"MaxArraySize": COUNT + 1, "MaxJobCount": 2 * COUNT}
    with running("slurm", settings=settings):
        with drmaa2.create_job_session(contact="slurm") as session:
            ends = []
            for real in session.run_jobs([_template(0), _template(FAILING)]):
                state = real.wait_terminated().job_state.name
                ends.append({"op": "ended", "state": state, **real._entry.status.parsed_summary()})
                real.reap()
            held = [_template(n, submit_as_hold=True) for n in range(COUNT)]
            submission = session.run_jobs(held, keys=map(str, range(COUNT)))[0]._entry.submission
            copies = (ends[n >= FAILING] | {"n": n} for n in range(COUNT - HELD))
            submission.table.write([entry | {"token": submission.intent.token} for entry in copies])
        *_, commands = measured = _median(folder)
    figure = f"{_time(measured)}; {len(commands)} commands: {', '.join(f'`{each}`' for each in commands)}"
    work = f"`drmaa2py report` on {COUNT:,} jobs of which {HELD} wait, Slurm"
    yield work, figure, ""


def large_reports(folder):
    _report(folder, "--help")
    yield from _on_local(folder)
    yield from _on_slurm(folder)
