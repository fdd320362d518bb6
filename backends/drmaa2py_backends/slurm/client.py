"""Running Slurm's commands against one cluster, and remembering what it is like."""

import time
from collections.abc import Collection, Mapping, Sequence

from drmaa2py.backend import (
    DeniedByDrmsException,
    DrmCommunicationException,
    Host,
    InvalidArgumentException,
    MachineInfo,
    Result,
    batches,
)
from drmaa2py_backends.slurm import cluster, environment, errors, ids
from drmaa2py_backends.slurm.tables import Table

_LAYOUT_LIFETIME = 300


class Client:
    """`name` is empty for the cluster of this machine's slurm.conf."""

    def __init__(self, host: Host, name: str) -> None:
        self._host = host
        self._aim = [f"--clusters={name}"] if name else []
        self._config: cluster.Config | None = None
        self._layout: tuple[float, cluster.Layout] | None = None

    def aimed(self, argv: Sequence[str]) -> list[str]:
        return [argv[0], *self._aim, *argv[1:]]

    def sbatch(self, argv: Sequence[str], script: str, variables: Mapping[str, str]) -> Result:
        try:
            directory = self._host.directory()
        except InvalidArgumentException:  # sbatch fails in a folder that is gone, even with --chdir
            directory = "/"
        return self._host.run(argv, stdin=script, environment=variables, directory=directory)

    def run(self, argv: Sequence[str], timeout: float | None = None, stdin: str | None = None) -> Result:
        variables = environment.for_queries(self._host.environment())
        return self._host.run(self.aimed(argv), stdin=stdin, environment=variables, timeout=timeout)

    def squeue(self, options: Sequence[str], fields: Sequence[str]) -> list[list[str]]:
        """Without `--array`, the waiting tasks of an array are one row."""
        table = Table(fields)
        return table.rows(self._ask(["squeue", "--all", *options, *table.squeue_options()]))

    def sacct(self, wanted: Collection[str], fields: Sequence[str]) -> list[list[str]]:
        table = Table(fields)
        options = table.sacct_options() + ["--federation"] * any(map(ids.is_federated, wanted))
        lists = (",".join(batch) for batch in batches(sorted(wanted), 2000))
        answers = (self._ask(["sacct", *options, f"--jobs={jobs}"]) for jobs in lists)
        return [row for answer in answers for row in table.rows(answer)]

    def show(self, kind: str) -> str:
        result = self.run(["scontrol", "--all", "--oneliner", "show", kind])
        if result.status and "Access/permission denied" in result.stderr:
            denial = result.error(default=DeniedByDrmsException)
            raise errors.explained(
                denial, f"this site shows its {kind}s only to administrators (PrivateData)"
            )
        if result.status:
            raise result.error(default=DrmCommunicationException)
        if not result.stdout.endswith("\n"):
            raise errors.partial_answer(result)
        return result.stdout

    def show_if_permitted(self, kind: str) -> str:
        """Nothing if the site keeps it private, so that a check that needs it is skipped."""
        try:
            return self.show(kind)
        except DeniedByDrmsException:
            return ""

    def _ask(self, argv: Sequence[str]) -> Result:
        result = self.run(argv)
        if result.status:
            raise result.error(default=DrmCommunicationException)
        return result

    def machines(self, names: Collection[str] | None = None) -> list[MachineInfo]:
        return cluster.parse_machines(self.show("node"), None if names is None else set(names))

    def config(self) -> cluster.Config:
        if self._config is None:
            result = self._ask(["scontrol", "show", "config"])
            if not (config := cluster.parse_config(result.stdout)):
                raise errors.partial_answer(result)
            self._config = config
        return self._config

    def is_known_as(self, name: str) -> bool:
        """Asks nothing, since it follows a submission, whose id must not be lost to a failed query."""
        return self._aim == [f"--clusters={name}"] or (self._config is not None and self._config.name == name)

    def layout(self, *, fresh: bool = False) -> cluster.Layout:
        known = self._layout
        if fresh or known is None or time.monotonic() > known[0]:
            machines = cluster.parse_machines(self.show_if_permitted("node"))
            queues = cluster.parse_queues(self.show_if_permitted("partition"), machines)
            layout = cluster.Layout({q.name or "": q for q in queues}, {m.name or "": m for m in machines})
            known = self._layout = (time.monotonic() + _LAYOUT_LIFETIME, layout)
        return known[1]

    def qos_may_lift_time_limit(self) -> bool:
        if not self.config().has_accounting:
            return False
        if not self._host.which("sacctmgr"):
            return True
        result = self._host.run(["sacctmgr", "--noheader", "--parsable2", "show", "qos", "format=Flags"])
        return bool(result.status) or "PartitionTimeLimit" in result.stdout
