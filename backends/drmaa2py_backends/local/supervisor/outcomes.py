"""How a run ended, by what this supervisor saw or what an earlier one left."""

from .dependencies import recorded_ends
from .job import DONE, FAILED, LOST, Run
from .protocol import Record
from .records import Attempt


def recorded_end(run: Run) -> int | None:
    """The ending that a supervisor wrote down just before it died."""
    job = run.job
    state = recorded_ends(job.spec["notes"], job.id, 1).get(run.index)
    return state if state in (DONE, FAILED) else None


def outcome(run: Run, attempt: Attempt | None, now: float) -> tuple[int, Record]:
    """The final state and its row. The state is the one that the library decides from that row and the record."""
    result = run.result or ({"exit_status": attempt.status} if attempt and attempt.status is not None else {})
    has_failed = bool(attempt and attempt.has_failed)
    if run.termination:
        state, why = FAILED, {"reason": run.termination[0], "annotation": run.termination[1]}
    elif result or has_failed:
        state = DONE if result.get("exit_status") == 0 and not has_failed else FAILED
        why = {"reason": "SIGNALED" if "signal" in result else "EXITED"}
    else:
        state, why = LOST, {}
    finished = result.get("finished", now)
    return state, {**run.row(finished, state), **result, **why, "finished": finished}
