"""What listings print: aligned columns, CSV, JSON or YAML."""

import io
import json
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from drmaa2py._cli import terminal
from drmaa2py._cli.exits import Failure

_GAP = 2
_BAR = 10


R = TypeVar("R")


class Column(Generic[R]):
    """`least` is how narrow it may be cut to fit a terminal; with None it never is."""

    def __init__(
        self,
        title: str,
        value: Callable[[R], object],
        right: bool = False,
        least: int | None = None,
        style: Callable[[R], str] | None = None,
    ) -> None:
        self.title, self.value, self.right, self.least, self.style = title, value, right, least, style


def show(
    format: str,
    records: Sequence[R],
    columns: Sequence[Column[R]],
    if_none: str,
    fields: Callable[[R], dict[str, Any]] = operator.methodcaller("to_dict"),
) -> None:
    if format != "table":
        sys.stdout.write(serialized(format, list(map(fields, records))))
    elif records:
        sys.stdout.write(table(records, columns))
    else:
        terminal.say(if_none)


def serialized(format: str, data: dict[str, Any] | list[dict[str, Any]]) -> str:
    """JSON and YAML escape all but printable ASCII."""
    if format == "csv":
        return _csv(data if isinstance(data, list) else [data])
    if format == "json":
        if isinstance(data, list) and len(data) > 1:  # a line each: indenting would take the slow encoder
            return "[\n" + ",\n".join(map(json.dumps, data)) + "\n]\n"
        return json.dumps(data, indent=2) + "\n"
    try:
        import yaml
    except ImportError:
        raise Failure(
            "YAML needs PyYAML: install drmaa2py with its cli extra, or use --format json"
        ) from None
    return yaml.safe_dump(data, sort_keys=False)


def _csv(records: Sequence[dict[str, Any]]) -> str:
    """All text is quoted, since some spreadsheets split at a semicolon."""
    import csv

    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(records[:1])
    writer.writerows(map(_csv_cell, record.values()) for record in records)
    return text.getvalue()


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula, unless an apostrophe comes first."""
    if isinstance(value, list | dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = terminal.printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def table(records: Sequence[R], columns: Sequence[Column[R]]) -> str:
    """Laid out here and not by rich, which a plain install lacks and which takes a second for 1,000 rows."""
    # Most of a column's values are repeats, so each distinct one is formatted and laid out only once.
    values = [[column.title, *map(column.value, records)] for column in columns]
    as_text = [{value: _cell(value) for value in set(each)} for each in values]
    widths = _fitted([max(map(terminal.width, each.values())) for each in as_text], columns)
    drawn = []
    for column, each, texts, room in zip(columns, values, as_text, widths, strict=True):
        if column.style and terminal.is_rich(sys.stdout):
            pairs = zip(each[1:], map(column.style, records), strict=True)
            cells = [_laid_out(texts[value], style, room, column.right) for value, style in pairs]
        else:
            laid_out = {value: _laid_out(text, "", room, column.right) for value, text in texts.items()}
            cells = [laid_out[value] for value in each[1:]]
        drawn.append([_laid_out(column.title, "bold", room, column.right), *cells])
    return "".join(f"{(' ' * _GAP).join(row).rstrip()}\n" for row in zip(*drawn, strict=True))


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else terminal.printable(str(value))


def _fitted(widths: list[int], columns: Sequence[Column[R]]) -> list[int]:
    """Take from the widest of the columns that may be cut, until all fit or none has more to give."""
    if room := terminal.columns(sys.stdout):
        widths = [
            min(each, room) if column.least else each for each, column in zip(widths, columns, strict=True)
        ]
        for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
            spare = [each - (column.least or each) for each, column in zip(widths, columns, strict=True)]
            if max(spare) > 0:
                widths[spare.index(max(spare))] -= 1
    return widths


def _laid_out(text: str, style: str, room: int, right: bool) -> str:
    if (spare := room - terminal.width(text)) < 0:
        spare = room - terminal.width(text := terminal.shorten(text, room))
    padding, painted = " " * spare, terminal.paint(text, style)
    return padding + painted if right else painted + padding


def usage_bar(used: int | None, total: int | None) -> str | None:
    """Only an idle one is empty, and only a full one is full."""
    if used is None or not total:
        return None
    filled = 0 if used <= 0 else _BAR if used >= total else min(max(round(_BAR * used / total), 1), _BAR - 1)
    full, empty = "█░" if terminal.is_unicode() else ("#", ".")
    return full * filled + empty * (_BAR - filled)


def labelled(lines: Iterable[tuple[str, object]], *, painted: bool = True) -> str:
    """One record, a field to a line, without those that are unknown."""
    known = [(label, _cell(value)) for label, value in lines if value is not None]
    room = max(len(label) for label, _ in known) + _GAP
    return "".join(
        f"{terminal.paint(label, 'bold' * painted)}{' ' * (room - len(label))}{text}\n"
        for label, text in known
    )
