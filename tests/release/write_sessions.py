"""Write the archives of a release, with real jobs: `make sessions`, which takes about six minutes.

Each test prints the command that copies its archive to `sessions/`. An earlier release's are never rewritten.
What is expected of each job is stated here, from what the job was made to do; only ids come from the library.
"""

import getpass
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
from tests.backends.local.support import parent_of
from tests.clusters import wait_until
from tests.clusters.remote import SERVICE_VARIABLE

from . import archives

pytestmark = pytest.mark.timeout(900)  # Slurm waits two minutes before each further attempt.

RELEASE = "0.2.0"
PATIENCE = 300
TEXT = "two  words, 'quotes', $HOME and é"
SCRIPT = """\
#!/bin/sh
#SBATCH --array=0,3 --time=5 -J qc
[ "$1" = hg38 ] && exit $SLURM_ARRAY_TASK_ID
"""

# It submits the jobs of `Writer.unseen`, prints their ids, and is killed.
KILLED_CALLER = """
import drmaa2py as d, json, os, sys
session = d.open_job_session("jobs")
plain, packed, dependant = json.loads(sys.argv[1])
jobs = [session.run_job(d.JobTemplate.from_dict(each), key=f"unseen/{n}") for n, each in enumerate(plain)]
jobs += session.run_jobs([d.JobTemplate(**each) for each in packed], per_job=3)
jobs.append(session.run_job(d.JobTemplate(**dependant, after_success=jobs[0])))
print(*(job.job_id for job in jobs), flush=True)
os.kill(os.getpid(), 9)
"""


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


def checkpoints(last=2, first="true"):
    """A command that exits 75 before its attempt `last`, and what is expected of it."""
    code = f"echo attempt $DRMAA2PY_ATTEMPT; {first}; [ $DRMAA2PY_ATTEMPT = {last} ] || exit 75"
    attempts = [{"info": exited(75 * (n < last)), "output": f"attempt {n}\n"} for n in range(1, last + 1)]
    noted = {"info": exited(0, attempt=last), "output": f"attempt {last}\n", "attempts": attempts}
    return sh(code, retry={"attempts": 3}), noted


