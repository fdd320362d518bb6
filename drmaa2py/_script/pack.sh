# The runner of packed commands, which is a shared job's command. Its log is described in _jobs/packs.py.
#
# This shell hands out the commands, keeps their clocks, passes on signals and notes how each has ended. It never
# uses `wait`. The commands are started by the workers of workers.sh, which send it lines through descriptor 3:
#
#   next WORKER N TICK USED HOW STATUS   Command N, which was handed out at that tick, has ended. HOW is `wrote` or
#                            `silent`, and `signaled` may follow. A worker that has just begun says neither.
#                            Descriptor 5 takes the answer: a command's number and the tick, a pause, or the end.
#   pid WORKER PID           Its command, or then the staging out, is this process and process group.
#   done WORKER              It has been told the end.
#   tick - - - - SIGNALS       Four times a second, with the signals that the workers' parent was sent.
#   killed                   A worker was, and another is about to begin.
#   fail - - - - TEXT         A worker cannot go on.

# From here on a command's record is its lines in the log of the shared job, whose stem is $1.
_d2_enter_pack() {
    exec 2>/dev/null </dev/null
    _d2_initialize
    _d2_shared=$1 _d2_pack_log=$1.pack _d2_caught=- _d2_attempt=1 _d2_inherits= _d2_read_once= _d2_exec_prefix=
    _d2_finds_groups=${_d2_tracking#group} _d2_tracking=job
    [ -n "${BASH_VERSION-}" ] || _d2_find_exec_prefix
    _d2_note() { _d2_append "$_d2_n $*"; }
    _d2_flush() { :; }
    _d2_command_ran() { ! command -p grep -q "^$_d2_n fail START_FAILURE " "$_d2_pack_log"; }
}

# Ends the shared job, and with it the commands that have not ended.
_d2_give_up_pack() {
    echo "fail START_FAILURE $1" >>"$_d2_shared.rec"
    [ -z "${_d2_parent-}" ] || kill -s KILL $(_d2_processes "$_d2_parent") "$_d2_parent"
    exit 1
}

# Opening the log for each line has NFS store it. A longer line might be written in pieces, with another's between.
# One that a full disk has cut off is ended first.
_d2_append() { printf '%.900s\n' "$@" >>"$_d2_pack_log" || _d2_insist _d2_append_again "$@"; }
_d2_append_again() { printf '%.900s\n' '' "$@" >>"$_d2_pack_log"; }

# Sets $_d2_taken_N for each command N that an earlier attempt has begun, or that has an outcome.
_d2_find_taken() {
    _d2_taken=$(_d2_pack_log=$_d2_pack_log _d2_base=$_d2_base LC_ALL=C command -p awk 'BEGIN {
        while ((status = (getline <ENVIRON["_d2_pack_log"])) > 0) if (NF > 1 && $1 ~ /^[0-9]+$/) taken[$1]
        while ((getline <(ENVIRON["_d2_base"] ".ends")) > 0)
            if (NF == 3 && $3 ~ /^[A-Z]+$/)
                for (n = $1 < ARGV[1] + 0 ? ARGV[1] + 0 : $1; n <= $2 && n < ARGV[2] + 0; n++) taken[n]
        for (n in taken) print n
        exit status < 0
    }' "$_d2_next" "$_d2_stop") || return
    for _d2_n in $_d2_taken; do _d2_mark_taken; done
}

# Sets $_d2_cancelled to the commands that are, between spaces, and notes those that will now never start.
_d2_read_cancels() {
    true <"$_d2_base.ends" || return 0
    _d2_listed=$(LC_ALL=C command -p awk -v first="$_d2_first" -v stop="$_d2_stop" '
        NF == 3 && ($3 == "cancelled" || $3 == "-") {
            for (n = $1 < first + 0 ? first + 0 : $1; n <= $2 && n < stop + 0; n++) word[n] = $3
        }
        END { for (n in word) if (word[n] != "-") printf " %s ", n }' <"$_d2_base.ends") || return
    [ "$_d2_listed" != "$_d2_cancelled" ] || return 0
    _d2_cancelled=$_d2_listed _d2_news=yes
    for _d2_n in $_d2_cancelled; do
        [ "$_d2_n" -lt "$_d2_next" ] || _d2_is_taken "$_d2_n" || { _d2_note '# cancelled' && _d2_mark_taken; }
    done
}

_d2_mark_taken() { eval "_d2_taken_$_d2_n=yes _d2_some_taken=yes"; }
_d2_is_taken() { eval "[ -n \"\${_d2_taken_$1-}\" ]"; }

_d2_open_pipes() {
    _d2_pipes=$(command -p mktemp -d || TMPDIR=/tmp command -p mktemp -d) || return
    command -p mkfifo "$_d2_pipes/lines" "$_d2_pipes/answers" "$_d2_pipes/turn" &&
        command exec 5<>"$_d2_pipes/lines" 3<"$_d2_pipes/lines" 4>"$_d2_pipes/lines" &&
        command exec 5<>"$_d2_pipes/answers" 6<>"$_d2_pipes/turn" &&
        command -p rm -r "$_d2_pipes" && echo >&6
}

# Like the commands, the workers' parent is outside this process group. Only a program can take dash there.
_d2_become_parent() {
    _d2_restore_options
    exec $_d2_exec_prefix "$@"
}

# A worker's state: its command, the run time and the tick at which that began, and how far it has come: `late` if
# it may have missed the signal that ends the shared job, `warned`, or `ending`. Its process is kept apart.
_d2_load() {
    eval "set -- \${_d2_worker_$_d2_worker-}; _d2_child=\${_d2_child_$_d2_worker-}"
    _d2_n=${1-} _d2_since=${2-} _d2_first_tick=${3-} _d2_stage=${4-}
    [ -n "$_d2_n" ]
}
_d2_save() { eval "_d2_worker_$_d2_worker='$_d2_n $_d2_since $_d2_first_tick $_d2_stage'"; }

# Calls $@ for each running command.
_d2_for_running() {
    _d2_worker=-1
    while [ "$((_d2_worker += 1))" -lt "$_d2_at_once" ]; do
        if _d2_load && [ -n "$_d2_child" ]; then "$@"; _d2_save; fi
    done
}

_d2_note_late() { _d2_load && [ -z "$_d2_child" ] && _d2_stage=late && _d2_save; }

# A scheduler may signal a job's processes one by one, children first. So a command that the end of the shared job
# may have ended is judged after a pause, which its worker makes. Short ones that exit by themselves are spared it.
_d2_ask_for_pause() {
    [ "$_d2_caught" = - ] && [ "$_d2_first_tick" != paused ] || return
    [ "$1" -gt 128 ] || [ "$((_d2_ticks - _d2_first_tick))" -gt 1 ] || return
    _d2_first_tick=paused
    _d2_save
    if [ "$1" = 0 ]; then echo pause - 0.02; else echo pause - "${_d2_signal_lag:-0.1}"; fi >&5
}

# Without a status, the worker has just begun, and may replace one that was killed. Fails if it is to pause first.
_d2_take_end() {
    _d2_load || return 0
    if [ "$#" = 0 ]; then
        [ -z "$_d2_child" ] || _d2_kill_tree "$_d2_child"
        set -- '' 137 signaled
    elif _d2_ask_for_pause "$2"; then
        return 1
    fi
    _d2_note_end "$1" "$2" "${3-}"
    return 0
}

_d2_dismiss_worker() {
    echo end >&5
    unset "_d2_worker_$_d2_worker"
}

_d2_note_end() {
    _d2_signal=- _d2_name=$((_d2_n / _d2_per_folder))/$_d2_n
    [ "$_d2_stage" != ending ] || eval "kill -s KILL \$_d2_victims_$_d2_worker"
    [ "$2" != 137 ] || [ "$_d2_stage" = ending ] || _d2_check_commands_memory
    [ -z "$3" ] || _d2_signal=$(kill -l "$2")
    [ -s "$_d2_base/$_d2_name.out" ] || _d2_empty="$_d2_empty $_d2_name.out"
    [ -s "$_d2_base/$_d2_name.err" ] || _d2_empty="$_d2_empty $_d2_name.err"
    [ "$_d2_attempts" = 0 ] || [ "$2$_d2_stage$_d2_caught" = 0running- ] || _d2_remove_empty # before a retry opens them
    [ "$1" = silent ] || set -- '' "$2" "$3"
    _d2_append ${1:+"$_d2_n # wrote 0 0"} "$_d2_n # used $_d2_used" ${3:+"$_d2_n signaled"} \
        "$_d2_n exit $2 ${_d2_signal:--} $_d2_caught ${EPOCHREALTIME:-$_d2_now}"
}

# Default streams that are empty are removed, many at a time.
_d2_remove_empty() {
    [ -z "$_d2_empty" ] || (command cd "$_d2_base" && PATH=/usr/bin:/bin:$PATH exec rm -f $_d2_empty)
    _d2_empty=
}

# The cgroup only counts its kills, so each is laid to the next command that has died of a KILL.
_d2_check_commands_memory() {
    [ -n "$_d2_counts_kills" ] && [ "$(_d2_memory_kills)" -gt "$_d2_explained_kills" ] || return 0
    _d2_explained_kills=$((_d2_explained_kills + 1))
    _d2_note_failure MEMORY_LIMIT 'the command was killed for lack of memory in the job that it shared'
}

# Ends the loaded command for reason $1, with all its processes.
_d2_end_packed() {
    _d2_note_failure "$1" "$2"
    _d2_victims="$_d2_child $(_d2_processes "$_d2_child")" _d2_stage=ending _d2_since=$_d2_run_time
    eval "_d2_victims_$_d2_worker=\$_d2_victims"
    kill -s TERM $_d2_victims
    kill -s CONT $_d2_victims
}

# As _d2_warn: only once `setup` is over, and the command has had time to set its handler.
_d2_warn_packed() {
    set -- $(command -p grep "^$_d2_n # command " "$_d2_pack_log")
    [ "$#" = 5 ] && [ "$((${_d2_now%[.,]*} - $5))" -gt 1 ] && kill -0 "$4" || return
    _d2_note warned
    kill -s "$_d2_warning" "$4"
    _d2_stage=warned _d2_news=yes
}

# The first look at a command that has run for a second lists the sizes of all process groups. Only a rise is noted.
_d2_sample_memory() {
    [ -n "$_d2_groups" ] || _d2_groups=.$(command -p ps -A -o pgid= -o rss= |
        command -p awk '{ size[$1] += $2 } END { for (group in size) printf " %s=%.0f", group, size[group] }')
    case $_d2_groups in *" $_d2_child="*) _d2_size=${_d2_groups#*" $_d2_child="} ;; *) return ;; esac
    _d2_size=${_d2_size%% *}
    [ "$_d2_size" -gt "$((_d2_peak_$_d2_n + 0))" ] || return
    eval "_d2_peak_$_d2_n=$_d2_size"
    _d2_note "# memory $_d2_size"
}

_d2_watch_packed() {
    _d2_age=$((_d2_run_time - _d2_since))
    [ "$_d2_first_tick" != paused ] || return
    [ "$_d2_age" -lt 2 ] || [ "$((_d2_run_time % 3))" != 0 ] || _d2_sample_memory
    if [ "$_d2_stage" = ending ]; then
        [ "$_d2_age" -le 10 ] || _d2_kill_tree "$_d2_child"
        return
    fi
    [ "$_d2_caught" = - ] || return
    case $_d2_cancelled in *" $_d2_n "*) _d2_end_packed CANCELLED 'the command was cancelled'; return ;; esac
    [ "$_d2_command_limit" != 0 ] || return
    if [ "$_d2_age" -gt "$_d2_command_limit" ]; then
        _d2_end_packed TIME_LIMIT 'the command reached its time limit'
    elif [ -n "$_d2_warning" ] && [ "$_d2_stage" != warned ]; then
        [ "$_d2_age" -lt "$((_d2_command_limit - _d2_warning_time))" ] || _d2_warn_packed
    fi
}

_d2_on_packs_signal() {
    case " $_d2_end_signals " in *" $1 "*) _d2_caught=$1 ;; esac
    _d2_pending="$_d2_pending $1" _d2_woken=yes
}

