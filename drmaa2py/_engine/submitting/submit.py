"""Submitting the jobs of one call: all of them, or none."""

import contextlib
import os
import re
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from drmaa2py._engine.jobs import clusters, prerequisites, releasing
from drmaa2py._engine.jobs.prerequisites import Prerequisite, Prerequisites
from drmaa2py._engine.submitting import placement
from drmaa2py._engine.submitting.feeding import Feeder
from drmaa2py._engine.submitting.requests import Order, Requests, intend
from drmaa2py._engine.watching import outside, waiting
from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import (
    Drmaa2Exception,
    InvalidArgumentException,
    InvalidStateException,
    TryLaterException,
    suggest,
)
from drmaa2py._model.templates import JobTemplate
from drmaa2py._store.jobs import Part, Submission
from drmaa2py._store.keys import Holder
from drmaa2py._store.ledger import Ledger
from drmaa2py.backend import Monitoring


class Rendering(NamedTuple):
    """A dry run: the submit command, and the script that the job would run."""

    command: list[str]
    script: str

    def __str__(self) -> str:
        import shlex

        return f"{shlex.join(self.command)}\n\n{self.script}"


def render(watcher: Watcher, ledger: Ledger, order: Order) -> Rendering:
    requests = _prepare(watcher, ledger, order, 0, alone=True)
    requests.submission.intent.scripted = True
    request = requests.request(0, 1)
    script = request.script + "\n" + next(iter(requests.files().values()))
    return Rendering(watcher.scheduler.backend.command(request), script)


def submit(
    watcher: Watcher, ledger: Ledger, orders: Sequence[Order], free_keys: dict[str, Holder]
) -> list[Submission]:
    """Raises `Overtaken` if another process got one of the keys first."""
    prepared = [
        _prepare(watcher, ledger, order, at, alone=len(orders) == 1) for at, order in enumerate(orders)
    ]
    submissions = [requests.submission for requests in prepared]
    cluster = clusters.for_new_jobs(watcher.scheduler, ledger)
    for submission in submissions:
        submission.intent.cluster = cluster
    try:
        ledger.begin(submissions)
        _take_keys(submissions, free_keys)
        parts: list[Part] = []
        for requests in prepared:
            _place_all(watcher, requests, parts)
        for submission in submissions:
            if submission.intent.staged:
                releasing.release(watcher.scheduler, submission)
    except BaseException:
        _take_back(watcher, [each for each in submissions if each.intent.token in ledger.submissions])
        raise
    return submissions


def feed_rest(watcher: Watcher, submission: Submission) -> None:
    """Go on with a submission that was interrupted while it waited for room."""
    waits_for = _prerequisites(watcher, submission.ledger, submission.template())
    requests = Requests(watcher.scheduler, submission, waits_for)
    _place_all(watcher, requests, [part for _, part in sorted(submission.parts.items())])


def _prepare(watcher: Watcher, ledger: Ledger, order: Order, position: int, *, alone: bool) -> Requests:
    waits_for = _prerequisites(watcher, ledger, order.plans[0].template)
    draft = Submission(ledger, intend(watcher.scheduler, order, serial=ledger.serial + position, alone=alone))
    draft.remember([plan.template for plan in order.plans])
    return Requests(watcher.scheduler, draft, waits_for)


def _prerequisites(watcher: Watcher, ledger: Ledger, template: JobTemplate) -> Prerequisites:
    if not (template.after_success or template.after_failure or template.after_any):
        return Prerequisites()
    ledger.refresh()
    ledgers = [ledger, *watcher.sessions()]

    def find(kind: str, name: str) -> Prerequisite:
        found = prerequisites.find(name, ledgers, watcher.scheduler.backend) or outside.prerequisite(
            watcher, name
        )
        if found is None:
            raise InvalidArgumentException(f"{kind}: no open session and no scheduler knows the job {name!r}")
        return found

    kinds = [[find(kind, name) for name in getattr(template, kind) or ()] for kind in prerequisites.KINDS]
    # A scheduler that has forgotten a prerequisite takes it for a success, or refuses the job.
    waiting.catch_up(watcher, tasks := prerequisites.unfinished(each for kind in kinds for each in kind))
    for part in {task.part for task in tasks if task.outcome is None and task.part.doubt}:
        raise InvalidStateException(f"cannot wait for the job {part.handle.job_id}: {part.doubt}")
    return Prerequisites(*kinds)


