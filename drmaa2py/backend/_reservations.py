"""The optional protocol for booking slots ahead."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

from drmaa2py._model.info import ReservationInfo


class Booking(NamedTuple):
    """A reservation for one exact interval. The core resolves durations and searches for the earliest fit."""

    name: str
    """Reduced like `Request.name`, with an ending that makes it unique."""
    start: datetime | None
    """None for as soon as it is granted."""
    end: datetime
    min_slots: int
    max_slots: int
    users: Sequence[str]
    machines: Sequence[str] | None
    """Candidates, of which any subset will do. The core has filtered them by memory, system and processor."""
    queue: str | None = None


@runtime_checkable
class Reservations(Protocol):
    """A scheduler that books slots ahead; see `Traits.reserves`."""

    def reserve(self, booking: Booking) -> str:
        """Return the id. Raise `InvalidArgumentException` if there is no room. The core checks the grant."""

    def reservations(self) -> list[ReservationInfo]:
        """All present and future reservations."""

    def unreserve(self, reservation_id: str) -> None:
        """End a reservation and its jobs. Raise `TryLaterException` to be called again while they end."""
