"""One step of an allocation: its entry in a job table, its script, and the events that its launcher leads to.

A step is a submission that no journal holds. It has a task for each machine, which runs the usual job script.
"""

import copy
import functools
import os
import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone

from drmaa2py._allocations.resources import Need
from drmaa2py._jobs import outcome
from drmaa2py._jobs.events import Event, Polled, RecordRead
from drmaa2py._jobs.ids import default_name, reduced_name
from drmaa2py._jobs.record import Record, parse_record
from drmaa2py._jobs.reports import OWN_ENDS
from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._jobs.table import JobTable
from drmaa2py._model.enums import JobState, TerminationReason
from drmaa2py._model.info import SlotInfo
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script import generate
from drmaa2py._shell import quote
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import links, writers
from drmaa2py._store.journal import new_token
from drmaa2py._submit.validate import inherited_environment
from drmaa2py.backend import Allocations, Handle, Report, ShellWords, StartedStep, StepRequest, Traits


@functools.lru_cache
def _traits(scheduler: Scheduler) -> Traits:
    """A step's script keeps the limits itself, and is no job to the scheduler. Its stub has its id."""
    traits, index = scheduler.traits, "$((DRMAA2PY_NODE_RANK + 1))"
    words = ShellWords(job_id="step", array_id="step", index=index, tracking=traits.shell.tracking)
    if isinstance(scheduler.backend, Allocations):  # it reports who ended a step
        traits = traits._replace(signal_lag=0)
    else:  # a runner makes that file before it sends its signal
        words = words._replace(is_ending=f'[ -e "$_d2_base.notes" ] || {{\n{traits.shell.is_ending}\n}}')
    return traits._replace(
        shell=words, time_limit_step=None, enforces_deadline=False, reserved_exit_statuses=()
    )


class StepRun:
    """Its state is in `entry`. The rest is how it is being run, which only the step scheduler's thread changes."""

    def __init__(self, table: JobTable, job_id: str, number: int, template: JobTemplate, need: Need) -> None:
        self.step_id, self.template, self.need = f"{job_id}:{number}", template, need
        self.machines: Sequence[str] = ()
        self.launcher: StartedStep | None = None
        self.end: Report | None = None
        """What the launcher said as it ended."""
        # These are monotonic times.
        self.since = self.check_at = 0.0
        self.kill_at: float | None = None
        self._scheduler = scheduler = table.scheduler
        self._environment = inherited_environment(scheduler, template)
        self._records: Sequence[Record | None] = ()
        intent = Intent(
            token=new_token(),
            at=time.time(),
            writer=writers.this_writer(),
            serial=number,
            count=need.count,
            templates=[{}],
            directory=scheduler.host.directory(),
            home=scheduler.host.home_of_jobs(),
            links=links.at_submission(scheduler.host, [template]),
            secrets=sorted(template.secret_environment or ()) or None,
        )
        self._submission = Submission(table, intent)
        self._submission.remember([template])
        self._base = self._submission.path
        self._stems = [self._submission.task_path(rank) for rank in range(need.count)]
        if scheduler.host.is_remote and template.stage_in_files:
            from drmaa2py._store import staging  # it loads tarfile

            staging.send(scheduler.host, self._submission)
        (self.entry,) = table.add_native_job(self._submission, 0, Handle(self.step_id)).jobs
        table.apply([([self.entry], self.polled(Report(job_id=self.step_id, state=JobState.QUEUED)))])

    def request(self, job: Handle) -> StepRequest:
        """Write its files, now that its machines are chosen."""
        scheduler, traits = self._scheduler, _traits(self._scheduler)
        files = generate.script_files(
            self._submission, traits, {}, [], remote=scheduler.host.is_remote, umask=scheduler.host.umask()
        )
        files[hosts := f"{self._base}.machines"] = "".join(f"{name}\n" for name in self.machines)
        scheduler.host.write({path: os.fsencode(text) for path, text in files.items()})
        ranking = (
            f"export DRMAA2PY_HOSTFILE={quote(hosts)} DRMAA2PY_NODE_RANK=0\n"
            "_d2_step_machine=$1\n"
            'while read -r _d2_name && [ "$_d2_name" != "$1" ]; do\n'
            'DRMAA2PY_NODE_RANK=$((DRMAA2PY_NODE_RANK + 1)); done <"$DRMAA2PY_HOSTFILE"\n'
        )
        stub = generate.stub(self._submission, 0, self.need.count, scheduler.shell, job_id=self.step_id)
        environment, self._environment = self._environment, {}
        return StepRequest(
            job=job,
            machines=self.machines,
            slots=self.need.size.min_slots,
            memory=self.need.size.min_phys_memory,
            gpus=self.need.size.gpus,
            shell=scheduler.shell,
            script=ranking + stub,
            name=reduced_name(default_name(self.template)),
            environment=environment,
            notes=f"{self._base}.notes",
            step_id=self.step_id,
            is_clean=bool(self.template.clean_environment),
        )

    def polled(self, report: Report) -> Polled:
        """With what we know better than the launcher, which says UNDETERMINED if it has lost the step."""
        status, slots, now = self.entry.status, self.need.size.min_slots, datetime.now(timezone.utc)
        if report.state is JobState.UNDETERMINED:
            return Polled(None, time.monotonic())
        if status.cancel and report.reason is TerminationReason.START_FAILURE:
            report = report._replace(reason=TerminationReason.CANCELLED)  # the job ended as it began
        times = [record.cpu_time for record in self._records if record and record.cpu_time is not None]
        report = report._replace(
            sub_state=None,
            slots=slots * self.need.count,
            machines=[SlotInfo(machine_name=name, slots=slots) for name in self.machines],
            started=status.started or (now if report.state is JobState.RUNNING else None),
            wallclock_time=max(now - status.started, timedelta(0)) if status.started else None,
            cpu_time=sum(times, timedelta(0)) if times else None,
        )
        return Polled(report, time.monotonic())

    def read_records(self) -> None:
        found = self._scheduler.host.read([f"{stem}.rec" for stem in self._stems])
        self._records = [parse_record(data) for data in found]

    def ended_by_itself(self) -> bool:
        """Whether nothing suggests that the allocation's end was the cause."""
        own_end = self.end is not None and self.end.reason in OWN_ENDS
        return own_end and outcome.exited_undisturbed(self._deciding_record())

    def end_events(self, end: Report) -> list[Event]:
        """For a step whose records have been read since it ended."""
        if record := copy.copy(self._deciding_record()):
            record.warned = any(each and each.warned for each in self._records)
        return [self.polled(end), RecordRead(record, time.monotonic())]

    def _deciding_record(self) -> Record | None:
        """Of the copy that failed first, since its failure ends the others; or else of one that is unfinished."""

        def weight(record: Record | None) -> tuple[int, float]:
            if record is None or record.finished is None:
                return (1 if record and record.failure else 3, 0)
            if record.failure or (record.status and not record.caught):
                return (0, record.finished.timestamp())
            return (2 if record.caught else 4, -record.finished.timestamp())

        return min(self._records, key=weight, default=None)
