"""A scheduler of threads that runs real job scripts in scratch folders, and shows faults on demand."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import threading
from datetime import datetime, timezone
from pathlib import Path

from drmaa2py import JobState, TerminationReason
from drmaa2py.backend import Action, Command, CommandBackend, Handle, Report, ShellWords, Traits, Transfer


class Task:
    def __init__(self, pool, job_id, position, request):
        self.pool, self.job_id, self.position, self.request = pool, job_id, position, request
        self.held, self.process, self.reason, self.end, self.started = request.hold, None, None, None, None
        self.scratch = pool.folder / f"{job_id}.{position}"

    def path(self, path):
        return Transfer.filled(path, job=self.job_id, task=self.request.transfer.first + self.position)

    def run(self):
        while not self.reason and (self.held or self.pool.paused or not self.pool.has_permit(self)):
            self.pool.closed.wait(0.02)
        status = None if self.reason else self._start()
        while self.reason is TerminationReason.PREEMPTED and self.request.transfer.may_restart:
            self.reason = None
            shutil.rmtree(self.scratch)
            status = self._start()
        if not self.reason and self.pool.brings_results:
            shutil.copy(self.scratch / Transfer.RESULTS, self.path(self.request.transfer.results))
        if not self.reason and self.pool.brings_results and not self.pool.streams:
            shutil.copy(self.scratch / "stdout", self.path(self.request.transfer.log))
        state = JobState.FAILED if self.reason or status else JobState.DONE
        self.end = {"state": state, "reason": self.reason or TerminationReason.EXITED, "exit_status": status}

    def _start(self):
        self.scratch.mkdir()
        for path in map(self.path, self.request.transfer.inputs):
            for file in Path(path).iterdir() if path.endswith("/") else [path]:
                shutil.copy(file, self.scratch)
        log = self.path(self.request.transfer.log) if self.pool.streams else self.scratch / "stdout"
        self.started = datetime.now(timezone.utc)
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", self.request.script],
                cwd=self.scratch,
                env={"JOB": self.job_id, "TASK": str(self.position), "PATH": self.pool.path},
                stdin=subprocess.DEVNULL,
                stdout=output,
                start_new_session=True,
            )
        status = self.process.wait()
        self.send(signal.SIGKILL)
        return status if status >= 0 else None

    def send(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def kill(self, reason, number=signal.SIGTERM):
        self.reason = reason
        if self.process and not self.end:
            self.send(number)

    def report(self):
        live = JobState.RUNNING if self.process else JobState.QUEUED_HELD if self.held else JobState.QUEUED
        indices = [range(self.position, self.position + 1)] if self.request.indices else ()
        fields = self.end or {"state": live}
        return Report(
            job_id=self.job_id, indices=indices, tag=self.request.tag, started=self.started, **fields
        )


class Pool:
    def __init__(self, folder):
        self.folder, self.tasks, self.threads, self._ids = folder, [], [], itertools.count(1)
        self.closed = threading.Event()
        self.paused, self.streams, self.brings_results, self.path = False, True, True, os.defpath
        self.on_submit = self.accept
        self.has_permit = lambda task: os.path.exists(task.request.transfer.permit)

    def accept(self, request):
        job_id = str(next(self._ids))
        for position in request.indices or [0]:
            self.tasks.append(task := Task(self, job_id, position, request))
            self.threads.append(threading.Thread(target=task.run))
            self.threads[-1].start()
        return Handle(job_id)

    def close(self):
        for task in self.tasks:
            task.kill(TerminationReason.CANCELLED, signal.SIGKILL)
        for thread in self.threads:
            thread.join()


class Scratch(CommandBackend):
    pool: Pool
    name, sends_claim = "Scratch", False

    def describe(self):
        return Traits(
            drms_name=self.name,
            version=self.version(),
            shell=ShellWords(job_id="$JOB", array_id="$JOB", index="$TASK", task_id="$JOB.$TASK"),
            fields=frozenset({"submit_as_hold", "min_phys_memory", "min_slots"}),
            actions=frozenset({Action.TERMINATE, Action.HOLD, Action.RELEASE}),
            max_array_size=100,
            first_task_number=0,
            transfers_files=True,
        )

    def version(self):
        return "1.0"

    def submit_command(self, request, options):
        return Command(["submit"], stdin=f"carry = {' '.join(request.transfer.inputs)}\n")

    def submit(self, request):
        return self.pool.on_submit(request)

    def query(self, handles):
        return [task.report() for task in list(self.pool.tasks)]

    def control(self, action, targets):
        for target, task in itertools.product(targets, list(self.pool.tasks)):
            if task.job_id != target.handle.job_id or task.position not in (
                target.indices or [task.position]
            ):
                continue
            if action is Action.TERMINATE:
                task.kill(TerminationReason.CANCELLED)
            else:
                task.held = action is Action.HOLD
