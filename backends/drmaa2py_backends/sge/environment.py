"""The variables of Grid Engine's commands, and those that it gives a job."""

from drmaa2py.backend import without

# They change what the commands print. SGE_LONG_QNAMES=-1 even aborts qstat 8.1.9.
_FORMATS = ("MORE_INFO", "SGE_ENABLE_MSG_ID", "SGE_LOAD_AVG", "SGE_ND", "SGE_GDI_REQUEST_REDUCE_LEVEL")
_FORMAT_PREFIXES = ("SGE_LONG_", "SGE_QSTAT_", "SGE_DEBUG_", "SGE_COMMLIB_DEBUG")

# The execution host sets these, also under `qsub -V`.
_JOB = (
    *("JOB_ID", "NSLOTS", "NHOSTS", "NQUEUES", "PE_HOSTFILE", "ARC", "ENVIRONMENT", "HOSTNAME", "JOB_NAME"),
    *(
        "JOB_SCRIPT",
        "QUEUE",
        "REQNAME",
        "REQUEST",
        "RESTARTED",
        "TMP",
        "TMPDIR",
        "SGE_ARCH",
        "SGE_BINARY_PATH",
    ),
)
_JOB_PREFIXES = (
    *("SGE_O_", "SGE_TASK_", "SGE_JOB_", "SGE_STD", "SGE_HGR_", "SGE_CKPT_"),
    *("SGE_CWD_PATH", "SGE_ACCOUNT", "SGE_BINDING", "SGE_RSH_COMMAND"),
)
# Outside a job, variables with such common names are the user's own.
_COMMON_NAMES = ("PE", "CUDA_VISIBLE_DEVICES")


def for_commands(environment: dict[str, str]) -> dict[str, str]:
    """Times are read and printed in the client's zone, with no offset, so that zone is UTC."""
    fixed = {"TZ": "UTC0", "LC_ALL": "C", "SGE_SINGLE_LINE": "1"}
    return without(environment, _FORMATS, *_FORMAT_PREFIXES) | fixed


def inheritable(environment: dict[str, str]) -> dict[str, str]:
    inside_job = "SGE_JOB_SPOOL_DIR" in environment
    return without(environment, _JOB + _COMMON_NAMES if inside_job else _JOB, *_JOB_PREFIXES)


def common_folder(environment: dict[str, str]) -> str:
    """Where the cell keeps its shared files. Debian's commands need no SGE_ROOT, as they bring their own."""
    root = environment.get("SGE_ROOT") or "/var/lib/gridengine"
    return f"{root}/{environment.get('SGE_CELL') or 'default'}/common"
