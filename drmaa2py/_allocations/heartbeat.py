"""An allocation's job, which only holds the machines, and the heartbeat that keeps it doing so."""

import contextlib
import itertools
import math
import threading
from collections.abc import Mapping
from typing import Any

from drmaa2py._allocations import runners
from drmaa2py._allocations.resources import COMMAND_FIELDS
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException
from drmaa2py._model.struct import set_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store.journal import new_token
from drmaa2py.backend import Allocations

# It compares contents and counts its own pauses, so the two machines' clocks need not agree.
_HOLD = """\
PATH=/usr/bin:/bin:$PATH last= still=0
while [ "$still" -lt "$2" ]; do
    sleep 1
    beat=$(cat "$1" 2>/dev/null)
    if [ "$beat" = "$last" ]; then still=$((still + 1)); else last=$beat still=0; fi
done
echo "the allocation's caller gave no sign of life for $2 seconds" >&2
exit 1
"""
_NOT_FOR_ALLOCATIONS = COMMAND_FIELDS | {"launch", "tasks_per_node", "rerunnable"}


def for_holder(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Of a site's defaults or a category, those that concern the machines, and the directory, which sites judge."""
    unwanted = COMMAND_FIELDS - {"working_directory"} | {"launch", "rerunnable", "retry"}
    return {name: value for name, value in fields.items() if name not in unwanted}


class Heartbeat:
    """A file in the job folder that changes until `stop`, or until this process dies."""

    def __init__(self, scheduler: Scheduler, job_folder: str) -> None:
        self._scheduler, self._host, self._path = (
            scheduler,
            scheduler.host,
            f"{job_folder}/beats/{new_token()}",
        )
        self._patience = max(math.ceil(scheduler.settings.grace_period), 2)
        self._stopped = threading.Event()

    def holder(self, template: JobTemplate) -> JobTemplate:
        """The job that has the template's resources, and ends once the beats have stopped."""
        if template.retry:
            raise InvalidArgumentException(
                "retry: an allocation is not retried, since its steps could not be"
            )
        for name in sorted(set_fields(template).keys() & _NOT_FOR_ALLOCATIONS):
            raise InvalidArgumentException(f"{name}: an allocation runs no command; set it on a step")
        args = [self._path, str(self._patience)]
        template = template.replace(job_name=template.job_name or "allocation")
        if isinstance(self._scheduler.backend, Allocations):
            return template.replace(
                remote_command="/bin/sh", args=["-c", _HOLD, "allocation", *args], working_directory="/"
            )
        return runners.holder(self._scheduler, template.replace(args=args), _HOLD)

    def start(self) -> None:
        threading.Thread(target=self._beat, name="drmaa2py-heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _beat(self) -> None:
        for count in itertools.count():
            with contextlib.suppress(Drmaa2Exception):  # the next one may get through
                self._host.write({self._path: b"%d" % count})
            if self._stopped.wait(self._patience / 12):
                break
        with contextlib.suppress(Drmaa2Exception):
            self._host.remove([self._path])
