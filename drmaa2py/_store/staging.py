"""Staging across an SSH connection. The job script copies to and from the job folder, and this does the rest.

Sources go up at submission, as `<submission>.in/<the caller's path>`. Each task leaves its results in
`<task>.back.tar`, by their place in the template, and they come down before it is shown as ended.
"""

import io
import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from drmaa2py._jobs import dependencies, places
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._jobs.status import Outcome
from drmaa2py._model.constants import JOB_ID, PARAMETRIC_INDEX
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import (
    Drmaa2Exception,
    DrmCommunicationException,
    InvalidArgumentException,
    OutOfResourceException,
)
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import copying
from drmaa2py._store import uploads
from drmaa2py._store.unpacking import Unpacker, Wanted
from drmaa2py.backend import Host

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_PIECE = 4 << 20
# The pattern passes over the draft of a piece whose upload was cut off.
_UNPACK = 'for piece in .drmaa2py/*[0-9]; do cat "$piece" && rm "$piece" || exit; done | tar -xpf - && rm -r .drmaa2py'


def send(host: Host, submission: Submission) -> None:
    """Upload what the tasks stage in from the caller's machine."""
    if not (sources := {os.path.normpath(source): source for source in _sources(submission)}):
        return
    awaited = dict(_awaited_results(submission))
    for place, source in sources.items():
        if job_id := awaited.get(place):
            raise InvalidArgumentException(
                f"stage_in_files: {source} would go up now, before the prerequisite {job_id} has staged it out; "
                "let the two jobs share a path on the remote host"
            )
        if not os.path.exists(source):
            raise InvalidArgumentException(f"stage_in_files: {source} does not exist on this machine")
    try:
        versions = uploads.versions(_apart(sources))
        linked = uploads.link_known(submission, versions)
        if rest := [source for place, source in sources.items() if place not in linked]:
            _upload(host, copying.inbox(submission), rest)
        uploads.note(submission, versions)
    except Drmaa2Exception:
        raise
    except OSError as error:
        raise InvalidArgumentException(
            f"stage_in_files: cannot read {error.filename}: {error.strerror}"
        ) from error


def _upload(host: Host, folder: str, sources: Iterable[str]) -> None:
    upload = _Upload(host, f"{folder}/.drmaa2py")
    with io.BufferedWriter(upload, _PIECE) as file, tarfile.open(fileobj=file, mode="w|") as archive:
        for source in sources:
            archive.add(os.path.realpath(source), os.path.normpath(source).lstrip("/"), filter=_removable)
    if (result := host.run(["/bin/sh", "-c", _UNPACK], directory=folder)).status:
        raise result.error(default=OutOfResourceException)


def _apart(sources: Mapping[str, str]) -> list[str]:
    """Those that neither lie inside another nor hold one, and so have places of their own on the remote host."""
    above = {source: {str(parent) for parent in PurePosixPath(source).parents} for source in sources}
    folders = set().union(*above.values())
    same = (place for place, source in sources.items() if os.path.realpath(place) == os.path.realpath(source))
    return [each for each in same if each not in folders and not above[each] & above.keys()]


def _awaited_results(submission: Submission) -> Iterator[tuple[str, str]]:
    """The paths here that its prerequisites have yet to write, each with the job's id."""
    names = dependencies.names(submission.template())
    found = filter(None, (dependencies.find(name, [submission.table]) for name in names))
    for job in dependencies.Prerequisites(after_any=list(found)).unfinished():
        for name, destination in _wanted(results_of(job)).values():
            yield from (
                (os.path.normpath(path), job.job_id) for path in (destination, f"{destination}/{name}")
            )


def _removable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """A read-only folder could be neither added to nor reaped."""
    if member.isdir():
        member.mode |= 0o700
    return member


def _sources(submission: Submission) -> Iterator[str]:
    indices = submission.indices or [0]
    for template in submission.templates():
        for source in filter(places.is_callers, template.stage_in_files or ()):
            for index in indices if PARAMETRIC_INDEX in source else indices[:1]:
                yield _filled(source, index, JOB_ID)


def _filled(path: str, index: int, job_id: str) -> str:
    return places.expand(path, {PARAMETRIC_INDEX: str(index), JOB_ID: job_id})


class _Upload(io.RawIOBase):
    """Numbered pieces in a remote folder, so that each request is short and can be repeated."""

    def __init__(self, host: Host, folder: str) -> None:
        self._host, self._folder, self._count = host, folder, 0

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        piece, self._count = bytes(data), self._count + 1
        self._host.write({f"{self._folder}/{self._count:09}": piece})
        return len(piece)


class Results(NamedTuple):
    """What one task or step stages out."""

    stem: str
    template: JobTemplate
    job_id: str
    index: int = 0  # type: ignore[assignment]
    links: Mapping[str, str] | None = None
    """Those that may be followed. None for a job of release 0.1, which noted none, and follows all."""


def results_of(job: JobEntry) -> Results:
    return Results(job.path, job.template, job.job_id, job.index or 0, job.submission.intent.links)


def with_results(host: Host, results: Results, decided: Outcome, *, patient: bool) -> Outcome | None:
    """A job is DONE only once its results are on this machine. None is "not yet", and an outage raises."""
    archive, succeeded = places.result_archive(results.stem), decided.state is JobState.DONE
    try:
        problems = _fetch(_Download(host, archive), results)
    except DrmCommunicationException:
        raise
    except FileNotFoundError:
        if patient and succeeded:  # a shared file system may yet show it
            return None
        problem = f"cannot stage out: the job left no {archive}"
    except (OSError, ValueError, tarfile.TarError) as error:
        problem = f"cannot stage out: {archive} is damaged or unreadable ({error})"
    else:
        problem = f"{problems[0]}; the results stay in {archive} on the remote host" if problems else ""
    return decided._replace(state=JobState.FAILED, annotation=problem) if problem and succeeded else decided


def _wanted(results: Results) -> dict[str, Wanted]:
    def filled(path: str) -> str:
        return _filled(path, results.index, results.job_id)

    return {
        str(place): Wanted(filled(posixpath.basename(source)), filled(destination))
        for place, (source, destination) in enumerate((results.template.stage_out_files or {}).items())
        if places.is_callers(destination)
    }


def _fetch(download: "_Download", results: Results) -> list[str]:
    file = io.BufferedReader(download, _PIECE)
    with tarfile.open(fileobj=file, mode="r|") as archive:
        problems = Unpacker(archive, _wanted(results), results.links).unpack()
        # tarfile takes any header that is missing or bad for the end. The true end is two empty blocks.
        while file.read(_PIECE):
            pass
        if not download.last_content <= archive.offset <= download.offset - 2 * tarfile.BLOCKSIZE:
            raise tarfile.ReadError("it breaks off")
    return problems


class _Download(io.RawIOBase):
    def __init__(self, host: Host, path: str) -> None:
        self._host, self._path, self._is_over = host, path, False
        self.offset = self.last_content = 0
        """How much has come, and how much of that comes before the zeros at its end."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._is_over:
            return 0
        view = memoryview(buffer)
        if (found := self._host.read_from(self._path, self.offset, len(view))) is None:
            raise FileNotFoundError(self._path)
        data, size = found
        view[: len(data)] = data
        if content := len(data.rstrip(b"\0")):
            self.last_content = self.offset + content
        self.offset += len(data)
        self._is_over = self.offset >= size
        return len(data)
