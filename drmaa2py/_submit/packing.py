"""The shared jobs into which short commands are packed. They are an ordinary array, which users do not see."""

import math

from drmaa2py._jobs.ids import default_name
from drmaa2py._jobs.rows import Submission
from drmaa2py._model.constants import PARAMETRIC_INDEX
from drmaa2py._model.enums import TerminationReason as Reason
from drmaa2py._model.errors import InvalidArgumentException, UnsupportedAttributeException
from drmaa2py._model.retry import MOST_ATTEMPTS, Retry
from drmaa2py._model.struct import SECRETS, plain, set_fields
from drmaa2py._model.templates import JobTemplate, time_limit
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._submit.call import Packing
from drmaa2py._submit.validate import Plan
from drmaa2py.backend import without

_REFUSED = ("nodes", "tasks_per_node", "launch", "submit_as_hold", "script")
_MULTIPLIED = ("min_slots", "max_slots", "min_phys_memory", "gpus", "disk")
_SHARED = (
    *("queue_name", "reservation_id", "accounting_id", "priority", "start_time", "deadline_time"),
    *("candidate_machines", "excluded_machines", "features", "exclusive", "machine_os", "machine_arch"),
    *("memory_per_slot", "gpu_type", "email", "email_on_started", "email_on_terminated", "native_options"),
    *("after_success", "after_failure", "after_any", "clean_environment", SECRETS),
)
_KILLS = (Reason.MEMORY_LIMIT, Reason.TIME_LIMIT, Reason.NODE_FAILURE, Reason.PREEMPTED, Reason.SIGNALED)
_MARGIN, _MARGIN_SECONDS = 1.05, 60


def check(scheduler: Scheduler, template: JobTemplate, packing: Packing) -> None:
    for name in _REFUSED:
        if getattr(template, name) not in (None, False, "once", *[1] * (name != "submit_as_hold")):
            raise InvalidArgumentException(f"{name}: a command that shares its job by per_job cannot have it")
    if packing.at_once > 1 and "min_slots" not in scheduler.features:
        raise UnsupportedAttributeException(f"at_once: the {scheduler.name} backend cannot grant more slots")


def shared_plan(commands: Submission, template: JobTemplate, shell: str) -> Plan:
    """After a kill a shared job runs again for the commands that had not begun, with the same resources."""
    intent = commands.intent
    given = {"min_slots": 1, **set_fields(template)} if intent.at_once > 1 else set_fields(template)
    fields = {name: given[name] for name in _SHARED if name in given}
    fields |= {name: given[name] * intent.at_once for name in _MULTIPLIED if name in given}
    if limit := time_limit(template):
        turns = math.ceil(intent.per_job / intent.at_once)
        fields["time_limit"] = math.ceil(turns * limit * _MARGIN) + _MARGIN_SECONDS
    attempts = min(intent.per_job + 2, MOST_ATTEMPTS)
    shared = JobTemplate(
        remote_command=shell,
        args=[f"{commands.path}.sh", "pack", PARAMETRIC_INDEX],
        job_name=default_name(template),
        retry=Retry(attempts, on=_KILLS, memory_factor=1, time_factor=1),
        **fields,
    )
    return Plan(plain(without(set_fields(shared), [SECRETS])), {}, shared)
