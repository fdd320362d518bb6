"""Refusals at a cap on submitted jobs. `wait_for_room` gives up if no job counts against the cap."""

from drmaa2py._model.errors import TryLaterException


class CapReached(TryLaterException):
    """The cap may count anyone's jobs."""


class UserCapReached(CapReached):
    """The cap counts only the user's own jobs."""
