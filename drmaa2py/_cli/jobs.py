"""`jobs` and `info`."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from drmaa2py import JobInfo, JobState, tools
from drmaa2py._cli import formatting, options, output
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py.backend import suggest
from drmaa2py.tools import JobRow


def jobs_options(parser: Parser) -> None:
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--user", metavar="NAME", help="this user's jobs in place of yours")
    whose.add_argument("--all-users", action="store_true", help="everybody's jobs")
    whose.add_argument("--session", metavar="NAME", help="this session's jobs, ended ones too")
    parser.add_argument("--ended", action="store_true", help="add the jobs that have ended")
    parser.add_argument(
        "--state", type=_state, action="append", help="only those in this state, such as running or failed"
    )
    parser.add_argument("--queue", metavar="NAME", action="append", help="only those in this queue")
    options.add_format(parser)
    parser.epilog = "--state and --queue can be repeated."


def _state(text: str) -> JobState:
    if (name := text.upper().replace("-", "_")) not in JobState.__members__:
        raise argparse.ArgumentTypeError(f"{text!r} is no state{suggest(name, JobState.__members__)}")
    return JobState[name]


def jobs(arguments: Arguments) -> None:
    states = arguments.state or ()
    with_ended = bool(arguments.ended or arguments.session or any(state.is_final for state in states))
    with JobLookup(arguments.contact, arguments.session) as lookup:
        if arguments.session:
            rows, where = tools.current_rows(lookup.stored_jobs(ended=True)), f"in {arguments.session}"
        else:
            rows, where = _on_cluster(lookup, arguments, with_ended), f"on {lookup.contact.name}"
    rows = [row for row in rows if not states or row.info.job_state in states]
    rows = [row for row in rows if not arguments.queue or row.info.queue_name in arguments.queue]
    if not with_ended:
        rows = [row for row in rows if not (row.info.job_state and row.info.job_state.is_final)]
    rows.sort(key=lambda row: formatting.natural_order(row.info.job_id))
    if_none = f"no jobs {where}" if with_ended else f"no unfinished jobs {where}; --ended adds the others"
    output.show(arguments.format, rows, _columns(rows, with_owner=arguments.all_users), if_none, fields)


def _on_cluster(lookup: JobLookup, arguments: Arguments, with_ended: bool) -> list[JobRow]:
    """Sessions know their jobs' true names, and have those that the scheduler has forgotten or awaits again."""
    me = lookup.monitor.user_name
    stored = lookup.stored_jobs(ended=with_ended) if arguments.user in (None, me) else []
    narrowed = JobInfo(
        job_owner=None if arguments.all_users else arguments.user or me,
        job_state=_only(arguments.state),
        queue_name=_only(arguments.queue),
    )
    listed = lookup.monitor.get_all_jobs(narrowed)
    if with_ended:
        listed = [job for job in listed if job.session_name is None]
    seen = set(listed)
    rows = tools.current_rows(job for job in stored if job not in seen)
    shared = {row.shared_id for row in rows}
    return [JobRow(job, job.last_info) for job in listed if job.job_id not in shared] + rows


def _only(values: Sequence[Any] | None) -> Any:
    return values[0] if values and len(values) == 1 else None


def fields(row: JobRow) -> dict[str, Any]:
    return row.info.to_dict() | {"key": row.job.key, "session_name": row.job.session_name}


