"""The jobs of other pools, as of another machine that shares the state folder. Only their files can be seen."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from drmaa2py.backend import (
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    Host,
    JobState,
    Report,
    Target,
    runs,
)

from . import status
from .supervisor.exit_records import indices_of
from .supervisor.protocol import Refusal

if TYPE_CHECKING:
    from .supervisor.replay import Replay

_ENDED = (JobState.DONE, JobState.FAILED)


class OtherPools:
    """`root` holds the folders of all pools, and `own` names ours. `wind_up` starts that role of `main.py`."""

    def __init__(self, host: Host, root: str, own: str, wind_up: Callable[..., None]) -> None:
        self._host, self._root, self._own, self._wind_up = host, root, own, wind_up

    def find(self, tag: str) -> list[Handle]:
        return [Handle(spec["id"], pool) for pool, spec in self._jobs() if spec["tag"] == tag]

    def query(self, handles: Sequence[Handle], ours: set[str]) -> list[Report]:
        """`ours` are ids that our own pool is known to have."""
        placed = self._placed(handles, ours)
        return [report for pool in placed for report in self._reports(pool, placed[pool])]

    def terminate(self, targets: Sequence[Target]) -> None:
        """Those whose pool has gone."""
        for pool, handles in self._placed([target.handle for target in targets], ours=set()).items():
            ids = {handle.job_id for handle in handles} & self._log(pool).jobs.keys()
            if named := [(each.handle.job_id, each.indices) for each in targets if each.handle.job_id in ids]:
                self._wind_up(os.path.join(self._root, pool), stdin=json.dumps(named))

    def refuse_unfinished(self, targets: Sequence[Target], purpose: str) -> None:
        for pool, handles in self._placed([target.handle for target in targets], ours=set()).items():
            for report in self._reports(pool, handles):
                if report.state not in _ENDED and any(_is_about(report, target) for target in targets):
                    raise DeniedByDrmsException(
                        f"job {report.job_id} belongs to the local pool {pool!r}, and can only {purpose}"
                        f" from there, not from {self._own!r}"
                    )

    def _log(self, pool: str) -> "Replay":
        from .supervisor.replay import Replay  # Most state folders have one pool.

        try:
            return Replay(os.path.join(self._root, pool))
        except (OSError, Refusal) as error:
            raise DrmCommunicationException(f"cannot read the local pool {pool!r}: {error}") from error

    def _jobs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each unfinished job's pool and spec, by the logs."""
        try:
            pools = os.listdir(self._root) if os.path.isdir(self._root) else []
        except OSError as error:
            raise DrmCommunicationException(f"cannot list the local pools: {error}") from error
        for pool in set(pools) - {self._own}:
            yield from ((pool, job.spec) for job in self._log(pool).jobs.values())

    def _placed(self, handles: Sequence[Handle], ours: set[str]) -> dict[str, list[Handle]]:
        """The jobs that belong to other pools, by their names. An id is unique in the state folder."""
        unplaced = any(not handle.cluster and handle.job_id not in ours for handle in handles)
        pools = {spec["id"]: pool for pool, spec in self._jobs()} if unplaced else {}
        placed: dict[str, list[Handle]] = {}
        for handle in handles:
            if (pool := handle.cluster or pools.get(handle.job_id, self._own)) != self._own:
                placed.setdefault(pool, []).append(handle)
        return placed

    def _reports(self, pool: str, handles: Sequence[Handle]) -> list[Report]:
        """While its pool lives, a job is alive until its exit records say otherwise."""
        is_gone = (log := self._log(pool)).is_pool_gone()
        # A job that is held, or waits for one that is, rests as well without a supervisor.
        if is_gone and any(job.runs or job.awaits_turn() for job in log.jobs.values()):
            self._wind_up(log.folder, stdin="[]")
            log = self._log(pool)
        reports = []
        for handle in handles:
            rows = status.recorded_rows(self._host, handle)
            rows += [row for _, row in log.unwritten if row["id"] == handle.job_id]
            left: set[int | None] = set(handle.indices) if handle.indices else {None}
            left.difference_update(*map(indices_of, rows))
            if left and (job := log.jobs.get(handle.job_id)):
                rows = job.live_rows(time.time()) + rows
            elif left and not is_gone:
                indices = runs(index for index in left if index is not None)
                reports.append(Report(job_id=handle.job_id, indices=indices, state=None, cluster=pool))
            reports += status.reports(pool, self._host.user, rows)
        return reports


def _is_about(report: Report, target: Target) -> bool:
    if report.job_id != target.handle.job_id:
        return False
    return not target.indices or any(index in part for part in report.indices for index in target.indices)
