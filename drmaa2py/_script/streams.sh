# The sizes of the streams before and after an attempt. From them a reader knows which text is this attempt's,
# and whether a shared file system has shown all of it yet. _jobs/spans.py reads them.

# Opening the file has NFS tell its present size. Only a file that holds much costs a process.
_d2_measure() {
    _d2_size=-
    case $1 in /dev/std* | /dev/fd/* | /proc/*) return ;; esac
    [ -f "$1" ] && true <"$1" || return
    _d2_size=0
    [ ! -s "$1" ] || _d2_measure_short "$1" || _d2_size=$(command -p wc -c <"$1") || _d2_size=-
    _d2_size=${_d2_size##* }
    # The last bytes of earlier text let a reader notice if the command empties the file, as `>/dev/stderr` does.
    case $2:$_d2_size in streams:[1-9]*)
        _d2_count=$((_d2_size < 32 ? _d2_size : 32))
        _d2_size=$_d2_size:$(command -p od -An -v -tx1 -j "$((_d2_size - _d2_count))" -N "$_d2_count" <"$1" |
            command -p tr -d ' \n')
        ;;
    esac
}

# Bash can count a little text by itself. Its `read` fails only if it has met the end, and no NUL.
_d2_measure_short() {
    [ -n "${BASH_VERSION-}" ] || return
    local LC_ALL=C _d2_text=
    ! IFS= read -r -d '' -n 4096 _d2_text <"$1" && [ -n "$_d2_text" ] && _d2_size=${#_d2_text}
}

# Sets $_d2_sizes. $1 is `streams` before the attempt, and `wrote` after it.
_d2_measure_both() {
    _d2_measure "$_d2_output" "$1"
    _d2_sizes=$_d2_size
    [ -z "$_d2_error" ] || _d2_measure "$_d2_error" "$1"
    _d2_sizes="$_d2_sizes $_d2_size"
}

# The task's variables must not reach a job that this script submits. A step submits none, and saves the fork.
_d2_note_sizes() { if [ -n "${_d2_step_machine-}" ]; then _d2_note_own_sizes "$1"; else (_d2_note_own_sizes "$1"); fi; }
_d2_note_own_sizes() {
    _d2_task
    _d2_measure_both "$1"
    _d2_note "# $1 $_d2_sizes"
}
