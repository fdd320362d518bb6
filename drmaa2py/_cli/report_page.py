"""A report as one HTML page, which has no script and loads nothing."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.resources import files

from drmaa2py._cli import formatting, jobs, report_plots
from drmaa2py._cli.markup import Markup, element, joined
from drmaa2py._cli.overview import Cause, Group, Overview
from drmaa2py._cli.resources import MEMORY, RESOURCES, TIME
from drmaa2py.tools import JobRow

_MOST_GROUPS, _MOST_DETAILS, _MOST_JOBS = 40, 10, 500
_SHARED_LINES = "Where jobs must share lines, every failure is drawn, but only a sample of the other jobs."
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def page(overview: Overview) -> str:
    now = datetime.now().astimezone()
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    head = element(
        "head", _HEAD, element("title", f"Jobs, {formatting.local_time(now)}"), element("style", style)
    )
    tiles = (
        element("li", element("b", f"{overview.counts[stage]:,}"), f" {stage}", class_=stage)
        for stage in formatting.STAGES
        if overview.counts[stage]
    )
    body = element(
        "body",
        element("h1", overview.headline),
        element("p", f"As of {formatting.local_time(now)} {now.tzname()}", class_="faint"),
        element("ul", *tiles, class_="tiles"),
        *(_cause(cause, "failed") for cause in overview.failures),
        *(_cause(cause, "queued") for cause in overview.waiting),
        *(_sections(overview, now) if overview.rows else ()),
    )
    return f"<!DOCTYPE html>\n{element('html', head, body, lang='en')}\n"


def _cause(cause: Cause, stage: str) -> Markup:
    lines = (
        element("li", detail.who, " ", element("samp", detail.text))
        for detail in cause.details[:_MOST_DETAILS]
    )
    return element(
        "section",
        element("h3", cause.heading),
        element("ul", *lines),
        _rest(sum(len(detail.rows) for detail in cause.details[_MOST_DETAILS:]), "job"),
        *(element("code", command) for command in cause.commands),
        class_=f"cause {stage}",
    )


def _sections(overview: Overview, now: datetime) -> list[Markup | None]:
    groups = overview.groups[:_MOST_GROUPS]
    left_out = _rest(len(overview.groups) - len(groups), "group")
    rows = sorted(overview.rows, key=lambda row: formatting.stage(row.info.job_state) != "failed")
    measured = [group for group in groups if any(use.peak is not None for use in group.uses)]
    titles = ("Id", "Name", "Key", "Session", "State", "Time", "Memory", "Detail")
    return [
        element("h2", "Timeline"),
        _legend(
            queued="waiting",
            running="running",
            done="ran, done",
            failed="failed",
            earlier="an earlier attempt",
        ),
        _wide(report_plots.Timeline(overview.groups, now).load()),
        _wide(report_plots.Timeline(groups, now).jobs()),
        element("p", _SHARED_LINES, class_="faint") if len(rows) > report_plots.MOST_LABELLED else None,
        left_out,
        element("h2", "Use against request"),
        element(
            "p", "A bar counts the jobs that used that much. A dashed line is a request.", class_="faint"
        ),
        _table(("Jobs", *(resource.title for resource in RESOURCES), "Next time"), map(_uses, measured)),
        left_out,
        element(
            "details",
            element("summary", "Each job"),
            _table(titles, (_job(row, overview) for row in rows[:_MOST_JOBS])),
            _rest(len(rows) - _MOST_JOBS, "job"),
        ),
    ]


def _legend(**words: str) -> Markup:
    return element(
        "ul", *(element("li", word, class_=stage) for stage, word in words.items()), class_="legend"
    )


def _uses(group: Group) -> list[object]:
    counts = ", ".join(
        f"{group.counts[stage]:,} {stage}" for stage in formatting.STAGES if group.counts[stage]
    )
    about = [
        element("b", group.name),
        element("div", counts),
        element("div", f"id {group.ids}, in {group.session}", class_="faint"),
    ]
    plots = (
        joined([element("div", str(use) or "-"), report_plots.histogram(use, group.rows)])
        for use in group.uses
    )
    return [joined(about), *plots, joined(element("code", use.advice) for use in group.uses if use.advice)]


def _job(row: JobRow, overview: Overview) -> list[object]:
    info, stage = row.info, formatting.stage(row.info.job_state)
    state = element("span", info.job_state.name if info.job_state else stage, class_=f"state {stage}")
    used = (None if (amount := each.used(row)) is None else each.show(amount) for each in (TIME, MEMORY))
    detail = joined([jobs.detail(info), " ", element("samp", overview.error_lines.of(row))])
    return [info.job_id, info.job_name, row.job.key, row.job.session_name, state, *used, detail]


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    head = element("tr", *(element("th", title) for title in titles))
    return _wide(
        element("table", head, *(element("tr", *(element("td", cell) for cell in row)) for row in rows))
    )


def _wide(content: Markup) -> Markup:
    return element("div", content, class_="wide")


def _rest(count: int, noun: str) -> Markup | None:
    text = f"Left out: {formatting.counted(count, noun)}. 'drmaa2py report --format csv' lists every job."
    return element("p", text, class_="faint") if count > 0 else None
