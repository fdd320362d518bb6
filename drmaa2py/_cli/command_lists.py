"""`submit --commands`: from a file of shell lines to templates and keys."""

import collections
import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from drmaa2py import InvalidArgumentException, JobTemplate
from drmaa2py._cli import field_names, sheet_jobs, sheets, templates
from drmaa2py._cli.exits import Failure, UsageError
from drmaa2py._cli.parser import Arguments

_SHELL = "bash"


class LineJob(NamedTuple):
    number: int
    template: JobTemplate
    key: str

    @property
    def place(self) -> str:
        return f"line {self.number}"


def read(arguments: Arguments, fields: templates.Fields, *, by_folder: bool) -> list[LineJob]:
    """A line that is repeated runs that often. See `sheet_jobs.read` for `by_folder`."""
    if "remote_command" in fields:
        raise UsageError("--commands has the commands, so give no other")
    name = "standard input" if arguments.commands == "-" else arguments.commands
    text = sheets.read_text(0 if arguments.commands == "-" else name, name, "plain UTF-8 text")
    common = templates.checked(fields | {"remote_command": _SHELL}, arguments)
    prefix, folder = f"{arguments.key}: " if arguments.key else "", sheet_jobs.folder_mark() * by_folder
    jobs: dict[str, LineJob] = {}
    repeats = collections.defaultdict[str, Iterator[int]](lambda: itertools.count(2))
    for number, line in _lines(text, name):
        key = prefix + line + folder
        while key in jobs:
            key = f"{prefix}{line} #{next(repeats[line])}{folder}"
        try:
            template = common.replace(args=["-c", "--", line], job_name=common.job_name or _program(line))
        except InvalidArgumentException as error:
            raise Failure(f"{name}, line {number}: {field_names.in_options(str(error), arguments)}") from None
        jobs[key] = LineJob(number, template, key)
    if not jobs:
        raise Failure(f"{name}: it has no command")
    return list(jobs.values())


def _lines(text: str, name: str) -> Iterator[tuple[int, str]]:
    """As in a shell, a backslash at the end of a line continues it."""
    first, begun = 0, ""
    for number, line in enumerate(
        re.split("\r\n|\r|\n", os.fsdecode(text.rstrip("\r\n").encode(errors="replace"))), 1
    ):
        if not begun and line.strip()[:1] in ("", "#"):
            continue
        first, begun = first if begun else number, begun + line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            begun += "\n"
        else:
            yield first, _stripped(begun)
            begun = ""
    if begun:
        raise Failure(f"{name}, line {first}: it ends in a backslash, and no line follows")


def _stripped(line: str) -> str:
    """A space after a backslash is part of a word."""
    kept = line.rstrip()
    return line[: len(kept) + kept.endswith("\\")].lstrip()


def _program(line: str) -> str:
    words = (word for word in line.split() if "=" not in word)
    return match[0] if (match := re.match(r"\w[\w.+-]*", os.path.basename(next(words, "")))) else _SHELL
