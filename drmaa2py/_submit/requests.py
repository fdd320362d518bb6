"""From plans to what is stored and what a backend is asked."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from drmaa2py._forks import cached
from drmaa2py._jobs import dependencies, places
from drmaa2py._jobs.dependencies import Prerequisites
from drmaa2py._jobs.ids import default_name, reduced_name
from drmaa2py._jobs.rows import Intent, JobEntry, NativeJob, Submission, tag_of_run
from drmaa2py._model.constants import WALLCLOCK_TIME
from drmaa2py._model.templates import JobTemplate, memory_per_machine, time_limit
from drmaa2py._script import generate, launching
from drmaa2py._site.scheduler import Scheduler
from drmaa2py._store import links, sending, writers
from drmaa2py._store.job_folder import claim_path, messages_path, run_notes_path
from drmaa2py._store.journal import new_token
from drmaa2py._submit.call import Packing
from drmaa2py._submit.validate import Plan
from drmaa2py.backend import Dependencies, Direct, Request, Target, Traits, Transfer

_MAX_CHAIN = 50
_AMOUNTS = {"memory": memory_per_machine, "time": time_limit}
_NEAREST_FOLDER = 'until [ -x "$1/." ]; do set -- "${1%/*}"; done; printf %s "${1:-/}"'


class Order(NamedTuple):
    """Jobs with equal resources that one call asks for."""

    plans: Sequence[Plan]
    """One for all tasks, or one for each."""
    keys: Sequence[str | None] | None = None
    indices: Sequence[int] | None = None
    max_parallel: int | None = None
    wait_for_room: bool = False
    replaces: Sequence[JobEntry] = ()
    """For each task, the failed one whose place it takes. They are of one submission's directory."""
    continues: Submission | None = None
    packing: Packing = Packing()


def intend(scheduler: Scheduler, order: Order, *, serial: int, alone: bool) -> Intent:
    traits, plans, indices = scheduler.traits, order.plans, order.indices
    count = len(indices or plans)
    limit = order.max_parallel if "max_parallel" in scheduler.features else None
    size = min(count, traits.max_array_size, traits.max_array_index or count)
    if limit and not traits.throttles_arrays and traits.dependencies:
        size = min(size, limit)
    earlier = order.replaces[0].submission.intent if order.replaces else None
    return Intent(
        token=new_token(),
        at=time.time(),
        writer=writers.this_writer(),
        serial=serial,
        count=count,
        templates=[plan.given for plan in plans],
        site_fields=[plan.site_fields for plan in plans] if any(plan.site_fields for plan in plans) else None,
        directory=earlier.directory if earlier else scheduler.host.directory(),
        home=earlier.home if earlier else scheduler.host.home_of_jobs(),
        replaces=[f"{job.submission.intent.token}.{job.n}" for job in order.replaces] or None,
        continues=order.continues.intent.token if order.continues else "",
        indices=[indices[0], indices.step if isinstance(indices, range) else 1] if indices else None,
        index_list=list(indices) if isinstance(indices, tuple) else None,
        keys=list(order.keys) if order.keys and any(key is not None for key in order.keys) else None,
        max_parallel=limit,
        native_size=size,
        own_indices=size == count and indices is not None and _takes(traits, indices),
        first_number=1 if traits.first_task_number is None else traits.first_task_number,
        secrets=sorted(plans[0].template.secret_environment or ()) or None,
        hold_until_complete=not (order.wait_for_room or (alone and size == count))
        and {"submit_as_hold", "release"} <= scheduler.features,
        wait_for_room=order.wait_for_room,
        transfers=traits.transfers_files,
        links=links.at_submission(scheduler.host, (plan.template for plan in plans), indices),
        has_record=not (count == 1 and not indices and _is_plain(plans[0].template, traits)),
    )


def _takes(traits: Traits, indices: Sequence[int]) -> bool:
    if traits.first_task_number is not None or indices[-1] > (traits.max_array_index or indices[-1]):
        return False
    return traits.takes_any_indices or (isinstance(indices, range) and indices[0] > 0)


def _is_plain(template: JobTemplate, traits: Traits) -> bool:
    """Whether the backend can start it without the script."""
    if not traits.starts_directly or traits.dependencies < Dependencies.ALL:
        return False
    if template.container or template.stage_in_files or template.stage_out_files:
        return False
    if template.warning_time or template.retry or launching.is_parallel(template):
        return False
    if template.script is not None or template.setup or template.machine_os or template.machine_arch:
        return False
    if (template.resource_limits or {}).keys() - {WALLCLOCK_TIME}:
        return False
    texts = [template.remote_command, template.working_directory, *(template.args or ())]
    texts += [template.input_path, template.output_path, template.error_path]
    texts += (template.job_environment or {}).values()
    return not any(text and places.has_placeholder(text) for text in texts)


def scheduler_directory(scheduler: Scheduler, template: JobTemplate, caller: str, home: str) -> str:
    """The job's working directory, or the nearest folder above it that exists and is the same for all tasks."""
    directory = places.common_directory(template, caller, home)
    if directory == caller:
        return directory
    if scheduler.host.is_remote:
        return scheduler.host.run(["sh", "-c", _NEAREST_FOLDER, "sh", directory]).stdout or caller
    while not os.access(os.path.join(directory, "."), os.X_OK):
        directory = os.path.dirname(directory)
    return directory


