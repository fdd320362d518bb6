# Timers run beside the command and act on it in time: at limits that the scheduler does not keep exactly, and
# for the warning. They never use `wait`, and are killed when the command has ended.

# Runs function $1 in the background.
_d2_watch() {
    _d2_start_apart _d2_become_timer "$@" </dev/null >/dev/null
    _d2_timers="$_d2_timers $!"
}

_d2_become_timer() {
    trap '' HUP INT QUIT USR1 USR2 ALRM XCPU
    _d2_run_time=0 _d2_known_limit=
    "$@"
}

# What has ignored a timer's TERM may have lost its parent since, and would not be found again.
_d2_stop_timers() {
    for _d2_timer in $_d2_timers; do _d2_kill_tree "$_d2_timer"; done
    _d2_last_note ending && kill -s KILL $_d2_noted
}

# A job's `pkill sleep` must not make a timer act early.
_d2_sleep() {
    _d2_clock
    _d2_wake=$((_d2_second + $1)) _d2_pause=$1
    while [ "$_d2_pause" -gt 0 ] && ! command -p sleep "$_d2_pause"; do
        _d2_clock
        _d2_pause=$((_d2_wake - _d2_second))
    done
}

# Sleeps for $1 seconds in short slices, and adds to $_d2_run_time those during which the job was not suspended.
_d2_count_run_time() {
    _d2_clock
    _d2_rest=$1 _d2_due=$((_d2_second + $1))
    while _d2_since=$_d2_second; [ "$_d2_rest" -gt 0 ] && [ "$_d2_since" -le "$_d2_due" ]; do
        _d2_slice=$((_d2_rest < 60 ? 1 : 5))
        _d2_sleep "$_d2_slice"
        _d2_clock
        _d2_took=$((_d2_second - _d2_since)) _d2_rest=$((_d2_rest - _d2_slice))
        [ "$_d2_took" -gt "$((_d2_slice + 1))" ] || _d2_run_time=$((_d2_run_time + _d2_took))
    done
}

_d2_end_command() {
    _d2_whoami
    _d2_victims=$(_d2_processes "$_d2_top" "$_d2_pid")
    _d2_note '# ending' $_d2_victims
    kill -s TERM $_d2_victims
    kill -s CONT $_d2_victims
    _d2_sleep 10
    kill -s KILL $_d2_victims $(_d2_processes "$_d2_top" "$_d2_pid")
}

# Ends the job for reason $1, through the scheduler if it can, since only that reaches the job's steps in good order.
_d2_end_job() {
    ! { _d2_last_note caught && _d2_is_ending; } || return # A cancel came first.
    _d2_note "# watchdog $1"
    _d2_note_failure "$1" "$2" || _d2_insist _d2_flush # Without these lines it would read as someone's cancel.
    (_d2_cancel) || _d2_end_command
}

_d2_watch_deadline() {
    _d2_sleep "$((_d2_deadline - _d2_began))"
    _d2_end_job DEADLINE 'the job reached its deadline'
}

_d2_start_deadline() {
    [ "$_d2_deadline" -gt "$_d2_began" ] && _d2_watch _d2_watch_deadline && return
    _d2_note_failure DEADLINE 'the deadline passed before the job started'
    return 1
}

# Sets $_d2_left to the seconds until the job's limit, and $_d2_changed if the scheduler now has another limit than
# it was given. Fails if the scheduler does not answer.
_d2_ask_time_left() {
    _d2_answer=$(_d2_scheduler_clock | command -p awk '$1 == "limit" {
        if ($2 == "UNLIMITED") $2 = "2000000000"
        for (i = 2; i <= 3 && $i ~ /^[0-9][-0-9:]*$/; i++) {
            count = split($i, part, /[-:]/); seconds = 0; unit = 1
            for (at = count; at; at--) { seconds += unit * part[at]; unit *= count - at < 2 ? 60 : 24 }
            printf "%d ", seconds
        }
        exit
    }')
    _d2_clock
    set -- $_d2_answer
    _d2_changed= _d2_known_limit=${1-}
    [ "${1:-$_d2_given_limit}" = "$_d2_given_limit" ] || _d2_changed=$1
    _d2_left=$((${_d2_changed:-$_d2_time_limit} - ${2:-$_d2_run_time}))
    [ -n "$_d2_answer" ]
}

# The scheduler's own limit is a little later, and ends the job if this never gets an answer.
_d2_watch_limit() {
    _d2_left=$_d2_time_limit
    while [ "$_d2_left" -gt 0 ]; do
        _d2_count_run_time "$_d2_left"
        until _d2_ask_time_left; do _d2_sleep 5; done
        [ -z "$_d2_changed" ] || return
    done
    _d2_end_job TIME_LIMIT 'the job reached its time limit'
}

# It asks at the start too, since a native option or the site may have shortened the limit.
_d2_await_warning() {
    while _d2_ask_time_left; [ "$((_d2_left -= _d2_warning_time))" -gt 0 ]; do
        _d2_note "# warning $((_d2_second + _d2_left))"
        _d2_count_run_time "$_d2_left"
    done
    _d2_note '# warning due'
}

# Ranks learn the time from the job's record $1, so that they do not all ask the scheduler.
_d2_await_jobs_warning() {
    while _d2_last_note warning "$1"; [ "$_d2_noted" != due ]; do
        _d2_clock
        _d2_left=$((${_d2_noted:-0} - _d2_second))
        _d2_sleep "$((_d2_left > 1 ? _d2_left : 1))"
    done
}

# The last thing before `exec`: a warning during `setup` would end the shell, and the command would get none.
_d2_announce() {
    _d2_whoami
    _d2_clock
    _d2_note "# command $_d2_pid $_d2_second"
}

# Signals the command's own process, and says so in record $1 before the command can end.
_d2_warn() {
    until _d2_last_note command; do _d2_sleep 1; done
    _d2_clock
    [ "$((_d2_second - ${_d2_noted#* }))" -gt 2 ] || _d2_sleep 2 # to let it set its handler
    kill -0 "${_d2_noted% *}" || return
    echo warned >>"$1"
    kill -s "$_d2_warning" "${_d2_noted% *}"
    _d2_log_change
}

_d2_watch_warning() { _d2_await_warning && _d2_warn "$_d2_stem.rec"; }
_d2_watch_ranks_warning() { _d2_await_jobs_warning "$1" && _d2_warn "$1"; }
