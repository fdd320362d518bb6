"""From the answers of bjobs and bhist to reports."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from drmaa2py.backend import (
    DrmCommunicationException,
    Handle,
    JobState,
    Report,
    Result,
    find_tag,
    parse_count,
    parse_rows,
    parse_size,
)
from drmaa2py_backends.lsf import endings, events
from drmaa2py_backends.lsf.errors import is_outage
from drmaa2py_backends.lsf.ids import parse_id
from drmaa2py_backends.lsf.tables import Row, read_records
from drmaa2py_backends.lsf.times import parse_duration, parse_future, parse_minutes, parse_past

_FIELDS = (
    "jobid jobindex stat user queue job_name job_description exit_code exit_reason pend_reason from_host "
    "exec_host slots submit_time start_time estimated_start_time finish_time run_time runtimelimit cpu_used "
    "max_mem error_file"
)
_NOT_FOUND = re.compile(r"Job <(\d+)[^>]*> is not found")
_NO_JOBS = re.compile(r"No (?:\w+ )?job found|No such queue|Unknown user")
_REJECTED = re.compile(r"valid field name|(?:illegal|invalid) option|Illegal job ID|^Usage", re.MULTILINE)


def fields(*, simulated: bool) -> str:
    """For `bjobs -o`. Only a site that runs the estimator is sure to have a fix pack that knows its field."""
    return f"{_FIELDS} estimated_sim_start_time" if simulated else _FIELDS


def parse_row(row: Row, now: datetime) -> Report | None:
    """One row of IBM's `bjobs -o`."""
    if "ERROR" in row:
        return None
    if not (target := parse_id(row["JOBID"])):
        raise ValueError("it has no id")
    index = target.indices[0] if target.indices else parse_count(row.get("JOBINDEX"))
    report = Report(
        job_id=target.handle.job_id,
        indices=[range(index, index + 1)] if index else (),
        state=endings.STATES.get(row["STAT"]),
        sub_state=row["STAT"],
        name=row.get("JOB_NAME", "").removesuffix(f"[{index}]") or None,
        tag=find_tag(row.get("JOB_DESCRIPTION")) or find_tag(row.get("ERROR_FILE")),
        owner=row.get("USER"),
        queue=row.get("QUEUE"),
        submission_machine=row.get("FROM_HOST"),
        machines=events.count_machines(row.get("EXEC_HOST", "").split(":")),
        slots=parse_count(row.get("SLOTS")),
        submitted=parse_past(row.get("SUBMIT_TIME"), now),
        started=parse_past(row.get("START_TIME"), now),
        time_limit=parse_minutes(row.get("RUNTIMELIMIT")),
        wallclock_time=parse_duration(row.get("RUN_TIME")),
        cpu_time=parse_duration(row.get("CPU_USED")),
        max_memory=parse_size(row.get("MAX_MEM")),
    )
    if report.state in endings.ENDED:  # until then FINISH_TIME is an estimate
        report.finished = parse_past(row.get("FINISH_TIME"), now)
        report.exit_status = parse_count(row.get("EXIT_CODE"))
        endings.conclude(report, why := row.get("EXIT_REASON"), now)
        report.unconfirmed = "TERM_" not in (why or "") and endings.may_be_a_kill(report)
    else:
        endings.note_pending(report, row.get("PEND_REASON", "").rstrip(";") or None)
    if report.state is JobState.QUEUED:
        simulated = parse_future(row.get("ESTIMATED_SIM_START_TIME"), now)
        report.expected_start = simulated or parse_future(row.get("ESTIMATED_START_TIME"), now)
    return report


def rejects_fields(result: Result) -> bool:
    """Whether bjobs lacks `-json` or one of the fields, as older fix packs do."""
    return read_records(result.stdout) is None and bool(_REJECTED.search(f"{result.stderr}\n{result.stdout}"))


def parse_json(result: Result, ids: Sequence[str], now: datetime) -> list[Report]:
    """The answer of `bjobs -json` about these ids, or about a filter if there are none."""
    records = read_records(result.stdout)
    if records is None:
        return _checked(result, [], ids, whole=not result.stdout.strip() or _says_none(result))
    reports = parse_rows(records, lambda row: parse_row(row, now))
    # For no jobs volclava 2.2 prints the same empty list as in an outage, but nothing on standard error.
    empty = not records and not result.stderr.strip()
    return _checked(result, reports, ids, whole=True, empty=empty)


def parse_long(result: Result, ids: Sequence[str], now: datetime) -> list[Report]:
    """The same for `bjobs -UF`, `bjobs -l` and `bhist -l`."""
    return _checked(result, events.parse_long(result.stdout, now), ids, whole=events.is_whole(result.stdout))


def _says_none(result: Result) -> bool:
    said = f"{result.stderr}\n{result.stdout}"
    return bool(_NO_JOBS.search(said) or _NOT_FOUND.search(said))


def _checked(
    result: Result, reports: list[Report], ids: Sequence[str], *, whole: bool, empty: bool = False
) -> list[Report]:
    """The exit status says little, so each id must be reported or be said not to exist."""
    if ids:
        unknown = _NOT_FOUND.findall(f"{result.stderr}\n{result.stdout}")
        answered = set(ids) <= {*unknown, *(report.job_id for report in reports)}
    else:
        answered = result.status == 0 if reports else empty or _says_none(result)
    if not whole or not answered or result.status < 0 or (result.status and is_outage(result.stderr)):
        raise result.error((), DrmCommunicationException)
    return reports


def informative(reports: Iterable[Report], handles: Iterable[Handle]) -> list[Report]:
    """Without the ends that say nothing. Such a job counts as absent, so its exit record decides."""
    job_ids = {handle.job_id for handle in handles if handle.tag}
    return [report for report in reports if not (report.job_id in job_ids and endings.is_empty_exit(report))]
