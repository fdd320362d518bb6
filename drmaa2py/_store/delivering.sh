# The steps of delivering.py, for the task whose files start with $_d2_stem, and which ended at the time $_d2_ended.
# One that fails stops no other. Failures go to standard error, and remarks on what was left out to standard output.

failed=0 remarked= draft=
trap '[ -z "$draft" ] || rm -rf "$draft"' EXIT
fail() { echo "$1; it stays in $2." >&2; failed=1; }
remark() { echo "$1; the job's is in $archive."; remarked=yes; }

# The files get the time of the job's end, so that the last job to write one wins, in whatever order they are seen.
open_archive() {
    archive=$1
    draft=$(mktemp -d "$1.XXXXXXXX") && mkdir "$draft/all" && touch -d "$_d2_ended" "$draft/ended" || return
    tar -xf "$1" -C "$draft/all"
    set -- "$?"
    chmod -R u+rX "$draft" && find "$draft" -type d -exec chmod u+w {} + &&
        find "$draft/all" -type f -exec touch -r "$draft/ended" {} + && return "$1"
}

# Moves $1 to $2, into a folder that may be there already. The job's machine has no say over other places: a file
# replaces a link and is not written through it, and a link that could lead out of its folder is left out.
put() {
    if [ -L "$1" ]; then
        case $(readlink "$1")/ in /* | ../* | */../*) remark "the link $2 was left out" && return ;; esac
    elif [ -d "$1" ]; then
        why=$(mkdir -p "$2" 2>&1) || { fail "cannot make the folder $2: ${why##*: }" "$archive"; return; }
        for each in "$1"/* "$1"/.[!.]* "$1"/..?*; do put "$each" "${2%/}/${each##*/}"; done
        return
    elif [ ! -f "$1" ]; then
        return
    fi
    if [ -d "$2" ]; then
        [ -L "$1" ] && [ "$(readlink "$1")" = "$(readlink "$2")" ] || fail "cannot replace the folder $2" "$archive"
    elif [ "$2" -nt "$draft/ended" ]; then
        remark "$2 has changed since the job ended, and was kept"
    else
        partial=${2%/*}/.drmaa2py-$_d2_token-$_d2_n
        why=$({ mv -f "$1" "$partial" && mv -f "$partial" "$2"; } 2>&1) && return
        rm -f "$partial" 2>/dev/null
        fail "cannot write to $2: ${why##*: }" "$archive"
    fi
}

# The default stream $2 is that of the last attempt, $1.
name_last() { [ ! -e "$1" ] || ln -f "$1" "$2" 2>/dev/null || cp "$1" "$2" || fail "cannot make $2" "$1"; }

# Adds the attempts' streams to $3, which is first emptied if $2 says so. The link $1 then tells whoever takes over.
append() {
    [ ! -L "$1" ] || return 0
    why=$(
        exec 2>&1
        mark=$1 how=$2 file=$3
        shift 3
        [ -d "${file%/*}/" ] || mkdir -p "${file%/*}" || exit
        [ "$how" != '>' ] || [ ! -f "$file" ] || true >"$file" || exit
        for each; do [ ! -e "$each" ] || cat "$each" || exit; done >>"$file" || exit
        ln -s appended "$mark" || :
    ) || fail "cannot write the job's text to $3: ${why##*: }" "$4"
}

# Puts what was staged out in place $1 of the template, under the name $2, where `_d2_copy` would for $3.
stage_out() {
    [ -e "$_d2_stem.back.tar" ] || return 0
    [ -n "$draft" ] || open_archive "$_d2_stem.back.tar" || { fail "cannot stage out to $3" "$archive"; return; }
    result=$draft/all/$1 goal=$3
    [ -e "$result" ] && [ ! -L "$result" ] || return 0
    [ -d "$result" ] || { [ ! -d "$3" ] && [ "${3%/}" = "$3" ]; } || goal=${3%/}/$2
    if [ -f "$result" ] && { [ -L "$goal" ] || { [ -e "$goal" ] && [ ! -f "$goal" ]; }; }; then # the user's link or device
        why=$(cat "$result" 2>&1 >"$goal") || fail "cannot stage out $2 to $3: ${why##*: }" "$archive"
    elif why=$(mkdir -p "${goal%/*}/" 2>&1); then
        put "$result" "$goal"
    else
        fail "cannot stage out $2 to $3: ${why##*: }" "$archive"
    fi
}

# Puts what the command has left in its directory into the working directory $1.
put_back() {
    open_archive "$_d2_stem.work.tar" || { fail "cannot bring the job's files back to $1" "$archive"; return; }
    put "$draft/all" "$1"
    [ "$failed$remarked" != 0 ] || rm -f "$archive"
}

# It makes the link $2 itself, since the caller may have been killed meanwhile.
finish() {
    [ "$failed$remarked" != 0 ] || ln -s -- "$1" "$2"
    exit "$failed"
}
