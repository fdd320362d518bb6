"""The generated lines in which the script speaks its scheduler's language, from the backend's `ShellWords`."""

import re
from collections.abc import Iterator, Sequence

from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import fill
from drmaa2py.backend import ShellWords

_CAUSES_OF_REQUEUES = {TerminationReason.PREEMPTED, TerminationReason.NODE_FAILURE}


def identify(words: ShellWords, template: JobTemplate) -> list[str]:
    return [
        f'if [ "$1" = 1 ]; then _d2_part_id="{words.job_id}"; _d2_id=$_d2_part_id _d2_native=0',
        f'else _d2_part_id="{words.array_id}" _d2_id="{words.task_id}" _d2_native="{words.index}"; fi',
        f'_d2_slots="{words.slots}"; _d2_slots=${{_d2_slots:-{template.min_slots or 1}}}',
        f'_d2_messages="{words.messages}" _d2_messages_file="{words.messages_file}"',
    ]


def begin(words: ShellWords, template: JobTemplate) -> Iterator[str]:
    """A job may be requeued until it has begun, so that a machine which fails before that costs it nothing."""
    forbid, retry = f"({words.forbid_requeue}) </dev/null >/dev/null &", template.retry
    if not words.forbid_requeue or (template.rerunnable and not retry):
        return
    if retry and (words.requeue or template.rerunnable or {*retry.on} & _CAUSES_OF_REQUEUES):
        yield f'if [ "$_d2_attempt" -ge "$_d2_attempts" ]; then {forbid} fi'
    else:
        yield forbid


def check_memory(words: ShellWords, function: str = "_d2_note_memory_kill") -> Iterator[str]:
    if words.cgroup:
        yield f'{function} "{words.cgroup}" /proc/self/cgroup /sys/fs/cgroup'


def has_native_limit(words: ShellWords, submission: Submission) -> bool:
    """The scheduler's clock cannot tell such a limit from the template's rounded one, if they are equal."""
    if not (words.limit_option and (options := submission.template().native_options)):
        return False
    return bool(re.search(words.limit_option, " ".join(options.get(submission.table.scheduler.name, ()))))


def variables(words: ShellWords, submission: Submission) -> Iterator[str]:
    """They are set last, in the command's own process, since the script and its launchers need the real ones."""
    yield fill(
        words.variables, input='"$_d2_input"', output='"$_d2_output"', error='"${_d2_error:-$_d2_output}"'
    )
    if indices := submission.indices:
        yield fill(
            words.in_array,
            index="$_d2_index",
            first=indices[0],
            last=indices[-1],
            step=step(indices),
            count=len(indices),
            collides=int(_collides(indices, submission.intent)),
        )
    elif submission.intent.count > 1 and (submission.template().nodes or 1) == 1:
        yield words.outside_array  # on several machines, the command's own launcher finds its task by them


def step(indices: Sequence[int]) -> int:
    return indices.step if isinstance(indices, range) else 1


def _collides(indices: Sequence[int], intent: Intent) -> bool:
    """Native arrays that lack the user's indices count from 1."""
    is_renumbered = not intent.own_indices and (indices[0], indices[-1]) != (1, len(indices))
    return is_renumbered and intent.native_size > 1 and indices[0] <= intent.native_size
