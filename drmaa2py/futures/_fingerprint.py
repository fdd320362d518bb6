"""Whether a keyed call is the work that an earlier run submitted. Pickles of equal things differ between runs."""

import contextlib
import copyreg
import hashlib
import inspect
import pickle
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from drmaa2py.tools import needs_extra

with needs_extra("futures"):
    import cloudpickle

_ATOMS = (type(None), bool, int, float, complex, str, bytes)


def of_function(function: Callable[..., object]) -> str:
    """Its name and code, and the values that are bound to it. Its globals and what it calls do not count."""
    method = function.__init__ if inspect.isclass(function) else type(function).__call__
    return of_value([function, method if inspect.isfunction(method) else None])


def of_value(value: object) -> str:
    """The same in any process for values that are built alike, in whatever order their sets and dicts are."""
    try:
        return _Digests().of(value).hex()[:24]
    except RecursionError:
        return of_value(_pickled(value))


class _Digests:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, bytes]] = {}
        """By id. Each is kept alive, so that no other gets its id."""

    def of(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return hashlib.sha256(pickle.dumps(value, 4)).digest()
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"a cycle"
            name = type(value).__qualname__.encode()
            self._seen[id(value)] = value, hashlib.sha256(b"".join([name, *self._parts(value)])).digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterable[bytes]:
        if type(value) is dict:
            return sorted(map(self.of, value.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value))
        return map(self.of, value if type(value) in (list, tuple) else _contents(value))


def _contents(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        bound = [value.__defaults__, value.__kwdefaults__, list(_captured(value))]
        return [value.__qualname__, value.__code__, getattr(value, "__wrapped__", None), *bound]
    if isinstance(value, types.CodeType):  # without its file and lines, which an edit elsewhere moves
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_freevars]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, type | types.ModuleType):
        return [value.__name__]
    return _reduced(value)


def _captured(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is empty
            if not inspect.isroutine(cell.cell_contents):
                yield cell.cell_contents


def _reduced(value: Any) -> list[Any]:
    """What a pickle would hold."""
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:
        return [_pickled(value)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _pickled(value: object) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception:  # its call fails, with the cause
        return None
