"""A task's record in the job folder, which the job script writes and the library judges it by.

The supervisor reads it so that dependants and retries follow the outcome that the library reports.
"""

import contextlib
import os
import re
import stat

from . import exit_records
from .job import Job, Run
from .protocol import Record

TASKS_PER_FOLDER = 500
_START = re.compile(r"^start \d.*\n", re.MULTILINE)
_EXIT = re.compile(r"^exit (\d+) \S+ (\S+) \d.*\n", re.MULTILINE)


class Attempt:
    """From the lines that follow a `start`."""

    def __init__(self, text: str) -> None:
        ended, failed = _EXIT.search(text), re.search(r"^fail (\w+).*\n", text, re.MULTILINE)
        self.status = int(ended[1]) if ended else None
        self.failure: str | None = failed[1] if failed else None
        """Why the script did not start the command, or ended it."""
        self.was_told_to_end = ended[2] != "-" if ended else "\n# caught " in f"\n{text}"
        self.was_killed = "\nsignaled\n" in f"\n{text}"
        self.is_requeued = "\n# requeued\n" in f"\n{text}"

    @property
    def has_failed(self) -> bool:
        return bool(self.failure or self.status or self.was_told_to_end)


def path_of(job: Job, position: int) -> str:
    """An array's notes lie beside the record of its first task; see docs/stored-format/local.md."""
    stem: str = job.spec["notes"].removesuffix(".notes")
    folder, first = os.path.split(stem)
    if job.indices and first.isdecimal():
        number = int(first) + position
        stem = f"{os.path.dirname(folder)}/{number // TASKS_PER_FOLDER}/{number}"
    return f"{stem}.rec"


def attempt(job: Job, position: int, number: int) -> Attempt | None:
    """None if it has not started, or is no run of the job script."""
    if "direct" in job.spec or "inside" in job.spec:
        return None
    parts = _START.split(exit_records.read(path_of(job, position)).decode(errors="replace"))
    return Attempt(parts[-1]) if len(parts) > number else None


def attempt_of(run: Run) -> Attempt | None:
    return attempt(run.job, run.position, run.attempt)


def note_sizes(direct: Record | None, word: str) -> None:
    """How much a plain job's streams hold, if the library asks for that."""
    if direct and (path := direct.get("sizes")):
        sizes = (_size(direct[stream], with_ending=word == "streams") for stream in ("stdout", "stderr"))
        with contextlib.suppress(OSError):
            exit_records.append_text(path, f"# {word} {' '.join(sizes)}\n")


def _size(path: str, *, with_ending: bool) -> str:
    """The last bytes of earlier text let a reader notice if the command empties the file."""
    try:
        if not stat.S_ISREG((found := os.stat(path)).st_mode):
            return "-"
        if not (with_ending and found.st_size):
            return str(found.st_size)
        with open(path, "rb") as file:
            start = file.seek(max(found.st_size - 32, 0))
            return f"{found.st_size}:{file.read(found.st_size - start).hex()}"
    except OSError:
        return "-"
