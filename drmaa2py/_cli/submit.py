"""`submit`."""

import argparse

import drmaa2py as drmaa2
from drmaa2py._cli import job_options, options, templates
from drmaa2py._cli.exits import UsageError
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py._cli.starting import dry_run, start, warn_of_retries, with_prerequisites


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
    options.add_dry_run(parser)
    job_options.add_job(parser)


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
        from drmaa2py._cli.submit_each import submit_each

        return submit_each(arguments, fields)
    template = templates.checked(fields, arguments)
    if arguments.dry_run:
        return dry_run(templates.contact_of(arguments), template)
    with JobLookup(arguments.contact, arguments.session) as lookup:
        session = lookup.session_for_submitting(arguments.key)
        with with_prerequisites(session.contact, [template]) as (template,):
            job_id, _ = start(session, template, key=arguments.key, retry_failed=arguments.retry_failed)
        print(job_id, flush=True)
        warn_of_retries(session, template, job_id)
    return None


def _check_together(arguments: Arguments, is_array: bool) -> None:
    lists = [f"--{name}" for name in ("each", "commands") if getattr(arguments, name) is not None]
    if len(lists) > 1:
        raise UsageError("give --each or --commands, not both")
    if lists and is_array:
        unit = "line" if arguments.each is None else "row"
        raise UsageError(
            f"{lists[0]} makes a job for each {unit}, so it takes no --array, and no script that has one"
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
