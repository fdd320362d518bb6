"""The standard's twelve exceptions, each also the fitting built-in."""

from collections.abc import Iterable, Sequence


class Drmaa2Exception(Exception):
    """The base of all that the library raises."""

    command: Sequence[str] | None = None
    """The argv of the scheduler's command that is the cause, if one is."""
    output: str | None = None
    """That command's own words."""


class DeniedByDrmsException(Drmaa2Exception, PermissionError):
    """The scheduler refuses for good, by policy or for lack of a right."""


class DrmCommunicationException(Drmaa2Exception, ConnectionError):
    """The scheduler cannot be reached."""


class TryLaterException(Drmaa2Exception, RuntimeError):
    """The scheduler refuses for now, as at a cap on submitted jobs."""


class TimeoutException(Drmaa2Exception, TimeoutError):
    """A wait ran out."""


class InternalException(Drmaa2Exception, RuntimeError):
    """A fault inside the library or a backend."""


class InvalidArgumentException(Drmaa2Exception, ValueError):
    """Bad input."""


class InvalidSessionException(Drmaa2Exception, RuntimeError):
    """The session is closed or destroyed, or was stored by a newer release."""


class InvalidStateException(Drmaa2Exception, RuntimeError):
    """The job's state forbids the call."""


class OutOfResourceException(Drmaa2Exception, OSError):
    """The library cannot store what it must, as on a full or read-only disk."""


class UnsupportedAttributeException(Drmaa2Exception, ValueError):
    """A template sets a field that this scheduler cannot honour."""


class UnsupportedOperationException(Drmaa2Exception, NotImplementedError):
    """This scheduler does not offer the call."""


class ImplementationSpecificException(Drmaa2Exception, RuntimeError):
    """A failure of no known kind."""

    def __init__(self, message: str = "", code: int = 0) -> None:
        super().__init__(message)
        self.code = code
        """The exit status of the command that failed."""


class HostUnreachable(DrmCommunicationException):
    """The connection to the host is down, which says nothing about the scheduler or the command."""


class OutcomeUnknown(DrmCommunicationException):
    """A command failed in a way that leaves open whether the scheduler acted on it."""

    may_be_refusal = False
    """The command exited by itself, in words of no known meaning. Unless it has acted, it has refused."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, else a short list of them."""
    import difflib

    by_lower, word = {choice.lower(): choice for choice in known}, name.lower()
    # A name is as often cut short as misspelt, as `memory` is for `min_phys_memory`.
    longer = [choice for choice in by_lower if word in choice.split("_")]
    if near := difflib.get_close_matches(word, by_lower, n=1) or longer:
        return f"; did you mean {by_lower[near[0]]!r}?"
    return f"; choose from {', '.join(sorted(by_lower.values()))}" if 0 < len(by_lower) <= 12 else ""
