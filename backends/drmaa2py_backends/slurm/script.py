"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

SHELL = ShellWords(
    job_id="$SLURM_JOB_ID",
    array_id="$SLURM_ARRAY_JOB_ID",
    index="$SLURM_ARRAY_TASK_ID",
    task_id="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID",
    # The variable reads `8` for one node, and `8(x2),4` for three.
    slots="$(($(echo $SLURM_JOB_CPUS_PER_NODE | command -p tr 'x,()' '*+  ')))",
)
LAUNCHER = Launcher(
    machines='$(scontrol show hostnames "$SLURM_JOB_NODELIST")',
    # From 22.05, srun does not inherit --cpus-per-task from sbatch.
    on_all=(
        "srun --nodes={nodes} --ntasks=$(({nodes} * {tasks})) --ntasks-per-node={tasks} --cpus-per-task={threads}"
        " --distribution=block --kill-on-bad-exit=1 --export=ALL --input=none --quiet"
    ),
    rank="$SLURM_PROCID",
    # Without an MPI plugin, srun would start ranks that each take themselves for the only one.
    starts_mpi=(
        "case ${SLURM_MPI_TYPE:-$(scontrol show config | command -p sed -n 's/^MpiDefault *= *//p')} in"
        " '' | none | '(null)') false ;; esac"
    ),
)
