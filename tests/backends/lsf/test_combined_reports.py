"""What bjobs and bhist say of one end is combined, with the fields that only LSF's reports have."""

from drmaa2py import JobState
from drmaa2py._jobs.reports import combined
from drmaa2py_backends.lsf.accounting import LsfReport


def test_a_field_that_only_accounting_has_set_is_taken():
    listed, accounted = (LsfReport(job_id="1", state=JobState.FAILED) for _ in range(2))
    accounted.exit_status, accounted.is_starting = 3, False
    assert combined(listed, accounted).exit_status == 3
