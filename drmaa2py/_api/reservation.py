"""A reservation, as users hold it."""

import time

from drmaa2py import _reservations
from drmaa2py._api.public_errors import public_calls
from drmaa2py._jobs.events import ControlSent
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.errors import InvalidArgumentException
from drmaa2py._model.info import ReservationInfo
from drmaa2py._model.templates import ReservationTemplate
from drmaa2py._poll import commands
from drmaa2py._poll.poller import poller_for
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import clusters
from drmaa2py._store.sessions import StoredSession
from drmaa2py.backend import Action

_MAX_AGE = 2


@public_calls
class Reservation:
    """Slots that are kept for some users over an interval. Jobs use it through `reservation_id`."""

    def __init__(
        self,
        scheduler: Scheduler,
        reservation_id: str,
        *,
        session: StoredSession | None = None,
        template: ReservationTemplate | None = None,
        granted: ReservationInfo | None = None,
        listed: ReservationInfo | None = None,
    ) -> None:
        self._scheduler, self._id, self._session = scheduler, reservation_id, session
        self._template = template or ReservationTemplate()
        self._granted = granted or listed
        self._listed, self._listed_at = listed, time.monotonic()

    @property
    def reservation_id(self) -> str:
        """The scheduler's own id."""
        return self._id

    @property
    def session_name(self) -> str | None:
        """None for one that came from a listing."""
        return self._session.name if self._session else None

    @property
    def reservation_template(self) -> ReservationTemplate:
        """The template as it was requested; empty for one that came from a listing."""
        return self._template

    def get_info(self) -> ReservationInfo:
        """Raises `InvalidArgumentException` once the reservation has expired or been terminated."""
        if self._session:
            self._session.check()
            clusters.check(self._scheduler, self._session)
        if self._listed and time.monotonic() - self._listed_at < _MAX_AGE:
            return self._listed
        info = _reservations.find(self._scheduler, self._id)
        # An id may be reused, but not with the same name.
        if info is None or (self._granted and info.reservation_name != self._granted.reservation_name):
            unsure = self._session and not self._session.cluster and self._scheduler.traits.cluster
            elsewhere = f", or was made on another cluster than {unsure!r}" if unsure else ""
            raise InvalidArgumentException(
                f"the reservation {self._id} has expired or been terminated{elsewhere}"
            )
        clusters.adopt(self._scheduler, self._session)
        return info.replace(reservation_name=self._template.reservation_name or info.reservation_name)

    def terminate(self) -> None:
        """Give the slots back, and end the jobs in it."""
        self._listed = None
        self.get_info()
        poller = poller_for(self._scheduler)
        live = (job for table in poller.sessions() for job in table.live_jobs())
        inside = [
            job for job in live if job.template.reservation_id == self._id and not job.native.identity.doubt
        ]
        with commands.cancelling(inside, TerminationReason.CANCELLED, "its reservation was terminated"):
            _reservations.give_back(self._scheduler, self._id)
        poller.actions.apply([(inside, ControlSent(Action.TERMINATE, time.monotonic()))])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Reservation) and (self._scheduler, self._id) == (other._scheduler, other._id)

    def __hash__(self) -> int:
        return hash(self._id)

    def __repr__(self) -> str:
        return f"<Reservation {self._id}>"
