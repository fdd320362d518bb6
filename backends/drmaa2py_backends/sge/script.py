"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

SHELL = ShellWords(
    job_id="$JOB_ID",
    array_id="$JOB_ID",
    index="$SGE_TASK_ID",
    task_id="$JOB_ID.$SGE_TASK_ID",
    slots="$NSLOTS",
)
LAUNCHER = Launcher(
    machines="""$(command -p awk '{ print $1 }' "${PE_HOSTFILE:-/dev/null}")""",
    on_one="qrsh -inherit -nostdin {machine}",
)
