from pathlib import Path

from drmaa2py.testing._lab import outcome
from drmaa2py.testing._lab import sh as sh

FOR_EVER = "while :; do sleep 0.1; done"


def ends(session, *jobs):
    return [outcome(info) for info in session.wait_all_terminated(list(jobs), 120)]


def outputs(session, *jobs):
    assert ends(session, *jobs) == ["DONE"] * len(jobs), [(job.get_info(), job.read_error()) for job in jobs]
    return [job.read_output() for job in jobs]


def tree(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def job_folder(session):
    return Path(session.get_files_folder()).parent
