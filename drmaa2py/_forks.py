"""Keeping objects usable in a forked child, which inherits their locks but none of their threads."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """A property that is worked out on first use, and then kept. Threads that race may each work it out.

    Before Python 3.12, `functools.cached_property` holds one lock for all instances. A forked child can inherit
    it held, and a scheduler that hangs would hold up all others.
    """

    def __init__(self, function: Callable[[Any], T]) -> None:
        self._function, self.__doc__ = function, function.__doc__

    def __get__(self, instance: object, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._function.__name__, self._function(instance))
        return value


class ForkSafe:
    """Calls `_reset` when built and again in every forked child."""

    def __init__(self) -> None:
        self._reset()
        _instances().add(self)

    def _reset(self) -> None:
        """Make the locks, and forget whatever belongs to a thread or to the process."""
        raise NotImplementedError


def _await_imports() -> None:
    """A child would wait for ever for a module that another thread was loading. Importing it waits for that thread."""
    for name in [name for name in list(sys.modules) if name.startswith("drmaa2py")]:
        with contextlib.suppress(ImportError):
            __import__(name)


@functools.cache
def _instances() -> "weakref.WeakSet[ForkSafe]":
    instances: weakref.WeakSet[ForkSafe] = weakref.WeakSet()

    def reset_all() -> None:
        for instance in list(instances):
            instance._reset()

    os.register_at_fork(before=_await_imports, after_in_child=reset_all)
    return instances
