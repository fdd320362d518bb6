"""The drawings of a report's page. Their size is bounded, however many jobs there are."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from drmaa2py._cli import formatting
from drmaa2py._cli.markup import Markup, element
from drmaa2py._cli.overview import Group, label
from drmaa2py._cli.resources import Use
from drmaa2py.tools import JobRow

MOST_LABELLED = 60
"""Up to this many jobs, each has a line of the timeline with its name. With more, only each group has a name."""
_WIDTH, _LEFT, _RIGHT, _TOP = 1100, 200, 30, 24
_LINE, _LOAD_HEIGHT, _THIN_HEIGHT = 17, 130, 420
_STEPS = [1, 2, 5, 10, 30, *(60 * minutes for minutes in (1, 2, 5, 10, 30, 60, 120, 180, 360, 720, 1440))]
_BINS, _BIN_WIDTH, _PLOT_HEIGHT = 40, 6, 40
_PAINTING_ORDER = ("queued", "unknown", "done", "running", "earlier", "failed")


class _Span(NamedTuple):
    """In Unix time."""

    begin: float
    end: float
    stage: str


class Timeline:
    def __init__(self, groups: Sequence[Group], now: datetime) -> None:
        self._lines = [(group, _lines(group, now)) for group in groups]
        self._spans = [span for _, lines in self._lines for _, spans in lines for span in spans]
        self._begin = min((span.begin for span in self._spans), default=0)
        self._end = max([self._begin + 1, *(span.end for span in self._spans)])
        self._count = sum(len(group.rows) for group in groups)

    def _x(self, instant: float) -> int:
        return _LEFT + round((instant - self._begin) / (self._end - self._begin) * (_WIDTH - _LEFT - _RIGHT))

    def load(self) -> Markup:
        """How many jobs waited and how many ran, each on a scale of its own."""
        parts = []
        for at, (stage, word) in enumerate((("queued", "waiting"), ("running", "running"))):
            spans = [span for span in self._spans if (span.stage == "queued") == (stage == "queued")]
            levels, floor = self._levels(spans), _TOP + (at + 1) * _LOAD_HEIGHT // 2
            most = max(levels.values(), default=0)
            bars = (f"M{x} {floor}h1v-{level / most * 54:.1f}h-1z" for x, level in levels.items() if level)
            parts += [
                element("path", d="".join(bars), class_=stage),
                _label(f"{word}, at most {most:,}", floor - 20),
            ]
        return self._drawing("The number of jobs that waited and that ran", _TOP + _LOAD_HEIGHT, parts)

    def _levels(self, spans: Sequence[_Span]) -> dict[int, int]:
        """The most that overlap within each column."""
        changes = sorted([*((span.begin, 1) for span in spans), *((span.end, -1) for span in spans)])
        levels, level, column = dict[int, int](), 0, _LEFT
        for instant, change in changes:
            for passed in range(column, (column := self._x(instant)) + 1):
                levels[passed] = max(levels.get(passed, 0), level)
            level += change
        return levels

    def jobs(self) -> Markup:
        parts, top = list[Markup](), float(_TOP)
        for group, lines in self._lines:
            if self._count <= MOST_LABELLED:
                parts += [
                    self._labelled(row, spans, top + at * _LINE) for at, (row, spans) in enumerate(lines)
                ]
                top += len(lines) * _LINE + 6
            else:
                height = max(
                    _THIN_HEIGHT * math.sqrt(len(lines) / self._count) / math.sqrt(len(self._lines)), _LINE
                )
                parts += self._thin([spans for _, spans in lines], top, height)
                parts.append(_label(f"{group.name} ({len(lines):,})", top + height / 2))
                top += height + 8
        return self._drawing("When each job waited and ran", top, parts)

    def _labelled(self, row: JobRow, spans: Sequence[_Span], top: float) -> Markup:
        bars = (element("path", d=self._bar(span, top + 2, _LINE - 4), class_=span.stage) for span in spans)
        return element("g", element("title", label(row)), *bars, _label(label(row), top + _LINE / 2))

    def _thin(self, lines: Sequence[Sequence[_Span]], top: float, height: float) -> Iterator[Markup]:
        """Jobs share lines. Every failure is drawn, over the others, and of the rest as many as there are lines."""
        step, bars = height / len(lines), {stage: dict[str, None]() for stage in _PAINTING_ORDER}
        for at, spans in enumerate(lines):
            has_line = at == 0 or int(at * step) != int((at - 1) * step)
            for span in spans:
                if has_line or span.stage == "failed":
                    thickness = max(int((at + 1) * step) - int(at * step), 1)
                    bars[span.stage][self._bar(span, round(top) + int(at * step), thickness)] = None
        return (element("path", d="".join(paths), class_=stage) for stage, paths in bars.items() if paths)

    def _bar(self, span: _Span, top: float, height: float) -> str:
        left = self._x(span.begin)
        width = max(self._x(span.end) - left, 0 if span.stage == "queued" else 3)
        return f"M{left} {top:g}h{width}v{height:g}h-{width}z"

    def _drawing(self, title: str, height: float, parts: Sequence[Markup]) -> Markup:
        axis = []
        for instant, text in _ticks(self._begin, self._end):
            axis.append(element("path", d=f"M{self._x(instant)} {_TOP - 4}V{height:.0f}", class_="grid"))
            axis.append(element("text", text, x=self._x(instant), y=12, text_anchor="middle", class_="faint"))
        box = f"0 0 {_WIDTH} {height + 2:.0f}"
        return element("svg", *axis, *parts, viewBox=box, role="img", aria_label=title, class_="timeline")


def _lines(group: Group, now: datetime) -> list[tuple[JobRow, list[_Span]]]:
    """A job's earlier attempts are on its line. In the order in which they began to run, if they are many."""
    earlier = {row.job: list[JobRow]() for row in group.rows}
    for row in group.earlier:
        earlier.get(row.job, []).append(row)
    lines = [(row, _spans(row, earlier[row.job], now)) for row in group.rows]
    if len(lines) > MOST_LABELLED:
        lines.sort(key=lambda line: line[1][0].end)
    return lines


