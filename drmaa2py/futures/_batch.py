"""The files of one `submit` or `map`, on the caller's side. `_worker.py` describes them."""

import contextlib
import hashlib
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from drmaa2py import Job, JobTemplate, OutOfResourceException
from drmaa2py.futures import _fingerprint, _worker
from drmaa2py.tools import needs_extra

with needs_extra("futures"):
    import cloudpickle

Call = tuple[tuple[Any, ...], dict[str, Any]]
Chunks = Mapping[int, Sequence[Call]]
"""By number, from 1."""


class Batch:
    """A keyed one has the same folder in every run, and keeps its results for as long as the session lasts."""

    def __init__(self, job_folder: str, key: str | None = None, shape: str = "") -> None:
        self.key = key
        name = os.urandom(12).hex() if key is None else f"{_digest(key)}-{shape}"
        self.folder = f"{job_folder}/calls-{name}"
        self.unfinished = 0
        self._file = _worker.CALLS
        self._work: dict[int | str, list[str]] = {}

    def identify(self, function: Callable[..., object], chunks: Chunks) -> None:
        """Note what each chunk's work is. Other work gets another file, which no earlier job reads."""
        of_function = _fingerprint.of_function(function)
        self._work = {n: [of_function, _fingerprint.of_value(chunk)] for n, chunk in chunks.items()}
        self._file = f"{_worker.CALLS}-{_digest(repr(self._work))}"

    def difference(self, n: int, job: Job) -> str | None:
        """In words, how the work of an earlier job is not this chunk's."""
        theirs, ours = (job.job_template.args or [])[4:], self._work[n]
        if theirs == ours:
            return None
        if not theirs:
            return "calls that an earlier release submitted, which cannot be compared"
        return "calls with other arguments" if theirs[0] == ours[0] else "calls of another function"

    def template(self, resources: JobTemplate, n: int | str) -> JobTemplate:
        args = [_worker.__file__, self.folder, n, self._file, *self._work.get(n, ())]
        return resources.replace(remote_command=sys.executable, args=args)

    def write(self, function: Callable[..., object], chunks: Chunks) -> dict[int, Exception]:
        """Store the calls. Returns the chunks that cannot be pickled, with the cause."""
        try:
            head = pickle.dumps(([os.path.abspath(entry) for entry in sys.path], cloudpickle.dumps(function)))
        except Exception as error:
            return dict.fromkeys(chunks, error)
        failures: dict[int, Exception] = {}
        draft = f"{self.folder}/calls.{os.urandom(6).hex()}"
        with self._storing():
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.folder, 0o700)
            with open(draft, "wb", opener=_worker.private) as file:
                offsets = [0, file.write(head)]
                for n, chunk in chunks.items():
                    try:
                        data = cloudpickle.dumps(chunk)
                    except Exception as error:
                        data, failures[n] = b"", error
                    offsets.append(offsets[-1] + file.write(data))
                file.writelines(offset.to_bytes(_worker.OFFSET_BYTES, "big") for offset in reversed(offsets))
            os.replace(draft, f"{self.folder}/{self._file}")
        return failures

    def claim_cancel(self, n: int) -> bool:
        """False if the chunk has started, or if its start cannot be ruled out."""
        try:
            return _worker.claim(f"{self.folder}/{n}", _worker.CANCELLED)
        except OSError:
            return False

    def claimed(self, n: int) -> str | None:
        try:
            return os.readlink(f"{self.folder}/{n}.claim")
        except OSError:
            return None

    def unclaim(self, n: int) -> None:
        with self._storing(), contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.folder}/{n}.claim")

    def read(self, n: int, ending: str) -> bytes | None:
        try:
            with open(f"{self.folder}/{n}.{ending}", "rb") as file:
                return file.read()
        except FileNotFoundError:
            os.close(os.open(self.folder, os.O_RDONLY))  # makes NFS forget that the file was absent
            return None

    def discard(self) -> None:
        if self.key is None:
            with contextlib.suppress(OSError):
                # Before the claims, or a cancelled call could still start.
                os.unlink(f"{self.folder}/{self._file}")
            shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutOfResourceException(f"cannot store the calls in {self.folder}: {error}") from error


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:24]
