"""The pytest plugin behind the command: it carries the options to workers, and prints the table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

import pytest

from drmaa2py.testing import _recording

_COLOURS = {"works": "green", "skipped": "yellow", "FAILS": "red"}


def pytest_addoption(parser: pytest.Parser) -> None:
    for name in ("contact", "scheduler", "scratch", "image", "runtime"):
        parser.addoption(f"--drmaa2-{name}")
    parser.addoption("--drmaa2-patience", type=float)


def pytest_configure(config: pytest.Config) -> None:
    _recording.join()
    config.pluginmanager.register(_Table())


class _Table:
    """One row for each test. A test's name is `test_<topic>__<what it shows>`."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], tuple[str, str]] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        topic, _, claim = report.nodeid.rpartition("::test_")[2].partition("__")
        words, bracket, case = claim.partition("[")
        row = topic, words.replace("_", " ") + (f" [{case}" if bracket else "")
        if report.failed:
            self._rows[row] = "FAILS", ""
        elif report.skipped and isinstance(report.longrepr, tuple):
            self._rows[row] = "skipped", " ".join(report.longrepr[2].removeprefix("Skipped: ").split())
        elif report.when == "call":
            self._rows[row] = "works", ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> Iterator[None]:
        yield  # The table comes last, after the failures' details.
        if self._rows:
            title = f"{config.getoption('drmaa2_contact')} ({config.getoption('drmaa2_scheduler')})"
            terminalreporter.section(f"what works on {title}")
            _print(terminalreporter, self._rows)


def _print(terminal: Any, rows: Mapping[tuple[str, str], tuple[str, str]]) -> None:
    for topic, members in groupby(sorted(rows), key=lambda row: row[0]):
        terminal.line(topic, bold=True)
        for row in members:
            result, reason = rows[row]
            terminal.write(f"  {result:<9}", **{_COLOURS[result]: True})
            terminal.line(f"{row[1]}: {reason}" if reason else row[1])
    counts = Counter(result for result, _ in rows.values())
    terminal.line(f"{counts['works']} work, {counts['FAILS']} fail, {counts['skipped']} skipped")
