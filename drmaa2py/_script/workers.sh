# The workers that start packed commands for pack.sh, one at a time each, and their parent.
#
# Each command leads a process group, so that its `kill 0` touches no other. A scheduler that knows a job only by its
# process group would miss them. So the workers' parent stops, continues and kills them along with the runner.

# The arguments: the shared job's stem, the runner's process, and the number of its first command.
_d2_run_workers() {
    _d2_enter_pack "$1"
    _d2_runner=$2 _d2_first=$3 _d2_got= _d2_stopped= _d2_machine=$(command -p uname -n)
    _d2_pack_id=pack-$DRMAA2PY_JOB_ID _d2_slots=$((DRMAA2PY_SLOTS / _d2_at_once))
    unset DRMAA2PY_INDEX DRMAA_INDEX_VAR
    _d2_share_slots
    _d2_stem=$_d2_shared _d2_n=
    _d2_list_machines || _d2_stop_worker 'cannot write its host file'
    exec 3<&-
    trap : PIPE
    for _d2_name in $_d2_signals $_d2_end_signals; do trap "_d2_got=\"\$_d2_got $_d2_name\"" "$_d2_name"; done
    while _d2_follow_runner; do
        _d2_worker=-1
        while [ "$((_d2_worker += 1))" -lt "$_d2_at_once" ]; do _d2_keep_worker; done
        command -p sleep 0.25
        _d2_told=$_d2_got
        [ -z "$_d2_stopped" ] || continue
        echo "tick - - - -$_d2_told" >&4 || break
        _d2_got=${_d2_got#"$_d2_told"}
    done
    _d2_signal_descendants KILL "$$"
    exit 1
}

# Fails once the runner is gone.
_d2_follow_runner() { if [ -n "$_d2_finds_groups" ]; then kill -0 "$_d2_runner"; else _d2_follow "$_d2_runner" "$$"; fi; }

# Starts the worker, or another if it was killed.
_d2_keep_worker() {
    eval "_d2_pid=\${_d2_process_$_d2_worker-}"
    case $_d2_pid in
        ended) return ;;
        ?*) ! kill -0 "$_d2_pid" && { ! wait "$_d2_pid" || ! eval "_d2_process_$_d2_worker=ended"; } || return ;;
    esac
    [ -z "$_d2_pid" ] || echo killed >&4
    _d2_work_on &
    eval "_d2_process_$_d2_worker=$!"
}

# A worker outlasts the runner, so that its parent still finds its command.
_d2_work_on() {
    trap '' $_d2_signals $_d2_end_signals PIPE
    _d2_take_gpus
    _d2_open_job_lines || _d2_stop_worker 'cannot make a file in TMPDIR or /tmp'
    [ -z "${BASH_VERSION-}" ] || set -m
    _d2_n=- _d2_tick=- _d2_used=- _d2_ending= _d2_total_used=0m0s/0m0s _d2_how=
    _d2_ask_runner
    [ -z "$_d2_plain_worker" ] || case $_d2_n in [0-9]*) _d2_run_plain ;; esac
    while [ "$_d2_n" != end ]; do
        if [ "$_d2_n" = pause ]; then command -p sleep "$_d2_now"; else _d2_run_packed; fi
        _d2_ask_runner
    done
    echo "done $_d2_worker" >&4
    exit 0
}

_d2_stop_worker() {
    echo "fail - - - - $1" >&4
    exit 0
}

# Only the worker that has the line from descriptor 6 reads an answer.
_d2_ask_runner() {
    read -r _d2_line <&6
    echo "next $_d2_worker $_d2_n $_d2_tick $_d2_used $_d2_ending" >&4
    read -r _d2_n _d2_tick _d2_now <&5
    echo >&6
}

# What the shell says of its children on descriptor 7 is read from 8.
_d2_open_job_lines() {
    _d2_path=$(command -p mktemp || TMPDIR=/tmp command -p mktemp) && command exec 7>>"$_d2_path" 8<"$_d2_path" &&
        command -p rm "$_d2_path"
}

# Programs take their number of threads from these.
_d2_share_slots() {
    for _d2_name in OMP_NUM_THREADS $_d2_slot_variables; do
        eval "[ \"\${$_d2_name-}\" != \"\$DRMAA2PY_SLOTS\" ] || $_d2_name=$_d2_slots"
    done
}

_d2_take_gpus() {
    [ "$_d2_gpus" != 0 ] && [ "$_d2_at_once" != 1 ] || return 0
    _d2_place=$((_d2_worker * _d2_gpus)) _d2_places=$_d2_place
    while [ "$(((_d2_place += 1) % _d2_gpus))" != 0 ]; do _d2_places=$_d2_places,$_d2_place; done
    _d2_share_gpus "$_d2_places"
}

# Leaves command $_d2_n and the further ones to plain_worker.py, for as long as that can start them. $_d2_how then
# says whether the start of $_d2_n is `noted`. If that program is killed, so is this worker.
_d2_run_plain() {
    _d2_load_packed
    [ -z "$_d2_stages_out$_d2_sizes" ] || return
    _d2_whoami
    set -- $(_d2_become_plain_worker 3>&1 >/dev/null 7>&- 8<&-)
    [ "$#" != 0 ] || return
    [ "$#" != 1 ] || exit 1
    _d2_how=$2 _d2_n=$3 _d2_tick=${4-} _d2_now=${5-}
    [ "$_d2_how" != unnoted ] || _d2_append '' # a full disk may have cut that line off
    _d2_account
}

