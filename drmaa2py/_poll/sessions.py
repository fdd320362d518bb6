"""One table for each session in a process, however often it is opened."""

from weakref import WeakValueDictionary

from drmaa2py._jobs.rows import JobEntry
from drmaa2py._poll.callbacks import all_sessions
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.session_table import SessionTable
from drmaa2py._store.sessions import StoredSession

_tables: WeakValueDictionary[tuple[Scheduler, str], SessionTable] = WeakValueDictionary()


def table_for(scheduler: Scheduler, session: StoredSession) -> SessionTable:
    if (table := _tables.get((scheduler, session.folder))) is None:
        table = SessionTable(scheduler, session)
        table.refresh()  # what is history by now raises no events
        poller_for(scheduler).add_table(table)
        table.on_change = _announce
        table = _tables.setdefault((scheduler, session.folder), table)
    return table


def watch_all() -> None:
    for table in list(_tables.values()):
        if (poller := poller_for(table.scheduler)).is_used(table):
            poller.watch(table)


def tell_destroyed(session: StoredSession) -> None:
    """End this process's waits at once. Other processes notice at their next poll."""
    for table in list(_tables.values()):
        if table.session.id == session.id:
            table.refresh()


def _announce(job: JobEntry) -> None:
    table = job.table
    for events in table.subscriptions:
        events.publish(job)
    if all_sessions.callback and poller_for(table.scheduler).is_used(table):
        table.may_submit = True  # a callback is a way of waiting
        all_sessions.publish(job)
