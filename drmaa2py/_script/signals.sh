# Running the command so that it gets each signal once, as if the scheduler had started it.
#
# A scheduler may signal this shell alone, its process group, or every process of the job. Two idle probes,
# one inside the group and one outside, show which it was by dying. The shell passes on what the command missed.

_d2_signals='HUP INT QUIT USR1 USR2 ALRM TERM XCPU ABRT VTALRM PROF'

_d2_trap_signals() {
    _d2_caught=- _d2_first_caught= _d2_child= _d2_running= _d2_pending= _d2_passing= _d2_stopped= _d2_inside= _d2_outside=
    _d2_had_signal=
    for _d2_name in $_d2_signals $_d2_end_signals ${_d2_suspend_signal:+$_d2_suspend_signal CONT TSTP RTMIN WINCH}; do
        trap "_d2_on_signal $_d2_name" "$_d2_name"
    done
}

# Inside a trap, bash's `wait` fails if another signal is pending. So there a line wakes the main loop instead.
_d2_on_signal() {
    _d2_had_signal=yes
    case " $_d2_end_signals " in *" $1 "*) _d2_on_end_signal "$1" ;; esac
    [ "$_d2_tracking" != session ] || return 0
    _d2_pending="$_d2_pending $1"
    if [ -z "${BASH_VERSION-}" ]; then _d2_pass_pending; elif [ -n "$_d2_running" ]; then echo >/dev/fd/68; fi
}

# A file of messages that goes with the job is read at once, as the job may be killed before its command ends.
_d2_on_end_signal() {
    _d2_caught=$1 _d2_first_caught=${_d2_first_caught:-$1}
    _d2_note "# caught $1"
    [ -z "${_d2_messages_file-}" ] || [ -z "${BASH_VERSION-}" ] || _d2_take_messages
}

# Once the command has ended nothing may be forked here, or dash would forget its status.
_d2_pass_pending() {
    while [ -n "$_d2_running" ] && [ -n "$_d2_pending" ] && [ -z "$_d2_passing" ] && kill -0 "$_d2_child"; do
        _d2_passing=yes
        _d2_batch=
        while [ "$_d2_batch" != "$_d2_pending" ]; do # A scheduler may signal the processes one by one.
            _d2_batch=$_d2_pending
            (trap '' $_d2_signals && command -p sleep 0.1)
        done
        _d2_pending=${_d2_pending#"$_d2_batch"} _d2_reach=unknown
        [ -z "$_d2_early" ] || { _d2_find_reach; _d2_reach=shell _d2_early=; } # the command was not yet there
        for _d2_each in $_d2_batch; do _d2_pass "$_d2_each"; done
        _d2_passing=
    done
}

# suspending.sh replaces the first, and ranks.sh the second.
_d2_pass() { _d2_forward "$1"; }
_d2_term_steps() { false; }

_d2_forward() {
    [ "$_d2_reach" != unknown ] || _d2_find_reach
    case $_d2_reach in
        shell) _d2_term_steps "$1" || kill -s "$1" "$_d2_child" ;;
        group) kill -s "$1" -- "-$_d2_child" || kill -s "$1" "$_d2_child" ;;
    esac
}

# In bash it is no program that a job's `pkill` could name. With a timeout, `read` would catch signals.
_d2_probe() {
    exec </dev/null >/dev/null
    ulimit -c 0
    [ -n "${BASH_VERSION-}" ] || exec $1 sleep 2147483647
    trap - INT QUIT
    eval 'exec <> <(:)'
    read -r _
}

_d2_start_probes() {
    [ "$_d2_tracking" != session ] || return 0
    _d2_probe "$_d2_default_signals" &
    _d2_inside=$!
    [ "$_d2_tracking" = job ] || return 0
    _d2_start_apart _d2_probe "$_d2_exec_prefix"
    _d2_outside=$! _d2_tries=100
    # Until it has left the group, a signal to the group would pass for one to every process.
    case $_d2_exec_prefix in *setsid)
        until kill -0 "-$_d2_outside" || [ "$((_d2_tries -= 1))" = 0 ]; do command -p sleep 0.01; done ;;
    esac
}

# The first fatal signal decides a process's status, however long a busy machine takes to let it die.
_d2_was_signaled() {
    kill -s KILL "$1"
    while kill -0 "$1"; do [ -n "${BASH_VERSION-}" ] || wait "$1"; done
    wait "$1"
    [ "$?" != 137 ]
}

