"""When the poller may next ask the scheduler. All times are monotonic."""

import math

_BURST = 4
_REFILL_SECONDS = 2.5
_LONGEST_READ, _LONGEST_IDLE_READ = 0.5, 1.25


class PollInterval:
    """Routine polls slow down while nothing changes, and all polls draw on one small budget.

    So a process makes at most 28 in a minute, and 2 once it has backed off. The exception is a free poll, made
    when every job is ending, or while a caller waits to see its own cancel take effect.
    """

    def __init__(self, longest: float, now: float, *, remote: bool = False) -> None:
        self._longest = longest
        self.shortest_read = 0.1 if remote else 0.02  # over SSH a read starts a process on the login node
        self._tokens, self._counted = float(_BURST), now
        self._routine_at = self._urgent_at = math.inf
        self.reset(now)

    def reset(self, now: float) -> None:
        """Something has happened, so more may follow."""
        self._interval = min(1.0, self._longest)
        self._routine_at = min(self._routine_at, now + self._interval)
        self._reset_at = now
        self.max_age = min(3.0, self._longest)
        """How old a state may be when someone asks for it."""

    def allow_older_states(self) -> None:
        """Someone asks in a loop, so let them have older states until something happens."""
        self.max_age = min(self.max_age * 2, self._longest)

    def poll_by(self, at: float) -> None:
        self._urgent_at = min(self._urgent_at, at)

    def until_poll(self, now: float, *, free: bool) -> float:
        """Seconds until the next poll."""
        affordable_in = 0.0 if free else (1 - self._balance(now)) * _REFILL_SECONDS
        return max(min(self._routine_at, self._urgent_at) - now, affordable_in, 0.0)

    def until_read(self, now: float, *, is_running: bool = True) -> float:
        """Seconds until the change logs are read again. That is cheap, but not free on a shared file system.

        So news is late by at most a twentieth of the time for which there has been none.
        """
        longest = _LONGEST_READ if is_running else _LONGEST_IDLE_READ
        return min(max((now - self._reset_at) / 20, self.shortest_read), longest, self._longest)

    def is_idle(self, now: float) -> bool:
        return self.until_read(now) >= _LONGEST_READ

    def begin(self) -> None:
        """A poll begins, so whatever was due is no longer."""
        self._routine_at = self._urgent_at = math.inf

    def finish(self, now: float, *, cost: int) -> None:
        self._tokens, self._counted = self._balance(now) - cost, now
        if self._routine_at == math.inf:  # it has not been reset meanwhile
            self._interval = min(self._interval * 2, self._longest)
            self._routine_at = now + self._interval

    def _balance(self, now: float) -> float:
        return min(self._tokens + (now - self._counted) / _REFILL_SECONDS, _BURST)
