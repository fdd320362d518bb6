"""What all structs share: conversion errors that name the field, copying, and a JSON form."""

import json
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException, suggest

if TYPE_CHECKING:
    from typing_extensions import Self

S = TypeVar("S", bound="Struct")
P = ParamSpec("P")

_REQUIRED = object()

SECRETS = "secret_environment"
"""The field whose values are never shown or stored."""
OrUnset = Any
"""In a field's type: it may be None, but is not where most programs read it, so checkers demand no test."""


class Replace(Generic[P, S]):
    """For type checkers alone: a `replace` that takes the same keywords as its class."""

    if TYPE_CHECKING:

        def __init__(self, kind: Callable[P, S]) -> None: ...
        def __call__(self, *args: P.args, **changes: P.kwargs) -> S: ...


class _Field:
    hint: object

    def __init__(
        self,
        *,
        default: Any = _REQUIRED,
        converter: Callable[[Any], Any] = values.text,
        kw_only: bool = False,
        eq: bool = True,
    ) -> None:
        self.default, self.converter, self.kw_only, self.eq = default, converter, kw_only, eq


class _Signature:
    """Shows a struct's fields to `help` and to a notebook's completion."""

    def __get__(self, instance: object, kind: type["Struct"]) -> object:
        from inspect import Parameter, Signature

        def parameter(name: str, field: _Field) -> Parameter:
            way = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
            default = Parameter.empty if field.default is _REQUIRED else field.default
            return Parameter(name, way, default=default, annotation=field.hint)

        return Signature([parameter(*each) for each in kind._fields.items()])


class Struct:
    """A frozen value whose unset fields are `None`. An instance holds only the others, so a few cost little."""

    _fields: ClassVar[dict[str, _Field]] = {}
    _positions: ClassVar[dict[str, int]]
    _preset: ClassVar[dict[str, Any]]
    """The fields that cannot be unset, with their defaults."""
    __signature__ = _Signature()

    def _initialise(self, /, *args: Any, **given: Any) -> None:
        if args or self._preset:
            given = self._completed(args, given)
        try:
            names = sorted(given, key=self._positions.__getitem__)
        except KeyError as error:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {error}") from None
        held, fields, preset = vars(self), self._fields, self._preset
        try:
            for name in names:
                if (value := given[name]) is not None or name in preset:
                    held[name] = fields[name].converter(value)
        except (ValueError, OverflowError) as error:
            raise InvalidArgumentException(f"{name}: {error}") from None
        self._check()

    def _completed(self, args: tuple[Any, ...], given: dict[str, Any]) -> dict[str, Any]:
        names = self.__match_args__[: len(args)]  # type: ignore[attr-defined]
        if len(args) > len(names) or given.keys() & names:
            raise TypeError(f"{type(self).__name__}() got too many positional arguments")
        given = {**self._preset, **dict(zip(names, args, strict=True)), **given}
        for name in self._preset:
            if given[name] is _REQUIRED:
                raise TypeError(f"{type(self).__name__}() is missing the required argument {name!r}")
        return given

    def _check(self) -> None:
        """Raise if the fields do not go together."""

    def replace(self, **changes: Any) -> "Self":
        """A copy with some fields changed."""
        return self.from_dict({**set_fields(self), **changes})

    def to_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON: enums as names, instants as ISO text and durations as seconds."""
        return dict.fromkeys(self._fields) | plain(set_fields(self))  # type: ignore[no-any-return]

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Self":
        """The reverse of `to_dict`. Fields may be left out."""
        if not isinstance(fields, Mapping):
            raise InvalidArgumentException(f"a {cls.__name__} needs a mapping of fields, got {fields!r}")
        try:
            return cls(**fields)
        except TypeError as error:
            for key in fields.keys() - cls._fields.keys():
                message = f"{cls.__name__} has no field {key!r}{suggest(str(key), cls._fields)}"
                raise InvalidArgumentException(message) from None
            raise InvalidArgumentException(str(error)) from None

    def _compared(self) -> dict[str, Any]:
        return {name: value for name, value in set_fields(self).items() if self._fields[name].eq}

    def __eq__(self, other: Any) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return vars(self) == vars(other) or self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(tuple(each for each in self._compared().values() if not isinstance(each, list | dict)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update((name, value) for name, value in state.items() if value is not None)

    def _refuse(self, name: str, value: object = None) -> None:
        raise AttributeError(f"a {type(self).__name__} is frozen; `replace` makes a copy with another {name}")

    def __repr__(self) -> str:
        fields = set_fields(self)
        if SECRETS in fields:
            fields[SECRETS] = dict.fromkeys(fields[SECRETS], "***")
        shown = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        return f"{type(self).__name__}({shown})"


def _declare(kind: Any, kw_only: bool) -> Any:
    kind._fields = fields = {}
    for name, hint in kind.__annotations__.items():
        given = vars(kind).get(name, _REQUIRED)
        new = fields[name] = given if isinstance(given, _Field) else _Field(default=given)
        new.hint, new.kw_only = hint, new.kw_only or kw_only
        setattr(kind, name, None)
    kind._positions = {name: position for position, name in enumerate(fields)}
    kind._preset = {name: each.default for name, each in fields.items() if each.default is not None}
    kind.__match_args__ = tuple(name for name, each in fields.items() if not each.kw_only)  # type: ignore[misc]
    kind.__init__ = kind._initialise
    kind.__setattr__ = kind.__delattr__ = kind._refuse
    return kind


if TYPE_CHECKING:  # checkers know attrs, and learn from it what each field's converter takes
    from attrs import field as field
    from attrs import frozen as frozen
    from attrs.converters import optional as optional
else:
    field = _Field

    def frozen(*, kw_only=False):
        """Declares a `Struct`'s fields. One without a converter takes text."""
        return lambda kind: _declare(kind, kw_only)

    def optional(convert):
        """Tells type checkers that a field takes `None`, which no converter is given."""
        return convert


def set_fields(struct: Struct) -> dict[str, Any]:
    """The fields that are not `None`."""
    held = vars(struct)  # a subclass may keep more there
    return held.copy() if held.keys() <= struct._fields.keys() else known_fields(type(struct), held)


def known_fields(kind: type[Struct], fields: Mapping[str, Any]) -> dict[str, Any]:
    """Stored fields, less those that a later release has added to `kind`."""
    return {name: value for name, value in fields.items() if name in kind._fields}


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
    return {name: getattr(value, name) for name in value._fields}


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
