"""The jobs' logs and the efficiency report, in the places where Snakemake's Slurm plugin has them."""

from __future__ import annotations

import contextlib
import csv
import re
import time
import uuid
from pathlib import Path
from typing import Any

import drmaa2py

_LAST_LINES = 40
_COLUMNS = (
    *("JobID", "RuleName", "NCPUS", "Elapsed_sec", "TotalCPU_sec", "MaxRSS_MB", "RequestedMem_MB"),
    *("CPU Efficiency (%)", "Memory Usage (%)"),
)


def log_path(folder: Path, job: Any) -> Path:
    kind, wildcards = ("group", "") if job.is_group() else ("rule", "_".join(map(str, job.wildcards)))
    names = (re.sub(r"[/$\0]|^\.\.$", "_", name)[:100] for name in (f"{kind}_{job.name}", wildcards))
    return folder.joinpath(*names, f"{drmaa2py.JOB_ID}.log")


def explain(job: drmaa2py.Job, info: drmaa2py.JobInfo) -> str:
    from drmaa2py.tools import summarize, tail_bytes

    try:
        end = b"".join(tail_bytes(job, "output", _LAST_LINES)).decode(errors="replace")
    except drmaa2py.Drmaa2Exception as error:
        end = f"({error})"
    lines = end.splitlines()[-_LAST_LINES:]  # a progress bar has many in one
    return f"Job {job.job_id} failed: {summarize(info)}.\n" + "".join(f"        | {line}\n" for line in lines)


def tidy(folder: Path, days: int) -> None:
    """Delete the logs that are older than `days`, if that is above 0, and the folders that are then empty."""
    for top in (*folder.glob("rule_*"), *folder.glob("group_*")):
        for path in (*sorted(top.rglob("*"), reverse=True), top):
            with contextlib.suppress(OSError):
                if path.is_dir():
                    path.rmdir()
                elif path.suffix == ".log" and 0 < days * 86400 < time.time() - path.stat().st_mtime:
                    path.unlink()


def usage(rule: str, info: drmaa2py.JobInfo) -> dict[str, Any]:
    """A row of the report. What the scheduler does not tell stays empty."""
    elapsed, cpu = (
        None if span is None else span.total_seconds() for span in (info.wallclock_time, info.cpu_time)
    )
    used, granted = (kib and round(kib / 1024, 2) for kib in (info.max_memory, info.granted_memory))
    shares = _percent(cpu, max(elapsed or 0, 1) * (info.slots or 1)), _percent(used, granted)
    row = (info.job_id, rule, info.slots, elapsed, cpu, used, granted, *shares)
    return dict(zip(_COLUMNS, row, strict=True))


def _percent(part: float | None, whole: float | None) -> float | None:
    return round(100 * part / whole, 2) if part is not None and whole else None


def write_report(rows: list[dict[str, Any]], folder: Path, threshold: float, logger: Any) -> None:
    for row in rows:
        if (share := row["CPU Efficiency (%)"]) is not None and share < 100 * threshold:
            logger.warning(f"Job {row['JobID']} of {row['RuleName']} used only {share}% of its CPUs.")
    folder.mkdir(parents=True, exist_ok=True)
    with open(path := folder / f"efficiency_report_{uuid.uuid4()}.csv", "w", newline="") as file:
        table = csv.DictWriter(file, _COLUMNS)
        table.writeheader()
        table.writerows(rows)
    logger.info(f"The efficiency report is {path}.")
