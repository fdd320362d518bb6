"""Running Slurm's commands: their variables, their messages, and the formats of ids, host lists and tables."""

import itertools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import drmaa2py.backend as b

FIELDS_AT_FAULT = {
    "Invalid partition name": "queue_name",
    "Invalid account": "accounting_id",
    "Invalid feature": "features",
    "Invalid node name": "excluded_machines or candidate_machines",
    "Invalid generic resource": "gpus or gpu_type",
    "Memory specification can not be satisfied": "min_phys_memory or memory_per_slot",
    "Temporary disk specification can not be satisfied": "disk",
    "Requested time limit is invalid": "time_limit",
    "Time limit specification required": "time_limit",
    "Requested reservation is invalid": "reservation_id",
    "Invalid --nice value": "priority",
    "unrecognized option": "native_options",
}
ERRORS = b.error_table(
    {
        b.OutcomeUnknown: (
            "Socket timed out",
            "(send failure)",
            "(receive failure)",
            "Zero Bytes were transmitted or received",
            "(shutdown failure)",
            "Unexpected message received",
            "Message send failure",
            "Message receive failure",
            "Communication shutdown failure",
            "Insane message length",
            "missing socket",
            "Connection timed out",
            "Connection reset",
            "Connection closed",
            "Broken pipe",
        ),
        b.DrmCommunicationException: (
            "Unable to contact slurm controller",
            "Problem talking to",
            "Protocol authentication error",
            "in standby mode",
            "Could not establish a configuration source",
            "Unable to process configuration file",
            "Communication connection failure",
            "Incompatible versions of client and server",
        ),
        b.UserCapReached: ("AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit"),
        b.CapReached: ("MaxSubmitJob", "GrpSubmitJobs"),
        b.TryLaterException: (
            "temporarily unable to accept job",
            "job queue full",
            "MaxJobCount limit reached",
            "System submissions disabled",
            "Job creation temporarily disabled",
            "Rate limit exceeded",
            "Job can not be altered now",
            "Required partition not available",
            "Requested reservation is in use",
        ),
        b.DeniedByDrmsException: (
            "Access/permission denied",
            "Invalid user id",
            "Access denied to requested reservation",
            "group not permitted",
            "Job violates accounting/QOS policy",
            "Invalid --nice value",
            "cli_filter plugin terminated",
            "Plugin stack",
            "couldn't identify configured TRES",  # under PrivateData, 22.05 does not tell a user what they are
        ),
        b.InvalidStateException: (
            "Job is pending execution",
            "Job is not suspended",
            "Job has already finished",
            "already completing or completed",
            "presently disabled",
            "Invalid job id specified",
        ),
        b.InvalidArgumentException: (
            *FIELDS_AT_FAULT,
            "Invalid qos",
            "Invalid Trackable RESource",
            "Invalid preferred feature",
            "Invalid time-min",
            "Invalid license",
            "Invalid wckey",
            "Invalid job array specification",
            "Invalid numeric value",
            "Invalid time specified",
            "invalid number of nodes",
            "are mutually exclusive",
            "Job dependency problem",
            "Requested node configuration is not available",
            "Requested partition configuration not available",
            "More processors requested than permitted",
            "Node count specification invalid",
            "No partition specified or system default partition",
            "other parameter too long",
            "Requested nodes are busy",
            "overlaps with another reservation",
            "Duplicate reservation name",
        ),
    }
)
GONE = ("Invalid job id specified", "already completing or completed", "Job has already finished")
NO_MATCH = "No active jobs match"

