"""Reading a sample sheet: CSV or TSV, as a spreadsheet saves it or a person types it."""

import contextlib
import csv
import io
import itertools
import json
import os
from collections.abc import Iterator
from typing import NamedTuple

from drmaa2py._cli.exits import Failure

_MOST_BYTES = 64 << 20
_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 50
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Row(NamedTuple):
    number: int
    """As a spreadsheet shows it."""
    cells: list[str]


class Sheet(NamedTuple):
    path: str
    columns: list[str]
    rows: list[Row]

    def place(self, row: Row, column: int | None = None) -> str:
        return f"{self.path}, row {row.number}" + (
            "" if column is None else f", column {self.columns[column]!r}"
        )


def read(path: str, used: str) -> Sheet:
    """`used` is the text in which columns are named as `{column}`. It tells the header from a title above it."""
    text = read_text(path, path, "CSV UTF-8")
    separator, header = _header(text, used.lower())
    if header is None:
        raise Failure(f"{path}: it is empty")
    rows = [
        row
        for row in _rows(path, text, separator)
        if row.number > header.number and row.cells != header.cells
    ]
    sheet = Sheet(path, _names(header), [row for row in rows if not row.cells[0].startswith("# ")])
    for row in sheet.rows:
        _check(sheet, row, separator)
    return sheet


def read_text(source: str | int, path: str, right_format: str) -> str:
    """Of a file or a descriptor, which messages call `path`."""
    with open(source, "rb") as file:
        data = file.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise Failure(f"{path}: it is over the limit of {_MOST_BYTES >> 20} MiB")
    if data.startswith(_WORKBOOKS):
        raise Failure(f"{path}: this is a workbook; save its sheet as {right_format}")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise Failure(f"{path}, line {line}: this is not UTF-8; save it as {right_format}") from None


def _rows(path: str, text: str, separator: str) -> Iterator[Row]:
    """Those that hold anything. Cells keep the file's bytes in a locale that could not encode them."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(
        (line.rstrip(" \n") + "\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if any(stripped := [os.fsdecode(cell.strip().encode(errors="replace")) for cell in cells]):
                yield Row(number, stripped)
    except csv.Error as error:
        raise Failure(f"{path}, row {number + 1}: {error}; check its quotes") from None


def _header(text: str, used: str) -> tuple[str, Row | None]:
    """The first row that has the most of the columns in use, under the separator that gives it the most cells."""
    found = []
    for separator in _SEPARATORS:
        with contextlib.suppress(Failure):  # quotes can be wrong under all but the right one
            for row in itertools.islice(_rows("", text, separator), _HEADER_WITHIN):
                named = {name.lower() for name in _names(row) if name and f"{{{name.lower()}}}" in used}
                found.append(((len(named), -row.number, len(row.cells)), separator, row))
    return max(found, key=lambda each: each[0])[1:] if found else (",", None)


def _names(header: Row) -> list[str]:
    return [header.cells[0].lstrip("# "), *header.cells[1:]]


def _check(sheet: Sheet, row: Row, separator: str) -> None:
    width = max((at for at, name in enumerate(sheet.columns, 1) if name), default=0)
    if any(row.cells[len(sheet.columns) :]):
        raise Failure(
            f"{sheet.place(row)}: it has more cells than the header's {len(sheet.columns)}; "
            f"a value that holds {separator!r} needs quotes"
        )
    if len(row.cells) < width:
        raise Failure(f"{sheet.place(row, len(row.cells))}: the row ends before this column")
    if row.cells[0].startswith("#"):
        raise Failure(f"{sheet.place(row, 0)}: it begins with '#'; for a comment, put a space after that")
