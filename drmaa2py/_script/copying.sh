# Staging. The job script makes the copies, since the execution host sees both ends.

# Copies $1 to $2, and says why if it cannot.
_d2_copy() (
    PATH=/usr/bin:/bin:${PATH-}
    [ -e "$1" ] || { echo 'it does not exist' && exit 1; }
    if [ -d "$1" ]; then
        [ "$1" -ef "$2" ] || { mkdir -p "$2" && cp -RPf "$1/." "$2"; }
        exit
    fi
    case $2 in */) set -- "$1" "$2${1##*/}" ;; *) [ ! -d "$2" ] || set -- "$1" "$2/${1##*/}" ;; esac
    [ ! "$1" -ef "$2" ] || exit 0
    [ ! -d "$2" ] || { echo "$2 is a folder" && exit 1; }
    [ ! -L "$2" ] && { [ -f "$2" ] || [ ! -e "$2" ]; } || exec cp "$1" "$2"

    # By way of another name: nobody sees half a file, even when the tasks of an array all copy the same one.
    _d2_partial=${2%/*}/.drmaa2py-$_d2_token-$_d2_n
    trap 'rm -f "$_d2_partial"; exit 1' HUP INT TERM
    mkdir -p "${2%/*}/" && cp -f "$1" "$_d2_partial" && mv -f "$_d2_partial" "$2" && exit
    rm -f "$_d2_partial" 2>/dev/null
    exit 1
)

# The pause: when a job is being ended, `cp` may get its signal before this shell, and is not at fault.
_d2_copied_well() {
    _d2_why=$(_d2_copy "$1" "$2" 2>&1) && return
    [ -n "$_d2_why" ] && [ "$_d2_why" != Terminated ] || command -p sleep 1
    return 1
}

_d2_stage_in() { _d2_copied_well "$1" "$2" || _d2_fail "cannot stage in $1 to $2: $_d2_why"; }

# A failed copy does not stop the others, and does not hide why a job had already failed.
_d2_not_copied() {
    [ "$_d2_status$_d2_caught" != 0- ] || _d2_note_failure EXITED "cannot stage out $1: $_d2_why"
    _d2_copied=
}

_d2_stage_out() { _d2_copied_well "$1" "$2" || _d2_not_copied "$1 to $2"; }

# Makes one file of the results, for a caller on another machine to fetch.
_d2_pack() {
    _d2_why=$(
        exec 2>&1
        PATH=/usr/bin:/bin:${PATH-} _d2_back=$_d2_stem.back
        mkdir -p "$_d2_back" && tar -cf - -C "$_d2_back" . >"$_d2_back.tmp" || exit
        mv -f "$_d2_back.tmp" "$_d2_back.tar" && chmod -R u+w "$_d2_back" && rm -rf "$_d2_back"
    ) || _d2_not_copied "to $_d2_stem.back.tar"
}

# Whether the last attempt got as far as the command. If not, any files are some other run's.
_d2_command_ran() {
    while IFS= read -r _d2_line; do
        case $_d2_line in
            'start '*) _d2_result=0 ;;
            'fail START_FAILURE '* | 'fail DEPENDENCY '*) _d2_result=1 ;;
        esac
    done <"$_d2_stem.rec"
    return "$_d2_result"
}
