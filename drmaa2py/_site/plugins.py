"""Finding backends through their entry points, and the one that fits this machine."""

import functools
import logging
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from drmaa2py._model.errors import (
    Drmaa2Exception,
    ImplementationSpecificException,
    InvalidArgumentException,
    suggest,
)
from drmaa2py.backend import INTERFACE_VERSION, Backend, Host

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from drmaa2py.backend import Dialect

log = logging.getLogger("drmaa2py")
_loaded: dict[str, type[Backend]] = {}


@functools.cache
def installed() -> dict[str, "EntryPoint"]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group="drmaa2py.backends")}


def load_backend(name: str, other_contacts: Iterable[str] = ()) -> type[Backend]:
    if name in _loaded:
        return _loaded[name]
    if name not in installed():
        installed.cache_clear()  # it may have been installed since, as in a notebook
    if name not in (points := installed()):
        raise InvalidArgumentException(
            f"contact: there is no scheduler {name!r}{suggest(name, [*points, *other_contacts])}"
        )
    return _load(points[name])


def _load(point: "EntryPoint") -> type[Backend]:
    try:
        backend = point.load()
        if not (isinstance(backend, type) and issubclass(backend, Backend)):
            raise TypeError(f"{point.value} is no subclass of drmaa2py.backend.Backend")
        if backend.interface_version > INTERFACE_VERSION:
            raise TypeError(f"it needs a newer drmaa2py, with backend interface {backend.interface_version}")
    except (Exception, SystemExit) as error:
        package = point.dist.name if point.dist else point.module
        message = f"the backend {point.name!r} of the package {package} failed to load: {error!r}"
        raise ImplementationSpecificException(message) from error
    return _loaded.setdefault(point.name, backend)


def _those_that_load(points: Iterable["EntryPoint"]) -> Iterator[tuple[str, type[Backend]]]:
    for point in sorted(points, key=lambda each: each.name):
        try:
            yield point.name, _load(point)
        except Drmaa2Exception as error:
            log.warning("%s", error)


@functools.cache
def dialects() -> dict[str, "Dialect"]:
    """Of the backends whose schedulers have job scripts, by their names."""
    import pkgutil

    return {
        name: pkgutil.resolve_name(place)
        for name, backend in _those_that_load(installed().values())
        if (place := getattr(backend, "directives", ""))
    }


def _commands_of(point: "EntryPoint") -> list[str]:
    """Those that a backend's package says its scheduler has. Without them the backend is not worth loading."""
    declared = (
        point.dist.entry_points.select(group="drmaa2py.commands", name=point.name) if point.dist else ()
    )
    return [each.value for each in declared]


def detect(host: Host) -> str:
    """The one scheduler that is installed and configured here, else the fallback."""
    likely = [point for point in installed().values() if all(map(host.which, _commands_of(point)))]
    loaded = dict(_those_that_load(likely))
    # An error here is passed on: falling back would run a cluster's work on its login node.
    found = [name for name, backend in loaded.items() if not backend.is_fallback and backend.detect(host)]
    if len(choices := found or [name for name, backend in loaded.items() if backend.is_fallback]) != 1:
        raise InvalidArgumentException(
            f"contact: found {' and '.join(choices) or 'no scheduler'} here; "
            "choose one with contact= or DRMAA2PY_CONTACT"
        )
    return choices[0]
