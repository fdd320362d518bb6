"""`wait`, and its progress bar."""

import concurrent.futures
import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from drmaa2py import DrmCommunicationException, Job, JobState
from drmaa2py._cli import formatting, options, terminal
from drmaa2py._cli.exits import FAILURE, TIMED_OUT
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import say

_MOST_FAILURES = 10
_STYLES = {stage: style for stage, style in formatting.STAGES.items() if stage != "unknown"}


def wait_options(parser: Parser) -> None:
    options.add_ids(parser, or_all=True)
    options.add_timeout(parser, "give up after this long, such as 30s or 2h")
    parser.epilog = (
        f"The exit status is 0 if all are DONE, 1 if one is not, and {TIMED_OUT} after the timeout. "
        "The jobs go on after that, and after Ctrl-C."
    )


def wait(arguments: Arguments) -> int:
    options.check_ids(arguments)
    with JobLookup(arguments.contact, arguments.session) as lookup:
        named = (job for wanted in arguments.ids for job in lookup.jobs(wanted))
        jobs = lookup.all_jobs() if arguments.all else list(dict.fromkeys(named))
        if not jobs:
            say("there are no jobs to wait for")
        _await(jobs, arguments.timeout)
        infos = [job.last_info for job in jobs]
    failed = [
        (info, job.key) for job, info in zip(jobs, infos, strict=True) if _group(info.job_state) == "failed"
    ]
    for info, key in failed[:_MOST_FAILURES]:
        say(formatting.outcome(info, key))
    if len(failed) > _MOST_FAILURES:
        say(f"and {len(failed) - _MOST_FAILURES:,} more; 'drmaa2py report' groups them by cause")
    counts = Counter(_group(info.job_state) for info in infos)
    if counts["running"] or counts["queued"]:
        say(f"timed out with {_summary(counts)}")
        return TIMED_OUT
    return FAILURE if failed else 0


def _await(jobs: Sequence[Job], timeout: float | None) -> None:
    deadline = None if timeout is None else time.monotonic() + timeout
    pending = {job.as_future(): job for job in jobs}
    ended: Counter[str] = Counter()
    with _progress(len(jobs)) as draw:
        pause = 0.0 if draw else 3600.0
        while pending:
            left = pause if deadline is None else deadline - time.monotonic()
            for future in concurrent.futures.wait(pending, max(min(pause, left), 0)).done:
                ended[_group(future.result().job_state)] += 1
                del pending[future]
            if draw:
                began = time.monotonic()
                draw(ended + Counter(_group(job.last_info.job_state) for job in pending.values()))
                pause = max(0.2, 20 * (time.monotonic() - began))  # counting a huge array must not take a CPU
            if deadline is not None and time.monotonic() >= deadline:
                break
    for future, job in pending.items():
        with contextlib.suppress(DrmCommunicationException):
            job.get_state()  # a short timeout can pass before the first look at the scheduler
        future.cancel()


def _group(state: JobState | None) -> str:
    return formatting.stage(state or JobState.QUEUED)


def _summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[group]:,} {group}" for group in _STYLES)


@contextlib.contextmanager
def _progress(total: int) -> Iterator[Callable[[Counter[str]], object] | None]:
    """Gives a function that draws the counts, or None if nobody is watching."""
    if not total or not sys.stderr.isatty():
        yield None
    elif terminal.is_rich(sys.stderr):
        with _bar(total) as draw:
            yield draw
    else:
        longest = len(_summary(Counter(dict.fromkeys(_STYLES, total))))
        try:
            yield lambda counts: print(
                f"\r{_summary(counts):<{longest}}", end="", file=sys.stderr, flush=True
            )
        finally:
            print(file=sys.stderr)


@contextlib.contextmanager
def _bar(total: int) -> Iterator[Callable[[Counter[str]], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    parts = BarColumn(None, complete_style="cyan"), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*parts, console=Console(stderr=True), auto_refresh=False, expand=True) as progress:
        task = progress.add_task("", total=total)

        def draw(counts: Counter[str]) -> None:
            words = (
                f"[{style if counts[group] else 'dim'}]{counts[group]:>{len(str(total))}} {group}[/]"
                for group, style in _STYLES.items()
            )
            ended = counts["done"] + counts["failed"]
            progress.update(task, completed=ended, description="  ".join(words), refresh=True)

        yield draw
