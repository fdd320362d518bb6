# From the script to the command: its directory, streams and limits.

# A failed `exec` could not be told from a command that exits with 126 or 127, so look first.
_d2_find() {
    case $1 in
        */*) _d2_program=$1 ;;
        *)
            _d2_rest=${PATH-}:
            while [ -n "$_d2_rest" ]; do
                _d2_program=${_d2_rest%%:*}
                _d2_program=${_d2_program:-.}/$1
                [ -f "$_d2_program" ] && [ -x "$_d2_program" ] && break
                _d2_rest=${_d2_rest#*:}
            done
            [ -n "$_d2_rest" ] || _d2_fail "the command $1 is not on the job's PATH"
            ;;
    esac
    [ -e "$_d2_program" ] || _d2_fail "the command $1 does not exist"
    [ -f "$_d2_program" ] && [ -x "$_d2_program" ] || _d2_fail "the command $1 is not executable"
    _d2_line=
    { IFS= read -r ${BASH_VERSION:+-n} ${BASH_VERSION:+256} _d2_line <"$_d2_program"; } 2>/dev/null || :
    case $_d2_line in '#!/'*) _d2_check_interpreter "$1" ;; esac
}

# Perl and Ruby pass over a carriage return after an option.
_d2_check_interpreter() {
    case $_d2_line in
        *perl*' -'* | *ruby*' -'*) ;;
        *"$_d2_return") _d2_fail "the command $1 has Windows line ends (CR LF); convert it with dos2unix" ;;
    esac
    _d2_line=${_d2_line#??}
    _d2_line=${_d2_line%%[ "	"]*}
    [ -x "$_d2_line" ] || _d2_fail "the command $1 needs the interpreter $_d2_line, which is missing"
}

_d2_limit() { ulimit "$2" "$3" "$4" 2>/dev/null || _d2_fail "cannot set the limit $1 on this machine"; }

_d2_enter_directory() {
    _d2_previous=${OLDPWD-}
    command cd "$_d2_work" 2>/dev/null || _d2_fail "cannot enter the working directory $_d2_work"
    if [ -n "$_d2_previous" ]; then OLDPWD=$_d2_previous; else unset OLDPWD; fi
}

# Bash keeps an exported SHELLOPTS up to date, so the command would inherit the script's options.
_d2_restore_options() {
    [ -z "$_d2_posix" ] || export "$_d2_posix"
    for _d2_flag in C u e v a x; do
        case $_d2_flags in *$_d2_flag*) set "-$_d2_flag" ;; esac
    done
} 2>/dev/null

_d2_make_log_folders() {
    for _d2_log in "$_d2_output" "$_d2_error"; do
        [ -d "${_d2_log%/*}/" ] || command -p mkdir -p "${_d2_log%/*}"
    done
}

_d2_launch() {
    _d2_check_machine
    _d2_inherit
    [ -z "$_d2_read_once" ] || _d2_release_environment
    _d2_task
    _d2_start_command
}

# It runs in a subshell, and ends by `exec` or `_d2_fail`: so a line is reached only if a redirection failed.
_d2_start_command() {
    _d2_enter_directory
    _d2_make_log_folders
    _d2_before
    {
        {
            if [ -z "$_d2_error" ]; then _d2_run 2>&1; else _d2_run 2>>"$_d2_error"; fi
            _d2_fail "cannot write to the error file $_d2_error"
        } >>"$_d2_output"
        _d2_fail "cannot write to the output file $_d2_output"
    } <"$_d2_input"
    _d2_fail "cannot read the input file $_d2_input"
}
