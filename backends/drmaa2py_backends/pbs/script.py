"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

SHELL = ShellWords(
    job_id="$PBS_JOBID", array_id="$PBS_ARRAY_ID", index="$PBS_ARRAY_INDEX", task_id="$PBS_JOBID"
)
LAUNCHER = Launcher(
    machines='$(command -p cat "$PBS_NODEFILE")',
    on_one="pbs_tmrsh {machine} /bin/sh -c",
    relays_output=False,  # pbs_mom sends it to the job's own streams, which are discarded
)
