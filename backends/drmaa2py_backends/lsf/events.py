"""The long form of `bjobs -UF`, `bjobs -l` and `bhist -l`: a heading for each job, and then its events."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime

from drmaa2py.backend import (
    JobState,
    Report,
    SlotInfo,
    find_tag,
    parse_count,
    parse_rows,
    parse_size,
    signal_name,
)
from drmaa2py_backends.lsf import endings
from drmaa2py_backends.lsf.ids import SINGLE
from drmaa2py_backends.lsf.tables import read_limit
from drmaa2py_backends.lsf.times import STAMP, parse_duration, parse_future, parse_minutes, parse_past

_WRAP = "\n" + " " * 21
_START = re.compile(r"^(?=Job <\d+(?:\[\d+\])?>,)", re.MULTILINE)
# A blank may be lost where a line is wrapped.
_HEADING = re.compile(r"Job <(\d+)(?:\[(\d+)\])?>,(?: Job Name <(.*?)>,)? ?User ?<([^>,]*)>,(.*)")
_EVENT = re.compile(rf"^\w\w\w (?P<stamp>{STAMP}): (?:\[\d+\] )?(?P<words>.*)", re.MULTILINE)
_MACHINES = re.compile(r"(?:<[^<>]*> ?)+")
_WHY = re.compile(r"^ ?(?:PENDING|SUSPENDING) REASONS:\n((?: *\S.*\n)+)", re.MULTILINE)
_SUMMARY = re.compile(r"PEND +PSUSP +RUN .*\n *\d+ +\d+ +(\d+)")
# What volclava's bhist says, in place of IBM's keywords.
_VERDICTS = {
    "signal <kill>": "TERM_OWNER: killed by its owner or an administrator",
    "signal <requeue": "TERM_REQUEUE: the job is being requeued",
    "job is being requeued": "TERM_REQUEUE: the job is being requeued",
    "exited; job will be requeued": "TERM_RERUN: the job will be run again",
    "exited; job has been forced": "TERM_FORCE_OWNER: removed by its owner or an administrator",
    "execution host unavailable": "TERM_ZOMBIE: the execution host is unavailable",
}


def _blocks(output: str) -> list[str]:
    return _START.split(output.replace(_WRAP, ""))[1:]


def parse_long(output: str, now: datetime) -> list[Report]:
    """One report for each job or task, on its last attempt."""
    return parse_rows(_blocks(output), lambda block: _parse_job(block, now))


def is_whole(output: str) -> bool:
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
        if (match := _HEADING.match(heading)) and f"Reservation <{reservation_id}>" in rest:
            yield match[1]


def count_machines(entries: Iterable[str]) -> list[SlotInfo] | None:
    """From one entry a slot, or entries such as `4*hostA`."""
    slots: Counter[str] = Counter()
    for entry in entries:
        count, _, name = entry.strip().rpartition("*")
        if name:
            slots[name] += parse_count(count) or 1
    return [SlotInfo(machine_name=name, slots=count) for name, count in slots.items()] or None


def _field(name: str, text: str) -> str | None:
    match = re.search(name.replace(" ", " ?") + r" ?<([^>]*)>", text)
    return match[1] if match else None


def _parse_job(block: str, now: datetime) -> Report:
    heading, _, body = block.partition("\n")
    if not (match := _HEADING.match(heading)):
        raise ValueError("it has no owner")
    job_id, index, name, owner, rest = match.groups()
    # The command is the user's text, and may look like any other field.
    before, _, after = rest.partition("Command")
    status = _field("Status", before)
    labels = f"{_field('Job Description', after)} {name}"
    tag = find_tag(labels) or find_tag(_field("Error File", body))  # an esub may replace the description
    report = Report(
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
        report.max_memory = parse_size(memory[1])
    why = _follow_events(report, body, now)
    if status:
        report.state = endings.STATES.get(status)
    if status == "RUN" and tag and not re.search("Execution ?Home", body):
        report.state = report.started = None  # a pre-exec command runs, and may send the job back
    if report.state is not JobState.QUEUED:  # a held job will not start, whatever was estimated
        report.expected_start = None
    _measure(report, body, now)
    if report.state in endings.ENDED:
        endings.conclude(report, why or _limit_reached(report, body), now)
        report.unconfirmed = bool(status and not why and endings.may_be_a_kill(report))
    elif reasons := _WHY.search(body):
        endings.note_pending(report, " ".join(reasons[1].split()).rstrip(";"))
    return report


def _follow_events(report: Report, body: str, now: datetime) -> str | None:
    """Apply each event to the report, and return the verdict on the last attempt."""
    why = None
    for event in _EVENT.finditer(body):
        words, when = event["words"], parse_past(event["stamp"], now)
        lower = words.lower()
        if lower.startswith("submitted"):
            _submitted(report, words, when)
        elif lower.startswith(("dispatched", "started")):
            _started(report, words, when)
        elif lower.startswith("pending"):
            why = None
            _pending(report)
        elif lower.startswith("suspended"):
            held = JobState.REQUEUED_HELD if report.state is JobState.REQUEUED else JobState.QUEUED_HELD
            report.state = held if "pending" in lower else JobState.SUSPENDED
        elif lower.startswith("will be started"):
            report.expected_start = parse_future(event["stamp"], now)
        elif lower.startswith("running"):
            report.state = JobState.RUNNING
        elif lower.startswith(("done successfully", "exited", "execution host unavailable")):
            _ended(report, lower, when)
        elif lower.startswith("completed") and "TERM_" in words:
            why = words[words.index("TERM_") :].rstrip(";. ")
        why = next((verdict for start, verdict in _VERDICTS.items() if lower.startswith(start)), why)
    return why


def _submitted(report: Report, words: str, when: datetime | None) -> None:
    report.state = JobState.QUEUED_HELD if "> with hold" in words else JobState.QUEUED
    report.submitted = when
    report.submission_machine = _field("from host", words)
    report.queue = report.queue or _field("to Queue", words)
    asked = re.search(r", ?(\d{1,9})(?:-\d+)? ?(?:Task|Processors)", words)
    report.slots = int(asked[1]) if asked else 1


def _started(report: Report, words: str, when: datetime | None) -> None:
    report.state, report.started = JobState.RUNNING, when
    if names := _MACHINES.search(words):
        report.machines = count_machines(re.findall(r"<([^>]*)>", names[0]))
        report.slots = sum(machine.slots or 0 for machine in report.machines or ()) or report.slots


def _pending(report: Report) -> None:
    again = report.started or report.state in (JobState.REQUEUED, JobState.REQUEUED_HELD)
    report.state = JobState.REQUEUED if again else JobState.QUEUED
    report.started = report.finished = report.machines = None
    report.exit_status = report.signal = report.cpu_time = None


def _ended(report: Report, lower: str, when: datetime | None) -> None:
    report.state = JobState.DONE if lower.startswith("done") else JobState.FAILED
    report.finished = when
    if code := re.match(r"exited with exit code (\d{1,3})\b", lower):
        report.exit_status = int(code[1])
    elif signal := re.match(r"exited by (?:lsf )?signal (\d{1,3})\b", lower):
        report.signal = signal_name(int(signal[1]))
    if used := re.search(r"time ?used ?is ?([\d.]+)", lower):
        report.cpu_time = parse_duration(used[1])


def _measure(report: Report, body: str, now: datetime) -> None:
    if report.started:
        report.wallclock_time = max(report.finished or now, report.started) - report.started
        # bhist leaves out the time spent suspended, but adds up all attempts.
        if (summary := _SUMMARY.search(body)) and (running := parse_duration(summary[1])) is not None:
            report.wallclock_time = min(report.wallclock_time, running)


def _limit_reached(report: Report, body: str) -> str | None:
    """volclava names no limit. It sends SIGUSR2 at the run limit, and SIGINT at the memory limit."""
    signalled = report.signal or report.exit_status in (130, 140, 143)
    overran = report.time_limit and report.wallclock_time and report.wallclock_time >= report.time_limit
    # Without bhist's summary, the time may have been spent suspended.
    if overran and (report.exit_status == 140 or (signalled and _SUMMARY.search(body))):
        return "TERM_RUNLIMIT: the job reached its run limit"
    allowed = parse_size(read_limit(body, "MEMLIMIT"))
    if signalled and allowed and (report.max_memory or 0) > allowed:
        return "TERM_MEMLIMIT: the job passed its memory limit"
    return None
