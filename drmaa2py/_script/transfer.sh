# A job that cannot see the job folder works in a copy, $_d2_folder, which lies in its scratch folder.
#
# What it writes there goes back in two ways, which _store/receiving.py reads. Its standard output is a log, which
# outlasts a kill if the scheduler passes it on at once. And as it ends, it leaves an archive of all that has changed.

_d2_scratch=${_d2_folder%/*}

# The caller has made the claim, and the permit tells it. A duplicate from a repeated submit command gets no further.
_d2_claim() { [ "$(command -p cat "$_d2_scratch"/*.permit)" = "$2" ] || exit 98; }

# Each attempt has streams of its own already. $1 is "output" or "error".
_d2_set_aside() { case $_d2_default_streams in *"$1"*) _d2_note "# moved $1" ;; esac; }

_d2_arrive() {
    _d2_tools '
        for archive in script.tar state.tar; do
            [ ! -e "$archive" ] || { tar -xf "$archive" -C "$_d2_folder" && rm "$archive"; } || exit
        done
        [ ! -e record ] || mv record "$_d2_stem.rec" || exit
        _d2_list >brought && cp brought sent && echo "$_d2_log_limit" >room' || exit "$_d2_no_folder"
}

# Runs the text $1 in the scratch folder, with the system's own programs.
_d2_tools() (
    PATH=/usr/bin:/bin:${PATH-} LC_ALL=C
    export LC_ALL
    unset TAR_OPTIONS QUOTING_STYLE BLOCK_SIZE LS_BLOCK_SIZE
    command cd "$_d2_scratch" && eval "$1"
)

# The log of packed commands comes first, so that all that it tells of is in the rest of the list.
_d2_list() (
    command cd "$_d2_folder" && find . -name '*.pack' -type f -exec ls -lni {} + &&
        _d2_find_returning ! -name '*.pack' -exec ls -lni {} +
)

# From the lists $1 and $2, lines of `OFFSET LENGTH NAME` for what is new. The offset is = if a file was replaced.
_d2_changes() {
    awk -v CONVFMT=%.0f '{ name = substr($0, index($0, " ./") + 3); known = name in size }
        FILENAME == ARGV[1] { inode[name] = $1; size[name] = $6; next }
        known && $1 == inode[name] && $6 == size[name] { next }
        { change = !known ? 0 " " $6 : $1 == inode[name] && $6 > size[name] ? size[name] " " $6 - size[name] : "= " $6 }
        name ~ /[.]pack$/ { last = change " " name; next }
        { print change, name }
        END { if (last != "") print last }' "$1" "$2"
}

# Writes a line of `OFFSET BASE64 NAME .` for each change, as far as $1 bytes allow. Records go in any case.
# Fails if it has left anything out. The first newline ends a line that a kill has cut off.
_d2_send() {
    room=$1 whole=yes
    _d2_list >listed
    _d2_changes sent listed >changes
    [ -s changes ] || return 0
    : >went
    while read -r offset length name; do
        case $name:$whole in *.rec:*) ;; *.pack:) continue ;; *) [ "$length" -le "$room" ] || { whole= && continue; } ;; esac
        [ -e "$_d2_folder/$name" ] || continue
        printf '\n%s ' "$offset"
        [ "$length" = 0 ] || tail -c "+$((${offset#=} + 1))" "$_d2_folder/$name" | head -c "$length" | base64 | tr -d '\n'
        printf ' %s .\n' "$name"
        printf '%s\n' "$name" >>went
        room=$((room - length))
    done <changes
    awk 'FILENAME == "went" { went[$0]; next }
        (substr($0, index($0, " ./") + 3) in went) == (FILENAME == "listed")' went sent listed >next && mv next sent
    echo "$room" >room
    [ -n "$whole" ]
}

_d2_keep_sending() {
    trap '' $_d2_signals $_d2_end_signals
    _d2_rounds=0
    while kill -0 "$_d2_top"; do
        command -p mkdir "$_d2_scratch/turn" || return
        _d2_tools 'read -r room <room; _d2_send "$room"'
        command -p rmdir "$_d2_scratch/turn" || return
        case $((_d2_rounds += 1)) in [1-4]) _d2_pause=0.25 ;; ? | [1-5]?) _d2_pause=1 ;; *) _d2_pause=5 ;; esac
        command -p sleep "$_d2_pause" || command -p sleep 1
    done
}

_d2_start_sending() {
    _d2_start_apart _d2_keep_sending </dev/null
    _d2_sender=$!
}

# Between two rounds, so that nothing is left that writes to the log.
_d2_stop_sending() {
    [ -n "${_d2_sender-}" ] || return 0
    until command -p mkdir "$_d2_scratch/turn" || [ ! -d "$_d2_scratch/turn" ] || ! kill -0 "$_d2_sender"; do
        command -p sleep 0.05 || command -p sleep 1
    done
    _d2_kill_tree "$_d2_sender"
    _d2_sender=
}

# Lines that make the caller's own files count as replaced, since a list does not show a change in place.
_d2_note_rewritten() (
    command cd "$_d2_folder" && _d2_find_returning -path './files/*' -newer ../brought -print | sed 's/^/- - - - - 0 /'
)

# A scheduler that is ending the job may not take the archive, so the log then gets as much as it can.
_d2_send_rest() {
    trap '' $_d2_signals $_d2_end_signals
    _d2_stop_sending
    _d2_tools '
        _d2_send -1
        _d2_note_rewritten >rewritten && cat rewritten >>brought && cat rewritten >>sent
        [ "$_d2_caught" = - ] || { _d2_send "$_d2_last_limit" && printf "\nend .\n"; }
        _d2_changes brought listed | sed "s,^[^ ]* [^ ]* ,./,; /[.]rec\$/d" >names
        echo ./bell >>names
        tar -cf archive -C "$_d2_folder" -T "$_d2_scratch/names" || [ "$?" = 1 ] || exit
        mv archive "$_d2_results"'
}

# The task's own directory, and what it stages in.

# Copies the input that has travelled as $1, and whose path at the caller's is $2, to $3.
_d2_take_input() { _d2_why=$(_d2_copy_input "$@" 2>&1) || _d2_fail "cannot stage in $2 to $3: $_d2_why"; }

_d2_copy_input() (
    PATH=/usr/bin:/bin:${PATH-} carried=$_d2_scratch/$1 named=$_d2_work.in/${2##*/}
    if [ -z "${_d2_pack_log-}" ] && mkdir "$carried.used" 2>/dev/null; then # its first use needs no copy
        cp() { command cp -l "$@" 2>/dev/null || command cp "$@"; }
    fi
    trap 'rm -rf "$_d2_work.in"' EXIT
    mkdir "$_d2_work.in" || exit
    if [ -e "$carried.tar" ]; then
        named=$_d2_work.in
        tar -xf "$carried.tar" -C "$named" || exit
    elif [ -e "$carried" ]; then
        ln "$carried" "$named" || cp "$carried" "$named" || exit
    elif [ -e "$carried.why" ]; then
        cat "$carried.why" && exit 1
    else
        named=$carried
    fi
    _d2_copy "$named" "$3"
)

