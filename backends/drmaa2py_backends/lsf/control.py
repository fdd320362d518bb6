"""Holding, suspending and killing jobs. Beside an id, bkill and its relatives ignore every filter."""

from collections.abc import Sequence

import drmaa2py.backend as b
from drmaa2py_backends.lsf import status
from drmaa2py_backends.lsf.client import GONE, IDS, LsfClient

COMMANDS = {
    b.Action.HOLD: ["bstop"],
    b.Action.SUSPEND: ["bstop"],
    b.Action.RELEASE: ["bresume"],
    b.Action.RESUME: ["bresume"],
    b.Action.TERMINATE: ["bkill"],
}
_ACCEPTED = "Operation is in progress"
"""The usual answer, with exit status 255, when a whole array is killed, stopped or resumed."""


def control(client: LsfClient, action: b.Action, targets: Sequence[b.Target]) -> None:
    targets = [target for target in targets if target.indices != ()]
    if not (job_ids := IDS.spell(targets)):
        return
    if action is b.Action.TERMINATE and any(t.handle.indices for t in targets) and not client.dialect.is_ibm:
        # volclava 2.2 only queues a signal to a whole array, and loses it if a resume is under way.
        job_ids = IDS.spell(map(_task_by_task, targets))
    try:
        harmless = GONE if action is b.Action.TERMINATE else ()
        client.change_each(COMMANDS[action], job_ids, _ACCEPTED, *harmless)
    finally:
        if action is b.Action.HOLD:
            _resume_if_started(client, targets)


def _task_by_task(target: b.Target) -> b.Target:
    if target.indices is None and target.handle.indices:
        return b.Target(target.handle, tuple(target.handle.indices))
    return target


def _resume_if_started(client: LsfClient, targets: Sequence[b.Target]) -> None:
    """bstop both holds and suspends, so it suspends a job that started a moment before its hold."""
    meant = {(target.handle.job_id, index) for target in targets for index in target.indices or (None,)}
    started = []
    for report in status.query(client, [target.handle for target in targets]):
        index = report.indices[0][0] if report.indices else None
        is_meant = (report.job_id, None) in meant or (report.job_id, index) in meant
        if is_meant and report.sub_state in ("RUN", "USUSP", "SSUSP"):
            started.append(b.Target(b.Handle(report.job_id), None if index is None else (index,)))
    if started:
        control(client, b.Action.RESUME, started)
        raise b.InvalidStateException(f"job {IDS.spell(started)[0]} started before it could be held")
