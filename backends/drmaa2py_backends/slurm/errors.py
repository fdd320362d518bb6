"""What Slurm's messages mean."""

import re
from collections.abc import Collection

from drmaa2py.backend import (
    DeniedByDrmsException,
    Drmaa2Exception,
    DrmCommunicationException,
    ErrorTable,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    Result,
    TryLaterException,
)

_FIELDS_AT_FAULT = {
    "Invalid partition name": "queue_name",
    "Invalid account": "accounting_id",
    "Invalid feature": "features",
    "Invalid node name": "excluded_machines or candidate_machines",
    "Invalid generic resource": "gpus or gpu_type",
    "Memory specification can not be satisfied": "min_phys_memory",
    "Requested time limit is invalid": "time_limit",
    "Time limit specification required": "time_limit",
    "Requested reservation is invalid": "reservation_id",
    "Invalid --nice value": "priority",
    "unrecognized option": "native_options",
}

_MEANINGS: dict[type[Drmaa2Exception], tuple[str, ...]] = {
    OutcomeUnknown: (
        "Socket timed out",
        "(send failure)",
        "(receive failure)",
        "Zero Bytes were transmitted or received",
        "(shutdown failure)",
        "Unexpected message received",
        "Message send failure",
        "Message receive failure",
        "Communication shutdown failure",
        "Insane message length",
        "missing socket",
        "Connection timed out",
        "Connection reset",
        "Connection closed",
        "Broken pipe",
    ),
    DrmCommunicationException: (
        "Unable to contact slurm controller",
        "Problem talking to",
        "Protocol authentication error",
        "in standby mode",
        "Could not establish a configuration source",
        "Unable to process configuration file",
        "Communication connection failure",
        "Incompatible versions of client and server",
    ),
    TryLaterException: (
        "temporarily unable to accept job",
        "job queue full",
        "MaxJobCount limit reached",
        "System submissions disabled",
        "Job creation temporarily disabled",
        "Rate limit exceeded",
        "Job can not be altered now",
        "MaxSubmitJob",
        "GrpSubmitJobs",
        "Required partition not available",
        "Requested reservation is in use",
    ),
    DeniedByDrmsException: (
        "Access/permission denied",
        "Invalid user id",
        "Access denied to requested reservation",
        "group not permitted",
        "Job violates accounting/QOS policy",
        "Invalid --nice value",
        "cli_filter plugin terminated",
        "Plugin stack",
        "couldn't identify configured TRES",  # under PrivateData, 22.05 does not tell a user what they are
    ),
    InvalidStateException: (
        "Job is pending execution",
        "Job is not suspended",
        "Job has already finished",
        "already completing or completed",
        "presently disabled",
        "Invalid job id specified",
    ),
    InvalidArgumentException: (
        *_FIELDS_AT_FAULT,
        "Invalid qos",
        "Invalid Trackable RESource",
        "Invalid preferred feature",
        "Invalid time-min",
        "Invalid license",
        "Invalid wckey",
        "Invalid job array specification",
        "Invalid numeric value",
        "Invalid time specified",
        "invalid number of nodes",
        "are mutually exclusive",
        "Job dependency problem",
        "Requested node configuration is not available",
        "Requested partition configuration not available",
        "More processors requested than permitted",
        "Node count specification invalid",
        "No partition specified or system default partition",
        "other parameter too long",
        "Requested nodes are busy",
        "overlaps with another reservation",
        "Duplicate reservation name",
    ),
}
ERRORS: ErrorTable = [(piece, kind) for kind, pieces in _MEANINGS.items() for piece in pieces]

ALREADY_GONE = ("Invalid job id specified", "already completing or completed", "Job has already finished")

_CHATTER = re.compile(r"\s*$|scancel: (?!error: |fatal: )|.*: No error$")
_OWN_COMPLAINT = re.compile(r"^sbatch: (error: |fatal: |invalid option|option )", re.MULTILINE)
_WAS_SENT = re.compile("Batch job submission failed: |allocation failure: ")
_SUBMIT_ERRORS: ErrorTable = [(piece, kind) for piece, kind in ERRORS if kind is not InvalidStateException]


def submission_error(result: Result, otherwise: type[Drmaa2Exception] = OutcomeUnknown) -> Drmaa2Exception:
    """Why sbatch failed. A site's filter chooses any error number, and a wrapper any words."""
    if (
        _OWN_COMPLAINT.search(result.stderr)
        and not _WAS_SENT.search(result.stderr)
        and result.status in (1, 255)
    ):
        otherwise = InvalidArgumentException
    error = result.error(_SUBMIT_ERRORS, otherwise)
    field = next((field for piece, field in _FIELDS_AT_FAULT.items() if piece in result.stderr), None)
    return explained(error, field) if field else error


def explained(error: Drmaa2Exception, cause: str) -> Drmaa2Exception:
    """The error, with its cause put before Slurm's words."""
    error.args = (f"{cause}: {error}",)
    return error


def check_control(result: Result, harmless: Collection[str] = ()) -> None:
    """Raise unless scancel or scontrol acted on every job. scancel exits 0 after most of its failures."""
    lines = [line for line in result.stderr.splitlines() if result.status or ": error: " in line]
    lines = [line for line in lines if not _CHATTER.match(line)]
    faults = [line for line in lines if not any(piece in line for piece in harmless)]
    if faults or (result.status and not lines):
        said = Result(result.argv, result.status, result.stdout, "\n".join(faults))
        raise said.error(ERRORS, OutcomeUnknown)


def partial_answer(result: Result) -> Drmaa2Exception:
    said = Result(result.argv, result.status, stderr=result.stderr)
    return explained(said.error(default=DrmCommunicationException), "the answer is empty or cut short")
