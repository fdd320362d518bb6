"""Asking bjobs, in IBM's JSON or else in the long form."""

import re
from collections.abc import Sequence
from datetime import datetime

import drmaa2py.backend as b
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.client import (
    IDS,
    LsfClient,
    Row,
    is_on,
    parse_duration,
    parse_future,
    parse_minutes,
    parse_past,
    read_records,
    utc_now,
)

_IDS_PER_QUERY = 10_000

_FIELDS = (
    "jobid jobindex stat user queue job_name job_description exit_code exit_reason pend_reason from_host "
    "exec_host slots submit_time start_time estimated_start_time finish_time run_time runtimelimit cpu_used "
    "max_mem memlimit error_file exec_home"
)
_REJECTED = r"(?m)valid field name|(?:illegal|invalid) option|Illegal job ID|^Usage"


def query(client: LsfClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    """With no handles, all the user's jobs."""
    job_ids = IDS.spell(b.Target(handle) for handle in handles)
    answers = [listing(client, job_ids=batch) for batch in list(b.batches(job_ids, _IDS_PER_QUERY)) or [()]]
    return accounting.informative((report for answer in answers for report in answer), handles)


def other_held(client: LsfClient, handles: Sequence[b.Handle]) -> list[b.Report]:
    """The user's held jobs that have a tag, but for these."""
    asked = {handle.job_id for handle in handles}
    held = (report for report in listing(client, which="-p") if report.state is b.JobState.QUEUED_HELD)
    return [report for report in held if report.tag and report.job_id not in asked]


def listing(
    client: LsfClient, *filters: str, job_ids: Sequence[str] = (), which: str = "-a"
) -> list[b.Report]:
    if client.may_have_json and client.dialect.has_fix_pack(2):
        # Only a site that runs the estimator is sure to have a fix pack that knows its field.
        fields = _FIELDS + " estimated_sim_start_time" * is_on(client.settings, "LSB_ENABLE_ESTIMATION")
        result = client.ask(["bjobs", which, "-json", "-o", fields, *filters, *job_ids])
        if not _rejects_fields(result):
            return read_json(result, job_ids, utc_now())
        client.may_have_json = False
    form = "-UF" if client.dialect.has_descriptions else "-l"
    return accounting.read_long(client.ask(["bjobs", which, form, *filters, *job_ids]), job_ids, utc_now())


def _rejects_fields(result: b.Result) -> bool:
    """Whether bjobs lacks `-json` or one of the fields, as older fix packs do."""
    return read_records(result.stdout) is None and bool(
        re.search(_REJECTED, f"{result.stderr}\n{result.stdout}")
    )


def read_json(result: b.Result, ids: Sequence[str], now: datetime) -> list[b.Report]:
    """The answer of `bjobs -json` about these ids, or about a filter if there are none."""
    records = read_records(result.stdout)
    if records is None:
        return accounting.checked(
            result, [], ids, whole=not result.stdout.strip() or accounting.says_none(result)
        )
    reports = b.parse_rows(records, lambda row: parse_row(row, now))
    # For no jobs volclava 2.2 prints the same empty list as in an outage, but nothing on standard error.
    empty = not records and not result.stderr.strip()
    return accounting.checked(result, reports, ids, whole=True, empty=empty)


def parse_row(row: Row, now: datetime) -> b.Report | None:
    """One row of IBM's `bjobs -o`."""
    if "ERROR" in row:
        return None
    if not (target := IDS.parse(row["JOBID"])):
        raise ValueError("it has no id")
    index = target.indices[0] if target.indices else b.parse_count(row.get("JOBINDEX"))
    report = accounting.LsfReport(
        job_id=target.handle.job_id,
        indices=[range(index, index + 1)] if index else (),
        state=accounting.STATES.get(row["STAT"]),
        sub_state=row["STAT"],
        name=row.get("JOB_NAME", "").removesuffix(f"[{index}]") or None,
        tag=b.find_tag(row.get("JOB_DESCRIPTION")) or b.find_tag(row.get("ERROR_FILE")),
        owner=row.get("USER"),
        queue=row.get("QUEUE"),
        submission_machine=row.get("FROM_HOST"),
        machines=accounting.count_machines(row.get("EXEC_HOST", "").split(":")),
        slots=b.parse_count(row.get("SLOTS")),
        submitted=parse_past(row.get("SUBMIT_TIME"), now),
        started=parse_past(row.get("START_TIME"), now),
        time_limit=parse_minutes(row.get("RUNTIMELIMIT")),
        wallclock_time=parse_duration(row.get("RUN_TIME")),
        cpu_time=parse_duration(row.get("CPU_USED")),
        max_memory=b.parse_size(row.get("MAX_MEM")),
    )
    accounting.note_dispatch(report, has_begun="EXEC_HOME" in row, memory_limit=row.get("MEMLIMIT"))
    if report.state in accounting.ENDED:  # until then FINISH_TIME is an estimate
        report.finished = parse_past(row.get("FINISH_TIME"), now)
        report.exit_status = b.parse_count(row.get("EXIT_CODE"))
        accounting.conclude(report, why := row.get("EXIT_REASON"), now)
        report.unconfirmed = "TERM_" not in (why or "") and accounting.may_be_a_kill(report)
    else:
        accounting.note_pending(report, row.get("PEND_REASON", "").rstrip(";") or None)
    if report.state is b.JobState.QUEUED:
        simulated = parse_future(row.get("ESTIMATED_SIM_START_TIME"), now)
        report.expected_start = simulated or parse_future(row.get("ESTIMATED_START_TIME"), now)
    return report
