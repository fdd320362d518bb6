"""The base class for schedulers that are driven through their commands."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException, OutcomeUnknown
from drmaa2py._model.info import MachineInfo
from drmaa2py.backend._client import Client
from drmaa2py.backend._host import Command, Result
from drmaa2py.backend._ids import JobIds
from drmaa2py.backend._interface import SCHEDULER_FIELDS, Backend, Site, Traits
from drmaa2py.backend._machines import ResourceCheck
from drmaa2py.backend._messages import Action, Handle, Target
from drmaa2py.backend._options import NativeOptions, Option, OptionFor
from drmaa2py.backend._script import Launcher, ShellWords

if TYPE_CHECKING:
    from drmaa2py.backend._requests import Request


class CommandBackend(Backend):
    """A backend that is mostly declarations. It needs three methods: `version`, `submit_command` and `query`.

    Given no handles, `query` must report all the user's jobs, or else `find` must be overridden. A declaration
    that depends on the site can be a `cached` property, and any method can be overridden.
    """

    interface_version = 2
    sends_claim = True
    _keeps_state = False

    name: str
    """The scheduler's name, as people write it."""
    shell: ShellWords
    launcher: Launcher | None = None
    client_class: type[Client] = Client
    """What runs the commands. Its instance is `self.client`."""
    ids: JobIds = JobIds()
    job_id_pattern: str
    """The line with which the submit command accepts a job, as in `Traits.plain_answer`. Python must read it alike."""
    other_id_pattern: str = ""
    """A regular expression for other ways to say so, searched for in both streams. Its first group is the id."""
    routine_pattern: str = ""
    """A regular expression for what the submit command says of itself, which is no part of the site's notice."""
    options_for: Mapping[str, OptionFor] = {}
    """The template fields that each become one option, and `time_limit` in seconds; see `flag`."""
    other_fields: Collection[str] = ()
    """The template fields that `other_options` honours."""
    native: NativeOptions | None = None
    """How to read `native_options`. Without it they are refused."""
    controls: Mapping[Action, Sequence[str]]
    """The command for each action. Ids follow it."""
    gone: Sequence[str] = ()
    """Pieces of the messages which say that a job has ended or is unknown. They do not fail a TERMINATE."""
    elastic: bool = False
    """As in `Traits`. No job is then checked against the machines."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.client = self.client_class(site)
        self.resource_check = ResourceCheck(self.machines_for)

    @abstractmethod
    def version(self) -> str:
        """The scheduler's version. Raises if the commands are not this scheduler's."""

    def describe(self) -> Traits:
        """What follows from the declarations. Add the rest to it with `_replace`."""
        fields = {*self.options_for, *self.other_fields, *(["native_options"] if self.native else [])}
        return Traits(
            version=self.version(),
            drms_name=self.name,
            shell=self.shell,
            launcher=self.launcher,
            fields=SCHEDULER_FIELDS & fields,
            actions=frozenset(self.controls),
            plain_answer=self.job_id_pattern,
            elastic=self.elastic,
        )

    def task_id(self, array_id: str, index: int) -> str:
        """As `ids` spells it."""
        return self.ids.of_task(array_id, index)

    def parse_id(self, job_id: str) -> Target | None:
        """As `ids` reads it."""
        return self.ids.parse(job_id)

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        """As the client's `variables` say."""
        return self.client.variables.inheritable(environment)

    # Submitting: prepare a command, send it, and read the answer.

    def command(self, request: Request) -> list[str]:
        """The argv of what `prepare` gives."""
        return list(self.prepare(request).argv)

    def description(self, request: Request) -> str:
        """The standard input of what `prepare` gives, unless that ends as the script does."""
        stdin = self.prepare(request).stdin or ""
        return "" if stdin.endswith(request.script.partition("\n")[2]) else stdin

    def submit(self, request: Request) -> Handle:
        """An override must submit through `send`, which writes the job's files."""
        return self.read_answer(request, self.send(request, self.prepare(request)))

    def prepare(self, request: Request) -> Command:
        """The submit command. Raises for a request that is known to be unmeetable."""
        options = [*self._declared_options(request), *self.other_options(request)]
        if request.native_options and self.native:
            options = self.native.merge(options, request.native_options, request.raised)
        if not self.elastic:
            self.check_resources(request)
        return self.submit_command(request, options)

    def _declared_options(self, request: Request) -> Iterable[Option]:
        given = {"submit_as_hold": request.hold, "time_limit": request.time_limit}
        for field, option_for in self.options_for.items():
            value = given[field] if field in given else getattr(request.template, field)
            if value or (value == 0 and value is not False):
                yield option_for(field, value)

    def other_options(self, request: Request) -> Iterable[Option]:
        """The options that `options_for` cannot express. Native options can replace these too."""
        return ()

    def machines_for(self, queue: str | None) -> list[MachineInfo]:
        """The machines that the jobs of a queue, or with None any job, can use. With none, no job is checked."""
        return []

    def check_resources(self, request: Request) -> None:
        """Refuse a job that fits no machine, which many schedulers would accept and keep for ever."""
        if self.native and self.native.sets_resources(request.native_options, request.raised):
            return
        if problem := self.resource_check.problem(request.template, request.template.queue_name):
            raise InvalidArgumentException(problem)

    @abstractmethod
    def submit_command(self, request: Request, options: Sequence[Option]) -> Command:
        """From the options, with the native ones merged in. The job must carry `request.tag`."""

    def send(self, request: Request, command: Command) -> Result:
        """Run a submit command, by default in the caller's directory and with the client's variables."""
        if command.environment is None:
            command = command._replace(environment=self.client.environment())
        if not command.directory:
            command = command._replace(directory=self.client.directory())
        # A backend may replace the first job that it submits, if a prerequisite ends at that moment.
        depends = request.after_any or request.after_success or request.after_failure
        return self.host.submit(command, request.claim, "" if depends else self.job_id_pattern)

    def read_answer(self, request: Request, result: Result) -> Handle:
        """The new job, with all else that was said as its notice. A banner may hold numbers, so one id must show."""
        ids, notice = set(), []
        for stream, pattern in ((result.stdout, self.job_id_pattern), (result.stderr, "")):
            for line in filter(None, map(str.strip, stream.splitlines())):
                match = pattern and re.fullmatch(pattern, line)
                if match := match or (self.other_id_pattern and re.search(self.other_id_pattern, line)):
                    ids.add(match[1])
                elif said := re.sub(self.routine_pattern, "", line):
                    notice.append(said)
        if len(ids) == 1 and not result.status:
            return Handle(ids.pop(), notice="\n".join(notice))
        raise result.error(default=OutcomeUnknown) if ids else self.submit_error(request, result)

    def submit_error(self, request: Request, result: Result) -> Drmaa2Exception:
        """Why the submit command gave no id. Under exit status 0 its words may be a banner's, and prove nothing."""
        return result.error(self.client.errors if result.status else (), OutcomeUnknown)

    def find(self, tag: str) -> list[Handle]:
        """Among the jobs that `query` reports when it is given no handles."""
        return list(dict.fromkeys(Handle(r.job_id, r.cluster) for r in self.query([]) if r.tag == tag))

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        """Run the action's command in `controls`, with many ids at a time."""
        harmless = self.gone if action is Action.TERMINATE else ()
        self.client.change_each(self.controls[action], self.ids.spell(targets), *harmless)