# If the workers' parent got the signal $1, so did the commands. Otherwise it goes where a job's would have gone.
_d2_pass_to_packed() {
    [ "$_d2_stage$1" != endingTERM ] || return
    case $_d2_stage:$_d2_reached in late:*) _d2_stage=running ;; *" $1 "*) return ;; esac
    { [ -z "$_d2_finds_groups" ] && kill -s "$1" -- "-$_d2_child"; } || kill -s "$1" "$_d2_child"
}

# A signal waits for a whole tick, in which the workers' parent may tell of it.
_d2_pass_signals() {
    _d2_reached="$_d2_reached${1:+ $1 }"
    for _d2_name in $_d2_batch; do _d2_for_running _d2_pass_to_packed "$_d2_name"; done
    [ -z "$_d2_batch" ] || [ "$_d2_batch" != "$_d2_pending" ] || _d2_reached=
    _d2_pending=${_d2_pending#"$_d2_batch"} _d2_batch=$_d2_pending
}

# A worker that is killed while it asks takes the turn with it, and no other can ask, not even the one in its place.
# A second turn might let two read one answer. So the shared job is killed too, and runs again.
_d2_check_turn() { [ "$((_d2_run_time - ${_d2_killed_at:-$_d2_run_time}))" -le 5 ] || kill -s KILL "$$"; }

# Time during which the job was suspended does not count.
_d2_take_tick() {
    _d2_ticks=$((_d2_ticks + 1)) _d2_before_tick=${_d2_now%[.,]*}
    [ -z "$_d2_pending$1" ] || _d2_pass_signals "$1"
    _d2_read_clock
    _d2_took=$((${_d2_now%[.,]*} - _d2_before_tick))
    if [ "$_d2_took" -gt 0 ]; then
        _d2_run_time=$((_d2_run_time + (_d2_took > 3 ? 1 : _d2_took))) _d2_groups=
        _d2_check_turn
        _d2_read_cancels
        _d2_for_running _d2_watch_packed
        _d2_remove_empty
    fi
    [ -z "$_d2_news" ] || printf '%s\n' "$_d2_shared_task" >>"$_d2_folder/bell"
    _d2_news=
}

# Where the time costs a process, commands are timed by the ticks. A signal to all may kill that process.
_d2_read_clock() {
    _d2_read_before=${_d2_now:-0}
    _d2_clock
    _d2_now=${_d2_now:-$_d2_read_before}
    [ -n "${EPOCHREALTIME-}" ] || _d2_coarse_time=$_d2_now
}

# The first two cases and the handing out are what each short command costs, and so they call next to nothing.
_d2_serve_workers() {
    _d2_working=$_d2_at_once _d2_ticks=0 _d2_run_time=0 _d2_explained_kills=0 _d2_batch= _d2_reached= _d2_coarse_time=
    _d2_empty= _d2_killed_at=
    _d2_read_clock
    while :; do
        _d2_woken=
        read -r _d2_kind _d2_worker _d2_n _d2_tick _d2_used _d2_rest || [ -n "$_d2_woken" ] || return
        case $_d2_kind:$_d2_caught:$_d2_tick:$_d2_rest in
            pid:-:*) eval "_d2_child_$_d2_worker=$_d2_n _d2_news=yes"; continue ;;
            "next:-:$_d2_ticks:silent 0")
                _d2_name=$((_d2_n / _d2_per_folder))/$_d2_n
                _d2_empty="$_d2_empty $_d2_name.out $_d2_name.err"
                _d2_append "$_d2_n # wrote 0 0" "$_d2_n # used $_d2_used" "$_d2_n exit 0 - - ${EPOCHREALTIME:-$_d2_now}"
                ;;
            next:*) _d2_take_end $_d2_rest || continue ;;
            *) _d2_take_line || break; continue ;;
        esac
        [ -z "$_d2_some_taken" ] || while _d2_is_taken "$_d2_next"; do _d2_next=$((_d2_next + 1)); done
        _d2_news=yes _d2_killed_at=
        case $((_d2_next < _d2_stop))$_d2_caught in 1-) ;; *) _d2_dismiss_worker; continue ;; esac
        echo "$_d2_next $_d2_ticks $_d2_coarse_time" >&5
        eval "_d2_worker_$_d2_worker='$_d2_next $_d2_run_time $_d2_ticks running' _d2_child_$_d2_worker="
        case $(((_d2_next += 1) % 200)) in 0) _d2_remove_empty ;; esac
    done <&3
    _d2_remove_empty
}

