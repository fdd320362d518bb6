"""What a session's facts add up to, in memory. They may come in any order, and any number of times."""

import bisect
import logging
import threading
from collections.abc import Callable, Iterable

from drmaa2py._forks import ForkSafe
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.info import JobInfo
from drmaa2py._model.struct import known_fields
from drmaa2py._store.jobs import Cancel, Intent, Part, Submission, Task
from drmaa2py._store.journal import Fact, encode
from drmaa2py.backend import Handle

log = logging.getLogger("drmaa2py")


class Tally(ForkSafe):
    """The half of a `Ledger` that does no I/O."""

    def __init__(self, job_folder: str) -> None:
        self.job_folder = job_folder
        self.submissions: dict[str, Submission] = {}
        self.live: dict[str, Submission] = {}
        """Those with tasks that the scheduler has and that have not ended."""
        self.unsettled: dict[str, Submission] = {}
        """Those that have not gone in whole."""
        self.parts: dict[str, list[Part]] = {}
        """By the scheduler's id, which may be reused."""
        self.keyed: dict[str, tuple[Submission, int]] = {}
        self.gone: dict[str, bool] = {}
        """The tokens of reaped submissions (False), and of abandoned ones (True)."""
        self.unfinished = 0
        self.serial = 0
        self.destroyed = False
        self.on_change: Callable[[Task], None] | None = None
        self._early: dict[str, list[tuple[Fact, str]]] = {}
        """By token, the facts that came before the intent or the part that they are about."""
        self._freed = 0
        """Roughly how many of the journal's lines have become needless."""
        super().__init__()

    def _reset(self) -> None:
        self.lock = threading.RLock()
        """Guards what is in memory. It is never held during I/O, so that an event loop can take it."""

    def _new_submission(self, intent: Intent) -> Submission:
        raise NotImplementedError

    # Looking things up.

    def live_tasks(self) -> list[Task]:
        return [task for part in self.live_parts() for task in part.tasks if task.outcome is None]

    def live_parts(self) -> list[Part]:
        with self.lock:
            return [part for live in self.live.values() for part in live.parts.values() if part.unfinished]

    def tasks(self) -> list[Task]:
        """The jobs that users see: not the reaped, nor the parts of what may yet be taken back."""
        with self.lock:
            shown = [each for each in self.submissions.values() if each.complete or each.intent.fed]
            return [task for submission in shown for task in submission.tasks() if not task.reaped]

    # Changes that are not stored.

    def set_state(self, task: Task, state: JobState) -> bool:
        """Whether that changed anything. Nothing changes a final state."""
        with self.lock:
            if task.state is state or task.outcome is not None:
                return False
            task.state = state
            self._tell(task)
            return True

    def add_part(self, submission: Submission, first: int, count: int, handle: Handle) -> Part:
        part = Part(submission, first, handle, unfinished=count)
        part.tasks = [Task(part, n) for n in range(first, first + count)]
        same_id = [*self.parts.get(handle.job_id, ()), part]
        bisect.insort(submission.firsts, first)
        # No call from here on, so that Ctrl-C cannot leave it half added.
        submission.parts[first] = part
        self.parts[handle.job_id] = same_id
        self.live[submission.intent.token] = submission
        submission.placed += count
        submission.unfinished += count
        self.unfinished += count
        return part

    def prune(self) -> None:
        """Drop the ended ones from a ledger of outside jobs. Whoever holds them keeps them."""
        for token in self.submissions.keys() - self.live.keys():
            self._drop(self.submissions.pop(token))

    def _tell(self, task: Task) -> None:
        for listener in task.listeners:
            listener(task)
        if self.on_change and not self.destroyed and not task.reaped:
            self.on_change(task)

    # Taking in facts.

    def _take_in(self, facts: Iterable[tuple[Fact, str]]) -> bool:
        """Apply facts that may be damaged or out of order. Returns whether they placed any part."""
        placed = False
        for fact, line in facts:
            self._apply_safely(fact, line)
            if fact["op"] in ("intent", "placed"):
                placed = placed or fact["op"] == "placed" or fact["token"] in self._early
        if placed:
            self._apply_early(list(self._early))
        return placed

    def _apply_early(self, tokens: list[str]) -> None:
        for token in tokens:
            for fact, line in sorted(
                self._early.pop(token, ()), key=lambda early: early[0]["op"] != "placed"
            ):
                self._apply_safely(fact, line)

    def _apply_safely(self, fact: Fact, line: str) -> None:
        try:
            with self.lock:
                self._apply(fact, line)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            log.warning("skipped a damaged line of the journal: %r", error)

    def _apply(self, fact: Fact, line: str) -> None:
        op, token = fact["op"], fact["token"]
        if token in self.gone:
            return
        if op == "gone":
            self._forget(token, fact["abandoned"])
        elif op == "intent":
            self._add(
                self.submissions.get(token) or self._new_submission(Intent(**known_fields(Intent, fact)))
            )
        elif not (token in self.submissions and self._update(self.submissions[token], fact, line)):
            self._early.setdefault(token, []).append((fact, line))

    def _add(self, submission: Submission) -> None:
        token = submission.intent.token
        self.serial = max(self.serial, submission.intent.serial + 1)
        self.submissions[token] = submission
        if not submission.complete or submission.awaits_release:
            self.unsettled[token] = submission

    def _update(self, submission: Submission, fact: Fact, line: str) -> bool:
        """False if the fact is about tasks whose part has not been read yet. A later release's `op` is ignored."""
        op = fact["op"]
        if op in ("ended", "usage"):
            if (task := submission.task(fact["n"])) is None:
                return False
            info = known_fields(JobInfo, fact["info"])
            if op == "usage":
                task.usage = info
            else:
                line = line if len(info) == len(fact["info"]) else encode(fact | {"info": info})
                self._end(task, JobState[fact["state"]], line)
        elif op in ("cancel", "reaped"):
            tasks = [submission.task(n) for first, stop in fact["tasks"] for n in range(first, stop)]
            for task in filter(None, tasks):
                (self._cancel if op == "cancel" else self._reap)(task, fact)
            return all(tasks)
        elif op == "placed":
            self._place(submission, fact)
        elif op == "seen":
            if (part := submission.parts.get(fact["first"])) is None:
                return False
            part.accepted, part.timed_by_scheduler = (float(fact["submitted"]),) * 2, True
        elif op == "trying":
            submission.tried_size = fact["count"]
        elif op in ("released", "left", "pinned"):
            setattr(submission, op, True)
        if op in ("placed", "released") and submission.complete and not submission.awaits_release:
            self.unsettled.pop(fact["token"], None)
        return True

    def _place(self, submission: Submission, fact: Fact) -> None:
        first, count, intent = fact["first"], fact["count"], submission.intent
        if first in submission.parts:
            return
        if not 0 <= first < first + count <= intent.count:
            raise ValueError("a part lies outside its submission")
        handle = Handle(
            fact["id"],
            fact.get("cluster", ""),
            submission.native_indices(count),
            submission.tag(first, count),
            submission.submitted,
            f"{submission.task_path(first)}.notes",
            fact.get("name"),
            fact.get("notice", ""),
        )
        earliest, latest = map(float, fact.get("accepted", (0, 0)))
        part = self.add_part(submission, first, count, handle)
        part.accepted = (earliest, latest) if latest else None
        if intent.keys:
            keys = enumerate(intent.keys[first : first + count], first)
            self.keyed.update((key, (submission, n)) for n, key in keys if key is not None)
        if "doomed" in fact:
            part.real = False
            line = encode({"state": "FAILED", "info": known_fields(JobInfo, fact["doomed"])})
            for task in part.tasks:
                self._end(task, JobState.FAILED, line)

    def _end(self, task: Task, state: JobState, line: str) -> None:
        if task.outcome is not None:
            for listener in task.listeners:  # Ctrl-C may have cut the first telling short
                listener(task)
            return
        submission = task.part.submission
        task.state, task.outcome = state, line
        task.report = task.record = task.ending_since = task.gone_since = None
        task.part.unfinished -= 1
        submission.unfinished -= 1
        self.unfinished -= 1
        submission.succeeded += state is JobState.DONE
        if not submission.unfinished:
            del self.live[submission.intent.token]
        self._tell(task)

    def _cancel(self, task: Task, fact: Fact) -> None:
        if task.cancel is None or task.cancel.at <= fact["at"]:
            reason = TerminationReason[fact["reason"]] if fact["reason"] else None
            task.cancel = Cancel(float(fact["at"]), reason, fact.get("annotation"))

    def _reap(self, task: Task, fact: Fact | None = None) -> None:
        if not task.reaped:
            task.reaped = True
            task.submission.reaped += 1
            state = JobState[fact["state"]] if fact else JobState.UNDETERMINED
            self._end(task, state, '{"info":{}}')  # in case its outcome has not been read

    def _forget(self, token: str, abandoned: bool) -> None:
        self.gone[token] = abandoned
        self._early.pop(token, None)
        self.unsettled.pop(token, None)
        if submission := self.submissions.pop(token, None):
            self._freed += 1 + submission.placed // 4
            for task in submission.tasks():
                self._reap(task)
            self._drop(submission)
            for key in submission.intent.keys or ():
                if key is not None and self.keyed.get(key, (None,))[0] is submission:
                    del self.keyed[key]

    def _drop(self, submission: Submission) -> None:
        for part in submission.parts.values():
            if others := [each for each in self.parts.pop(part.handle.job_id) if each is not part]:
                self.parts[part.handle.job_id] = others