_d2_find_reach() {
    _d2_reach=shell
    ! _d2_was_signaled "$_d2_inside" || _d2_reach=${_d2_outside:+group}
    [ -z "$_d2_outside" ] || ! _d2_was_signaled "$_d2_outside" || _d2_reach=${_d2_reach%group}
    _d2_start_probes
}

# Runs function $1, which ends by `exec $_d2_exec_prefix`. Sets $_d2_status, and $_d2_signaled if a signal killed it.
_d2_run_child() {
    _d2_default_signals= _d2_exec_prefix= _d2_ticker=
    [ -n "${BASH_VERSION-}" ] || _d2_find_exec_prefix
    _d2_start_probes
    if [ "$_d2_caught" != - ]; then
        _d2_status=143 _d2_signaled=yes
    elif [ -n "${BASH_VERSION-}" ]; then
        _d2_run_in_bash "$1"
    else
        _d2_run_in_sh "$1"
    fi
    _d2_running=
    [ -z "$_d2_inside" ] || kill -s KILL $_d2_inside $_d2_outside $_d2_ticker
}

# `exit 130` and a SIGINT give the same status. Only $1, the command's line from `jobs`, tells them apart.
_d2_read_job_line() {
    case $1 in *' Running'* | *' Stopped'* | *' Done'* | *' Exit '*) ;; *) _d2_signaled=yes ;; esac
}

# Bash's `wait` can lose a signal, or a child that ends as a trap fires. So this shell reads from a pipe, and a
# subshell that ignores signals waits. MPI launchers keep descriptors with low numbers.
_d2_run_in_bash() {
    eval 'exec 67>&1 68< <(_d2_wait_for_child "$1")'
    _d2_waiter=$!
    [ -z "$_d2_suspend_signal" ] || [ -n "${_d2_jobs_record-}" ] || { _d2_tick & _d2_ticker=$!; }
    while _d2_read_report; do
        case $_d2_report in
            'pid '*) _d2_child=${_d2_report#* } _d2_early=$_d2_pending _d2_running=yes ;;
            '['*" $_d2_child "*) _d2_read_job_line "$_d2_report" ;;
            'status '*)
                _d2_status=${_d2_report#* }
                return
                ;;
            [0-9]*) _d2_times="$_d2_times$_d2_report
" ;;
        esac
    done
    _d2_status=137 _d2_signaled=yes # that subshell was killed
}

# `read -t` would swallow an ALRM.
_d2_read_report() {
    until _d2_pass_pending; read -r -u 68 _d2_report; do
        [ "$?" -gt 128 ] || kill -0 "$_d2_waiter" || return 1
    done
}

# Bash forgets a job once `wait` returns, so its table is read as the child ends. Bash 4 needs `set -m` for that.
_d2_wait_for_child() {
    trap : $_d2_signals $_d2_end_signals
    trap 'LC_ALL=C jobs -l' CHLD
    _d2_start_apart _d2_become_child "$1"
    trap '' $_d2_signals $_d2_end_signals
    set -m
    LC_ALL=C jobs -l # if it has ended already
    wait "$!"
    _d2_status=$?
    times
    echo "status $_d2_status"
}

_d2_become_child() {
    trap - INT QUIT
    _d2_whoami
    echo "pid $_d2_pid"
    eval 'exec >&67 67>&-'
    "$1"
}

_d2_run_in_sh() {
    "$1" &
    _d2_child=$! _d2_early=$_d2_pending _d2_running=yes
    _d2_pass_pending
    while kill -0 "$_d2_child"; do wait "$_d2_child"; done
    wait "$_d2_child"
    _d2_status=$?
    [ "$_d2_status" -gt 128 ] || return 0
    jobs -l >"$_d2_stem.jobs"
    _d2_read_job_line "$(command -p grep -e " $_d2_child " "$_d2_stem.jobs")"
    command -p rm -f "$_d2_stem.jobs"
}

# Other shells than bash leave INT and QUIT ignored in the background, and make no group without a terminal.
# `nice` keeps `env` from reading a program's name as a variable.
_d2_find_exec_prefix() {
    if /usr/bin/env --default-signal=INT,QUIT /bin/sh -c :; then
        _d2_default_signals="/usr/bin/env --default-signal=INT,QUIT $(command -pv nice) -n 0"
    fi
    _d2_exec_prefix=$_d2_default_signals
    [ "$_d2_tracking" != job ] || _d2_exec_prefix="$_d2_exec_prefix $(command -pv setsid)"
}
