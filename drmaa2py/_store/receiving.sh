# Moves the files of the archive $1 whose names match $3 into the job folder $2. The status is 3 if it is not whole.
unpack() {
    umask 077
    [ -e "$1" ] || return 3 # another process has been quicker
    draft=$(mktemp -d "$1.XXXXXXXX") && cd "$draft" || return
    trap 'cd / && rm -rf "$draft"' EXIT
    tar -xf "$1" || { tar -tf "$1" >/dev/null && return 1; return 3; }
    { _d2_find_returning ! -name '*.pack' -print; find . -name '*.pack' -type f; } | cut -c 3- | grep -Ex -e "$3" |
        while IFS= read -r name; do
            { [ -d "$2/${name%/*}" ] || mkdir -p "$2/${name%/*}"; } && mv -f "$name" "$2/$name" || exit
        done
}
