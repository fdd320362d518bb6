"""What a job's process takes over from its caller besides variables and umask: niceness, limits, CPUs and groups.

They are JSON values, stored in the job's spec. A process cannot lower its niceness, raise a hard limit or
change its groups, so a job that needs that of the supervisor is started by a `launcher`.
"""

import contextlib
import functools
import os
import resource
import sys

from .protocol import Record

_UNLIMITED = resource.RLIM_INFINITY
_NO_LIMIT = [_UNLIMITED, _UNLIMITED]
_LIMITS = {name[7:]: getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
_LIMITS.pop("OFILE", None)  # another name of NOFILE
_IS_LINUX = sys.platform == "linux"


def current() -> Record:
    """Those of the calling thread."""
    return {
        "nice": os.getpriority(os.PRIO_PROCESS, 0),
        "limits": _named(*map(resource.getrlimit, _LIMITS.values())),
        "cpus": sorted(os.sched_getaffinity(0)) if _IS_LINUX else [],
        "policy": os.sched_getscheduler(0) if _IS_LINUX else 0,
        "groups": [os.getegid(), *sorted(os.getgroups())],
    }


own = functools.cache(current)
"""For a process that starts jobs. Only an outsider changes its attributes, so it looks again now and then."""


@functools.lru_cache(maxsize=1)
def _named(*limits: tuple[int, int]) -> Record:
    return {name: list(pair) for name, pair in zip(_LIMITS, limits, strict=True) if list(pair) != _NO_LIMIT}


def can_reach(had: Record, wanted: Record) -> bool:
    """Whether the child of a process with the attributes `had` can take on those `wanted`."""
    return had == wanted or (
        had["nice"] <= wanted["nice"]
        and (had["policy"], had["groups"]) == (wanted["policy"], wanted["groups"])
        and all(
            _rank(wanted["limits"].get(name, _NO_LIMIT)[1]) <= _rank(hard)
            for name, (_, hard) in had["limits"].items()
        )
    )


def apply(wanted: Record) -> None:
    """Take on these attributes, or the nearest that the system allows."""
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, wanted["nice"])
    if wanted["cpus"]:
        with contextlib.suppress(OSError):  # A control group may have none of these CPUs.
            os.sched_setaffinity(0, wanted["cpus"])
    for name, number in _LIMITS.items():
        ceiling = resource.getrlimit(number)[1]
        soft, hard = (min(limit, ceiling, key=_rank) for limit in wanted["limits"].get(name, _NO_LIMIT))
        resource.setrlimit(number, (soft, hard))


def raise_soft_limits() -> None:
    """Those that would end a long-lived process, which works for other callers too."""
    for name in ("CPU", "FSIZE", "AS", "DATA"):
        hard = resource.getrlimit(_LIMITS[name])[1]
        with contextlib.suppress(OSError, ValueError):  # macOS has lower ceilings than it reports
            resource.setrlimit(_LIMITS[name], (hard, hard))


def _rank(limit: int) -> float:
    return float("inf") if limit == _UNLIMITED else limit
