"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

# As `accounting.py` reads the same records. It is silent on what the library never hears of a job that left a
# clean record, such as a failed epilog, and on a failed start or a requeue, after which another record may come.
_ENDED = """PATH=$PATH:${SGE_BINARY_PATH-}; export LC_ALL=C
qacct -j {job} | command -p awk -v tag={tag} '
    function word() {
        if (failed == 24 || failed == 25) return ""
        if (row["deleted_by"] !~ /^(NONE$|execd@|qmaster@|$)/ && (failed || status)) return "FAILED CANCELLED"
        if (failed == 37 || said ~ /enforced/) {
            if (said !~ /_rt|_cpu/) return "FAILED MEMORY_LIMIT"
            return said ~ /mem/ && requests ~ /h_vmem=/ ? "FAILED" : "FAILED TIME_LIMIT"
        }
        if (failed >= 18 && failed <= 22) return "FAILED NODE_FAILURE"
        if (failed == 17 || failed == 100) return status == 137 && ("category" in row) ? "FAILED CANCELLED" : "FAILED"
        return status ? "FAILED EXITED" : failed ? "" : "DONE"
    }
    function finish(    name) {
        name = row["jobname"]
        is_whole = ("ru_wallclock" in row) && row["pe_taskid"] ~ /^(NONE)?$/
        if (is_whole && substr(name, length(name) - length(tag)) == "." tag)
            words[row["taskid"] ~ /^[1-9]/ ? row["taskid"] : "-"] = word()
        split("", row); requests = ""
    }
    /^====/ { finish(); next }
    { row[$1] = $2 }
    $1 == "failed" { failed = $2 + 0; said = $0 }
    $1 == "exit_status" { status = $2 + 0 }
    $1 ~ /^(category|submit_cmd)/ { requests = $0 }
    END { finish(); for (task in words) if (words[task]) print task, words[task] }'"""
_NO_CELLS_JOB = 2_000_000_000
_LAUNCHERS_PATH = (
    "${SGE_O_PATH:+$SGE_O_PATH:}$PATH${SGE_BINARY_PATH:+:$SGE_BINARY_PATH}"  # in a clean job too
)

SHELL = ShellWords(
    job_id="$JOB_ID",
    array_id="$JOB_ID",
    index="$SGE_TASK_ID",
    task_id="$JOB_ID.$SGE_TASK_ID",
    slots="$NSLOTS",
    slot_variables="NSLOTS",
    # The shepherd's trace lists each signal that it sends. Status 1 means that it could be read, and has none.
    is_ending="""command -p grep -q 'queued signal' "$SGE_JOB_SPOOL_DIR/trace"; [ "$?" != 1 ]""",
    variables=(
        'export JOB_NAME="${JOB_NAME%.d2p*}" REQNAME="${JOB_NAME%.d2p*}" REQUEST="${JOB_NAME%.d2p*}"'
        ' SGE_CWD_PATH="$PWD" SGE_STDIN_PATH={input} SGE_STDOUT_PATH={output} SGE_STDERR_PATH={error}'
    ),
    in_array=(
        "export SGE_TASK_ID={index} SGE_TASK_FIRST={first} SGE_TASK_LAST={last} SGE_TASK_STEPSIZE={step}\n"
        # With the real id, `$JOB_ID.$SGE_TASK_ID` would name another task.
        f"[ {{collides}} = 0 ] || JOB_ID=$((JOB_ID + {_NO_CELLS_JOB}))"
    ),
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
    limit_option=r"\bh_rt=",
    ended=_ENDED,
    # qalter would change the request of all an array's tasks, and a raised h_rt never applies.
    requeue=(
        """[ -z {seconds} ] && [ -z {memory} ] && """
        """! command -p grep -qs '^forbid_reschedule=1' "$SGE_JOB_SPOOL_DIR/config\""""
    ),
    requeue_status=99,
)
LAUNCHER = Launcher(
    machines="""$(command -p awk '{ do print $1; while (--$2 > 0) }' "${PE_HOSTFILE:-/dev/null}")""",
    on_one=f'/usr/bin/env PATH="{_LAUNCHERS_PATH}" qrsh -inherit -nostdin {{machine}}',
)
