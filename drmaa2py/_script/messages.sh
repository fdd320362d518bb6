# The scheduler's own words about a job belong in its error stream. The script copies them as it starts
# and as it ends. If it was killed, or the scheduler spoke only afterwards, the process that sees the end does.

# Appends to the error file $3 the lines of $1 that match the pattern in the job's record $2. The record keeps
# them too, so that none is copied twice, and says if one tells why the job was ended.
_d2_copy_messages() {
    [ -f "$1" ] && [ -s "$1" ] || return 0
    _d2_record=$2 _d2_errors=$3 _d2_memory=$_d2_memory_message _d2_time=$_d2_time_message \
        _d2_preemption=$_d2_preemption_message _d2_node=$_d2_node_message LC_ALL=C command -p awk '
        function tells(pattern, reason) { if (pattern != "" && $0 ~ pattern) print "fail " reason " " $0 >>record }
        BEGIN {
            record = ENVIRON["_d2_record"]
            while ((getline <record) > 0) {
                copied[$0]
                if (sub(/^# messages /, "")) ours = $0
            }
            close(record)
        }
        ours != "" && $0 ~ ours && !(("# said " $0) in copied) {
            tells(ENVIRON["_d2_memory"], "MEMORY_LIMIT")
            tells(ENVIRON["_d2_time"], "TIME_LIMIT")
            tells(ENVIRON["_d2_preemption"], "PREEMPTED")
            tells(ENVIRON["_d2_node"], "NODE_FAILURE")
            print "# said " $0 >>record
            fflush()
            print >>ENVIRON["_d2_errors"]
        }' <"$1"
}

_d2_take_messages() {
    set -- "${_d2_messages_file:-${_d2_base%/*}/$_d2_tag.log}"
    [ -z "$_d2_messages" ] || [ ! -s "$1" ] ||
        (_d2_task && _d2_copy_messages "$1" "$_d2_stem.rec" "${_d2_error:-$_d2_output}")
}
