"""The script's own check of a job's prerequisites."""

from collections.abc import Iterator, Sequence

from drmaa2py._jobs.rows import JobEntry, Submission
from drmaa2py._shell import quote
from drmaa2py.backend import runs


def check_prerequisites(
    after_success: Sequence[JobEntry], after_failure: Sequence[JobEntry], after_any: Sequence[JobEntry] = ()
) -> list[str]:
    """Lines that read the prerequisites' records, for a scheduler that only waits for them to end."""
    lines = [
        f"{test} || _d2_fail 'a prerequisite did not succeed' DEPENDENCY" for test in _tests(after_success)
    ]
    if after_failure:
        lines += ["_d2_failed=", *(f"{test} || _d2_failed=yes" for test in _tests(after_failure))]
        lines.append("""[ -n "$_d2_failed" ] || _d2_fail 'no prerequisite failed' DEPENDENCY""")
    return lines


def _tests(tasks: Sequence[JobEntry]) -> Iterator[str]:
    numbers: dict[Submission, list[int]] = {}
    for task in tasks:
        numbers.setdefault(task.submission, []).append(task.n)
    for submission, listed in numbers.items():
        base = submission.path
        if submission.intent.count == 1:
            yield f"_d2_succeeded {quote(base + '.rec')}"
        else:
            yield from (f"_d2_all_succeeded {quote(base)} {run[0]} {run[-1]}" for run in runs(listed))
