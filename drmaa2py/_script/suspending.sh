# Where a job's owner suspends it by $_d2_suspend_signal, the script stops the command's processes itself.

_d2_pass() {
    case $1 in
        "$_d2_suspend_signal") if _d2_is_suspending; then _d2_suspend; else kill -s "$1" "$_d2_child"; fi ;;
        WINCH) kill -s WINCH "$_d2_child" ;; # No probe dies of it.
        CONT) if [ -n "$_d2_stopped" ]; then _d2_stopped= && _d2_signal_all CONT; else kill -s CONT "$_d2_child"; fi ;;
        TSTP) case $_d2_batch in *CONT*) ;; *) kill -s TSTP "$_d2_child" ;; esac ;; # Their order is not known.
        *) _d2_forward "$1" ;;
    esac
    if [ -n "$_d2_stopped" ] && [ "$_d2_caught" != - ]; then _d2_stopped= && _d2_signal_all CONT; fi
}

# A process may fork while the list is made, which is why STOP is sent twice.
_d2_suspend() { _d2_stopped=yes && _d2_signal_all STOP && _d2_signal_all STOP; }
_d2_signal_all() { kill -s "$1" "$_d2_child" $(_d2_processes "$_d2_child") || :; }

# Bash goes on reading after a WINCH, and runs its trap only when a line comes.
_d2_tick() {
    trap '' HUP INT QUIT USR1 USR2
    eval 'exec <> <(:) >/dev/null 67>&-'
    while read -r -t 3 _; kill -0 "$_d2_top"; do echo >/dev/fd/68 || exit; done
}