def _take_keys(submissions: Sequence[Submission], free_keys: dict[str, Holder]) -> None:
    """In the same order in every process, so that of two rivals one gets them all."""
    intents = [submission.intent for submission in submissions]
    wanted = {
        key: (each.token, n) for each in intents for n, key in enumerate(each.keys or ()) if key is not None
    }
    for key in sorted(wanted):
        if not free_keys[key].pass_to(*wanted[key]):
            raise placement.Overtaken(f"another process is submitting the key {key!r}")


def _place_all(watcher: Watcher, requests: Requests, earlier: list[Part]) -> None:
    submission, intent = requests.submission, requests.submission.intent
    _lay_ground(watcher, requests)
    files = {path: os.fsencode(text) for path, text in requests.files().items()}
    feeder = Feeder(watcher, submission)
    while (first := submission.placed) < intent.count:  # read once, as a rival may be feeding it too
        if doom := requests.waits_for.doom():
            _place_doomed(submission, first, doom)
            return
        count = feeder.next_count(first)
        try:
            part = placement.place(watcher, submission, first, requests.request(first, count, earlier), files)
        except TryLaterException as error:
            if _has_outlived_a_prerequisite(watcher, requests):
                continue
            if not intent.fed or isinstance(error, placement.Overtaken):
                raise
            feeder.refused(count, earlier, error)
        except InvalidArgumentException as error:
            raise _explained(watcher, submission.template(), error) from None
        else:
            watcher.placed(part)
            earlier.append(part)
            feeder.accepted(count)
            files = {}


def _lay_ground(watcher: Watcher, requests: Requests) -> None:
    """Keep the records that the gate will read, and send what a remote job stages in."""
    submission, host = requests.submission, watcher.scheduler.host
    for prerequisite in {task.submission for tasks in requests.gate for task in tasks}:
        if not prerequisite.pinned:
            prerequisite.ledger.record([{"op": "pinned", "token": prerequisite.intent.token}])
    if host.is_remote and submission.template().stage_in_files and not submission.placed:
        from drmaa2py._engine.jobs import transfer  # it loads tarfile

        transfer.send(host, submission)


def _has_outlived_a_prerequisite(watcher: Watcher, requests: Requests) -> bool:
    """Slurm 23.02 and LSF refuse a job whose prerequisite they have forgotten, and we may not know of its end."""
    tasks = prerequisites.unfinished(each for kind in requests.waits_for for each in kind)
    watcher.freshen(tasks, max_age=0)
    return any(task.outcome is not None for task in tasks)


def _place_doomed(submission: Submission, first: int, doom: str) -> None:
    """Its prerequisites already rule it out, so the scheduler need not hear of it."""
    intent = submission.intent
    info = {
        "termination_reason": TerminationReason.DEPENDENCY.name,
        "annotation": doom,
        "finish_time": datetime.now(timezone.utc).isoformat(),
    }
    part = {"first": first, "count": intent.count - first, "id": intent.token, "doomed": info}
    submission.ledger.record([{"op": "placed", "token": intent.token, **part}])


def _explained(watcher: Watcher, template: JobTemplate, error: InvalidArgumentException) -> Exception:
    """A refusal that names the field, and the nearest name, if the cause is an unknown queue."""
    backend, queue = watcher.scheduler.backend, template.queue_name
    if queue and isinstance(backend, Monitoring):
        with contextlib.suppress(Drmaa2Exception):
            names = [each.name for each in backend.queues(None) if each.name]
            if queue not in names and not re.search("there is no queue|did you mean", str(error)):
                error.args = (f"queue_name: there is no queue {queue!r}{suggest(queue, names)} [{error}]",)
    return error


def _take_back(watcher: Watcher, submissions: Sequence[Submission]) -> None:
    """What may have started stays in the session. Whatever cannot be settled now is left to `recover`."""
    all_in = all(submission.complete for submission in submissions)
    for submission in submissions:
        intent = submission.intent
        with contextlib.suppress(Drmaa2Exception):
            placement.close_off(watcher, submission, search=False)
            unheld = submission.placed if intent.fed else submission.complete and not intent.staged
            if not (all_in or unheld):
                placement.abandon(watcher, submission)
        if intent.token in submission.ledger.unsettled:
            submission.ledger.record([{"op": "left", "token": intent.token}], essential=False)
