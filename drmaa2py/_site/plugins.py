"""Finding backends through their entry points, and the one that fits this machine."""

import functools
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from drmaa2py._model.errors import (
    Drmaa2Exception,
    ImplementationSpecificException,
    InvalidArgumentException,
    suggest,
)
from drmaa2py._site import entry_points
from drmaa2py.backend import INTERFACE_VERSION, Backend, Host

if TYPE_CHECKING:
    from drmaa2py.backend import Dialect

log = logging.getLogger("drmaa2py")
_loaded: dict[str, type[Backend]] = {}


class _Plugin(NamedTuple):
    name: str
    package: str
    value: str
    command: str | None
    """One that its scheduler has. Without it the backend is not worth loading."""


def installed() -> dict[str, _Plugin]:
    return {
        name: _Plugin(name, package, value, groups.get("drmaa2py.commands", {}).get(name))
        for package, groups in entry_points.of_packages()
        for name, value in groups.get("drmaa2py.backends", {}).items()
    }


def load_backend(name: str, other_contacts: Iterable[str] = ()) -> type[Backend]:
    if name in _loaded:
        return _loaded[name]
    if name not in (plugins := installed()):
        raise InvalidArgumentException(
            f"contact: there is no scheduler {name!r}{suggest(name, [*plugins, *other_contacts])}"
        )
    return _load(plugins[name])


def _load(plugin: _Plugin) -> type[Backend]:
    try:
        backend = entry_points.resolve(plugin.value)
        if not (isinstance(backend, type) and issubclass(backend, Backend)):
            raise TypeError(f"{plugin.value} is no subclass of drmaa2py.backend.Backend")
        if backend.interface_version > INTERFACE_VERSION:
            raise TypeError(f"it needs a newer drmaa2py, with backend interface {backend.interface_version}")
    except (Exception, SystemExit) as error:
        message = f"the backend {plugin.name!r} of the package {plugin.package} failed to load: {error!r}"
        raise ImplementationSpecificException(message) from error
    return _loaded.setdefault(plugin.name, backend)


def _those_that_load(plugins: Iterable[_Plugin]) -> Iterator[tuple[str, type[Backend]]]:
    for plugin in sorted(plugins, key=lambda each: each.name):
        try:
            yield plugin.name, _load(plugin)
        except Drmaa2Exception as error:
            log.warning("%s", error)


@functools.cache
def dialects() -> dict[str, "Dialect"]:
    """Of the backends whose schedulers have job scripts, by their names."""
    return {
        name: entry_points.resolve(place)
        for name, backend in _those_that_load(installed().values())
        if (place := getattr(backend, "directives", ""))
    }


def detect(host: Host) -> str:
    """The one scheduler that is installed and configured here, else the fallback."""
    likely = [each for each in installed().values() if each.command is None or host.which(each.command)]
    # Our own backend that needs no command is the fallback, and is not worth loading beside a scheduler.
    rivals = (each for each in likely if each.command or each.package != "drmaa2py")
    # An error here is passed on: falling back would run a cluster's work on its login node.
    loaded = dict(_those_that_load(rivals))
    found = [name for name, backend in loaded.items() if not backend.is_fallback and backend.detect(host)]
    if not found:
        loaded |= _those_that_load(each for each in likely if each.package == "drmaa2py" and not each.command)
    if len(choices := found or [name for name, backend in loaded.items() if backend.is_fallback]) != 1:
        raise InvalidArgumentException(
            f"contact: found {' and '.join(choices) or 'no scheduler'} here; "
            "choose one with contact= or DRMAA2PY_CONTACT"
        )
    return choices[0]
