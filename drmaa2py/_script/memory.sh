# A kill for memory, as the job's own cgroup shows it. The scheduler may have forgotten it before anybody asks.

# $1 matches the path of the job's cgroup, $2 lists this process's cgroups, and $3 is where they are mounted.
# A command that succeeded answers only for the script's own cgroup, as a step's failure was its to judge.
_d2_count_memory_kills() {
    _d2_job_cgroup=$1 _d2_mounts=$3 LC_ALL=C command -p awk -F : -v failed="$_d2_status" '
        function search(folder, path, file,    top, line, known) {
            if (!match(path "/", "(" ENVIRON["_d2_job_cgroup"] ")/")) return
            for (top = RSTART + RLENGTH - 2; length(path) >= top && (failed || !known); sub("/[^/]*$", "", path))
                while ((getline line <(folder path "/" file)) > 0) {
                    known = 1
                    if (sub(/^oom_kill /, "", line) && line + 0 > killed) killed = line + 0
                }
        }
        $2 ~ /(^|,)memory(,|$)/ { search(ENVIRON["_d2_mounts"] "/" $2, $3, "memory.oom_control") }
        $1 == 0 { search(ENVIRON["_d2_mounts"], $3, "memory.events") }
        END { print killed + 0 }' <"$2"
}

_d2_check_memory() {
    [ "$(_d2_memory_kills)" -gt 0 ] || return 0
    _d2_undone=yes
    _d2_note_failure MEMORY_LIMIT 'a process of the job was killed for lack of memory'
}
