"""The files that a caller shares with its jobs: scripts, claims, records and the change log."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

from drmaa2py import _files
from drmaa2py._jobs import packs, places
from drmaa2py._jobs.events import RecordRead
from drmaa2py._jobs.info import job_places
from drmaa2py._jobs.record import parse_record
from drmaa2py._jobs.rows import JobEntry, Submission, numbers_by_submission, tag_of_run
from drmaa2py._jobs.runs import parse_run
from drmaa2py._jobs.table import Change, JobTable
from drmaa2py._model.enums import FINAL_STATES, JobState
from drmaa2py._model.errors import DrmCommunicationException, OutOfResourceException
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import runs

_MAX_READ = 1 << 20
_CERTAIN = (JobState.DONE, JobState.FAILED)


def claim_path(submission: Submission, first: int) -> str:
    return f"{submission.task_path(first)}.claim"


def run_claim_path(job: JobEntry, number: int) -> str:
    return f"{job.path}.claim.{number}"


def run_notes_path(job: JobEntry, number: int) -> str:
    return f"{job.path}.{number}.notes"


def messages_path(job: JobEntry, number: int) -> str:
    """Of the native job that was submitted for the run with this number."""
    submission, native = job.submission, job.native.original or job.native
    further = tag_of_run(submission.intent.token, job.n, number)
    return submission.messages_path(
        submission.tag(native.first, len(native.jobs)) if number == 1 else further
    )


def _shared_files(submission: Submission) -> list[str]:
    """Those that all its jobs use: the script, the variables, what is staged in, and the scheduler's messages."""
    endings = [".sh", ".env", ".in", *[".script"] * (submission.template().script is not None)]
    travelled = [places.transfer_folder(submission.path)] * submission.intent.transfers
    messages = [messages_path(each.jobs[0], 1) for each in submission.native_jobs if each.has_record]
    return [submission.path + ending for ending in endings] + messages + travelled


