"""What all structs share: conversion errors that name the field, copying, and a JSON form."""

import functools
import json
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar

import attrs

from drmaa2py._model import values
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
    """A frozen value whose unset fields are `None`."""

    __slots__ = ()
    __attrs_attrs__: ClassVar[Any]

    def replace(self, **changes: Any) -> "Self":
        """A copy with some fields changed."""
        return self.from_dict({**set_fields(self), **changes})

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON: enums as names, instants as ISO text and durations as seconds."""
        fields: dict[str, Any] = plain(self)
        return fields

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Self":
        """The reverse of `to_dict`. Fields may be left out."""
        if not isinstance(fields, Mapping):
            raise InvalidArgumentException(f"a {cls.__name__} needs a mapping of fields, got {fields!r}")
        try:
            return cls(**fields)
        except TypeError as error:
            known = attrs.fields_dict(cls)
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


def set_fields(struct: Struct) -> dict[str, Any]:
    """The fields that are not `None`."""
    return {f.name: value for f in struct.__attrs_attrs__ if (value := getattr(struct, f.name)) is not None}


def known_fields(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Stored fields, less those that a later release has added to the attrs class `kind`."""
    names = _field_names(kind)
    return (
        dict(fields) if names.issuperset(fields) else {name: fields[name] for name in fields if name in names}
    )


@functools.cache
def _field_names(kind: type) -> frozenset[str]:
    return frozenset(attrs.fields_dict(kind))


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
    return attrs.asdict(value, recurse=False)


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


def named_errors(_: type, fields: list["attrs.Attribute[Any]"]) -> list["attrs.Attribute[Any]"]:
    """An attrs field transformer: converters name their field, and lists and dicts stay out of the hash."""

    def transform(field: "attrs.Attribute[Any]") -> "attrs.Attribute[Any]":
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
