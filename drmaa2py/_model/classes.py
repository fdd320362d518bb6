"""Classes of named fields, declared as with attrs, which is what type checkers and `attrs.evolve` take them for.

Importing attrs and letting it build all our classes would be two fifths of a program's start. Here a class
costs next to nothing until its first instance is made, and attrs is loaded only if a caller uses it.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar

__all__ = ["Factory", "define", "evolve", "field", "fields_dict", "frozen"]

REQUIRED: Any = object()


class Field:
    name: str
    type: object

    def __init__(
        self,
        *,
        default: Any = REQUIRED,
        factory: Callable[[], Any] | None = None,
        converter: Callable[[Any], Any] | None = None,
        kw_only: bool = False,
        init: bool = True,
        eq: bool = True,
        repr: bool = True,
    ) -> None:
        self.default, self.factory, self.converter = default, factory, converter
        self.kw_only, self.init, self.eq, self.repr = kw_only, init, eq, repr

    @property
    def alias(self) -> str:
        """Its keyword."""
        return self.name.lstrip("_")


class Late:
    """A class attribute that is worked out when it is first needed."""

    def __init__(self, kind: type, name: str, make: Callable[[type], object]) -> None:
        self._kind, self._name, self._make = kind, name, make
        setattr(kind, name, self)

    def __get__(self, instance: object, owner: type) -> Any:
        setattr(self._kind, self._name, value := self._make(self._kind))
        return value.__get__(instance, owner) if hasattr(value, "__get__") else value


def fields_dict(kind: type) -> Mapping[str, Field]:
    """In their order. A plugin may have made the class with attrs itself."""
    if "_declared" in vars(kind):
        return vars(kind)["_declared"]  # type: ignore[no-any-return]
    return {each.name: each for each in kind.__attrs_attrs__}  # type: ignore[attr-defined]


def declared(kind: type, kw_only: bool) -> dict[str, Field]:
    """The fields of a class's base, and then those that its body annotates."""
    fields = dict(getattr(kind, "_declared", ()))
    for name, hint in kind.__annotations__.items():
        if getattr(hint, "__origin__", None) is not ClassVar:
            given = vars(kind).get(name, REQUIRED)
            new = fields[name] = given if isinstance(given, Field) else Field(default=given)
            new.name, new.type, new.kw_only = name, hint, new.kw_only or kw_only
    return fields


def adopt(kind: Any, fields: dict[str, Field]) -> None:
    kind._declared = fields
    kind.__match_args__ = tuple(name for name, each in fields.items() if each.init and not each.kw_only)  # type: ignore[misc]
    kind._compared = operator.attrgetter("__class__", *(name for name, each in fields.items() if each.eq))
    Late(kind, "__attrs_attrs__", lambda _: made_by_attrs(kind).__attrs_attrs__)


def made_by_attrs(kind: type) -> Any:
    """Another class with the same fields."""
    import attrs

    def converted(each: Field) -> Any:
        default = attrs.NOTHING if each.default is REQUIRED else each.default
        options = {name: getattr(each, name) for name in ("factory", "kw_only", "init", "eq", "repr", "type")}
        return attrs.field(default=default, **options)

    return attrs.make_class(
        kind.__name__, {name: converted(each) for name, each in fields_dict(kind).items()}
    )


def equal(self: Any, other: Any) -> Any:
    if other.__class__ is not self.__class__:
        return NotImplemented
    return self._compared(self) == self._compared(other)


def refuse(self: object, name: str, value: object = None) -> None:
    raise AttributeError(f"a {type(self).__name__} is frozen, so {name} cannot change")


def _hash(self: Any) -> int:
    return hash(self._compared(self))


def _repr(self: Any) -> str:
    shown = (f"{name}={getattr(self, name)!r}" for name, each in self._declared.items() if each.repr)
    return f"{type(self).__name__}({', '.join(shown)})"


