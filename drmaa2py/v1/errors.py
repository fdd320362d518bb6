"""The exceptions of DRMAA v1. Messages start with `code N:`, which programs written for `drmaa` look for."""


class DrmaaException(Exception):
    """The base of them all."""


class InternalException(DrmaaException):
    """A failure of no other kind."""


class DrmCommunicationException(DrmaaException):
    """The scheduler cannot be reached."""


class AuthorizationException(DrmaaException):
    """The user may not do that."""


class InvalidArgumentException(DrmaaException, AttributeError):
    """Bad input to a call."""


class NoActiveSessionException(DrmaaException):
    """The call needs `Session.initialize` first."""


class OutOfMemoryException(DrmaaException, MemoryError):
    """Memory has run out."""


class InvalidContactStringException(DrmaaException):
    """The contact means nothing."""


class DefaultContactStringException(DrmaaException):
    """The default contact cannot be used."""


class NoDefaultContactStringSelectedException(DrmaaException):
    """There is no default contact."""


class DrmsInitException(DrmaaException):
    """The session cannot be opened."""


class AlreadyActiveSessionException(DrmaaException):
    """The process has a session already."""


class DrmsExitException(DrmaaException):
    """The session cannot be closed in good order."""


class InvalidAttributeFormatException(DrmaaException, AttributeError):
    """An attribute's value is misspelled."""


class InvalidAttributeValueException(DrmaaException, AttributeError):
    """An attribute has no value, or cannot take this one."""


class ConflictingAttributeValuesException(DrmaaException, AttributeError):
    """Two attributes contradict each other."""


class TryLaterException(DrmaaException):
    """The scheduler refuses for now."""


class DeniedByDrmException(DrmaaException):
    """The job is refused as it stands."""


class InvalidJobException(DrmaaException):
    """The job is unknown, has been reaped, or has ended before a control call."""


class ResumeInconsistentStateException(DrmaaException):
    """The job is not suspended."""


class SuspendInconsistentStateException(DrmaaException):
    """The job is not running."""


class HoldInconsistentStateException(DrmaaException):
    """The job is not waiting."""


class ReleaseInconsistentStateException(DrmaaException):
    """The job is not held."""


class ExitTimeoutException(DrmaaException):
    """A wait ran out."""


class IllegalStateException(DrmaaException):
    """It is never raised."""


class InvalidJobTemplateException(DrmaaException):
    """It is never raised."""


class UnsupportedAttributeException(DrmaaException, AttributeError):
    """It is never raised."""
