"""A job's events and how it ended, from the long form that `bhist -l` shares with `bjobs -UF` and `bjobs -l`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

import drmaa2py.backend as b
from drmaa2py_backends.lsf.client import (
    IDS,
    SINGLE,
    STAMP,
    LsfClient,
    is_outage,
    parse_duration,
    parse_future,
    parse_minutes,
    parse_past,
    read_limit,
    utc_now,
)

# UNKWN and ZOMBI say only that the host is out of reach.
STATES = {
    **dict.fromkeys(("PEND", "WAIT", "PROV"), b.JobState.QUEUED),
    "PSUSP": b.JobState.QUEUED_HELD,
    "RUN": b.JobState.RUNNING,
    **dict.fromkeys(("USUSP", "SSUSP"), b.JobState.SUSPENDED),
    "DONE": b.JobState.DONE,
    "EXIT": b.JobState.FAILED,
}
ENDED = (b.JobState.DONE, b.JobState.FAILED)

REASONS = {
    **dict.fromkeys(("OWNER", "ADMIN", "FORCE_OWNER", "FORCE_ADMIN"), b.TerminationReason.CANCELLED),
    **dict.fromkeys(("BUCKET_KILL", "PROCESSLIMIT", "THREADLIMIT", "KUBE"), b.TerminationReason.CANCELLED),
    **dict.fromkeys(("RUNLIMIT", "CPULIMIT", "WINDOW"), b.TerminationReason.TIME_LIMIT),
    **dict.fromkeys(("MEMLIMIT", "SWAP", "SWAPLIMIT"), b.TerminationReason.MEMORY_LIMIT),
    **dict.fromkeys(("PREEMPT", "LOAD", "RC", "RC_RECLAIM"), b.TerminationReason.PREEMPTED),
    **dict.fromkeys(("ZOMBIE", "REMOVE_HUNG_JOB", "RMS"), b.TerminationReason.NODE_FAILURE),
    **dict.fromkeys(
        ("CWD_NOTEXIST", "PRE_EXEC_FAIL", "DATA", "CSM_ALLOC"), b.TerminationReason.START_FAILURE
    ),
    "DEADLINE": b.TerminationReason.DEADLINE,
    "ORPHAN_SYSTEM": b.TerminationReason.DEPENDENCY,
}
_KEYWORD = r"\bTERM_([A-Z_]+)"
_FAILED_START = (
    r"pre-?exec|Unable to (?:access job file|set job's|determine|open job's)|initialization failed"
)
_BETWEEN_STARTS = f"(?i){_FAILED_START}|is postponed"
# These last until someone repairs the job or the site. After a failed start LSF tries again without end.
_BLOCKING = f"(?i){_FAILED_START}|never satisfied|no longer satisfies|no permission to run"
LOST_STATUS = 255
"""What LSF gives a job that it failed to start, or whose end it missed because sbatchd was restarted."""
# An EXIT that has lasted this long is not part of a requeue after all.
_LONGEST_REQUEUE = timedelta(minutes=10)

_WRAP = "\n" + " " * 21
_START = r"(?m)^(?=Job <\d+(?:\[\d+\])?>,)"
# A blank may be lost where a line is wrapped.
_HEADING = r"Job <(\d+)(?:\[(\d+)\])?>,(?: Job Name <(.*?)>,)? ?User ?<([^>,]*)>,(.*)"
_EVENT = rf"(?m)^\w\w\w (?P<stamp>{STAMP}): (?:\[\d+\] )?(?P<words>.*)"
_MACHINES = r"(?:<[^<>]*> ?)+"
_WHY = r"(?m)^ ?(?:PENDING|SUSPENDING) REASONS:\n((?: *\S.*\n)+)"
_SUMMARY = r"PEND +PSUSP +RUN .*\n *\d+ +\d+ +(\d+)"
# What volclava's bhist says, in place of IBM's keywords.
_KEYWORDS_FOR = {
    "signal <kill>": "TERM_OWNER: killed by its owner or an administrator",
    "signal <requeue": "TERM_REQUEUE: the job is being requeued",
    "job is being requeued": "TERM_REQUEUE: the job is being requeued",
    "exited; job will be requeued": "TERM_RERUN: the job will be run again",
    "exited; job has been forced": "TERM_FORCE_OWNER: removed by its owner or an administrator",
    "execution host unavailable": "TERM_ZOMBIE: the execution host is unavailable",
}
_NOT_FOUND = r"Job <(\d+)[^>]*> is not found"
_NO_JOBS = r"No (?:\w+ )?job found|No such queue|Unknown user"


class LsfReport(b.Report):
    is_starting: bool = False
    """LSF has dispatched the job, or is about to again after a failure, and its script has not begun."""


def history(client: LsfClient, targets: Sequence[b.Target]) -> list[b.Report]:
    reports = bhist(client, targets)
    # By default bhist reads only the newest event file. All of them can take minutes.
    found = {report.job_id for report in reports}
    reports += bhist(client, [t for t in targets if t.handle.job_id not in found], "-n", "0")
    return informative(reports, [target.handle for target in targets])


def bhist(client: LsfClient, targets: Sequence[b.Target], *options: str) -> list[b.Report]:
    """It leaves out unknown ids without a word."""
    results = [client.ask(["bhist", *options, "-l", *batch]) for batch in b.batches(IDS.spell(targets))]
    return [report for result in results for report in read_long(result, (), utc_now())]


def read_long(result: b.Result, ids: Sequence[str], now: datetime) -> list[b.Report]:
    """An answer about these ids, or about a filter if there are none."""
    return checked(result, parse_long(result.stdout, now), ids, whole=_is_whole(result.stdout))


def checked(
    result: b.Result, reports: list[b.Report], ids: Sequence[str], *, whole: bool, empty: bool = False
) -> list[b.Report]:
    """The exit status says little, so each id must be reported or be said not to exist."""
    if ids:
        unknown = re.findall(_NOT_FOUND, f"{result.stderr}\n{result.stdout}")
        answered = set(ids) <= {*unknown, *(report.job_id for report in reports)}
    else:
        answered = result.status == 0 if reports else empty or says_none(result)
    if not whole or not answered or result.status < 0 or (result.status and is_outage(result.stderr)):
        raise result.error((), b.DrmCommunicationException)
    return reports


def says_none(result: b.Result) -> bool:
    said = f"{result.stderr}\n{result.stdout}"
    return bool(re.search(_NO_JOBS, said) or re.search(_NOT_FOUND, said))


def informative(reports: Iterable[b.Report], handles: Iterable[b.Handle]) -> list[b.Report]:
    """Without the ends that say nothing. Such a job counts as absent, so its exit record decides."""
    job_ids = {handle.job_id for handle in handles if handle.tag}
    return [report for report in reports if not (report.job_id in job_ids and _is_empty_exit(report))]


# The long form: a heading for each job, and then its events


def _blocks(output: str) -> list[str]:
    return re.split(_START, output.replace(_WRAP, ""))[1:]


def parse_long(output: str, now: datetime) -> list[b.Report]:
    """One report for each job or task, on its last attempt."""
    return b.parse_rows(_blocks(output), lambda block: _parse_job(block, now))


def _is_whole(output: str) -> bool:
    """Whether the last job has the table that follows its events, and no rule announces another."""
    _, found, last = f"\n{output}".rpartition("\nJob <")
    if not found or " is not found" in last.partition("\n")[0]:
        return True
    closed = last.endswith("\n") and not re.search(r"\n-+\n*$", last)
    return closed and ("loadStop" in last or "PSUSP    RUN" in last)


def jobs_in_reservation(output: str, reservation_id: str) -> Iterator[str]:
    """The ids of the jobs and arrays that were submitted to a reservation."""
    for block in _blocks(output):
        heading, _, rest = block.partition("\n")
        if (match := re.match(_HEADING, heading)) and f"Reservation <{reservation_id}>" in rest:
            yield match[1]


def requests(output: str) -> dict[str, str]:
    """Each job's resource requirement, by its id."""
    blocks = ((re.match(_HEADING, block), block.partition("\n")[2]) for block in _blocks(output))
    asked = re.compile(r"Requested ?Resources ?<(.*?)>[,;]")
    return {job[1]: found[1] if (found := asked.search(body)) else "" for job, body in blocks if job}


