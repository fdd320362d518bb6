# The steps of delivering.py, for the task whose files start with $_d2_stem. One that fails stops no other.

failed=0 draft=
trap '[ -z "$draft" ] || { chmod -R u+rwx "$draft"; rm -rf "$draft"; }' EXIT
fail() { echo "$1; it stays in $2." >&2; failed=1; }
open_archive() { draft=$(mktemp -d "$1.XXXXXXXX") && mkdir "$draft/all" && tar -xf "$1" -C "$draft/all"; }

# The default stream $2 is that of the last attempt, $1.
name_last() { [ ! -e "$1" ] || ln -f "$1" "$2" 2>/dev/null || cp "$1" "$2" || fail "cannot make $2" "$1"; }

# Adds the attempts' streams to $2, which is first emptied if $1 says so.
append() {
    why=$(
        exec 2>&1
        how=$1 file=$2
        shift 2
        [ -d "${file%/*}/" ] || mkdir -p "${file%/*}" || exit
        [ "$how" != '>' ] || [ ! -f "$file" ] || true >"$file" || exit
        for each; do [ ! -e "$each" ] || cat "$each" || exit; done >>"$file"
    ) || fail "cannot write the job's text to $2: ${why##*: }" "$3"
}

# Copies what was staged out in place $1 of the template, under the name $2, to $3.
stage_out() {
    [ -e "$_d2_stem.back.tar" ] || return 0
    [ -n "$draft" ] || open_archive "$_d2_stem.back.tar" || { fail "cannot stage out to $3" "$_d2_stem.back.tar"; return; }
    result=$draft/all/$1
    [ -e "$result" ] && [ ! -L "$result" ] || return 0
    [ -d "$result" ] || { mkdir "$draft/$1" && mv "$result" "$draft/$1/$2" && result=$draft/$1/$2; }
    why=$(_d2_copy "$result" "$3" 2>&1) || fail "cannot stage out $2 to $3: $why" "$_d2_stem.back.tar"
}

# Copies what the command has left in its directory to the working directory $1.
put_back() {
    why=
    open_archive "$_d2_stem.work.tar" && why=$(_d2_copy "$draft/all" "$1" 2>&1) && rm -f "$_d2_stem.work.tar" && return
    fail "cannot bring the job's files back to $1: $why" "$_d2_stem.work.tar"
}

# It says so itself, since the caller may have been killed meanwhile.
finish() {
    [ "$failed" != 0 ] || ln -s -- "$1" "$2"
    exit "$failed"
}
