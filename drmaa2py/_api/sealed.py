"""Keeping private the constructors of the objects that calls hand out."""

from collections.abc import Callable
from typing import Any, TypeVar

from drmaa2py._api.public_errors import public_calls

C = TypeVar("C", bound=type[Any])


def made_by(source: str) -> Callable[[C], C]:
    """A class decorator. Whoever calls the class, as Univa's API has it, is told where such objects come from.

    The library's own calls are known by their first argument, which is always one of its own objects.
    """

    def seal(kind: C) -> C:
        build = kind.__init__

        def __init__(self: object, *args: object, **kwargs: object) -> None:
            if not (args and type(args[0]).__module__.startswith("drmaa2py._")):
                raise TypeError(f"{kind.__name__} cannot be called; get one from {source}")
            build(self, *args, **kwargs)

        kind.__init__ = __init__
        return public_calls(kind)

    return seal
