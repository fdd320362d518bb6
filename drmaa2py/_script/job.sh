# The job script's main part: it claims the job, runs the command and writes the exit record. The other fixed
# parts follow it, and then what generate.py writes for a submission: the settings, and functions such as
# _d2_identify, _d2_task and _d2_command. The syntax is POSIX throughout, and only `setup` needs bash.
#
# `text.fixed` drops indentation, empty lines and lines that start with #, so no quoted text may depend on those.

_d2_flags=$- _d2_posix=${POSIXLY_CORRECT+$(command -p env | command -p grep '^POSIXLY_CORRECT=' || :)}
set +e +u +x +v +a +C
[ -z "${BASH_VERSION-}" ] || set +o posix

_d2_unwritten=

# An ordinary job has nothing to do at these points. The parts that only some jobs have replace them.
for _d2_name in _d2_arrive _d2_begin_run _d2_prepare_attempt _d2_empty_logs _d2_take_messages _d2_start_sending \
    _d2_begin_attempt _d2_list_machines _d2_start_timers _d2_check_machine _d2_inherit _d2_before _d2_gather \
    _d2_stop_sending _d2_check_memory _d2_check_container _d2_send_rest _d2_release_environment; do
    eval "$_d2_name() { :; }"
done
_d2_run() { _d2_command; }

# Succeeds if the task may run again: a site's epilog can still requeue it.
_d2_arrange_next() { [ -n "$_d2_rerunnable" ] && [ -n "$_d2_inherits" ]; }

# A line that cannot be written now goes before the next one.
_d2_note() {
    _d2_unwritten="$_d2_unwritten$*
"
    _d2_flush
}
_d2_flush() { printf %s "$_d2_unwritten" >>"$_d2_stem.rec" && _d2_unwritten=; }

# Repeats $@ for a while, since a job folder may be read-only or full for a moment.
_d2_insist() {
    _d2_tries=$_d2_patience _d2_before_wait=${_d2_caught-}
    until "$@"; do
        [ "$((_d2_tries -= 1))" -ge 0 ] && [ -d "$_d2_folder" ] && [ "${_d2_caught-}" = "$_d2_before_wait" ] || return
        command -p sleep 1
    done
}

_d2_clock() { _d2_now=${EPOCHREALTIME:-$(command -p date +%s)}; _d2_second=${_d2_now%[.,]*}; }

# The change log only hints at which record to read, so an append that NFS loses costs nothing but time.
# Steps have none.
_d2_log_change() { [ -n "${_d2_step_machine-}" ] || printf '%s\n' "$_d2_token.$_d2_n" >>"$_d2_folder/bell"; }

_d2_note_failure() { _d2_note "fail $1 $(printf %s "$2" | LC_ALL=C command -p tr '\n' '\036')"; }
_d2_fail() {
    trap - EXIT
    _d2_note_failure "${2:-START_FAILURE}" "$1" || _d2_insist _d2_flush
    exit 1
}

# Sets $_d2_starts to the number of attempts in the record, and $_d2_result to how the last stands.
_d2_read_attempts() {
    _d2_starts=0 _d2_result=
    [ -s "$_d2_stem.rec" ] || return 0
    while IFS= read -r _d2_line; do
        case $_d2_line in
            'start '*) _d2_starts=$((_d2_starts + 1)) _d2_result=begun ;;
            'fail '*) _d2_result=failed ;;
            '# judged FAILED'*) [ "$_d2_result" != done ] || _d2_result=failed ;;
            'exit 0 - - '*) [ "$_d2_result" != begun ] || _d2_result=done ;;
        esac
    done <"$_d2_stem.rec"
}

# Sets $_d2_noted to the rest of this attempt's last line "# $1 ...", in the record $2 or the script's own.
_d2_last_note() {
    _d2_noted=
    while read -r _d2_line; do
        case $_d2_line in
            'start '*) _d2_noted= ;;
            "# $1 "*) _d2_noted=${_d2_line#"# $1 "} ;;
        esac
    done <"${2-$_d2_stem.rec}"
    [ -n "$_d2_noted" ]
}

