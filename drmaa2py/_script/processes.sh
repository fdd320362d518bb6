# Starting, finding and ending processes. $_d2_tracking is `ShellWords.tracking`.

# Not $$, which in a subshell is the parent's.
_d2_whoami() { _d2_pid=${BASHPID:-$(exec /bin/sh -c 'echo "$PPID"')}; }

# Runs $@ in the background, in a process group of its own if bash can make one and the scheduler will find it.
_d2_start_apart() {
    if [ -n "${BASH_VERSION-}" ] && [ "$_d2_tracking" != group ]; then
        set -m
        { set +m && "$@"; } &
        set +m
    else
        "$@" &
    fi
}

# The descendants of process $1 and all in the groups that it or they lead, less process $2 and its descendants.
_d2_processes() (
    trap '' $_d2_signals
    PATH=/usr/bin:/bin:${PATH-}
    { ps -A -o pid= -o ppid= -o pgid= || cat /proc/[0-9]*/stat | sed 's/ (.*) . / /'; } |
        awk -v top="$1" -v spare="${2-none}" '
            { parent[$1] = $2; group[$1] = $3 }
            END {
                for (pid in parent) {
                    up = pid
                    while ((up in parent) && up != top && up != spare && ++hops[pid] < 999) up = parent[up]
                    root[pid] = up
                }
                for (pid in parent) {
                    if (pid == top || root[pid] == spare) continue
                    if (root[pid] == top || group[pid] == top || root[group[pid]] == top) print pid
                }
            }'
)

# Kills process $1 and all that it started.
_d2_kill_tree() {
    kill -s KILL -- "-$1" || { kill -s STOP "$1" && kill -s KILL $(_d2_processes "$1") "$1"; }
}

# Without cgroups, Slurm 22.05 loses track of a child that outlives its parent.
_d2_kill_leftovers() {
    if [ "$_d2_caught" != - ] || [ "$_d2_status" -gt 128 ]; then kill -s KILL $(_d2_processes "$_d2_top"); fi
    [ -z "$_d2_child" ] || [ "$_d2_tracking" = group ] || kill -s KILL -- "-$_d2_child"
}