class Requests:
    """Makes the files and the requests of one submission."""

    def __init__(
        self, submission: Submission, prerequisites: Prerequisites, environment: dict[str, str]
    ) -> None:
        self.scheduler, self.submission = submission.table.scheduler, submission
        self.prerequisites, self._environment = prerequisites, environment
        self.checked_by_script = prerequisites.for_script(self.scheduler.traits.dependencies)
        self.commands: Requests | None = None
        """For shared jobs, that of the commands that they run."""

    @cached
    def _directory(self) -> str:
        intent = self.submission.intent
        return scheduler_directory(self.scheduler, self.submission.template(), intent.directory, intent.home)

    def files(self) -> dict[str, str]:
        if not self.submission.intent.has_record:
            return {}
        traits, intent = self.scheduler.traits, self.submission.intent
        is_read_back = intent.resubmittable and (
            intent.packed_in or any(self.checked_by_script) or not traits.retries
        )
        environment = self._environment if is_read_back or self.submission.sources_environment else {}
        host = self.scheduler.host
        files = generate.script_files(
            self.submission, traits, environment, self._check(), remote=host.is_remote, umask=host.umask()
        )
        return files | self.commands.files() if self.commands else files

    def _check(self) -> Sequence[str]:
        if not any(self.checked_by_script):
            return ()
        from drmaa2py._script.dependencies import check_prerequisites

        return check_prerequisites(*self.checked_by_script)

    def request(self, first: int, count: int, earlier: Sequence[NativeJob] = ()) -> Request:
        """For `count` tasks from the `first` on. `earlier` are the native jobs that share its `max_parallel`."""
        scheduler, submission = self.scheduler, self.submission
        intent, template = submission.intent, submission.template()
        direct = None if intent.has_record else self._direct(template)
        is_carried = scheduler.traits.carries_environment and (direct or not submission.sources_environment)
        environment = self._environment if is_carried else {}
        if direct:
            standard = {"DRMAA_JOB_ID": "DRMAA2PY_JOB_ID", "DRMAA2PY_ATTEMPT": "1", "PWD": direct.directory}
            environment = environment | standard | (template.job_environment or {})
        awaited = self.prerequisites.for_scheduler(scheduler.traits.dependencies)
        success, failure, ended = (dependencies.as_targets(kind) if kind else [] for kind in awaited)
        tag = submission.tag(first, count)
        throttled = intent.max_parallel is not None and intent.max_parallel < count and not intent.withheld
        return Request(
            template=template,
            script="" if direct else generate.stub(submission, first, count, scheduler.shell),
            name=reduced_name(default_name(template)),
            tag=tag,
            environment=environment,
            notes=f"{submission.task_path(first)}.notes",
            directory=direct.directory if direct else self._directory,
            messages=submission.messages_path(tag),
            hold=intent.hold_until_complete or intent.withheld or bool(template.submit_as_hold),
            withheld=intent.withheld,
            time_limit=time_limit(template),
            indices=submission.native_indices(count),
            max_parallel=intent.max_parallel if throttled else None,
            after_any=ended + _turn(None if intent.withheld else intent.max_parallel, count, earlier),
            after_success=success,
            after_failure=failure,
            native_options=(template.native_options or {}).get(scheduler.name, ()),
            direct=direct,
            transfer=self._transfer(first, 1),
        )

    def further_run(self, job: JobEntry, number: int, template: JobTemplate) -> Request:
        """A plain native job for one task. `template` has the resources that it is to get."""
        return self.request(job.n, 1)._replace(
            template=template.replace(retry=None) if self.scheduler.traits.retries else template,
            script=generate.stub(self.submission, job.n, 1, self.scheduler.shell, number, job.job_id),
            tag=tag_of_run(self.submission.intent.token, job.n, number),
            notes=run_notes_path(job, number),
            messages=messages_path(job, number),
            hold=False,
            withheld=False,
            raised=frozenset(
                name for name, amount in _AMOUNTS.items() if amount(template) != amount(job.template)
            ),
            time_limit=time_limit(template),
            transfer=self._transfer(job.n, number),
        )

    def _transfer(self, first: int, run: int) -> Transfer | None:
        if not self.submission.intent.transfers:
            return None
        is_sourced = self.submission.sources_environment or (
            run > 1 and bool(self.submission.intent.packed_in)
        )
        return sending.request(
            self.submission, first, run, has_environment=is_sourced and bool(self._environment)
        )

    def _direct(self, template: JobTemplate) -> Direct:
        submission = self.submission
        where = places.fill(
            places.places(template, submission.intent.directory),
            home=submission.intent.home,
            stem=submission.path,
            index=0,
            job_id="",
        )
        return Direct(
            argv=[template.remote_command or "", *(template.args or ())],
            directory=where.directory,
            stdin=where.input,
            stdout=where.output,
            stderr=where.error,
            claim=claim_path(submission, 0),
            sizes=f"{submission.path}.rec"
            if {template.output_path, template.error_path} - {None, os.devnull}
            else None,
        )


def _turn(max_parallel: int | None, count: int, earlier: Sequence[NativeJob]) -> list[Target]:
    """What a native job waits for, so that `max_parallel` holds over all of them."""
    if not max_parallel or not earlier:
        return []
    if count == 1 and all(len(each.jobs) == 1 for each in earlier[-max_parallel:]):
        before = earlier[: max(len(earlier) - max_parallel + 1, 0)]  # single jobs run in lanes
        waited = [*before[::-max_parallel], *(each for each in before[-_MAX_CHAIN:] if len(each.jobs) > 1)]
    elif sum(each.unfinished for each in earlier) + count <= max_parallel:
        waited = []
    else:  # not only for the last one, which may be cancelled while the one before it runs
        waited = list(earlier[::-1])
    unfinished = [each for each in dict.fromkeys(waited) if each.unfinished]
    return [Target(each.handle) for each in unfinished[: max(_MAX_CHAIN, max_parallel)]]
