"""What the job script must know of this scheduler."""

from drmaa2py.backend import ShellWords
from drmaa2py_backends.htcondor.client import THREAD_VARIABLES

# HTCondor has no variable for a job's id.
ENVIRONMENT = '"DRMAA2PY_CLUSTER=$(Cluster) DRMAA2PY_PROCESS=$(Process)"'
REQUEUE_STATUS = 99

SHELL = ShellWords(
    job_id="$DRMAA2PY_CLUSTER",
    array_id="$DRMAA2PY_CLUSTER",
    index="$DRMAA2PY_PROCESS",
    task_id="$DRMAA2PY_CLUSTER.$DRMAA2PY_PROCESS",
    slots="""$(command -p sed -n 's/^Cpus = \\([0-9]*\\).*/\\1/p' "${_CONDOR_MACHINE_AD:-/dev/null}")""",
    slot_variables=" ".join(THREAD_VARIABLES),
    tracking="job",
    variables="unset DRMAA2PY_CLUSTER DRMAA2PY_PROCESS",
)
# Only a job that sees its record knows which attempt it is. It cannot change what it has asked for.
SHELL_WITH_REQUEUE = SHELL._replace(
    requeue="[ -z {seconds} ] && [ -z {memory} ]", requeue_status=REQUEUE_STATUS
)
