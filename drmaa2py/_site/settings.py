"""Where state is kept, and how patient the library is."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.struct import Replace, Struct, checked, field, frozen, optional
from drmaa2py._site import paths
from drmaa2py._site.config import Config, xdg_folder


def _seconds(value: values.Duration) -> float:
    return values.duration(value).total_seconds()


def _some_seconds(value: values.Duration) -> float:
    return values.pause(value).total_seconds()


def _path(value: values.Path) -> str:
    return values.name(values.path(value))


def _folder(value: values.Path) -> str:
    """Its variables are expanded when it is used."""
    path = os.path.expanduser(_path(value))
    return path if path.startswith("$") else os.path.abspath(path)


@frozen(kw_only=True)
class Settings(Struct):
    """Each unset field falls back on `DRMAA2PY_<FIELD>`, then on the configuration, then on its default.

    Attributes:
        state_dir: Holds the sessions. By default `drmaa2py` in the XDG state folder.
        job_dir: Holds scripts, records and default streams on the cluster. Execution hosts must be able to
            write to it.
        poll_interval: The longest pause between two queries, in seconds; 30 by default.
        command_timeout: How long a scheduler's command may take; 120 by default.
        grace_period: How long a job may be missing without a trace before it is UNDETERMINED; 120 by default.
    """

    state_dir: str | None = field(default=None, converter=optional(_folder))
    job_dir: str | None = field(default=None, converter=optional(_path))
    poll_interval: float | None = field(default=None, converter=optional(_some_seconds))
    command_timeout: float | None = field(default=None, converter=optional(_some_seconds))
    grace_period: float | None = field(default=None, converter=optional(_seconds))

    if TYPE_CHECKING:
        replace = Replace(Settings)  # type: ignore[assignment]  # noqa: F821
        """A copy with some fields changed."""


class Resolved(NamedTuple):
    state_dir: str
    job_dir: str | None
    """As it was given, since only the contact's host knows what that means."""
    poll_interval: float
    command_timeout: float
    grace_period: float


def resolve(settings: Settings | None, config: Config, job_dir: str | None = None) -> Resolved:
    """`job_dir` is the contact's own, which beats the configuration's general one."""
    if not isinstance(settings, Settings | None):
        raise InvalidArgumentException(f"settings: expected Settings, got {settings!r}")
    configured = {**config.settings, "job_dir": job_dir} if job_dir else config.settings

    def choose(name: str, convert: Any, default: Any) -> Any:
        if (value := getattr(settings, name, None)) is not None:
            return value
        if value := os.environ.get(variable := f"DRMAA2PY_{name.upper()}"):
            return checked(variable, convert, value)
        return None if (value := configured.get(name, default)) is None else checked(name, convert, value)

    if state_dir := choose("state_dir", _folder, None):
        state_dir = paths.expanded("state_dir", state_dir, os.environ)
    return Resolved(
        os.path.abspath(state_dir or xdg_folder("XDG_STATE_HOME", "~/.local/state") + "/drmaa2py"),
        choose("job_dir", _path, None),
        choose("poll_interval", _some_seconds, 30),
        choose("command_timeout", _some_seconds, 120),
        choose("grace_period", _seconds, 120),
    )
