"""The variables of Slurm's commands, and those that describe a parent job."""

import posixpath
import re
from collections.abc import Mapping

from drmaa2py.backend import JobTemplate, without

_OTHER_CLUSTER = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")
# The other SBATCH_ variables are a site's or a user's defaults, and options beat them.
_NOT_FOR_SBATCH = (
    *_OTHER_CLUSTER,
    *("SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_GET_USER_ENV", "SBATCH_DEBUG"),
    *("SBATCH_INPUT", "SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"),
    "SLURM_EXPORT_ENV",  # srun in the job would obey it, and drop the job's variables
)
# A variable yields only to its own option or a rival of that, and a field may need no option or another.
_OVERRULED_BY = {
    "exclusive": ("SBATCH_EXCLUSIVE",),
    "features": ("SBATCH_CONSTRAINT",),
    "gpus": ("SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_SOCKET", "SBATCH_GPUS_PER_TASK"),
    "min_slots": ("SBATCH_CPUS_PER_GPU", "SBATCH_OVERCOMMIT"),
    "min_phys_memory": ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
    "warning_time": ("SBATCH_SIGNAL",),
}
_NEED_GPUS = ("SBATCH_CPUS_PER_GPU", "SBATCH_MEM_PER_GPU", "SBATCH_GPU_BIND", "SBATCH_GPU_FREQ")
_RESOURCE_LISTS = ("SBATCH_GRES", "SBATCH_TRES_PER_TASK")
_ENTRIES = {"gpus": r"(gres[:/])?gpu\b", "min_slots": r"cpu\b"}
"""The entries of those lists that a field replaces."""
SETTINGS = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_TIME_FORMAT", "SLURM_MPI_TYPE")
_PARENT_DEVICES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK")
_PARENT_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_MEM_BIND", "PMI_", "PMIX_")


def for_queries(environment: dict[str, str]) -> dict[str, str]:
    """No filters or formats, times in seconds since 1970, and lists of tasks in full."""
    kept = without(environment, _OTHER_CLUSTER, "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_")
    return {**kept, "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


def for_sbatch(environment: Mapping[str, str], template: JobTemplate) -> dict[str, str]:
    """Defaults apply only where the template is silent."""
    given = {name for name in _OVERRULED_BY if getattr(template, name) is not None}
    given |= {"gpus"} if template.gpu_type else set()
    overruled = [name for field in given for name in _OVERRULED_BY[field]]
    kept = without(dict(environment), {*_NOT_FOR_SBATCH, *overruled, *(_NEED_GPUS * (template.gpus == 0))})
    replaced = [_ENTRIES[field] for field in given & _ENTRIES.keys()]
    for name in kept.keys() & _RESOURCE_LISTS:
        entries = kept.pop(name).split(",")
        if left := [entry for entry in entries if not any(re.match(start, entry) for start in replaced)]:
            kept[name] = ",".join(left)
    return kept


def inheritable(environment: dict[str, str]) -> dict[str, str]:
    """Slurm overwrites only some of a parent's variables, and srun obeys the rest."""
    parent = environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID")
    if not parent:
        return without(environment, (), "SLURM_JOB_", "SLURM_ARRAY_")
    kept = without(environment, _PARENT_DEVICES, *_PARENT_PREFIXES)
    if parent in kept.get("TMPDIR", ""):  # a site's scratch folder, which goes when the parent ends
        del kept["TMPDIR"]
    return {**kept, **{name: environment[name] for name in SETTINGS if name in environment}}


def export_file(environment: Mapping[str, str], srun: str | None) -> bytes:
    """The content for `--export-file`. Without a PATH, the job would find no srun, and srun no command."""
    folders = ["/usr/local/bin", "/usr/bin", "/bin", *([posixpath.dirname(srun)] if srun else [])]
    variables = {"PATH": ":".join(dict.fromkeys(folders)), **environment}
    return "".join(f"{name}={value}\0" for name, value in variables.items()).encode(errors="surrogateescape")