class JobFolder:
    """The job folders of one scheduler's sessions, reached through its host."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._host = scheduler, scheduler.host

    def claim(self, submission: Submission, first: int, text: str | None) -> str | None:
        """The claim of the native job that starts with task `first`; see `Host.claim`."""
        return self._host.claim(claim_path(submission, first), text)

    def claim_run(self, job: JobEntry, number: int, text: str | None) -> str | None:
        return self._host.claim(run_claim_path(job, number), text)

    def note_in_record(self, job: JobEntry, line: str) -> None:
        """For a job whose script has gone. A packed command thereby gets a record of its own, once."""
        if not job.native.shared:
            self._append(job.submission, f"{job.path}.rec", line)
            return
        name = f"{job.n}.{os.urandom(4).hex()}.first"
        path = f"{os.path.dirname(job.path)}/{name}"
        self._host.write({path: (self.records([job])[0] or b"") + line.encode()})
        if self._host.claim(f"{job.path}.rec", name) != name:
            self._remove([path])

    def note_ends(self, jobs: Iterable[JobEntry], word: str) -> None:
        """Tell the scripts of these jobs' dependants, and of their own further runs, what the caller knows."""
        wanted = (
            job
            for job in jobs
            if job.submission.keeps_records
            or (job.native.shared and word in ("cancelled", "-"))
            or (job.submission.intent.resubmittable and word != "DONE")
        )
        for submission, listed in numbers_by_submission(wanted).items():
            lines = (f"{run[0]} {run[-1]} {word}\n" for run in runs(listed))
            self._append(submission, f"{submission.path}.ends", "".join(lines))

    def note_outcomes(self, jobs: Sequence[JobEntry]) -> None:
        for state in FINAL_STATES:
            self.note_ends((job for job in jobs if job.status.state is state), state.name)

    def _append(self, submission: Submission, path: str, text: str) -> None:
        """A script that misses such a line is only less sure, and leaves the decision to a caller."""
        try:
            self._host.append(path, text)
        except (OutOfResourceException, DrmCommunicationException) as error:
            if submission.intent.packed_in and " cancelled" in text:  # nothing else stops a packed command
                raise
            submission.table.warn_once(error)

    def read_environment(self, submission: Submission) -> dict[str, str] | None:
        """What its jobs inherit; None if that is gone."""
        if submission.template().clean_environment and not submission.intent.secrets:
            return {}
        from drmaa2py._shell import exported

        (data,) = self._host.read([f"{submission.path}.env"])
        return None if data is None else exported(os.fsdecode(data))

    def records(self, jobs: Sequence[JobEntry]) -> list[bytes | None]:
        """As they are stored. Those of packed commands are lines of their shared jobs' logs."""
        paths = [
            packs.log_path(job.native.shared) if job.native.shared else f"{job.path}.rec" for job in jobs
        ]
        named = list(dict.fromkeys(paths))
        files = dict(zip(named, self._host.read(named), strict=True)) if named else {}
        return [
            packs.record_in(files[path] or b"", job.n) or None if job.native.shared else files[path]
            for job, path in zip(jobs, paths, strict=True)
        ]

    def read_records(self, jobs: Sequence[JobEntry]) -> list[Change]:
        """Raises in an outage of the host. A record that cannot be read concerns only its own job."""
        jobs, started = [job for job in jobs if job.status.state not in _CERTAIN], time.monotonic()
        try:
            if any(job.transfers for job in jobs):
                from drmaa2py._store import receiving

                receiving.read_logs(jobs)
            found = self.records(jobs)
        except DrmCommunicationException:
            raise
        except OSError as error:
            if len(jobs) > 1:
                return [change for job in jobs for change in self.read_records([job])]
            jobs[0].table.warn_once(error)
            return [(jobs, RecordRead(None, started, readable=False))]
        return [
            ([job], RecordRead(parse_record(data), started, run=parse_run(data)))
            for job, data in zip(jobs, found, strict=True)
        ]

    def copy_messages(self, jobs: Sequence[JobEntry]) -> list[Change]:
        """Add the scheduler's last lines to the jobs' error streams. Their records may then tell of a limit."""
        if jobs:
            from drmaa2py._script import messages

            files = [
                (messages_path(job, job.native.run_number), f"{job.path}.rec", job_places(job).error)
                for job in jobs
            ]
            messages.copy(self._host, self._scheduler.traits.shell, files)
        return self.read_records(jobs)

    def remove_environment(self, submission: Submission) -> None:
        """The inherited variables, once no job needs them."""
        intent, may_have_file = submission.intent, not self._scheduler.is_described  # which may be an outage
        if intent.resubmittable or (intent.has_record and (may_have_file or submission.sources_environment)):
            with contextlib.suppress(OutOfResourceException):
                self._host.remove([f"{submission.path}.env"])

    def remove_inputs(self, submission: Submission) -> None:
        """Of a submission that is rolled back. Its claims stay, to keep any late job from running."""
        self._remove(_shared_files(submission))

    def remove_result_archive(self, job: JobEntry) -> None:
        self._remove([places.result_archive(job.path)])

    def remove_reaped(self, submission: Submission, jobs: Sequence[JobEntry], *, last: bool) -> None:
        """These jobs' own files, and with the `last` of them those of the submission."""
        records = [".rec", ".pack"] if submission.intent.packs else [".rec"]
        endings = [".out", ".err", *([] if submission.keeps_records else records)]
        endings += [".work.tar", ".back.tar"] * submission.intent.transfers
        is_whole = last and submission.intent.count > 1 and not submission.keeps_records  # one folder has all
        paths = [f"{job.path}{ending}" for job in jobs for ending in ([] if is_whole else endings)]
        if self._host.is_remote and submission.template().stage_out_files:
            paths += [places.result_archive(job.path) for job in jobs]
        if last:
            base, table = submission.path, submission.table
            paths += [base + ending for ending in (".claim", ".notes", ".ranks")] + _shared_files(submission)
            paths += [] if submission.keeps_records else [base, f"{base}.ends"]
            paths += [] if table.live else [places.change_log(table.job_folder)]
        with contextlib.suppress(DrmCommunicationException):  # they then go with the session
            self._host.remove([*self._files_of_runs(jobs), *paths])

    def _files_of_runs(self, jobs: Sequence[JobEntry]) -> Iterator[str]:
        jobs = [job for job in jobs if job.submission.intent.resubmittable and not job.native.shared]
        for job, data in zip(jobs, self.records(jobs), strict=True):
            for number in range(2, max(parse_run(data).number, job.native.run_number) + 2):
                yield from (path(job, number) for path in (run_claim_path, run_notes_path, messages_path))
                yield from (f"{job.path}{ending}.attempt{number - 1}" for ending in (".out", ".err"))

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
        self._has_grown = False

    def have_grown(self) -> bool:
        """Since the last call. The scheduler may write there too, in its own words; see `Transfer.events`."""
        has_grown, self._has_grown = self._has_grown, False
        return has_grown

    def changed_jobs(self, table: JobTable, *, is_idle: bool) -> list[JobEntry]:
        """The unfinished jobs that have been named since the last call."""
        if not table.session_name:
            return []
        offset, early = self._positions.get(table, (0, []))
        offset, names = self._read_on(
            places.change_log(table.job_folder), offset, is_idle and bool(table.live)
        )
        self._has_grown |= bool(names)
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

    def _read_on(self, path: str, offset: int, is_awaited: bool) -> tuple[int, list[str]]:
        try:
            found = self._host.read_from(path, offset, _MAX_READ)
        except OSError:
            return offset, []
        if is_awaited and not (
            found or self._host.is_remote
        ):  # it takes three opens to be sure that a file is missing
            _files.touch(path)
        data, size = found or (b"", 0)
        if size < offset:  # it has been removed to save space
            return 0, []
        if size - offset > _MAX_READ:  # so many changes that a poll sorts them out more cheaply
            return size, []
        whole = data.rfind(b"\n") + 1
        return offset + whole, data[:whole].decode(errors="replace").split()
