import re
import sys

import drmaa2py

from ..support import LONG

SNAKEMAKE = [sys.executable, "-m", "snakemake"]


def ours(contact):
    return ["--executor=drmaa2py", f"--drmaa2py-contact={contact}"]


def submitted(folder):
    """The scheduler's ids of the jobs in Snakemake's log."""
    return re.findall(r"^Job \S+ is \S+ job (\S+)\.$", (folder / "log").read_text(), re.MULTILINE)


def jobs_left():
    """The infos of the jobs that Snakemake has not reaped, once they have ended."""
    (name,) = drmaa2py.get_job_session_names()
    with drmaa2py.open_job_session(name) as session:
        return session.wait_all_terminated(session.get_jobs(), timeout=LONG)
