"""The journal's entries. Only this module and `ended_jobs.py` know their stored words.

See docs/stored-format/journal.md.
"""

import json
import logging
import time
from collections.abc import Iterable, Sequence
from typing import Any

from drmaa2py._jobs.events import CancelRequested, Event, Finished, HoldRequested, LetGo, Reaped, UsageRead
from drmaa2py._jobs.ids import default_name, reduced_name
from drmaa2py._jobs.rows import (
    INTENT_DEFAULTS,
    Identity,
    Intent,
    JobEntry,
    Submission,
    numbers_by_submission,
    tag_of_run,
)
from drmaa2py._jobs.status import Cancel
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.struct import to_json
from drmaa2py._store.job_folder import run_notes_path
from drmaa2py._store.journal import Entry, encode
from drmaa2py.backend import Handle, runs, without

log = logging.getLogger("drmaa2py")

_INTENT_KEYS = {name: name for name in INTENT_DEFAULTS} | {
    "native_size": "part_size",
    "hold_until_complete": "staged",
    "wait_for_room": "fed",
    "has_record": "scripted",
}
_FLAGS = {"released": "released", "left": "abandoned", "pinned": "keeps_records"}
# Long enough for every process that has the session open to learn that a submission is gone.
_KEEP_REMOVALS_SECONDS = 7 * 86400
_LONGEST_NOTICE = 1000
_OUTCOME = ("job_state", "termination_reason", "exit_status", "terminating_signal")
_DONE: dict[str, Any] = {"job_state": "DONE", "termination_reason": "EXITED", "exit_status": 0}


# Writing.


def _entry(kind: str, submission: Submission, **details: object) -> Entry:
    return {"op": kind, "token": submission.intent.token, **details}


def intent(submission: Submission) -> Entry:
    values = INTENT_DEFAULTS | vars(submission.intent)
    given = {_INTENT_KEYS[name]: value for name, value in values.items() if value != INTENT_DEFAULTS[name]}
    return {"op": "intent", **given}


def needs_new_format(submission: Submission) -> bool:
    intent = submission.intent
    is_special = intent.index_list or intent.packed_in or intent.withheld or intent.first_number != 1
    return bool(is_special or intent.transfers or submission.template().retry)


def accepted(
    submission: Submission, first: int, count: int, handle: Handle, between: tuple[float, float] | None = None
) -> Entry:
    return _entry("placed", submission, first=first, count=count, **_native_job(submission, handle, between))


def further_run(
    job: JobEntry,
    number: int,
    handle: Handle,
    between: tuple[float, float] | None,
    *,
    awaits_prerequisites: bool,
) -> Entry:
    native_job = _native_job(job.submission, handle, between)
    return _entry("run", job.submission, n=job.n, run=number, waits=awaits_prerequisites, **native_job)


def _native_job(submission: Submission, handle: Handle, between: tuple[float, float] | None) -> Entry:
    details = {
        "cluster": handle.cluster,
        "name": reduced_name(default_name(submission.template())),
        "notice": handle.notice.strip()[:_LONGEST_NOTICE],
        "accepted": between and [round(instant, 3) for instant in between],
    }
    return {"id": handle.job_id} | {key: value for key, value in details.items() if value}


def seen(submission: Submission, first: int, submitted: float) -> Entry:
    """The scheduler's own submission time of a native job that has lost its tag."""
    return _entry("seen", submission, first=first, submitted=submitted)


def ruled_out(submission: Submission, first: int, info: dict[str, Any]) -> Entry:
    """All its tasks from the `first` on have FAILED, without the scheduler hearing of them."""
    count, token = submission.intent.count - first, submission.intent.token
    return _entry("placed", submission, first=first, count=count, id=token, doomed=info)


def uploaded(submission: Submission, versions: list[str]) -> Entry:
    return _entry("uploaded", submission, versions=versions)


def replaced(jobs: Iterable[JobEntry]) -> list[Entry]:
    return _ranges("replaced", jobs)


def ended_outside(submission: Submission, ends: dict[str, tuple[int, int]]) -> Entry:
    return _entry("outside", submission, ends=ends)


def trying(submission: Submission, count: int) -> Entry:
    return _entry("trying", submission, count=count)


def released(submission: Submission) -> Entry:
    return _entry("released", submission)


def abandoned(submission: Submission) -> Entry:
    return _entry("left", submission)


def keeps_records(submission: Submission) -> Entry:
    return _entry("pinned", submission)


def removed(submission: Submission, *, rolled_back: bool) -> Entry:
    return _entry("gone", submission, at=time.time(), abandoned=rolled_back)


