"""What a job waits for, and whether it can still run."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from drmaa2py._jobs import ids
from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._model.enums import JobState
from drmaa2py._model.errors import UnsupportedAttributeException
from drmaa2py._model.templates import JobTemplate
from drmaa2py.backend import Dependencies, Target

if TYPE_CHECKING:
    from drmaa2py._jobs.table import JobTable

KINDS = ("after_success", "after_failure", "after_any")


class Ends(NamedTuple):
    """How many of a prerequisite's jobs are in each condition but DONE."""

    unfinished: int
    failed: int
    undetermined: int


class Prerequisite(NamedTuple):
    """A job, or all of an array. A session's array is given as its submission, which keeps count of its tasks."""

    name: str
    subject: Sequence[JobEntry] | Submission
    without_jobs: Ends = Ends(0, 0, 1)
    """How it has ended, if its jobs are no longer known."""

    def jobs(self) -> Sequence[JobEntry]:
        return self.subject.jobs() if isinstance(self.subject, Submission) else self.subject

    def ends(self) -> Ends:
        if isinstance(subject := self.subject, Submission):
            lost = subject.accepted - subject.unfinished - subject.succeeded - subject.failed
            return Ends(subject.unfinished + subject.intent.count - subject.accepted, subject.failed, lost)
        if not subject:
            return self.without_jobs
        states = [job.status.state for job in subject if job.status.finished]
        return Ends(
            len(subject) - len(states), states.count(JobState.FAILED), states.count(JobState.UNDETERMINED)
        )

    def may_be_retried(self) -> bool:
        """Or it waits for a job that may. The failure that a scheduler sees of it need not be its last word."""
        return self.is_packed() or any(
            each.intent.after_retry or each.template().retry for each in self._submissions()
        )

    def is_packed(self) -> bool:
        return any(each.intent.packed_in for each in self._submissions())

    def may_be_submitted_again(self) -> bool:
        """By a caller, even where the backend retries jobs itself: it is packed, or may wait for one that is."""
        return self.is_packed() or any(
            each.intent.resubmittable and each.intent.after_retry for each in self._submissions()
        )

    def may_run_again(self) -> bool:
        """Also one that waits for others counts, since PBS deletes the dependants of such a job with it."""
        each_may = (each.intent.resubmittable or each.template().after_any for each in self._submissions())
        return self.is_packed() or any(each_may)

    def _submissions(self) -> set[Submission]:
        if isinstance(self.subject, Submission):
            return {self.subject}
        return {job.submission for job in self.subject if not job.is_external}


class Prerequisites(NamedTuple):
    after_success: Sequence[Prerequisite] = ()
    after_failure: Sequence[Prerequisite] = ()
    after_any: Sequence[Prerequisite] = ()

    def failure(self) -> str | None:
        """Why the dependant can never run, if that is certain by now. UNDETERMINED is neither of the two ends."""
        if not (self.after_success or self.after_failure):
            return None
        for prerequisite in self.after_success:
            if (ends := prerequisite.ends()).failed:
                return f"the prerequisite {prerequisite.name} did not succeed"
            if ends.undetermined:
                return f"nothing shows whether the prerequisite {prerequisite.name} succeeded"
        others = {each.name: each.ends() for each in self.after_failure}
        if not others or any(ends.failed or ends.unfinished for ends in others.values()):
            return None
        for name in (name for name, ends in others.items() if ends.undetermined):
            return f"it was to run after a failure, and nothing shows whether the prerequisite {name} failed"
        return "it was to run after a failure, and its prerequisites all succeeded"

    def unfinished(self) -> list[JobEntry]:
        return _unfinished(each for kind in self for each in kind)

    def deciding(self) -> list[JobEntry]:
        """The jobs whose outcomes decide the dependant's fate."""
        return [job for each in (*self.after_success, *self.after_failure) for job in each.jobs()]

    def submissions(self) -> set[Submission]:
        return {submission for kind in self for each in kind for submission in each._submissions()}

    def may_be_retried(self) -> bool:
        return any(each.may_be_retried() for kind in self for each in kind)

    def for_scheduler(self, native: Dependencies) -> "Prerequisites":
        """Of those that it cannot judge, it only waits for the end."""
        if native is Dependencies.NONE or not any(self):
            return Prerequisites()
        success, failure, ended = self._remaining()
        if (native := self._judging(native)) is Dependencies.ALL:
            return Prerequisites(success, failure, ended)
        judged = [each for each in success if native is Dependencies.SUCCESS and not each.may_be_retried()]
        others = [each for each in success if each not in judged]
        return Prerequisites(judged, (), [*ended, *failure, *others])

    def for_script(self, native: Dependencies) -> tuple[list[JobEntry], list[JobEntry], list[JobEntry]]:
        """The jobs that the script checks, in the order of `KINDS`.

        The check backs up even a native `after_success`: Slurm 22.05 and OpenPBS start the dependant of a job
        that they have forgotten.
        """
        if not any(self) or (native := self._judging(native)) in (Dependencies.NONE, Dependencies.ALL):
            return [], [], []
        remaining = self._remaining()
        success, failure = map(_unfinished, remaining[:2])
        if native is Dependencies.SUCCESS:
            success = [job for job in success if not job.is_external]
        for kind, jobs in (("after_success", success), ("after_failure", failure)):
            if any(job.is_external for job in jobs):
                raise UnsupportedAttributeException(
                    f"{kind}: this scheduler cannot judge a job from outside the open sessions; "
                    "open the job's session, or use after_any"
                )
        return success, failure, _unfinished(each for each in remaining.after_any if each.may_run_again())

    def _judging(self, native: Dependencies) -> Dependencies:
        """No scheduler can judge a packed command, or what follows one."""
        is_packed = native is Dependencies.ALL and any(
            each.may_be_submitted_again() for kind in self for each in kind
        )
        return Dependencies.ENDED if is_packed else native

    def _remaining(self) -> "Prerequisites":
        """Once one of `after_failure` has failed, the others only have to end."""
        if any(each.ends().failed for each in self.after_failure):
            return Prerequisites(self.after_success, (), [*self.after_any, *self.after_failure])
        return self


