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


class Prerequisite(NamedTuple):
    """A job, or all of an array. A session's array is given as its submission, which keeps count of its tasks."""

    name: str
    subject: Sequence[JobEntry] | Submission

    def jobs(self) -> Sequence[JobEntry]:
        return self.subject.jobs() if isinstance(self.subject, Submission) else self.subject

    def succeeded(self) -> bool:
        if isinstance(subject := self.subject, Submission):
            return subject.succeeded == subject.intent.count
        return all(job.status.state is JobState.DONE for job in subject)

    def failed(self) -> bool:
        """It has ended other than DONE, or one of its tasks has."""
        if isinstance(subject := self.subject, Submission):
            return subject.accepted - subject.unfinished > subject.succeeded
        return any(job.status.finished and job.status.state is not JobState.DONE for job in subject)


class Prerequisites(NamedTuple):
    after_success: Sequence[Prerequisite] = ()
    after_failure: Sequence[Prerequisite] = ()
    after_any: Sequence[Prerequisite] = ()

    def failure(self) -> str | None:
        """Why the dependant can never run, if that is certain by now."""
        for prerequisite in self.after_success:
            if prerequisite.failed():
                return f"the prerequisite {prerequisite.name} did not succeed"
        if self.after_failure and all(each.succeeded() for each in self.after_failure):
            return "it was to run after a failure, and its prerequisites all succeeded"
        return None

    def unfinished(self) -> list[JobEntry]:
        return _unfinished(each for kind in self for each in kind)

    def for_scheduler(self, native: Dependencies) -> "Prerequisites":
        """Of those that it cannot judge, it only waits for the end."""
        success, failure, ended = self._remaining()
        if native < Dependencies.ALL:
            failure, ended = (), [*ended, *failure]
        if native < Dependencies.SUCCESS:
            success, ended = (), [*ended, *success]
        return Prerequisites(success, failure, ended)

    def for_script(self, native: Dependencies) -> tuple[list[JobEntry], list[JobEntry]]:
        """The jobs whose records the script checks: those that must succeed, and those of which one must not.

        The check backs up even a native `after_success`: Slurm 22.05 and OpenPBS start the dependant of a job
        that they have forgotten.
        """
        if native is Dependencies.ALL:
            return [], []
        success, failure = map(_unfinished, self._remaining()[:2])
        if native is Dependencies.SUCCESS:
            success = [job for job in success if not job.is_external]
        for kind, jobs in (("after_success", success), ("after_failure", failure)):
            if any(job.is_external for job in jobs):
                raise UnsupportedAttributeException(
                    f"{kind}: this scheduler cannot judge a job from outside the open sessions; "
                    "open the job's session, or use after_any"
                )
        return success, failure

    def _remaining(self) -> "Prerequisites":
        """Once one of `after_failure` has failed, the others only have to end."""
        if any(each.failed() for each in self.after_failure):
            return Prerequisites(self.after_success, (), [*self.after_any, *self.after_failure])
        return self


def find(name: str, tables: Iterable["JobTable"]) -> Prerequisite | None:
    for table in tables:
        if array := ids.find_array(table, name):
            return Prerequisite(name, array)
        if job := ids.find_job(table, name):
            return Prerequisite(name, [job])
    return None


def within(table: "JobTable", template: JobTemplate) -> Prerequisites:
    """The prerequisites that can rule a job out, as far as its own table knows them."""
    if not (template.after_success or template.after_failure):
        return Prerequisites()
    success = [find(name, [table]) for name in template.after_success or ()]
    failure = [find(name, [table]) for name in template.after_failure or ()]
    return Prerequisites(list(filter(None, success)), list(filter(None, failure)) if all(failure) else ())


def as_targets(prerequisites: Iterable[Prerequisite]) -> list[Target]:
    """A whole array stands only for all its tasks: one that is no prerequisite may have failed."""
    jobs = [job for each in prerequisites for job in each.jobs()]
    waiting = {job.native for job in jobs if not job.status.finished}
    named = ids.targets((job for job in jobs if job.native in waiting), whole_if_unfinished=False)
    partial = {target.handle for target in named if target.indices}
    singles = (job for job in jobs if not job.status.finished and job.native.handle in partial)
    whole = [target for target in named if not target.indices]
    return whole + ids.targets(singles, whole_if_unfinished=False)


def _unfinished(prerequisites: Iterable[Prerequisite]) -> list[JobEntry]:
    return [job for each in prerequisites for job in each.jobs() if not job.status.finished]