# Likewise for a program or an image, which may be staged in, or be on this machine.
_d2_take_if_needed() {
    if [ -e "$_d2_scratch/$1" ] || [ -e "$_d2_scratch/$1.tar" ]; then [ -e "$3" ] || _d2_take_input "$@"; fi
}

# The same for the input stream, which need not be in the directory.
_d2_choose_input() {
    if [ -e "$3" ] && [ "$3" != "$2" ]; then
        _d2_input=$3
    elif [ -e "$_d2_scratch/$1" ]; then
        _d2_input=$_d2_scratch/$1
        [ -d "$_d2_input.used" ] || command -p mkdir "$_d2_input.used"
    else
        _d2_input=$2
    fi
}

# What would fail at the end, on the caller's side, fails before the command.
_d2_check_place() { [ ! -s "$_d2_scratch/$1" ] || _d2_fail "$(command -p cat "$_d2_scratch/$1")"; }

# Whatever changes from here on is newer than the list. What an earlier attempt has left counts as changed.
_d2_note_inputs() {
    _d2_tools '
        (cd "$_d2_work" && find . -depth ! -name . -print0) >"$_d2_work.list" || exit
        while [ -s "$_d2_work.list" ] && touch "$_d2_work.now" && [ ! "$_d2_work.now" -nt "$_d2_work.list" ]; do :; done
        [ ! -e "$_d2_stem.work.tar" ] || tar -xf "$_d2_stem.work.tar" -C "$_d2_work"' ||
        _d2_fail 'cannot restore the files of the last attempt in the scratch folder'
}

_d2_pack_directory() {
    _d2_why=$(_d2_tools '
        exec 2>&1
        cd "$_d2_work" || exit
        [ ! -s "$_d2_work.list" ] || xargs -0 sh -c '\''
            find "$@" -prune ! -type d ! -cnewer "$0" -exec rm -f {} +
            rmdir "$@"'\'' "$_d2_work.list" <"$_d2_work.list" 2>/dev/null
        [ -e "$_d2_stem.work.tar" ] || [ -n "$(ls -A)" ] || exit 0
        tar -cf "$_d2_work.tar" . || [ "$?" = 1 ] || exit # a file has changed meanwhile
        mv -f "$_d2_work.tar" "$_d2_stem.work.tar" && { rm -rf ./* || :; }') || _d2_not_copied 'its directory'
}
