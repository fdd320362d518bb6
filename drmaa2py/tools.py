"""Small helpers for programs that are built on the library, such as an engine's adapter or a command line."""

import contextlib
import importlib
import os
import shlex
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Literal, NamedTuple

from drmaa2py import (
    Drmaa2Exception,
    InvalidArgumentException,
    Job,
    JobInfo,
    JobTemplate,
    Settings,
    UnsupportedOperationException,
    create_job_session,
    destroy_session,
)
from drmaa2py._model import values
from drmaa2py._model.struct import checked, set_fields
from drmaa2py._model.templates import memory_per_machine, merge_fields, time_limit
from drmaa2py._site import config, documents, plugins
from drmaa2py._site.scheduler import choose_contact
from drmaa2py._site.settings import resolve
from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Backend, Host

if TYPE_CHECKING:
    from drmaa2py import JobSession
    from drmaa2py._api.cleaning import Cleaned, SessionSize, clean_sessions, session_size
    from drmaa2py._api.stored_jobs import JobRow, current_rows, select_jobs, stored_jobs
    from drmaa2py._api.tails import last_error_line, tail_bytes
    from drmaa2py._site.options import Options, explain_options
    from drmaa2py._site.script_files import read_script, script_dialects
else:  # a short command needs few of these, so each module is loaded on first use
    _LATE = {
        "_api.cleaning": "Cleaned SessionSize clean_sessions session_size",
        "_api.stored_jobs": "JobRow current_rows select_jobs stored_jobs",
        "_api.tails": "last_error_line tail_bytes",
        "_site.options": "Options explain_options",
        "_site.script_files": "read_script script_dialects",
    }

    def __getattr__(name: str) -> object:
        for module, names in _LATE.items():
            if name in names.split():
                return getattr(importlib.import_module(f"drmaa2py.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Cleaned",
    "Contact",
    "JobRow",
    "Options",
    "SessionSize",
    "clean_sessions",
    "config_files",
    "current_rows",
    "detect_schedulers",
    "effective_template",
    "explain_failure",
    "explain_options",
    "get_contact",
    "get_host",
    "get_settings",
    "last_error_line",
    "memory_per_machine",
    "merge_fields",
    "needs_extra",
    "open_worker_session",
    "parse_duration",
    "read_options",
    "read_script",
    "read_template",
    "script_dialects",
    "select_jobs",
    "session_size",
    "set_fields",
    "stored_jobs",
    "summarize",
    "tail_bytes",
    "time_limit",
    "worker_template",
]

_LAST_CHARACTERS = 4000


def summarize(info: JobInfo) -> str:
    """How a job ended, in one line: its reason, signal, exit status and annotation, as far as they are known."""
    facts = [
        info.termination_reason and info.termination_reason.name,
        info.terminating_signal,
        None if info.exit_status is None else f"exit status {info.exit_status}",
        info.annotation,
    ]
    return ", ".join(fact for fact in facts if fact)


def explain_failure(job: Job) -> str:
    """An ended job's summary, and the end of its standard error. It reads a file, so it may block."""
    info = job.last_info
    text = f"job {job.job_id} ended: {summarize(info)}"
    try:
        end = job.read_error()[-_LAST_CHARACTERS:].strip()
    except (Drmaa2Exception, OSError) as error:
        return f"{text}\nIts standard error cannot be read: {error}"
    return f"{text}\nThe end of {info.error_path}:\n{end}" if end else text


def open_worker_session(session_name: str | None, contact: str | None) -> "JobSession":
    """Create or open a session for jobs that need this Python and these files. It refuses an SSH contact."""
    session = create_job_session(session_name, contact, exist_ok=True)
    if session.is_remote:
        session.close()
        if session_name is None:
            destroy_session(session)
        raise UnsupportedOperationException(
            f"contact: workers need this Python and these files, which {session.contact} lacks; run this there"
        )
    return session


def worker_template(template: JobTemplate | None, job_name: str) -> JobTemplate:
    """Check a user's template to which an adapter will add the command, and give it a name if it has none."""
    if template is None:
        return JobTemplate(job_name=job_name)
    if not isinstance(template, JobTemplate):
        raise InvalidArgumentException(f"template: expected a JobTemplate, got {template!r}")
    for field in ("remote_command", "args"):
        if getattr(template, field):
            raise InvalidArgumentException(f"{field}: leave it unset, since the worker is the job's command")
    return template.replace(job_name=template.job_name or job_name)


def get_host(session: "JobSession") -> Host:
    """The machine that has the session's job folder, for reading and writing `get_files_folder()` over SSH too."""
    return session._scheduler.host


def effective_template(session: "JobSession", template: JobTemplate) -> JobTemplate:
    """The template as the session would submit it, with the contact's defaults and the category's fields."""
    return session._planner().plan(template).template


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports: if a module is missing, the error says which extra of drmaa2py to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}; install it with: pip install 'drmaa2py[{extra}]'", name=error.name
        ) from error


def read_template(path: str | os.PathLike[str]) -> JobTemplate:
    """The template whose fields are in a TOML or JSON file. An error names the file and the place in it."""
    with documents.within(name := checked("path", values.path, path)):
        return documents.read_template(documents.read_document(name))


def read_options(
    options: str | Iterable[str], dialect: str, session: "JobSession | None" = None
) -> JobTemplate:
    """A template with what a submit command's options ask for, such as `"--mem=4G --qos=high"` in "slurm".

    On the scheduler of that name, an option with no field is a native option. If the `session` is on another,
    those that name a partition, account, QOS, constraint or mail are set aside, with one warning, and any other
    raises `UnsupportedAttributeException`.
    """
    from drmaa2py._site.options import template_of

    words = checked("options", shlex.split if isinstance(options, str) else values.words, options)
    return template_of(words, dialect, session.backend_name if session else dialect)


def parse_duration(text: str) -> timedelta:
    """Read seconds, "90m" or "1:30:00", as a template's fields do."""
    try:
        return values.duration(text)
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentException(str(error)) from None


def config_files() -> dict[str, bool]:
    """The configuration files in the order in which they are read, the user's own last, and whether each exists."""
    paths = config.config_files()
    if not os.environ.get("DRMAA2PY_CONFIG"):
        paths = [config.SYSTEM_FILE, config.user_file()]
    return {path: os.path.exists(path) for path in paths}


def get_settings() -> Settings:
    """The settings that the variables, the configuration and the defaults give. `job_dir` is None by default."""
    return Settings(**resolve(None, config.load_config())._asdict())


class Contact(NamedTuple):
    """What a contact's name stands for."""

    name: str
    """As it was given, or the default that was chosen."""
    url: str
    """Its address, which is the name unless the configuration says otherwise."""
    job_dir: str | None
    """The setting for this contact, as the user has written it; None where the default applies."""
    source: Literal["argument", "variable", "configuration", "detection"]
    """Where the name came from. The variable is `DRMAA2PY_CONTACT`."""


def get_contact(name: str | None = None) -> Contact:
    """The contact of that name, or the default one. Its scheduler is not asked, and may be down."""
    loaded = config.load_config()
    chosen = choose_contact(name, loaded)
    found = Contact(chosen.name, chosen.url, resolve(None, loaded, chosen.job_dir).job_dir, "detection")
    if name is not None:
        return found._replace(source="argument")
    if os.environ.get("DRMAA2PY_CONTACT"):
        return found._replace(source="variable")
    return found._replace(source="configuration") if loaded.settings.get("contact") else found


def detect_schedulers() -> dict[str, str]:
    """Each scheduler that has a backend, and in words what there is of it on this machine."""
    found = {}
    for name in sorted(plugins.installed()):
        try:
            if not (backend := plugins.load_backend(name)).is_fallback:
                found[name] = _detection(backend)
        except Drmaa2Exception as error:
            found[name] = str(error)
    return found


class _RecordingHost(ThisHost):
    """Notes the commands that a backend looks for, and where they are."""

    def __init__(self) -> None:
        super().__init__()
        self.sought: dict[str, str | None] = {}

    def which(self, command: str) -> str | None:
        self.sought[command] = super().which(command)
        return self.sought[command]


def _detection(backend: type[Backend]) -> str:
    is_set_up = backend.detect(host := _RecordingHost())
    if missing := [command for command, path in host.sought.items() if path is None]:
        return f"no {missing[0]} on the PATH"
    paths = ", ".join(filter(None, host.sought.values()))
    if is_set_up:
        return f"configured{paths and f', with {paths}'}"
    return f"not configured{paths and f', though there is {paths}'}"