# Only the job that the claim names may run: a duplicate from a repeated submit command leaves no trace.
_d2_claim() {
    [ -L "$1" ] || command -p ln -s "$2" "$1"
    _d2_owner=$(command -p readlink "$1") || exit "$_d2_no_folder"
    [ "$_d2_owner" = "$2" ] || exit 98
}

_d2_stem_of() {
    _d2_stem=$_d2_base
    [ "$_d2_total" = 1 ] && return
    _d2_stem=$_d2_base/$(($1 / _d2_per_folder))/$1
    [ -d "${_d2_stem%/*}" ] || command -p mkdir -p "${_d2_stem%/*}"
}

# What both the job's script and a rank's do first.
_d2_initialize() {
    [ -d "$_d2_home" ] || _d2_home=~
    [ -z "$_d2_umask" ] || umask "$_d2_umask"
    _d2_whoami
    _d2_top=$_d2_pid _d2_status=1 _d2_signaled= _d2_times= _d2_timers= _d2_undone= _d2_attempt_memory=
}

# What the command has written to CAUSE_FILE counts only if it has then failed by itself.
_d2_take_cause() {
    [ -e "$_d2_stem.cause" ] || return 0
    _d2_line=
    IFS= read -r _d2_line <"$_d2_stem.cause"
    command -p rm -f "$_d2_stem.cause"
    [ "$_d2_status" = 0 ] || [ -n "$_d2_signaled" ] || [ -z "$_d2_line" ] || _d2_note "cause $(printf %.800s "$_d2_line")"
}

# A command may have answered an end signal that has yet to reach the script. See `ShellWords.announces_end`.
_d2_may_get_late_signal() {
    [ -n "$_d2_signal_lag" ] && [ "$_d2_caught" = - ] || return
    [ -z "$_d2_announces_end" ] || [ "$_d2_status$_d2_had_signal" != 0 ] || [ -s "${_d2_base%/*}/$_d2_tag.log" ]
}

# Fails if the command is not to start.
_d2_begin() {
    _d2_start_sending
    _d2_forbid_requeue
    _d2_begin_attempt
    _d2_list_machines && _d2_start_timers
}

_d2_run_job() {
    _d2_run_child _d2_launch
    _d2_take_cause
    [ -z "$_d2_signaled" ] || _d2_note signaled
    ! _d2_may_get_late_signal || command -p sleep "$_d2_signal_lag"
    _d2_gather
    _d2_stop_sending
    [ -z "$_d2_stages_out" ] || (_d2_task && _d2_after) || _d2_undone=yes
    case $_d2_signaled:$_d2_caught in :TERM | :INT) _d2_is_ending || _d2_caught=- ;; esac
    [ "$_d2_undone$_d2_status$_d2_caught" != yes0- ] || _d2_note_failure EXITED 'staging out was cut short'
    [ "$_d2_caught" != - ] || { _d2_check_memory; _d2_check_container; }
}

_d2_append_exit() {
    {
        printf %s "$_d2_unwritten$_d2_times" && { [ -n "$_d2_times" ] || times; } &&
            printf '%s\n' "exit $_d2_status ${_d2_signal:--} $_d2_caught $_d2_now"
    } >>"$_d2_stem.rec" && _d2_unwritten=
}

_d2_write_exit() {
    _d2_signal=
    [ "$_d2_status" -le 128 ] || _d2_signal=$(kill -l "$_d2_status")
    _d2_clock
    _d2_insist _d2_append_exit
    _d2_log_change
}

# A job that was told to end is no success, whatever its command made of that.
_d2_exit() {
    [ "$_d2_caught" = - ] || [ "$_d2_status" -gt 128 ] || exit 143
    _d2_read_attempts
    [ "$_d2_status" != 0 ] || { [ "$_d2_result" != failed ] && [ -z "$_d2_undone" ]; } || exit 1
    case " $_d2_reserved " in *" $_d2_status "*) exit 1 ;; esac
    exit "$_d2_status"
}

