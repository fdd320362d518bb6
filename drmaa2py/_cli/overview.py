"""What a report says: jobs folded into groups, and failures sorted by cause."""

import os
import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar

from drmaa2py import Drmaa2Exception, Job, JobInfo, JobState, tools
from drmaa2py import TerminationReason as Reason
from drmaa2py._cli import formatting, periods, resources
from drmaa2py._cli.field_names import in_options
from drmaa2py._cli.parser import Arguments
from drmaa2py.tools import JobRow

K = TypeVar("K")

_MOST_NAMES = 5
"""An array whose tasks have more names than this is one group, whatever they are called."""
_MOST_IDS = 4
_READING_SECONDS = 3


class Scope(NamedTuple):
    """Which jobs a report is on."""

    contact: str | None
    sessions: Sequence[str]
    """Empty for all."""
    since: datetime | None

    def __str__(self) -> str:
        return f"Since {formatting.local_time(self.since)}" if self.since else "In all"


class Group(NamedTuple):
    """Jobs of one session that do the same kind of work."""

    session: str
    name: str
    rows: list[JobRow]
    """The last attempt of each."""
    earlier: list[JobRow]
    counts: Counter[str]
    """Of `rows`, by `formatting.stage`."""
    uses: list[resources.Use]

    @property
    def ids(self) -> str:
        first, *others = dict.fromkeys(row.array_id or str(row.info.job_id) for row in self.rows)
        return f"{first} +{len(others):,}" if others else first

    @property
    def advice(self) -> str:
        return " ".join(use.advice for use in self.uses if use.advice)


class Detail(NamedTuple):
    """Jobs of which the same is to be said."""

    rows: list[JobRow]
    text: str

    @property
    def who(self) -> str:
        return formatting.some([label(row) for row in self.rows], 2)


class Cause(NamedTuple):
    heading: str
    details: list[Detail]
    """The most frequent first."""
    commands: list[str]


class Overview:
    def __init__(self, scope: Scope, rows: Sequence[JobRow]) -> None:
        rows = sorted(rows, key=lambda row: formatting.natural_order(row.info.job_id))
        self.scope, self.rows = scope, [row for row in rows if not row.job.is_replaced]
        self.groups = _groups(rows)
        self.groups.sort(
            key=lambda group: (not group.counts["failed"], group.counts["done"] == len(group.rows))
        )
        self.counts = sum((group.counts for group in self.groups), Counter[str]())
        self.error_lines = ErrorLines(_READING_SECONDS)
        self.failures = self._failures()
        queued = [row for row in self.rows if formatting.stage(row.info.job_state) == "queued"]
        self.waiting = _waiting(_grouped(queued, lambda row: row.info.job_state is JobState.REQUEUED))

    @property
    def headline(self) -> str:
        jobs, sessions = len(self.rows), len({group.session for group in self.groups})
        return f"{self.scope}, {formatting.counted(jobs, 'job')} in {formatting.counted(sessions, 'session')}"

    def _failures(self) -> list[Cause]:
        failed = (row for row in self.rows if formatting.stage(row.info.job_state) == "failed")
        by_reason = _grouped(failed, lambda row: row.info.termination_reason)
        return [
            Cause(
                f"{len(rows):,} {words.heading}",
                self._details(reason, rows),
                _commands(self.scope, reason, rows),
            )
            for reason, words in formatting.REASONS.items()
            if (rows := by_reason.get(reason))
        ]

    def _details(self, reason: Reason, rows: list[JobRow]) -> list[Detail]:
        """Lines that differ only in their numbers count as the same."""
        texts = {
            row.job: _explanation(reason, row, self.error_lines.of(row, surely=row is rows[0]))
            for row in rows
        }
        alike = _grouped(rows, lambda row: (texts[row.job][0], _without_numbers(texts[row.job][1])))
        return _by_frequency(
            Detail(same, ": ".join(filter(None, texts[same[0].job]))) for same in alike.values()
        )


class ErrorLines:
    """Over SSH each takes round trips, so only a few more are read once the time is up."""

    def __init__(self, seconds: float) -> None:
        self._deadline, self._known = time.monotonic() + seconds, dict[Job, str]()

    def of(self, row: JobRow, *, surely: bool = False) -> str:
        if formatting.stage(row.info.job_state) != "failed" or not row.info.dispatch_time:
            return ""
        if row.job not in self._known and (surely or time.monotonic() < self._deadline):
            try:
                self._known[row.job] = tools.last_error_line(row.job)
            except (Drmaa2Exception, OSError) as error:
                self._known[row.job] = f"({error})"
        return self._known.get(row.job, "(its errors were not read)")


def label(row: JobRow) -> str:
    return f"{row.info.job_id} ({row.job.key or row.info.job_name})"