# The rarer lines. Fails once the last worker is done.
_d2_take_line() {
    case $_d2_kind in
        pid) set -- "$_d2_n"; _d2_note_late; eval "_d2_child_$_d2_worker=$1" ;;
        tick) _d2_take_tick "$_d2_rest" ;;
        done) _d2_working=$((_d2_working - 1)) ;;
        killed) _d2_killed_at=$_d2_run_time ;;
        fail) _d2_give_up_pack "the job that it shared $_d2_rest" ;;
    esac
    [ "$_d2_working" != 0 ]
}

# The commands' file of inherited variables serves only their retries. A shared job whose commands need none says so
# in its log, and the last to do that removes the file.
_d2_release_packs_environment() {
    [ -e "$_d2_environment" ] || return
    LC_ALL=C command -p awk -v count="$((_d2_stop - _d2_first))" -v on=",$_d2_retry_on," '
        $2 == "fail" && $3 != "CANCELLED" || $2 == "signaled" { unsure[$1] }
        $2 == "exit" && $5 == "-" && !($1 in unsure) && ($3 == 0 || !index(on, "," $3 ",") && on !~ /EXITED/) { over[$1] }
        $2 $3 == "failCANCELLED" || $2 $3 == "#cancelled" { over[$1] }
        END { for (n in over) count--; exit count != 0 }' <"$_d2_pack_log" && _d2_append released || return
    _d2_jobs=$(((_d2_total - 1) / _d2_per_job + 1))
    [ "$_d2_jobs" = 1 ] || _d2_all_have_line released "${_d2_base%/*}/$_d2_shared_token" "$_d2_jobs" pack || return
    command -p rm -f "$_d2_environment"
}

