"""A short cut in opening a session, for what a large one mostly holds: single jobs that ended long ago.

Such a job is added whole, and keeps the text of its entries, which is parsed only when something asks for more than
its state. A line that is not exactly as `entries.py` writes it for such a job goes the ordinary way.
"""

import itertools
import json
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator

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
_INTENT_START = '{"op":"intent","token":"'
_TOKEN = slice(len(_INTENT_START), len(_INTENT_START) + 18)
_TEXT = r'[^"\\]*'
_OF_A_FIRST_TASK = r'\{"op":"(?:placed","token":"(.{18})","first|ended","token":"(.{18})","n)":0,'
_INTENT = (
    r'.{42}",(?P<start>"at":[\d.]+,"writer":"[^"]*","serial":(?P<serial>\d+),"count":1,"templates":.*)'
    rf'(?P<places>,"directory":"{_TEXT}","home":"{_TEXT}")(?:,"keys":\["(?P<key>{_TEXT})"\])?'
    r'(?P<flags>(?:,"(?:first_number|fed|transfers|scripted|resubmittable|after_retry)":\w+)*)\}$'
)
_PLACED = rf'.{{42}}","first":0,"count":1,(?P<rest>"id":"(?P<id>{_TEXT})"(?!,"doomed").*)'
_ENDED = r'.{41}","n":0,"state":"(?P<state>DONE|FAILED)",(?P<rest>"at":(?P<at>\d+),"info":\{.*)'


class _Submission(Submission):
    accepted, is_shown = 1, True

    def __init__(self, table: JobTable, token: str, intent: re.Match[str], state: JobState) -> None:
        self.table, self._token, self._key = table, token, intent["key"]
        self._start, self._rest = intent["start"], sys.intern(intent["places"] + intent["flags"])
        self.succeeded, self.failed = (1, 0) if state is JobState.DONE else (0, 1)

    @cached
    def intent(self) -> Intent:
        keys = None if self._key is None else [self._key]
        return entries.intent_in(
            json.loads(f"{{{self._start}{self._rest}}}") | {"token": self._token, "keys": keys}
        )


class _NativeJob(NativeJob):
    first = 0
    submission: Submission

    def __init__(self, submission: Submission, placed: str, status: Ended) -> None:
        self.table, self.submission, self._placed = submission.table, submission, placed
        self.jobs = (JobEntry(self, 0, status),)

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
    recent = time.time() - CACHED_SECONDS
    while others:
        entry, line = others.popleft()
        if entry or not line.startswith(_INTENT_START):
            yield entry, line
            continue
        token = line[_TOKEN]
        placing, ending = placed.pop(token, ""), ended.pop(token, "")
        if (
            (native := match_placed(placing))
            and (end := match_ended(ending))
            and (intent := match_intent(line))
            and not (token in table.submissions or token in table.removed)
            and (int(end["at"]) < recent or '"scripted":false' in intent["flags"])  # see `results.refreshing`
        ):
            state = _STATES[end["state"]]
            submission = _Submission(table, token, intent, state)
            submission.native_jobs = [_NativeJob(submission, native["rest"], Ended(state, "{" + end["rest"]))]
            table.add_ended(submission, token, int(intent["serial"]), native["id"], intent["key"])
        else:
            yield from ((None, each) for each in (line, placing, ending) if each)
    yield from ((None, line) for line in (*placed.values(), *ended.values()))


def _sorted(lines: Iterable[Line]) -> tuple[dict[str, str], dict[str, str], deque[Line]]:
    """By token, the first `placed` and `ended` line about each submission's first task; and all other lines."""
    placed, ended, others = dict[str, str](), dict[str, str](), deque[Line]()
    match = re.compile(_OF_A_FIRST_TASK).match
    for each in lines:
        if not each[0] and (head := match(each[1])):
            kind, token = (placed, head[1]) if head[1] else (ended, head[2])
            if token not in kind:
                kind[token] = each[1]
                continue
        others.append(each)
    return placed, ended, others
