"""The folder of one `submit`, `submit_many` or `map`, on the caller's side. `_call.py` describes its files."""

import contextlib
import io
import re
import sys
import threading
from collections.abc import Iterable, Mapping

from drmaa2py import Drmaa2Exception, Job, JobSession, JobState
from drmaa2py.futures import _call
from drmaa2py.tools import get_host

_CANCELLED_CLAIM = re.compile(rf"(\d+)\.claim\W* -> \W*{_call.CANCELLED}")
_SHARED_RESULT = re.compile(rb"^(\d+) ((?:[0-9a-f]{2})+)\.$", re.MULTILINE)


class Batch:
    """A keyed one is `kept`: its results stay for as long as the session lasts."""

    def __init__(self, session: JobSession, folder: str, *, kept: bool) -> None:
        self._host, self.folder, self._kept = get_host(session), folder, kept
        self._is_shared = session.supports("shared_folder")
        """Otherwise each job has a copy, in which no claim of ours would show."""
        self.unfinished = 0
        self.has_run = False
        """A job's Python has got as far as a call."""
        self.unfit: Exception | None = None
        """Why a job's Python could not."""
        self._reading = threading.RLock()
        self._offsets: dict[str, int] = {}
        self._shared: dict[tuple[str, int], bytes] = {}

    def write(self, name: str, pickles: Iterable[bytes]) -> None:
        file, offsets = io.BytesIO(), [0]
        for data in pickles:
            offsets.append(offsets[-1] + file.write(data))
        file.writelines(offset.to_bytes(_call.OFFSET_BYTES, "big") for offset in reversed(offsets))
        self._host.write({f"{self.folder}/{name}": file.getvalue()})

    def reset(self, numbers: Iterable[int], checkpoints: Mapping[int, bytes]) -> None:
        """Before these chunks are submitted, whose numbers earlier jobs may have had."""
        if self._kept:
            self._host.remove(f"{self.folder}/{n}.{ending}" for n in numbers for ending in ("claim", "saved"))
            self._host.write({f"{self.folder}/{n}.saved": data for n, data in checkpoints.items()})

    def claim_cancel(self, n: int, job: Job) -> bool:
        """False if the chunk has started, or if its start cannot be ruled out."""
        if not self._is_shared:
            return False
        try:
            if self._host.claim(claim := f"{self.folder}/{n}.claim", _call.CANCELLED) != _call.CANCELLED:
                return False
            if self._shared_key(n, job) is None:
                return True
            self._host.remove([claim])
        except (OSError, Drmaa2Exception):
            pass
        return False

    def has_started(self, n: int, job: Job) -> bool:
        if not self._is_shared:
            return job.last_info.job_state in (JobState.RUNNING, JobState.SUSPENDED)
        try:
            claim = self._host.claim(f"{self.folder}/{n}.claim", None)
            return claim == _call.STARTED or self._shared_key(n, job) is not None
        except (OSError, Drmaa2Exception):
            return False

    def cancelled(self) -> set[int]:
        """In one round trip, however many there are."""
        return set(
            map(int, _CANCELLED_CLAIM.findall(self._host.run(["ls", "-ln", f"{self.folder}/"]).stdout))
        )

    def read(self, n: int, ending: str) -> bytes | None:
        return self._host.read([f"{self.folder}/{n}.{ending}"])[0]

    def read_result(self, n: int, job: Job) -> bytes | None:
        key = self._shared_key(n, job)
        return self.read(n, "result") if key is None else self._shared[key]

    def forget(self, n: int, job: Job) -> None:
        """Once its future is done."""
        self._shared.pop((_call.shared_results(self.folder, job.job_id) or "", n), None)

    def _shared_key(self, n: int, job: Job) -> tuple[str, int] | None:
        """None unless the file of the job that it shares has its result. Each line is read once."""
        if not (path := _call.shared_results(self.folder, job.job_id)):
            return None
        with self._reading:
            if (path, n) not in self._shared:
                offset = self._offsets.get(path, 0)
                data, _ = self._host.read_from(path, offset, sys.maxsize) or (b"", 0)
                lines = data[: data.partition(b"\0")[0].rfind(b"\n") + 1]  # NFS may show zeros for a while
                self._offsets[path] = offset + len(lines)
                for number, text in _SHARED_RESULT.findall(lines):
                    self._shared[path, int(number)] = bytes.fromhex(text.decode())
        return (path, n) if (path, n) in self._shared else None

    def discard(self) -> None:
        if not self._kept:
            with contextlib.suppress(OSError, Drmaa2Exception):  # it then goes with the session
                # The calls go before the claims, or a cancelled call could still start.
                self._host.remove([f"{self.folder}/{_call.CALLS}", self.folder])
