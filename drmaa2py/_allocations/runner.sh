# What an allocation's job runs on each machine, if its scheduler has no steps. The job's own process only waits.
# Its child, the step runner, starts the copies of steps that the caller asks for, and logs how they end.
#
# Each copy leads a process group, so that its `kill 0` touches no other. A scheduler that knows a job only by its
# process group would miss them. So the runner stays outside that group, and does to them what is done to the job.

_d2_signals='HUP INT QUIT USR1 USR2 ALRM TERM XCPU' _d2_tracking=job

# The arguments are those of _d2_await_silence. Only this process can write to the pipe on descriptor 9.
_d2_hold() {
    cd / && umask 077
    exec 3>&2 2>/dev/null
    [ -z "${BASH_VERSION-}" ] || eval 'exec 8<> <(:) 9</dev/fd/8'
    _d2_got= _d2_stem=${DRMAA2PY_HOSTFILE%/*}/$DRMAA2PY_NODE_RANK
    _d2_start_apart _d2_run_steps "$@"
    _d2_runner=$!
    for _d2_name in $_d2_signals; do trap "_d2_got=$_d2_name; kill -s HUP $_d2_runner" "$_d2_name"; done
    until wait "$_d2_runner"; _d2_status=$?; ! kill -0 "$_d2_runner"; do :; done
    kill -s KILL -- "-$_d2_runner" # LSF keeps a job running for as long as any of its processes does.
    _d2_remove_requests
    [ -z "$_d2_got" ] || { trap - "$_d2_got" && kill -s "$_d2_got" "$$"; }
    [ "$_d2_status" = 0 ] || echo "the step runner on $(command -p uname -n) ended with status $_d2_status" >&3
    exit 1
}

_d2_run_steps() {
    exec 8>&-
    _d2_whoami
    _d2_next=0 _d2_copies= _d2_unwritten= _d2_stopped= _d2_idle=0
    unset DRMAA2PY_THREADS
    command -p mkdir "$_d2_stem.requests" 2>&3 || exit
    for _d2_name in $_d2_signals; do trap "_d2_on_signal $_d2_name" "$_d2_name"; done
    _d2_await_silence "$@" 2>&3 &
    _d2_listener=$!
    exec 3>&-
    _d2_log ready "$DRMAA2PY_SLOTS" $([ "$DRMAA2PY_NODE_RANK" != 0 ] || _d2_machines)
    while [ -z "$_d2_got" ] && kill -0 "$_d2_listener" && _d2_follow "$$" "$_d2_pid"; do
        [ -n "$_d2_stopped" ] || _d2_take_requests
        _d2_collect
        _d2_pause
    done
    _d2_end_copies
    exit 0
}

_d2_on_signal() {
    _d2_got="$_d2_got $1"
    _d2_append 'ending
'
}

# A line that cannot be written now goes before the next one. runner_log.py reads them.
_d2_log() {
    _d2_unwritten="$_d2_unwritten$*
" _d2_last_line=$* _d2_idle=0
    _d2_flush
}

# NFS may refuse a write only when the file is closed, which the shell does not report. So the line is read back.
_d2_flush() {
    [ -n "$_d2_unwritten" ] && _d2_append "$_d2_unwritten" || return 0
    [ "$(command -p tail -n 1 "$_d2_stem.steps")" != "$_d2_last_line" ] || _d2_unwritten=
}

# The mark ends and cancels a line that a full disk has cut off, which might else be read with a shorter number.
_d2_append() { printf ' !\n%s' "$1" >>"$_d2_stem.steps"; }
_d2_log_time() { _d2_log "$1" "$2" "${EPOCHREALTIME:-$(command -p date +%s)}" "$3"; }

# It looks often just after something has happened, and twice a second otherwise.
_d2_pause() {
    _d2_flush
    _d2_idle=$((_d2_idle + 1))
    command -p sleep "0.$((_d2_idle > 40 ? 5 : _d2_idle > 10))$((_d2_idle > 10 ? 0 : 3))"
}

# Requests are numbered files that each call one of the next three functions. NFS remembers that a name is missing
# until its folder is opened. Other file systems do until it is to be made, which for a link to / always fails.
_d2_take_requests() {
    true <"$_d2_stem.requests/"
    [ "$((_d2_idle % 4))" != 3 ] || command -p link / "$_d2_stem.requests/$_d2_next"
    while _d2_path=$_d2_stem.requests/$_d2_next; [ -e "$_d2_path" ] && _d2_request=$(command -p cat "$_d2_path"); do
        _d2_next=$((_d2_next + 1))
        eval "$_d2_request"
        command -p rm -f "$_d2_path"
    done
}

# One that was never taken still holds its step's variables, and the caller may be dead.
_d2_remove_requests() { command -p rm -rf "$_d2_stem.requests"; }

# The arguments: the step's number and name, this machine's name, the slots, the GPUs as for _d2_share_gpus,
# the lines that export its variables, and its script.
_d2_start_copy() {
    _d2_start_apart _d2_become_copy "$@"
    _d2_copies="$_d2_copies $1:$!"
    _d2_log_time started "$1" "$4 $3 $2"
}

# The arguments: the step's number, and a file by which its script knows that the signal is its end.
_d2_terminate_copy() {
    _d2_find_copy "$1" || return
    _d2_log terminated "$1"
    true >>"$2"
    _d2_send_term "$_d2_script"
}

_d2_kill_copy() {
    _d2_find_copy "$1" || return
    _d2_log terminated "$1"
    kill -s KILL $(_d2_processes "$_d2_script") "$_d2_script"
}

# Sets $_d2_script to the process of step $1, and fails if that has ended.
_d2_find_copy() {
    case $_d2_copies in *" $1:"*) ;; *) return 1 ;; esac
    _d2_script=${_d2_copies#*" $1:"}
    _d2_script=${_d2_script%% *}
    kill -0 "$_d2_script"
}

# A script that passes on no signals must not start its command while the list is being made.
_d2_send_term() {
    [ "$_d2_steps_tracking" != session ] || kill -s TERM "$1"
    kill -s TERM "$1" $(_d2_processes "$1")
}

# The pipe ends when the job is killed, which may take the runner too.
_d2_become_copy() {
    trap - $_d2_signals
    [ -z "${BASH_VERSION-}" ] || { trap '' $_d2_signals && ! read -r _ <&9 && kill -s KILL 0; } &
    for _d2_name in OMP_NUM_THREADS $_d2_slot_variables; do eval "[ -z \"\${$_d2_name-}\" ] || $_d2_name=$4"; done
    _d2_own_tmpdir=${TMPDIR-}
    [ "$5" = - ] || _d2_share_gpus "$5"
    eval "$6"
    [ -z "${TMPDIR-}" ] || [ -d "$TMPDIR" ] || TMPDIR=${_d2_own_tmpdir:-/tmp} # only the caller's machine has it
    exec "${BASH:-/bin/sh}" -c "$7" drmaa2py "$3" 9<&-
}

# Logs the copies that have ended. A signal that has ended one may be on its way to the runner, and is logged first.
_d2_collect() {
    _d2_running= _d2_has_paused=
    for _d2_copy in $_d2_copies; do
        if kill -0 "${_d2_copy#*:}"; then _d2_running="$_d2_running $_d2_copy" && continue; fi
        wait "${_d2_copy#*:}"
        _d2_status=$?
        [ "$_d2_status" -le 128 ] || _d2_kill_orphans "${_d2_copy#*:}"
        kill -s KILL -- "-${_d2_copy#*:}"
        [ "$_d2_status" -le 128 ] || [ -n "$_d2_has_paused" ] || { _d2_has_paused=yes && command -p sleep 0.2; }
        _d2_log_time ended "${_d2_copy%:*}" "$_d2_status"
    done
    _d2_copies=$_d2_running
}

# The command of the killed script $1 may lead a group of its own. Its parent is still in the script's.
_d2_kill_orphans() {
    for _d2_member in $(_d2_processes "$1"); do kill -s KILL $(_d2_processes "$_d2_member"); done
}

# A TERM that has reached the runner was sent to every process. A later signal shows that a KILL is not far off.
_d2_end_copies() {
    _d2_log ending
    _d2_remove_requests
    [ -z "$_d2_stopped" ] || _d2_signal_descendants CONT "$_d2_pid"
    [ -z "$_d2_copies" ] || command -p sleep 0.2
    case $_d2_got in *TERM*) ;; *) for _d2_copy in $_d2_copies; do _d2_send_term "${_d2_copy#*:}"; done ;; esac
    _d2_turns=0
    while _d2_collect; [ -n "$_d2_copies" ] && [ "$((_d2_turns += 1))" -le "$((_d2_kill_delay * 4))" ]; do
        [ "$_d2_turns" -gt 4 ] || _d2_got=
        kill -0 "$$" && [ -z "$_d2_got" ] || break
        command -p sleep 0.25
    done
    _d2_remove_requests
    _d2_signal_descendants KILL "$_d2_pid"
}
