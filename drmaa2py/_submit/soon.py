"""Submitting in the background, so that calls which come close together go out as one array."""

import contextlib
import functools
import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Generic, TypeVar

from attrs import Factory, define

from drmaa2py._forks import ForkSafe
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.errors import Drmaa2Exception, DrmCommunicationException, TryLaterException
from drmaa2py._model.indices import MAX_TASKS
from drmaa2py._model.templates import JobTemplate
from drmaa2py._poll.control import control
from drmaa2py._poll.future import callback_queue
from drmaa2py._poll.wakeup import Wakeup
from drmaa2py._site.caller import Caller
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit.call import Call
from drmaa2py._submit.keys import Found
from drmaa2py._submit.room import NoRoom
from drmaa2py._submit.validate import Planner
from drmaa2py.backend import Action

T = TypeVar("T")

_QUIET_SECONDS, _LONGEST_DELAY = 0.02, 0.5
"""An array goes out when no call has come for the first, or when its first call has waited for the second."""
_THREAD = "drmaa2py-soon"


class _Request(futures.Future[T]):
    """One call. It can be cancelled at any time but while a submit command runs for it."""

    def __init__(
        self, sender: "Sender[T]", template: JobTemplate, key: str | None, retry_failed: bool, until: float
    ) -> None:
        super().__init__()
        self.template, self.key, self.retry_failed, self.until = template, key, retry_failed, until
        self.sender, self.caller = sender, sender.caller()
        self.is_going_out = self.is_unwanted = False

    def cancel(self) -> bool:
        with self.sender.lock:
            if self.is_going_out or self.done():
                return self.cancelled()
            self.is_unwanted = self.is_going_out = True  # so that nothing else resolves it
        super().cancel()
        self.set_running_or_notify_cancel()  # only this wakes `concurrent.futures.wait`
        self.sender.wakeup.set()
        return True

    def add_done_callback(self, fn: Callable[[futures.Future[T]], object]) -> None:
        """None runs on the sender's thread, since it may wait for another call, or close the session."""

        def call(future: futures.Future[T]) -> None:
            if threading.current_thread().name == _THREAD:
                callback_queue().put(functools.partial(fn, future))
            else:
                fn(future)

        super().add_done_callback(call)


@define
class _Group(Generic[T]):
    """Calls that can share an array. Its size halves with each refusal, and doubles with each success."""

    no_room: NoRoom
    requests: deque[_Request[T]] = Factory(deque)
    size: int = MAX_TASKS
    due: float = 0.0
    refusals: list[str] = Factory(list)
    """The scheduler's words, for each single job that it has refused since it last took one."""