TOKEN = "SLURM_JWT"
"""A credential. Slurm's commands need it where it is set, and no job gets it."""
VARIABLES = b.Variables(
    of_job=("SLURM_JOB_*", "SLURM_ARRAY_*", TOKEN),
    job_marker="SLURM_JOB_ID",
    # Slurm overwrites only some of a parent's variables, and srun obeys the rest.
    of_parent=(
        *("SLURM_*", "SLURMD_*", "SRUN_*", "SBATCH_MEM_BIND*", "PMI_*", "PMIX_*"),
        *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"),
    ),
    unwanted=("SLURM_CLUSTERS", "SQUEUE_*", "SACCT_*", "SCANCEL_*", "SCONTROL_*"),
    # Times in seconds since 1970, and lists of tasks in full.
    fixed={"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"},
)
_SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_TIME_FORMAT", "SLURM_MPI_TYPE")

IDS = b.JobIds(job=r"[0-9]{1,10}(?:\+[0-9]{1,5})?", task="{}_{}")
"""A part of a heterogeneous job is `123+1`."""
_LISTED_ID = rf"({IDS.job})(?:_([0-9]{{1,10}})|_\[([^%\]]*)(?:%[0-9]+)?\])?"
_FIRST_FEDERATED_ID = 1 << 26  # the top 6 of 32 bits number the cluster that took the job
_ARGUMENT_BYTES = 120_000  # Linux takes 131,071
_MAX_HOSTS = 1_000_000


class SlurmClient(b.Client):
    """The commands of the cluster that the site option names, or else of this machine's slurm.conf."""

    variables = VARIABLES
    errors = ERRORS
    complaint = r"^scancel: (error|fatal): "  # it exits 0 after most of its failures

    def on(self, cluster: str) -> "SlurmClient":
        """The client for a `Handle.cluster`."""
        return SlurmClient(self.site._replace(options={"cluster": cluster})) if cluster else self

    def aimed(self, argv: Sequence[str]) -> list[str]:
        """A command line that reaches this cluster."""
        cluster = self.site.options.get("cluster")
        return [argv[0], *([f"--clusters={cluster}"] if cluster else []), *argv[1:]]

    def run(self, argv: Sequence[str], *, timeout: float | None = None, stdin: str | None = None) -> b.Result:
        return self.host.run(self.aimed(argv), stdin=stdin, environment=self.environment(), timeout=timeout)

    def squeue(self, options: Sequence[str], fields: Sequence[str], *empty_if: str) -> list[list[str]]:
        """The waiting tasks of an array are one row. `empty_if` are complaints which mean that nothing matches."""
        separator = _new_separator()
        # A field with a suffix and no width is neither padded nor cut.
        layout = "--Format=" + ",".join(f"{name}:{separator}" for name in fields)
        result = self.read(["squeue", "--all", *options, layout], *empty_if)
        if any(piece in result.stderr for piece in empty_if):
            return []
        return _rows(result, separator, len(fields))

    def sacct(self, job_ids: Collection[str], fields: Sequence[str]) -> list[list[str]]:
        """The rows of these jobs and of their steps."""
        separator = _new_separator()
        argv = ["sacct", "--parsable", f"--delimiter={separator}", "--format=" + ",".join(fields)]
        if any(job_id.isdecimal() and int(job_id) >= _FIRST_FEDERATED_ID for job_id in job_ids):
            argv.append("--federation")
        size = _ARGUMENT_BYTES // (max(map(len, job_ids), default=0) + 1)
        answers = (
            self.read([*argv, "--jobs=" + ",".join(some)]) for some in b.batches(sorted(job_ids), size)
        )
        return [row for answer in answers for row in _rows(answer, separator, len(fields))]

    def show(self, kind: str, *, if_permitted: bool = False) -> str:
        """All nodes, partitions or reservations. With `if_permitted`, nothing if the site keeps them private."""
        try:
            result = self.read(["scontrol", "--all", "--oneliner", "show", kind])
        except b.DeniedByDrmsException as denial:
            if if_permitted:
                return ""
            raise b.explained(
                denial, f"this site shows its {kind}s only to administrators (PrivateData)"
            ) from None
        if not result.stdout.endswith("\n"):
            raise partial_answer(result)
        return result.stdout


