"""Refusing a job that no machine is large enough for, which LSF would accept and keep pending for ever."""

from drmaa2py.backend import (
    DrmCommunicationException,
    InvalidArgumentException,
    JobTemplate,
    MachineInfo,
    Request,
    suitable_machines,
)
from drmaa2py_backends.lsf import survey
from drmaa2py_backends.lsf.client import Client

_OVERRIDING = frozenset({"-n", "-m", "-R", "-q", "-gpu"})


class Fit:
    """Remembers each queue's machines, so that jobs that fit cost no command after the first."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._machines: dict[str | None, list[MachineInfo]] = {}

    def check(self, request: Request) -> None:
        if not _is_demanding(request):
            return
        template = request.template.replace(gpu_type=None)  # `gmodel` has patterns of its own
        # The default queue counts for nothing, as a site's esub often picks another by the job's size.
        # Nor does any queue in a reservation, which brings its own machines.
        queue = None if template.reservation_id else template.queue_name
        if queue not in self._machines or _obstacle(template, self._machines[queue]):
            try:  # only a fresh list may refuse a job
                self._machines[queue] = survey.reach(self._client, queue)
            except DrmCommunicationException:  # a site may hide its machines
                return
        if obstacle := _obstacle(template, self._machines[queue]):
            raise InvalidArgumentException(f"{obstacle} (in the queue {queue!r})" if queue else obstacle)


def _obstacle(template: JobTemplate, machines: list[MachineInfo]) -> str | None:
    try:
        if machines:
            suitable_machines(template, machines)
    except InvalidArgumentException as error:
        return str(error)
    return None


def _is_demanding(request: Request) -> bool:
    """Whether the machines have to be looked at, which is slow at a large site."""
    if not _OVERRIDING.isdisjoint(request.native_options):
        return False
    template = request.template
    needs = (template.min_phys_memory, template.gpus, template.features, template.excluded_machines)
    return (template.min_slots or 1) > 1 or any(needs)
