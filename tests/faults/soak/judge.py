"""Comparing the library's answers with the plan, and with what the run log shows to have happened."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from drmaa2py import JobState
from drmaa2py import TerminationReason as Reason

from ..site import exited, outcome
from .plan import IS_KILLED, LINGERS, OVERRUNS


class Answer(NamedTuple):
    """What one process said of an ended job."""

    outcome: tuple
    attempt: int | None
    annotation: str | None
    output_path: str
    native_id: str | None

    @classmethod
    def of(cls, info):
        return cls(outcome(info), info.attempt, info.annotation, info.output_path, info.native_id)

    def __repr__(self):
        state, reason, status = self.outcome
        return f"{state.name} {reason.name} {status} in attempt {self.attempt} ({self.annotation})"


class Excuses(NamedTuple):
    """What the faults have made right, though the plan says otherwise."""

    may_not_start: bool
    """The job folder was read-only for a while."""
    is_forgetful: bool
    """The scheduler keeps no history, so a job's record is all the evidence that lasts."""
    lost_records: set
    """Those that lost their exit line."""
    was_lost_by_scheduler: Callable[[Answer], bool]
    """See `mishaps.py`."""


class Result(NamedTuple):
    jobs: int
    lost: list
    twice: list
    wrong: list
    fates: collections.Counter
    """What became of the other jobs."""
    faults: collections.Counter
    sizes: collections.Counter
    """How many jobs of each form were asked for, and what they came to at the scheduler."""

    @classmethod
    def empty(cls):
        return cls(0, [], [], [], *(collections.Counter() for _ in range(3)))

    def __add__(self, other):
        return Result(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    @property
    def problems(self):
        return [*self.lost, *self.twice, *self.wrong]

    @property
    def summary(self):
        return (
            f"{self.jobs} jobs, {self.faults.total()} faults: {len(self.lost)} lost, "
            f"{len(self.twice)} run twice, {len(self.wrong)} wrong"
        )

    def __str__(self):
        counts = [row for each in (self.faults, self.fates, self.sizes) for row in sorted(each.items())]
        return "\n".join([*(f"{count:6} {what}" for what, count in counts), *self.problems, self.summary])


class Judge:
    """`answers` has a list for each job id, of which the last is from a new process."""

    def __init__(self, ids, answers, run_log, excuses):
        self._ids, self._answers, self._excuses = ids, answers, excuses
        self._lines, self._places = collections.defaultdict(list), collections.defaultdict(list)
        for place, line in enumerate(run_log):
            name, _, event = line.partition(":")
            self._lines[name].append(event)
            self._places[name].append(place)

    def result(self, batches, faults):
        tasks = [(batch, task) for batch in batches for task in batch.tasks]
        result = Result.empty()._replace(jobs=len(tasks), faults=+faults)
        result.sizes.update(batch.form for batch, _ in tasks)
        for batch, task in tasks:
            job_id = self._ids[task.name]
            if problem := self._problem(batch, task):
                waits = [
                    (each.kind, [self._ids[it.name] for it in each.tasks]) for each in batch.prerequisites
                ]
                getattr(result, problem[0]).append(
                    f"{task.name} ({job_id}, {batch.style}) {problem[1]}: planned {task.attempts} after {waits}, "
                    f"logged {self._lines[task.name]}, answered {list(dict.fromkeys(self._said(task)))}"
                )
            else:
                result.fates.update(self._fates(batch, task))
        strangers = self._answers.keys() - {self._ids[task.name] for _, task in tasks}
        result.wrong.extend(f"nobody asked for the job {job_id}" for job_id in strangers)
        return result

    def _said(self, task):
        return self._answers.get(self._ids[task.name], [])

    def _problem(self, batch, task):
        """Which list of the result it belongs in, and why."""
        lines, answers = self._lines[task.name], self._said(task)
        if len(set(lines)) < len(lines):
            return "twice", "ran an attempt twice"
        if lines and (why := self._why_too_early(batch, task)):
            return "wrong", why
        if not answers or answers[-1] is None:
            return "lost", "never ended"
        for answer in answers:
            if why := self._why_untrue(batch, task, answer):
                return "wrong", why
        if len({answer.outcome for answer in answers if answer.outcome[0] is not JobState.UNDETERMINED}) > 1:
            return "wrong", "has more than one outcome"
        return None

    def _why_too_early(self, batch, task):
        if not self._is_allowed(batch):
            return "ran though its prerequisites rule it out"
        last = [place for each in batch.prerequisites for it in each.tasks for place in self._places[it.name]]
        return (
            "ran before its prerequisites had ended"
            if last and max(last) > self._places[task.name][0]
            else None
        )

    def _is_allowed(self, batch):
        """By the outcomes that the library reports, which are themselves compared with the run log."""
        states = collections.defaultdict(set)
        for each in batch.prerequisites:
            for answers in map(self._said, each.tasks):
                states[each.kind].add(answers[-1].outcome[0] if answers and answers[-1] else None)
        has_failure = "after_failure" not in states or JobState.FAILED in states["after_failure"]
        return has_failure and states["after_success"] <= {JobState.DONE}

    def _why_untrue(self, batch, task, answer):
        lines, (state, reason, _) = self._lines[task.name], answer.outcome
        planned = _planned_lines(task, lines)
        if lines != planned[: len(lines)]:
            return "did not run its attempts in order"
        if state is JobState.UNDETERMINED:
            record = answer.output_path.removesuffix(".out") + ".rec"
            has_no_end = record in self._excuses.lost_records or self._could_not_start(lines, planned)
            return None if has_no_end and self._excuses.is_forgetful else "is UNDETERMINED despite evidence"
        if self._has_cause_to_stop(batch, reason, lines, planned) or self._excuses.was_lost_by_scheduler(
            answer
        ):
            return None
        if not self._is_allowed(batch):
            return "was ruled out, but has another outcome"
        if batch.style.startswith("cancelled"):
            return "was cancelled, but has another outcome"
        if lines != planned:
            return "did not run all its attempts"
        is_true = (answer.outcome, answer.attempt) == (_ending(task.attempts[-1]), len(task.attempts))
        return None if is_true else "has the wrong outcome"

    def _has_cause_to_stop(self, batch, reason, lines, planned):
        if reason is Reason.DEPENDENCY:
            return not lines and not self._is_allowed(batch)
        if reason is Reason.CANCELLED:
            return (
                not lines if batch.style == "cancelled while held" else "1:ends" in lines and _lingers(batch)
            )
        return reason is Reason.START_FAILURE and self._could_not_start(lines, planned)

    def _could_not_start(self, lines, planned):
        is_between_attempts = lines != planned and not planned[len(lines)].endswith("ends")
        return self._excuses.may_not_start and is_between_attempts

    def _fates(self, batch, task):
        reason = self._said(task)[-1].outcome[1]
        if reason in (
            Reason.LOST,
            Reason.START_FAILURE,
            Reason.CANCELLED,
            Reason.PREEMPTED,
            Reason.NODE_FAILURE,
        ):
            yield f"jobs rightly ended as {reason.name}"
        if batch.per_job > 1 and self._lines[task.name]:
            yield "packed commands ran"
            if (batch.at_once, task.attempts[0]) == (1, IS_KILLED):
                yield "shared jobs were killed"
        if batch.prerequisites:
            yield "dependants ran" if self._lines[task.name] else "dependants did not run"
        yield from ("further attempts ran" for line in self._lines[task.name][1:] if line.endswith("begins"))


def _lingers(batch):
    return batch.tasks[0].attempts[-1] == LINGERS


def _planned_lines(task, logged):
    lines = []
    for number, ending in enumerate(task.attempts, 1):
        if ending != OVERRUNS or f"{number}:begins" in logged:  # On a busy machine the limit may come first.
            lines.append(f"{number}:begins")
        lines += [f"{number}:ends"] * (ending not in (OVERRUNS, LINGERS))
    return lines


def _ending(last_line):
    if last_line == IS_KILLED:
        return JobState.FAILED, Reason.SIGNALED, None
    return exited(int(last_line.removeprefix("exit ")))
