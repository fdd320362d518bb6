"""From a contact to a backend, and what that backend can do."""

import functools
import os

from drmaa2py._forks import cached
from drmaa2py._model import values
from drmaa2py._model.enums import Capability
from drmaa2py._model.errors import InvalidArgumentException, suggest
from drmaa2py._model.struct import checked
from drmaa2py._site import plugins
from drmaa2py._site.address import parse_url, without_repeats
from drmaa2py._site.config import Config, Contact
from drmaa2py._site.host import SiteHost
from drmaa2py._site.settings import Resolved
from drmaa2py._site.this_host import Pinned, ThisHost
from drmaa2py.backend import (
    SCHEDULER_FIELDS,
    Allocations,
    Backend,
    Dependencies,
    Estimates,
    History,
    Monitoring,
    Site,
    Traits,
)

# What the job script and the poller give every scheduler.
_CORE_FIELDS = """
    remote_command args job_environment clean_environment setup working_directory input_path output_path
    error_path join_files job_name job_category rerunnable resource_limits time_limit deadline_time
    machine_os machine_arch container stage_in_files stage_out_files launch warning_time warning_signal
    retry indices script script_dialect secret_environment
"""
_DEPENDENCY_FIELDS = ("after_success", "after_failure", "after_any")
_CORE_CALLS = """
    run_job run_jobs run_job_soon subscribe run_bulk_jobs run_array resubmit get_attempts render reap
    register_event_notification close get_job get_jobs get_job_array find_job get_state get_info as_future
    wait_started wait_terminated wait_any_started wait_any_terminated wait_all_terminated as_completed
    read_output read_error tail create_job_session open_job_session
"""
_MONITORING_CALLS = ("monitoring", "get_all_jobs", "get_all_queues", "get_all_machines")
_RESERVATION_CALLS = (
    *("request_reservation", "get_reservation", "get_reservations", "get_all_reservations"),
    *("create_reservation_session", "open_reservation_session"),
)
_CAPABILITIES = {
    Capability.CALLBACK: "register_event_notification",
    Capability.BULK_JOBS_MAXPARALLEL: "max_parallel",
    Capability.JT_EMAIL: "email_on_started",
    Capability.JT_STAGING: "stage_in_files",
    Capability.JT_DEADLINE: "deadline_time",
    Capability.JT_MAXSLOTS: "max_slots",
    Capability.JT_ACCOUNTINGID: "accounting_id",
    Capability.RESERVE_SLOTS: "reserve_slots",
}


class Scheduler:
    """A backend at one site. Sessions with the same address, cluster and settings share one."""

    def __init__(self, contact: Contact, settings: Resolved, config: Config, pinned: Pinned) -> None:
        self.url, self.settings = contact.url, settings
        self.name, destination, options = parse_url(contact.url)
        backend = plugins.load_backend(self.name, config.contacts)
        options = {**contact.options, **options}
        known = backend.options | ({"directory"} if destination else set())
        for key in options.keys() - known:
            raise InvalidArgumentException(
                f"{contact.place}: {self.name} has no option {key!r}{suggest(key, known)}"
            )
        programs = backend.programs | {"ssh"}
        for key in contact.commands.keys() - programs if backend.programs else ():
            raise InvalidArgumentException(
                f"{contact.place}: commands: {self.name} has no command {key!r}{suggest(key, programs)}"
            )
        self.host: SiteHost
        if destination is None:
            self.host = ThisHost(settings.command_timeout, contact.commands, pinned)
        elif backend.is_fallback:
            raise InvalidArgumentException(f"{contact.place}: {self.name} runs jobs only on this machine")
        else:
            from drmaa2py._site.ssh.host import SshHost

            directory = options.pop("directory", "~")
            self.host = SshHost(destination, directory, settings.command_timeout, contact.commands)
        self.backend = backend(Site(host=self.host, options=options, state_dir=settings.state_dir))
        self.accounting = self.backend if isinstance(self.backend, History) else None

    @cached
    def shell(self) -> str:
        """What runs the job script."""
        return self.host.which("/bin/bash") or "/bin/sh"

    @cached
    def traits(self) -> Traits:
        """Asked for on first use, so that a session opens during an outage."""
        return self.backend.describe()

    @property
    def is_described(self) -> bool:
        """Whether `traits` needs no command."""
        return "traits" in vars(self)

    @cached
    def features(self) -> frozenset[str]:
        """The names of the template fields and calls that work here."""
        return features_of(self.backend, self.traits)

    def supports(self, feature: Capability | str) -> bool:
        if isinstance(feature, str) and feature in Capability.__members__:
            feature = Capability[feature]
        if isinstance(feature, Capability):
            feature = _CAPABILITIES.get(feature, "request_reservation")
        return isinstance(feature, str) and feature in self.features


