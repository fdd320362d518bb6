"""Write the archives of a release, with real jobs: `pytest -s tests/release/write_sessions.py`.

It takes two minutes, and prints the files to copy to `sessions/`. An earlier release's are never rewritten.
What is expected of each job is stated here, from what the job was made to do; only ids come from the library.
"""

import getpass
import importlib.metadata
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from tests.clusters import wait_until
from tests.clusters.remote import SERVICE_VARIABLE

from . import archives

PATIENCE = 200
TEXT = "two  words, 'quotes', $HOME and é"


def sh(code, **fields):
    return {"remote_command": "sh", "args": ["-c", code], **fields}


def ended(state, reason, status=None, signal=None, **more):
    fields = {"exit_status": status, "terminating_signal": signal, **more}
    return {"job_state": state, "termination_reason": reason, **fields}


def exited(status, **more):
    return ended("FAILED" if status else "DONE", "EXITED", status, **more)


def failed(reason):
    """Whether the command had a signal or a status by then is up to the scheduler."""
    return {"job_state": "FAILED", "termination_reason": reason}


class Writer:
    """Runs jobs in the session "jobs", and notes what each was made to do."""

    def __init__(self, contact, home):
        self.contact, self.home = contact, home
        self.expected = {"contact": contact, "began": time.time(), "jobs": {}, "arrays": {}, "keys": {}}
        self.expected |= {"unseen": {}, "reaped": [], "reservations": []}
        self.session = drmaa2.create_job_session("jobs", contact)

    def note(self, job, template, info, output=None, error=None):
        self.expected["jobs"][job.job_id] = {
            "template": template,
            "info": info,
            "output": output,
            "error": error,
        }
        return job

    def run(self, template, info, output=None, error=None, **options):
        job = self.session.run_job(drmaa2.JobTemplate(**template), **options)
        if "key" in options:
            self.expected["keys"][options["key"]] = job.job_id
        return self.note(job, template, info, output, error)

    def run_array(self, indices, **options):
        """The task with the index 5 fails."""
        template = sh("echo task $DRMAA2PY_INDEX; [ $DRMAA2PY_INDEX != 5 ]")
        array = self.session.run_bulk_jobs(
            drmaa2.JobTemplate(**template), indices[0], indices[-1], indices.step, **options
        )
        for index, job in zip(indices, array.jobs, strict=True):
            self.note(job, template, exited(int(index == 5), array_index=index), f"task {index}\n")
        self.expected["arrays"][array.job_array_id] = [job.job_id for job in array.jobs]
        if "key" in options:
            self.expected["keys"][options["key"]] = array.jobs[0].job_id
        return array

    def run_gated(self, name, info, **fields):
        """A job that has started, and that runs until a file `name` exists."""
        job = self.run(sh(f"touch {name}.started; until [ -e {name} ]; do sleep 0.1; done", **fields), info)
        wait_until((self.home / f"{name}.started").exists, f"{name} to start")
        return job

    def reap(self, job):
        job.wait_terminated(PATIENCE)
        del self.expected["jobs"][job.job_id]
        self.expected["reaped"].append(job.job_id)
        for members in self.expected["arrays"].values():
            members[:] = [each for each in members if each != job.job_id]
        job.reap()

    def settle(self):
        self.session.wait_all_terminated(self.session.get_jobs(), PATIENCE)

    def journal(self):
        return "".join(path.read_text() for path in self.home.glob("state/journals/*/log/*"))

    def outcomes(self):
        template = {"remote_command": "echo", "args": [TEXT], "job_name": "a name/with ünïcode"}
        self.run(
            template, exited(0, job_name=template["job_name"], slots=1), TEXT + "\n", "", key="sample/17"
        )
        self.run(sh("echo oops >&2; exit 3"), exited(3), "", "oops\n")
        self.run(sh("exit 137"), exited(137))
        self.run(sh("kill -KILL $$"), ended("FAILED", "SIGNALED", signal="SIGKILL"))
        self.run({"remote_command": "/no/such/command"}, ended("FAILED", "START_FAILURE"))
        self.run(
            sh("true", submit_as_hold=True), ended("FAILED", "CANCELLED", dispatch_time=None)
        ).terminate()
        self.run_gated("cancelled", failed("CANCELLED")).terminate()
        self.run(sh("echo $FROM_CATEGORY", job_category="tuned"), exited(0), "tuned\n")
        self.settle()

    def merge(self):
        """Closing a session in which much was reaped merges its journal."""
        for _ in range(3):
            self.reap(self.run(sh("true reaped-whole"), None, key="freed"))
        self.expected["keys"]["freed"] = None
        self.session.close()
        assert "reaped-whole" not in self.journal()
        self.session = drmaa2.open_job_session("jobs")

    def arrays_and_keys(self):
        self.reap(self.run_array(range(1, 4)).jobs[1])
        self.run_array(range(3, 20, 2), key="split where arrays are small", max_parallel=4)
        self.run_array(range(1, 3), wait_for_room=True)
        templates = [sh(f"echo {word}") for word in ("one", "two")] + [sh("echo three", min_slots=2)]
        keys = ["one", None, "three"]
        jobs = self.session.run_jobs([drmaa2.JobTemplate(**each) for each in templates], keys=keys)
        for job, template, word in zip(jobs, templates, ("one", "two", "three"), strict=True):
            self.note(job, template, exited(0), f"{word}\n")
        self.expected["keys"] |= {"one": jobs[0].job_id, "three": jobs[2].job_id}
        self.run(sh("exit 1"), exited(1), key="retried").wait_terminated(PATIENCE)
        self.run(sh("echo again"), exited(0), "again\n", key="retried", retry_failed=True)
        self.settle()

    def dependencies(self):
        first = self.run(sh("exit 2", submit_as_hold=True), exited(2))
        never = ended("FAILED", "DEPENDENCY")
        self.run(sh("echo never", after_success=[first.job_id]), never, "")
        self.run(sh("echo rescue", after_failure=[first.job_id]), exited(0), "rescue\n")
        self.run(sh("echo anyway", after_any=[first.job_id]), exited(0), "anyway\n")
        first.release()
        self.settle()
        self.run(sh("echo never submitted", after_success=[first.job_id]), never, "")

    def limits(self, time_limit):
        deadline = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(time.time() + 75))
        self.run(sh("sleep 300", deadline_time=deadline), failed("DEADLINE"))
        self.run(sh("sleep 300", time_limit=time_limit), failed("TIME_LIMIT"))
        self.settle()
        for job in self.session.get_jobs():
            job.get_info()  # which stores what only accounting knows

    def reservations(self):
        with drmaa2.create_reservation_session("reservations", self.contact) as session:
            for name, year in (("given back", 2035), ("kept", 2036)):
                times = {
                    "start_time": f"{year}-01-01T08:00:00+00:00",
                    "end_time": f"{year}-01-01T09:00:00+00:00",
                }
                template = {"reservation_name": name, "min_slots": 2, **times}
                reservation = session.request_reservation(drmaa2.ReservationTemplate(**template))
                self.expected["reservations"].append({"id": reservation.reservation_id, "template": template})
            session.get_reservations()[0].terminate()

    def unseen(self):
        """Jobs whose caller was killed before they ended. Nobody opens the session afterwards."""
        self.session.close()
        gate = "until [ -e unseen ]; do sleep 0.1; done"
        templates = [sh(f"{gate}; exit 0", setup=["true"]), sh(f"{gate}; exit 7")]
        program = (
            "import drmaa2py as d, json, os, sys\n"
            "session = d.open_job_session('jobs')\n"
            "for each in json.loads(sys.argv[1]): print(session.run_job(d.JobTemplate(**each)).job_id, flush=True)\n"
            "os.kill(os.getpid(), 9)"
        )
        caller = subprocess.run([sys.executable, "-c", program, json.dumps(templates)], stdout=-1, text=True)
        for job_id, template, status in zip(caller.stdout.split(), templates, (0, 7), strict=True):
            self.expected["unseen"][job_id] = {"template": template, "info": exited(status)}
        known = self.journal().count('"op":"ended"')
        (self.home / "unseen").touch()
        with drmaa2.open_monitoring_session(self.contact) as monitor:
            live = (drmaa2.JobState.QUEUED, drmaa2.JobState.RUNNING)
            wait_until(
                lambda: all(job.last_info.job_state not in live for job in monitor.get_all_jobs()), "them"
            )
        assert self.journal().count('"op":"ended"') == known

    def save(self):
        self.expected["ended"] = time.time()
        names = [os.uname().nodename, os.uname().nodename.partition(".")[0]]
        name = f"{importlib.metadata.version('drmaa2py')}-{self.contact.partition('?')[0]}.json"
        path = Path(tempfile.mkdtemp(), name)
        path.write_text(archives.pack(self.home, self.expected, user=getpass.getuser(), machines=names))
        print(f"\ncp {path} tests/release/sessions/")


