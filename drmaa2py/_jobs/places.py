"""A job's directory and streams, and the placeholders in them."""

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from drmaa2py._model.constants import CAUSE_FILE, HOME_DIR, JOB_ID, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend import LogName

STEM = "\0"
"""Stands for the start of a task's own files in the job folder. No user's text can hold it."""

_LEADING = (HOME_DIR, WORKING_DIR, STEM)
PADDED = {
    LogName.padded(number, width): (number, width)
    for number in (LogName.NUMBER, PARAMETRIC_INDEX)
    for width in range(2, 11)
}
_OF_A_LOG = (LogName.NUMBER, LogName.DOT_INDEX, LogName.UNDERSCORE_INDEX, LogName.MACHINE, *PADDED)
_OF_A_TASK = (PARAMETRIC_INDEX, JOB_ID, CAUSE_FILE, *_OF_A_LOG)

_PLACEHOLDER = f"(^(?:{'|'.join(map(re.escape, _LEADING))})|{'|'.join(map(re.escape, _OF_A_TASK))})"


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
        if path is None:
            return default
        return path if path.startswith(("/", *_LEADING)) else f"{WORKING_DIR}/{path}"

    output = stream(template.output_path, f"{STEM}.out")
    error = output if template.join_files else stream(template.error_path, f"{STEM}.err")
    return Places(directory, stream(template.input_path, os.devnull), output, error)


def anchored(path: str, folder: str = WORKING_DIR) -> str:
    """A path that is absolute once its placeholders are filled in."""
    return path if path.startswith(("/", HOME_DIR, WORKING_DIR)) else f"{folder}/{path}"


def expand(text: str, meanings: Mapping[str, str], quote: Callable[[str], str] = str) -> str:
    """Replace placeholders by their meanings, and quote the text between them."""
    if "$" not in text:  # the usual case, which needs no pattern
        return meanings[STEM] + quote(text[1:]) if text[:1] == STEM and STEM in meanings else quote(text)
    pieces = re.split(_PLACEHOLDER, text)
    return "".join(
        [
            meanings[piece] if at % 2 and piece in meanings else quote(piece)
            for at, piece in enumerate(pieces)
            if piece
        ]
    )


def fill(where: Places, *, home: str, stem: str, index: int | None, job_id: str, machine: str = "") -> Places:
    """The real paths of one task. `index` is None outside an array."""
    meanings = {HOME_DIR: home, STEM: stem, PARAMETRIC_INDEX: str(index or 0), JOB_ID: job_id}
    if has_log_names(where):
        meanings |= _log_names(index, job_id, machine)
    meanings[WORKING_DIR] = expand(where.directory, meanings)
    return Places(meanings[WORKING_DIR], *(expand(path, meanings) for path in where[1:]))


def has_log_names(where: Places) -> bool:
    text = " ".join(where)
    return has_placeholder(text) and any(name in text for name in _OF_A_LOG)


def _log_names(index: int | None, job_id: str, machine: str) -> dict[str, str]:
    """A job that is a task only to the scheduler has the task in its number, so that its log is its own."""
    number, task = re.findall(r"([0-9]*)(?:[._\[]([0-9]+))?", job_id)[0]
    numbers = {LogName.NUMBER: number, PARAMETRIC_INDEX: str(index or 0)}
    if index is None and task:
        numbers[LogName.NUMBER] += f"_{task}"
    return {
        **numbers,
        **{name: numbers[number].rjust(width, "0") for name, (number, width) in PADDED.items()},
        LogName.DOT_INDEX: "" if index is None else f".{index}",
        LogName.UNDERSCORE_INDEX: "" if index is None else f"_{index}",
        LogName.MACHINE: machine.partition(".")[0],
    }


def names_machine(template: JobTemplate) -> bool:
    """Then its logs are known only once the job has started."""
    return LogName.MACHINE in f"{template.output_path} {template.error_path}"


def varies(path: str) -> bool:
    """Whether it differs from job to job."""
    return any(placeholder in path for placeholder in _OF_A_TASK)


def common_directory(template: JobTemplate, caller_directory: str, home: str) -> str:
    """The working directory, up to the first folder whose name holds an index or a job's id."""
    known = common_part(path := expand(places(template, caller_directory).directory, {HOME_DIR: home}))
    return os.path.join("/", known if known == path else os.path.dirname(known))


def common_part(path: str) -> str:
    """All of it, or up to the slash before the first name that differs from job to job."""
    known, varying, _ = expand(path, dict.fromkeys(_OF_A_TASK, "\0")).partition("\0")
    return known[: known.rfind("/") + 1] if varying else known


def has_placeholder(text: str) -> bool:
    return "$DRMAA2_" in text


def is_callers(path: str) -> bool:
    """Of a source that is staged in, or a destination that is staged out."""
    return not path.startswith((HOME_DIR, WORKING_DIR))


def result_archive(stem: str) -> str:
    return f"{stem}.back.tar"


def sends_back(template: JobTemplate) -> bool:
    return any(map(is_callers, (template.stage_out_files or {}).values()))


def change_log(job_folder: str) -> str:
    return f"{job_folder}/bell"


def transfer_folder(base: str) -> str:
    """For what travels with the jobs of a submission, where they cannot see the job folder."""
    return f"{base}.transfer"


def returned(base: str, native_id: str, n: str) -> tuple[str, str]:
    """Where the scheduler puts the log and the results of such a job."""
    return f"{transfer_folder(base)}/{native_id}.{n}.log", f"{transfer_folder(base)}/{native_id}.{n}.tar"
