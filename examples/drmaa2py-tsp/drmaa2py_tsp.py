"""A drmaa2py backend for Task Spooler, the one-user job queue that Debian installs as `tsp`."""

import re
from collections.abc import Sequence

from drmaa2py import backend as b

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
LIVE_STATES = {"queued": b.JobState.QUEUED, "running": b.JobState.RUNNING}
CONTROLS = {b.Action.TERMINATE: ["tsp", "-r"]}


def parse_row(line: str) -> b.Report | None:
    """One line of `tsp -l`, such as `7  finished  stdout  0  0.03/0.00/0.00  [label]command`."""
    match = ROW.match(line)
    if not match or not (tag := b.find_tag(match[4])):
        return None  # It is not the library's job, though it may have the id that one once had.
    job_id, word, status = match.group(1, 2, 3)
    report = b.Report(job_id=job_id, state=LIVE_STATES.get(word), sub_state=word, tag=tag)
    if word == "finished" and status == "-1":
        report.state, report.reason = b.JobState.FAILED, b.TerminationReason.SIGNALED
    elif word == "finished" and status:
        report.exit_status, report.reason = int(status), b.TerminationReason.EXITED
        report.state = b.JobState.FAILED if report.exit_status else b.JobState.DONE
    return report


class TspClient(b.Client):
    variables = b.Variables(of_job=["TSP_JOB_ID"])
    errors = b.error_table({b.TryLaterException: ["queue full"]})

    def environment(self) -> dict[str, str]:
        # A job gets the variables of the tsp that queued it. The script brings those that it should have.
        kept = self.variables.only(
            self.host.environment(), ["PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TS_*"]
        )
        socket = self.site.options.get("socket")
        return {**kept, "TS_SOCKET": socket} if socket else kept


class TspBackend(b.CommandBackend):
    """The contact `tsp` is the user's default queue, and `tsp?socket=PATH` is another."""

    name = "Task Spooler"
    options = frozenset({"socket"})
    client_class = TspClient
    shell = b.ShellWords(job_id="$TSP_JOB_ID")
    ids = b.JobIds(job="[0-9]+")
    job_id_pattern = "([0-9]+)"
    controls = CONTROLS

    def version(self) -> str:
        return self.client.read(["tsp", "-V"]).stdout.partition("Task Spooler v")[2].partition(" ")[0]

    def submit_command(self, request: b.Request, options: Sequence[b.Option]) -> b.Command:
        # -n keeps no output, and -B refuses at once when the queue is full.
        argv = ["tsp", "-n", "-B", "-L", request.tag, "/bin/sh", request.notes, request.tag]
        return b.Command(
            argv, files={request.notes: (PROLOGUE + request.script).encode(errors="surrogateescape")}
        )

    def query(self, handles: Sequence[b.Handle]) -> list[b.Report]:
        answer = self.client.read(["tsp", "-l"])
        if not answer.stdout.startswith("ID "):
            raise answer.error(default=b.DrmCommunicationException)
        return b.parse_rows(answer.stdout.splitlines()[1:], parse_row)

    def control(self, action: b.Action, targets: Sequence[b.Target]) -> None:
        """`tsp -r` takes one waiting job. `tsp -k` sends a running one only SIGTERM, which it can ignore."""
        for job_id in self._among(targets, b.JobState.QUEUED):
            self.client.run([*self.controls[action], job_id])
        for job_id in self._among(targets, b.JobState.RUNNING):  # afresh, since one may have just started
            group = b.parse_count(self.client.run(["tsp", "-p", job_id]).stdout.strip())
            if not group or group < 2:
                raise b.TryLaterException(f"job {job_id} is just starting")
            self.host.run(["sh", "-c", f"kill -s KILL -- -{group}"])

    def _among(self, targets: Sequence[b.Target], state: b.JobState) -> list[str]:
        # A new server counts from 0 again, so only the tag shows that an id still means the same job.
        tags = {target.handle.job_id: target.handle.tag for target in targets}
        listed = [report for report in self.query([]) if report.state is state and report.job_id in tags]
        return [report.job_id for report in listed if tags[report.job_id] in (None, report.tag)]
