"""What the three kinds of session share."""

from typing import TYPE_CHECKING

from drmaa2py._api.public_errors import public_calls
from drmaa2py._model.enums import Capability
from drmaa2py._model.errors import Drmaa2Exception, InvalidSessionException
from drmaa2py._model.info import Version
from drmaa2py._site.scheduler import Scheduler
from drmaa2py.backend import parse_version

if TYPE_CHECKING:
    from typing_extensions import Self


@public_calls
class Session:
    """A context manager that closes. Any thread may use it."""

    def __init__(self, scheduler: Scheduler, contact: str) -> None:
        self._scheduler, self._contact = scheduler, contact
        self._open = [True]  # a list, since `pop` lets exactly one thread close it

    @property
    def contact(self) -> str:
        """The contact that was given, or the default that was chosen."""
        return self._contact

    @property
    def backend_name(self) -> str:
        """The backend behind the contact, such as "slurm": the key for `native_options`."""
        return self._scheduler.name

    @property
    def cluster_name(self) -> str:
        """The cluster's name, which is the same on all its login nodes; empty if the backend tells none."""
        return self._scheduler.traits.cluster

    @property
    def drms_name(self) -> str:
        """The scheduler's name."""
        return self._scheduler.traits.drms_name

    @property
    def drms_version(self) -> Version | None:
        """The scheduler's version."""
        return parse_version(self._scheduler.traits.version)

    @property
    def is_remote(self) -> bool:
        """Whether the scheduler is reached over SSH, so that jobs see other files than this process does."""
        return self._scheduler.host.is_remote

    @property
    def user_name(self) -> str:
        """The user whom jobs belong to, as in `JobInfo.job_owner`. Over SSH it need not be the caller's name."""
        return self._scheduler.host.user

    def supports(self, capability: Capability | str) -> bool:
        """Whether a capability, a template field (`"gpus"`) or a call (`"suspend"`) works here."""
        return self._scheduler.supports(capability)

    def close(self) -> None:
        """Leave jobs and reservations as they are, with all that is known of them on stable storage."""
        self._close_once(after_error=False)

    def _close_once(self, *, after_error: bool) -> None:
        try:
            self._open.pop()
        except IndexError:
            raise InvalidSessionException("the session is closed") from None
        self._close(after_error=after_error)

    def _close(self, *, after_error: bool) -> None:
        pass

    def _check(self) -> None:
        if not self._open:
            raise InvalidSessionException("the session is closed")

    def __enter__(self) -> "Self":
        self._check()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self._close_once(after_error=kind is not None)
        except InvalidSessionException:
            pass  # the block has closed or destroyed it
        except Drmaa2Exception:
            if kind is None:
                raise
