# A parallel job's machines. The folder $_d2_ranks gets the host file, and the list of failures for ranks.sh.

_d2_list_machines() {
    _d2_ranks=$_d2_stem.ranks _d2_node_rank=0 _d2_nodes=0 _d2_machines=' '
    _d2_granted
    for _d2_machine in ${_d2_names:-$(command -p uname -n)}; do
        case $_d2_machines in *" $_d2_machine "*) continue ;; esac
        _d2_machines="$_d2_machines$_d2_machine " _d2_nodes=$((_d2_nodes + 1))
    done
    if [ "$_d2_nodes" -lt "$_d2_least_nodes" ]; then
        _d2_note_failure START_FAILURE "the job needs $_d2_least_nodes machines, but found only:${_d2_machines% }"
        return 1
    fi
    (umask 077 && command -p rm -rf "$_d2_ranks" && command -p mkdir "$_d2_ranks") &&
        : >"$_d2_ranks/failed" && _d2_print_hosts >"$_d2_ranks/hosts" && return
    _d2_note_failure START_FAILURE "cannot write the host file in $_d2_ranks"
    return 1
}

# A line for each rank is the one form of host file that every mpirun reads.
_d2_print_hosts() {
    for _d2_machine in $_d2_machines; do
        _d2_count=0
        while [ "$((_d2_count += 1))" -le "$_d2_tasks" ]; do echo "$_d2_machine"; done
    done
}
