"""When to look for late duplicates, for a backend whose `query` reports only the jobs that it is asked about."""

import time
from collections.abc import Sequence

from drmaa2py._model.enums import JobState
from drmaa2py.backend._messages import Handle, Report

_SECONDS_BETWEEN_SEARCHES = 30


class HeldDuplicates:
    """A late duplicate leaves the queue by itself, unless it is held as the job was."""

    def __init__(self) -> None:
        self._are_expected, self._next_search = False, 0.0

    def expect(self) -> None:
        """Call this from `find`, which shows that a submission's outcome was unknown."""
        self._are_expected = True

    def search_is_due(self, handles: Sequence[Handle], reports: Sequence[Report]) -> bool:
        """Whether this answer of `query` should have the user's other held jobs too."""
        is_possible = self._are_expected or any(report.state is JobState.QUEUED_HELD for report in reports)
        if is_due := bool(handles) and is_possible and time.monotonic() >= self._next_search:
            self._next_search = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
        return is_due