# Sets $_d2_attempt, and $_d2_again to why the scheduler has started the job again if its command must not run.
_d2_count_attempt() {
    _d2_read_attempts
    _d2_attempt=$((_d2_starts + 1)) _d2_again=
    [ "$_d2_starts" != 0 ] || return 0
    _d2_take_messages # those of the attempt before, which may have been killed
    [ -z "$_d2_rerunnable" ] && [ "$_d2_attempts" = 0 ] || return 0
    [ "$_d2_result" != done ] || exit 0
    _d2_why_restarted
    _d2_again=$_d2_reason
}

_d2_why_restarted() {
    _d2_reason=$(LC_ALL=C command -p awk '
        /^start / { reason = "NODE_FAILURE"; told = 0 }
        /^(exit|# caught) / && !told { reason = "PREEMPTED" }
        /^fail (PREEMPTED|NODE_FAILURE) / && !told++ { reason = $2 }
        END { print reason }' <"$_d2_stem.rec")
}

_d2_run_attempt() {
    _d2_count_attempt
    [ -n "$_d2_again" ] || { _d2_prepare_attempt; _d2_empty_logs; _d2_note_sizes streams; }
    _d2_trap_signals
    _d2_clock
    _d2_began=$_d2_second
    _d2_note "start $_d2_now ${_d2_step_machine:-$(command -p uname -n)}" || exit "$_d2_no_folder"
    [ -z "$_d2_messages" ] || _d2_note "# messages $_d2_messages"
    _d2_log_change
    _d2_take_messages

    if [ -n "$_d2_again" ]; then
        _d2_note_failure $_d2_again 'the scheduler requeued the job after it had begun, and it is not rerunnable'
    elif _d2_begin && [ "$_d2_caught" = - ]; then
        _d2_run_job
    fi
    [ -z "$_d2_timers" ] || _d2_stop_timers
    _d2_kill_leftovers
    _d2_take_messages
    _d2_note_sizes wrote
    _d2_write_exit
}

# Sets $_d2_n, this task's number, from its native index. The arguments are those of _d2_main.
_d2_find_task() {
    _d2_n=$1
    for _d2_span in $3; do
        [ "$_d2_native" -gt "${_d2_span#*-}" ] || break
        _d2_n=$((_d2_n + ${_d2_span#*-} - ${_d2_span%-*} + 1))
    done
    _d2_n=$((_d2_n + (_d2_native - ${_d2_span%-*}) / $4))
}

_d2_name_part() {
    _d2_tag=d2p$_d2_token.$1.$2 _d2_part_size=$2 _d2_arguments="$1 $2 '$3' $4 $5"
    [ "$5" = 1 ] || _d2_tag=d2p$_d2_token.$1.0$5
    _d2_stem_of "$1"
    _d2_part_stem=$_d2_stem
}

# The arguments: the number of this part's first task, its count of tasks, its native indices as in "0-0 7-9",
# their step, the run that it was submitted for, and the id that replaces the scheduler's, if any.
_d2_main() {
    exec 2>/dev/null # The shell's own remarks must not pass for the scheduler's.
    _d2_initialize
    [ "$1" != help ] || _d2_help "$@"
    _d2_identify "$2"
    _d2_id=${6:-$_d2_id}
    _d2_name_part "$@"
    # A step never starts twice, and a further run has a claim of its own.
    [ -n "${_d2_step_machine-}" ] || [ "$5" != 1 ] || _d2_claim "$_d2_stem.claim" "$2:$_d2_part_id"
    _d2_find_task "$@"
    _d2_stem_of "$_d2_n"

    _d2_arrive
    _d2_begin_run "$5"
    _d2_run_attempt
    _d2_send_rest
    _d2_arrange_next || _d2_release_environment
    _d2_exit
}
