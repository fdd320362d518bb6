"""Running a scheduler's commands in a clean environment, and sorting their failures."""

import math
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from drmaa2py._model.errors import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    HostUnreachable,
    InvalidArgumentException,
    OutcomeUnknown,
)
from drmaa2py.backend._host import ErrorTable, Result
from drmaa2py.backend._interface import Site
from drmaa2py.backend._text import batches, without

T = TypeVar("T")


class Variables(NamedTuple):
    """What a scheduler's variables mean. A name that ends in `*` stands for all that begin so."""

    of_job: Collection[str] = ()
    """The scheduler sets these for each job, so no job inherits them."""
    job_marker: str = ""
    """A variable that is set only inside a job."""
    of_parent: Collection[str] = ()
    """Inside a job, these describe that job too. Outside one they are the user's own."""
    unwanted: Collection[str] = ()
    """These change what the commands print or do, so the commands do not get them."""
    fixed: Mapping[str, str] = {}
    """The commands get these, such as a time zone."""

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        """What a job may inherit."""
        inside_job = self.job_marker in environment
        return _dropping(environment, [*self.of_job, *(self.of_parent if inside_job else ())])

    def for_commands(self, environment: dict[str, str]) -> dict[str, str]:
        """What the scheduler's commands get."""
        return {**_dropping(environment, self.unwanted), **self.fixed}

    def only(self, environment: dict[str, str], names: Collection[str]) -> dict[str, str]:
        """The named and the fixed ones, for a submit command that would copy all that it gets to the job."""
        others = _dropping(environment, names)
        return self.for_commands(without(environment, others))


def _dropping(environment: dict[str, str], names: Collection[str]) -> dict[str, str]:
    return without(environment, set(names), *(name[:-1] for name in names if name.endswith("*")))


def error_table(meanings: Mapping[type[Drmaa2Exception], Iterable[str]]) -> ErrorTable:
    """From each exception's pieces of messages. An earlier exception wins."""
    return [(piece, kind) for kind, pieces in meanings.items() for piece in pieces]


def explained(error: Drmaa2Exception, cause: str) -> Drmaa2Exception:
    """The error, with its cause or a piece of advice put before the scheduler's words."""
    error.args = (f"{cause}: {error}",)
    return error


class Client:
    """Runs the commands of one cluster. A subclass adds the questions that its backend asks, and keeps facts."""

    variables: Variables = Variables()
    errors: ErrorTable = ()
    complaint: str = ""
    """A regular expression for a line of standard error that means failure even under exit status 0.

    A command that only reads has not failed if it also gave an answer.
    """

    def __init__(self, site: Site) -> None:
        self.site, self.host = site, site.host

    def environment(self) -> dict[str, str]:
        """The commands' variables."""
        return self.variables.for_commands(self.host.environment())

    def in_users_zone(self, variables: dict[str, str]) -> dict[str, str]:
        """With the user's own TZ, for a submit command that tells the job its zone and is given no time."""
        zone = self.host.variable("TZ")
        return without(variables, ["TZ"]) | ({} if zone is None else {"TZ": zone})

    def directory(self) -> str:
        """Where jobs are submitted from: the caller's directory, unless that is gone."""
        try:
            return self.host.directory()
        except InvalidArgumentException:
            return "/"

    def run(self, argv: Sequence[str], *, timeout: float | None = None) -> Result:
        """Run a command, whatever its exit status."""
        return self.host.run(argv, environment=self.environment(), timeout=timeout)

    def ask(self, argv: Sequence[str]) -> Result:
        """Run a command that changes nothing, so that a hang leaves no outcome open."""
        try:
            return self.run(argv)
        except OutcomeUnknown as hang:
            kind = HostUnreachable if isinstance(hang, HostUnreachable) else DrmCommunicationException
            error = kind(*hang.args)
            error.command = hang.command
            raise error from None

    def read(self, argv: Sequence[str], *harmless: str) -> Result:
        """`ask`, and raise if the command fails. Any failure but a denial counts as an outage."""
        result = self.ask(argv)
        if (result.status or not result.stdout) and (failure := self._failure(result, harmless)):
            denials = [entry for entry in self.errors if entry[1] is DeniedByDrmsException]
            raise failure.error(denials, DrmCommunicationException)
        return result

    def change(self, argv: Sequence[str], *harmless: str) -> None:
        """Run a command that changes something, and raise if it fails."""
        self.check(self.run(argv), *harmless)

    def change_each(self, argv: Sequence[str], ids: Sequence[str], *harmless: str, size: int = 1000) -> None:
        """`change` with `size` ids to a command. One that fails does not keep the others from running."""
        for result in [self.run([*argv, *some]) for some in batches(ids, size)]:
            self.check(result, *harmless)

    def check(self, result: Result, *harmless: str) -> None:
        """Raise if a command that changes something has failed, unless each complaint holds a harmless piece."""
        if failure := self._failure(result, harmless):
            raise failure.error(self.errors, OutcomeUnknown)

    def _failure(self, result: Result, harmless: Collection[str]) -> Result | None:
        """The result, less its harmless lines, if it is a failure. A wrapper's banner is no complaint."""
        lines = result.stderr.splitlines()
        others = [line for line in lines if not any(piece in line for piece in harmless)]
        said = "\n".join(others)
        complains = bool(self.complaint and re.search(self.complaint, said, re.MULTILINE))
        is_excused = (
            result.status > 0 and len(others) < len(lines) and not any(p in said for p, _ in self.errors)
        )
        failed = complains or (result.status and not is_excused)
        return result._replace(stdout="" if said else result.stdout, stderr=said) if failed else None


class Cache(Generic[T]):
    """Keeps what a function returns for some seconds, by its arguments. It takes no lock; see `cached`."""

    def __init__(self, load: Callable[..., T], lifetime: float = math.inf) -> None:
        self._load, self._lifetime = load, lifetime
        self._known: dict[Hashable, tuple[float, T]] = {}

    def __call__(self, *arguments: Hashable, fresh: bool = False) -> T:
        known = self._known.get(arguments)
        if fresh or known is None or time.monotonic() > known[0]:
            known = self._known[arguments] = (time.monotonic() + self._lifetime, self._load(*arguments))
        return known[1]