def _columns(rows: Sequence[JobRow], with_owner: bool = False) -> list[Column[JobRow]]:
    columns: list[Column[JobRow]] = [
        Column("ID", lambda row: row.info.job_id),
        Column("NAME", lambda row: row.info.job_name, least=10),
        Column("KEY", lambda row: row.job.key, least=12),
        Column("SESSION", lambda row: row.job.session_name, least=8),
        Column("USER", lambda row: row.info.job_owner, least=8),
        Column("STATE", _state_name, style=lambda row: formatting.STATE_STYLES.get(row.info.job_state, "")),
        Column("QUEUE", lambda row: row.info.queue_name, least=7),
        Column("SLOTS", lambda row: row.info.slots, right=True),
        Column("TIME", lambda row: formatting.duration(formatting.elapsed(row.info)), right=True),
        Column("DETAIL", _detail, least=10),
    ]
    shown = {
        "KEY": any(row.job.key is not None for row in rows),
        "SESSION": len({row.job.session_name for row in rows} - {None}) > 1,
        "USER": with_owner,
    }
    return [column for column in columns if shown.get(column.title, True)]


def _state_name(row: JobRow) -> str | None:
    return row.info.job_state.name if row.info.job_state else None


def _detail(row: JobRow) -> str | None:
    if row.info.job_state and row.info.job_state.is_final and row.job.is_replaced:
        return "; ".join(filter(None, ("replaced", detail(row.info))))
    return detail(row.info)


def detail(info: JobInfo) -> str | None:
    """Why it waits, where it runs, or why it failed."""
    if (stage := formatting.stage(info.job_state)) == "failed":
        text: str | None = formatting.end_reason(info)
    elif stage == "queued":
        return formatting.wait_reason(info)
    else:
        text = formatting.machines(info.allocated_machines) or formatting.wait_reason(info)
    return ", ".join(filter(None, (f"attempt {info.attempt}" if (info.attempt or 1) > 1 else None, text)))


def info_options(parser: Parser) -> None:
    options.add_ids(parser)
    options.add_format(parser)
    parser.epilog = "An array's id gives a row for each task, and a task's id gives that one in full."


def info(arguments: Arguments) -> None:
    with JobLookup(arguments.contact, arguments.session) as lookup:
        groups = [[JobRow(job, job.get_info()) for job in lookup.jobs(wanted)] for wanted in arguments.ids]
        if arguments.format != "table":
            sys.stdout.write(
                output.serialized(arguments.format, [fields(row) for rows in groups for row in rows])
            )
        else:
            sys.stdout.write("\n".join(map(_described, groups)))


def _described(rows: list[JobRow]) -> str:
    if len(rows) != 1:
        return output.table(rows, _columns(rows))
    job, info, template = rows[0].job, rows[0].info, rows[0].job.job_template
    state, own_word = _state_name(rows[0]), info.job_sub_state
    failed = info.job_state in (JobState.FAILED, JobState.UNDETERMINED)
    return output.labelled(
        [
            ("Id", info.job_id),
            ("Scheduler's id", None if info.native_id == info.job_id else info.native_id),
            ("Name", info.job_name),
            ("Key", job.key),
            ("Index", info.array_index),
            ("State", state if own_word in (None, state) else f"{state} (the scheduler says {own_word})"),
            ("Attempt", info.attempt),
            ("Reason", formatting.end_reason(info) if failed else info.annotation),
            ("Exit status", info.exit_status),
            ("Signal", info.terminating_signal),
            (
                "Command",
                template.remote_command and shlex.join([template.remote_command, *(template.args or ())]),
            ),
            ("Owner", info.job_owner),
            ("Session", job.session_name),
            ("Queue", info.queue_name),
            ("Machines", formatting.machines(info.allocated_machines)),
            ("Slots", info.slots),
            ("Submitted", formatting.local_time(info.submission_time)),
            ("Expected start", formatting.local_time(info.expected_start_time)),
            ("Started", formatting.local_time(info.dispatch_time)),
            ("Ended", formatting.local_time(info.finish_time)),
            ("Time", formatting.duration(formatting.elapsed(info))),
            ("Time limit", formatting.duration(info.granted_time)),
            ("CPU time", formatting.duration(info.cpu_time)),
            ("Peak memory", formatting.size(info.max_memory)),
            ("Memory limit", formatting.size(info.granted_memory)),
            ("Output", info.output_path),
            ("Error", info.error_path),
        ]
    )
