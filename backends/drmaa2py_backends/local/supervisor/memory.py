"""Finding the runs that use more memory than they have. Only a job whose `retry` covers that is held to it."""

import re
import sys
from collections.abc import Iterable

from . import exit_records, processes
from .job import Run


def over_their_limit(runs: Iterable[Run]) -> list[Run]:
    watched = [run for run in runs if _is_watched(run)] if sys.platform == "linux" else []
    members = processes.members(watched) if watched else {}
    return [run for run, pids in members.items() if _uses_more(pids, run.spec["memory"])]


def _is_watched(run: Run) -> bool:
    reasons = run.spec["retry"]["on"] if "retry" in run.spec else ()
    return "MEMORY_LIMIT" in reasons and "memory" in run.spec and not run.termination


def _uses_more(pids: set[int], kib: int) -> bool:
    """Mapped files do not count. The second figure counts a forked page once, but takes long to work out."""
    if _sum(pids, "status", b"RssAnon") <= kib:
        return False
    return all(_sum(pids, "smaps_rollup", b"Pss_Anon") > kib for _ in range(2))  # A fork can spoil one sum.


def _sum(pids: set[int], file: str, field: bytes) -> int:
    texts = (exit_records.read(f"/proc/{pid}/{file}") for pid in pids)
    return sum(int(match[1]) for text in texts if (match := re.search(field + rb":\s*(\d+) kB", text)))
