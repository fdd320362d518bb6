"""What the job script must know of this scheduler."""

import os

from drmaa2py.backend import Launcher, ShellWords
from drmaa2py_backends.slurm import retries
from drmaa2py_backends.slurm.status import VERDICTS

# The SLURM_JOB_ID of an array's last task stands for the whole array.
_ID = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
_NO_FILTERS = "unset SLURM_CLUSTERS $(command -p env | command -p grep -Eo '^(SQUEUE|SCANCEL)_[A-Z_]+')"
_SQUEUE = f'squeue --noheader --all --jobs="{_ID}"'
_NO_CLUSTER = 63 << 26  # the ids of a federation's 63rd cluster

SHELL = ShellWords(
    job_id="$SLURM_JOB_ID",
    array_id="$SLURM_ARRAY_JOB_ID",
    index="$SLURM_ARRAY_TASK_ID",
    task_id="${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID",
    # The variable reads `8` for one node, and `8(x2),4` for three.
    slots="$(($(echo $SLURM_JOB_CPUS_PER_NODE | command -p tr 'x,()' '*+  ')))",
    slot_variables="SLURM_CPUS_PER_TASK SLURM_CPUS_ON_NODE",
    tracking="job",
    # `--signal=B:TERM@60` only warns. A preempted job is still RUNNING during its grace time.
    is_ending=f"{_NO_FILTERS}; ! {_SQUEUE} --Format=State,PreemptTime | command -p grep -q '^RUNNING  *N/A'",
    announces_end=True,  # by CONT, and by the line that says CANCELLED
    suspend_signal="URG",
    is_suspending=f"{_NO_FILTERS}; ! {_SQUEUE} --format=%T | command -p grep -qx RUNNING",
    # The first comes of our --open-mode, and srun would obey it.
    variables=f"unset SLURM_OPEN_MODE {retries.VARIABLE}",
    in_array=(
        "export SLURM_ARRAY_TASK_ID={index} SLURM_ARRAY_TASK_MIN={first} SLURM_ARRAY_TASK_MAX={last}"
        " SLURM_ARRAY_TASK_STEP={step} SLURM_ARRAY_TASK_COUNT={count}"
        ' SLURM_ARRAY_JOB_ID="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"\n'
        # With the real id, `${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID` would name another task.
        f"[ {{collides}} = 0 ] || SLURM_ARRAY_JOB_ID=$((SLURM_ARRAY_JOB_ID | {_NO_CLUSTER}))"
    ),
    outside_array=(
        "unset SLURM_ARRAY_TASK_ID SLURM_ARRAY_TASK_MIN SLURM_ARRAY_TASK_MAX"
        " SLURM_ARRAY_TASK_STEP SLURM_ARRAY_TASK_COUNT SLURM_ARRAY_JOB_ID"
    ),
    clock=f'{_NO_FILTERS}; {_SQUEUE} --format="limit %l %M"',
    limit_option=r"(^| )(--time[= ]|-t)",
    cancel=f'{_NO_FILTERS}; scancel "{_ID}"',
    # While another task of the array waits, scancel would send it again every few seconds.
    term_steps=f'{_NO_FILTERS}; "$(command -pv timeout)" 4 scancel --signal=TERM "{_ID}"',
    # The pause spares the controller a call for each short task.
    forbid_requeue=(
        '[ -z "${SLURM_ARRAY_TASK_ID-}" ] || command -p sleep 2\n'
        f'kill -0 "$$" && scontrol update JobId="{_ID}" Requeue=0'
    ),
    # An array's tasks share the file, so there a line must name the task.
    messages="^${SLURM_ARRAY_JOB_ID:+.*(JOB |STEP |Job |StepId=)$SLURM_JOB_ID[^0-9]}",
    memory_message="exceeded (virtual )?memory limit|Detected [0-9]+ oom.kill event",
    time_message="JOB .* DUE TO TIME LIMIT",
    preemption_message="JOB .* DUE TO PREEMPTION",
    node_message="JOB .* DUE TO NODE FAILURE",
    # Recent releases name it by the job's unique id.
    cgroup="/job_$SLURM_JOB_ID|slurmstepd[.]scope/s[0-9A-Z]+",
    ended="_d2_slurm_ended {job} {tag}",
    wait_again="_d2_slurm_wait_again {jobs}",
    why_ending="_d2_slurm_why_ending",
    granted="_d2_slurm_granted",
    allows="_d2_slurm_allows {memory} {seconds} {avoid}",
    requeue="_d2_slurm_requeue {memory} {seconds} {avoid} {ending}",
    submit_helper="_d2_slurm_submit_helper {job}",
    resubmit="_d2_slurm_resubmit {memory} {seconds} {avoid} {tag} {after}",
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


def functions() -> str:
    """Those that `SHELL` calls."""
    verdicts = " ".join(f"{state}={reason.name}" for state, reason in VERDICTS.items())
    with open(os.path.join(os.path.dirname(__file__), "script.sh"), encoding="utf-8") as file:
        text = file.read()
    return f"{text}\n_d2_slurm_verdicts='{verdicts}' _d2_slurm_of_job='{retries.OF_JOB}'"
