"""Pickling a function and its arguments for `_call.py`."""

import contextlib
import functools
import io
import marshal
import sys
import types
from collections.abc import Container
from typing import Any, NamedTuple

from drmaa2py.futures import _call
from drmaa2py.tools import needs_extra

with needs_extra("futures"):
    import cloudpickle


class Pickled(NamedTuple):
    data: bytes
    of_script: Container[int]
    """The ids of the functions and classes of `__main__` that loading it defines."""
    modules: set[str]
    """The top-level ones that loading it imports."""


def pickled(value: object, defined: Container[int] = ()) -> Pickled:
    """`defined` is what an earlier pickle has brought, which this one only names."""
    pickler = _Pickler(stream := io.BytesIO(), defined)
    pickler.dump(value)
    if pickler.of_script:
        pickler.dump(dict(pickler.of_script))
    modules = {name.partition(".")[0] for name in pickler.modules if name in sys.modules}
    ids = set(map(id, pickler.of_script.values()))
    return Pickled(stream.getvalue(), ids, modules - {"__main__", "cloudpickle", "drmaa2py"})


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Importing cloudpickle takes longer than a short call does, and plain functions load without it."""

    def __init__(self, file: io.BytesIO, defined: Container[int]) -> None:
        super().__init__(file)
        self._defined = defined
        self.of_script: dict[str, object] = {}
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.CellType):
            return _call.cell, _contents(obj)
        if isinstance(obj, types.CodeType):  # cloudpickle leaves out the file's name, which tracebacks need
            with contextlib.suppress(ValueError):  # a tool has put objects among its constants
                return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, types.ModuleType):
            self.modules |= {obj.__name__} - cloudpickle.list_registry_pickle_by_value()
        if not isinstance(obj, types.FunctionType | type):
            return super().reducer_override(obj)
        if id(obj) in self._defined:
            return NotImplemented
        module = str(obj.__module__)
        if module.startswith("cloudpickle.") and isinstance(obj, types.FunctionType):
            return _reduced_helper(obj)
        if (reduced := super().reducer_override(obj)) is NotImplemented:
            self.modules.add(module)
        elif module == "__main__" and getattr(sys.modules[module], name := obj.__qualname__, None) is obj:
            self.of_script[name] = obj
        return reduced


def _contents(cell: types.CellType) -> tuple[object, ...]:
    try:
        return (cell.cell_contents,)
    except ValueError:  # it is empty
        return ()


@functools.cache
def _reduced_helper(function: types.FunctionType) -> Any:
    """One of cloudpickle's own travels as its code, if that needs nothing else of cloudpickle."""
    code, variables = function.__code__, function.__globals__
    needed = [name for name in code.co_names if name in variables and name != "__builtins__"]
    has_more = function.__defaults__ or function.__kwdefaults__ or function.__closure__
    if (
        has_more
        or {*needed} - {"sys", "types"}
        or any(isinstance(each, types.CodeType) for each in code.co_consts)
    ):
        return NotImplemented
    return _call.helper, (marshal.dumps(code), needed)
