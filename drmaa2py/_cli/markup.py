"""Writing HTML and SVG in which all text stays text."""

import html
from collections.abc import Iterable

from drmaa2py._cli.terminal import printable


class Markup(str):
    """What `element` has made. Any other string is escaped."""


def element(name: str, *content: object, **attributes: object) -> Markup:
    """An underscore in an attribute's name is a hyphen, or nothing at its end. None is left out."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{pairs}>{joined(content)}</{name}>")


def joined(content: Iterable[object]) -> Markup:
    return Markup("".join(_escaped(each) for each in content if each is not None))


def _escaped(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return f"{round(value, 1):g}" if isinstance(value, float) else html.escape(printable(str(value)))
