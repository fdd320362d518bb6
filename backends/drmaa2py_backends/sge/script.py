"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

SHELL = ShellWords(
    job_id="$JOB_ID",
    array_id="$JOB_ID",
    index="$SGE_TASK_ID",
    task_id="$JOB_ID.$SGE_TASK_ID",
    slots="$NSLOTS",
    # The shepherd's trace lists each signal that it sends. Status 1 means that it could be read, and has none.
    is_ending="""command -p grep -q 'queued signal' "$SGE_JOB_SPOOL_DIR/trace"; [ "$?" != 1 ]""",
    variables=(
        'export JOB_NAME="${JOB_NAME%.d2p*}" REQNAME="${JOB_NAME%.d2p*}" REQUEST="${JOB_NAME%.d2p*}"'
        ' SGE_CWD_PATH="$PWD" SGE_STDIN_PATH={input} SGE_STDOUT_PATH={output} SGE_STDERR_PATH={error}'
    ),
    in_array="export SGE_TASK_ID={index} SGE_TASK_FIRST={first} SGE_TASK_LAST={last} SGE_TASK_STEPSIZE={step}",
    outside_array=(
        "export SGE_TASK_ID=undefined SGE_TASK_FIRST=undefined SGE_TASK_LAST=undefined SGE_TASK_STEPSIZE=undefined"
    ),
    # qalter changes what qstat shows, but not a running job's limit. Suspension does not stop its clock.
    clock=(
        "limit={known}; PATH=$PATH:${SGE_BINARY_PATH-}\n"
        '[ -n "$limit" ] || limit=$(qstat -j "$JOB_ID" |'
        """ sed -n 's/^hard resource_list:.*h_rt=\\([^,]*\\).*/\\1/p')\n"""
        'echo limit "${limit:-{given}}" "$(($(command -p date +%s) - {start}))"'
    ),
)
LAUNCHER = Launcher(
    machines="""$(command -p awk '{ print $1 }' "${PE_HOSTFILE:-/dev/null}")""",
    on_one="qrsh -inherit -nostdin {machine}",
)
