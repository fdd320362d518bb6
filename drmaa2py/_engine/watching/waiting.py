"""Blocking until tasks reach a state. A wait costs nothing while nothing changes."""

import contextlib
import queue
import time
from collections.abc import Callable, Iterator, Sequence

from drmaa2py._engine.watching.watcher import Watcher
from drmaa2py._model import values
from drmaa2py._model.constants import INFINITE_TIME
from drmaa2py._model.enums import QUEUED_STATES
from drmaa2py._model.errors import DrmCommunicationException, InvalidSessionException, TimeoutException
from drmaa2py._model.struct import checked
from drmaa2py._store.jobs import Task

Timeout = values.Duration | None
Condition = Callable[[Task], bool]


def started(task: Task) -> bool:
    return task.state is not None and task.state not in QUEUED_STATES


def ended(task: Task) -> bool:
    return task.outcome is not None


def seconds(timeout: Timeout) -> float | None:
    if timeout is None or timeout in (INFINITE_TIME, float("inf")):
        return None
    return float(checked("timeout", values.duration, timeout).total_seconds())


def listen(tasks: Sequence[Task], listener: Callable[[Task], None]) -> None:
    for task in tasks:
        with task.ledger.lock:
            task.listeners += (listener,)


def unlisten(tasks: Sequence[Task], listener: Callable[[Task], None]) -> None:
    for task in tasks:
        with task.ledger.lock:
            task.listeners = tuple(other for other in task.listeners if other is not listener)


def as_met(watcher: Watcher, tasks: Sequence[Task], condition: Condition, timeout: Timeout) -> Iterator[Task]:
    """Each task once, as it meets the condition. The time counts from this call, not from the first `next`."""
    limit = seconds(timeout)
    return _as_met(watcher, tasks, condition, limit, None if limit is None else time.monotonic() + limit)


def _as_met(
    watcher: Watcher, tasks: Sequence[Task], condition: Condition, limit: float | None, deadline: float | None
) -> Iterator[Task]:
    pending = []
    for task in dict.fromkeys(tasks):
        if condition(task):
            yield task
        else:
            pending.append(task)
    if not pending:
        return
    changed: queue.SimpleQueue[Task] = queue.SimpleQueue()
    listener, waiting = changed.put, set(pending)
    with watcher.using(*{task.ledger for task in pending}):
        try:
            listen(pending, listener)
            if limit == 0:  # "check once"
                with contextlib.suppress(DrmCommunicationException):
                    watcher.freshen(pending, patience=3)
            for task in pending:
                if condition(task) or task.ledger.unusable:
                    changed.put(task)
            while waiting:
                try:
                    task = changed.get(
                        timeout=None if deadline is None else max(deadline - time.monotonic(), 0)
                    )
                except queue.Empty:
                    raise TimeoutException(_still_waiting(waiting, limit)) from None
                if task.ledger.unusable:
                    raise InvalidSessionException(
                        task.ledger.refusal or "the session was destroyed during the wait"
                    )
                if task in waiting and condition(task):
                    waiting.remove(task)
                    yield task
        finally:
            unlisten(pending, listener)


def _still_waiting(tasks: set[Task], limit: float | None) -> str:
    states = sorted({task.state.name if task.state else "in a state not yet known" for task in tasks})
    subject = "the job is" if len(tasks) == 1 else f"{len(tasks)} jobs are"
    return f"{subject} still {' or '.join(states)} after {limit:g} seconds"


def first_met(watcher: Watcher, tasks: Sequence[Task], condition: Condition, timeout: Timeout) -> Task:
    found = as_met(watcher, tasks, condition, timeout)
    with contextlib.closing(found):  # type: ignore[type-var]
        return next(found)


def all_met(watcher: Watcher, tasks: Sequence[Task], condition: Condition, timeout: Timeout) -> None:
    for _ in as_met(watcher, tasks, condition, timeout):
        pass


def catch_up(watcher: Watcher, tasks: Sequence[Task]) -> None:
    """Bring states up to date, which includes letting our own cancels take effect, for a bounded time."""
    watcher.freshen(tasks)
    sent = [task for task in tasks if task.cancelled and task.ending_since]
    latest = max((task.ending_since or 0 for task in sent), default=0)
    if sent and (patience := latest + 60 - time.monotonic()) > 0:
        with contextlib.suppress(TimeoutException):
            all_met(watcher, sent, ended, patience)
        watcher.freshen(tasks)
