# A job that is killed outright cannot ask for its next attempt. So each native job leaves a small helper job
# behind it, which starts only if it fails, and submits a new job for each of its tasks that is due a retry.

_d2_print_stub() { printf '#!%s\nset -- %s\n%s' "${BASH:-/bin/sh}" "$*" "$_d2_stub"; }

_d2_submit_helper() {
    _d2_helper=$(_d2_print_stub help "$_d2_arguments" "'$_d2_part_id'" | _d2_scheduler_submit_helper) || _d2_helper=
}

# An array's tasks share one. The first to make the file submits it, and writes its id there.
_d2_find_arrays_helper() {
    for _d2_try in 1 2 3 4 5 6 7 8 9 10; do
        ! read -r _d2_helper <"$1" || return 0
        if (set -C && : >"$1"); then
            _d2_submit_helper
            if [ -n "$_d2_helper" ]; then echo "$_d2_helper" >"$1"; else command -p rm -f "$1"; fi
            return
        fi
        command -p sleep 0.3
    done
}

# It goes on waiting while its job is requeued.
_d2_leave_helper() {
    _d2_helper=${_d2_last_helper#-}
    if [ -n "$_d2_helper" ]; then return; elif [ "$_d2_part_size" = 1 ]; then _d2_submit_helper; else
        _d2_find_arrays_helper "$_d2_part_stem.helper"
    fi
    _d2_note "# helper ${_d2_helper:--} $_d2_id" || :
}

# Submits the next run of this task, whose id is $1. A duplicate would lose the claim.
_d2_submit_run() {
    _d2_this_run=$((_d2_last_run + 1))
    _d2_run_tag=d2p$_d2_token.$_d2_n.0$_d2_this_run _d2_run_claim=$_d2_stem.claim.$_d2_this_run
    for _d2_pause in 0 2 10; do
        command -p sleep "$_d2_pause"
        [ ! -L "$_d2_run_claim" ] || return
        _d2_submitted=$(_d2_print_stub "$_d2_n 1 0-0 1 $_d2_this_run '$1'" | _d2_scheduler_resubmit) || continue
        command -p ln -s "1:$_d2_submitted" "$_d2_run_claim"
        _d2_log_change
        return 0
    done
    return 1
}

# Of an array's further runs, each waits for the one that was submitted `max_parallel` before it.
_d2_submit_in_turn() {
    set -- $_d2_earlier_runs
    _d2_turn=
    [ "$_d2_max_parallel" = 0 ] || [ "$#" -lt "$_d2_max_parallel" ] || { _d2_turn=$1 && shift; }
    _d2_submit_run "$_d2_last_job_id" && [ "$_d2_max_parallel" != 0 ] && _d2_earlier_runs="$* $_d2_submitted"
}

_d2_survey_tasks() {
    _d2_survey helper "$_d2_base" "$_d2_total" "$_d2_part_id" "$_d2_tag" "$_d2_step" "$_d2_attempts" "$_d2_retry_on" "${1-$_d2_part}"
    [ -z "$_d2_outage" ]
}

# For a task that was killed before it had noted what it had.
_d2_assume_granted() {
    [ "$_d2_last_had_memory" != - ] || _d2_last_had_memory=$_d2_last_memory
    [ "$_d2_last_had_memory" != - ] || _d2_last_had_memory=$_d2_first_memory
}

# Only the scheduler's messages may tell of a kill for memory, so the task is judged again after them.
_d2_help_task() {
    [ "$_d2_last_job" = "$_d2_part_id" ] && [ "$_d2_last_stopped" = 0 ] || return
    _d2_n=$_d2_last_n _d2_id=$_d2_last_job_id _d2_attempt=$_d2_last_starts _d2_messages=yes
    _d2_stem_of "$_d2_n"
    if [ "$_d2_id" != - ]; then
        _d2_take_messages
        _d2_survey_tasks "@$_d2_n $_d2_last_task"
        _d2_take_columns "$_d2_verdicts"
    fi
    case $_d2_last_verdict:$_d2_id in
        failed:*) _d2_release_environment ;;
        due:[!-]*)
            [ "$_d2_last_requeued" = 0 ] || _d2_note '# not requeued'
            _d2_assume_granted
            if _d2_decide_retry; then _d2_submit_in_turn; elif _d2_last_note no; then _d2_release_environment; fi
            ;;
    esac
}

# The arguments are `help`, the first five of _d2_main for the job that has ended, and that job's id.
_d2_help() {
    shift
    _d2_part_id=$6 _d2_step=$4 _d2_part="@$1 $3" _d2_earlier_runs=
    [ "$2" != 1 ] || _d2_part="@$1 -"
    _d2_name_part "$@"
    _d2_await_evidence _d2_survey_tasks
    printf '%s\n' "$_d2_verdicts" | while read -r _d2_task_line; do
        _d2_take_columns "$_d2_task_line"
        _d2_help_task </dev/null
    done
    exit 0
}
