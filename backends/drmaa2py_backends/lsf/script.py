"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

SHELL = ShellWords(
    job_id="$LSB_JOBID",
    array_id="$LSB_JOBID",
    index="$LSB_JOBINDEX",
    task_id="${LSB_JOBID}[${LSB_JOBINDEX}]",
    slots="${LSB_DJOB_NUMPROC:-$(set -- $LSB_HOSTS; echo $#)}",
)
LAUNCHER = Launcher(
    machines='$(set -- $LSB_MCPU_HOSTS; while [ $# -gt 1 ]; do echo "$1"; shift 2; done)',
    on_one="blaunch -n {machine}",  # only IBM's LSF has it
)
