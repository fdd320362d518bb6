"""Recorded commands of real schedulers, for testing parsers and for replay.

A data file holds one JSON object a line: `argv`, `stdin`, `rc`, `stdout`, `stderr`, and a model-labelled
`truth` that says what had really happened. Recordings for `replay` have none.
"""

import json
import shlex
from collections import namedtuple
from pathlib import Path

import pytest

from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Result

PUBLIC_SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "public-samples"


class Record(namedtuple("Record", [*Result._fields, "truth"], defaults=["", "", None, ""])):
    """A `Result`, with what had really happened."""

    error = Result.error


def load(test_file, name):
    """The records of `data/NAME.jsonl` beside a test: `load(__file__, "arrays")`."""
    lines = (Path(test_file).parent / "data" / f"{name}.jsonl").read_bytes().splitlines()
    return [
        Record(row["argv"], row["rc"], row["stdout"], row["stderr"], row.get("stdin"), row.get("truth", ""))
        for row in map(json.loads, lines)
    ]


def pick(records, truth, command=None):
    """The one record whose truth holds these words, among those of a command if one is named."""
    found = [r for r in records if truth in r.truth and command in (None, r.argv[0])]
    assert len(found) == 1, f"{len(found)} records say {truth!r}"
    return found[0]


class ReplayHost(ThisHost):
    """Answers commands from records, and runs none. Files are real.

    A command gets the unused record of its program that shares the most leading words with it, the earliest
    if several do. Once such records are used up, the last is repeated. `calls` keeps each argv, and
    `environments` the variables that it was given.
    """

    def __init__(self, *records, environment=None):
        super().__init__()
        self._records = records
        self._used = set()
        self._environment = environment or {}
        self.calls = []
        self.environments = []

    def environment(self):
        return dict(self._environment)

    def variable(self, name):
        return self._environment.get(name)

    def which(self, command):
        return f"/usr/bin/{command}" if any(r.argv[0] == command for r in self._records) else None

    def run(self, argv, *, stdin=None, environment=None, directory=None, timeout=None):
        self.calls.append(list(argv))
        self.environments.append(environment)
        shared = [_shared_words(record.argv, argv) for record in self._records]
        assert any(shared), f"no record answers {shlex.join(argv)}"
        fitting = [at for at, count in enumerate(shared) if count == max(shared)]
        at = next((at for at in fitting if at not in self._used), fitting[-1])
        self._used.add(at)
        record = self._records[at]
        return Result(argv, record.status, record.stdout, record.stderr, stdin)


def _shared_words(first, second):
    pairs = list(zip(first, second, strict=False))
    return next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))


def public_sample(name):
    """The path of someone else's capture, such as `"pbs/qstat.json"`. Skips where it is absent."""
    path = PUBLIC_SAMPLES / name
    if not path.exists():
        pytest.skip(f"the public sample {name} is not beside this checkout")
    return path
