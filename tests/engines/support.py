"""Templates and programs for the tests of events, futures and engines."""

import os
import re
import subprocess
import sys
import textwrap

import drmaa2py

from ..job_scripts.test_live import REQUEST

TRUE = drmaa2py.JobTemplate(remote_command="true")
FALSE = drmaa2py.JobTemplate(remote_command="false")
HELD = TRUE.replace(submit_as_hold=True)
LONG = 120
"""Seconds after which a wait has surely failed."""


def run_program(folder, text, *arguments, status=0):
    """Run the text as a script in the folder, and return the finished process."""
    (folder / "program.py").write_text(textwrap.dedent(text))
    done = subprocess.run(
        [sys.executable, "program.py", *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def jobs_of(session_name):
    with drmaa2py.open_job_session(session_name) as session:
        return session.get_jobs()


def python_for_anyone():
    """This Python outside its virtual environment, which the user behind the test sshd can run."""
    return os.path.realpath(sys.executable)


def show_command(scheduler):
    """The command that prints a job, to be followed by its id."""
    return REQUEST[scheduler][0]


def request_in(scheduler, shown):
    """What the scheduler was asked for, by the answer of `show_command`."""
    text = re.sub("Command <.*", "", shown.replace("\n" + " " * 21, ""))
    others = r"|\b(?:Account|QOS)=\S*" if scheduler == "slurm" else ""
    return sorted(re.findall(REQUEST[scheduler][1] + others, text))
