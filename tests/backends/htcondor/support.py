"""What the HTCondor tests share. The data is what HTCondor 23.9.6 printed, with its folders renamed."""

from drmaa2py.backend import JobTemplate, Request, Site
from drmaa2py_backends.htcondor import HTCondorBackend

from ..transcripts import ReplayHost, load, pick

RECORDS = load(__file__, "pool")
SETTINGS, MACHINE = pick(RECORDS, "settings"), pick(RECORDS, "idle machine")
TAG = f"d2p{'0' * 18}.0.1"


def recorded(truth):
    [record] = [each for each in RECORDS if each.truth == truth]
    return record


def backend(*records, settings=SETTINGS, machines=MACHINE, **options):
    host = ReplayHost(settings, machines, *records)
    return HTCondorBackend(Site(host=host, options=options, state_dir="/nonexistent"))


def request(template=None, **fields):
    known = {
        "script": "#!/bin/sh\ntrue\n",
        "name": "test",
        "tag": TAG,
        "environment": {},
        "notes": "/jobs/notes",
    }
    return Request(template=JobTemplate(**template or {}), **known | fields)
