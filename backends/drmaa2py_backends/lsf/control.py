"""Holding, suspending and killing jobs."""

from collections.abc import Sequence

from attrs import evolve

from drmaa2py.backend import (
    Action,
    Drmaa2Exception,
    Handle,
    InvalidStateException,
    OutcomeUnknown,
    Result,
    Target,
    batches,
)
from drmaa2py_backends.lsf import errors, ids
from drmaa2py_backends.lsf.client import Client

_COMMANDS = {
    Action.HOLD: "bstop",
    Action.SUSPEND: "bstop",
    Action.RELEASE: "bresume",
    Action.RESUME: "bresume",
    Action.TERMINATE: "bkill",
}


def act(client: Client, action: Action, targets: Sequence[Target]) -> None:
    """Act on every target that allows it, and then raise for the first that did not."""
    targets = [target for target in targets if target.indices != ()]
    if action is Action.TERMINATE and any(t.handle.indices for t in targets) and not client.dialect.is_ibm:
        # volclava 2.2 only queues a signal to a whole array, and loses it if a resume is under way.
        targets = [_task_by_task(target) for target in targets]
    results = [client.run(_COMMANDS[action], *batch) for batch in batches(ids.spell(targets))]
    if action is Action.HOLD:
        _resume_if_started(client, targets)
    harmless = (errors.ACCEPTED, *(errors.GONE if action is Action.TERMINATE else ()))
    for result in results:
        if failure := _failure(result, harmless):
            raise failure


def _task_by_task(target: Target) -> Target:
    if target.indices is None and target.handle.indices:
        return Target(target.handle, tuple(target.handle.indices))
    return target


def _failure(result: Result, harmless: Sequence[str]) -> Drmaa2Exception | None:
    """The exit status is 255 if any job has a line on standard error, however harmless."""
    lines = [line for line in result.stderr.split("\n") if line.strip()]
    complaints = [line for line in lines if not any(piece in line for piece in harmless)]
    if result.status == 0 or (result.status > 0 and lines and not complaints):
        return None
    return evolve(result, stdout="", stderr="\n".join(complaints)).error(errors.ERRORS, OutcomeUnknown)


def _resume_if_started(client: Client, targets: Sequence[Target]) -> None:
    """bstop both holds and suspends, so it suspends a job that started a moment before its hold."""
    meant = {(target.handle.job_id, index) for target in targets for index in target.indices or (None,)}
    started = []
    for report in client.query([target.handle for target in targets]):
        index = report.indices[0][0] if report.indices else None
        is_meant = (report.job_id, None) in meant or (report.job_id, index) in meant
        if is_meant and report.sub_state in ("RUN", "USUSP", "SSUSP"):
            started.append(Target(Handle(report.job_id), None if index is None else (index,)))
    if started:
        act(client, Action.RESUME, started)
        raise InvalidStateException(f"job {ids.spell(started)[0]} started before it could be held")
