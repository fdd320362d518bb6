# A cheaper start, in bash, for packed commands that differ only in their arguments and need no more than a directory
# and variables. Once one has succeeded in the ordinary way, its worker starts the others of that folder from their
# words alone, which pack.py has put beside their tasks. Whatever then goes wrong, the ordinary way explains.

# An exported SHELLOPTS would pass the worker's options on.
_d2_allow_plain() {
    [ -n "$_d2_is_plain" ] && [ -n "${BASH_VERSION-}" ] && [ -z "$_d2_stages_out$_d2_sizes$_d2_posix" ] &&
        ! command -p printenv SHELLOPTS >/dev/null && [ -x "$_d2_work" ] || return
    _d2_enter_directory
    _d2_scheduler_variables
    _d2_plain_stop=$(((_d2_n / _d2_per_folder + 1) * _d2_per_folder)) _d2_ignored="$_d2_signals $_d2_end_signals PIPE"
}

# Runs command $_d2_n and those that the runner names next, for as long as they are of that folder.
#
# After a fork each page that either shell writes to costs a fault, and bash writes to every variable and function
# that it looks up. So for a silent success this spells out what the functions of workers.sh do.
_d2_run_plain() {
    while [ "$_d2_n" -lt "$_d2_plain_stop" ] && [ . -ef "$_d2_work" ]; do
        _d2_words=_d2_words_$((_d2_n % _d2_per_folder))
        _d2_words=${!_d2_words-$_d2_same_words}
        [ -z "$_d2_forks" ] || { _d2_run_forked; _d2_ask_runner; continue; }
        _d2_id=$_d2_pack_id-$((_d2_n - _d2_first + 1)) _d2_stem=$_d2_base/$((_d2_n / _d2_per_folder))/$_d2_n
        echo "$_d2_n start ${EPOCHREALTIME:-$_d2_now} $_d2_machine" >>"$_d2_pack_log" || _d2_note_start ""
        {
            {
                trap - $_d2_ignored
                DRMAA2PY_JOB_ID=$_d2_id
                $_d2_prepares
                { eval "exec $_d2_words"; } >>"$_d2_stem.out" 2>>"$_d2_stem.err"
                _d2_become_packed _d2_start_anew
            } 2>/dev/null 4>&- 5>&- 6>&- 7>&- 8<&- &
            echo "pid $_d2_worker $!" >&4
            wait "$!"
        } 2>&7
        _d2_status=$?
        kill -s KILL -- "-$!"
        if [ "$_d2_status" != 0 ] || [ -s "$_d2_stem.out" ] || [ -s "$_d2_stem.err" ] || [ -e "$_d2_stem.cause" ]; then
            _d2_finish_plain
            _d2_ask_runner
            continue
        fi
        disown
        times >&7
        while read -r -u 8 _d2_line _d2_rest; do _d2_last=$_d2_line/$_d2_rest; done
        _d2_used=$_d2_total_used/$_d2_last _d2_total_used=$_d2_last _d2_ending='silent 0'
        read -r -u 6 _d2_line
        echo "next $_d2_worker $_d2_n $_d2_tick $_d2_used silent 0" >&4
        read -r -u 5 _d2_n _d2_tick _d2_now
        echo >&6
    done
}

_d2_start_anew() {
    _d2_task
    _d2_start_command
}

# A status of 126 or 127 may be that of a failed `exec`. The ordinary start can tell, with another program in its place.
_d2_finish_plain() {
    _d2_child=$!
    _d2_name_packed
    _d2_account
    case $_d2_status in 12[67]) (_d2_exec_prefix='/bin/sh -c :' && _d2_start_anew) ;; esac
    _d2_finish_packed
}

# A program whose start is slow may offer to stay, and to fork for each command; futures/_server.py does. It reads
# from descriptor 3 the number of words, the stem, the id and the words, each ended by a NUL. On descriptor 9 the
# command says `pid PID` before it does anything, and the server then says `end STATUS USED [signaled]`.
_d2_start_server() {
    _d2_pipes=$(command -p mktemp -d || TMPDIR=/tmp command -p mktemp -d) || return
    command -p mkfifo "$_d2_pipes/commands" "$_d2_pipes/ends" && exec 9<>"$_d2_pipes/commands" 3<>"$_d2_pipes/ends" &&
        { _d2_become_packed _d2_become_server & } 3<"$_d2_pipes/commands" 9>"$_d2_pipes/ends" &&
        exec 3<"$_d2_pipes/ends" && _d2_server=yes && disown
    command -p rm -r "$_d2_pipes"
    [ -n "$_d2_server" ]
}

_d2_become_server() {
    export _DRMAA2PY_SERVES="$_d2_stem"
    _d2_prepare_plain
    eval "exec $_d2_words" >/dev/null
}

# A server that is killed takes its command with it, and the next command gets another.
_d2_run_forked() {
    _d2_name_packed
    _d2_note_start
    _d2_child= _d2_kind=
    eval "set -- $_d2_words"
    if [ -n "$_d2_server" ] || _d2_start_server; then
        printf '%s\0' "$#" "$_d2_stem" "$_d2_id" "$@" >&9
        while read -r -u 3 _d2_kind _d2_status _d2_used _d2_signaled && [ "$_d2_kind" = pid ]; do
            _d2_child=$_d2_status
            echo "pid $_d2_worker $_d2_child" >&4
        done
    fi
    [ -z "$_d2_child" ] || kill -s KILL -- "-$_d2_child"
    if [ "$_d2_kind" != end ]; then
        exec 3<&- 9>&-
        _d2_server= _d2_status=137 _d2_signaled=yes _d2_used=-
        [ -n "$_d2_child" ] || _d2_run_apart _d2_start_anew
    fi
    _d2_finish_packed
}
