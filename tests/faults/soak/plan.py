"""The jobs of a soak, and what each will do if it runs."""

import random
from typing import NamedTuple

from drmaa2py import Retry, TerminationReason

from ..site import RUN_LOG

KINDS = ("after_success", "after_failure", "after_any")
SUCCEEDS, ASKS_FOR_MORE, IS_KILLED = "exit 0", "exit 75", "kill -KILL $$"
#: These two never end by themselves: the first meets its time limit, and the second waits for a cancel.
OVERRUNS, LINGERS = "overrun", "linger"
FAILURES = (*(f"exit {status}" for status in (1, 1, 3, 3, 97, 98, 99, 100, 137, 255)), IS_KILLED)
#: Grid Engine requeues a job from inside after the first two reasons, and needs a caller after a time limit.
RETRY = Retry(3, on=[TerminationReason.SIGNALED, TerminationReason.TIME_LIMIT], time_factor=100)
SHORT_LIMIT = "5s"
#: The ways of a batch's jobs, by how often they are chosen.
STYLES = {
    "plain": 8,
    "retried": 6,
    "overrunning": 3,
    "cancelled while held": 1,
    "cancelled between attempts": 2,
}
#: Each attempt adds the name of its host to this file.
HOST_LOG = "hosts"
#: The runner's process is the last but one argument of the worker, which is a packed command's parent or its Python's.
_KILLS_ITS_SHARED_JOB = (
    'w=$PPID; [ "$(ps -o comm= -p $w)" != python3 ] || w=$(ps -o ppid= -p $w); '
    "kill -KILL $(ps -ww -o args= -p $w | awk '{ print $(NF - 1) }'); await never"
)


class Task(NamedTuple):
    name: str
    attempts: tuple
    """How each attempt ends. None may follow the last."""


class Prerequisite(NamedTuple):
    kind: str
    batch: "Batch"
    position: int | None
    """None for all of the batch."""

    @property
    def tasks(self):
        return self.batch.tasks if self.position is None else [self.batch.tasks[self.position]]


class Batch(NamedTuple):
    """The jobs of one call."""

    key: str
    style: str
    is_array: bool
    tasks: list
    prerequisites: list
    gate: str | None
    """A file that its jobs wait for, so that they are still there when their dependants are submitted."""
    per_job: int = 1
    at_once: int = 1

    @property
    def form(self):
        return "packed commands" if self.per_job > 1 else "array tasks" if self.is_array else "single jobs"

    def submit(self, site, session, ids):
        """Returns the ids of its jobs by their names, and that of an array by its key."""
        fields = self._settings(ids)
        if self.is_array:
            template = self._template(site, self.tasks, fields)
            array = session.run_array(template, range(len(self.tasks)), key=self.key)
            jobs, whole = array.jobs, {self.key: array.job_array_id}
        else:
            templates = [
                self._template(site, [task], fields).replace(priority=-(n % 2 * (self.per_job == 1)) or None)
                for n, task in enumerate(self.tasks)
            ]
            keys, whole = [task.name for task in self.tasks], {}
            jobs = session.run_jobs(templates, keys=keys, per_job=self.per_job, at_once=self.at_once)
        return whole | {task.name: job.job_id for task, job in zip(self.tasks, jobs, strict=True)}

    def _settings(self, ids):
        fields = {
            "submit_as_hold": self.style == "cancelled while held",
            "retry": None if self.style in ("plain", "cancelled while held") else RETRY,
            "time_limit": SHORT_LIMIT if self.style == "overrunning" else None,
        }
        for each in self.prerequisites:
            is_whole_array = each.batch.is_array and each.position is None
            names = [each.batch.key] if is_whole_array else [task.name for task in each.tasks]
            fields.setdefault(each.kind, []).extend(ids[name] for name in names)
        return fields

    def _template(self, site, tasks, fields):
        lines = [
            f'note() {{ echo "{self.key}.$n:$DRMAA2PY_ATTEMPT:$1" >>{RUN_LOG}; }}',
            f"n=${{DRMAA2PY_INDEX:-{self.tasks.index(tasks[0])}}}",
            f'await() {{ until [ -e "$1" ] || [ ! -e {RUN_LOG} ]; do sleep "${{2-1}}"; done; }}',
            "note begins",
            f'read -r host </proc/sys/kernel/hostname; echo "$host" >>{HOST_LOG}',
            "case $n:$DRMAA2PY_ATTEMPT in",
            *(
                f"{self.tasks.index(task)}:{number}) {self._attempt(ending, number)} ;;"
                for task in tasks
                for number, ending in enumerate(task.attempts, 1)
            ),
            "esac",
        ]
        return site.template(lines, **fields)

    def _attempt(self, ending, number):
        if (ending, number, self.at_once) == (IS_KILLED, 1, 1) and self.per_job > 1:
            ending = _KILLS_ITS_SHARED_JOB
        if ending in (OVERRUNS, LINGERS):
            return "await never 5"
        return f"await {self.gate or RUN_LOG}; note ends; {ending}"


