"""`submit` and `estimate`."""

import argparse
import contextlib
import functools
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import drmaa2py as drmaa2
from drmaa2py import Job, JobInfo, JobSession, JobState, JobTemplate, Placement, tools
from drmaa2py._cli import command_lists, formatting, job_options, options, output, sheet_jobs, templates
from drmaa2py._cli.exits import FAILURE, UsageError
from drmaa2py._cli.lookup import JobLookup, temporary_session
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.terminal import one_line, say


def submit_options(parser: Parser) -> None:
    parser.add_argument(
        "--array",
        metavar="INDICES",
        help="such as 1-100 or 0,3,7-9%%2: a task for each index, which it finds in DRMAA2PY_INDEX, "
        f"or in place of '{drmaa2.PARAMETRIC_INDEX}'",
    )
    parser.add_argument(
        "--each",
        metavar="FILE",
        help="a job for each row of a CSV or TSV file, with its values in place of {column}",
    )
    parser.add_argument(
        "--commands", metavar="FILE", help="a job for each line, which bash runs; - reads standard input"
    )
    parser.add_argument(
        "--per-job",
        type=_at_least_one,
        metavar="N",
        help="pack so many rows or lines into each of the scheduler's jobs",
    )
    parser.add_argument("--at-once", type=_at_least_one, metavar="N", help="of those, run so many at a time")
    parser.add_argument(
        "--max-parallel", type=_at_least_one, metavar="N", help="the most tasks that run at once"
    )
    parser.add_argument("--session", metavar="NAME", help="by default one for each contact")
    parser.add_argument("--key", help="submit only once: the same key gives the same id")
    parser.add_argument(
        "--retry-failed", action="store_true", help="submit again if the key's job has failed"
    )
    add_dry_run(parser)
    job_options.add_job(parser)


