"""Reading the record that the job script leaves; `job.sh` writes it."""

import os
import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

from drmaa2py._model.enums import TerminationReason

NO_JOB_FOLDER = 97
"""The script's exit status when it cannot reach the job folder, and so leaves no record."""
NOT_TO_RUN = 98
"""Its exit status when it finds that it must not run, as after a cancel."""

_TIME = r"(\d{1,11}(?:[.,]\d+)?)"
_START = rf"start {_TIME} (\S*)"
_EXIT = rf"exit (\d{{1,3}}) (\S+) (\S+) {_TIME}"
_CPU = r"(\d{1,9})m(\d{1,2}(?:[.,]\d+)?)s (\d{1,9})m(\d{1,2}(?:[.,]\d+)?)s"
_RUN = r"# run (\d{1,9}) "
_GRANTED = r"# granted (\d{1,18}|-) (\d{1,12}|-) (\d{1,18}|-) (\d{1,12}|-) "
_RETRY = r"# retry ([A-Z_]+) (\d{1,18}|-) (\d{1,12}|-)(?: (\d{1,9}))?"


class NextAttempt(NamedTuple):
    """Why an attempt is followed by another, and the KiB on each machine and the seconds that this gets anew."""

    reason: TerminationReason
    memory: int | None
    seconds: int | None

    def line(self, attempt: int) -> str:
        """It names the attempt that failed, since a slow caller's line may land after the whole next one."""
        return f"# retry {self.reason.name} {self.memory or '-'} {self.seconds or '-'} {attempt}\n"


class Record:
    """A job's last attempt."""

    failure: TerminationReason | None = None
    """Why the script did not start the command, or ended it."""
    annotation: str | None = None
    warned: bool = False
    finished: datetime | None = None
    status: int | None = None
    signal: str | None = None
    """What killed the command."""
    caught: str | None = None
    """What the script itself was sent, of the signals with which the scheduler ends jobs."""
    cpu_time: timedelta | None = None
    takes_messages: bool = False
    """The scheduler may have lines for the job's error stream."""
    memory: int | None = None
    seconds: int | None = None
    """What it was given in place of the template's."""
    next: NextAttempt | None = None
    is_last: bool = False
    """A script has found that no attempt may follow."""
    by_watchdog: bool = False
    """The script had the scheduler cancel the job at a limit that it keeps itself."""
    granted: tuple[int | None, int | None] = (None, None)
    most: tuple[int | None, int | None] = (None, None)
    """The KiB and seconds that it had, and the most that the site gives, as the scheduler told the script."""
    moved: tuple[str, ...] = ()
    """Which of "output" and "error" a later attempt has set aside."""

    def __init__(self, earlier: "Record | None", started: datetime, machine: str, run: int) -> None:
        self.earlier, self.started, self.machine = earlier, started, machine
        self.run = run
        """The number of the run that began it; see `runs.py`."""
        self.attempt: int = earlier.attempt + 1 if earlier else 1
        self.first_started: datetime = earlier.first_started if earlier else started
        if earlier:
            self.memory = (earlier.next and earlier.next.memory) or earlier.memory
            self.seconds = (earlier.next and earlier.next.seconds) or earlier.seconds

    def __eq__(self, other: object) -> bool:
        """Earlier attempts do not count."""
        return isinstance(other, Record) and vars(self) | {"earlier": None} == vars(other) | {"earlier": None}


def parse_record(data: bytes | None) -> Record | None:
    """None until there is a whole start line."""
    record, signaled, run = None, False, 1
    for line in os.fsdecode(data or b"").split("\n")[:-1]:
        if match := re.fullmatch(_START, line):
            record, signaled = Record(record, _instant(match[1]), match[2], run), False
        elif match := re.match(_RUN, line):
            run = int(match[1])
        elif record is None:
            continue
        elif match := re.fullmatch(_EXIT, line):
            _take_exit(record, match, signaled=signaled)
        elif line.startswith("cause "):  # what follows is about the rank that failed, not its launcher
            record.annotation, signaled = record.annotation or line[6:], False
        elif not _take_detail(record, line):
            signaled = True
    return record


def _take_exit(record: Record, match: re.Match[str], *, signaled: bool) -> None:
    # Such a line before this one came late, and is of the attempt before.
    record.next, record.is_last = None, False
    record.status, record.finished = int(match[1]), _instant(match[4])
    record.caught = None if match[3] == "-" else f"SIG{match[3]}"
    # `exit 137` and a SIGKILL give the same status, so the signal has a line of its own.
    record.signal = f"SIG{match[2]}" if signaled and match[2] != "-" else None
    if record.caught and record.failure is TerminationReason.START_FAILURE:
        record.failure = record.annotation = record.status = None  # the signal also hit the script's helpers


def _take_detail(record: Record, line: str) -> bool:
    """Whether the line is of a known kind. Any other says that a signal killed the command."""
    if line == "warned":
        record.warned = True
    elif line.startswith("#"):
        _take_note(record, line)
    elif line.startswith("fail "):
        reason, _, text = line[5:].partition(" ")
        if record.failure is None:
            record.failure = TerminationReason.__members__.get(reason, TerminationReason.START_FAILURE)
            record.annotation = text.replace("\x1e", "\n")
    elif match := re.fullmatch(_CPU, line):
        seconds = 60 * (int(match[1]) + int(match[3])) + _number(match[2]) + _number(match[4])
        record.cpu_time = timedelta(seconds=seconds)  # `times` prints the children's last
    else:
        return line.startswith("command ")
    return True


def _take_note(record: Record, line: str) -> None:
    if line.startswith("# messages "):
        record.takes_messages = True
    elif line.startswith("# caught "):
        record.caught = f"SIG{line[9:]}"
    elif line == "# no retry":
        record.is_last, record.next = True, None
    elif line.startswith("# watchdog "):
        record.by_watchdog = True
    elif match := re.match(_GRANTED, line):
        record.granted = _amount(match[1]), _amount(match[2])
        record.most = _amount(match[3]), _amount(match[4])
    elif line.startswith("# moved "):
        record.moved += (line[8:],)
    elif (match := re.fullmatch(_RETRY, line)) and match[1] in TerminationReason.__members__:
        is_late = int(match[4] or record.attempt) != record.attempt
        if not is_late:
            record.next = NextAttempt(TerminationReason[match[1]], _amount(match[2]), _amount(match[3]))


def _amount(text: str) -> int | None:
    return None if text == "-" else int(text)


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # bash follows the locale


def _instant(text: str) -> datetime:
    return datetime.fromtimestamp(_number(text), timezone.utc)
