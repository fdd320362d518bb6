"""What LSF's messages mean. Nearly every failure has exit status 255, so only the words tell."""

from drmaa2py.backend import (
    DeniedByDrmsException,
    DrmCommunicationException,
    ErrorTable,
    InvalidArgumentException,
    InvalidStateException,
    OutcomeUnknown,
    TryLaterException,
)

# volclava 2.2 adds "Job not submitted" to a time-out, and then creates the job all the same.
_UNKNOWN = ("Communication time", "LSF is processing your request")
# These come from between the client and mbatchd, and so leave open what that has done.
_BROKEN = (
    "Failed in an LSF library call",
    "XDR",
    "protocol error",
    "End of file",
    "internal error",
    "Cannot allocate memory",
    "cannot fork",
    "is not connected",
)
_LATER = (
    "Pending job threshold reached",
    "Pending job slots threshold reached",
    "reached its job limit",
    "No job Id can be used now",
)
_DENIED = (
    "User permission denied",
    "User cannot use the queue",
    "Queue has been closed",
    "Cannot exceed queue's",
    "Request aborted by esub",
    "Root job submission is disabled",
    "Queue does not accept",
    "Queue only accepts",
    "Queue does not have enough",
    "does not have enough job slots",
    "not in the specified user group",
    "not in specified project group",
)
_INVALID = (
    "No such queue",
    "Queue name must be specified",
    "Too many processors requested",
    "Too few processors requested",
    "Too many tasks requested",
    "Too few tasks requested",
    "is not used by the queue",
    "Bad ",  # some thirty messages: of a host name, a time, a limit, a resource requirement...
    "Dependency condition syntax error",
    "Start time is later than termination time",
    "Error in rusage section",
    "Error in select section",
    "duplicate section",
    "Invalid syntax",
    "Job array index",
    "Job priority control undefined",
    "a positive integer",
    "No command is specified",
    "Illegal job ID",
    "Unknown user",
    "illegal option",
    "invalid option",
    "option cannot have an argument",
)
GONE = ("Job has already finished", "No matching job found", "is not found")
_WRONG_STATE = (*GONE, "Job has not started yet", "Job has already started")
_UNREACHABLE = (
    "not responding",
    "Connection refused by server",
    "Timeout on connect call",
    "LIM is down",
    "Cannot locate master LIM",
    "LSF is down",
    "Cannot connect to LSF",
    "Request from non-LSF host rejected",
    "Unable to open file lsf.conf",
)

# A verdict comes before the outages, since notices of a passing one may precede it.
ERRORS: ErrorTable = (
    *((piece, OutcomeUnknown) for piece in _UNKNOWN),
    *((piece, TryLaterException) for piece in _LATER),
    *((piece, DeniedByDrmsException) for piece in _DENIED),
    *((piece, InvalidArgumentException) for piece in _INVALID),
    *((piece, InvalidStateException) for piece in _WRONG_STATE),
    *((piece, DrmCommunicationException) for piece in _UNREACHABLE),
    *((piece, OutcomeUnknown) for piece in _BROKEN),
)
OUTAGES: ErrorTable = tuple((piece, DrmCommunicationException) for piece in (*_UNKNOWN, *_UNREACHABLE))
IN_DOUBT: ErrorTable = tuple(
    (piece, OutcomeUnknown) for piece in ("is submitted", *_UNKNOWN, *_UNREACHABLE, *_BROKEN)
)
"""With these words a failure of bsub is no refusal."""

ACCEPTED = "Operation is in progress"
"""The usual answer, with exit status 255, when a whole array is killed, stopped or resumed."""


def is_outage(text: str) -> bool:
    return any(piece in text for piece, _ in OUTAGES)
