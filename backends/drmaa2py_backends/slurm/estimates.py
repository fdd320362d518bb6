"""Asking `sbatch --test-only` where and when a job would start. Each question uses up a job id."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from drmaa2py.backend import (
    DeniedByDrmsException,
    DrmCommunicationException,
    OutcomeUnknown,
    Request,
    TryLaterException,
)
from drmaa2py_backends.slurm import cluster, errors, jobs
from drmaa2py_backends.slurm.client import Client

_LEFT_OUT = ("--export-file=", "--dependency=", "--hold", "--array=")
_ANSWER = re.compile(r"Job \d+ to start at (\S+) .*?(?: in partition (\S+))?$", re.MULTILINE)


class Trial(NamedTuple):
    """Both are empty if a site's wrapper has swallowed the answer."""

    start: str
    queue: str


def dry_run(client: Client, argv: Sequence[str], script: str, variables: Mapping[str, str]) -> Trial:
    """It passes over a partition's state and its time limit (22.05)."""
    tried = [word for word in argv if not word.startswith(_LEFT_OUT)]
    try:
        # Seconds since 1970 leave no doubt about the time zone.
        result = client.sbatch([*tried, "--test-only"], script, {**variables, "SLURM_TIME_FORMAT": "%s"})
        if result.status:
            raise errors.submission_error(result, DeniedByDrmsException)
    except OutcomeUnknown as error:  # a dry run makes no job
        raise DrmCommunicationException(str(error)) from error
    answer = _ANSWER.search(result.stderr)
    return Trial(*answer.groups("")) if answer else Trial("", "")


def start_of(
    client: Client, argv: Sequence[str], request: Request, variables: Mapping[str, str]
) -> datetime | None:
    trial = dry_run(client, argv, request.script, variables)
    queues = cluster.parse_queues(client.show_if_permitted("partition"), ())
    if any(queue.name == trial.queue and not queue.available for queue in queues):
        if any(word.startswith("--partition=") and "," in word for word in argv):
            return None  # another of them may take the job
        raise TryLaterException(f"queue_name: the queue {trial.queue!r} is closed")
    now = datetime.now(timezone.utc)
    return jobs.forecast(trial.start, max(now, request.template.start_time or now))
