"""From a job script's file to its text, and to a template."""

import codecs
import logging
import os
import stat
from typing import Any

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site import plugins

log = logging.getLogger("drmaa2py")

MAX_SIZE = 4 * 1024 * 1024
_MARKS = {codecs.BOM_UTF8: "UTF-8", codecs.BOM_UTF16_LE: "UTF-16", codecs.BOM_UTF16_BE: "UTF-16"}


def script_dialects(path: values.Path) -> list[str]:
    """The schedulers that a file has directives for: none for a program, or a file that cannot be read."""
    if not (text := text_if_script(checked("path", values.path, path))):
        return []
    from drmaa2py._site import directives  # most commands are programs

    return directives.dialects_in(text)


def text_if_script(path: str) -> str:
    """Even of one that was saved on Windows, so that its directives lead to a message about that."""
    try:
        data = _bytes_of(path)
    except OSError:
        return ""
    text = data.decode(_mark(data) or "utf-8", "replace").removeprefix("\ufeff")
    return "" if "\0" in text else text.replace("\r\n", "\n").replace("\r", "\n")


def _bytes_of(path: str) -> bytes:
    """Of a program only the start, and of any file no more than shows that it is too large."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a regular file")
    with open(path, "rb") as file:
        data = file.read(512)
        return data if b"\0" in data and not _mark(data) else data + file.read(MAX_SIZE + 1 - len(data))


def _mark(data: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)


def _problem(data: bytes) -> str | None:
    if len(data) > MAX_SIZE:
        return f"a script can have at most {MAX_SIZE >> 20} MiB"
    if encoding := _mark(data):
        return (
            f"it was saved on Windows as {encoding} with a byte order mark, which no shell reads; "
            "convert it with dos2unix"
        )
    if b"\0" in data:
        return "it is not a script, or is in UTF-16; run a program as remote_command"
    if b"\r\n" in data:
        line = data.count(b"\n", 0, data.index(b"\r\n")) + 1
        return f"line {line} has a Windows line end (CRLF), which a shell misreads; convert it with dos2unix"
    if b"\r" in data and b"\n" not in data.rstrip():
        return "it has old Mac line ends (CR), which a shell misreads; convert it with mac2unix"
    return None if data.strip() else "the script is empty"


def read_script(text: str, name: str) -> JobTemplate:
    """Like `JobTemplate.from_script`, for a script that is in no file. Messages call it `name`."""
    return JobTemplate.from_dict(_fields(os.fsencode(text), name, None))


def fields_of(path: str, dialect: str | None) -> dict[str, Any]:
    """Those of `JobTemplate.from_script`."""
    try:
        data = _bytes_of(path)
    except OSError as error:
        raise InvalidArgumentException(f"{path}: cannot read the script: {error.strerror or error}") from None
    return _fields(data, path, dialect)


def _fields(data: bytes, path: str, dialect: str | None) -> dict[str, Any]:
    from drmaa2py._site import directives

    if problem := _problem(data):
        raise InvalidArgumentException(f"{path}: {problem}")
    text = os.fsdecode(data)
    if dialect is not None:
        directives.dialect_named(dialect)
    name = _chosen(directives.dialects_in(text), dialect, path)
    for each in [name] if name else plugins.dialects() if directives.may_have_any(text) else ():
        if line := directives.unread_line(text, directives.dialect_named(each)):
            where = directives.cited(text.split("\n"), line)
            log.warning("%s, %s: directives after the first command are only comments", path, where)
    fields = {"remote_command": path, "script": text, "script_dialect": name}
    if not name:
        return fields
    reading = directives.read(text, name, path)
    words = [word for directive in reading.natives for word in directive.words]
    return fields | reading.fields | {"native_options": {name: words} if words else None}


def _chosen(found: list[str], wanted: str | None, path: str) -> str | None:
    if wanted is None and len(found) > 1:
        raise InvalidArgumentException(
            f"dialect: {path} has directives for {' and '.join(found)}; choose one"
        )
    if wanted is None:
        return found[0] if found else None
    if found and wanted not in found:
        raise InvalidArgumentException(f"dialect: {path} has directives only for {' and '.join(found)}")
    return wanted
