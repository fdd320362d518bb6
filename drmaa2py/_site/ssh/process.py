"""A command that runs on the remote host with no time limit."""

import contextlib
import time
from collections.abc import Callable

from drmaa2py._model.errors import DrmCommunicationException, HostUnreachable, OutOfResourceException
from drmaa2py._site.ssh.requests import call
from drmaa2py._site.ssh.shell import Field

_CANNOT_START = 127
_SILENT_SECONDS = 300
"""After this long with no sign of life from another login machine, that is taken to have crashed."""


class RemoteProcess:
    """It goes on when the connection drops, and is found again by the files beside its output."""

    def __init__(
        self, ask: Callable[[str, list[str]], list[Field]], output: str, launch: Callable[[], None]
    ) -> None:
        """`launch` is repeated until it is answered. The remote host obeys only one such request."""
        self._ask, self._output, self._launch, self._is_confirmed = ask, output, launch, False
        self._beats, self._heard_at = b"", 0.0
        with contextlib.suppress(HostUnreachable):  # it may be running, so this is no failure to start
            self._confirm()

    def _confirm(self) -> None:
        if not self._is_confirmed:
            self._launch()
            self._is_confirmed = True

    def poll(self) -> int | None:
        try:
            self._confirm()
        except HostUnreachable:
            raise
        except (DrmCommunicationException, OutOfResourceException):
            return _CANNOT_START
        alive, status = self._signal("0", call("_d2_with", f"{self._output}.status", "_d2_pour"))
        if not status.status and status.data.endswith(b"\n"):
            return int(status.data)
        return -9 if alive.status or self._has_fallen_silent(alive.data) else None

    def _has_fallen_silent(self, beats: bytes) -> bool:
        """`beats` is empty on the command's own machine, which can tell for sure."""
        if not beats or beats != self._beats:
            self._beats, self._heard_at = beats, time.monotonic()
        return time.monotonic() - self._heard_at > _SILENT_SECONDS

    def terminate(self) -> None:
        self._signal("TERM")

    def _signal(self, name: str, *then: str) -> list[Field]:
        steps = [call("_d2_signal", self._output, name), *then]
        return self._ask(f"looking after {self._output}", ["; ".join(steps)])