# The arguments: the shared job's stem, and its number from 1.
_d2_run_pack() {
    _d2_enter_pack "$1"
    _d2_first=$((($2 - 1) * _d2_per_job)) _d2_stop=$(($2 * _d2_per_job)) _d2_shared_task=$_d2_shared_token.$(($2 - 1))
    _d2_next=$_d2_first _d2_stop=$((_d2_stop < _d2_total ? _d2_stop : _d2_total)) _d2_cancelled= _d2_pending= _d2_news=
    _d2_some_taken=
    if [ -s "$_d2_pack_log" ]; then _d2_cut_off=yes; else _d2_cut_off=; fi
    _d2_append ${_d2_cut_off:+''} "attempt $DRMAA2PY_ATTEMPT" && _d2_find_taken && _d2_read_cancels ||
        _d2_give_up_pack "the job that it shared cannot use its log $_d2_pack_log"
    _d2_open_pipes || _d2_give_up_pack 'the job that it shared cannot make pipes in TMPDIR or /tmp'
    for _d2_name in $_d2_signals $_d2_end_signals; do trap "_d2_on_packs_signal $_d2_name" "$_d2_name"; done
    _d2_shell=${BASH_VERSION:+$BASH}
    _d2_start_apart _d2_become_parent "${_d2_shell:-$_d2_plain_shell}" "$_d2_base.sh" workers "$1" "$$" "$_d2_first"
    _d2_parent=$!
    exec 4>&-
    _d2_serve_workers || [ "$_d2_caught" != - ] || kill -s KILL "$$" # as its workers were, so that it runs again
    kill -s KILL -- "-$_d2_parent" || kill -s KILL "$_d2_parent"
    [ "$_d2_caught" = - ] || exit 143
    _d2_release_packs_environment
    exit 0
}

case $1 in
    pack) _d2_run_pack "$2" "$3" ;;
    workers) _d2_run_workers "$2" "$3" "$4" ;;
esac
