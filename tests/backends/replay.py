"""Running tests of the conformance suite against a recording of a scheduler that is not installed.

The commands that change something (submit, kill, hold...) must come as recorded, and part the recording into
stages. Any other command gets the last answer that it got in the present stage: the scheduler always seems
to have settled, however often or late it is asked. Each job's script really runs, here and to its end, as soon
as an answer no longer shows it waiting. So a test fits unless it must see a job while it runs, or a command
of it depends on the date or on a race.

To renew a recording, run the suite live with `--record FILE`, and then:

    python -m tests.backends.replay FILE tests/backends/NAME/data/conformance.jsonl COMMAND,COMMAND...

where the commands are those that change something. All tests in FILE are kept, so choose them with `-k`.
"""

import functools
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from drmaa2py._model.enums import QUEUED_STATES
from drmaa2py._site import plugins, scheduler
from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Result
from drmaa2py.testing import Conformance
from drmaa2py.testing._lab import Topic

_TOKEN = re.compile(r"d2p[0-9a-f]{18}")
_SCRATCH = re.compile(r"/[\w./-]*/conformance-[\w./-]*")
_KEYS = ("test", "argv", "rc", "stdout", "stderr")


def _shape(argv):
    """A command, less what differs from run to run."""
    return tuple(_TOKEN.sub("TOKEN", _SCRATCH.sub("/scratch", word)) for word in argv)


def _covers(recorded, asked):
    """Whether a recorded command is the one asked, but for further ids."""
    recorded, asked = set(_shape(recorded)), set(_shape(asked))
    return asked <= recorded and all(word[:1].isdigit() for word in recorded - asked)


def _stages(records, changing):
    """Lists of records. Each but the first begins with a command that changes something."""
    stages = [[]]
    for record in records:
        if record["argv"][0] in changing:
            stages.append([])
        stages[-1].append(record)
    return stages


class RecordedHost(ThisHost):
    """Answers from the records of one test. Files are real."""

    def __init__(self, records, changing, *, starts_on, script, variables):
        super().__init__()
        self._programs = {record["argv"][0] for record in records}
        self._stages = _stages(records, changing)
        self._changing, self._starts_on = changing, starts_on
        self._script, self._variables = script, variables
        self._stage = 0
        self._tokens = {}
        self._unstarted, self._due = {}, {}
        self._lock = threading.Lock()
        self.surprises = []

    @property
    def unused(self):
        return [stage[0]["argv"] for stage in self._stages[self._stage + 1 :]]

    def which(self, command):
        return f"/usr/bin/{command}" if command in self._programs else super().which(command)

    def run(self, argv, *, stdin=None, environment=None, directory=None, timeout=None):
        with self._lock:
            changes = argv[0] in self._changing
            record = self._advance(argv) if changes else self._recall(argv)
            if record is None:
                # The poller's thread would only log this, so it is also kept for the end of the test.
                self.surprises.append(shlex.join(argv))
                raise AssertionError(f"not recorded: {shlex.join(argv)}; the next is {self.unused[:1]}")
            result = Result(
                argv, record["rc"], self._retag(record["stdout"]), self._retag(record["stderr"]), stdin
            )
            if changes and result.status == 0 and self._script(result):
                for position, variables in enumerate(self._variables(result)):
                    task = (self._script(result), {**(environment or {}), **variables})
                    self._unstarted[_number(result.stdout), position] = task
            if argv[0] == self._starts_on:
                self._due |= self._unstarted
                self._unstarted = {}
            return result

    def catch_up(self, handles, reports):
        """Run the tasks that these reports no longer show as waiting, before the core acts on them."""
        for handle in handles:
            for position, index in enumerate(handle.indices or [None]):
                if not _is_waiting(handle, index, reports):
                    with self._lock:
                        task = self._due.pop((_number(handle.job_id), position), None)
                    if task:
                        _run_script(*task)

    def _advance(self, argv):
        if [sorted(_shape(argv))] != [sorted(_shape(words)) for words in self.unused[:1]]:  # in any order
            return None
        self._stage += 1
        record = self._stages[self._stage][0]
        recorded, present = (
            _TOKEN.findall(_SCRATCH.sub("", " ".join(words))) for words in (record["argv"], argv)
        )
        self._tokens.update(zip(recorded, present, strict=True))
        return record

    def _recall(self, argv):
        """The last such command of this stage, be it about more jobs, or else the nearest of another stage."""
        earlier = [record for stage in self._stages[: self._stage + 1] for record in stage]
        later = [record for stage in self._stages[self._stage + 1 :] for record in stage]
        return next((record for record in (*earlier[::-1], *later) if _covers(record["argv"], argv)), None)

    def _retag(self, text):
        return _TOKEN.sub(lambda match: self._tokens.get(match[0], match[0]), text)


