"""A process loads only the parts of the job script's generator that its jobs need."""

import subprocess
import sys

PROGRAM = """
import sys, drmaa2py

def loaded():
    print(*(name.split(".")[2] for name in sys.modules if name.startswith("drmaa2py._script.")))

with drmaa2py.create_job_session(contact="local") as session:
    templates = [drmaa2py.JobTemplate(remote_command="echo", args=[n], time_limit=600) for n in "ab"]
    session.wait_all_terminated(session.run_jobs(templates), 100)
    loaded()
"""


def test_ordinary_jobs_load_no_special_part(here):
    submitted = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert "generate" in submitted.split()
    assert not {"container", "pack", "runs", "user_script"} & {*submitted.split()}