def features_of(backend: Backend, traits: Traits) -> frozenset[str]:
    features = {*_CORE_FIELDS.split(), *_CORE_CALLS.split(), *(traits.fields & SCHEDULER_FIELDS)}
    features.update(action.value for action in traits.actions)
    if "terminate" in features:
        features.add("terminate_all")
    features.update(["shared_folder"] * (not traits.transfers_files))
    if "min_slots" in features:
        features.add("tasks_per_node")
    if traits.dependencies >= Dependencies.ENDED:
        features.add("dependencies_unattended")
    if "dependencies_unattended" in features or {"submit_as_hold", "hold", "release"} <= features:
        features.update(_DEPENDENCY_FIELDS, ["max_parallel"])
    if traits.retries or traits.requeues_with_more:
        features.add("retry_unattended")
    if isinstance(backend, Monitoring):
        features.update(_MONITORING_CALLS)
    if isinstance(backend, Estimates):
        features.add("estimate_start")
    has_steps = isinstance(backend, Allocations)
    if has_steps or not traits.transfers_files:  # else steps are asked for through the job folder
        features.update(["allocate", "get_steps"], ["spawn"] * has_steps)
    if traits.reserves:
        features.update(_RESERVATION_CALLS, ["reserve_slots"] * traits.reserves_slots)
    return frozenset(features)


_schedulers: dict[str, Scheduler] = {}


def scheduler_for(contact: Contact, settings: Resolved, config: Config) -> Scheduler:
    name, destination, _ = parse_url(contact.url)
    backend = plugins.load_backend(name, config.contacts)
    pinned = {name: os.environ.get(name) for name in (() if destination else backend.cluster_variables)}
    if not backend._keeps_state:  # so all state folders share its polls
        settings = settings._replace(state_dir="")
    key = repr((contact.url, pinned, contact.commands, contact.options, settings._replace(job_dir="")))
    return _schedulers.get(key) or _schedulers.setdefault(key, Scheduler(contact, settings, config, pinned))


def choose_contact(name: str | None, config: Config) -> Contact:
    """The contact of that name, or the default one."""
    if name is None:
        name = os.environ.get("DRMAA2PY_CONTACT") or config.settings.get("contact")
        name = name or _detect(frozenset(os.environ.items()))
    return _named(without_repeats(checked("contact", values.name, name)), config)


def stored_contact(name: str, url: str, config: Config) -> Contact:
    """A session stays with the scheduler that has its jobs, whatever has become of the configuration."""
    return _named(name, config)._replace(url=url)


def _named(name: str, config: Config) -> Contact:
    """Options may follow a configured name too, and then win over its own."""
    stem, _, options = name.partition("?")
    if name in config.contacts or stem not in config.contacts:
        return config.contacts.get(name) or Contact(name, name)
    url = config.contacts[stem].url
    return config.contacts[stem]._replace(name=name, url=f"{url}{'&' if '?' in url else '?'}{options}")


@functools.lru_cache(maxsize=1)
def _detect(_environment: object) -> str:
    """Detection runs commands, so it is repeated only when the environment has changed."""
    return plugins.detect(ThisHost())