def plan(count, seed):
    """A list of pipelines, each a list of batches. Most prerequisites are in the same pipeline."""
    pipelines, batches, dice = [], [], random.Random(seed)
    while count:
        pipelines.append(pipeline := [])
        for _ in range(dice.randint(1, 6)):
            size = min(dice.choices([1, dice.randint(2, 4), dice.randint(5, 24)], [12, 7, 1])[0], count)
            if not size:
                break
            earlier = [*pipeline * 4, *batches[-len(pipeline) - 3 :]] if dice.random() < 0.8 else []
            gate = None if pipeline else f"gate{len(pipelines)}"
            pipeline.append(_batch(f"b{len(batches)}", size, earlier * bool(pipeline), gate, dice))
            batches.append(pipeline[-1])
            count -= size
    return pipelines


def _batch(key, size, earlier, gate, dice):
    (style,) = dice.choices(list(STYLES), list(STYLES.values()))
    failure_rate = dice.choice([0, 0.5])
    tasks = [Task(f"{key}.{n}", _attempts(style, failure_rate, dice)) for n in range(size)]
    chosen = {batch.key: batch for batch in dice.choices(earlier, k=dice.choice([1, 1, 2]) if earlier else 0)}
    prerequisites = [
        Prerequisite(dice.choice(KINDS), batch, dice.choice([None, dice.randrange(len(batch.tasks))]))
        for batch in chosen.values()
    ]
    batch = Batch(key, style, size > 1 and dice.random() < 0.7, tasks, prerequisites, gate)
    return _perhaps_packed(batch, random.Random(repr(tasks)))


def _perhaps_packed(batch, dice):
    """In some, the first command takes its shared job with it."""
    if len(batch.tasks) == 1 or batch.style == "cancelled while held" or dice.random() < 0.5:
        return batch
    batch = batch._replace(is_array=False, per_job=dice.randint(2, 8), at_once=dice.choice([1, 1, 2]))
    if len(batch.tasks) >= 8:  # with that many for each worker, `plain_worker.py` starts them
        batch = batch._replace(per_job=len(batch.tasks), at_once=1 + (len(batch.tasks) >= 16))
    if batch.style in ("plain", "retried") and dice.random() < 0.6:
        attempts = (IS_KILLED,) if batch.style == "plain" else (IS_KILLED, SUCCEEDS)
        batch.tasks[0] = batch.tasks[0]._replace(attempts=attempts)
    return batch


def _attempts(style, failure_rate, dice):
    last = dice.choice(FAILURES) if dice.random() < failure_rate else SUCCEEDS
    if style == "cancelled between attempts":
        return ASKS_FOR_MORE, LINGERS
    if style not in ("retried", "overrunning"):
        return (last,)
    attempts = [OVERRUNS] * (style == "overrunning")
    attempts += dice.choices([ASKS_FOR_MORE, IS_KILLED], [3, 1], k=dice.choice([0, 1, 1, 2, 3]))
    attempts += [last] * (RETRY.attempts if last == IS_KILLED else 1)
    return tuple(attempts[: RETRY.attempts])
