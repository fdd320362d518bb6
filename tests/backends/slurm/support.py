"""Driving the Slurm backend without the core, on a live cluster or on recorded answers."""

import os
import uuid

import pytest

from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import (
    Action,
    Drmaa2Exception,
    Handle,
    JobState,
    JobTemplate,
    Request,
    Result,
    Site,
    Target,
)
from drmaa2py_backends.slurm import SlurmBackend
from tests.backends.transcripts import Record, ReplayHost
from tests.clusters.base import wait_until

ENDED = (JobState.DONE, JobState.FAILED)


def backend_on(host, **options):
    return SlurmBackend(Site(host=host, options=options, state_dir="/nonexistent"))


def new_tag():
    return f"d2p{uuid.uuid4().hex[:18]}.0.0"


def request(script="true", template=None, **fields):
    defaults = {"name": "test", "tag": new_tag(), "environment": {}, "notes": "/notes"}
    return Request(
        template=JobTemplate(**template or {}), script=f"#!/bin/sh\n{script}\n", **{**defaults, **fields}
    )


def config(**settings):
    """An answer to `scontrol show config`."""
    usual = {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "ClusterName": "lab",
        "MaxArraySize": 1001,
    }
    lines = {**usual, **settings, "SLURM_VERSION": settings.get("SLURM_VERSION", "22.05.8")}
    return Record(["scontrol", "show", "config"], 0, "".join(f"{k:23} = {v}\n" for k, v in lines.items()))


def cells(record):
    """The rows of a recorded squeue or sacct, each a mapping from the fields that it asked for."""
    wanted = next(word for word in record.argv if word.lower().startswith("--format="))
    fields = [field.partition(":")[0] for field in wanted.partition("=")[2].split(",")]
    lines = record.stdout.split("\x1e\n" if record.argv[0] == "squeue" else "\n")[:-1]
    rows = [dict(zip(fields, line.split("\x1f"), strict=True)) for line in lines]
    return [{"JobArrayID": row.get("JobID"), **row} for row in rows]


class TableHost(ReplayHost):
    """Also answers squeue and sacct from rows, in whichever format is asked for. `spoil` alters the text."""

    def __init__(self, *records, rows=(), spoil=lambda text: text, **options):
        super().__init__(*records, config(), **options)
        self.rows, self.spoil = rows, spoil

    def run(self, argv, **options):
        if argv[0] not in ("squeue", "sacct"):
            return super().run(argv, **options)
        self.calls.append(list(argv))
        given = dict(word.partition("=")[::2] for word in argv)
        fields = [
            field.partition(":")[0] for field in (given.get("--Format") or given["--format"]).split(",")
        ]
        separator = given.get("--delimiter") or given["--Format"].rpartition(":")[2]
        lines = [fields, *([row.get(field, "") for field in fields] for row in self.rows)]
        return Result(argv, 0, self.spoil("".join(separator.join([*line, "\n"]) for line in lines)))


class CountingHost(ThisHost):
    def __init__(self, **options):
        super().__init__(**options)
        self.calls = []

    def run(self, argv, **options):
        self.calls.append(list(argv))
        return super().run(argv, **options)


class Driver:
    """Submits scripts to a live cluster, follows them, and cancels what is left."""

    def __init__(self, cluster, folder):
        self.cluster = cluster
        self.folder = folder
        self.host = CountingHost()
        self.backend = backend_on(self.host)
        self.handles = []

    def submit(self, script="true", template=None, **fields):
        defaults = {
            "environment": self.backend.inheritable(dict(os.environ)),
            "notes": str(self.folder / uuid.uuid4().hex),
        }
        script = f'exec >>"{self.folder}/${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}.out" 2>&1\n{script}'
        handle = self.backend.submit(request(script, template, **{**defaults, **fields}))
        self.handles.append(handle)
        return handle

    def reports(self, handle):
        return [report for report in self.backend.query([handle]) if report.job_id == handle.job_id]

    def states(self, handle):
        """Each task's state, by index."""
        return {index: r.state for r in self.reports(handle) for run in r.indices for index in run}

    def wait(self, handle, *states):
        def reached():
            return next((r for r in self.reports(handle) if r.state in (states or ENDED)), None)

        return wait_until(reached, f"job {handle.job_id} to be {states or 'ended'}", timeout=200)

    def output(self, handle):
        path = self.folder / f"{handle.job_id}.out"
        return path.read_text() if path.exists() else ""

    def run(self, script, template=None, **fields):
        """The final report and the output of a job that must succeed."""
        handle = self.submit(script, template, **fields)
        report = self.wait(handle)
        assert report.state is JobState.DONE, self.output(handle)
        return report, self.output(handle)

    def control(self, action, handle, indices=None):
        self.backend.control(action, [Target(handle, indices)])

    def close(self):
        self.backend.control(Action.TERMINATE, [Target(handle) for handle in self.handles])


def queued(*rows, **options):
    return backend_on(TableHost(rows=rows, **options)).query([])


def accounted(*rows):
    return backend_on(TableHost(rows=rows)).history([Target(Handle("1"))])


def read(record):
    return (queued if record.argv[0] == "squeue" else accounted)(*cells(record))


def tasks(report):
    return [index for run in report.indices for index in run]


def failing(command, record):
    return backend_on(ReplayHost(Record([command], record.status, record.stdout, record.stderr)))


def raised(call, *arguments):
    with pytest.raises(Drmaa2Exception) as caught:
        call(*arguments)
    return caught.value


def sbatch_argv(request):
    """The command for a request at a site of two machines, whose partitions are not known."""
    nodes = "".join(
        f"NodeName={name} CPUTot=8 CPUAlloc=0 RealMemory=9999 State=IDLE\n" for name in ("n1", "n2")
    )
    show = ["scontrol", "--all", "--oneliner", "show"]
    host = TableHost(Record([*show, "node"], 0, nodes), Record([*show, "partition"], 0, "\n"))
    return backend_on(host).command(request)
