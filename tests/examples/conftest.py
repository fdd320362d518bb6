import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


class Program:
    """An example that has been started. Both its streams go to `log`."""

    def __init__(self, name, args, log):
        self.log = log
        with log.open("wb") as file:
            argv = [sys.executable, EXAMPLES / f"{name}.py", *args]
            self.process = subprocess.Popen(argv, stdout=file, stderr=file)

    @property
    def said(self):
        return self.log.read_text(errors="replace")

    def hear(self, words):
        wait_until(lambda: self.process.poll() is not None or words in self.said, repr(words))
        assert words in self.said

    def finish(self):
        status = self.process.wait(timeout=200)
        assert "Traceback" not in self.said
        return status

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """`start(name, *args)` runs an example in `tmp_path`. A job that waits for the file `go` ends with the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local?slots=2")
    programs = []

    def start(name, *args):
        programs.append(Program(name, args, tmp_path / f"{len(programs)}.log"))
        return programs[-1]

    yield start
    (tmp_path / "go").touch()
    for program in programs:
        program.kill()


def lines(path):
    return sorted(Path(path).read_text().splitlines()) if Path(path).exists() else []


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
