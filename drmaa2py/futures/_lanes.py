"""Keeping `max_workers` over several submissions, by dependencies, so that it holds with the caller gone.

There are `max_workers` lanes. A submission takes some, runs at most that many calls at once, and starts after the
submissions that have those lanes already.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from drmaa2py import Job
from drmaa2py.futures._future import CallFuture

_LONGEST_CHAIN = 20


class Turn(NamedTuple):
    lanes: list[int]
    after: list[Job]


class Lanes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._taken: list[tuple[list[int], list[CallFuture[Any]]]] = []

    def next_turn(self, wanted: int) -> Turn:
        """Half the lanes at once are better than all of them later."""
        self._release()
        wanted, load = min(wanted, self.count), Counter[int]()
        for lanes, futures in self._taken:
            load.update(dict.fromkeys(lanes, -(-len(futures) // len(lanes))))
        free = list(itertools.islice((lane for lane in range(self.count) if lane not in load), wanted))
        if 2 * len(free) >= wanted:
            return Turn(free, [])
        busy = set(sorted(load, key=load.__getitem__)[: wanted - len(free)])
        return Turn([*free, *busy], [future.job for future in self._ahead(busy) if future.job])

    def take(self, lanes: list[int], futures: Sequence[CallFuture[Any]]) -> None:
        self._taken.append((lanes, list(futures)))

    def adopt(self, futures: Sequence[CallFuture[Any]]) -> None:
        """Calls that an earlier run has submitted wait for nothing of ours, so each run's need lanes of their own."""
        known = {future.job for _, taken in self._taken for future in taken}
        if new := [future for future in futures if not future.done() and future.job not in known]:
            turn = self.next_turn(len(new))
            others = (lane for lane in range(self.count) if lane not in turn.lanes)
            self.take([*itertools.islice(itertools.chain(turn.lanes, others), len(new))], new)

    def _release(self) -> None:
        left = [(lanes, [each for each in futures if not each.done()]) for lanes, futures in self._taken]
        self._taken = [(lanes[: len(futures)], futures) for lanes, futures in left if futures]

    def _ahead(self, lanes: set[int]) -> list[CallFuture[Any]]:
        """Not only the last in each lane, which may be cancelled while those before it run."""
        chosen: set[int] = set()
        for lane in lanes:
            queue = [at for at, (taken, _) in enumerate(self._taken) if lane in taken]
            chosen.update(queue[:1], queue[-_LONGEST_CHAIN:])
        return [future for at in sorted(chosen) for future in self._taken[at][1]]
