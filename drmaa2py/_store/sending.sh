# Gathering what jobs take along. Each thing is put in $here/pool once, and each job's folder has links to some.
# Several processes may do this at a time, so whatever is made gets its name only when it is whole.

umask 077
mkdir -p "$here/pool" && cd "$here/pool" || exit
draft=$(mktemp -u "$PWD/.draft.XXXXXXXX")
make_room() { case $1 in */*) mkdir -p "${1%/*}" ;; esac; }

# Makes $1 of those files of the job folder, among the other arguments, that exist.
archive() {
    name=$1
    shift
    for path; do [ ! -e "$jobs/$path" ] || printf './%s\n' "$path"; done >"$draft.list"
    if [ -s "$draft.list" ]; then
        make_room "$name" && { tar -cf "$draft" -C "$jobs" -T "$draft.list" || [ "$?" = 1 ]; } && mv -f "$draft" "$name" || return
    fi
    rm -f "$draft.list"
}

# Puts the path $2 into the pool as $1. A file is not copied. What is missing or unreadable fails only its job.
offer() {
    make_room "$1" || return
    if [ -d "$2" ]; then
        if tar -cf "$draft" -C "$2" . 2>"$1.why" || [ "$?" = 1 ]; then mv -f "$draft" "$1.tar"; else rm -f "$draft" "$1.tar"; fi
    elif [ -f "$2" ] && [ ! -L "$1" ]; then
        ln -s "$2" "$1" || [ -L "$1" ]
    fi
}

# These two put into the pool, as $1, why the path $2 cannot take a job's results. That is empty if it can.
check_directory() { { [ -d "$2" ] || printf 'cannot enter the working directory %s\n' "$2"; } >"$1"; }
check_stream() {
    nearest=$2
    until [ -e "$nearest" ]; do nearest=${nearest%/*} && nearest=${nearest:-/}; done
    case $2 in
        "$nearest"/*) [ -d "$nearest" ] ;;
        "$nearest") [ ! -d "$2" ] || [ "${2%/}" != "$2" ] ;;
    esac && [ -w "$nearest" ] && : >"$1" || printf 'cannot write to %s\n' "$2" >"$1"
}

# Lets the folder $1 have those things of the pool that the other arguments name.
give() {
    folder=$here/$1 count=$#
    for name; do
        for path in "$name" "$name.tar" "$name.why"; do
            [ ! -f "$path" ] || [ -L "$folder/${path##*/}" ] || set -- "$@" "../pool/$path"
        done
    done
    shift "$count"
    [ -d "$folder" ] || mkdir -p "$folder" || return
    [ "$#" = 0 ] || ln -s "$@" "$folder" || ln -sf "$@" "$folder"
}