@pytest.fixture
def home(monkeypatch):
    """A waiting local job's variables are stored, so there must be none of this machine's."""
    folder = Path(tempfile.mkdtemp()).resolve()
    (folder / "config.toml").write_text('[categories.tuned]\njob_environment = { FROM_CATEGORY = "tuned" }\n')
    for name in os.environ.keys() - {SERVICE_VARIABLE}:
        monkeypatch.delenv(name)
    variables = {"PATH": "/usr/bin:/bin", "HOME": folder, "DRMAA2PY_CONFIG": folder / "config.toml"}
    for name, value in (
        variables | {"DRMAA2PY_STATE_DIR": folder / "state", "DRMAA2PY_GRACE_PERIOD": 8}
    ).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(folder)
    yield folder
    shutil.rmtree(folder)


def test_local(home):
    writer = Writer("local?slots=4", home)
    writer.outcomes()
    writer.merge()
    writer.arrays_and_keys()
    writer.dependencies()

    writer.run_gated("lost", ended("UNDETERMINED", "LOST"))
    os.kill(writer.session._scheduler.backend._link.call("usage")["pid"], signal.SIGKILL)
    (home / "lost").touch()  # its parent is dead, so nobody learns its status

    writer.limits(time_limit=1)
    writer.reservations()
    writer.unseen()
    with drmaa2.create_job_session("waiting", writer.contact) as session:
        session.run_job(drmaa2.JobTemplate(**sh("echo at last", submit_as_hold=True, clean_environment=True)))
    writer.save()


