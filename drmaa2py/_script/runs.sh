# A task that may be started more than once: a dependant, or a job with retries. Each start of the script is a run,
# and has a claim of its own, so that only one of the native jobs that were submitted for it goes on.

# Runs _d2_bounded_text, and kills it once it has taken as long as a caller allows a scheduler's command.
# timeout(1) would pass on the TERM that a requeue brings.
_d2_run_bounded() (
    _d2_with_input() { _d2_bounded_text <&3 3<&-; }
    _d2_kill_late() { command -p sleep "$_d2_command_timeout" && _d2_kill_tree "$_d2_bounded"; }
    _d2_start_apart _d2_with_input 3<&0
    _d2_bounded=$!
    _d2_start_apart _d2_kill_late >/dev/null
    _d2_timer=$!
    wait "$_d2_bounded"
    _d2_answer=$?
    _d2_kill_tree "$_d2_timer"
    exit "$_d2_answer"
)

# Sets $_d2_last_verdict and the like from this task's record.
_d2_look_back() {
    _d2_words=
    _d2_survey own "$_d2_base" "$_d2_total" - - 1 "$_d2_attempts" "$_d2_retry_on" "@$_d2_n -"
    _d2_take_columns "$_d2_verdicts"
}

_d2_check_prerequisites() { :; } # see dependencies.sh

# $1 is the run that this native job was submitted for. A later one is the scheduler's requeue of it.
_d2_begin_run() {
    _d2_look_back
    _d2_this_run=$((_d2_last_run < $1 ? $1 : _d2_last_run + 1))
    _d2_run_claim=$_d2_stem.claim.$_d2_this_run
    [ "$_d2_this_run" = "$1" ] || [ "$_d2_last_job" = "$_d2_part_id" ] || exit 98
    [ ! -L "$_d2_run_claim" ] || _d2_claim "$_d2_run_claim" "1:$_d2_part_id"
    [ "$_d2_last_verdict" != done ] || exit 0
    [ "$_d2_last_stopped" = 0 ] && [ ! -L "$_d2_stem.claim.$((_d2_this_run + 1))" ] || exit 98
    [ "$_d2_attempts" = 0 ] || [ "$_d2_last_starts" = 0 ] || _d2_allow_attempt "$1"
    [ "$_d2_this_run" = 1 ] || _d2_claim "$_d2_run_claim" "1:$_d2_part_id"
    _d2_note "# run $_d2_this_run $_d2_part_id" || exit "$_d2_no_folder"
    [ "$_d2_last_starts" != 0 ] || _d2_check_prerequisites
}

# Leaves to be started again, if the scheduler agrees to function $1. Its answer may be a signal.
_d2_leave_requeued() {
    trap '' $_d2_end_signals
    _d2_note '# requeued' || return
    _d2_log_change
    ! "$1" </dev/null >/dev/null || exit "$_d2_requeue_status"
    _d2_note '# not requeued'
    return 1
}
