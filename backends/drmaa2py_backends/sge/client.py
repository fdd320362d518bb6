"""Running Grid Engine's commands, and remembering what the cell is like."""

import re
import time
from collections.abc import Mapping, Sequence

from drmaa2py.backend import (
    DeniedByDrmsException,
    DrmCommunicationException,
    Host,
    InvalidArgumentException,
    Option,
    Report,
    ReservationInfo,
    Result,
    batches,
    cached,
    without,
)
from drmaa2py_backends.sge import cluster, jobs, options, parallel, reservations
from drmaa2py_backends.sge.cell import Cell, parse_cell
from drmaa2py_backends.sge.environment import common_folder, for_commands
from drmaa2py_backends.sge.errors import ERRORS
from drmaa2py_backends.sge.formats import objects

_IDS_IN_ONE_WORD = 10_000  # Linux allows 128 KiB.
_DEFAULTS_LIFETIME = 5  # Over SSH, reading them would add a round trip to each submission of a burst.
_NOTHING_TO_SHOW = r"^no .* defined|^No cluster queue"


class Client:
    """The commands of the cell that the user's variables name."""

    def __init__(self, host: Host, site_options: Mapping[str, str]) -> None:
        self._host = host
        self._site_options = site_options
        self._defaults: dict[tuple[str, ...], tuple[float, list[Option]]] = {}

    def run(self, argv: Sequence[str], stdin: str | None = None) -> Result:
        variables = for_commands(self._host.environment())
        if stdin is None:
            return self._host.run(argv, environment=variables, directory="/")
        if "-a" not in argv:  # The job would see our zone as SGE_O_TZ.
            variables = without(variables, ["TZ"]) | {
                k: v for k, v in self._host.environment().items() if k == "TZ"
            }
        return self._host.run(argv, stdin=stdin, environment=variables, directory=self._directory())

    def _directory(self) -> str:
        """Where qsub runs, which becomes SGE_O_WORKDIR."""
        try:
            return self._host.directory()
        except InvalidArgumentException:
            return "/"

    def defaults(self, name: str) -> list[Option]:
        """The options in the cell's file of this name, and then in the user's."""
        folders = [self._host.home, *([self._directory()] if name == "sge_request" else [])]
        paths = (
            f"{common_folder(self._host.environment())}/{name}",
            *(f"{folder}/.{name}" for folder in folders),
        )
        known = self._defaults.get(paths)
        if known is None or time.monotonic() > known[0]:
            known = self._defaults[paths] = (
                time.monotonic() + _DEFAULTS_LIFETIME,
                self._read_defaults(paths),
            )
        return known[1]

    def _read_defaults(self, paths: Sequence[str]) -> list[Option]:
        try:
            return options.parse_defaults(self._host.read(paths))
        except OSError:  # The command cannot read them either.
            return []

    def listing(self, owner: str, states: str = "prs") -> list[Report]:
        unfiltered = options.unfiltered(self.defaults("sge_qstat"))
        return jobs.parse_listing(self.run(["qstat", "-xml", "-u", owner, "-s", states, "-r", *unfiltered]))

    def details(self, ids: Sequence[str]) -> list[Report]:
        """A pattern of names may stand for an id."""
        answers = [self.run(["qstat", "-xml", "-j", ",".join(s)]) for s in batches(ids, _IDS_IN_ONE_WORD)]
        return [report for answer in answers for report in jobs.parse_details(answer)]

    def reservations(self) -> list[ReservationInfo]:
        """Without their slots and users."""
        return reservations.parse_reservations(self.run(["qrstat", "-xml", "-u", "*"]))

    def queues(self) -> list[dict[str, str]]:
        return objects(self._show("-sq", "*"), "qname")

    def machines(self) -> list[cluster.Machine]:
        return cluster.parse_hosts(self.run(cluster.command(self.cell)))

    def gpus(self, machines: Sequence[cluster.Machine]) -> dict[str, int]:
        if not (resource := self.cell.gpus):
            return {}
        names = [machine.name for machine in machines if resource.name in machine.resources]
        return cluster.count_gpus(self._show_each("-se", names, "hostname"), resource.name)

    @cached
    def cell(self) -> Cell:
        has_environments = bool(self._show("-spl"))
        return parse_cell(self._show("-sconf"), self._show("-sc"), has_environments, self._site_options)

    @cached
    def environments(self) -> list[parallel.Environment]:
        names = [line for line in self._show("-spl").split("\n") if re.fullmatch(r"\S+", line)]
        return parallel.rank(self._show_each("-sp", names, "pe_name"), self.queues())

    def _show(self, *arguments: str) -> str:
        """Part of the configuration. It is empty if there is no such thing, or if the site hides it."""
        result = self.run(["qconf", *arguments])
        if not result.status:
            return result.stdout
        error = result.error(ERRORS, DrmCommunicationException)
        if isinstance(error, DeniedByDrmsException) or re.search(_NOTHING_TO_SHOW, error.output or ""):
            return ""
        raise error

    def _show_each(self, option: str, names: Sequence[str], first_key: str) -> list[dict[str, str]]:
        texts = [self._show(*(word for name in some for word in (option, name))) for some in batches(names)]
        return objects("".join(texts), first_key)
