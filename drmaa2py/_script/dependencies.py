"""The generated lines that go with `dependencies.sh`: which tasks a dependant's script must judge."""

import itertools
from collections.abc import Iterator, Sequence

from drmaa2py._jobs import packs
from drmaa2py._jobs.rows import JobEntry, NativeJob
from drmaa2py._script import runs, scheduler
from drmaa2py._shell import quote


def check_prerequisites(
    after_success: Sequence[JobEntry], after_failure: Sequence[JobEntry], after_any: Sequence[JobEntry] = ()
) -> list[str]:
    """A line for each native job. The script finds a task's further runs by itself."""
    kinds = {"success": after_success, "failure": after_failure, "any": after_any}
    return [line for kind, jobs in kinds.items() for line in _lines(kind, jobs)]


def _lines(kind: str, jobs: Sequence[JobEntry]) -> Iterator[str]:
    numbers: dict[NativeJob, set[int]] = {}
    for job in jobs:
        numbers.setdefault(job.native.original or job.native, set()).add(job.n)
    for native, listed in numbers.items():
        line = f"_d2_prerequisite {kind} {_arguments(native, sorted(listed))}"
        if shared := native.shared:
            yield f"_d2_shared_prerequisite {_arguments(shared.native.original or shared.native, [shared.n])}"
            line += f' {quote(packs.log_path(shared))} "$_d2_of_shared"'
        yield line


def _arguments(native: NativeJob, numbers: Sequence[int]) -> str:
    """As `_d2_survey` takes them. A pack has no tag, but its commands' further runs have."""
    submission, handle = native.jobs[0].submission, native.handle
    step = scheduler.step(handle.indices or ())
    tag = submission.tag(native.first, len(native.jobs)) if native.shared else handle.tag
    words = [submission.path, submission.intent.count, handle.job_id, tag, step]
    words += [*runs.rule(submission.template()), " ".join(_tasks(native, numbers, step))]
    return " ".join(quote(str(word)) for word in words)


def _tasks(native: NativeJob, numbers: Sequence[int], step: int) -> Iterator[str]:
    if (indices := range(len(native.jobs)) if native.shared else native.handle.indices) is None:
        yield f"@{native.first} -"
        return
    places = enumerate((n, indices[n - native.first]) for n in numbers)
    for _, group in itertools.groupby(places, lambda at: (at[1][0] - at[0], at[1][1] - at[0] * step)):
        run = [task for _, task in group]
        yield f"@{run[0][0]} {run[0][1]}-{run[-1][1]}"
