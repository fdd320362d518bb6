"""A drmaa2py backend for Task Spooler, the one-user job queue that Debian installs as `tsp`."""

import re
from collections.abc import Sequence

from drmaa2py.backend import (
    Action,
    Backend,
    DrmCommunicationException,
    Handle,
    JobState,
    OutcomeUnknown,
    Report,
    Request,
    Result,
    ShellWords,
    Target,
    TerminationReason,
    Traits,
    TryLaterException,
    find_tag,
    parse_rows,
)

# tsp does not tell a job its id. So the job looks for the running job that has its process id.
PROLOGUE = """\
exec </dev/null >/dev/null 2>&1
until [ -n "$TSP_JOB_ID" ]; do
    running=$(tsp -l | awk -v tag="$1" '$2 == "running" && index($0, "[" tag "]") { print $1 }')
    [ -n "$running" ] || exit 1
    for id in $running; do [ "$(tsp -p "$id")" != $$ ] || export TSP_JOB_ID="$id"; done
done
"""
ROW = re.compile(r"(\d+) +(\w+) +\S+ +(?:(-?\d+) +\S+ +)?\[(\S+?)\]")
LIVE_STATES = {"queued": JobState.QUEUED, "running": JobState.RUNNING}


def parse_row(line: str) -> Report | None:
    """One line of `tsp -l`, such as `7  finished  stdout  0  0.03/0.00/0.00  [label]command`."""
    match = ROW.match(line)
    if not match or not (tag := find_tag(match[4])):
        return None  # It is not the library's job, though it may have the id that one once had.
    job_id, word, status = match.group(1, 2, 3)
    report = Report(job_id=job_id, state=LIVE_STATES.get(word), sub_state=word, tag=tag)
    if word == "finished" and status == "-1":
        report.state, report.reason = JobState.FAILED, TerminationReason.SIGNALED
    elif word == "finished" and status:
        report.exit_status = int(status)
        report.state = JobState.FAILED if report.exit_status else JobState.DONE
        report.reason = TerminationReason.EXITED
    return report


class TspBackend(Backend):
    """The contact `tsp` is the user's default queue, and `tsp?socket=PATH` is another."""

    options = frozenset({"socket"})

    def describe(self) -> Traits:
        answer = self._tsp("-V")
        if not (version := re.search(r"Task Spooler v?(\S+)", answer.stdout)):
            raise answer.error(default=DrmCommunicationException)
        return Traits(drms_name="Task Spooler", version=version[1], shell=ShellWords(job_id="$TSP_JOB_ID"))

    def inheritable(self, environment: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in environment.items() if name != "TSP_JOB_ID"}

    def command(self, request: Request) -> list[str]:
        # -n keeps no output, and -B refuses at once when the queue is full.
        return ["tsp", "-n", "-B", "-L", request.tag, "/bin/sh", request.notes, request.tag]

    def submit(self, request: Request) -> Handle:
        self.host.write({request.notes: (PROLOGUE + request.script).encode(errors="surrogateescape")})
        answer = self._tsp(*self.command(request)[1:])
        if answer.status == 0 and answer.stdout.strip().isdecimal():
            return Handle(answer.stdout.strip())
        raise answer.error(default=TryLaterException if answer.status == 2 else OutcomeUnknown)

    def find(self, tag: str) -> list[Handle]:
        return [Handle(report.job_id) for report in self._list() if report.tag == tag]

    def query(self, handles: Sequence[Handle]) -> list[Report]:
        return self._list()

    def control(self, action: Action, targets: Sequence[Target]) -> None:
        """The action is TERMINATE, as the traits declare no other."""
        for job_id in self._among(targets, JobState.QUEUED):
            self._tsp("-r", job_id)
        for job_id in self._among(targets, JobState.RUNNING):  # afresh, since one may have just started
            self._kill(job_id)

    def _among(self, targets: Sequence[Target], state: JobState) -> list[str]:
        # A new server counts from 0 again, so only the tag shows that an id still means the same job.
        tags = {target.handle.job_id: target.handle.tag for target in targets}
        listed = [report for report in self._list() if report.state is state and report.job_id in tags]
        return [report.job_id for report in listed if tags[report.job_id] in (None, report.tag)]

    def _kill(self, job_id: str) -> None:
        """`tsp -k` sends only SIGTERM, which a job can ignore."""
        group = self._tsp("-p", job_id).stdout.strip()
        if not group.isdecimal() or int(group) < 2:
            raise TryLaterException(f"job {job_id} is just starting")
        self.host.run(["sh", "-c", 'kill -s KILL -- "-$1"', "sh", group])

    def _list(self) -> list[Report]:
        answer = self._tsp("-l")
        if answer.status or not answer.stdout.startswith("ID "):
            raise answer.error(default=DrmCommunicationException)
        return parse_rows(answer.stdout.splitlines()[1:], parse_row)

    def _tsp(self, *arguments: str) -> Result:
        # A job gets the variables of the tsp that queued it. The script brings those that it should have.
        variables = {
            name: value
            for name, value in self.host.environment().items()
            if name in ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR") or name.startswith("TS_")
        }
        if socket := self.site.options.get("socket"):
            variables["TS_SOCKET"] = socket
        return self.host.run(["tsp", *arguments], environment=variables, directory="/")