_NONE = Prerequisites()


def names(template: JobTemplate) -> list[str]:
    """The ids of all its prerequisites."""
    return [name for kind in KINDS for name in getattr(template, kind) or ()]


def find(name: str, tables: Iterable["JobTable"]) -> Prerequisite | None:
    for table in tables:
        if array := ids.find_array(table, name):
            return Prerequisite(name, array.members() if array.intent.continues else array)
        if job := ids.find_job(table, name):
            return Prerequisite(name, [job])
    return None


def within(table: "JobTable", template: JobTemplate) -> Prerequisites:
    """A job's prerequisites, as far as its own table knows them."""
    if not (template.after_success or template.after_failure or template.after_any):
        return _NONE
    success, failure, ended = (
        [find(name, [table]) for name in getattr(template, kind) or ()] for kind in KINDS
    )
    known = (success, failure if all(failure) else [], ended)  # one that is unknown may have failed
    return Prerequisites(*(list(filter(None, kind)) for kind in known))


def awaited(table: "JobTable") -> set[JobEntry]:
    """The jobs on whose outcomes the fate of an unfinished dependant in their own table rests."""
    waiting = {native.submission for native in table.live_native_jobs()}
    return {job for each in waiting if each for job in within(table, each.template()).deciding()}


def withheld(table: "JobTable") -> list[Submission]:
    """The unfinished submissions whose jobs the core releases."""
    live = (
        dict.fromkeys(native.submission for native in table.live_native_jobs()) if table.has_withheld else ()
    )
    return [each for each in live if each and each.intent.withheld]


def _awaited_by(dependant: Submission) -> set[Submission]:
    if dependant.awaited is None:
        dependant.awaited = within(dependant.table, dependant.template()).submissions()
    return dependant.awaited


def withholds(submission: Submission) -> bool:
    """Whether one of those waits for a job of this submission."""
    return any(submission in _awaited_by(each) for each in withheld(submission.table))


def as_targets(prerequisites: Iterable[Prerequisite]) -> list[Target]:
    """A whole array stands only for all its tasks: one that is no prerequisite may have failed."""
    given = (job for each in prerequisites for job in each.jobs())
    jobs = list(
        dict.fromkeys(job.carrier for job in given if not (job.native.shared and job.status.finished))
    )
    waiting = {job.native for job in jobs if job.status.is_queued}
    named = ids.targets((job for job in jobs if job.native in waiting), whole_if_unfinished=False)
    partial = {target.handle for target in named if target.indices}
    singles = (job for job in jobs if job.status.is_queued and job.native.handle in partial)
    whole = [target for target in named if not target.indices]
    return whole + ids.targets(singles, whole_if_unfinished=False)


def _unfinished(prerequisites: Iterable[Prerequisite]) -> list[JobEntry]:
    return [job for each in prerequisites for job in each.jobs() if not job.status.finished]