def with_outcomes(removal: Entry, submission: Submission) -> Entry:
    """For a process that waits for its jobs, and reads the journal only after their entries have been dropped."""
    failed: dict[str, list[int]] = {}
    for job in (job for job in submission.jobs() if job.status.state is not JobState.DONE):
        info = job.status.parsed_summary()["info"] | {"job_state": job.status.state}
        failed.setdefault(to_json({name: info[name] for name in _OUTCOME if name in info}), []).append(job.n)
    return removal | {"failed": [[json.loads(info), _spans(numbers)] for info, numbers in failed.items()]}


def finished(job: JobEntry, event: Finished) -> str:
    """The line itself, which is the summary with some more keys in front."""
    token, state = job.submission.intent.token, event.state.name
    return f'{{"op":"ended","token":"{token}","n":{job.n},"state":"{state}",{event.summary[1:]}'


def of_event(jobs: Sequence[JobEntry], event: Event) -> list[Entry]:
    match event:
        case CancelRequested(Cancel(at, reason, annotation)):
            return _ranges("cancel", jobs, at=at, reason=reason and reason.name, annotation=annotation)
        case HoldRequested(at, held):
            return _ranges("hold", jobs, at=at, held=held)
        case LetGo():
            return _ranges("let_go", jobs)
        case Reaped(state):
            return _ranges("reaped", jobs, state=state.name)
        case UsageRead(usage):
            return [_entry("usage", job.submission, n=job.n, info=usage) for job in jobs]
    raise TypeError(f"the journal has no entry for {event!r}")


def _ranges(kind: str, jobs: Iterable[JobEntry], **details: object) -> list[Entry]:
    numbers = numbers_by_submission(jobs)
    return [_entry(kind, each, tasks=_spans(numbers[each]), **details) for each in numbers]


def _spans(numbers: Iterable[int]) -> list[list[int]]:
    return [[run.start, run.stop] for run in runs(numbers)]


def is_removal(entry: Entry) -> bool:
    return bool(entry["op"] == "gone")


def is_needed(table: JobTable, entry: Entry, horizon: float) -> bool:
    """Whether a merge of the journal's files must keep it; see `Journal.compact`."""
    if is_removal(entry):
        return not isinstance(at := entry.get("at"), float) or at > horizon - _KEEP_REMOVALS_SECONDS
    return entry["token"] not in table.removed


# Reading.


class Reader:
    """Applies entries to a table. They may come in any order, and any number of times."""

    def __init__(self) -> None:
        self._early: dict[str, list[tuple[Entry, str]]] = {}
        """By token, the entries that came before the submission or the native job that they are about."""
        self.needless = 0
        """Roughly how many of the journal's lines have become so."""

    def apply(
        self, table: JobTable, entries: Iterable[tuple[Entry, str]], *, with_early: bool = False
    ) -> bool:
        """Each comes with its line. Returns whether they added any jobs.

        `with_early` is for when jobs get into the table in another way too, since entries may have waited for them.
        """
        added = set()
        for entry, line in entries:
            self._apply_safely(table, entry, line)
            if entry["op"] == "placed" or (
                entry["op"] == "intent" and (entry["token"] in self._early or "packed_in" in entry)
            ):
                added.add(entry["token"])
        if not self._early:
            return bool(added)
        packed = (each.intent.packs for token in added if (each := table.submissions.get(token)))
        for token in [*added, *filter(None, packed), *(self._early if with_early else ())]:
            for entry, line in sorted(self._early.pop(token, ()), key=lambda each: each[0]["op"] != "placed"):
                self._apply_safely(table, entry, line)
        return bool(added)

    def _apply_safely(self, table: JobTable, entry: Entry, line: str) -> None:
        try:
            with table.lock:
                self._apply(table, entry, line)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.warning("skipped a damaged line of the journal: %r", error)

    def _apply(self, table: JobTable, entry: Entry, line: str) -> None:
        kind, token = entry["op"], entry["token"]
        submission = table.submissions.get(token)
        if token in table.removed:
            return
        if kind == "gone":
            self._early.pop(token, None)
            self.needless += 1 + submission.accepted // 4 if submission else 0
            if submission and submission.unfinished and "failed" in entry:
                _finish_as_reaped(submission, entry["failed"])
            table.remove_submission(token, rolled_back=entry["abandoned"])
        elif kind == "intent":
            table.add_submission(submission or Submission(table, intent_in(entry)))
        elif not (submission and _update(submission, entry, line)):
            self._early.setdefault(token, []).append((entry, line))


