"""What a job with retries is told of its own submission, so that `script.sh` can repeat it from inside."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence

import drmaa2py.backend as b

VARIABLE = "_d2_sbatch"
"""It holds shell text. The job's script has it, and the command does not."""
OF_JOB = r"(SLURMD?|PMIX?)_[A-Za-z0-9_]+|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
"""The variables that Slurm may have set for the job itself."""

_MEMORY = ("--mem=", "--mem-per-cpu=", "--mem-per-gpu=")
_OF_FIRST_RUN = ("--array=", "--begin=", "--comment=", "--dependency=", "--exclude=", "--hold", "--output=")
_FOR_HELPER = ("--account=", "--chdir=", "--partition=", "--qos=", "--reservation=", "--wckey=")


def description(
    request: b.Request, options: Sequence[str], variables: Mapping[str, str], directory: str
) -> str:
    """The value of `VARIABLE`, from sbatch's options, variables and directory."""

    def value(start: str) -> str:
        return next((word.removeprefix(start) for word in options if word.startswith(start)), "")

    settings = {
        "job_options": shlex.join(word for word in options if not word.startswith(_OF_FIRST_RUN + _MEMORY)),
        "helper_options": shlex.join(word for word in options if word.startswith(_FOR_HELPER)),
        "memory_option": next((word for word in options if word.startswith(_MEMORY)), ""),
        "excluded": value("--exclude="),
        "comment": value("--comment=").replace(request.tag, ""),
        "log_folder": posixpath.dirname(value("--output=")),
    }
    own = [
        f"export {name}={shlex.quote(text)}" for name, text in variables.items() if re.fullmatch(OF_JOB, name)
    ]
    restore = "; ".join([*own, f"cd {shlex.quote(directory)}"])
    lines = [f"_d2_{name}={shlex.quote(text)}" for name, text in settings.items()]
    return "\n".join([*lines, f"_d2_restore() {{ {restore}; }}"])
