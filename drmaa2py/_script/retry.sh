# Retries, by the rule of _jobs/retries.py. As far as the scheduler lets it, a job arranges its next attempt itself.

# Between attempts: the scheduler has started the job again, and unless a retry was asked for, by its own choice.
# $1 is the run that this native job was submitted for.
_d2_allow_attempt() {
    if [ "$_d2_last_next" = - ]; then
        _d2_attempt=$_d2_last_starts
        _d2_take_messages
        _d2_look_back
        [ "$_d2_last_reason" != - ] || [ "$_d2_this_run" = "$1" ] || _d2_note_restart
        if [ "$_d2_last_verdict" = due ]; then
            _d2_decide_retry || _d2_give_up_attempt
            _d2_leave_failed_machine
        elif [ "$_d2_last_reason" = - ]; then
            : # Whoever submitted this job knew more than the record shows.
        elif [ -z "$_d2_rerunnable" ] || [ "$_d2_last_starts" -ge "$_d2_attempts" ]; then
            _d2_note '# no retry'
            _d2_give_up_attempt
        fi
    fi
    [ "$_d2_last_starts" -lt "$_d2_attempts" ] || exit 98
}

# If the record cannot say so, the status must not pass for the command's.
_d2_give_up_attempt() {
    [ -z "$_d2_unwritten" ] || exit "$_d2_no_folder"
    exit 1
}

_d2_note_restart() {
    _d2_why_restarted
    _d2_note_failure "$_d2_reason" 'the scheduler requeued the job after it had begun'
    _d2_look_back
}

_d2_leave_failed_machine() {
    [ -n "$_d2_avoid" ] && [ -n "$_d2_requeues" ] || return 0
    _d2_ask_granted
    _d2_new_memory= _d2_new_seconds= _d2_ending=
    [ "$_d2_granted_machine" != "$_d2_avoid" ] || _d2_leave_requeued _d2_scheduler_requeue
}

# Before an attempt: it takes over what was raised, and sets aside what the one before it wrote.
_d2_prepare_attempt() {
    _d2_look_back
    _d2_attempt_memory=${_d2_last_memory#-} _d2_attempt_seconds=${_d2_last_seconds#-}
    _d2_time_limit=${_d2_attempt_seconds:-$_d2_time_limit}
    _d2_given_limit=$(((_d2_time_limit + _d2_limit_step - 1) / _d2_limit_step * _d2_limit_step))
    [ "$_d2_last_starts" = 0 ] || (
        _d2_task
        _d2_set_aside output "$_d2_output" "$_d2_last_output" "$_d2_owns_output"
        [ -z "$_d2_error" ] || _d2_set_aside error "$_d2_error" "$_d2_last_error" "$_d2_owns_error"
    )
}

# The stream $1 has the path $2, and had the size $3 before that attempt. With $4, no other task writes there.
_d2_set_aside() {
    case $2 in
        "$_d2_stem".*) ;;
        *) [ -n "$4" ] && [ "${3#[0-]}" = "" ] && [ "$_d2_last_next" != EXITED ] && ! _d2_has_saved || return ;;
    esac
    [ -f "$2" ] && [ ! -L "$2" ] && command -p mv -f "$2" "$2.attempt$_d2_last_starts" && _d2_note "# moved $1"
}

_d2_has_saved() { case ,$_d2_retry_on, in *,"$_d2_last_status",*) ;; *) return 1 ;; esac; }

# While attempts remain, it provides for the next one.
_d2_begin_attempt() {
    [ "$_d2_attempt" -lt "$_d2_attempts" ] || return
    [ -z "$_d2_has_helper" ] || _d2_leave_helper
    [ -z "$_d2_tells_granted" ] || _d2_note_granted
}

_d2_ask_granted() {
    _d2_said=$(_d2_scheduler_granted </dev/null | command -p awk '
        NF == 2 && $2 ~ /^[-0-9A-Za-z._]+$/ { said[$1] = $2 }
        function field(name) { return name in said ? said[name] : "-" }
        END { print field("memory"), field("seconds"), field("max_memory"), field("max_seconds"), field("machine") }')
    _d2_granted_machine=${_d2_said##* }
}

# The scheduler may have forgotten it by the time that it counts. Its rounding of our own limit does not count.
_d2_note_granted() {
    _d2_ask_granted
    set -- $_d2_said
    [ "$1" != - ] || set -- "${_d2_attempt_memory:-$_d2_first_memory}" "$2" "$3" "$4" "$5"
    case $_d2_time_limit:$2 in 0:*) ;; *:- | *:"$_d2_given_limit") set -- "$1" "$_d2_time_limit" "$3" "$4" "$5" ;; esac
    _d2_note "# granted $*" || :
}