def _restore(self: object, state: tuple[None, dict[str, Any]]) -> None:
    for name, value in state[1].items():
        object.__setattr__(self, name, value)


def _compile_init(kind: type) -> object:
    """As source text, since a loop over the fields would make each instance several times dearer."""
    scope: dict[str, Any] = {"_REQUIRED": REQUIRED, "_set": object.__setattr__}
    keywords: list[str] = []
    positional, lines = ["self"], []
    for name, each in fields_dict(kind).items():
        value, is_optional = each.alias, each.factory or each.default is not REQUIRED
        scope[f"_default_{name}"], scope[f"_make_{name}"] = each.default, each.factory
        if each.init:
            (keywords if each.kw_only else positional).append(value + f"=_default_{name}" * bool(is_optional))
        else:
            lines.append(f"{value} = _default_{name}")
        if each.factory:
            value = f"_make_{name}() if {value} is _REQUIRED else {value}"
        is_frozen = kind.__setattr__ is refuse
        lines.append(f"_set(self, {name!r}, {value})" if is_frozen else f"self.{name} = {value}")
    parameters = ", ".join([*positional, *["*"] * bool(keywords), *keywords])
    exec(f"def __init__({parameters}): {'; '.join(lines) or 'pass'}", scope)
    scope["__init__"].__qualname__ = f"{kind.__name__}.__init__"
    return scope["__init__"]


def _with_slots(kind: type, fields: Mapping[str, Field]) -> type:
    """A class gets slots only as it is made, so this is a new one."""
    body = {name: value for name, value in vars(kind).items() if name not in ("__dict__", "__weakref__")}
    slots = [name for name in (*fields, "__weakref__") if not hasattr(kind.__base__, name)]
    new = type(kind.__name__, kind.__bases__, {**body, "__slots__": slots, "__qualname__": kind.__qualname__})
    for member in body.values():  # `super()` finds the class in a cell
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if isinstance(function, FunctionType) and "__class__" in (names := function.__code__.co_freevars):
            function.__closure__[names.index("__class__")].cell_contents = new  # type: ignore[index]
    return new


def _define(kind: Any, *, frozen: bool, kw_only: bool, eq: bool = True, slots: bool = True) -> Any:
    if kind is None:
        return functools.partial(_define, frozen=frozen, kw_only=kw_only, eq=eq, slots=slots)
    fields = declared(kind, kw_only)
    for name in fields.keys() & vars(kind).keys():
        delattr(kind, name)
    if slots:
        kind = _with_slots(kind, fields)
    adopt(kind, fields)
    Late(kind, "__init__", _compile_init)
    kind.__repr__ = vars(kind).get("__repr__", _repr)
    if eq:
        kind.__eq__, kind.__hash__ = equal, _hash if frozen else None
    if frozen:
        kind.__setattr__ = kind.__delattr__ = refuse
        kind.__setstate__ = _restore
    return kind


@functools.cache
def _keywords(kind: type) -> list[tuple[str, str]]:
    return [(each.alias, name) for name, each in fields_dict(kind).items() if each.init]


if TYPE_CHECKING:
    from attrs import Factory, define, evolve, field, frozen
else:
    field = Field

    def Factory(make):
        return Field(factory=make)

    def define(kind=None, *, kw_only=False, eq=True, slots=True):
        """Like `attrs.define`, for plain fields with plain defaults. It adds next to nothing to a program's start."""
        return _define(kind, frozen=False, kw_only=kw_only, eq=eq, slots=slots)

    def frozen(kind=None, *, kw_only=False, eq=True, slots=True):
        """Like `define`, for a class whose instances cannot change."""
        return _define(kind, frozen=True, kw_only=kw_only, eq=eq, slots=slots)

    def evolve(instance, /, **changes):
        """A copy with some fields changed, as from `attrs.evolve`, which takes the same classes."""
        for keyword, name in _keywords(type(instance)):
            if keyword not in changes:
                changes[keyword] = getattr(instance, name)
        return type(instance)(**changes)