def _spans(row: JobRow, earlier: Sequence[JobRow], now: datetime) -> list[_Span]:
    info, stage = row.info, formatting.stage(row.info.job_state)
    submitted = info.submission_time or now
    is_over = bool(info.job_state and info.job_state.is_final)
    end = info.finish_time or ((info.dispatch_time or submitted) if is_over else now)
    spans = [_span(submitted, end, "queued")]
    for each in earlier:
        if began := each.info.dispatch_time:  # one that was killed outright has noted no end
            spans.append(_span(began, each.info.finish_time or began, "earlier"))
    if info.dispatch_time and stage != "queued":
        began = end - (formatting.elapsed(info) or timedelta(0)) if earlier else info.dispatch_time
        spans.append(_span(began, end, stage))
    elif stage == "failed":  # it never ran
        spans.append(_span(end, end, stage))
    # It waited whenever it did not run.
    begins = [spans[0].begin, *(span.end for span in spans[1:])]
    ends = [*(span.begin for span in spans[1:]), spans[0].end]
    return [_Span(a, max(a, b), "queued") for a, b in zip(begins, ends, strict=True)] + spans[1:]


def _span(begin: datetime, end: datetime, stage: str) -> _Span:
    return _Span(begin.timestamp(), max(begin, end).timestamp(), stage)


def _ticks(begin: float, end: float) -> Iterator[tuple[float, str]]:
    """At round local times."""
    least = (end - begin) / 9
    step = next((each for each in _STEPS if each >= least), math.ceil(least / 86400) * 86400)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 3600 else "%a %H:%M" if step < 86400 else "%b %d"
    midnight = datetime.fromtimestamp(begin).replace(hour=0, minute=0, second=0, microsecond=0)
    for count in itertools.count(int((begin - midnight.timestamp()) // step)):
        if (tick := midnight + timedelta(seconds=count * step)).timestamp() > end:
            return
        if tick.timestamp() >= begin:
            yield tick.timestamp(), tick.strftime(form)


def _label(text: str, middle: float) -> Markup:
    shown = text if len(text) <= 26 else f"{text[:25]}…"
    return element("text", shown, x=_LEFT - 8, y=middle + 4, text_anchor="end")


def histogram(use: Use, rows: Sequence[JobRow]) -> Markup | None:
    """How many jobs used how much, with a line at each amount that was asked for."""
    resource, width = use.resource, _BINS * _BIN_WIDTH
    used = [(row, amount) for row in rows if (amount := resource.used(row)) is not None]
    requests = {amount for row, _ in used if (amount := resource.asked(row))}
    if not used or not (top := max([use.peak or 0, *requests])):
        return None
    counts = Counter(
        (min(int(amount / top * _BINS), _BINS - 1), formatting.stage(row.info.job_state))
        for row, amount in used
    )
    totals = Counter[int]()
    for (at, _), count in counts.items():
        totals[at] += count
    tallest, stacked, parts = max(totals.values()), dict[int, float](), []
    for (at, stage), count in sorted(counts.items(), key=lambda item: _PAINTING_ORDER.index(item[0][1])):
        height = max(count / tallest * (_PLOT_HEIGHT - 8), 3.0)
        stacked[at] = stacked.get(at, _PLOT_HEIGHT) - height
        tip = element("title", f"{count:,} {stage}, at about {resource.show((at + 0.5) / _BINS * top)}")
        place = {"x": at * _BIN_WIDTH, "y": stacked[at], "width": _BIN_WIDTH - 1, "height": height}
        parts.append(element("rect", tip, **place, class_=stage))
    limits = {round(amount / top * width) for amount in requests}
    parts.append(element("path", d="".join(f"M{x} 0V{_PLOT_HEIGHT}" for x in sorted(limits)), class_="asked"))
    parts.append(element("path", d=f"M0 {_PLOT_HEIGHT}H{width}", class_="grid"))
    for x, anchor, text in ((0, "start", "0"), (width, "end", resource.show(top))):
        parts.append(element("text", text, x=x, y=_PLOT_HEIGHT + 13, text_anchor=anchor, class_="faint"))
    box = f"-1 0 {width + 3} {_PLOT_HEIGHT + 16}"
    return element(
        "svg", *parts, viewBox=box, role="img", aria_label=f"{resource.title}: {use}", class_="histogram"
    )