def partial_answer(result: b.Result) -> b.Drmaa2Exception:
    error = result._replace(stdout="").error(default=b.DrmCommunicationException)
    return b.explained(error, "the answer is empty or cut short")


def _new_separator() -> str:
    """Slurm escapes nothing, so a job's name could forge a row with any separator that is known beforehand."""
    return f"|{os.urandom(4).hex()}|"


def _rows(result: b.Result, separator: str, width: int) -> list[list[str]]:
    """The rows below the header, which proves that an empty list is an answer."""
    *cells, rest = result.stdout.split(separator)
    # A wrapper's banner before the header is part of its first cell; one after the rows is whole lines.
    if not cells or len(cells) % width or not (rest.startswith("\n") and rest.endswith("\n")):
        raise partial_answer(result)
    cells[::width] = [first[1:] for first in cells[::width]]  # the line break that ends the row before
    return [cells[at : at + width] for at in range(width, len(cells), width)]


def settings_in(environment: Mapping[str, str]) -> dict[str, str]:
    """The SLURM_ variables that are the user's own, and neither describe a job nor stand for options."""
    return {name: environment[name] for name in _SETTINGS if name in environment}


def token_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {TOKEN: environment[TOKEN]} if TOKEN in environment else {}


def split_id(text: str) -> tuple[str, Sequence[range]]:
    """The job or array, and any tasks, from `123`, `123_4` or `123_[1-5,7%2]`. Raises ValueError."""
    if not (match := re.fullmatch(_LISTED_ID, text)):
        raise ValueError("no job id")
    job_id, task, group = match.groups()
    if task:
        return job_id, (range(int(task), int(task) + 1),)
    return job_id, () if group is None else _group(group)


@lru_cache(64)
def _group(text: str) -> Sequence[range]:
    """Slurm lists an array with a step index by index, so that is folded up again."""
    if "-" not in text and text.count(",") > 1:
        indices = list(map(int, text.split(",")))
        evenly = range(indices[0], indices[-1] + 1, max(indices[1] - indices[0], 1))
        if evenly[: len(indices) + 1] == evenly and indices == list(evenly):
            return (evenly,)
    return tuple(b.parse_ranges(text))


def expand_hosts(text: str) -> list[str]:
    """The names in a list such as `a,r[08-10]x[1-2]`. Raises ValueError."""
    if "[" not in text:
        return [name for name in text.split(",") if name]
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        pieces = re.split(r"\[([^\]]*)\]", pattern)
        choices = [_numbers(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
        names += map("".join, itertools.islice(itertools.product(*choices), _MAX_HOSTS + 1))
        if len(names) > _MAX_HOSTS:
            raise ValueError("the host list is too long")
    return names


def _numbers(text: str) -> list[str]:
    ranges = b.parse_ranges(text)
    if sum(map(len, ranges)) > _MAX_HOSTS:
        raise ValueError("the host list is too long")
    widths = [len(item.partition("-")[0]) for item in text.split(",")]
    return [str(number).zfill(width) for run, width in zip(ranges, widths, strict=True) for number in run]


def compress_hosts(names: Collection[str]) -> str:
    """`n[01-03],x` for n01, n02, n03 and x, so that thousands fit in one argument."""
    groups: dict[tuple[str, int], list[int]] = {}
    for name in sorted(names):
        stem = name.rstrip("0123456789")
        groups.setdefault((stem, len(name) - len(stem)), []).append(int(name[len(stem) :] or 0))
    return ",".join(_host_range(stem, width, numbers) for (stem, width), numbers in groups.items())


def _host_range(stem: str, width: int, numbers: Sequence[int]) -> str:
    if len(numbers) == 1:
        return f"{stem}{numbers[0]:0{width}}" if width else stem
    ends = ([run[0], run[-1]] if len(run) > 1 else run for run in b.runs(numbers))
    return f"{stem}[{','.join('-'.join(f'{end:0{width}}' for end in pair) for pair in ends)}]"