class Writer:
    """Runs jobs in the session "jobs", and notes what each was made to do."""

    def __init__(self, contact, home):
        self.contact, self.home = contact, home
        self.expected = {"contact": contact, "began": time.time(), "jobs": {}, "arrays": {}, "keys": {}}
        self.expected |= {"unseen": {}, "running": {}, "reaped": [], "replaced": [], "reservations": []}
        self.earlier = None
        self.session = drmaa2.create_job_session("jobs", contact)

    def note(self, job, template, info, output=None, error=None, **more):
        self.expected["jobs"][job.job_id] = {
            "template": template,
            "info": info,
            "output": output,
            "error": error,
            **more,
        }
        return job

    def run(self, template, info, output=None, error=None, **options):
        job = self.session.run_job(drmaa2.JobTemplate.from_dict(template), **options)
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
        first = self.run(sh("exit 1"), exited(1), key="retried")
        first.wait_terminated(PATIENCE)
        self.expected["replaced"].append(first.job_id)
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

    def retries(self):
        """They are left to run, since Slurm takes minutes over them."""
        template, noted = checkpoints()
        job = self.note(self.run(template, None, key="checkpoints"), template, **noted)
        self.run(sh("echo after the retry", after_success=[job.job_id]), exited(0), "after the retry\n")
        self.run(sh("echo never", after_failure=[job.job_id]), ended("FAILED", "DEPENDENCY"), "")
        self.run(sh("exit 75", retry={"attempts": 2}), exited(75, attempt=2))
        self.run(sh("exit 4", retry={"attempts": 2}), exited(4, attempt=1))
        template, noted = checkpoints(first="[ $DRMAA2PY_INDEX = 2 ] || exit 0")
        once, twice = self.session.run_bulk_jobs(drmaa2.JobTemplate.from_dict(template), 1, 2).jobs
        self.note(once, template, exited(0, attempt=1), "attempt 1\n")
        self.note(twice, template, **noted)

    def packs(self):
        templates = [sh(f"echo packed {n}; echo to stderr >&2; exit {n % 3}") for n in range(5)]
        keys = [f"packed/{n}" for n in range(5)]
        jobs = self.session.run_jobs([drmaa2.JobTemplate(**each) for each in templates], keys=keys, per_job=3)
        for n, job in enumerate(jobs):
            self.note(job, templates[n], exited(n % 3), f"packed {n}\n", "to stderr\n")
            self.expected["keys"][keys[n]] = job.job_id
        self.run(sh("echo never", after_success=[jobs[1].job_id]), ended("FAILED", "DEPENDENCY"), "")
        self.run(sh("echo after the pack", after_success=[jobs[3].job_id]), exited(0), "after the pack\n")
        self.reap(jobs[4])
        self.expected["keys"][keys[4]] = None

        template, noted = checkpoints(first="[ $0 = twice ] || exit 0")
        templates = [template | {"args": [*template["args"], word]} for word in ("once", "twice")]
        once, twice = self.session.run_jobs([*map(drmaa2.JobTemplate.from_dict, templates)], per_job=2)
        self.note(once, templates[0], exited(0, attempt=1), "attempt 1\n")
        self.note(twice, templates[1], **noted)

    def scripts(self):
        """The second array's indices are not evenly spaced."""
        (self.home / "qc.sh").write_text(SCRIPT)
        template = drmaa2.JobTemplate.from_script("qc.sh", ["hg38"])
        for indices, given in (([0, 3], None), ([0, 1, 7], "0,1,7%2")):
            array = self.session.run_array(template, given)
            self.expected["arrays"][array.job_array_id] = [job.job_id for job in array.jobs]
            for index, job in zip(indices, array.jobs, strict=True):
                self.note(job, template.to_dict(), exited(index, array_index=index, job_name="qc"))

    def resubmissions(self):
        mended = {"stage_in_files": {"input": "input"}} if not self.session.supports("shared_folder") else {}
        template = sh("grep -x $DRMAA2PY_INDEX input", time_limit=300, **mended)
        (self.home / "input").write_text("1\n3\n")
        array = self.session.run_bulk_jobs(drmaa2.JobTemplate(**template), 1, 3, key="mended")
        for index, job in enumerate(array.jobs, 1):
            self.note(job, template, exited(int(index == 2), array_index=index), f"{index}\n" * (index != 2))
        dependant = sh("echo merged", after_success=[array.jobs[1].job_id])
        ruled_out = self.run(dependant, ended("FAILED", "DEPENDENCY"), "", key="merge")
        self.session.wait_all_terminated([*array.jobs, ruled_out], PATIENCE)

        (self.home / "input").write_text("1\n2\n3\n")
        task, merge = self.session.resubmit([array.jobs[1]], time_factor=2)
        self.note(task, template | {"time_limit": 600}, exited(0, array_index=2), "2\n")
        self.note(merge, dependant | {"after_success": [task.job_id]}, exited(0), "merged\n")
        self.expected["replaced"] += [array.jobs[1].job_id, ruled_out.job_id]
        self.expected["keys"] |= {"mended": array.jobs[0].job_id, "merge": merge.job_id}

    def withheld(self):
        """Where the scheduler has no dependencies, the user's own hold and another session's job are stored."""
        with drmaa2.create_job_session("other", self.contact) as other:
            outside = other.run_job(drmaa2.JobTemplate(**sh("exit 1", submit_as_hold=True)))
            rescue = self.run(sh("echo rescue", after_failure=[outside.job_id]), exited(0), "rescue\n")
            rescue.hold()
            outside.release()
            outside.wait_terminated(PATIENCE)
            rescue.release()
            rescue.wait_terminated(PATIENCE)

    def format_2(self):
        self.retries()
        self.packs()
        self.scripts()
        self.resubmissions()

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
        """Jobs whose caller was killed while they ran. Nobody opens the session afterwards."""
        self.session.close()
        gate = "echo >>unseen.began; until [ -e unseen ]; do sleep 0.1; done"
        retried, attempts = checkpoints(first=gate)
        plain = [
            sh(f"echo so far; {gate}; exit 0", setup=["true"]),
            sh(f"echo so far; {gate}; exit 7"),
            retried,
        ]
        packed = [sh("echo first"), sh(f"echo so far; {gate}; exit 5"), sh("echo third")]
        dependant = sh("echo last")
        argv = [sys.executable, "-c", KILLED_CALLER, json.dumps([plain, packed, dependant])]
        ids = subprocess.run(argv, stdout=-1, text=True).stdout.split()
        fates = [
            {"info": exited(0), "output": "so far\n"},
            {"info": exited(7), "output": "so far\n"},
            attempts,
            {"info": exited(0), "output": "first\n"},
            {"info": exited(5), "output": "so far\n"},
            {"info": exited(0), "output": "third\n"},
            {"info": exited(0), "output": "last\n"},
        ]
        templates = [*plain, *packed, dependant | {"after_success": ids[:1]}]
        for job_id, template, fate in zip(ids, templates, fates, strict=True):
            self.expected["unseen"][job_id] = {"template": template, **fate}
        self.expected["keys"] |= {f"unseen/{n}": job_id for n, job_id in enumerate(ids[:3])}

        began = self.home / "unseen.began"
        wait_until(lambda: began.exists() and began.read_text() == "\n" * 4, "four jobs to run")
        self.earlier = archives.read(self.home / "state")
        so_far = ["so far\n", "so far\n", "attempt 1\n", None, "so far\n", "", ""]
        self.expected["running"] = {
            id: text for id, text in zip(ids, so_far, strict=True) if text is not None
        }

        known = self.journal().count('"op":"ended"')
        (self.home / "unseen").touch()
        with drmaa2.open_monitoring_session(self.contact) as monitor:
            deadline = time.monotonic() + PATIENCE
            while not all(job.last_info.job_state.is_final for job in monitor.get_all_jobs()):
                assert time.monotonic() < deadline
                time.sleep(2)
        assert self.journal().count('"op":"ended"') == known

    def save(self, cluster):
        self.expected["ended"] = time.time()
        names = [os.uname().nodename, os.uname().nodename.partition(".")[0]]
        path = Path(tempfile.mkdtemp(), f"{RELEASE}-{cluster}.json")
        path.write_text(
            archives.pack(self.home, self.expected, self.earlier, user=getpass.getuser(), machines=names)
        )
        print(f"\ncp {path} tests/release/sessions/")