def add_dry_run(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only print the submit command and the script")


def _at_least_one(text: str) -> int:
    if (number := job_options.whole_number(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return number


def submit(arguments: Arguments) -> None:
    is_listed = arguments.commands is not None
    fields = templates.fields(arguments, arguments.command) if is_listed else templates.job_fields(arguments)
    if arguments.array is not None:
        fields["indices"] = arguments.array
    _check_together(arguments, "indices" in fields)
    if arguments.max_parallel and "indices" in fields:
        fields["indices"] = f"{fields['indices'].partition('%')[0]}%{arguments.max_parallel}"
    if is_listed or arguments.each is not None:
        return _submit_each(arguments, fields)
    template = templates.checked(fields, arguments)
    if arguments.dry_run:
        return dry_run(templates.contact_of(arguments), template)
    with JobLookup(arguments.contact, arguments.session) as lookup:
        session = lookup.session_for_submitting(arguments.key)
        with with_prerequisites(session.contact, [template]) as (template,):
            job_id, _ = start(session, template, key=arguments.key, retry_failed=arguments.retry_failed)
        print(job_id, flush=True)
        _warn_of_retries(session, template, job_id)
    return None


def _check_together(arguments: Arguments, is_array: bool) -> None:
    lists = [f"--{name}" for name in ("each", "commands") if getattr(arguments, name) is not None]
    if len(lists) > 1:
        raise UsageError("give --each or --commands, not both")
    if lists and is_array:
        raise UsageError(
            f"{lists[0]} makes a job for each {_unit(arguments)}, so it takes no --array, and no script that has one"
        )
    if arguments.per_job and not lists:
        raise UsageError("--per-job needs --commands or --each")
    if (arguments.at_once or 0) > (arguments.per_job or 0):
        raise UsageError("--at-once needs a --per-job that is at least as large")
    if arguments.max_parallel and not (is_array or lists):
        raise UsageError("--max-parallel needs --array, --each or --commands")
    if arguments.max_parallel and "%" in (arguments.array or ""):
        raise UsageError("give --max-parallel or a '%' in --array, not both")
    if arguments.retry_failed and arguments.key is None and not lists:
        raise UsageError("--retry-failed needs --key, --each or --commands")


def _unit(arguments: Arguments) -> str:
    return "line" if arguments.each is None else "row"


def start(session: JobSession, template: JobTemplate, **once: Any) -> tuple[str, list[Job]]:
    """Submit a job or an array. Gives its id and its jobs."""
    if template.indices is None:
        job = session.run_job(template, **once)
        return job.job_id, [job]
    array = session.run_array(template.replace(indices=None), template.indices, **once)
    return array.job_array_id, array.jobs


def _submit_each(arguments: Arguments, fields: templates.Fields) -> None:
    contact = templates.contact_of(arguments)
    is_here = "://" not in tools.get_contact(contact).url
    by_folder = is_here or "stage_in_files" in fields
    of_sheet = [] if arguments.each is None else sheet_jobs.read(arguments, fields, by_folder=by_folder)
    rows: Sequence[sheet_jobs.RowJob | command_lists.LineJob]
    rows = of_sheet or command_lists.read(arguments, fields, by_folder=by_folder)
    if arguments.dry_run:
        sheet_jobs.check_requests(of_sheet, contact, arguments)
        for row in rows:
            print(f"# {row.place}: {one_line(row.key)}")
        if (arguments.per_job or 1) > 1:
            print(f"# Up to {arguments.per_job:,} would share each job. By itself, the first would be:")
        return dry_run(contact, rows[0].template)
    with JobLookup(arguments.contact, arguments.session) as lookup:
        session = lookup.session_for_submitting(rows[0].key)
        earlier = {row.key: job.job_id for row in rows if (job := session.find_job(row.key))}
        due = [row for row in of_sheet if arguments.retry_failed or row.key not in earlier]
        sheet_jobs.check_requests(due, session.contact, arguments)
        with with_prerequisites(session.contact, [row.template for row in rows]) as listed:
            jobs = session.run_jobs(
                listed,
                keys=[row.key for row in rows],
                max_parallel=arguments.max_parallel,
                per_job=arguments.per_job or 1,
                at_once=arguments.at_once or 1,
                retry_failed=arguments.retry_failed,
                wait_for_room=True,  # a sheet may be longer than the site's cap
            )
        print(*(job.job_id for job in jobs), sep="\n", flush=True)
        _say_what_was_kept(
            session,
            len(jobs),
            _unit(arguments),
            [job for job in jobs if earlier.get(job.key or "") == job.job_id],
        )
        _warn_of_retries(session, rows[0].template, f"--all --session {shlex.quote(session.session_name)}")
    return None


def _say_what_was_kept(session: JobSession, rows: int, unit: str, kept: list[Job]) -> None:
    if not kept:
        return
    with contextlib.suppress(drmaa2.DrmCommunicationException):
        session.get_jobs(JobInfo(job_state=JobState.FAILED))  # one poll for all
    states = [job.last_info.job_state for job in kept]
    done, failed = (
        states.count(JobState.DONE),
        sum(map(states.count, (JobState.FAILED, JobState.UNDETERMINED))),
    )
    counts = {
        "submitted": rows - len(kept),
        "done": done,
        "unfinished": len(kept) - done - failed,
        "failed": failed,
    }
    summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == "submitted")
    say(f"{formatting.counted(rows, unit)}: {summary}{'; --retry-failed submits those again' * bool(failed)}")


def _warn_of_retries(session: JobSession, template: JobTemplate, waited_for: str) -> None:
    if template.retry and template.retry.attempts > 1 and not session.supports("retry_unattended"):
        say(
            f"on {session.backend_name}, a further attempt may have to wait until a caller submits it; "
            f"'drmaa2py wait {waited_for}' does"
        )


@contextlib.contextmanager
def with_prerequisites(contact: str | None, listed: list[JobTemplate]) -> Iterator[list[JobTemplate]]:
    """With ids in place of keys and names. The library reads a job's true outcome only if its session is open."""
    with JobLookup(contact) as lookup:
        ids = functools.cache(lookup.ids)

        def resolved(template: JobTemplate) -> JobTemplate:
            given = {field: words for field in templates.PREREQUISITES if (words := getattr(template, field))}
            found = {field: [job for word in words for job in ids(word)] for field, words in given.items()}
            return template if found == given else JobTemplate.from_dict(template.to_dict() | found)

        yield [resolved(template) for template in listed]


def dry_run(contact: str | None, template: JobTemplate) -> None:
    with temporary_session(contact) as session, with_prerequisites(contact, [template]) as (template,):
        print(str(session.render(template)).rstrip("\n"))


def estimate_options(parser: Parser) -> None:
    parser.add_argument("--contact", action="append", help="a scheduler to ask; repeat it to compare several")
    options.add_timeout(parser, "how long a scheduler may take to answer; 30s by default", default=30)
    options.add_format(parser)
    job_options.add_job(parser)
    parser.usage = "%(prog)s [OPTION...] [[--] COMMAND [ARGUMENT...]]"
    parser.epilog = "Nothing is submitted. The exit status is 1 if no contact can take the job."


def estimate(arguments: Arguments) -> int:
    template = templates.template(arguments, arguments.command)
    template = template.replace(remote_command=template.remote_command or "true", indices=None)
    contacts = arguments.contact or [tools.get_contact(None).name]
    placements = drmaa2.rank_contacts(template, contacts, timeout=arguments.timeout)
    shown: list[Column[Placement]] = [
        Column("CONTACT", lambda each: each.contact),
        Column("START", _start, style=lambda each: "red" if each.problem else "green"),
    ]
    output.show(arguments.format, placements, shown, "no contact was asked")
    if arguments.format == "table":  # a column would cut the reasons short
        sys.stdout.flush()
        for each in placements:
            if each.problem:
                say(f"{each.contact}: {each.problem}")
    return FAILURE if all(each.problem for each in placements) else 0


def _start(placement: Placement) -> str:
    if placement.start_time is None:
        return "ruled out" if placement.problem else "the scheduler does not say"
    when = formatting.from_now(placement.start_time)
    return when if when == "now" else f"{when}, at {formatting.local_time(placement.start_time)}"
