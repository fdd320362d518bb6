"""Reading what only sacct tells. Outcomes are in test_status.py, for both commands."""

from datetime import timedelta

from drmaa2py.backend import Handle, Target
from tests.backends.transcripts import load, pick

from .support import TableHost, accounted, backend_on, cells, config, read

OUTCOMES, STATES, ARRAYS = (load(__file__, name) for name in ("outcomes", "states", "arrays"))


def test_usage_comes_from_accounting():
    job, step = cells(pick(OUTCOMES, "spins for two seconds", "sacct"))
    (report,) = accounted(job, {**step, "MaxRSS": "1.5M"}, {**step, "JobID": "29.0", "MaxRSS": "900K"})
    assert (report.wallclock_time, report.cpu_time) == (timedelta(seconds=2), timedelta(seconds=1.443))
    assert report.max_memory == 1536


def test_accounting_that_lags_says_nothing():
    assert read(pick(STATES, "Suspended by an administrator", "sacct")) == []
    (stale,) = cells(pick(ARRAYS, "All five tasks were cancelled"))
    assert accounted(stale, {**stale, "JobID": "58_2", "State": "RUNNING"}) == []


def test_no_accounting_means_no_command():
    host = TableHost(config(AccountingStorageType="(null)"))
    assert backend_on(host).history([Target(Handle("1"))]) == []
    assert [argv[0] for argv in host.calls] == ["scontrol"]
