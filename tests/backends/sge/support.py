"""What the Grid Engine tests share."""

import secrets
from datetime import datetime, timezone

from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import JobTemplate, Request, Result, Site
from drmaa2py_backends.sge import SgeBackend, client, cluster

from ..transcripts import ReplayHost, load, pick, public_sample


def recorded(name, truth, command=None):
    return pick(load(__file__, name), truth, command)


def backend_on(host=None, **options):
    return SgeBackend(Site(host=host or ThisHost(timeout=60), options=options, state_dir="/nonexistent"))


def backend_with(complexes, options=None, environment=None, defaults=""):
    """One that runs no command, for a cell with these resources, this parallel environment and sge_request."""
    backend = backend_on(ReplayHost())
    backend.cell.config = cluster.parse_config("", complexes, True, options or {})
    backend.cell.environment_for = lambda request: environment
    backend.client.defaults = lambda *_: [client.parse_defaults(defaults.encode())]
    return backend


def request_for(script="true", *, template=None, **fields):
    return Request(
        template=JobTemplate(**template or {}),
        script=f"#!/bin/sh\n{script}\n",
        name="test",
        tag=f"d2p{secrets.token_hex(9)}.1.0",
        environment={},
        notes="/nonexistent",
        **fields,
    )


def submit(backend, script="true", **fields):
    """A job's handle, filled in as the core does it."""
    request, now = request_for(script, **fields), datetime.now(timezone.utc)
    return backend.submit(request)._replace(
        tag=request.tag, name=request.name, indices=request.indices, submitted=now
    )


def query(backend, handles):
    """The reports on just these jobs: other tests have jobs in the same cell."""
    return [report for report in backend.query(handles) if report.job_id in {h.job_id for h in handles}]


def states(reports):
    """The state of each task, or of a plain job under None."""
    return {
        index: report.state
        for report in reports
        for index in [index for run in report.indices for index in run] or [None]
    }


class CountingHost(ThisHost):
    def __init__(self):
        super().__init__(timeout=60)
        self.programs = []

    def run(self, argv, **options):
        self.programs.append(argv[0])
        return super().run(argv, **options)


def utc(*parts):
    return datetime(*parts, tzinfo=timezone.utc)


def said(text, status=0):
    return Result(["command"], status, text)


def edited(record, old, new):
    assert old in record.stdout
    return record._replace(stdout=record.stdout.replace(old, new))


def sample(name):
    return said(public_sample(f"sge/{name}").read_text())
