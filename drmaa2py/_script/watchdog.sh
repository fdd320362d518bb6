# What runs beside the command and acts on it in time: limits that the scheduler does not enforce, and the
# warning. A TERM tells a watcher that the command has ended.

# Runs function $1 in the background. There $_d2_top is the script's process.
_d2_watch() {
    _d2_whoami
    {
        PATH=/usr/bin:/bin:${PATH-} _d2_top=$_d2_pid _d2_victims= _d2_before_naps=${!-}
        trap '[ "${!-}" = "$_d2_before_naps" ] || kill -KILL "$!"; kill -KILL $_d2_victims; exit' TERM
        trap : HUP USR1 USR2
        "$@"
    } </dev/null >/dev/null 2>&1 &
    _d2_watchers="$_d2_watchers $!"
}

_d2_stop() {
    for _d2_watcher; do kill -TERM "$_d2_watcher" && wait "$_d2_watcher"; done
}

_d2_nap() {
    (trap '' HUP USR1 USR2 && exec sleep "$1") &
    until wait "$!"; do kill -0 "$!" || exit; done
}

_d2_end_command() {
    _d2_whoami
    _d2_victims=$(_d2_processes "$_d2_top" "$_d2_pid")
    kill -TERM $_d2_victims
    _d2_nap 10
    kill -KILL $_d2_victims $(_d2_processes "$_d2_top" "$_d2_pid")
}

# Ends the command after $1 seconds for reason $2.
_d2_watchdog() {
    _d2_nap "$1"
    _d2_blame "$2" "$3"
    _d2_end_command
}

_d2_start_watchdog() {
    set -- "$_d2_time_limit" TIME_LIMIT 'the job reached its time limit'
    if [ -n "$_d2_deadline" ]; then
        _d2_left=$((_d2_deadline - ${_d2_now%[.,]*}))
        if [ "$_d2_left" -le 0 ]; then
            _d2_blame DEADLINE 'the deadline passed before the job started'
            return 1
        fi
        [ -n "$1" ] && [ "$1" -lt "$_d2_left" ] || set -- "$_d2_left" DEADLINE 'the job reached its deadline'
    fi
    _d2_watch _d2_watchdog "$@"
}

# The last thing before `exec`: a warning during `setup` would end the shell, and the command would get none.
_d2_announce() {
    _d2_whoami
    _d2_clock
    _d2_note "command $_d2_pid ${_d2_now%[.,]*}"
}

_d2_find_announced() {
    _d2_announced=
    while read -r _d2_word _d2_first _d2_rest; do
        case $_d2_word in
            start) _d2_announced= ;;
            command) _d2_announced=$_d2_first _d2_since=$_d2_rest ;;
        esac
    done <"$_d2_stem.rec"
    [ -n "$_d2_announced" ]
}

# Signals the command's own process after $1 seconds, and says so in record $2 before the command can end.
_d2_warner() {
    [ "$1" -le 0 ] || _d2_nap "$1"
    until _d2_find_announced; do _d2_nap 1; done
    _d2_clock
    [ "$((${_d2_now%[.,]*} - _d2_since))" -gt 2 ] || _d2_nap 2 # to let it set its handler
    kill -0 "$_d2_announced" || return
    echo warned >>"$2"
    kill -s "$_d2_warning" "$_d2_announced"
    _d2_ring
}

_d2_start_warner() { _d2_watch _d2_warner "$_d2_warn_after" "$_d2_stem.rec"; }
