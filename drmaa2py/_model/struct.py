"""What all structs share: conversion errors that name the field, copying, and a JSON form."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar

from drmaa2py._model import classes, values
from drmaa2py._model.classes import fields_dict
from drmaa2py._model.errors import InvalidArgumentException, suggest

if TYPE_CHECKING:
    from typing_extensions import Self

S = TypeVar("S", bound="Struct")
P = ParamSpec("P")

SECRETS = "secret_environment"
"""The field whose values are never shown or stored."""
OrUnset = Any
"""In a field's type: it may be None, but is not where most programs read it, so checkers demand no test."""


class Replace(Generic[P, S]):
    """For type checkers alone: a `replace` that takes the same keywords as its class."""

    if TYPE_CHECKING:

        def __init__(self, kind: Callable[P, S]) -> None: ...
        def __call__(self, *args: P.args, **changes: P.kwargs) -> S: ...


class Struct:
    """A frozen value whose unset fields are `None`. An instance holds only the others, so a few cost little."""

    _converters: ClassVar[dict[str, Callable[[Any], Any]]]
    _positions: ClassVar[dict[str, int]]
    _preset: ClassVar[dict[str, Any]]
    """The fields that cannot be unset, with their defaults."""

    def _check(self) -> None:
        """Raise if the fields do not go together."""

    def replace(self, **changes: Any) -> "Self":
        """A copy with some fields changed."""
        return self.from_dict({**set_fields(self), **changes})

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON: enums as names, instants as ISO text and durations as seconds."""
        return dict.fromkeys(fields_dict(type(self))) | plain(set_fields(self))  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Self":
        """The reverse of `to_dict`. Fields may be left out."""
        if not isinstance(fields, Mapping):
            raise InvalidArgumentException(f"a {cls.__name__} needs a mapping of fields, got {fields!r}")
        try:
            return cls(**fields)
        except TypeError as error:
            known = fields_dict(cls)
            for key in fields.keys() - known.keys():
                message = f"{cls.__name__} has no field {key!r}{suggest(str(key), known)}"
                raise InvalidArgumentException(message) from None
            raise InvalidArgumentException(str(error)) from None

    def __repr__(self) -> str:
        fields = set_fields(self)
        if SECRETS in fields:
            fields[SECRETS] = dict.fromkeys(fields[SECRETS], "***")
        shown = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        return f"{type(self).__name__}({shown})"


def _initialise(self: Struct, /, *args: Any, **given: Any) -> None:
    if args or self._preset:
        given = _completed(type(self), args, given)
    try:
        names = sorted(given, key=self._positions.__getitem__)
    except KeyError as error:
        raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {error}") from None
    held, converters, preset = vars(self), self._converters, self._preset
    try:
        for name in names:
            if (value := given[name]) is not None or name in preset:
                held[name] = converters[name](value)
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentException(f"{name}: {error}") from None
    self._check()


def _hash(self: Any) -> int:
    return hash(tuple(each for each in self._compared(self) if not isinstance(each, list | dict)))


def _completed(kind: type[Struct], args: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
    names = kind.__match_args__  # type: ignore[attr-defined]
    if len(args) > len(names) or given.keys() & names[: len(args)]:
        raise TypeError(f"{kind.__name__}() got too many positional arguments")
    given = {**kind._preset, **dict(zip(names, args, strict=False)), **given}
    for name in kind._preset:
        if given[name] is classes.REQUIRED:
            raise TypeError(f"{kind.__name__}() is missing the required argument {name!r}")
    return given


def _declare(kind: Any, kw_only: bool) -> Any:
    classes.adopt(kind, fields := classes.declared(kind, kw_only))
    classes.Late(kind, "__signature__", _signature)
    kind._converters = {name: each.converter or values.text for name, each in fields.items()}
    kind._positions = {name: position for position, name in enumerate(fields)}
    kind._preset = {name: each.default for name, each in fields.items() if each.default is not None}
    kind.__init__, kind.__eq__, kind.__hash__ = _initialise, classes.equal, _hash
    kind.__setattr__ = kind.__delattr__ = classes.refuse
    for name in fields:
        setattr(kind, name, None)
    return kind


def _signature(kind: type) -> object:
    import inspect

    return inspect.signature(classes.made_by_attrs(kind))


if TYPE_CHECKING:
    from attrs import field as field
    from attrs import frozen as frozen
    from attrs.converters import optional as optional
else:
    field = classes.Field

    def frozen(*, kw_only=False):
        """Declares a `Struct`'s fields. One without a converter takes text."""
        return lambda kind: _declare(kind, kw_only)

    def optional(convert):
        """Tells type checkers that a field takes `None`, which no converter is given."""
        return convert


def set_fields(struct: Struct) -> dict[str, Any]:
    """The fields that are not `None`."""
    if "_declared" not in vars(type(struct)):  # TRANSITION
        return {n: v for n in fields_dict(type(struct)) if (v := getattr(struct, n)) is not None}
    return vars(struct).copy()


def known_fields(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Stored fields, less those that a later release has added to the class `kind`."""
    names = fields_dict(kind)
    if fields.keys() <= names.keys():
        return dict(fields)
    return {name: fields[name] for name in fields if name in names}


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    return json.loads(to_json(value))


def _for_json(value: Enum | datetime | timedelta | Struct) -> object:
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return {name: getattr(value, name) for name in fields_dict(type(value))}


to_json = json.JSONEncoder(separators=(",", ":"), default=_for_json).encode


def nested(kind: type[S], value: S | Mapping[str, Any]) -> S:
    """Convert a field that holds a struct."""
    return value if isinstance(value, kind) else kind.from_dict(value)  # type: ignore[arg-type]


def checked(label: str, convert: Callable[[Any], Any], value: Any) -> Any:
    """Convert one value, and name it in the error."""
    try:
        return convert(value)
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentException(f"{label}: {error}") from None


def named_errors(_: type, fields: list[Any]) -> list[Any]:
    """An attrs field transformer: converters name their field, and lists and dicts stay out of the hash."""

    def transform(field: Any) -> Any:
        label, optional = field.name, field.default is None
        convert: Any = field.converter or values.text

        def converter(value: Any) -> Any:
            try:  # as `checked` does, less a call for each field of each row of a listing
                return None if value is None and optional else convert(value)
            except (ValueError, OverflowError) as error:
                raise InvalidArgumentException(f"{label}: {error}") from None

        hashable = not str(field.type).startswith(("list", "dict"))
        return field.evolve(converter=converter, hash=None if hashable else False)

    return [transform(field) for field in fields]