def count_machines(entries: Iterable[str]) -> list[b.SlotInfo] | None:
    """From one entry a slot, or entries such as `4*hostA`."""
    parts = (entry.strip().rpartition("*") for entry in entries)
    return b.sum_slots((name, b.parse_count(count) or 1) for count, _, name in parts if name) or None


def _field(name: str, text: str) -> str | None:
    match = re.search(name.replace(" ", " ?") + r" ?<([^>]*)>", text)
    return match[1] if match else None


def _parse_job(block: str, now: datetime) -> b.Report:
    heading, _, body = block.partition("\n")
    if not (match := re.match(_HEADING, heading)):
        raise ValueError("it has no owner")
    job_id, index, name, owner, rest = match.groups()
    # The command is the user's text, and may look like any other field.
    before, _, after = rest.partition("Command")
    status = _field("Status", before)
    labels = f"{_field('Job Description', after)} {name}"
    tag = b.find_tag(labels) or b.find_tag(_field("Error File", body))  # an esub may replace the description
    report = LsfReport(
        job_id=job_id,
        indices=[range(int(index), int(index) + 1)] if index and f"{tag}{SINGLE}" not in labels else (),
        state=None,
        sub_state=status,
        name=name.removesuffix(f"[{index}]") if name else None,
        owner=owner,
        queue=_field("Queue", before),
        tag=tag,
        time_limit=parse_minutes(read_limit(body, "RUNLIMIT")),
    )
    if memory := re.search(r"MAX MEM: ([\d.]+ \w+)", body):
        report.max_memory = b.parse_size(memory[1])
    why = _follow_events(report, body, now)
    if status:
        report.state = STATES.get(status)
    has_begun = bool(re.search("Execution ?Home", body))
    note_dispatch(report, has_begun=has_begun, memory_limit=read_limit(body, "MEMLIMIT"))
    if report.state is not b.JobState.QUEUED:  # a held job will not start, whatever was estimated
        report.expected_start = None
    _measure(report, body, now)
    if report.state in ENDED:
        conclude(report, why or _limit_reached(report, body), now)
        report.unconfirmed = bool(status and not why and may_be_a_kill(report))
    elif reasons := re.search(_WHY, body):
        note_pending(report, " ".join(reasons[1].split()).rstrip(";"))
    return report


