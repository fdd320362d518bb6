"""Booking capacity ahead."""

import contextlib
from datetime import datetime, timezone

from drmaa2py import _reservations
from drmaa2py._api.public_errors import public_calls
from drmaa2py._api.reservation import Reservation
from drmaa2py._api.session import Session
from drmaa2py._model.errors import (
    DeniedByDrmsException,
    DrmCommunicationException,
    InvalidArgumentException,
    UnsupportedOperationException,
)
from drmaa2py._model.templates import ReservationTemplate
from drmaa2py._site.config import Config
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py._store.journal import new_token
from drmaa2py._store.reservations import ReservationJournal, Reserved
from drmaa2py._store.sessions import StoredSession


@public_calls
class ReservationSession(Session):
    """A named set of reservations that outlives the process."""

    def __init__(self, scheduler: Scheduler, stored: StoredSession, config: Config) -> None:
        super().__init__(scheduler, stored.contact)
        self._stored, self._categories = stored, config.categories
        self._journal = ReservationJournal(stored)

    @property
    def session_name(self) -> str:
        """The name by which any process can open it."""
        return self._stored.name

    @property
    def cluster_name(self) -> str:
        """The cluster that it belongs to, which is known during an outage too; empty if it names none."""
        return self._stored.cluster

    def request_reservation(self, reservation_template: ReservationTemplate) -> Reservation:
        """Book what the template asks for. If less is granted, it is given back and this raises."""
        self._check()
        if not isinstance(reservation_template, ReservationTemplate):
            raise InvalidArgumentException(
                f"reservation_template: expected a ReservationTemplate, got {reservation_template!r}"
            )
        now = datetime.now(timezone.utc)
        if not self._stored.cluster and all(
            (each.granted.reserved_end_time or now) < now for each in self._journal.read()
        ):
            clusters.adopt(self._scheduler, self._stored)
        clusters.check(self._scheduler, self._stored)
        token = new_token()
        self._journal.ask(token, reservation_template)
        try:
            granted = _reservations.book(self._scheduler, reservation_template, self._categories, token)
        except (InvalidArgumentException, DeniedByDrmsException, UnsupportedOperationException):
            self._journal.refuse(token)
            raise
        try:
            self._journal.add(token, reserved := Reserved(reservation_template, granted))
        except BaseException:
            _reservations.give_back(self._scheduler, granted.reservation_id or "")
            raise
        return self._reservation(reserved)

    def get_reservations(self) -> list[Reservation]:
        """All that were made in this session, past ones too."""
        self._check()
        if unanswered := self._journal.unanswered():
            with contextlib.suppress(DrmCommunicationException):  # the next call looks again
                self._recover(unanswered)
        return [self._reservation(reserved) for reserved in self._journal.read()]

    def _recover(self, unanswered: dict[str, ReservationTemplate]) -> None:
        for token, granted in _reservations.made_for(self._scheduler, unanswered):
            self._journal.add(token, Reserved(unanswered[token], granted), by_caller=False)

    def get_reservation(self, reservation_id: str) -> Reservation:
        """The session's reservation with that id."""
        for reservation in reversed(self.get_reservations()):
            if reservation.reservation_id == reservation_id:
                return reservation
        raise InvalidArgumentException(
            f"the session {self.session_name!r} has no reservation {reservation_id!r}"
        )

    def _reservation(self, reserved: Reserved) -> Reservation:
        template, granted = reserved
        return Reservation(
            self._scheduler,
            granted.reservation_id or "",
            session=self._stored,
            template=template,
            granted=granted,
        )

    def _check(self) -> None:
        super()._check()
        self._stored.check()

    def _close(self, *, after_error: bool) -> None:
        self._stored.check()
        self._journal.close()

    def __repr__(self) -> str:
        return f"<ReservationSession {self.session_name!r} on {self.contact}>"