# A command that forks runs the program itself, and knows by its CAUSE_FILE that it is to: a variable might get lost
# on the way, and the command would then run twice. Any other needs the system's Python.
# The user's may be a wrapper that puts other files on descriptors 3 to 6, so the program is told their inodes.
_d2_become_plain_worker() {
    _d2_exec_prefix= _d2_listed=${_d2_words:+listed} _d2_stem=/dev/null/worker _d2_inodes=
    if [ -z "$_d2_forks" ]; then
        [ -r /proc/self/environ ] && _d2_exec_prefix=$(command -pv python3) || exit
        _d2_exec_prefix="$_d2_exec_prefix -IS -c exec(__import__('os').environ.pop('_DRMAA2PY_PROGRAM'));Spawning().work()"
    else
        _d2_inodes=$(command -p ls -diL /dev/fd/3 /dev/fd/4 /dev/fd/5 /dev/fd/6) || exit
    fi
    export _DRMAA2PY_PROGRAM="$_d2_plain_worker" _DRMAA2PY_LOG="$_d2_pack_log" _DRMAA2PY_BASE="$_d2_base" \
        _DRMAA2PY_WORKER="$_d2_worker $_d2_first $_d2_per_folder ${_d2_listed:-alike} $_d2_pack_id $_d2_machine" \
        _DRMAA2PY_SIGNALS="$_d2_signals $_d2_end_signals PIPE" _DRMAA2PY_ANSWER="$_d2_n $_d2_tick $_d2_now" \
        _DRMAA2PY_PARENT="$_d2_pid" _DRMAA2PY_INODES="$_d2_inodes"
    _d2_note() { :; }
    set +m
    _d2_enter_directory
    _d2_run
}

_d2_load_packed() {
    _d2_id=$_d2_pack_id-$((_d2_n - _d2_first + 1)) _d2_stem=$_d2_base/$((_d2_n / _d2_per_folder))/$_d2_n _d2_sizes=
    _d2_task
    [ "$_d2_output" = "$_d2_stem.out" ] && [ "${_d2_error:-$_d2_stem.err}" = "$_d2_stem.err" ] || _d2_measure_both streams
}

_d2_run_packed() {
    _d2_load_packed
    [ "$_d2_how" = noted ] ||
        _d2_append ${_d2_sizes:+"$_d2_n # streams $_d2_sizes"} "$_d2_n start ${EPOCHREALTIME:-$_d2_now} $_d2_machine" ||
        _d2_stop_worker "cannot write to its log $_d2_pack_log"
    _d2_run_apart _d2_start_command
    _d2_account
    _d2_take_cause
    _d2_ending="$_d2_status${_d2_signaled:+ signaled}" _d2_how=
    if [ -n "$_d2_stages_out" ]; then
        _d2_run_apart _d2_after
        [ "$_d2_status" = 0 ] || [ "$_d2_ending" != 0 ] || _d2_note_failure EXITED 'staging out was cut short'
        set -- "$_d2_used" && _d2_account && _d2_used=$1
    fi
    if [ -z "$_d2_sizes" ] && [ ! -s "$_d2_output" ] && [ ! -s "$_d2_error" ]; then
        _d2_ending="silent $_d2_ending"
    else
        _d2_measure_both wrote
        _d2_note "# wrote $_d2_sizes"
        _d2_ending="wrote $_d2_ending"
    fi
}

_d2_become_packed() {
    set +m
    trap - $_d2_signals $_d2_end_signals PIPE
    exec 2>/dev/null 4>&- 5>&- 6>&- 7>&- 8<&-
    "$1"
}

# Runs function $1 in a process group, none of which outlives it. Sets $_d2_status and $_d2_signaled.
# Bash keeps ended jobs until `jobs` has listed them, and each would make every later fork dearer.
_d2_run_apart() {
    {
        _d2_become_packed "$1" &
        _d2_child=$! _d2_signaled=
        echo "pid $_d2_worker $_d2_child" >&4
        wait "$_d2_child"
        _d2_status=$?
    } 2>&7
    [ "$_d2_status" -le 128 ] || _d2_find_signaled
    kill -s KILL -- "-$_d2_child"
    jobs >/dev/null
}

# Sets $_d2_used to the CPU time of the worker's children at the last call and now.
_d2_account() {
    _d2_used=$_d2_total_used
    times >&7
    while read -r _d2_line _d2_rest; do _d2_total_used=$_d2_line/$_d2_rest; done <&8
    _d2_used=$_d2_used/$_d2_total_used
}

# Under `set -m` bash remarks on each death by a signal. Asking `jobs` in a CHLD trap, again and again, corrupts its heap.
_d2_find_signaled() {
    [ -n "${BASH_VERSION-}" ] || jobs -l >&7
    _d2_last=' Done'
    while read -r _d2_line; do
        case $_d2_line in *_d2_become_packed* | '['*" $_d2_child "*) _d2_last=$_d2_line ;; esac
    done <&8
    _d2_read_job_line "$_d2_last"
}
