"""An allocation's job, which only holds the machines, and the heartbeat that keeps it doing so."""

import contextlib
import itertools
import math
import threading

from drmaa2py._allocations.resources import COMMAND_FIELDS
from drmaa2py._model.errors import Drmaa2Exception, InvalidArgumentException
from drmaa2py._model.struct import set_fields
from drmaa2py._model.templates import JobTemplate
from drmaa2py._store.journal import new_token
from drmaa2py.backend import Host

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


class Heartbeat:
    """A file in the job folder that changes until `stop`, or until this process dies."""

    def __init__(self, host: Host, job_folder: str, patience: float) -> None:
        self._host, self._path = host, f"{job_folder}/beats/{new_token()}"
        self._patience = max(math.ceil(patience), 2)
        self._stopped = threading.Event()

    def holder(self, template: JobTemplate) -> JobTemplate:
        """The job that has the template's resources, and ends once the beats have stopped."""
        if template.retry:
            raise InvalidArgumentException(
                "retry: an allocation is not retried, since its steps could not be"
            )
        for name in sorted(set_fields(template).keys() & _NOT_FOR_ALLOCATIONS):
            raise InvalidArgumentException(f"{name}: an allocation runs no command; set it on a step")
        return template.replace(
            remote_command="/bin/sh",
            args=["-c", _HOLD, "allocation", self._path, self._patience],
            job_name=template.job_name or "allocation",
            working_directory="/",
        )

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
