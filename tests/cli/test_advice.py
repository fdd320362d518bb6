"""What a report advises to ask for next time."""

from types import SimpleNamespace

import pytest

from drmaa2py import JobInfo, JobTemplate, TerminationReason
from drmaa2py._cli import resources
from drmaa2py.tools import JobRow


def row(used, granted="8G", ran="2h", reason=None, asked_slots=4, **changes):
    fields = {
        "job_state": "FAILED" if reason else "DONE",
        "termination_reason": reason or "EXITED",
        "max_memory": used,
        "granted_memory": granted,
        "dispatch_time": "2030-01-01",
        "finish_time": "2030-01-02",
        "wallclock_time": ran,
        "granted_time": "3h",
        "cpu_time": "7h",
        "slots": 4,
    }
    job = SimpleNamespace(job_template=JobTemplate(min_slots=asked_slots))
    return JobRow(job, JobInfo(**fields | changes))


KILLED = row("8G", reason="MEMORY_LIMIT")
RUNNING = row(None, job_state="RUNNING", finish_time=None, termination_reason=None)


@pytest.mark.parametrize(
    ("rows", "earlier", "advice"),
    [
        ([row("5G")], [], ""),
        ([row("1G"), row("2G")], [], "--memory 3G"),
        ([row("1G"), RUNNING], [], ""),
        ([row("1G", reason="EXITED")], [], ""),
        ([row("7.5G")], [], "--memory 12G"),
        ([row("1G"), KILLED], [], "--memory 16G"),
        ([row("30G", reason="MEMORY_LIMIT")], [], "--memory 48G"),
        ([row("1G"), row("9G", "32G")], [KILLED], "--memory 12G"),
        ([row("1G"), row("2G", "16G")], [KILLED], "--memory 16G"),  # the samples have missed the peak
        ([row("1G", ran="20s", cpu_time="1s")], [], "--time 10m"),
        ([row("5G", ran="3h1m", reason="TIME_LIMIT")], [], "--time 6h"),
        ([row("5G", cpu_time="2h")], [], "--slots 1"),
        ([row("5G", cpu_time="2h", slots=2, asked_slots=1)], [], ""),  # the site gives whole cores
    ],
)
def test_advice(rows, earlier, advice):
    assert " ".join(use.advice for use in resources.uses(rows, earlier) if use.advice) == advice


def test_the_command_asks_for_more_than_twice_as_much_where_that_would_not_do():
    memory = TerminationReason.MEMORY_LIMIT
    assert resources.doubling(memory, [KILLED]) == ["--memory", "2x"]
    assert resources.doubling(memory, [KILLED, row("30G")]) == ["--memory", "48G"]
    assert resources.doubling(memory, [row("3G", granted=None)]) == ["--memory", "6G"]
