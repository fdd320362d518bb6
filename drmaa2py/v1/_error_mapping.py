"""From drmaa2py's exceptions to those of DRMAA v1."""

import contextlib
from collections.abc import Iterator

import drmaa2py
from drmaa2py.v1 import errors

Kind = type[errors.DrmaaException]

# The C library's number for each that is raised here.
_CODES: dict[Kind, int] = {
    errors.InternalException: 1,
    errors.DrmCommunicationException: 2,
    errors.AuthorizationException: 3,
    errors.InvalidArgumentException: 4,
    errors.NoActiveSessionException: 5,
    errors.DefaultContactStringException: 8,
    errors.DrmsInitException: 10,
    errors.AlreadyActiveSessionException: 11,
    errors.DrmsExitException: 12,
    errors.InvalidAttributeValueException: 14,
    errors.TryLaterException: 16,
    errors.DeniedByDrmException: 17,
    errors.InvalidJobException: 18,
    errors.ResumeInconsistentStateException: 19,
    errors.SuspendInconsistentStateException: 20,
    errors.HoldInconsistentStateException: 21,
    errors.ReleaseInconsistentStateException: 22,
    errors.ExitTimeoutException: 23,
}
_ALWAYS: dict[type[Exception], Kind] = {
    drmaa2py.DrmCommunicationException: errors.DrmCommunicationException,
    drmaa2py.TryLaterException: errors.TryLaterException,
    drmaa2py.InvalidSessionException: errors.NoActiveSessionException,
}


def v1_error(kind: Kind, text: object) -> errors.DrmaaException:
    return kind(f"code {_CODES[kind]}: {text}")


@contextlib.contextmanager
def translated(*, invalid: Kind, denied: Kind = errors.AuthorizationException) -> Iterator[None]:
    """What bad input and a refusal are called depends on the call."""
    kinds = _ALWAYS | {
        drmaa2py.InvalidArgumentException: invalid,
        drmaa2py.DeniedByDrmsException: denied,
        drmaa2py.UnsupportedAttributeException: denied,
        drmaa2py.UnsupportedOperationException: denied,
    }
    try:
        yield
    except drmaa2py.Drmaa2Exception as error:
        kind = next((kinds[each] for each in kinds if isinstance(error, each)), errors.InternalException)
        raise v1_error(kind, error) from error
