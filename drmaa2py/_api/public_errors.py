"""Only the exported exceptions reach a user. The finer kinds are for the core and the backends."""

import functools
import types
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from drmaa2py._model import errors
from drmaa2py._model.errors import Drmaa2Exception, HostUnreachable, OutcomeUnknown

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type[Any])


def _is_internal(kind: type) -> bool:
    return kind in (OutcomeUnknown, HostUnreachable) or (
        kind.__module__.startswith("drmaa2py._") and kind.__module__ != errors.__name__
    )


def _raise_exported(error: Drmaa2Exception) -> None:
    """Raise the nearest exported kind with the same words, unless the error is of one already."""
    kind = next(kind for kind in type(error).__mro__ if not _is_internal(kind))
    if kind is not type(error):
        public = kind(*error.args)
        public.command, public.output = error.command, error.output
        raise public.with_traceback(error.__traceback__) from error.__cause__


def _relayed(items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    try:
        return (yield from items)
    except Drmaa2Exception as error:
        _raise_exported(error)
        raise


def public_call(function: F) -> F:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except Drmaa2Exception as error:
            _raise_exported(error)
            raise
        return _relayed(result) if type(result) is types.GeneratorType else result

    return cast(F, call)


def public_calls(kind: C) -> C:
    """Apply `public_call` to the public methods and properties that a class defines."""
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name != "__exit__":
            continue
        if isinstance(member, property) and member.fget:
            setattr(kind, name, member.getter(public_call(member.fget)))
        elif isinstance(member, types.FunctionType):
            setattr(kind, name, public_call(member))
    return kind