def _follow_events(report: LsfReport, body: str, now: datetime) -> str | None:
    """Apply each event to the report, and return why the last attempt ended."""
    why = None
    for event in re.finditer(_EVENT, body):
        words, when = event["words"], parse_past(event["stamp"], now)
        lower = words.lower()
        if lower.startswith("submitted"):
            _submitted(report, words, when)
        elif lower.startswith(("dispatched", "started", "the batch job command is started")):
            _started(report, words, when)
        elif lower.startswith("pending"):
            why = None
            _pending(report, words)
        elif lower.startswith("suspended"):
            held = b.JobState.REQUEUED_HELD if report.state is b.JobState.REQUEUED else b.JobState.QUEUED_HELD
            report.state = held if "pending" in lower else b.JobState.SUSPENDED
        elif lower.startswith("will be started"):
            report.expected_start = parse_future(event["stamp"], now)
        elif lower.startswith("running"):
            report.state, report.annotation, report.blocked = b.JobState.RUNNING, None, False
        elif lower.startswith(("done successfully", "exited", "execution host unavailable")):
            _ended(report, lower, when)
        elif lower.startswith("completed") and "TERM_" in words:
            why = words[words.index("TERM_") :].rstrip(";. ")
        why = next((said for start, said in _KEYWORDS_FOR.items() if lower.startswith(start)), why)
    return why


def _submitted(report: b.Report, words: str, when: datetime | None) -> None:
    report.state = b.JobState.QUEUED_HELD if "> with hold" in words else b.JobState.QUEUED
    report.submitted = when
    report.submission_machine = _field("from host", words)
    report.queue = report.queue or _field("to Queue", words)
    asked = re.search(r", ?(\d{1,9})(?:-\d+)? ?(?:Task|Processors)", words)
    report.slots = int(asked[1]) if asked else 1


def _started(report: b.Report, words: str, when: datetime | None) -> None:
    report.state, report.started = b.JobState.RUNNING, when
    if names := re.search(_MACHINES, words):
        report.machines = count_machines(re.findall(r"<([^>]*)>", names[0]))
        report.slots = sum(machine.slots or 0 for machine in report.machines or ()) or report.slots


def _pending(report: LsfReport, words: str) -> None:
    again = report.started or report.state in (b.JobState.REQUEUED, b.JobState.REQUEUED_HELD)
    report.state = b.JobState.REQUEUED if again else b.JobState.QUEUED
    report.started = report.finished = report.machines = None
    report.exit_status = report.signal = report.cpu_time = None
    note_pending(report, words.partition(": ")[2].partition(";")[0] or None)


def _ended(report: b.Report, lower: str, when: datetime | None) -> None:
    report.state = b.JobState.DONE if lower.startswith("done") else b.JobState.FAILED
    report.finished = when
    if code := re.match(r"exited with exit code (\d{1,3})\b", lower):
        report.exit_status = int(code[1])
    elif signal := re.match(r"exited by (?:lsf )?signal (\d{1,3})\b", lower):
        report.signal = b.signal_name(int(signal[1]))
    if used := re.search(r"time ?used ?is ?([\d.]+)", lower):
        report.cpu_time = parse_duration(used[1])