# After an attempt. A signal that ends the job leads to a retry only if it is certain not to be a cancel.
_d2_retry_if_due() {
    trap '' $_d2_end_signals
    _d2_ending=
    if [ "$_d2_caught" != - ]; then
        _d2_ending=$(_d2_scheduler_why_ending </dev/null)
        ! _d2_last_note watchdog || _d2_ending=$_d2_noted
        [ -n "$_d2_ending" ] || return 0
        _d2_note_failure "$_d2_ending" "the scheduler ended the job"
    fi
    _d2_look_back
    [ "$_d2_last_verdict" = due ] && _d2_decide_retry || return 0
    _d2_leave_requeued _d2_scheduler_requeue || [ -z "$_d2_has_helper" ] || _d2_submit_run "$_d2_id"
}

# Succeeds if the task's inherited variables may yet be needed. A helper knows more of a failure, and comes later.
_d2_arrange_next() {
    [ -z "$_d2_requeues" ] || [ "$_d2_attempt" -ge "$_d2_attempts" ] || _d2_retry_if_due
    _d2_look_back
    case $_d2_last_verdict:$_d2_last_helper in done:*) return 1 ;; failed:-) [ -n "$_d2_rerunnable" ] || return ;; esac
    [ "$_d2_last_starts" -lt "$_d2_attempts" ]
}

# Notes the retry that is due, unless that has been done. Sets $_d2_attempt_memory and $_d2_attempt_seconds,
# $_d2_new_memory and $_d2_new_seconds if they change, and $_d2_avoid. Fails if there is to be none from here.
_d2_decide_retry() {
    _d2_attempt_memory=${_d2_last_memory#-} _d2_attempt_seconds=${_d2_last_seconds#-}
    _d2_new_memory= _d2_new_seconds= _d2_avoid=
    if [ "$_d2_last_reason" = NODE_FAILURE ]; then
        _d2_avoid=${_d2_last_machine#-}
        _d2_scheduler_allows </dev/null >/dev/null || _d2_avoid=
    fi
    [ "$_d2_last_next" = - ] || return 0
    case $_d2_last_reason in
        MEMORY_LIMIT) _d2_grow memory "$_d2_last_had_memory" $_d2_memory_growth "$_d2_last_max_memory" 1024 ;;
        TIME_LIMIT) _d2_grow seconds "$_d2_last_had_seconds" $_d2_time_growth "$_d2_last_max_seconds" "$_d2_limit_step" ;;
    esac || return
    # A caller may have been quicker, and its run may have begun.
    [ ! -L "$_d2_stem.claim.$((_d2_last_run + 1))" ] || return 0
    _d2_note "# retry $_d2_last_reason ${_d2_attempt_memory:--} ${_d2_attempt_seconds:--}"
}

# The arguments: memory or seconds, what the attempt had, the factor, the user's and the site's maximum, and the
# scheduler's unit. If it is not known what the attempt had, a caller decides.
_d2_grow() {
    [ "$3" != 1 ] || return 0
    [ "$2" != - ] || return
    _d2_more=$(LC_ALL=C command -p awk 'BEGIN {
        more = int(ARGV[1] * ARGV[2]); more += more < ARGV[1] * ARGV[2]
        for (at = 3; at <= 4; at++) if (ARGV[at] != "-" && ARGV[at] + 0 < more) more = ARGV[at]
        printf "%.0f", more
    }' "$2" "$3" "$4" "$5")
    [ "$_d2_more" -le "$2" ] || _d2_allows "$1" "$_d2_more" || ! _d2_allows "$1" "$2" || _d2_find_most "$1" "$2" "$6"
    if [ "$_d2_more" -gt "$2" ]; then
        eval "_d2_attempt_$1=$_d2_more _d2_new_$1=$_d2_more"
    elif [ "$1" = memory ] || ! _d2_has_saved; then
        _d2_note '# no retry'
        return 1
    fi
}

_d2_allows() (eval "_d2_attempt_$1=$2" && _d2_scheduler_allows </dev/null >/dev/null)

# The site allows $2 of $1, but not $_d2_more. Lowers that to the most that it does allow, in units of $3.
_d2_find_most() {
    _d2_low=$((($2 + $3 - 1) / $3)) _d2_high=$(((_d2_more + $3 - 1) / $3))
    while _d2_middle=$(((_d2_low + _d2_high) / 2)); [ "$_d2_middle" -gt "$_d2_low" ]; do
        if _d2_allows "$1" "$((_d2_middle * $3))"; then _d2_low=$_d2_middle; else _d2_high=$_d2_middle; fi
    done
    _d2_more=$((_d2_low * $3))
}
