"""Finding the jobs that a killed Snakemake has left.

A job's key is a name that is never used twice, so it cannot give a stale DONE, and then a word `FILE=WORK` for
each output. Both parts are hashes: of the file's name, and of all that would make Snakemake run its rule again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import uuid
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

import drmaa2py

_STARTED = datetime.now(timezone.utc)
"""Snakemake loads its plugins before it looks at any file."""


def _hash(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _members(job: Any) -> list[Any]:
    return list(job.jobs) if job.is_group() else [job]


def _files(job: Any) -> list[str]:
    return [_hash(str(name)) for member in _members(job) for name in member.output or [member.uuid()]]


def _words(job: drmaa2py.Job) -> dict[str, str]:
    return dict(word.split("=") for word in (job.key or "").split()[1:])


async def _work(job: Any, made_inside: Collection[str]) -> dict[str, str]:
    """The files that a group makes on its way are not compared, since they change while it runs."""
    work: dict[str, str] = {}
    for member in _members(job):
        rule, records = member.rule, member.dag.workflow.persistence
        inputs = [
            file for file in member.input if _hash(str(file)) not in made_inside and await file.exists()
        ]
        times = sorted([(await file.mtime()).local_or_storage(follow_symlinks=True) for file in inputs])
        script = member.format_wildcards(str(rule.script or rule.notebook or ""))
        path = os.path.join(str(rule.basedir), script)
        code = records._code(rule), rule.wrapper, script, os.path.isfile(path) and os.path.getmtime(path)
        recorded = (
            records._params(member),
            list(map(str, records._input(member))),
            records._software_stack_hash(member),
        )
        work |= dict.fromkeys(_files(member), _hash(code, recorded, times))
    return work


async def new_key(job: Any) -> str:
    work = await _work(job, set(_files(job)))
    return " ".join([uuid.uuid4().hex, *(f"{file}={digest}" for file, digest in work.items())])


async def _serves(earlier: drmaa2py.Job, job: Any) -> bool:
    """Whether it does this very work, and has not ended or has just made outputs that Snakemake had not seen."""
    words, info = _words(earlier), earlier.last_info
    if not (await _work(job, words)).items() <= words.items():
        return False
    if not info.termination_reason:
        return True
    is_new = info.job_state is drmaa2py.JobState.DONE and (info.finish_time or _STARTED) > _STARTED
    return is_new and all([await file.exists() for file in job.output])


class EarlierJobs:
    """Those that the session had at the start. Another Snakemake in the same folder may own some of them."""

    def __init__(self, session: drmaa2py.JobSession) -> None:
        self._session = session
        self._by_file: dict[str, drmaa2py.Job] = {}
        for job in session.get_jobs():
            with contextlib.suppress(drmaa2py.InvalidArgumentException):  # another Snakemake has reaped it
                job.get_state()  # from now on, the open session keeps `last_info` current
                self._by_file |= dict.fromkeys(_words(job), job)
            if (job.last_info.finish_time or _STARTED) < _STARTED - timedelta(days=1):
                self.forget(job)

    def of(self, job: Any) -> list[drmaa2py.Job]:
        """Those that write any of its outputs."""
        return list(dict.fromkeys(filter(None, map(self._by_file.get, _files(job)))))

    async def pick_up(self, jobs: Iterable[Any]) -> dict[Any, drmaa2py.Job]:
        """The jobs that serve. Any other has been ended on return, so that no two write one file."""
        kept, stale = {}, []
        for job in jobs if self._by_file else ():
            for earlier in self.of(job):
                if job not in kept and await _serves(earlier, job):
                    kept[job] = earlier
                else:
                    stale.append(earlier)
            for file in _files(job):
                self._by_file.pop(file, None)
        if running := [job for job in stale if not job.last_info.termination_reason]:
            self._session.terminate_all(running)
            self._session.wait_all_terminated(running)
        for job in stale:
            self.forget(job)
        return kept

    def forget(self, job: drmaa2py.Job) -> None:
        """For any job of the session that has ended."""
        for file in _words(job):
            if self._by_file.get(file) == job:
                self._by_file.pop(file, None)
        with contextlib.suppress(drmaa2py.Drmaa2Exception):
            job.reap()
