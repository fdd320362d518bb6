"""A scheduler under test, with jobs that keep their own account of having run."""

import collections
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import drmaa2py
from drmaa2py import JobState, JobTemplate, Settings, TerminationReason, _files

from ..clusters import wait_until
from .wrappers import COMMANDS, FAIL, FORGETFUL, FORGETFUL_BJOBS, Wrappers

PATIENCE = 180
#: Each job adds its name to this file. Removing it opens every gate, which is a file that a job waits for.
RUN_LOG = "runs"
CONTROLLERS = {
    "slurm": "slurmctld",
    "sge": "qmaster",
    "pbs": "server",
    "lsf": "mbatchd",
    "htcondor": "schedd",
}
DONE = (JobState.DONE, TerminationReason.EXITED, 0)


def until(condition, what="a condition"):
    return wait_until(condition, what, PATIENCE)


def outcome(info):
    return info.job_state, info.termination_reason, info.exit_status


def exited(status):
    """The outcome of a command that exits with `status`."""
    return (JobState.FAILED, TerminationReason.EXITED, status) if status else DONE


def ending(job):
    return outcome(job.wait_terminated(PATIENCE))


class Site:
    """`cluster` is None for the local backend. `path` must become the process's PATH.

    Where jobs cannot see the given folder, it holds only the library's files. The run log and the gates are then in
    another, which the library knows nothing of. `meeting` names such a folder where jobs see both.
    """

    def __init__(self, folder, cluster, *, meeting=None, **settings):
        self.own_folder, self.cluster = Path(folder), cluster
        self.is_shared = not (cluster and (cluster.folder / "meeting").exists())
        self.folder = Path(meeting or folder)
        if not (self.is_shared or self.folder.is_relative_to(cluster.folder / "meeting")):
            self.folder = Path(tempfile.mkdtemp(dir=cluster.folder / "meeting"))
        self.kind = cluster.contact if cluster else "local"
        self.contact = cluster.contact if cluster else "local?slots=8"
        self.commands = COMMANDS.get(self.kind)
        self.wrappers = Wrappers(self.folder / "bin", self.kind)
        self.path = f"{self.wrappers.folder}{os.pathsep}{os.environ['PATH']}"
        self.state_dir, self.job_dir = self.own_folder / "state", self.own_folder / "jobs"
        #: The same, past any view that covers it.
        self.uncovered_job_dir = self.job_dir
        self.working_directory = self.own_folder
        self.settings = Settings(
            state_dir=self.state_dir, job_dir=self.job_dir, **{"poll_interval": 1, **settings}
        )
        self.job_name = f"fault{os.urandom(4).hex()}"
        self.sessions = []
        self.run_log = self.folder / RUN_LOG
        self.run_log.touch()

    def __getstate__(self):
        return {**vars(self), "sessions": []}

    def session(self, name="s"):
        self.sessions.append(
            drmaa2py.create_job_session(name, self.contact, exist_ok=True, settings=self.settings)
        )
        return self.sessions[-1]

    def job(self, name="job", then="exit 0", *, gate=None, **fields):
        """A job that adds its name to the run log, waits until its gate is open if it has one, and runs `then`."""
        lines = [f'echo "{name}${{DRMAA2PY_INDEX:+.$DRMAA2PY_INDEX}}" >>{RUN_LOG}']
        lines += [f"until [ -e {gate} ] || [ ! -e {RUN_LOG} ]; do sleep 0.2; done"] if gate else []
        return self.template([*lines, then], **fields)

    def template(self, lines, **fields):
        """For lines of shell that run in `folder`."""
        if self.folder != self.working_directory:
            lines = [f"cd {self.folder} || exit", *lines]
        return JobTemplate(
            remote_command="/bin/sh",
            args=["-c", "\n".join(lines)],
            working_directory=self.working_directory,
            job_name=self.job_name,
            **fields,
        )

    def needs_shared_folder(self, why):
        if not self.is_shared:
            pytest.skip(f"without a shared folder, {why}")

    def open_gate(self, gate="go"):
        (self.folder / gate).touch()

    def runs(self):
        """How often each job has run so far, by the run log."""
        return collections.Counter(_files.read_from(str(self.run_log))[0].decode().split())  # past any cache

    def await_start(self, name="job", times=1):
        until(lambda: self.runs()[name] >= times, f"{name} to start")

    def final_runs(self):
        """The run log once nothing more can run."""
        until(lambda: not self.queued(), "the queue to drain")
        return self.runs()

    def queued(self):
        """The ids of this site's unfinished jobs, straight from the scheduler."""
        if self.kind == "slurm":
            return self.ask("squeue", "--noheader", f"--name={self.job_name}", "--format=%F").split()
        if self.kind == "sge":
            rows = self.ask("qstat", "-xml").split("<JB_job_number>")[1:]
            return [row.partition("<")[0] for row in rows if self.job_name in row]
        if self.kind == "pbs":
            return self.ask("qselect", "-N", self.job_name).split()
        if self.kind == "htcondor":  # A throttled array may have no task for a moment.
            ours = ["-constraint", f'JobBatchName == "{self.job_name}"', "-af", "ClusterId"]
            listed = self.ask("condor_q", "-factory", *ours) + self.ask("condor_q", *ours)
            return list(dict.fromkeys(listed.split()))
        if self.kind == "lsf":  # It fails where there is none.
            rows = self.ask("bjobs", "-w", "-J", self.job_name, check=False).splitlines()
            return [row.split()[0] for row in rows if row[:1].isdecimal()]
        with drmaa2py.open_monitoring_session(self.contact, settings=self.settings) as monitor:
            infos = [job.last_info for job in monitor.get_all_jobs()]
        return [info.job_id for info in infos if info.termination_reason is None]

    def ask(self, name, *arguments, check=True):
        """Run a real command as the user, with none of the variables that a test has set."""
        argv = [self.wrappers.real.get(name) or shutil.which(name), *arguments]
        environment = self.cluster.variables
        return subprocess.run(argv, env=environment, capture_output=True, text=True, check=check).stdout

    def forget_ended_jobs(self):
        """Make the status command drop a job as it ends, as on Grid Engine and on a PBS without history."""
        if fault := {"slurm": FORGETFUL, "lsf": FORGETFUL_BJOBS}.get(self.kind):
            self.wrappers.always(self.commands.status, fault)

    def break_accounting(self, fault=FAIL):
        if self.commands.accounting:
            self.wrappers.always(self.commands.accounting, fault)

    def polls(self):
        return len(self.wrappers.calls(self.commands.status))

    def await_polls(self, count=2):
        """Wait until the library has had the answers to that many new status commands."""
        wanted = self.polls() + count + 1
        until(lambda: self.polls() >= wanted, "the library to poll")

    def files(self, pattern):
        return sorted(self.job_dir.rglob(pattern))

    def journal(self):
        """The journal's files, the oldest first."""
        return sorted(self.state_dir.glob("journals/*/log/*"), key=lambda path: path.stat().st_mtime_ns)
