"""Putting an archive of results in their places. The remote host made it, so it has no say over anything else."""

import os
import posixpath
import shutil
import tarfile
from collections.abc import Mapping
from typing import IO, NamedTuple

from drmaa2py._model.errors import DrmCommunicationException
from drmaa2py._store import links


class Wanted(NamedTuple):
    """One entry of `stage_out_files`."""

    name: str
    """The last part of its source."""
    destination: str


class Unpacker:
    """The members are called `PLACE`, and `PLACE/INNER` within a folder, by the keys of `wanted`."""

    def __init__(
        self, archive: tarfile.TarFile, wanted: Mapping[str, Wanted], known_links: Mapping[str, str] | None
    ) -> None:
        self._archive, self._wanted, self._known_links = archive, wanted, known_links
        self._real = self._real_destinations()
        self._written: dict[str, str] = {}

    def unpack(self) -> list[str]:
        """Returns why some results are not in place. One that fails stops no other."""
        problems, absent = [], dict(self._wanted)
        for member in self._archive:
            place, _, inner = posixpath.normpath(member.name).partition("/")
            if place not in self._wanted:
                continue
            absent.pop(place, None)
            try:
                if self._known_links is not None:
                    links.check(self._wanted[place].destination, self._known_links)
                self._put(member, self._within(place, inner) if inner else self._top(place, member))
            except DrmCommunicationException:
                raise
            except (OSError, ValueError) as error:
                problems.append(_problem(self._wanted[place], getattr(error, "strerror", None) or error))
        return problems + [_problem(each, "the job did not send it") for each in absent.values()]

    def _real_destinations(self) -> dict[str, str]:
        return {place: os.path.realpath(each.destination) for place, each in self._wanted.items()}

    def _top(self, place: str, member: tarfile.TarInfo) -> str:
        """As `copying.sh` would choose it."""
        (name, destination), real = self._wanted[place], self._real[place]
        if member.isdir():
            return real
        if not member.isfile():
            raise OSError("it is neither a file nor a folder")
        if destination.endswith("/") or os.path.isdir(real):
            return os.path.join(real, name)
        if os.path.exists(real) and not os.path.isfile(real):
            raise OSError("over SSH a result cannot go to a device or a pipe")
        return real

    def _within(self, place: str, inner: str) -> str:
        top = self._real[place]
        target = os.path.join(top, inner)
        if os.path.commonpath([top, os.path.realpath(os.path.dirname(target))]) != top:
            raise OSError(f"{inner} leads out of it")
        return target

    def _put(self, member: tarfile.TarInfo, target: str) -> None:
        """By way of another name, so that nobody sees half a file."""
        if member.isdir():
            os.makedirs(target, member.mode & 0o777 | 0o700, exist_ok=True)
            return
        os.makedirs(folder := os.path.dirname(target), exist_ok=True)
        draft = os.path.join(folder, f".drmaa2py-{os.urandom(6).hex()}")
        try:
            if member.issym():
                os.symlink(member.linkname, draft)
            elif member.islnk():
                if not (original := self._written.get(member.linkname)):
                    raise OSError(f"{os.path.basename(target)} is another name of a file that is missing")
                os.link(original, draft, follow_symlinks=False)
            elif member.isfile() and (content := self._archive.extractfile(member)):
                _write(draft, content, member.mode & 0o777)
            else:  # a pipe or a device holds nothing
                return
            os.replace(draft, target)
        finally:
            if os.path.lexists(draft):
                os.unlink(draft)
        if not member.isfile() and self._real_destinations() != self._real:
            os.unlink(target)
            raise OSError(f"the link {os.path.basename(target)} would lead another result astray")
        self._written[member.name] = target


def _write(path: str, content: IO[bytes], mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        shutil.copyfileobj(content, file)


def _problem(wanted: Wanted, why: object) -> str:
    return f"cannot stage out {wanted.name} to {wanted.destination}: {why}"
