"""Which bytes of a stream's file are a job's own, by the sizes that `streams.sh` notes in its record."""

import re
from collections.abc import Sequence

MACHINE = "\0"
"""Stands in a path for the machine that an attempt runs on."""

_SIZE = r"(-|\d{1,19}(?::(?:[0-9a-f]{2})*)?)"
_SIZES = rf"# (streams|wrote) {_SIZE} {_SIZE}"


class Span:
    """One attempt's part of a file."""

    def __init__(
        self,
        path: str,
        start: int = 0,
        preceding: bytes = b"",
        size: int | None = None,
        stop: int | None = None,
    ) -> None:
        self.path, self.start = path, start
        self.preceding = preceding
        """What the file held just before `start`. If that has changed, the command has begun the file anew."""
        self.size = size
        """What the file held after the attempt. None while it runs, and if its script was killed."""
        self.stop = stop
        """Where other text may begin."""

    def __eq__(self, other: object) -> bool:
        """A reader goes on only once two looks at the record give equal spans."""
        return isinstance(other, Span) and vars(self) == vars(other)


def parse_spans(record: bytes | None, path: str, streams: Sequence[str]) -> list[Span]:
    """One for each attempt. `streams` says whether the file takes the "output", the "error" or both."""
    spans: list[Span] = []
    starts = 0
    for line in (record or b"").decode("ascii", "replace").split("\n")[:-1]:
        if sizes := re.fullmatch(_SIZES, line):
            _take_size(spans, path, sizes[1], sizes[2 if "output" in streams else 3])
        elif line.startswith("start "):  # release 0.1.0 noted no sizes
            spans, starts = spans or [Span(path)], starts + 1
            spans[-1].path = spans[-1].path.replace(MACHINE, line.split()[-1].partition(".")[0])
        elif line.startswith("# moved ") and line.split()[-1] in streams:
            for span in [span for span in spans if span.path == spans[-1].path]:
                span.path += f".attempt{starts}"
        elif line.startswith("# said ") and spans and "error" in streams:
            spans[-1].stop = None  # the scheduler's last lines are added once the script has gone
    return [span for span in spans if MACHINE not in span.path]


def _take_size(spans: list[Span], path: str, kind: str, word: str) -> None:
    digits, _, preceding = word.partition(":")
    size, last = 0 if word == "-" else int(digits), spans[-1] if spans else None
    if kind == "streams":
        if last and last.path == path:
            last.stop = size
        spans.append(Span(path, size, bytes.fromhex(preceding)))
    elif last:
        last.size, last.stop = size, None if word == "-" else size
        if size < last.start:
            last.start, last.preceding = 0, b""


def joined(spans: Sequence[Span]) -> Span:
    """Of commands that write to one file side by side."""
    first = min(spans, key=lambda span: span.start)
    sizes, stops = [span.size for span in spans], [span.stop for span in spans]
    return Span(first.path, first.start, first.preceding, _highest(sizes), _highest(stops))


def _highest(numbers: Sequence[int | None]) -> int | None:
    return None if None in numbers else max(number or 0 for number in numbers)
