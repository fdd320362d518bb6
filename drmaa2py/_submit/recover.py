"""Completing or rolling back a submission that was interrupted."""

import contextlib
import logging
import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from drmaa2py._jobs.rows import Submission
from drmaa2py._model.errors import Drmaa2Exception, InvalidSessionException, OutOfResourceException
from drmaa2py._poll import commands
from drmaa2py._poll.poller import poller_for
from drmaa2py._store import clusters, entries, keys
from drmaa2py._store.session_table import SessionTable
from drmaa2py._submit import claim

log = logging.getLogger("drmaa2py")

_RETRY_SECONDS = 60
_next_try: WeakKeyDictionary[Submission, float] = WeakKeyDictionary()


def after_error(table: SessionTable, submissions: Sequence[Submission]) -> None:
    """For the submitter itself. What may have started stays; what cannot be settled now is left to `recover`."""
    all_in = all(submission.complete for submission in submissions)
    for submission in submissions:
        intent = submission.intent
        with contextlib.suppress(Drmaa2Exception):
            close_claims(table, submission, search=False)
            is_free = submission.complete and not intent.hold_until_complete
            if not (all_in or (submission.accepted if intent.wait_for_room else is_free)):
                _roll_back(table, submission)
        if intent.token in table.pending:
            table.write([entries.abandoned(submission)])


def recover(table: SessionTable, submission: Submission) -> None:
    """For what another process, or an earlier call, left half submitted."""
    table.refresh()  # it may have finished since the last look, and jobs that it ruled out have no claim
    poller = poller_for(table.scheduler)
    clusters.check_table(table)
    if clusters.doubt(submission):  # a poll may show that this is its cluster
        poller.update(table.live_jobs(), max_age=0)
    close_claims(table, submission, search=True)
    if submission.complete and submission.awaits_release:
        poller.update(submission.jobs(), max_age=0)
        poller.repairs.wait()  # they release what that poll found held
    elif not (submission.complete or (submission.intent.wait_for_room and submission.accepted)):
        poller.update(submission.jobs(), max_age=0)  # their ids may have passed to other jobs
        _roll_back(table, submission)


def recover_all(table: SessionTable) -> None:
    """During an outage this is left for a later call."""
    for submission in list(table.pending.values()):
        if table.is_abandoned(submission) and time.monotonic() > _next_try.get(submission, 0):
            try:
                recover(table, submission)
            except Drmaa2Exception as error:
                log.warning("cannot yet tell what became of an interrupted submission: %s", error)
                if not isinstance(error, InvalidSessionException):
                    return
            _next_try[submission] = time.monotonic() + _RETRY_SECONDS


def close_claims(table: SessionTable, submission: Submission, *, search: bool) -> None:
    """Settle the native job that was going in when its submitter stopped: it joins the session, or it never runs.

    With `search` a job that is still queued joins too, and an outage raises.
    """
    scheduler, intent = table.scheduler, submission.intent
    while (first := submission.accepted) < intent.count:
        count = min(submission.tried_size or intent.native_size, intent.count - first)
        found = scheduler.backend.find(submission.tag(first, count)) if search else []
        if found and not intent.cluster:
            clusters.adopt(scheduler, table.session)
        doubt = clusters.doubt(submission)
        text = claim.naming(count, found) or (None if doubt else claim.giving_up(submission, first))
        owner = table.files.claim(submission, first, text)
        if doubt and owner is None:
            raise InvalidSessionException(
                f"an interrupted submission may be queued on another cluster: {doubt}"
            )
        if not claim.store_owner(table, submission, first, owner, found):
            return
        table.mark_stale()
        poller_for(scheduler).watch(table)


def _roll_back(table: SessionTable, submission: Submission) -> None:
    """Take back a submission whose claims are closed."""
    queued = (native for native in submission.native_jobs if native.unfinished and native.is_addressable)
    commands.discard(table.scheduler, map(commands.address, queued))
    for each in filter(None, (submission, submission.commands)):
        table.files.remove_inputs(each)
        with contextlib.suppress(OutOfResourceException):
            keys.release(table.session.folder, each.intent, range(each.intent.count))
    table.write([entries.removed(submission, rolled_back=True)])
