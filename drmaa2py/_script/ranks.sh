# Jobs whose command a launcher starts. Every rank runs the job's script again, so a launcher's command line holds
# only that script's path and some numbers. The ranks' records are in the folder $_d2_ranks.

# Calls $2... with the command line of a rank, which learns its number as $1 says.
_d2_with_rank() {
    _d2_number=$1
    shift
    "$@" "${BASH:-/bin/sh}" "$_d2_base.sh" rank "$_d2_number" "$_d2_n" "$_d2_id" "$_d2_slots" \
        "$_d2_attempt" "${_d2_attempt_memory:--}"
}

_d2_exec() {
    _d2_find "$1"
    exec $_d2_exec_prefix "$@" </dev/null
}

_d2_start_steps() {
    _d2_note '# steps'
    _d2_with_rank scheduler _d2_on_all
}

# srun would answer a TERM by killing its ranks outright. So the scheduler sends it, unless it is ending them anyway.
_d2_term_steps() {
    [ "$1" = TERM ] && command -p grep -qx '# steps' "$_d2_stem.rec" || return
    _d2_is_ending || _d2_scheduler_terms_steps || :
}

_d2_quote() {
    for _d2_word; do printf "'%s' " "$(printf '%s\n' "$_d2_word" | command -p sed "s/'/'\\\\''/g")"; done
}

_d2_copy_elsewhere() {
    trap : TERM
    (_d2_on_one "$(_d2_with_rank "$1" _d2_quote)") ||
        echo "$1 $? the copy on $_d2_machine was lost, or could not be started" >>"$_d2_ranks/failed"
    [ -n "$_d2_spools" ] || return
    [ ! -e "$_d2_ranks/$1.out" ] || command -p cat "$_d2_ranks/$1.out"
    [ ! -e "$_d2_ranks/$1.err" ] || command -p cat "$_d2_ranks/$1.err" >&2
}

# The first copy needs no launcher, which Grid Engine may refuse on the machine that runs the script.
_d2_run_per_node() {
    [ "$_d2_nodes" != 1 ] || _d2_with_rank 0 exec $_d2_exec_prefix
    if [ -n "$_d2_has_on_all" ]; then
        _d2_threads=$((_d2_threads * _d2_tasks)) _d2_tasks=1
        _d2_start_steps
    fi
    _d2_count=0
    for _d2_machine in $_d2_machines; do
        [ "$_d2_count" = 0 ] || _d2_copy_elsewhere "$_d2_count" &
        _d2_count=$((_d2_count + 1))
    done
    trap : $_d2_signals $_d2_end_signals
    _d2_with_rank 0 command $_d2_default_signals
    _d2_status=$?
    until wait; do :; done
    exit "$_d2_status"
}

# `setup` comes first, since it is what puts the right mpirun on the PATH.
_d2_run_mpi() {
    _d2_prepare
    ! _d2_starts_mpi || _d2_start_steps
    _d2_find mpirun
    case $("$_d2_program" --version 2>&1 </dev/null) in
        # Open MPI would fill the first machine's slots with ranks, and bind each to a single core.
        *'Open MPI'* | *OpenRTE* | *'Spectrum MPI'*) set -- --map-by "ppr:$_d2_tasks:node" --bind-to none ;;
    esac
    _d2_with_rank mpi _d2_exec mpirun -np "$((_d2_nodes * _d2_tasks))" -machinefile "$_d2_ranks/hosts" "$@"
}

# Opening a file shows what another machine wrote to it, where NFS would remember its size or its absence.
_d2_first_failure() { read -r _d2_failed_rank _d2_its_status _d2_cause <"$_d2_ranks/failed"; }

# Not every launcher ends the other ranks when one fails. The last pause lets its output arrive.
_d2_watch_ranks() {
    until _d2_first_failure; do _d2_sleep 1; done
    _d2_sleep 1
    _d2_end_command
}

# The job ends as its first failed rank did, whatever the launcher made of that.
_d2_gather() {
    _d2_kill_tree "${_d2_timers##* }" # _d2_watch_ranks, which must spare the staging
    _d2_timers=${_d2_timers% *}
    if _d2_last_note ending; then kill -s KILL $_d2_noted; fi
    if _d2_first_failure; then
        _d2_status=$_d2_its_status
        _d2_note "cause $_d2_cause"
        command -p grep -v '^#' "$_d2_ranks/$_d2_failed_rank.rec" >>"$_d2_stem.rec"
    elif [ "$_d2_status" != 0 ] && [ "$_d2_status" -le 128 ]; then
        _d2_note "cause the launcher ended with status $_d2_status"
    fi
}

_d2_launch_rank() {
    eval "exec 2>&$_d2_spare $_d2_spare>&-"
    _d2_inherit
    _d2_task
    _d2_enter_directory
    [ "$_d2_rank" = 0 ] || _d2_input=/dev/null
    { _d2_command; } <"$_d2_input"
    _d2_fail "cannot read the input file $_d2_input"
}

# The arguments are those of _d2_with_rank.
_d2_rank_main() {
    _d2_initialize
    _d2_n=$2 _d2_id=$3 _d2_slots=$4 _d2_attempt=$5 _d2_attempt_memory=${6#-}
    [ "$1" != mpi ] || _d2_tracking=group # mpirun ends a rank by its process group
    case $1 in
        scheduler) _d2_schedulers_rank ;;
        mpi) _d2_rank=${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-${PMIX_RANK:-${PALS_RANKID:-0}}}} ;;
        *) _d2_rank=$1 ;;
    esac
    _d2_stem_of "$_d2_n"
    _d2_jobs_record=$_d2_stem.rec _d2_ranks=$_d2_stem.ranks _d2_node_rank=$((_d2_rank / _d2_copies))
    _d2_stem=$_d2_ranks/$_d2_rank
    case $_d2_spools:$1 in yes:[1-9]*) exec >>"$_d2_stem.out" 2>>"$_d2_stem.err" ;; esac
    _d2_spare=${BASH_VERSION:+6}9 # MPI launchers keep descriptors with low numbers.
    eval "exec $_d2_spare>&2 2>/dev/null"
    : >>"$_d2_stem.rec"
    _d2_trap_signals
    [ -z "$_d2_warning" ] || _d2_watch _d2_watch_ranks_warning "$_d2_jobs_record"
    _d2_run_child _d2_launch_rank
    [ -z "$_d2_signaled" ] || _d2_note signaled
    [ "$_d2_status" = 0 ] ||
        echo "$_d2_rank $_d2_status rank $_d2_rank failed on $(_d2_own_machine)" >>"$_d2_ranks/failed"
    _d2_stop_timers
    [ "$_d2_tracking" = group ] || kill -s KILL -- "-$_d2_child"
    exit "$_d2_status"
}

_d2_own_machine() { command -p sed -n "$((_d2_node_rank * _d2_tasks + 1))p" "$_d2_ranks/hosts"; }

[ "$1" != rank ] || { shift && _d2_rank_main "$@"; }
