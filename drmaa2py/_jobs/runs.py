"""What a record says of a job's runs. A run is one start of its script, which need not reach the command."""

import os
import re
from typing import NamedTuple

from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py.backend import Report

_LINE = (
    r"(?m)^(?:start \d.*|(?P<exit>exit) \d.*|# run (?P<run>\d{1,9}) (?P<id>\S+)"
    r"|# (?P<unmet>ruled out|undecided) ?(?P<why>.*)"
    r"|# judged (?P<state>DONE|FAILED) ?(?P<reason>\w*)|# (?P<requeued>(?:not )?requeued))\n"
)


class Run(NamedTuple):
    """The last run that has left a line."""

    number: int = 1
    native_id: str | None = None
    unmet: str | None = None
    """Why its prerequisites kept the script from starting the command."""
    undecided: bool = False
    """The script could not tell whether they ever will allow it."""
    requeued: bool = False
    """The scheduler has been asked to start the same native job again."""
    judged: Report | None = None
    """The scheduler's word on its end, as another job heard it."""


FIRST_RUN = Run()


def parse_run(data: bytes | None) -> Run:
    run = FIRST_RUN
    for line in re.finditer(_LINE, os.fsdecode(data or b"")):
        if line["run"]:
            run = Run(int(line["run"]), line["id"])
        elif line["unmet"]:
            run = run._replace(unmet=line["why"] or line["unmet"], undecided=line["unmet"] == "undecided")
        elif line["state"]:
            run = run._replace(judged=_judged(JobState[line["state"]], line["reason"]))
        elif line["exit"]:  # a word before this came late, and is about the attempt before
            run = run._replace(judged=None)
        elif line["requeued"]:
            run = run._replace(requeued=line["requeued"] == "requeued")
        else:
            run = Run(run.number, run.native_id)
    return run


def _judged(state: JobState, reason: str) -> Report:
    why = TerminationReason.__members__.get(reason, TerminationReason.EXITED)
    return Report(job_id="", state=state, reason=why)