def test_slurm(home, private_cluster, monkeypatch):
    settings = {"MaxArraySize": 5, "PreemptType": "preempt/partition_prio", "PreemptMode": "CANCEL"}
    urgent = "PartitionName=urgent Nodes=n2 PriorityTier=9"
    slurm = private_cluster("slurm", settings=settings, extra_lines=[urgent])
    slurm.grant_reservations(getpass.getuser(), True)
    writer = Writer("slurm", home)
    writer.outcomes()
    writer.merge()
    writer.arrays_and_keys()
    writer.dependencies()
    writer.limits(time_limit=60)
    writer.reservations()

    writer.run_gated("stranded", failed("NODE_FAILURE"), candidate_machines=["n1"])
    slurm.admin(["scontrol", "update", "NodeName=n1", "State=DOWN", "Reason=dead"])
    writer.run_gated("preempted", failed("PREEMPTED"), candidate_machines=["n2"], min_slots=8)
    writer.run(sh("true", queue_name="urgent", min_slots=8), exited(0, queue_name="urgent", slots=8))
    writer.settle()

    # The test cluster has no control groups, so this one reason is written into its real answer.
    (home / "squeue").write_text('#!/bin/sh\n/usr/bin/squeue "$@" | sed "s/|COMPLETED|/|OUT_OF_MEMORY|/"\n')
    (home / "squeue").chmod(0o700)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", f"{home}:{os.environ['PATH']}")
        writer.run(sh("true"), failed("MEMORY_LIMIT")).wait_terminated(PATIENCE)

    writer.unseen()
    writer.save()
