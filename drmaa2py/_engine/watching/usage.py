"""Adding the usage figures that only a scheduler's accounting has."""

import contextlib
import json
import time
from weakref import WeakKeyDictionary

from drmaa2py._engine.jobs import clusters, ids
from drmaa2py._engine.watching.evidence import pair_all
from drmaa2py._model.errors import Drmaa2Exception
from drmaa2py._model.struct import plain
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.jobs import Task
from drmaa2py._store.journal import Fact
from drmaa2py.backend import History, Report

_PAUSE_SECONDS = 5
_MAX_TASKS = 5000
_next_try: "WeakKeyDictionary[Scheduler, tuple[float, float]]" = WeakKeyDictionary()


def complete_usage(scheduler: Scheduler, task: Task) -> None:
    """Accounting is slow, so no wait asks it. This does on demand, seldom, and for many jobs at once."""
    backend, now = scheduler.backend, time.monotonic()
    allowed_at, pause = _next_try.get(scheduler, (0.0, _PAUSE_SECONDS))
    if now < allowed_at or not isinstance(backend, History) or not _lacks_usage(task):
        return
    _next_try[scheduler] = (now + pause, min(pause * 2, 300))
    tasks = [task, *(other for other in task.ledger.tasks()[-_MAX_TASKS:] if _lacks_usage(other))]
    with contextlib.suppress(Drmaa2Exception):
        clusters.check(scheduler, task.ledger.session)
        paired = pair_all(
            tasks, backend.history(ids.targets(tasks, whole_if_unfinished=False)), scheduler.host.user
        )
        if facts := [_usage_fact(found, report) for found, report in paired.items() if report.finished]:
            _next_try[scheduler] = (now + _PAUSE_SECONDS, _PAUSE_SECONDS)
            task.ledger.record(facts, essential=False)


def _usage_fact(task: Task, report: Report) -> Fact:
    """It adds to the outcome and changes nothing in it, except to spell machines as the scheduler does."""
    known = json.loads(task.outcome or "")["info"].keys() - {"allocated_machines"}
    info: dict[str, object] = {
        "max_memory": report.max_memory,
        "cpu_time": report.cpu_time,
        "queue_name": report.queue,
    }
    info |= {"slots": report.slots, "allocated_machines": report.machines or None}
    added = {name: plain(value) for name, value in info.items() if value is not None and name not in known}
    return {"op": "usage", "token": task.submission.intent.token, "n": task.n, "info": added}


def _lacks_usage(task: Task) -> bool:
    outcome = task.outcome or ""
    return task.usage is None and '"dispatch_time"' in outcome and '"max_memory"' not in outcome