def _measure(report: b.Report, body: str, now: datetime) -> None:
    if report.started:
        report.wallclock_time = max(report.finished or now, report.started) - report.started
        # bhist leaves out the time spent suspended, but adds up all attempts.
        if (summary := re.search(_SUMMARY, body)) and (running := parse_duration(summary[1])) is not None:
            report.wallclock_time = min(report.wallclock_time, running)


def _limit_reached(report: b.Report, body: str) -> str | None:
    """volclava names no limit. It sends SIGUSR2 at the run limit, and SIGINT at the memory limit."""
    signalled = report.signal or report.exit_status in (130, 140, 143)
    overran = report.time_limit and report.wallclock_time and report.wallclock_time >= report.time_limit
    # Without bhist's summary, the time may have been spent suspended.
    if overran and (report.exit_status == 140 or (signalled and re.search(_SUMMARY, body))):
        return "TERM_RUNLIMIT: the job reached its run limit"
    allowed = b.parse_size(read_limit(body, "MEMLIMIT"))
    if signalled and allowed and (report.max_memory or 0) > allowed:
        return "TERM_MEMLIMIT: the job passed its memory limit"
    return None


# Reasons, whichever command reported them


def note_dispatch(report: LsfReport, *, has_begun: bool, memory_limit: str | None) -> None:
    """A job is RUN also while a pre-exec command runs, which may send it back."""
    if report.sub_state == "RUN" and report.tag and not has_begun:
        report.state, report.started, report.is_starting = None, None, True
    if len(report.machines or ()) == 1:  # on several, the limit may be for each or for all
        report.memory = b.parse_size(memory_limit)


def note_pending(report: LsfReport, why: str | None) -> None:
    report.annotation = why
    report.is_starting |= report.state is b.JobState.QUEUED and bool(re.search(_BETWEEN_STARTS, why or ""))
    report.blocked = bool(re.search(_BLOCKING, why or ""))
    # LSF's own hold reads as a user's. Only the memory that its attempts used tells them apart.
    if report.state is b.JobState.QUEUED_HELD and report.max_memory and not report.blocked:
        report.annotation = f"{why}; LSF holds a job so after many failures to start it, which bhist -l shows"
        report.blocked = True


def conclude(report: b.Report, why: str | None, now: datetime) -> None:
    """Give an ended job its reason. `why` holds IBM's keyword, such as `TERM_OWNER`, if there is one."""
    keyword = match[1] if (match := re.search(_KEYWORD, why or "")) else ""
    report.annotation, report.blocked = why, False
    report.ended_waiting = report.state is b.JobState.FAILED and not _has_run(report)
    if keyword.startswith(("REQUEUE", "RERUN")) and now - (report.finished or now) < _LONGEST_REQUEUE:
        report.state = b.JobState.REQUEUED
        report.exit_status = report.signal = report.finished = None
        report.ended_waiting = False
    elif keyword in REASONS:  # also for DONE: the command may have answered the signal by exiting with 0
        report.state, report.reason = b.JobState.FAILED, REASONS[keyword]
    elif report.state is b.JobState.FAILED:
        report.reason = _evident_reason(report)
        report.only_if_unstarted = bool(report.tag) and report.exit_status == LOST_STATUS
    else:
        report.exit_status = 0


def _evident_reason(report: b.Report) -> b.TerminationReason:
    if report.signal:
        return b.TerminationReason.SIGNALED
    return b.TerminationReason.EXITED if _has_run(report) else b.TerminationReason.CANCELLED


def _has_run(report: b.Report) -> bool:
    """Since it was last requeued."""
    return bool(report.started or report.signal or report.exit_status is not None)


def _is_empty_exit(report: b.Report) -> bool:
    """Whether one of our jobs ran and has EXIT with no code, signal or reason, which proves nothing.

    volclava says so of every job under which sbatchd was restarted, even one that exits with 0.
    """
    is_bare = report.reason is b.TerminationReason.EXITED and report.exit_status is None
    return bool(report.tag and is_bare and not report.annotation)


def may_be_a_kill(report: b.Report) -> bool:
    """Whether only bhist can tell this failure from a kill, or from a moment of EXIT during a requeue.

    Our script exits above 128 once it has been signalled. An outside job may exit with anything.
    """
    plain = report.tag and report.exit_status is not None and report.exit_status <= 128
    return report.state is b.JobState.FAILED and not plain
