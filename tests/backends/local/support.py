"""Driving the local backend as the core does, with real processes."""

import contextlib
import itertools
import os
import signal
import time
from pathlib import Path

from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import (
    Action,
    Direct,
    DrmCommunicationException,
    JobInfo,
    JobState,
    JobTemplate,
    Request,
    Site,
    Target,
)
from drmaa2py_backends.local import LocalBackend

PATIENCE = 60
ENDED = (JobState.DONE, JobState.FAILED)
GATE = 'while [ ! -e go ] && [ -d "$PWD" ]; do sleep 0.02; done'
NAP = "sh -c 'echo $$ >> pids; exec sleep 300'"
# A plain child, a child in its own session, and an orphan in its own session with no environment.
TREE = f"echo $$ >> pids; {NAP} & setsid {NAP} & (setsid env -i {NAP} &); wait"
POLITE = "trap 'exit 0' TERM; echo $$ >> pids; sleep 300 & wait"
_serial = itertools.count()


def until(condition):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def process_state(pid):
    """The kernel's letter for a process; None once it is dead."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state in "ZX" else state


def parent_of(pid):
    parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    assert os.getsid(pid) == parent, "it is not the reaper"
    return parent


class Caller:
    """One user of the pool whose state and jobs are in `folder`."""

    def __init__(self, folder, **options):
        self.folder = Path(folder)
        options = {name: str(value) for name, value in options.items()}
        self.backend = LocalBackend(Site(host=ThisHost(), options=options, state_dir=f"{folder}/state"))

    def request(self, command, *, direct=None, template=None, **fields):
        """A list is started directly, and text becomes a script that runs in the folder."""
        name = f"{self.folder}/jobs/{os.getpid()}-{next(_serial)}"
        if isinstance(command, list):
            streams = {"stdin": os.devnull, "stdout": f"{name}.out", "stderr": f"{name}.err"}
            paths = {"directory": str(self.folder), "claim": f"{name}.claim", **streams, **(direct or {})}
            fields["direct"] = Direct(argv=command, **{key: str(path) for key, path in paths.items()})
        return Request(
            template=JobTemplate(**template or {}),
            script=f"#!/bin/sh\ncd '{self.folder}'\n{command}\n",
            name="job",
            tag=f"d2p{os.urandom(9).hex()}.0.0",
            notes=f"{name}.notes",
            **{"environment": {"PATH": os.defpath}, **fields},
        )

    def submit(self, command, **fields):
        request = self.request(command, **fields)
        handle = self.backend.submit(request)
        return handle._replace(indices=request.indices, tag=request.tag, notes=request.notes)

    def block(self, gate="go", **fields):
        """A job that runs until the gate is opened, or the folder is removed."""
        return self.submit(GATE.replace("go", gate), **fields)

    def open(self, gate="go"):
        (self.folder / gate).touch()

    def reports(self, handle):
        """Each task's report, by index. A plain job's index is None."""
        live = self.backend.query([handle])
        return {
            index: report
            for report in (*live, *self.backend.history([Target(handle)]))
            for index in ([index for part in report.indices for index in part] or [None])
        }

    def states(self, handle):
        return {index: report.state for index, report in self.reports(handle).items()}

    def state(self, handle):
        return self.states(handle).get(None)

    def wait(self, handle):
        """The final report of a job, or those of an array's tasks."""

        def outcome():
            reports = self.reports(handle)
            ended = [report for report in reports.values() if report.state in ENDED]
            return len(ended) == len(handle.indices or [None]) and reports

        reports = until(outcome)
        return reports if handle.indices else reports[None]

    def output(self, handle):
        self.wait(handle)
        return Path(handle.notes).with_suffix(".out").read_bytes()

    def control(self, action, handle, indices=None):
        self.backend.control(action, [Target(handle, indices)])

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def pids(self, count):
        """The process ids that jobs have written to the file `pids`, once there are that many."""
        until(lambda: len(self.lines("pids")) >= count)
        return [int(line) for line in self.lines("pids")]

    def supervisor(self):
        return self.backend._client.call("usage")["pid"]

    def kill_supervisor(self, *, with_reaper=False):
        """Without its reaper, nobody sees how the jobs that run now will end."""
        pids = [self.supervisor()]
        for pid in [parent_of(pids[0])] * with_reaper + pids:
            os.kill(pid, signal.SIGKILL)
            until(lambda pid=pid: process_state(pid) is None)

    def clean_up(self):
        with contextlib.suppress(DrmCommunicationException):
            live = {r.job_id for r in self.backend.jobs(JobInfo()) if r.state not in ENDED}
            self.backend.control(Action.TERMINATE, [self.backend.parse_id(job_id) for job_id in live])
