"""A scheduler in memory, whose jobs do what a test says, and a clock that the test can put forward."""

import collections
import contextlib
import re
import threading
import time
from pathlib import Path

from drmaa2py import InvalidArgumentException, JobState, TerminationReason
from drmaa2py.backend import Action, Command, CommandBackend, Dependencies, Handle, Report, ShellWords, Traits

from ..clusters import wait_until

_AFTER = {Action.HOLD: JobState.QUEUED_HELD, Action.RELEASE: JobState.QUEUED}


class Clock:
    """Stands in for `time.monotonic`. It runs on by itself, so that threads still wake."""

    def __init__(self):
        self._real, self._ahead = time.monotonic, 0.0

    def __call__(self):
        return self._real() + self._ahead

    def advance(self, seconds):
        self._ahead += seconds


class Cluster:
    """What all backends of one test share."""

    def __init__(self):
        self.queue, self.accounting, self.requests = {}, {}, {}
        self.calls = collections.Counter()
        self.cancelled, self.refuses = [], lambda request: False
        self.traits = {}
        self.hooks = collections.defaultdict(list)
        """By command, functions that run once it has done its work and before it answers."""

    def answer(self, command, result=None):
        self.calls[command] += 1
        for hook in list(self.hooks[command]):
            hook()
        return result

    @contextlib.contextmanager
    def hanging(self, command):
        """The next such command answers only after the block. Gives a function that waits for it to begin."""
        begun, over = threading.Event(), threading.Event()

        def hang():
            self.hooks[command].remove(hang)
            begun.set()
            over.wait()

        self.hooks[command].append(hang)
        try:
            yield lambda: wait_until(begun.is_set, f"{command} to begin")
        finally:
            over.set()

    def add(self, **fields):
        job_id = str(len(self.requests) + 1)
        self.requests[job_id] = None
        self.queue[job_id] = Report(job_id=job_id, **{"state": JobState.QUEUED, **fields})
        return job_id

    def live(self):
        return [job_id for job_id, report in list(self.queue.items()) if not report.state.is_final]

    def show(self, job_id, **fields):
        self.queue[job_id] = self.queue[job_id]._replace(**fields)

    def end(self, job_id, status=0, **fields):
        """It ran, left a record, and is listed as ended."""
        state = JobState.FAILED if status else JobState.DONE
        self.note(job_id, f"start {time.time()} n1", f"exit {status} - - {time.time()}")
        self.show(
            job_id, **{"state": state, "reason": TerminationReason.EXITED, "exit_status": status, **fields}
        )

    def stem(self, job_id):
        return re.sub(r"(\.\d+)?\.notes$", "", self.requests[job_id].notes)

    def note(self, job_id, *lines):
        """Its script adds these lines to its record, after the one for a further run."""
        run = re.search(r"\.0(\d+)$", self.requests[job_id].tag)
        path = Path(f"{self.stem(job_id)}.rec")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as record:
            record.writelines(
                f"{line}\n" for line in [*([f"# run {run[1]} {job_id}"] if run else []), *lines]
            )

    def submitted(self, count):
        """The request of the job with this number, once there is one."""
        return wait_until(lambda: self.requests.get(str(count)), f"job {count} to be submitted")

    def forget(self, job_id, reason):
        """It has failed without a record, and only accounting knows."""
        self.accounting[job_id] = self.queue[job_id]._replace(state=JobState.FAILED, reason=reason)
        del self.queue[job_id]


class Scripted(CommandBackend):
    cluster: Cluster
    name, sends_claim = "Scripted", False

    def describe(self):
        traits = Traits(
            drms_name=self.name,
            version=self.version(),
            shell=ShellWords(job_id="$JOB"),
            fields=frozenset({"submit_as_hold", "min_phys_memory", "min_slots", "queue_name"}),
            actions=frozenset({Action.TERMINATE, *_AFTER}),
            dependencies=Dependencies.ENDED,
        )
        return traits._replace(**self.cluster.traits)

    def version(self):
        return "1.0"

    def submit_command(self, request, options):
        return Command(["submit"])

    def submit(self, request):
        if self.cluster.refuses(request):
            raise InvalidArgumentException("more than the queue allows")
        state = JobState.QUEUED_HELD if request.hold else JobState.QUEUED
        job_id = self.cluster.add(
            state=state, tag=request.tag, indices=[request.indices] * bool(request.indices)
        )
        self.cluster.requests[job_id] = request
        return self.cluster.answer("submit", Handle(job_id))

    def find(self, tag):
        return [Handle(report.job_id) for report in list(self.cluster.queue.values()) if report.tag == tag]

    def query(self, handles):
        return self.cluster.answer("status", list(self.cluster.queue.values()))

    def history(self, targets):
        found = (self.cluster.accounting.get(target.handle.job_id) for target in targets)
        return self.cluster.answer("accounting", list(filter(None, found)))

    def control(self, action, targets):
        for job_id in (target.handle.job_id for target in targets):
            if action is not Action.TERMINATE:
                self.cluster.show(job_id, state=_AFTER[action])
                continue
            self.cluster.cancelled.append(job_id)
            if (listed := self.cluster.queue.get(job_id)) and not (listed.state and listed.state.is_final):
                self.cluster.show(job_id, state=JobState.FAILED, reason=TerminationReason.CANCELLED)
        self.cluster.answer(action.value)
