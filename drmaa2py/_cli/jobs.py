"""`jobs` and `info`."""

import argparse
import shlex
import sys
from datetime import datetime, timedelta

from drmaa2py import Job, JobInfo, JobState
from drmaa2py._cli import formatting, options, output
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.output import Column
from drmaa2py._cli.parser import Arguments, Parser
from drmaa2py.backend import suggest


def jobs_options(parser: Parser) -> None:
    whose = parser.add_mutually_exclusive_group()
    whose.add_argument("--user", metavar="NAME", help="this user's jobs in place of yours")
    whose.add_argument("--all-users", action="store_true", help="everybody's jobs")
    whose.add_argument("--session", metavar="NAME", help="this session's jobs, ended ones too")
    parser.add_argument("--ended", action="store_true", help="add the jobs that have ended")
    parser.add_argument("--state", type=_state, help="only those in this state, such as running or failed")
    parser.add_argument("--queue", metavar="NAME", help="only those in this queue")
    options.add_format(parser)


def _state(text: str) -> JobState:
    if (name := text.upper().replace("-", "_")) not in JobState.__members__:
        raise argparse.ArgumentTypeError(f"{text!r} is no state{suggest(name, JobState.__members__)}")
    return JobState[name]


def jobs(arguments: Arguments) -> None:
    with_ended = arguments.ended or arguments.session or (arguments.state and arguments.state.is_final)
    with JobLookup(arguments.contact, arguments.session) as lookup:
        wanted = JobInfo(job_state=arguments.state, queue_name=arguments.queue)
        if not (arguments.session or arguments.all_users):
            wanted = wanted.replace(job_owner=arguments.user or lookup.monitor.user_name)
        # A session remembers the jobs that the scheduler has forgotten, but only their ends are worth its cost.
        session = lookup.session() if with_ended else None
        infos = [job.get_info() for job in session.get_jobs(wanted)] if session else []
        if not arguments.session:
            listed = lookup.monitor.get_all_jobs(wanted)
            infos += [job.last_info for job in listed if job.session_name is None]
        where = f"in {arguments.session}" if arguments.session else f"on {lookup.contact.name}"
    if not with_ended:
        infos = [info for info in infos if not (info.job_state and info.job_state.is_final)]
    infos.sort(key=_order)
    if_none = f"no jobs {where}" if with_ended else f"no unfinished jobs {where}; --ended adds the others"
    output.show(arguments.format, infos, _columns(with_owner=arguments.all_users), if_none)


def _order(info: JobInfo) -> tuple[int, int, str]:
    """By the number that an id begins with, so that 9 comes before 10, and then by index."""
    job_id = info.job_id or ""
    digits = len(job_id) - len(job_id.lstrip("0123456789"))
    return int(job_id[:digits] or 0), info.array_index or 0, job_id


def _columns(with_owner: bool = False) -> list[Column[JobInfo]]:
    owner: Column[JobInfo] = Column("USER", lambda info: info.job_owner, least=8)
    return [
        Column("ID", lambda info: info.job_id),
        Column("NAME", lambda info: info.job_name, least=10),
        *([owner] if with_owner else []),
        Column("STATE", _state_name, style=lambda info: formatting.STATE_STYLES.get(info.job_state, "")),
        Column("QUEUE", lambda info: info.queue_name, least=7),
        Column("SLOTS", lambda info: info.slots, right=True),
        Column("TIME", lambda info: formatting.duration(_elapsed(info)), right=True),
        Column("DETAIL", _detail, least=10),
    ]


def _state_name(info: JobInfo) -> str | None:
    return info.job_state.name if info.job_state else None


def _elapsed(info: JobInfo) -> timedelta | None:
    if info.dispatch_time is None:
        return None
    if info.wallclock_time is None and info.job_state is JobState.RUNNING:
        return max(datetime.now(info.dispatch_time.tzinfo) - info.dispatch_time, timedelta(0))
    return info.wallclock_time


def _detail(info: JobInfo) -> str | None:
    """Why it waits, where it runs, or why it failed."""
    if info.job_state in (JobState.FAILED, JobState.UNDETERMINED):
        return formatting.end_reason(info)
    return formatting.machines(info.allocated_machines) or formatting.wait_reason(info)


def info_options(parser: Parser) -> None:
    options.add_ids(parser)
    options.add_format(parser)
    parser.epilog = "An array's id gives a row for each task, and a task's id gives that one in full."


def info(arguments: Arguments) -> None:
    with JobLookup(arguments.contact, arguments.session) as lookup:
        groups = [lookup.jobs(wanted) for wanted in arguments.ids]
        if arguments.format != "table":
            infos = [job.get_info().to_dict() for group in groups for job in group]
            sys.stdout.write(output.serialized(arguments.format, infos))
        else:
            sys.stdout.write("\n".join(map(_described, groups)))


def _described(group: list[Job]) -> str:
    if len(group) != 1:
        return output.table([job.get_info() for job in group], _columns())
    [job] = group
    info, template = job.get_info(), job.job_template
    state, own_word = _state_name(info), info.job_sub_state
    failed = info.job_state in (JobState.FAILED, JobState.UNDETERMINED)
    return output.labelled(
        [
            ("Id", info.job_id),
            ("Name", info.job_name),
            ("Index", info.array_index),
            ("State", state if own_word in (None, state) else f"{state} ({own_word})"),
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
            ("Time", formatting.duration(_elapsed(info))),
            ("CPU time", formatting.duration(info.cpu_time)),
            ("Peak memory", formatting.size(info.max_memory)),
            ("Output", info.output_path),
            ("Error", info.error_path),
        ]
    )
