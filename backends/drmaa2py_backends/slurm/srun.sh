#!/bin/sh
# Stands in for srun in a script that was written for Slurm and runs under another scheduler.

refuse() {
    echo "srun: this job does not run under Slurm, and $*" >&2
    exit 1
}

nodes=${SLURM_JOB_NUM_NODES:-1}
tasks=${SLURM_NTASKS:-$nodes}
while :; do
    case ${1-} in
        -n | --ntasks) tasks=$2 && shift ;;
        -n*) tasks=${1#-n} ;;
        --ntasks=*) tasks=${1#*=} ;;
        -c | --cpus-per-task) export SLURM_CPUS_PER_TASK="$2" && shift ;;
        -c*) export SLURM_CPUS_PER_TASK="${1#-c}" ;;
        --cpus-per-task=*) export SLURM_CPUS_PER_TASK="${1#*=}" ;;
        -N | --nodes) [ "$2" = "$nodes" ] && shift || refuse "cannot choose among its machines" ;;
        "-N$nodes" | "--nodes=$nodes") ;;
        # These only say how Slurm is to place the tasks inside the job.
        --mpi=* | --cpu[-_]bind=* | --hint=* | --distribution=* | --exclusive | --exact | --overlap) ;;
        -u | --unbuffered | --export=ALL | -K | -K1 | --kill-on-bad-exit | --kill-on-bad-exit=1) ;;
        --) shift && break ;;
        -*) refuse "cannot honour $1" ;;
        '') refuse "was given no command" ;;
        *) break ;;
    esac
    shift
done
case $tasks in '' | *[!0-9]* | 0) refuse "cannot start '$tasks' tasks" ;; esac

export SLURM_NTASKS="$tasks" SLURM_PROCID=0
[ "$tasks" != 1 ] || exec "$@"
if command -v mpirun >/dev/null; then
    rank='SLURM_PROCID=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-0}}}; exec "$@"'
    exec mpirun -n "$tasks" /bin/sh -c "$rank" sh "$@"
fi

[ "$nodes" = 1 ] || refuse "needs mpirun to reach its other machines"
children= worst=0
while [ "$SLURM_PROCID" -lt "$tasks" ]; do
    "$@" &
    children="$children $!" SLURM_PROCID=$((SLURM_PROCID + 1))
done
for child in $children; do
    wait "$child"
    status=$?
    [ "$status" -le "$worst" ] || worst=$status
done
exit "$worst"