@pytest.fixture
def home(monkeypatch, private_cluster):
    """A waiting local job's variables are stored, so there must be none of this machine's.

    It asks for `private_cluster` so that a cluster outlives it.
    """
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
    for name in drmaa2.get_job_session_names():  # Jobs are left only if the test has failed.
        with drmaa2.open_job_session(name) as session:
            session.terminate_all()
    shutil.rmtree(folder, ignore_errors=True)


def test_local(home):
    writer = Writer("local?slots=6", home)  # The reservation keeps two from jobs with no time limit.
    writer.outcomes()
    writer.merge()
    writer.arrays_and_keys()
    writer.dependencies()
    writer.format_2()
    template = sh("echo $DRMAA2PY_ATTEMPT; sleep $((300 * (2 - DRMAA2PY_ATTEMPT)))", time_limit=3)
    template["retry"] = {"attempts": 2}
    attempts = [{"info": failed("TIME_LIMIT"), "output": "1\n"}, {"info": exited(0), "output": "2\n"}]
    writer.note(writer.run(template, None), template, exited(0, granted_time=6), "2\n", attempts=attempts)
    writer.settle()

    lost = sh("echo $PPID >supervisor; touch lost.started; until [ -e lost ]; do sleep 0.1; done")
    writer.run(lost, ended("UNDETERMINED", "LOST"))
    wait_until((home / "lost.started").exists, "the job to start")
    supervisor = int((home / "supervisor").read_text())
    assert str(home) in Path(f"/proc/{supervisor}/cmdline").read_text()
    for pid in (parent_of(supervisor), supervisor):
        os.kill(pid, signal.SIGKILL)
    (home / "lost").touch()  # its parents are dead, so nobody learns its status

    writer.limits(time_limit=1)
    writer.reservations()
    writer.unseen()
    with drmaa2.create_job_session("waiting", writer.contact) as session:
        session.run_job(drmaa2.JobTemplate(**sh("echo at last", submit_as_hold=True, clean_environment=True)))
    writer.save("local")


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
    writer.format_2()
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
    writer.save("slurm")


@pytest.mark.parametrize("pool", ["htcondor", "htcondor-unshared"])
def test_htcondor(pool, home, private_cluster):
    """Here dependants are withheld. With no shared folder, files travel and each retry is a new native job."""
    writer = Writer(private_cluster(pool).contact, home)
    writer.format_2()
    writer.run_array(range(3, 8, 2), max_parallel=2)
    writer.dependencies()
    writer.withheld()
    writer.settle()
    writer.session.close()
    writer.save(pool)
