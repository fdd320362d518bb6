"""Hearing of jobs' changes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from drmaa2py._api.job import Job
from drmaa2py._jobs.rows import JobEntry
from drmaa2py._model.enums import Event, JobState
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import Notification
from drmaa2py._poll.callbacks import Callback, Events
from drmaa2py._poll.poller import poller_for
from drmaa2py._store.session_table import SessionTable

if TYPE_CHECKING:
    from typing_extensions import Self


class Subscription:
    """What `JobSession.subscribe` returns. It is a context manager that closes."""

    def __init__(self, *, table: SessionTable, callback: Callable[[Notification], object]) -> None:
        self._table, self._events = table, Events()
        self._events.register(notifying(callback))
        with table.lock:
            table.subscriptions += (self._events,)
            for job in table.jobs():
                if job.status.state:  # the first poll tells of the others
                    self._events.publish(job)
        poller = poller_for(table.scheduler)
        poller.allow_submitting(table)
        poller.watch(table)

    def close(self) -> None:
        """The callback gets no more notifications. Closing again does nothing."""
        self._finish()
        self._events.register(None)

    @property
    def _is_open(self) -> bool:
        return self._events in self._table.subscriptions

    def _finish(self) -> None:
        """The callback still hears of what has happened by now."""
        with self._table.lock:
            self._table.subscriptions = tuple(
                each for each in self._table.subscriptions if each is not self._events
            )

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_callback(callback: object) -> None:
    if not callable(callback):
        raise InvalidArgumentException(f"callback: expected a function, got {callback!r}")


def notifying(callback: Callable[[Notification], object]) -> Callback:
    check_callback(callback)

    def notify(entry: JobEntry, state: JobState | None) -> None:
        job = Job(entry=entry)
        callback(
            Notification(
                event=Event.NEW_STATE,
                job_id=job.job_id,
                session_name=job.session_name,
                job_state=state,
                job=job,
            )
        )

    return notify
