"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

_COMMANDS = "PATH=${PBS_O_PATH-}:$PATH"

SHELL = ShellWords(
    job_id="$PBS_JOBID",
    array_id="$PBS_ARRAY_ID",
    index="$PBS_ARRAY_INDEX",
    task_id="$PBS_JOBID",
    tracking="session",
    in_array="export PBS_ARRAY_INDEX={index}",
    outside_array="unset PBS_ARRAY_INDEX PBS_ARRAY_ID",
    # The time used is left out, since the server's figure may be minutes old.
    clock=f"""{_COMMANDS}; qstat -f "$PBS_JOBID" | command -p sed -n 's/^ *Resource_List.walltime = /limit /p'""",
    # An array is always rerunnable.
    forbid_requeue=f'{_COMMANDS}; [ -n "${{PBS_ARRAY_ID-}}" ] || qalter -r n "$PBS_JOBID"',
    messages="^=>> PBS: ",
    messages_file="/proc/$$/fd/1",  # pbs_mom writes to the job's spool file before it sends TERM
    memory_message="job killed: v?mem",
    time_message="job killed: (walltime|cput)",
)
LAUNCHER = Launcher(
    machines='$(command -p cat "$PBS_NODEFILE")',
    on_one="pbs_tmrsh {machine} /bin/sh -c",
    relays_output=False,  # pbs_mom sends it to the job's own streams, which are discarded
)
