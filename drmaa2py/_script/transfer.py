"""The generated lines that go with `transfer.sh`, for a job that cannot see the job folder."""

import os
import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from drmaa2py._jobs import places
from drmaa2py._jobs.record import NO_JOB_FOLDER
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.constants import HOME_DIR, PARAMETRIC_INDEX, WORKING_DIR
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import copying
from drmaa2py._script.text import assignments, fixed, function, word
from drmaa2py.backend import Transfer

_COPY = "drmaa2py"
_LOG_LIMIT, _LAST_LIMIT = 8 << 20, 64 << 20
"""How many bytes of its files a job sends through its log while it runs, and when it is being ended."""
_CHOOSE_INPUT = "_d2_choose_input"
_ENTRY = r"(?:/(\w[\w.-]*))?([^/\s\0'\";&|<>),:]?)"
"""A name, and whatever follows it that does not end a path."""
_IMAGE = re.compile(r"\./.*|[^:]*\.(sif|simg|sqsh|img)")


class Input(NamedTuple):
    """A file or folder that a task takes along, or the word on whether a place can take its results."""

    source: str
    """Its path on the host, where the task's index has yet to be filled in."""
    destination: str
    function: str
    """The one of `transfer.sh` that puts it there."""
    gathering: str = "offer"
    """The one of `_store/sending.sh` that makes it ready."""

    def name(self, index: str) -> str:
        """What it travels as."""
        data = os.fsencode(self.gathering + self.source)
        ending = f".{index}" if PARAMETRIC_INDEX in self.source else ""
        return f"in.{zlib.crc32(data):08x}{zlib.crc32(data[::-1]):08x}{ending}"

    def line(self) -> str:
        return f"{self.function} {self.name('$_d2_index')} {word(self.source)} {word(self.destination)}"


def inputs(template: JobTemplate, submission: Submission) -> Iterator[Input]:
    intent, is_remote = submission.intent, submission.table.scheduler.host.is_remote
    where = places.places(template, intent.directory)

    def on_host(path: str) -> str:
        meanings = {HOME_DIR: intent.home}
        return places.expand(path, {**meanings, WORKING_DIR: places.expand(where.directory, meanings)})

    for source, destination in (template.stage_in_files or {}).items():
        origin = on_host(copying.origin(source, submission, is_remote))
        yield Input(origin, places.anchored(destination), "_d2_take_input")
    for path in _own_programs(template):
        yield Input(on_host(path), path, "_d2_take_if_needed")
    if where.input != os.devnull:
        yield Input(on_host(where.input), where.input, _CHOOSE_INPUT)
    if (directory := places.common_directory(template, intent.directory, intent.home)) != intent.directory:
        yield Input(directory, "", "_d2_check_place", "check_directory")
    for path in dict.fromkeys((where.output, where.error)):
        if path != os.devnull and not path.startswith(places.STEM):
            yield Input(places.common_part(on_host(path)), "", "_d2_check_place", "check_stream")


def _own_programs(template: JobTemplate) -> Iterator[str]:
    """Its command and its image, where they are paths within the working directory."""
    command, image = template.remote_command or "", template.container.image if template.container else ""
    named = [command] * ("/" in command and template.script is None) + [image] * bool(_IMAGE.fullmatch(image))
    return (
        path for path in map(places.anchored, named) if path.startswith(WORKING_DIR) and "/../" not in path
    )


def own_files(template: JobTemplate, submission: Submission) -> set[str]:
    """What it names in the session's folder for the caller's own files. Those travel both ways."""
    texts = [
        template.remote_command or "",
        *(template.args or ()),
        *(template.job_environment or {}).values(),
    ]
    found = re.findall(re.escape(f"{submission.table.job_folder}/files") + _ENTRY, "\0".join(texts))
    if not all(name and not after for name, after in found):
        raise InvalidArgumentException(
            "args: what is in get_files_folder() travels with a job only if it is named, with no placeholder, "
            "and in letters, digits and ._-; make a folder there for the job's files"
        )
    return {f"files/{name}" for name, _ in found}


def start_script(submission: Submission) -> str:
    """The stub's lines that put the script into the copy of the job folder."""
    folder, token = os.path.dirname(f"{_COPY}/{submission.stem}"), submission.intent.token
    return (
        f"_d2_script=$PWD/{folder}/{token}.sh; : >{Transfer.RESULTS}\n"
        f"command -p mkdir -m 700 {_COPY} {_COPY}/files {folder} &&\n"
        f"command -p mv {token}.* {folder} || exit {NO_JOB_FOLDER}\n"
    )


def functions() -> str:
    settings = {"results": Transfer.RESULTS, "log_limit": _LOG_LIMIT, "last_limit": _LAST_LIMIT}
    return f"{fixed('returning', 'transfer')}\n{assignments(settings)}"


def streams(template: JobTemplate, where: places.Places, stem: str, attempt: object) -> tuple[str, str]:
    """Where an attempt's output and error are in the job folder, and in its copy."""
    ending = f".attempt{attempt}" if template.retry else ""
    output = where.output if where.output == os.devnull else f"{stem}.out{ending}"
    error = where.error if where.error == os.devnull else f"{stem}.err{ending}"
    return output, output if where.error == where.output else error


def with_own_files(template: JobTemplate, submission: Submission) -> JobTemplate:
    """A container sees the caller's own files that have travelled."""
    if not (own_files(template, submission) and (container := template.container)):
        return template
    folder = f"{submission.table.job_folder}/files"
    return template.replace(container=container.replace(binds={folder: folder, **(container.binds or {})}))


def definitions(template: JobTemplate, submission: Submission) -> Iterator[str]:
    """Of one task: what replaces its directory and streams, and the functions that stage in and out."""
    where, taken = places.places(template, submission.intent.directory), [*inputs(template, submission)]
    output, error = streams(template, where, "$_d2_stem", "$_d2_attempt")
    defaults = [name for name in ("output", "error") if getattr(where, name).startswith(places.STEM)]
    yield '_d2_work=$_d2_scratch/work.$_d2_token.$_d2_n; [ -d "$_d2_work" ] || command -p mkdir "$_d2_work"'
    yield f"_d2_input={os.devnull} _d2_output={output} _d2_error={error if error != output else ''}"
    yield f"_d2_default_streams={','.join(defaults)}"
    yield from (each.line() for each in taken if each.function == _CHOOSE_INPUT)
    home = '[ -z "${HOME-}" ] || [ -d "$HOME" ] || HOME=$_d2_scratch'
    yield function("_d2_before", [home, *(each.line() for each in taken), "_d2_note_inputs"])
    yield copying.staging_out(_results(template, where))


def _results(template: JobTemplate, where: places.Places) -> Iterator[str]:
    """All that is staged out goes into one archive. Without any of that, what is new in the directory goes back."""
    logs = {where.error: '"$_d2_error"', where.output: '"$_d2_output"'}
    for place, (source, destination) in enumerate((template.stage_out_files or {}).items()):
        path = logs.get(places.anchored(source)) or word(places.anchored(source))
        yield f'_d2_copied_well {path} "$_d2_stem.back/{place}" ||'
        yield f"_d2_not_copied {word(source)}' to '{word(destination)}"
    yield "_d2_pack" if template.stage_out_files else "_d2_pack_directory"
    if template.stage_out_files and template.retry:
        yield '[ "$_d2_status$_d2_caught" = 0- ] || _d2_pack_directory'
