"""What the LSF tests share.

The data files come from volclava 2.2. No IBM LSF was run: its answers here are either public samples, or are
made up in the form that IBM's manuals give.
"""

import json
from datetime import datetime, timezone

from drmaa2py.backend import JobTemplate, Request, Result, Site
from drmaa2py_backends.lsf import LsfBackend, accounting, status

from ..transcripts import ReplayHost, load, pick, public_sample

HOST = "ip-11-21-111-198.ec2.internal"
"""The machine of the public samples."""
NOW = datetime(2026, 12, 25, 12, 0, 20, tzinfo=timezone.utc)
TAG = "d2p0123456789abcdef01.0.0"


def utc(*fields):
    return datetime(*fields, tzinfo=timezone.utc)


def recorded(name, truth, command=None):
    return pick(load(__file__, name), truth, command)


def answer(command, stdout="", stderr="", status=0):
    return Result(command.split(), status, stdout, stderr)


def rows(*records):
    """An answer of IBM's `bjobs -json`."""
    return answer(
        "bjobs -a -json", json.dumps({"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records})
    )


def on(*records, environment=None, **options):
    host = ReplayHost(*records, environment={"LSF_ENVDIR": "/nonexistent", **(environment or {})})
    return LsfBackend(Site(host=host, options=options, state_dir="/nonexistent"))


def volclava(*records, **settings):
    site = [record for record in load(__file__, "cluster") if record.argv[0] in ("lsid", "bparams")]
    return on(*records, *site, **settings)


def ibm(*records, fix_pack=14, parameters="", **settings):
    lsid = answer("lsid", f"IBM Spectrum LSF Standard 10.1.0.{fix_pack}, Jan 1 2024\n")
    return on(*records, lsid, answer("bparams -a", parameters), **settings)


def calls(backend, command):
    return [argv[1:] for argv in backend.host.calls if argv[0] == command]


def request_for(template=None, **fields):
    return Request(
        template=JobTemplate(**template or {}),
        script="#!/bin/sh\ntrue\n",
        name="test",
        tag=TAG,
        environment={},
        notes="/nonexistent",
        **fields,
    )


def report_of(record, now=NOW):
    (report,) = accounting.parse_long(record.stdout, now)
    return report


def ending(report):
    return report.state.name, report.reason and report.reason.name, report.signal or report.exit_status


def ibm_report(now=NOW, **row):
    (report,) = status.read_json(rows({"JOBID": "9", "JOBINDEX": "0", **row}), ["9"], now)
    return report


def sample(name):
    return public_sample(f"lsf/{name}").read_text()
