"""`submit --each` and `submit --commands`: a keyed job for each row or line."""

import contextlib
import shlex
from collections.abc import Sequence

import drmaa2py as drmaa2
from drmaa2py import Job, JobInfo, JobSession, JobState, tools
from drmaa2py._cli import command_lists, formatting, sheet_jobs, templates
from drmaa2py._cli.lookup import JobLookup
from drmaa2py._cli.parser import Arguments
from drmaa2py._cli.starting import dry_run, warn_of_retries, with_prerequisites
from drmaa2py._cli.terminal import one_line, say


def submit_each(arguments: Arguments, fields: templates.Fields) -> None:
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
            "line" if arguments.each is None else "row",
            [job for job in jobs if earlier.get(job.key or "") == job.job_id],
        )
        warn_of_retries(session, rows[0].template, f"--all --session {shlex.quote(session.session_name)}")
    return None


def _say_what_was_kept(session: JobSession, rows: int, unit: str, kept: list[Job]) -> None:
    if not kept:
        return
    with contextlib.suppress(drmaa2.DrmCommunicationException):
        session.get_jobs(JobInfo(job_state=JobState.FAILED))  # one poll for all
    stages = [formatting.stage(job.last_info.job_state) for job in kept]
    done, failed = stages.count("done"), stages.count("failed")
    counts = {
        "submitted": rows - len(kept),
        "done": done,
        "unfinished": len(kept) - done - failed,
        "failed": failed,
    }
    summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count or what == "submitted")
    say(f"{formatting.counted(rows, unit)}: {summary}{'; --retry-failed submits those again' * bool(failed)}")
