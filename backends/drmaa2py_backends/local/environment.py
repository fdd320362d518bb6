"""What a job takes over from its caller."""

import os
import sys
from typing import Any

from drmaa2py.backend import without

DEVICES = "CUDA_VISIBLE_DEVICES"
CALLERS_DEVICES = "DRMAA2PY_LOCAL_CALLERS_DEVICES"
"""In a job that was given GPUs: what its caller had. A job that it submits chooses among those again."""
ALL_DEVICES = "all"


def inheritable(environment: dict[str, str]) -> dict[str, str]:
    # One search of the joined names is several times quicker than a test of each.
    if "DRMAA2PY_LOCAL_" not in "\0".join(environment):
        return environment
    devices = environment.get(CALLERS_DEVICES)
    inherited = without(environment, () if devices is None else (DEVICES,), "DRMAA2PY_LOCAL_")
    return inherited if devices is None or devices == ALL_DEVICES else {**inherited, DEVICES: devices}


def as_utf8(value: Any) -> Any:
    """Text respelled so that the supervisor, which always uses UTF-8, passes on the caller's own bytes."""
    if sys.getfilesystemencoding() == "utf-8":
        return value
    if isinstance(value, str):
        return os.fsencode(value).decode(errors="surrogateescape")
    if isinstance(value, dict):
        return {as_utf8(key): as_utf8(item) for key, item in value.items()}
    return [as_utf8(item) for item in value] if isinstance(value, list | tuple) else value
