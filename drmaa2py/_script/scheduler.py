"""The generated lines in which the script speaks its scheduler's language, from the backend's `ShellWords`."""

import functools
from collections.abc import Iterator, Sequence

from drmaa2py._jobs.rows import Intent, Submission
from drmaa2py._model.enums import TerminationReason
from drmaa2py._model.templates import JobTemplate
from drmaa2py._script.text import assignments, fill, fixed, function
from drmaa2py.backend import ShellWords

_CAUSES_OF_REQUEUES = {TerminationReason.PREEMPTED, TerminationReason.NODE_FAILURE}


@functools.lru_cache
def functions(words: ShellWords) -> str:
    """What is the same for all its jobs."""
    identify = [
        f'if [ "$1" = 1 ]; then _d2_part_id="{words.job_id}"; _d2_id=$_d2_part_id _d2_native=0',
        f'else _d2_part_id="{words.array_id}" _d2_id="{words.task_id}" _d2_native="{words.index}"; fi',
        f'_d2_slots="{words.slots}"; _d2_slots=${{_d2_slots:-$_d2_min_slots}}',
        f'_d2_messages="{words.messages}" _d2_messages_file="{words.messages_file}"',
    ]
    parts = [
        assignments({name: getattr(words, name) for name in ("tracking", "suspend_signal")}),
        assignments({"announces_end": words.announces_end and bool(words.suspend_signal)}),
        function("_d2_identify", identify),
        function("_d2_is_ending", ["(", fill(words.is_ending, signal='"$_d2_first_caught"'), ")"]),
    ]
    if words.suspend_signal:
        parts += [fixed("suspending"), function("_d2_is_suspending", [f"({words.is_suspending})"])]
    if words.messages:
        parts.append(messages(words))
    if words.cgroup:
        count = f'_d2_count_memory_kills "{words.cgroup}" /proc/self/cgroup /sys/fs/cgroup'
        parts += [fixed("memory"), function("_d2_memory_kills", [count])]
    return "\n".join(parts)


def messages(words: ShellWords) -> str:
    """`messages.sh` with its settings."""
    names = ("memory_message", "time_message", "preemption_message", "node_message")
    return f"{fixed('messages')}\n{assignments({name: getattr(words, name) for name in names})}"


def functions_for(words: ShellWords, submission: Submission) -> str:
    forbid = function("_d2_forbid_requeue", _forbid_requeue(words, submission.template()))
    return f"{forbid}\n{function('_d2_scheduler_variables', _variables(words, submission))}"


def _forbid_requeue(words: ShellWords, template: JobTemplate) -> Iterator[str]:
    """A job may be requeued until it has begun, so that a machine which fails before that costs it nothing."""
    forbid, retry = f"({words.forbid_requeue}) </dev/null >/dev/null &", template.retry
    if not words.forbid_requeue or (template.rerunnable and not retry):
        return
    if retry and (words.requeue or template.rerunnable or {*retry.on} & _CAUSES_OF_REQUEUES):
        yield '[ "$_d2_attempt" -ge "$_d2_attempts" ] || return'
    yield forbid


def _variables(words: ShellWords, submission: Submission) -> Iterator[str]:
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