def _grouped(rows: Iterable[JobRow], key: Callable[[JobRow], K]) -> dict[K, list[JobRow]]:
    groups: dict[K, list[JobRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _groups(rows: Sequence[JobRow]) -> list[Group]:
    """By name, in which numbers make no difference. So a task that was submitted again rejoins its array."""
    stems = {name: _without_numbers(name or "") for name in {row.info.job_name for row in rows}}
    folded: dict[tuple[str | None, str], str] = {}
    for (session, array), tasks in _grouped(rows, lambda row: (row.job.session_name, row.array_id)).items():
        if array and len(names := {stems[row.info.job_name] for row in tasks}) > _MOST_NAMES:
            start = os.path.commonprefix([*names])  # noqa: RUF071
            folded |= {(session, name): f"{start.rstrip('*')}*" for name in names}

    def place(row: JobRow) -> tuple[str, str]:
        session, stem = str(row.job.session_name), stems[row.info.job_name]
        return session, folded.get((session, stem), stem)

    groups = (_group(session, stem, members) for (session, stem), members in _grouped(rows, place).items())
    return [group for group in groups if group.rows]


def _group(session: str, stem: str, members: list[JobRow]) -> Group:
    by_replaced = _grouped(members, lambda row: row.job.is_replaced)
    rows, earlier = by_replaced.get(False, []), by_replaced.get(True, [])
    for row in members:
        if (row.info.attempt or 1) > 1:
            earlier += _earlier_attempts(row)
    name, *others = {str(row.info.job_name) for row in members}
    counts = Counter(formatting.stage(row.info.job_state) for row in rows)
    return Group(session, stem if others else name, rows, earlier, counts, resources.uses(rows, earlier))


def _earlier_attempts(row: JobRow) -> list[JobRow]:
    try:
        attempts = row.job.get_attempts()[:-1]
    except Drmaa2Exception:  # the last attempt is still worth showing
        return []
    return [JobRow(row.job, info, row.array_id) for info in attempts]


def _explanation(reason: Reason, row: JobRow, error_line: str) -> tuple[str, str]:
    """What the heading leaves unsaid of how it ended, and the last words on it."""
    facts = {
        Reason.MEMORY_LIMIT: row.info.granted_memory and f"at {formatting.size(row.info.granted_memory)}",
        Reason.TIME_LIMIT: row.info.granted_time and f"at {formatting.duration(row.info.granted_time)}",
        Reason.EXITED: formatting.cause(row.info),
        Reason.SIGNALED: row.info.terminating_signal,
    }
    return str(facts.get(reason) or ""), error_line or in_options(row.info.annotation or "", Arguments())


def _commands(scope: Scope, reason: Reason, rows: list[JobRow]) -> list[str]:
    """A command that takes these failures and no others."""
    if reason in (Reason.CANCELLED, Reason.DEPENDENCY):
        return []
    sessions = list(dict.fromkeys(str(row.job.session_name) for row in rows))
    if len(sessions) == 1 and len(rows) <= _MOST_IDS:
        which = [*(str(row.info.job_id) for row in rows), *_options("--session", sessions)]
    else:
        which = _options("--session", sessions if len(sessions) <= 2 else scope.sessions)
        which = which or _options("--contact", [scope.contact] if scope.contact else [])
        which += _options("--since", [periods.as_option(scope.since)] if scope.since else [])
        which += ["--reason", formatting.REASONS[reason].option]
    return [_command("resubmit", *which, *resources.doubling(reason, rows))]


def _waiting(by_having_run: dict[bool, list[JobRow]]) -> list[Cause]:
    """A wait starts the retries that the scheduler cannot start by itself."""
    causes = []
    for has_run, rows in sorted(by_having_run.items(), reverse=True):
        alike = _grouped(rows, lambda row: (row.info.job_state, _without_numbers(row.info.annotation or "")))
        details = _by_frequency(Detail(same, _why_waiting(same[0].info)) for same in alike.values())
        sessions = dict.fromkeys(str(row.job.session_name) for row in rows if _needs_caller(row.info))
        commands = [_command("wait", "--all", *_options("--session", [name])) for name in sessions]
        causes.append(
            Cause(f"{len(rows):,} waiting to {'run again' if has_run else 'start'}", details, commands)
        )
    return causes


def _needs_caller(info: JobInfo) -> bool:
    """The scheduler has no word for it, since it is no longer in the queue."""
    return info.job_sub_state is None and (info.annotation or "").startswith("it waits to be ")


def _why_waiting(info: JobInfo) -> str:
    is_held = info.job_state in (JobState.QUEUED_HELD, JobState.REQUEUED_HELD)
    return ", ".join(filter(None, ("held" * is_held, formatting.wait_reason(info))))


def _without_numbers(text: str) -> str:
    return re.sub(r"[0-9]+", "*", text)


def _by_frequency(details: Iterable[Detail]) -> list[Detail]:
    return sorted(details, key=lambda detail: -len(detail.rows))


def _options(flag: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in ([f"{flag}={value}"] if value[:1] == "-" else [flag, value])]


def _command(*words: str) -> str:
    return shlex.join(["drmaa2py", *words])
