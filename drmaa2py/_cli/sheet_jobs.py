"""`submit --each`: from the rows of a sample sheet to templates and keys."""

import json
import os
import re
import shlex
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from drmaa2py import (
    DeniedByDrmsException,
    InvalidArgumentException,
    JobTemplate,
    TryLaterException,
    UnsupportedAttributeException,
    open_monitoring_session,
)
from drmaa2py._cli import field_names, sheets, templates
from drmaa2py._cli.exits import Failure, UsageError
from drmaa2py._cli.parser import Arguments
from drmaa2py._cli.sheets import Row, Sheet
from drmaa2py._cli.templates import PREREQUISITES, Fields
from drmaa2py.backend import suggest

_BRACES = re.compile(r"\{(\{[^{}]+\})\}|(\$?)\{([^{}]+)\}")
_LIKE_A_COLUMN = re.compile(r"(?!print$)[A-Za-z_][\w-]*")
_SAFE_IN_CODE = re.compile(r"[\w@%+=:,./-]+")
_SHELLS = ("sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh")
_ROOM = ("min_phys_memory", "memory_per_slot", "time_limit", "queue_name", "accounting_id")
_NOT_IN_KEYS = (*_ROOM, *PREREQUISITES, "retry", "job_name")
"""These do not say what the work is."""
_REQUEST = (*_ROOM, "disk", "gpu_type", "features", "reservation_id", "job_category", "native_options")
_COMMAND = ("remote_command", "args")


class _Source(NamedTuple):
    sheet: Sheet
    varying: Fields
    """The fields that name a column."""


class RowJob(NamedTuple):
    source: _Source
    row: Row
    template: JobTemplate
    key: str

    @property
    def place(self) -> str:
        return f"row {self.row.number}"


def folder_mark() -> str:
    return f" @{zlib.crc32(os.getcwdb()):08x}"


def read(arguments: Arguments, fields: Fields, *, by_folder: bool) -> list[RowJob]:
    """With `by_folder`, the same command is other work when it is submitted from another folder."""
    patterns = {name: value for name, value in fields.items() if value and name != "script"}
    sheet = sheets.read(arguments.each, "\n".join(_texts([patterns, arguments.key])))
    varying = {name: value for name, value in patterns.items() if _columns_in(sheet, value)}
    if not varying:
        raise UsageError(f"the command names no column of {sheet.path} as {{column}}{_choices(sheet)}")
    if not sheet.rows:
        raise Failure(f"{sheet.path}: it has no row below the header")
    used, in_code = _columns_in(sheet, [varying, arguments.key]), _columns_in(sheet, _code(fields))
    folder = folder_mark() * by_folder
    source = _Source(sheet, varying)
    found: dict[str, RowJob] = {}
    for row in sheet.rows:
        _check_cells(sheet, row, used, in_code)
        filled, key = _filled(sheet, [patterns, arguments.key], row.cells.__getitem__)
        key = key or _key(filled, varying) + folder
        if key in found:
            what = "key" if arguments.key else "command"
            raise Failure(f"{sheet.place(row)}: it has the same {what} as row {found[key].row.number}")
        try:
            found[key] = RowJob(source, row, templates.built(fields | filled), key)
        except InvalidArgumentException as error:
            raise _refusal(source, row, error, arguments) from None
    return list(found.values())


def check_requests(jobs: Sequence[RowJob], contact: str | None, arguments: Arguments) -> None:
    """Rows that ask for different things are submitted in turn, so the scheduler first judges each request."""
    requests = {repr([getattr(job.template, name) for name in _REQUEST]): job for job in reversed(jobs)}
    if len(requests) < 2:
        return
    with open_monitoring_session(contact) as monitor:
        for job in sorted(requests.values(), key=lambda job: job.row.number):
            try:
                monitor.estimate_start(job.template.replace(**dict.fromkeys(PREREQUISITES)))
            except (InvalidArgumentException, UnsupportedAttributeException, DeniedByDrmsException) as error:
                raise _refusal(job.source, job.row, error, arguments) from error
            except TryLaterException:  # as when its machines are down: the job can wait
                continue


def _refusal(source: _Source, row: Row, error: Exception, arguments: Arguments) -> Failure:
    columns = _columns_in(source.sheet, source.varying.get(str(error).partition(":")[0]))
    place = source.sheet.place(row, min(columns, default=None))
    return Failure(f"{place}: {field_names.in_options(str(error), arguments)}")


def _key(filled: Fields, varying: Fields) -> str:
    command = shlex.join([filled["remote_command"], *filled.get("args", ())])
    others = [filled[name] for name in sorted(varying) if name not in (*_COMMAND, *_NOT_IN_KEYS)]
    return f"{command} {json.dumps(others, ensure_ascii=False, sort_keys=True)}" if others else command


def _check_cells(sheet: Sheet, row: Row, used: set[int], in_code: set[int]) -> None:
    for column in sorted(used):
        if not (value := row.cells[column]):
            raise Failure(f"{sheet.place(row, column)}: it is empty")
        if column in in_code and not _SAFE_IN_CODE.fullmatch(value):
            raise Failure(
                f"{sheet.place(row, column)}: a shell would read {value!r} as code; pass it with "
                f'--env VALUE={{{sheet.columns[column]}}}, and write "$VALUE" there'
            )


def _code(fields: Fields) -> list[str]:
    """The texts that a shell reads."""
    words = [fields["remote_command"], *(fields.get("args") or ())]
    shell = next((at for at, word in enumerate(words) if os.path.basename(word) in _SHELLS), len(words))
    option = next((at for at in range(shell, len(words)) if re.fullmatch(r"-[a-z]*c[a-z]*", words[at])), None)
    return [*(fields.get("setup") or ()), *([] if option is None else words[option + 1 : option + 2])]


def _columns_in(sheet: Sheet, value: Any) -> set[int]:
    columns: set[int] = set()

    def note(column: int) -> str:
        columns.add(column)
        return str(column)

    _filled(sheet, value, note)
    return columns


def _filled(sheet: Sheet, value: Any, cell: Callable[[int], str]) -> Any:
    def replace(match: re.Match[str]) -> str:
        escaped, dollar, name = match.groups()
        if escaped:
            return (
                escaped
                if _LIKE_A_COLUMN.fullmatch(escaped[1:-1]) or escaped[1:-1] in sheet.columns
                else match[0]
            )
        if dollar and name in sheet.columns:
            raise UsageError(f"{match[0]} is a shell's variable; write {{{name}}} for the column, or ${name}")
        return match[0] if dollar or (column := _column(sheet, name)) is None else cell(column)

    return _changed(value, lambda text: _BRACES.sub(replace, text))


def _column(sheet: Sheet, name: str) -> int | None:
    """None for braces that hold something else, such as a program for awk."""
    exact = [at for at, column in enumerate(sheet.columns) if column == name]
    found = exact or [at for at, column in enumerate(sheet.columns) if column.lower() == name.lower()]
    if len(found) > 1:
        raise Failure(f"{sheet.path}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}")
    hint = "" if found else suggest(name, filter(None, sheet.columns))
    if not found and (
        _LIKE_A_COLUMN.fullmatch(name) or ("did you" in hint and re.fullmatch(r"\w[\w .-]*", name))
    ):
        raise Failure(
            f"{sheet.path}: there is no column {name!r}{hint} (for the braces themselves write {{{{{name}}}}})"
        )
    return found[0] if found else None


def _choices(sheet: Sheet) -> str:
    return f"; it has {', '.join(filter(None, sheet.columns[:12]))}"


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []
