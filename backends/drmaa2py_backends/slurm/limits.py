"""Telling at once that a request can never be met. Slurm would accept it and let it wait for ever."""

from collections.abc import Mapping, Sequence

from drmaa2py.backend import (
    InvalidArgumentException,
    JobTemplate,
    QueueInfo,
    Request,
    suitable_machines,
)
from drmaa2py_backends.slurm.client import Client
from drmaa2py_backends.slurm.cluster import Layout
from drmaa2py_backends.slurm.errors import explained
from drmaa2py_backends.slurm.estimates import dry_run

_ROOM_FIELDS = ("min_slots", "nodes", "candidate_machines", "excluded_machines")


class Limits:
    """The cached layout raises a doubt, and a dry run decides it.

    The cache may be stale, and a site's submit filter or a QOS may make an exception.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._false_alarms: set[tuple[str | None, ...]] = set()
        self._last_fit: object = None

    def check(self, request: Request, argv: Sequence[str], variables: Mapping[str, str]) -> None:
        if not _may_exceed_limits(request):
            return
        layout = self._client.layout()
        queue = layout.queue(_option(argv, "--partition=") or variables.get("SBATCH_PARTITION"))
        no_room = self._lack_of_room(request.template, queue, layout) if queue else None
        no_time = _lack_of_time(argv, queue)
        doubt = (no_room, no_time, request.template.accounting_id, *request.native_options)
        if not (problem := no_room or no_time) or doubt in self._false_alarms:
            return
        try:
            chosen = dry_run(self._client, argv, request.script, variables).queue or "?"
        except InvalidArgumentException as error:
            raise explained(error, problem) from None
        # A dry run passes over the partition's time limit.
        too_long = no_time and _lack_of_time(argv, self._client.layout(fresh=True).queue(chosen))
        if too_long and not self._client.qos_may_lift_time_limit():
            raise InvalidArgumentException(too_long)
        self._false_alarms.add(doubt)

    def _lack_of_room(self, template: JobTemplate, queue: QueueInfo, layout: Layout) -> str | None:
        """Slurm itself refuses too much memory, too many GPUs and unknown features."""
        if template.candidate_machines and {*template.candidate_machines}.isdisjoint(queue.machines or ()):
            return f"candidate_machines: none of them is in partition {queue.name}"
        needs = {name: getattr(template, name) for name in _ROOM_FIELDS}
        if (needs, queue) != self._last_fit:  # a sweep asks the same of thousands of machines for each job
            try:
                suitable_machines(
                    JobTemplate(**needs), [layout.machine(name) for name in queue.machines or ()]
                )
            except InvalidArgumentException as error:
                return f"{error} (partition {queue.name})"
            self._last_fit = (needs, queue)
        return None


def _option(argv: Sequence[str], prefix: str) -> str | None:
    return next((word.removeprefix(prefix) for word in reversed(argv) if word.startswith(prefix)), None)


def _may_exceed_limits(request: Request) -> bool:
    """Whether the layout is worth loading."""
    template = request.template
    is_placed = template.candidate_machines or template.excluded_machines
    return bool(request.time_limit or (template.min_slots or 1) > 1 or (template.nodes or 1) > 1 or is_placed)


def _lack_of_time(argv: Sequence[str], queue: QueueInfo | None) -> str | None:
    """It reads the options, since native ones may replace the limit or let Slurm shorten it."""
    minutes = _option(argv, "--time=") or ""
    if not (queue and queue.max_wallclock_time and minutes.isdecimal()) or _option(argv, "--time-min="):
        return None
    allowed = queue.max_wallclock_time.total_seconds() / 60
    if float(minutes) <= allowed:
        return None
    return f"time_limit: {minutes} minutes is more than partition {queue.name}'s {allowed:.0f}"
