"""The files that a caller shares with its jobs: scripts, claims, records and the change log."""

import contextlib
import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from drmaa2py._jobs import places
from drmaa2py._jobs.events import RecordRead
from drmaa2py._jobs.info import job_places
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._jobs.table import Change, JobTable
from drmaa2py._model.errors import DrmCommunicationException, OutOfResourceException
from drmaa2py._script import messages
from drmaa2py._site.scheduler import Scheduler

_CHANGE_LOG = "bell"
_MAX_READ = 1 << 20


def claim_path(submission: Submission, first: int) -> str:
    return f"{submission.task_path(first)}.claim"


def _shared_files(submission: Submission) -> list[str]:
    """Those that all its jobs use: the script, the variables, what is staged in, and the scheduler's messages."""
    return [submission.path + ending for ending in (".sh", ".env", ".in")] + messages.paths(submission)


class JobFolder:
    """The job folders of one scheduler's sessions, reached through its host."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._host = scheduler, scheduler.host

    def claim(self, submission: Submission, first: int, text: str | None) -> str | None:
        """The claim of the native job that starts with task `first`; see `Host.claim`."""
        return self._host.claim(claim_path(submission, first), text)

    def read_records(self, jobs: Sequence[JobEntry]) -> list[Change]:
        """Raises in an outage of the host. A record that cannot be read concerns only its own job."""
        jobs, started = [job for job in jobs if not job.status.finished], time.monotonic()
        try:
            found = self._host.read([f"{job.path}.rec" for job in jobs]) if jobs else []
        except DrmCommunicationException:
            raise
        except OSError as error:
            if len(jobs) > 1:
                return [change for job in jobs for change in self.read_records([job])]
            jobs[0].table.warn_once(error)
            return [(jobs, RecordRead(None, started, readable=False))]
        return [
            ([job], RecordRead(parse_record(data), started)) for job, data in zip(jobs, found, strict=True)
        ]

    def copy_messages(self, jobs: Sequence[JobEntry]) -> list[Change]:
        """Add the scheduler's last lines to the jobs' error streams. Their records may then tell of a limit."""
        files = [
            messages.Files(
                messages.path(job.submission, job.native.first, len(job.native.jobs)),
                f"{job.path}.rec",
                job_places(job).error,
            )
            for job in jobs
        ]
        if files:
            messages.copy(self._host, self._scheduler.traits.shell, files)
        return self.read_records(jobs)

    def remove_environment(self, submission: Submission) -> None:
        """The inherited variables, once no job needs them."""
        if submission.intent.has_record and not self._scheduler.traits.carries_environment:
            with contextlib.suppress(OutOfResourceException):
                self._host.remove([f"{submission.path}.env"])

    def remove_inputs(self, submission: Submission) -> None:
        """Of a submission that is rolled back. Its claims stay, to keep any late job from running."""
        self._remove(_shared_files(submission))

    def remove_result_archive(self, job: JobEntry) -> None:
        self._remove([places.result_archive(job.path)])

    def remove_reaped(self, submission: Submission, jobs: Sequence[JobEntry], *, last: bool) -> None:
        """These jobs' own files, and with the `last` of them those of the submission."""
        endings = [".out", ".err"] if submission.keeps_records else [".out", ".err", ".rec"]
        paths = [f"{job.path}{ending}" for job in jobs for ending in endings]
        if self._host.is_remote and submission.template().stage_out_files:
            paths += [places.result_archive(job.path) for job in jobs]
        if last:
            base, table = submission.path, submission.table
            paths += [base + ending for ending in (".claim", ".notes", ".ranks")] + _shared_files(submission)
            paths += [] if submission.keeps_records else [base]
            paths += [] if table.live else [f"{table.job_folder}/{_CHANGE_LOG}"]
        with contextlib.suppress(DrmCommunicationException):  # they then go with the session
            self._host.remove(paths)

    def _remove(self, paths: Sequence[str]) -> None:
        with contextlib.suppress(OutOfResourceException, DrmCommunicationException):
            self._host.remove(paths)


class ChangeLogs:
    """Tells which records have changed with one read for each session, however many jobs it has.

    A job appends `<token>.<n>` to its session's change log after writing to its record. The lines are only
    hints: when one is lost, the next poll finds the change.
    """

    def __init__(self, scheduler: Scheduler) -> None:
        self._host = scheduler.host
        self._positions: WeakKeyDictionary[JobTable, tuple[int, list[str]]] = WeakKeyDictionary()

    def changed_jobs(self, table: JobTable) -> list[JobEntry]:
        """The unfinished jobs that have been named since the last call."""
        if not table.session_name:
            return []
        offset, early = self._positions.get(table, (0, []))
        offset, names = self._read_on(f"{table.job_folder}/{_CHANGE_LOG}", offset)
        jobs, still_early = [], []
        for name in dict.fromkeys([*early, *names]):
            token, _, n = name.partition(".")
            submission = table.submissions.get(token) if n.isdecimal() else None
            if job := submission and submission.job(int(n)):
                jobs.append(job)
            elif token in table.pending:  # a job can start before its submit command returns
                still_early.append(name)
        self._positions[table] = offset, still_early
        return [job for job in jobs if not job.status.finished]

    def _read_on(self, path: str, offset: int) -> tuple[int, list[str]]:
        try:
            data, size = self._host.read_from(path, offset, _MAX_READ) or (b"", 0)
        except OSError:
            return offset, []
        if size < offset:  # it has been removed to save space
            return 0, []
        if size - offset > _MAX_READ:  # so many changes that a poll sorts them out more cheaply
            return size, []
        whole = data.rfind(b"\n") + 1
        return offset + whole, data[:whole].decode(errors="replace").split()
