"""What HTCondor is asked: the cost of a submission, and the commands of a poll."""

import os
import subprocess
import sys

import drmaa2py as drmaa2

from ..clusters.user import become, ensure_test_user, hand_over
from .support import TRUE, medians, others, running, show

POOLS = {"htcondor": "with a shared folder", "htcondor-unshared": "without a shared folder"}
BARE = "executable = /bin/true\ntransfer_executable = false\nshould_transfer_files = {}\nqueue\n"
# In a new process, which knows no state yet and has no poll under way.
ASK_ALL = """
import sys, drmaa2py
from tests.benchmarks.support import commands
with commands() as seen, drmaa2py.open_job_session(sys.argv[1]) as session:
    assert {info.job_state.name for info in map(drmaa2py.Job.get_info, session.get_jobs())} == {"QUEUED"}
    print(sum(result.argv[0] in ("condor_q", "condor_history") for _, result in seen))
"""


def rows(folder):
    """No job starts, since running jobs would compete with the submitter for the cores."""
    if os.geteuid() == 0:  # HTCondor takes no job of root's
        hand_over(folder, user := ensure_test_user())
        become(user)
    for name, how in POOLS.items():
        os.environ["DRMAA2PY_POLL_INTERVAL"] = "30"
        with running(name, settings={"START": False, "CONDOR_FSYNC": True}):
            yield _submission(folder, how, BARE.format("NO" if name == "htcondor" else "YES"))
            yield _polls(how)


def _submission(folder, how, description):
    def bare():
        argv = ["condor_submit", "-terse"]
        subprocess.run(argv, input=description, text=True, stdout=subprocess.DEVNULL, check=True, cwd=folder)

    with drmaa2.create_job_session(contact="htcondor") as session:
        times = medians({"ours": lambda: session.run_job(TRUE), "bare": bare}, 30, 5)
        session.terminate_all()
    ours = times.pop("ours")
    figure = f"{show(ours)}: {ours / times['bare']:.2f}x bare"
    return f"One HTCondor submission, {how}", figure, others(times)


def _polls(how):
    counts = {}
    for jobs in (1, 1000):
        with drmaa2.create_job_session(contact="htcondor") as session:
            for size in [1] if jobs == 1 else [1] * 100 + [100] * 9:
                session.run_bulk_jobs(TRUE, 1, size)
            counts[jobs] = int(subprocess.check_output([sys.executable, "-c", ASK_ALL, session.session_name]))
            session.terminate_all()
    figure = f"{counts[1]} for 1 job, {counts[1000]} for 1,000"
    return f"HTCondor's status commands for every job's state, {how}", figure, ""