def intent_in(entry: Entry) -> Intent:
    return Intent(**{name: entry[key] for name, key in _INTENT_KEYS.items() if key in entry})


def _finish_as_reaped(submission: Submission, failed: Sequence[Any]) -> None:
    for info, spans in [*failed, (_DONE, [(0, submission.intent.count)])]:
        jobs = [job for span in spans for n in range(*span) if (job := submission.job(n))]
        event = Finished(JobState[info["job_state"]], encode({"info": without(info, ["job_state"])}))
        submission.table.apply([([job for job in jobs if not job.status.finished], event)])


def _update(submission: Submission, entry: Entry, line: str) -> bool:
    """False if it is about jobs that have not been added yet. A later release's kind is ignored."""
    kind, table = entry["op"], submission.table
    if event := _event(entry, line):
        numbers = [entry["n"]] if "n" in entry else [n for span in entry["tasks"] for n in range(*span)]
        jobs = [job for n in numbers if (job := submission.job(n))]
        table.apply([(jobs, event)])
        return len(jobs) == len(numbers)
    if kind == "placed":
        _add_native_job(submission, entry)
    elif kind == "run":
        if (job := submission.job(entry["n"])) is None:
            return False
        _add_run(job, entry)
    elif kind == "seen":
        if (job := submission.job(entry["first"])) is None:
            return False
        shown, native = float(entry["submitted"]), job.native.original or job.native
        table.identify(native, native.identity._replace(accepted=(shown, shown), timed_by_scheduler=True))
    else:
        _note_progress(submission, entry)
    return True


def _note_progress(submission: Submission, entry: Entry) -> None:
    kind, table = entry["op"], submission.table
    if kind == "uploaded":
        table.uploads.update(dict.fromkeys(entry["versions"], submission.intent.token))
    elif kind == "replaced":
        table.mark(submission, replaced=submission.replaced.union(*(range(*span) for span in entry["tasks"])))
    elif kind == "outside":
        table.mark(submission, ended_outside={**submission.ended_outside, **entry["ends"]})
    elif kind == "trying":
        table.mark(submission, tried_size=entry["count"])
    elif kind in _FLAGS:
        table.mark(submission, **{_FLAGS[kind]: True})


def _event(entry: Entry, line: str) -> Event | None:
    match entry["op"]:
        case "ended":
            if not isinstance(entry["info"], dict):
                raise TypeError("its info is no object")
            return Finished(JobState[entry["state"]], line)
        case "usage":
            return UsageRead(dict(entry["info"]))
        case "cancel":
            reason = TerminationReason[entry["reason"]] if entry["reason"] else None
            return CancelRequested(Cancel(float(entry["at"]), reason, entry.get("annotation")))
        case "hold":
            return HoldRequested(float(entry["at"]), bool(entry["held"]))
        case "let_go":
            return LetGo()
        case "reaped":
            return Reaped(JobState[entry["state"]])
    return None


def _add_native_job(submission: Submission, entry: Entry) -> None:
    first, count, table = entry["first"], entry["count"], submission.table
    if submission.job(first):
        return
    if not 0 <= first < first + count <= submission.intent.count:
        raise ValueError("a native job lies outside its submission")
    native = table.add_native_job(submission, first, handle_in(entry, submission), real="doomed" not in entry)
    table.identify(native, identity_in(entry))
    if not native.real:
        summary = encode({"info": dict(entry["doomed"])})
        table.apply([(native.jobs, Finished(JobState.FAILED, summary))])


def handle_in(entry: Entry, submission: Submission) -> Handle:
    first, count = entry["first"], entry["count"]
    return Handle(
        entry["id"],
        entry.get("cluster", ""),
        submission.native_indices(count),
        submission.tag(first, count),
        submission.submitted,
        f"{submission.task_path(first)}.notes",
        entry.get("name"),
        entry.get("notice", ""),
    )


def _add_run(job: JobEntry, entry: Entry) -> None:
    submission, number = job.submission, entry["run"]
    handle = Handle(
        entry["id"],
        entry.get("cluster") or job.native.handle.cluster,
        tag=tag_of_run(submission.intent.token, job.n, number),
        submitted=submission.submitted,
        notes=run_notes_path(job, number),
        name=entry.get("name"),
        notice=entry.get("notice", ""),
    )
    job.table.add_run(job, number, handle, identity_in(entry), awaited_prerequisites=entry["waits"])


def identity_in(entry: Entry) -> Identity:
    earliest, latest = map(float, entry.get("accepted", (0, 0)))
    return Identity((earliest, latest) if latest else None)
