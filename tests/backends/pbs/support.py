"""What the PBS tests share."""

import json
import subprocess
from datetime import datetime, timezone

import drmaa2py as drmaa2
from drmaa2py.backend import JobTemplate, Request, Result, Site
from drmaa2py.testing._lab import outcome
from drmaa2py_backends.pbs import PbsBackend

from ..transcripts import ReplayHost, load, pick, public_sample

PATIENCE = 120
FLAVOURS = ["pbs", "pbs-bare"]
NOW = datetime(2026, 12, 25, 15, 0, tzinfo=timezone.utc)
TAG = "d2p0123456789abcdef01.0.0"
SCRIPT = "#!/bin/sh\n. /jobs/1.sh\n"
# NCI's refusal, as its users report it.
NO_SELECT = """Error: The system doesn't support the use of "-l select". Please use "-l ncpus" and "-l mem" instead."""
STATES = load(__file__, "states")
SITES = load(__file__, "sites")
VERSION = load(__file__, "identify")[0]
HISTORY_ON = pick(STATES, "History is on")
HISTORY_OFF = pick(STATES, "History is off")
MACHINE = pick(STATES, "One machine with 32 CPUs")
QUEUES = pick(STATES, "Queues workq")


def backend(*records, described=HISTORY_ON, environment=None, **options):
    """A backend that has met its server, and whose `host.calls` holds only what it ran since."""
    host = ReplayHost(VERSION, described, *records, environment=environment)
    host.user = "hpcuser"
    made = PbsBackend(Site(host=host, options=options, state_dir="/state"))
    made.describe()
    host.calls.clear()
    return made


def request(template=None, **fields):
    defaults = {"script": SCRIPT, "name": "align", "tag": TAG, "environment": {}, "notes": "/jobs/1.notes"}
    return Request(template=JobTemplate(**template or {}), **{**defaults, **fields})


def says(command, stdout="", stderr="", status=0):
    return Result(command.split(), status, stdout, stderr)


def listing(*records):
    """One answer of qstat that holds these recorded ones."""
    return says("qstat -x -E", "".join(record.stdout for record in records))


def altered(record, old, new):
    assert old in record.stdout
    return record._replace(stdout=record.stdout.replace(old, new))


def id_in(record):
    return record.argv[-1]


def sample_as_listing(name, section, heading):
    """A public capture of `qstat -F json`, in the form in which `qstat -f -w` prints the same attributes."""
    text = ""
    for key, attributes in json.loads(public_sample(name).read_text())[section].items():
        text += f"{heading}: {key}\n"
        for attribute, value in attributes.items():
            pairs = value.items() if isinstance(value, dict) else [("", value)]
            text += "".join(f"    {attribute}{sub and '.'}{sub} = {item}\n" for sub, item in pairs)
        text += "\n"
    return text


def session(contact="pbs"):
    return drmaa2.create_job_session(contact=contact)


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()


def attribute(job_id, name):
    return run("qstat", "-x", "-f", "-w", job_id).partition(f" {name} = ")[2].partition("\n")[0]


def end(job):
    job.wait_terminated(PATIENCE)
    return outcome(job.get_info())
