# The private file of inherited variables, for a job to which the scheduler does not bring them.

_d2_inherit() {
    [ -n "$_d2_inherits" ] || return 0
    [ -r "$_d2_environment" ] || _d2_fail "cannot read the job's environment from $_d2_environment"
    _d2_own_tmpdir=${TMPDIR-}
    . "$_d2_environment"
    [ -z "${TMPDIR-}" ] || [ -d "$TMPDIR" ] || TMPDIR=${_d2_own_tmpdir:-/tmp} # only the caller's machine has it
}

# This task will not need the file of inherited variables again. The last one to say so removes it.
_d2_release_environment() {
    [ -e "$_d2_environment" ] || return 0
    [ "$_d2_total" = 1 ] || {
        ! command -p grep -qx '# environment released' "$_d2_stem.rec" || return 0
        _d2_note '# environment released' && _d2_all_have_line '# environment released' "$_d2_base" "$_d2_total" rec
    } && command -p rm -f "$_d2_environment"
}

# Whether the line $1 is in each task's file that ends in $4. The submission has the path $2, and $3 tasks.
# Tasks run in order, so the search for one that lacks the line begins at the end.
_d2_all_have_line() {
    _d2_of=$2 LC_ALL=C command -p awk -v line="$1" -v count="$3" -v ending="$4" -v per_folder="$_d2_per_folder" '
        BEGIN {
            for (n = count - 1; n >= 0; n--) {
                file = ENVIRON["_d2_of"] "/" int(n / per_folder) "/" n "." ending
                do { if ((getline <file) <= 0) exit 1 } while ($0 != line)
                close(file)
            }
        }'
}
