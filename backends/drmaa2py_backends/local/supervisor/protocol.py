"""What a client and the supervisor agree on. A job's spec and a row are each a `Record`."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any as Any
else:  # Loading `typing` would make the supervisor's start a tenth slower.
    Any = object

Record = dict[str, Any]

PROTOCOL = 1
REVISION = 1
"""A supervisor without one knows neither retries nor arrays from 0 or with listed indices."""
GOODBYE = None
"""The last message of a supervisor that leaves in good order. It has acted on nothing that is unanswered."""

JOB_VARIABLE = "DRMAA2PY_LOCAL_JOB"
TASK_VARIABLE = "DRMAA2PY_LOCAL_TASK"
SLOTS_VARIABLE = "DRMAA2PY_LOCAL_SLOTS"


class Refusal(Exception):
    """A request that cannot be granted. `kind` is a key of the client's `errors.py`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def why_too_large(spec: Record, slots: int, memory: int) -> str | None:
    """Why a pool of this size can never run a job."""
    if spec["slots"] > slots:
        return (
            f"min_slots: {spec['slots']} slots are more than the {slots} of the local pool;"
            f" the contact 'local?slots={spec['slots']}' has enough"
        )
    if spec.get("memory", 0) > memory:
        field = spec.get("memory_field", "min_phys_memory")
        return f"{field}: {spec['memory']} KiB are more than the {memory} KiB of the local pool"
    return None
