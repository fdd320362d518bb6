"""What it costs a program to start, as a whole process."""

import functools
import os
import subprocess
import sys

import drmaa2py as drmaa2

from .support import medians, others, show

PROGRAMS = {
    "ours": "import drmaa2py; drmaa2py.open_job_session('startup').close()",
    "job": "from drmaa2py import JobTemplate, open_job_session\n"
    "open_job_session('run').run_job(JobTemplate(remote_command='true')).wait_terminated()",
    "`import submitit`": "import submitit",
    "`import psij`": "import psij",
    "Python alone": "",
}


def importing(folder):
    # An installed package has its bytecode, which a checkout may lack.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}

    def run(program):
        subprocess.run([sys.executable, "-c", program], env=environment, check=True)

    for name in ("startup", "run"):
        drmaa2.create_job_session(name, "local").close()
    times = medians({name: functools.partial(run, program) for name, program in PROGRAMS.items()}, 20)
    ours, job = times.pop("ours"), times.pop("job")
    yield "A process that imports the library and opens a local session", show(ours), others(times)
    yield "The same with one job of `true`, and the wait for it", show(job), ""
