# What a remote shell is taught first. POSIX syntax, in an empty environment, and in bash where there is one.
#
# An answer is a run of fields. Each function below prints one and fails if it failed, so that calls can be
# chained with &&. A field ends with the secret mark and a status; that of a failure holds the cause.

exec 3>&2 4<&0 2>/dev/null
umask 077
PATH=$(command -p getconf PATH || echo /bin):/usr/bin:/bin # an empty entry would be the current folder
[ -z "${BASH_VERSION-}" ] || set -m # gives each command a process group, so that it can be ended whole

_d2_field() {
    printf '%s%sF' "$_d2_mark" "$1"
    return "$1"
}

# Tells the caller not to ask this shell again.
_d2_last() { printf %sL "$_d2_mark" >&3; }

_d2_folder() {
    [ -d "$1" ] || mkdir -p -- "$1" 2>&1
    _d2_field "$?"
}

# Makes what the rest prints the file $1, whole or not at all.
_d2_write() {
    _d2_path=$1 _d2_draft=$1.$$.tmp
    shift
    { [ -d "${_d2_path%/*}" ] || mkdir -p -- "${_d2_path%/*}"; } 2>&1 &&
        "$@" 2>&1 >"$_d2_draft" && mv -f -- "$_d2_draft" "$_d2_path" 2>&1 || ! rm -f -- "$_d2_draft"
    _d2_field "$?"
}

# Likewise for the $2 bytes that follow the request. If any are left unread, nothing more may be read.
_d2_receive() {
    _d2_write "$1" _d2_take "$2" && return
    exec </dev/null 4<&-
    _d2_last
    return 1
}
_d2_take() { head -c "$1" && [ "$(wc -c <"$_d2_draft")" -eq "$1" ]; }

_d2_remove() {
    rm -rf -- "$@"
    _d2_field 0
}

# Links $1 to $2 unless it is linked or $2 is empty, and prints what it says.
_d2_claim() {
    _d2_why=
    [ -z "$2" ] || [ -L "$1" ] || _d2_why=$(mkdir -p -- "${1%/*}" 2>&1 && ln -s -- "$2" "$1" 2>&1)
    readlink -- "$1" || [ -z "$2" ] || ! printf %s "$_d2_why"
    _d2_field "$?"
}

# Runs the rest with the file $1 as its input. As for a size of 0, a pipe or a device gives nothing.
_d2_with() {
    _d2_path=$1
    shift
    [ -e "$_d2_path" ] || true <"${_d2_path%/*}/" # NFS remembers a missing name until its folder is opened
    if [ -d "$_d2_path" ]; then
        ! printf 'Is a directory'
    elif [ -e "$_d2_path" ] && [ ! -f "$_d2_path" ]; then
        "$@" </dev/null
    else
        "$@" 2>&1 <"$_d2_path"
    fi
    _d2_field "$?"
}

# For many small files: bash needs no process for each.
_d2_pour() {
    [ -n "${BASH_VERSION-}" ] || { cat; return; }
    _d2_piece=
    while IFS= read -r -d '' _d2_piece; do printf '%s\0' "$_d2_piece"; done
    printf %s "$_d2_piece"
}

# The file's size on a line, and up to $2 bytes from the offset $1 on.
_d2_slice() {
    _d2_size=$(wc -c) || return
    _d2_left=$((_d2_size - $1))
    printf '%s\n' "$_d2_size"
    [ "$_d2_left" -le 0 ] || tail -c "+$(($1 + 1))" -- "$_d2_path" 2>/dev/null |
        head -c "$((_d2_left < $2 ? _d2_left : $2))"
}

# Finds the program $1 on the search path $2, for a command that starts in the folder $3.
_d2_find() {
    _d2_rest=$2: _d2_program=$1
    case $1 in
        /*) ;;
        */*) _d2_program=$3/$1 ;;
        *)
            while [ -n "$_d2_rest" ]; do
                _d2_program=${_d2_rest%%:*}/$1 _d2_rest=${_d2_rest#*:}
                [ -f "$_d2_program" ] && [ -x "$_d2_program" ] && break
            done
            ;;
    esac
    if [ ! -f "$_d2_program" ] || [ ! -x "$_d2_program" ]; then
        ! printf "it is not on the PATH of a non-interactive login shell, which is %s" "$2"
    else
        printf %s "$_d2_program"
    fi
    _d2_field "$?"
}

_d2_enter() {
    cd -- "$1" || ! printf 'cannot enter %s' "$1"
    _d2_field "$?"
}

# Runs $@, and kills it if the caller hangs up. A process that it leaves behind could spoil a later answer.
_d2_run() {
    ("$@") </dev/null 4<&- &
    _d2_pid=$!
    { read -r _d2_line <&4; kill -s KILL -- "-$_d2_pid" || kill -s KILL "$_d2_pid"; } >/dev/null 3>&- &
    wait "$_d2_pid"
    _d2_status=$?
    kill -s KILL "$!"
    wait "$!"
    ! kill -s 0 -- "-$_d2_pid" || _d2_last
    _d2_field "$_d2_status"
}

# Runs the submit command. If it answers plainly, by the pattern $1, links $2 to $3 and the job's id.
_d2_submit() {
    [ -n "${BASH_VERSION-}" ] || { _d2_command; return; }
    _d2_said=$( (_d2_command); printf '/%s' "$?")
    _d2_status=${_d2_said##*/} _d2_said=${_d2_said%/*}
    printf %s "$_d2_said"
    eval '[[ $_d2_status = 0 && $_d2_said =~ ^$1$'\''\n'\''$ ]] && ln -s -- "$3${BASH_REMATCH[1]}" "$2"'
    return "$_d2_status"
}

# Starts _d2_command apart from this connection. Its streams go to the file $1, and its status to $1.status.
# Of several requests, the one that makes $1.pid starts it. That file grows while it runs, for other machines to see.
_d2_start() {
    true 2>&1 >>"$1" || { _d2_field 1; return; }
    (set -C && true >"$1.pid") || { [ -e "$1.pid" ]; _d2_field "$?"; return; }
    (
        _d2_beat "$1" &
        _d2_beater=$!
        (_d2_command) >>"$1" 3>&1 &
        trap 'kill "$!"' TERM
        until wait "$!"; _d2_status=$?; ! kill -s 0 "$!"; do :; done
        echo "$_d2_status" >"$1.status"
        kill "$_d2_beater"
    ) </dev/null >/dev/null 3>&- 4<&- &
    echo "$! $(uname -n)" 2>&1 >"$1.pid"
    _d2_field "$?"
}

_d2_beat() {
    trap 'kill "$!"; exit' TERM
    while sleep 20 & wait "$!" && [ -f "$1.pid" ] && [ ! -s "$1.status" ] && _d2_signal "$1" 0; do
        echo >>"$1.pid"
    done
}

# Sends it the signal $2. Behind one name there may be several machines, each with its own process ids:
# another than its own prints the size of $1.pid instead.
_d2_signal() {
    if read -r _d2_pid _d2_node <"$1.pid" && [ ! -s "$1.status" ]; then
        if [ "$_d2_node" = "$(uname -n)" ]; then kill -s "$2" "$_d2_pid"; else wc -c <"$1.pid"; fi
    fi
    _d2_field "$?"
}
