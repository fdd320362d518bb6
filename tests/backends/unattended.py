"""Letting the jobs of PBS and LSF go on while no process has their session open."""

import contextlib
import re

import drmaa2py as drmaa2


@contextlib.contextmanager
def caller_gone(lab):
    """Afterwards `lab.session` is another object, so get the jobs from it again."""
    lab.session.close()
    try:
        yield
    finally:
        lab.session = drmaa2.open_job_session("conformance")


def is_idle(lab, job_ids):
    """Whether the scheduler's own command shows none of these jobs or arrays as waiting or running."""
    listing = "qselect" if lab.contact == "pbs" else "bjobs -w 2>/dev/null; :"
    live = re.findall(r"^\d+", lab.shell(listing), re.MULTILINE)
    return not {re.match(r"\d+", job_id)[0] for job_id in job_ids}.intersection(live)
