"""What a user asks for in one call."""

import math
import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from drmaa2py._model import values
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.indices import MAX_TASKS
from drmaa2py._model.struct import checked
from drmaa2py._model.templates import JobTemplate


class Packing(NamedTuple):
    per_job: int = 1
    at_once: int = 1

    def within(self, count: int, max_parallel: int | None) -> "Packing":
        """For so many commands, of which so many may run at a time."""
        per_job = min(self.per_job, count)
        return Packing(per_job, min(self.at_once, per_job, max_parallel or per_job))


class Call(NamedTuple):
    """The arguments of `run_jobs` or `run_array`."""

    templates: Sequence[JobTemplate]
    keys: Sequence[str | None]
    indices: Sequence[int] | None = None
    max_parallel: int | None = None
    retry_failed: bool = False
    room_until: float = 0
    """The monotonic time until which it waits at a site's cap; 0 if it does not."""
    packing: Packing = Packing()

    def checked(self) -> "Call":
        if len(self.indices or self.templates) > MAX_TASKS:
            raise InvalidArgumentException(f"one call can submit at most {MAX_TASKS:,} jobs")
        checked("retry_failed", values.flag, self.retry_failed)
        named = [checked("key", values.text, key) for key in self.keys if key is not None]
        if len(set(named)) < len(named):
            raise InvalidArgumentException("keys: each may appear only once")
        for template in self.templates:
            check_template(template)
            if template.indices and self.indices is None:
                raise InvalidArgumentException(
                    "indices: the template is an array's; submit it with run_array"
                )
        if self.max_parallel is None:
            return self
        return self._replace(max_parallel=checked("max_parallel", values.positive, self.max_parallel))


class Rendering(NamedTuple):
    """A dry run: the submit command, and the script that the job would run, after any description of the job."""

    command: list[str]
    script: str

    def __str__(self) -> str:
        return f"{shlex.join(self.command)}\n\n{self.script}"


def check_template(template: JobTemplate) -> None:
    if not isinstance(template, JobTemplate):
        raise InvalidArgumentException(f"expected a JobTemplate, got {template!r}")


def room_until(wait_for_room: bool | values.Duration) -> float:
    if isinstance(wait_for_room, bool):
        return math.inf if wait_for_room else 0
    seconds: float = checked("wait_for_room", values.duration, wait_for_room).total_seconds()
    return time.monotonic() + seconds