def _number(job_id):
    return re.search(r"\d+", job_id)[0]


def _is_waiting(handle, index, reports):
    about = [
        report
        for report in reports
        if report.job_id == handle.job_id and (index is None or any(index in run for run in report.indices))
    ]
    closest = min(about, key=lambda report: sum(map(len, report.indices)), default=None)
    return closest is not None and closest.state in QUEUED_STATES


def _run_script(script, variables):
    shell = script.partition("\n")[0].removeprefix("#!") if script.startswith("#!") else "/bin/sh"
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    subprocess.run([shell, "-c", script], env={"PATH": os.defpath, **variables}, timeout=60, **quiet)


class Replay(Topic):
    """Subclass it under a name that starts with Test, set the attributes, and define `variables`."""

    backend: str
    """The contact."""
    recording: Path
    changing: frozenset[str]
    """The commands that change something."""
    patience = 60

    def script(self, result):
        """The script that a command submitted, or None if it submitted none."""
        return result.stdin

    def variables(self, submission):
        """For each task of a submission, given as a `Result`, the variables that the scheduler sets."""
        raise NotImplementedError

    @pytest.fixture
    def contact(self, tmp_path, monkeypatch):
        monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(tmp_path))
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "0.2")
        return self.backend

    @pytest.fixture
    def replay(self, request, monkeypatch):
        """Call it with a recorded test's name, any parameters of that test, and `starts_on`.

        `starts_on` is the command from which the scripts submitted so far may run: the submit command, the
        one that releases them, or None if they never start.
        """

        def replay(test, *parameters, starts_on):
            records = [record for record in _load(self.recording) if record["test"] == test]
            assert records, f"{test} is not in {self.recording}"
            host = RecordedHost(
                records, self.changing, starts_on=starts_on, script=self.script, variables=self.variables
            )
            monkeypatch.setattr(scheduler, "ThisHost", lambda *_: host)
            _ask_one_by_one(plugins.load_backend(self.backend), host, monkeypatch)
            getattr(Conformance(), test.partition("[")[0])(request.getfixturevalue("lab"), *parameters)
            assert (host.surprises, host.unused) == ([], [])

        return replay


def _ask_one_by_one(backend, host, monkeypatch):
    """Which jobs share a question depends on timing, but each job is in some recorded one."""
    real_query, real_history = backend.query, getattr(backend, "history", None)

    def query(self, handles):
        reports = [r for handle in handles for r in real_query(self, [handle]) if r.job_id == handle.job_id]
        host.catch_up(handles, reports)
        return reports

    def history(self, targets):
        return [r for t in targets for r in real_history(self, [t]) if r.job_id == t.handle.job_id]

    monkeypatch.setattr(backend, "query", query)
    if real_history:
        monkeypatch.setattr(backend, "history", history)


@functools.cache
def _load(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def condense(records, changing):
    """Only the records that a replay can use, with no folder of the machine that made them."""
    by_test = sorted((record for record in records if record["test"]), key=lambda record: record["test"])
    for _, of_test in itertools.groupby(by_test, lambda record: record["test"]):
        for stage in _stages(of_test, changing):
            last = {_shape(record["argv"]): record for record in stage}
            for record in stage:
                if last[_shape(record["argv"])] is record:
                    yield _SCRATCH.sub("/scratch", json.dumps({key: record[key] for key in _KEYS}))


if __name__ == "__main__":
    source, destination, commands = sys.argv[1:]
    Path(destination).write_text(
        "".join(f"{line}\n" for line in condense(_load(source), commands.split(",")))
    )
