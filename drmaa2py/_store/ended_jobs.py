"""A short cut in opening a session, for what a large one mostly holds: single jobs that have ended.

Such a job is added whole, as a few small objects. They keep the text of its entries, which is parsed only when
something asks for more than the job's state. A line that is not exactly as `entries.py` writes it for such a job,
with a token of 18 characters, goes the ordinary way.
"""

import functools
import itertools
import json
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from drmaa2py._forks import cached
from drmaa2py._jobs.rows import Identity, Intent, JobEntry, NativeJob, Submission
from drmaa2py._jobs.status import Ended
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.enums import JobState
from drmaa2py._store import entries
from drmaa2py._store.journal import Line
from drmaa2py._store.results import CACHED_SECONDS
from drmaa2py.backend import Handle

_FEW = 100
"""For fewer lines, compiling the patterns takes longer than they save."""
_STATES = {"DONE": JobState.DONE, "FAILED": JobState.FAILED}
_INTENT_START, _PLACED_START, _ENDED_START = (
    f'{{"op":"{op}","token":"' for op in ("intent", "placed", "ended")
)
_TEXT = r'[^"\\]*'
_INTENT = r'.{42}",(?P<rest>"at":[\d.]+,"writer":"[^"]*","serial":(?P<serial>\d+),"count":1,"templates":.*)'
_DIRECTORY = ',"directory":'
_AFTER_DIRECTORY = (
    rf'("{_TEXT}","home":"{_TEXT}")(?:,"keys":\["({_TEXT})"\])?'
    r'((?:,"(?:first_number|fed|transfers|scripted|resubmittable|after_retry)":\w+)*\})'
)
_PLACED = rf'.{{42}}","first":0,"count":1,(?P<rest>"id":"(?P<id>{_TEXT})"(?!,"doomed").*)'
_ENDED = r'.{41}","n":0,"state":"(?P<state>DONE|FAILED)",(?P<rest>"at":(?P<at>\d+),"info":\{.*)'


class _Submission(Submission):
    accepted, is_shown = 1, True
    native: "_NativeJob"

    def __init__(self, table: JobTable, token: str, start: str, rest: str, key: str | None) -> None:
        self.table, self._token, self._start, self._rest, self._key = table, token, start, rest, key

    @cached
    def intent(self) -> Intent:
        known = {"token": self._token, "keys": None if self._key is None else [self._key]}
        return entries.intent_in(json.loads("{" + self._start + _DIRECTORY + self._rest) | known)

    @cached
    def native_jobs(self) -> list[NativeJob]:
        return [self.native]

    def jobs(self) -> list[JobEntry]:
        return [self.native.job]


class _NativeJob(NativeJob):
    first = 0
    submission: Submission

    def __init__(self, submission: Submission, placed: str, status: Ended) -> None:
        self.table, self.submission, self._placed = submission.table, submission, placed
        self.job = JobEntry(self, 0, status)

    @cached
    def jobs(self) -> Sequence[JobEntry]:
        return [self.job]

    @cached
    def handle(self) -> Handle:
        return entries.handle_in(json.loads('{"first":0,"count":1,' + self._placed), self.submission)

    @cached
    def identity(self) -> Identity:
        return entries.identity_in(json.loads("{" + self._placed))


def add(table: JobTable, lines: Iterable[Line]) -> Iterator[Line]:
    """Yields the lines that it has not taken. Jobs get into the table in the same order either way."""
    first = list(itertools.islice(lines := iter(lines), _FEW))
    if len(first) < _FEW:
        yield from first
        return
    placed, ended, others = _sorted(itertools.chain(first, lines))
    match_intent, match_placed, match_ended = (re.compile(each).match for each in (_INTENT, _PLACED, _ENDED))
    split_ending, recent = functools.lru_cache(16)(_split_ending), time.time() - CACHED_SECONDS
    while others:
        if not isinstance(line := others.popleft(), str):
            yield line
            continue
        token, (start, _, ending) = line[24:42], line.rpartition(_DIRECTORY)
        own = line, placed.pop(token, ""), ended.pop(token, "")
        intent, native, end = match_intent(start), match_placed(own[1]), match_ended(own[2])
        rest, key = split_ending(ending)
        if (
            not (intent and native and end and rest)
            or token in table.submissions
            or token in table.removed
            or ('"scripted":false' not in rest and int(end["at"]) > recent)  # see `results.refreshing`
        ):
            yield from ((None, each) for each in own if each)
            continue
        submission, state = _Submission(table, token, intent["rest"], rest, key), _STATES[end["state"]]
        submission.succeeded, submission.failed = (1, 0) if end["state"] == "DONE" else (0, 1)
        submission.native = _NativeJob(submission, native["rest"], Ended(state, "{" + end["rest"]))
        table.add_ended(submission, submission.native, token, int(intent["serial"]), native["id"], key)
    yield from ((None, line) for line in (*placed.values(), *ended.values()))


def _split_ending(ending: str) -> tuple[str, str | None]:
    """The last part of an intent without its key, which many share, and the key. It is empty if it is unusual."""
    match = re.fullmatch(_AFTER_DIRECTORY, ending)
    return (sys.intern(match[1] + match[3]), match[2]) if match else ("", None)


def _sorted(lines: Iterable[Line]) -> tuple[dict[str, str], dict[str, str], deque[Line | str]]:
    """By token, each submission's first `placed` and first `ended` line; and all others, an intent as text."""
    placed, ended, others = dict[str, str](), dict[str, str](), deque[Line | str]()
    for entry, line in lines:
        if entry is None and line.startswith(_ENDED_START) and (token := line[23:41]) not in ended:
            ended[token] = line
        elif entry is None and line.startswith(_PLACED_START) and (token := line[24:42]) not in placed:
            placed[token] = line
        else:
            others.append(line if entry is None and line.startswith(_INTENT_START) else (entry, line))
    return placed, ended, others
