"""The jobs of other pools, as of another machine that shares the state folder. Only their files can be seen."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from drmaa2py.backend import DeniedByDrmsException, DrmCommunicationException, Handle, Host, Report, runs

from .status import Reader, recorded_rows
from .supervisor import protocol, spool
from .supervisor.replay import Replay


class OtherPools:
    """`root` holds the folders of all pools, and `own` names ours."""

    def __init__(self, host: Host, root: str, own: str) -> None:
        self._host, self._root, self._own = host, root, own

    def find(self, tag: str) -> list[Handle]:
        return [Handle(spec["id"], pool) for pool, spec in self._jobs() if spec["tag"] == tag]

    def query(self, handles: Sequence[Handle], ours: set[str]) -> list[Report]:
        """`ours` are ids that our own pool is known to have."""
        return [report for placed in self._placed(handles, ours) for report in self._reports(*placed)]

    def refuse_unfinished(self, handles: Sequence[Handle], purpose: str) -> None:
        for handle, pool in self._placed(handles, ours=set()):
            if any(report.state is None for report in self._reports(handle, pool)):
                raise DeniedByDrmsException(
                    f"job {handle.job_id} belongs to the local pool {pool!r}, and can only {purpose} from"
                    f" there, not from {self._own!r}"
                )

    def _jobs(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each unfinished job's pool and spec, by the logs."""
        try:
            for pool in os.listdir(self._root) if os.path.isdir(self._root) else ():
                if pool != self._own:
                    for job in Replay(spool.read_log(os.path.join(self._root, pool)), None).jobs.values():
                        yield pool, job.spec
        except (OSError, protocol.Refusal) as error:
            raise DrmCommunicationException(f"cannot read the other local pools: {error}") from error

    def _placed(self, handles: Sequence[Handle], ours: set[str]) -> list[tuple[Handle, str]]:
        """The jobs that belong to another pool, each with its name. An id is unique in the state folder."""
        unplaced = any(not handle.cluster and handle.job_id not in ours for handle in handles)
        pools = {spec["id"]: pool for pool, spec in self._jobs()} if unplaced else {}
        placed = [(handle, handle.cluster or pools.get(handle.job_id, self._own)) for handle in handles]
        return [(handle, pool) for handle, pool in placed if pool != self._own]

    def _reports(self, handle: Handle, pool: str) -> list[Report]:
        """A job that we cannot see is alive until its exit records say otherwise."""
        reports = Reader(pool, self._host.user).reports(recorded_rows(self._host, handle))
        ended = {index for report in reports for part in report.indices for index in part}
        left = runs(set(handle.indices or ()) - ended)
        if left or not reports:
            reports.append(Report(job_id=handle.job_id, indices=left, state=None, cluster=pool))
        return reports
