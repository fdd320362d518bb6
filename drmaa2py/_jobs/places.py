"""A job's directory and streams, and the placeholders in them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from drmaa2py._model.constants import HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py._model.templates import JobTemplate

STEM = "\0"
"""Stands for the start of a task's own files in the job folder. No user's text can hold it."""

_LEADING = (HOME_DIR, WORKING_DIR, STEM)
_PLACEHOLDER = re.compile(
    f"(^(?:{'|'.join(map(re.escape, _LEADING))})|{re.escape(PARAMETRIC_INDEX)}|{re.escape(JOB_ID)})"
)


class Places(NamedTuple):
    """Absolute paths, or ones that start with a placeholder."""

    directory: str
    input: str
    output: str
    error: str


def places(template: JobTemplate, caller_directory: str) -> Places:
    directory = template.working_directory or caller_directory
    if directory.startswith(WORKING_DIR):
        directory = caller_directory + directory.removeprefix(WORKING_DIR)
    elif not directory.startswith(HOME_DIR):
        directory = os.path.join(caller_directory, directory)

    def stream(path: str | None, default: str) -> str:
        return (
            default
            if path is None
            else path
            if path.startswith(("/", *_LEADING))
            else f"{WORKING_DIR}/{path}"
        )

    output = stream(template.output_path, f"{STEM}.out")
    error = output if template.join_files else stream(template.error_path, f"{STEM}.err")
    return Places(directory, stream(template.input_path, os.devnull), output, error)


def expand(text: str, meanings: Mapping[str, str], quote: Callable[[str], str] = str) -> str:
    """Replace placeholders by their meanings, and quote the text between them."""
    pieces = _PLACEHOLDER.split(text)
    if len(pieces) == 1:
        return quote(text)
    return "".join(meanings[piece] if at % 2 else quote(piece) for at, piece in enumerate(pieces) if piece)


def fill(where: Places, *, home: str, stem: str, index: int, job_id: str) -> Places:
    """The real paths of one task."""
    meanings = {HOME_DIR: home, STEM: stem, PARAMETRIC_INDEX: str(index), JOB_ID: job_id}
    meanings[WORKING_DIR] = expand(where.directory, meanings)
    return Places(meanings[WORKING_DIR], *(expand(path, meanings) for path in where[1:]))


def common_directory(template: JobTemplate, caller_directory: str, home: str) -> str:
    """The working directory, up to the first folder whose name holds an index or a job's id."""
    meanings = {HOME_DIR: home, PARAMETRIC_INDEX: "\0", JOB_ID: "\0"}
    known, varies, _ = expand(places(template, caller_directory).directory, meanings).partition("\0")
    return os.path.join("/", os.path.dirname(known) if varies else known)


def has_placeholder(text: str) -> bool:
    return "$DRMAA2_" in text


def is_callers(path: str) -> bool:
    """Of a source that is staged in, or a destination that is staged out."""
    return not path.startswith((HOME_DIR, WORKING_DIR))


def result_archive(stem: str) -> str:
    return f"{stem}.back.tar"


def sends_back(template: JobTemplate) -> bool:
    return any(map(is_callers, (template.stage_out_files or {}).values()))
