# A dependant's check of its prerequisites. The scheduler has only waited for their native jobs to end, or has
# judged them by less than a caller knows. The command starts only if it is certain that it should.

# $1 is success, failure or any, and the rest are for _d2_survey. Adds words such as success:failed:12 to $_d2_seen.
_d2_prerequisite() {
    _d2_kind=$1
    shift
    [ "$_d2_kind" != failure ] || _d2_needs_failure=yes
    _d2_survey dependant "$@"
    [ -z "$_d2_verdicts" ] || _d2_seen=$_d2_seen$(
        printf '%s\n' "$_d2_verdicts" | command -p awk -v kind="$_d2_kind" '!seen[$1, $4]++ { printf " %s", kind ":" $1 ":" $4 }'
    )
}

# How the shared job stands whose commands are judged next. The arguments are for _d2_survey.
_d2_shared_prerequisite() {
    _d2_survey dependant "$@"
    _d2_of_shared=$_d2_verdicts
}

# Fails if it is worth looking again in a moment.
_d2_look_at_prerequisites() {
    _d2_seen= _d2_needs_failure=
    _d2_prerequisites
    case $_d2_seen in
        *' success:failed:'* | *:live:*) ;;
        *:ending:* | *:unsure:* | *' success:unknown:'*) return 1 ;;
        *' failure:failed:'*) [ -z "$_d2_outage" ] ;;
        *' failure:unknown:'*) return 1 ;;
        *) [ -z "$_d2_outage" ] ;;
    esac
}

_d2_check_prerequisites() {
    _d2_await_evidence _d2_look_at_prerequisites
    case $_d2_seen in
        *' success:failed:'*) _d2_rule_out 'a prerequisite did not succeed' ;;
        *:live:* | *:ending:*) _d2_leave_undecided 'a prerequisite has not ended' ;;
        *:due:* | *:waits:* | *:unsure:*) _d2_leave_undecided 'a prerequisite may run again' ;;
        *' success:'*) _d2_leave_undecided 'nothing shows whether a prerequisite succeeded' ;;
    esac
    case $_d2_needs_failure:$_d2_outage:$_d2_seen in
        :* | *' failure:failed:'*) ;;
        yes:yes:* | *' failure:'*) _d2_leave_undecided 'nothing shows whether a prerequisite failed' ;;
        *) _d2_rule_out 'it was to run after a failure, and its prerequisites all succeeded' ;;
    esac
    [ "$_d2_this_run" = 1 ] || [ -z "$_d2_messages" ] || _d2_drop_messages
}

# What the scheduler said as the job was requeued to wait is nothing to its command.
_d2_drop_messages() {
    _d2_note "# messages $_d2_messages"
    _d2_copy_messages "${_d2_base%/*}/$_d2_tag.log" "$_d2_stem.rec" /dev/null
}

_d2_rule_out() {
    _d2_note "# ruled out $1" || _d2_insist _d2_flush
    _d2_log_change
    _d2_release_environment
    exit 1
}

# Where no job is left to wait for, only a caller can submit it again.
_d2_leave_undecided() {
    _d2_note "# undecided $1" || _d2_insist _d2_flush
    _d2_awaited=$(printf '%s\n' "$_d2_seen" | command -p awk '{
        for (at = 1; at <= NF; at++) if (sub(/^[a-z]*:(live|ending):/, "", $at) && !seen[$at]++) printf "%s ", $at
    }')
    [ -z "$_d2_awaited" ] || [ -z "$_d2_waits_again" ] || _d2_leave_requeued _d2_scheduler_wait_again
    _d2_log_change
    exit 1
}
