"""How a run ended, by what this supervisor saw or what an earlier one left."""

import math
import os

from . import exit_records
from .dependencies import recorded_ends
from .job import DONE, FAILED, LOST, Run
from .protocol import Record


def recorded_end(run: Run) -> int | None:
    """The ending that a supervisor wrote down just before it died."""
    job = run.job
    state = recorded_ends(job.spec["notes"], job.id, 1).get(run.index)
    return state if state in (DONE, FAILED) else None


def outcome(run: Run, now: float) -> tuple[int, Record]:
    """The final state and its row."""
    result = run.result or _left_by_shell(run, now)
    if run.termination:
        state, why = FAILED, {"reason": run.termination[0], "annotation": run.termination[1]}
    elif result:
        state = DONE if result.get("exit_status") == 0 else FAILED
        why = {"reason": "SIGNALED" if "signal" in result else "EXITED"}
    else:
        state, why = LOST, {}
    return state, {**run.row(now, state), **result, **why, "finished": now}


def _left_by_shell(run: Run, now: float) -> Record:
    """The status of a script that has outlived its supervisor, unless it may have overrun its time."""
    spec = run.job.spec
    status = exit_records.script_status(spec["notes"], run.job.id, run.index)
    try:
        ended_by = min(now, os.path.getmtime(spec["notes"]))
    except OSError:
        return {}
    in_time = ended_by <= min(run.limit_at(), spec.get("deadline", math.inf))
    return {"exit_status": status} if status is not None and in_time else {}