class Sender(ForkSafe, Generic[T]):
    """A session's waiting calls. Its thread is no daemon, so the interpreter waits for it before it exits."""

    def __init__(
        self,
        table: SessionTable,
        planner: Callable[[], Planner],
        submit: Callable[[Call], list[Found]],
        result: Callable[[JobEntry], T],
    ) -> None:
        self._table, self._planner, self._submit, self._result = table, planner, submit, result
        super().__init__()

    def _reset(self) -> None:
        self.lock, self.wakeup = threading.RLock(), Wakeup()
        self._new: list[_Request[T]] = []
        self._unresolved: set[_Request[T]] = set()
        self._groups: dict[object, _Group[T]] = {}
        self._thread: threading.Thread | None = None
        self._last_caller: Caller | None = None
        self._first_at = self._last_at = 0.0

    # What callers do.

    def caller(self) -> Caller:
        """Thousands of calls share one."""
        last, now = self._last_caller, Caller.now()
        self._last_caller = found = last if last and last == now else now
        return found

    def add(
        self, template: JobTemplate, key: str | None, retry_failed: bool, until: float
    ) -> futures.Future[T]:
        request = _Request(self, template, key, retry_failed, until)
        with self.lock:
            self._last_at = time.monotonic()
            if not self._new:
                self._first_at = self._last_at
                self.wakeup.set()
            self._new.append(request)
            self._unresolved.add(request)
        self._start()
        return request

    def _start(self) -> None:
        """Of threads that are started together, one stays."""
        if self._thread:
            return
        if threading.current_thread() is threading.main_thread() and not threading.main_thread().is_alive():
            self._run()  # in an `atexit` function, after which no thread is waited for
        else:
            threading.Thread(target=self._run, name=_THREAD, daemon=False).start()

    def flush(self, *, wait_for_room: bool) -> None:
        """Return once every call has its job or its refusal."""
        with self.lock:
            requests, self._first_at = list(self._unresolved), -math.inf
        for request in () if wait_for_room else requests:
            request.until = 0
        self.wakeup.set()
        if requests and not self.lock._is_owned():  # type: ignore[attr-defined]  # a signal handler may hold it
            self._start()
            futures.wait(requests)

    def withdraw(self) -> None:
        """Those that are going out are ended as soon as they have."""
        for request in list(self._unresolved):
            request.is_unwanted = True
            request.cancel()

    # What the thread does.

    def _run(self) -> None:
        with self.lock:
            if self._thread:
                return
            self._thread = threading.current_thread()
        while True:
            with self.lock:
                self._unresolved = {each for each in self._unresolved if not each.done()}
                if not self._unresolved:
                    self._thread, self._new, self._groups = None, [], {}
                    return
                ready_at = min(self._first_at + _LONGEST_DELAY, self._last_at + _QUIET_SECONDS)
                new, self._new = (self._new, []) if ready_at <= time.monotonic() else ([], self._new)
                pause = min(ready_at - time.monotonic(), 1) if self._new else 1
            self._sort(new)
            if not sum([self._send(group) for group in self._groups.values()]):
                self.wakeup.wait(pause)
            self._groups = {name: group for name, group in self._groups.items() if group.requests}

    def _sort(self, requests: Sequence[_Request[T]]) -> None:
        planner = self._planner()
        for request in requests:
            name: object = request  # one that cannot be planned goes alone, and so learns why
            with contextlib.suppress(Exception), request.caller.in_force():
                name = id(request.caller), request.retry_failed, planner.plan(request.template).resources()
            if name not in self._groups:
                self._groups[name] = _Group(NoRoom(self._table))
            self._groups[name].requests.append(request)

    def _send(self, group: _Group[T]) -> bool:
        """Returns whether it was the group's turn."""
        if _has_crashed():
            for request in group.requests:
                request.until = 0
        now = time.monotonic()
        if group.due > now and all(each.until > now for each in group.requests):
            return False
        while part := self._take(group):
            try:
                self._carry_out(part)
            except Exception as error:
                self._put_back(group, part)
                if len(part) > 1 and not isinstance(error, DrmCommunicationException):
                    group.size = len(part) // 2
                elif _holds_for_all(group, error):
                    self._refuse_all(group, error)
                    break
                else:
                    self._refuse(part, error)
            else:
                group.size = min(group.size * 2, MAX_TASKS)
                group.no_room.reset()
                group.refusals.clear()
        return True

    def _take(self, group: _Group[T]) -> list[_Request[T]]:
        """A key may appear only once in a submission."""
        part, keys = list[_Request[T]](), set[str | None]()
        with self.lock:
            while group.requests and len(part) < group.size and group.requests[0].key not in keys:
                if self._claim(request := group.requests.popleft()):
                    part.append(request)
                    if request.key is not None:
                        keys.add(request.key)
        return part

    def _put_back(self, group: _Group[T], part: Sequence[_Request[T]]) -> None:
        group.requests.extendleft(reversed(part))
        for request in part:
            request.is_going_out = False
            if request.is_unwanted:
                request.cancel()

    def _carry_out(self, part: Sequence[_Request[T]]) -> None:
        templates, keys = [each.template for each in part], [each.key for each in part]
        with part[0].caller.in_force():
            found = self._submit(Call(templates, keys, retry_failed=part[0].retry_failed))
        jobs = [each.jobs()[0] for each in found]
        if unwanted := [job for job, request in zip(jobs, part, strict=True) if request.is_unwanted]:
            with contextlib.suppress(Drmaa2Exception):
                control(self._table.scheduler, Action.TERMINATE, unwanted)
        for job, request in zip(jobs, part, strict=True):
            request.set_result(self._result(job))

    def _refuse_all(self, group: _Group[T], error: Exception) -> None:
        """The scheduler would say the same of the others, but for those whose keys have jobs already."""
        now, pause = time.monotonic(), None
        if isinstance(error, TryLaterException) and any(each.until > now for each in group.requests):
            pause = group.no_room.pause(error)
        for request in [each for each in group.requests if self._has_job(each) and self._claim(each)]:
            try:
                self._carry_out([request])
            except Exception as own:
                request.set_exception(own)
        self._refuse([each for each in group.requests if pause is None or each.until <= now], error)
        group.requests = deque(each for each in group.requests if not each.done())
        group.size, group.due = 1, now + (pause or 0)

    def _has_job(self, request: _Request[T]) -> bool:
        holder = self._table.keyed.get(request.key) if request.key is not None else None
        found = holder and Found(*holder)
        return bool(found and not found.is_reaped() and not (request.retry_failed and found.has_failed()))

    def _refuse(self, requests: Sequence[_Request[T]], error: Exception) -> None:
        for request in filter(self._claim, requests):
            request.set_exception(error)

    def _claim(self, request: _Request[T]) -> bool:
        with self.lock:
            was_free, request.is_going_out = not request.is_going_out, True
        return was_free


def _holds_for_all(group: _Group[T], error: Exception) -> bool:
    """A site may also refuse one job for its name or directory, but will hardly do so three times in a row."""
    if isinstance(error, TryLaterException | DrmCommunicationException):
        return True
    if getattr(error, "command", None):
        group.refusals.append(str(error))
    return group.refusals[-3:] == [str(error)] * 3


def _has_crashed() -> bool:
    """A program that has ended with an exception, as after Ctrl-C, waits for room no longer."""
    return hasattr(sys, "last_value") and not threading.main_thread().is_alive()
