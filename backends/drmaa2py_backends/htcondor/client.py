"""Running HTCondor's commands: their variables, their messages, and the ClassAds that they print."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import drmaa2py.backend as b

Ad = dict[str, Any]

TAG = "Drmaa2pyTag"
IDS = b.JobIds()
THREAD_VARIABLES = (
    *("CUBACORES", "GOMAXPROCS", "JULIA_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "OPENBLAS_NUM_THREADS", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
    *("TF_LOOP_PARALLEL_ITERATIONS", "TF_NUM_THREADS"),
)
VARIABLES = b.Variables(
    # Any other variable that begins with _CONDOR_ is a setting of the user's.
    of_job=(
        *("_CONDOR_JOB_AD", "_CONDOR_JOB_IWD", "_CONDOR_JOB_PIDS", "_CONDOR_MACHINE_AD", "_CONDOR_SLOT"),
        *("_CONDOR_SCRATCH_DIR", "_CONDOR_BIN", "_CONDOR_CREDS", "_CONDOR_WRAPPER_ERROR_FILE"),
        "_CONDOR_CHIRP_CONFIG",
        *("_CONDOR_ANCESTOR_*", "_CONDOR_Assigned*", "_CHIRP_*", "BATCH_SYSTEM", "TMPDIR", "TMP", "TEMP"),
        *("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    ),
    job_marker="_CONDOR_JOB_AD",
    of_parent=(*THREAD_VARIABLES, "APPTAINER_CACHEDIR", "SINGULARITY_CACHEDIR"),
)
ERRORS = b.error_table(
    {
        b.UserCapReached: ("MAX_JOBS_PER_OWNER",),
        b.CapReached: ("MAX_JOBS_SUBMITTED",),
        b.DeniedByDrmsException: (
            "Permission denied",
            "PERMISSION DENIED",
            "Submit requirement",
            "is disabled",
        ),
        b.DrmCommunicationException: (
            *("Can't find address", "Failed to connect", "Couldn't contact", "Failed to fetch ads"),
            "Neither the environment variable CONDOR_CONFIG",
        ),
        b.InvalidStateException: ("Couldn't find/", "not found", "to be released", "to be continued"),
        b.InvalidArgumentException: (
            *("Parse error", "ERROR: on Line", "is invalid", "must be", "Invalid ", "I don't know about"),
            "MAX_JOBS_PER_SUBMISSION",
        ),
    }
)


class HTCondorClient(b.Client):
    """The commands of the scheduler (the schedd) that the user's configuration names."""

    variables = VARIABLES
    errors = ERRORS

    def ads(self, argv: Sequence[str], constraint: str, attributes: Iterable[str]) -> list[Ad]:
        """What a listing command prints. In JSON, an empty list would be no output at all."""
        return parse_ads(
            self.read([*argv, "-xml", "-attributes", ",".join(attributes), "-constraint", constraint])
        )

    def settings(self, *names: str) -> dict[str, str]:
        """Those of these settings that have a value."""
        answer = self.read(["condor_config_val", "-expand", "-dump", f"^({'|'.join(names)})$"])
        return dict(re.findall(r"^(\w+) = (.+)$", answer.stdout, re.MULTILINE))


def parse_ads(answer: b.Result) -> list[Ad]:
    """Attributes that are expressions are left out. Those of a nested ad count as its parent's."""
    listing = re.search(r"(?s)<classads>(.*)</classads>", answer.stdout)
    if not listing:
        raise b.DrmCommunicationException(
            f"{answer.argv[0]} gave no whole answer: {answer.stderr.strip()[:300]}"
        )
    return [
        {name: _READERS[kind](text) for name, kind, text in re.findall(_ATTRIBUTE, ad)}
        for ad in listing[1].split("\n<c>")[1:]
    ]


def _string(text: str) -> str:
    """Bytes that are not plain ASCII come as in C."""
    for entity, character in _ENTITIES.items():
        text = text.replace(entity, character)
    raw = os.fsencode(text).decode("unicode_escape", "replace")
    return raw.encode("latin-1", "replace").decode(errors="replace")


_ENTITIES = {"&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&amp;": "&"}
_ATTRIBUTE = r'<a n="(\w+)"><([birs])(?:>| v=")([^<]*?)(?:</|"/>)'
_READERS: dict[str, Callable[[str], object]] = {"b": "t".__eq__, "i": int, "r": float, "s": _string}


def one_of(expression: str, values: Iterable[str | int]) -> str:
    """A ClassAd test. The values hold no quote or backslash."""
    items = (f'"{value}"' if isinstance(value, str) else str(value) for value in values)
    return f"member({expression}, {{{','.join(items)}}})"
