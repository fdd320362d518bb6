# The job script's fixed half. The fragments that a job needs follow it, and then the generated half, which
# defines the settings and the functions _d2_identify, _d2_begin, _d2_check, _d2_task, _d2_before, _d2_run,
# _d2_command and _d2_end. POSIX syntax throughout; only `setup` needs bash.

set +e +u +x +v +a +C
[ -z "${BASH_VERSION-}" ] || set +o posix

_d2_note() { printf '%s\n' "$*" >>"$_d2_stem.rec"; }
_d2_clock() { _d2_now=${EPOCHREALTIME:-$(command -p date +%s)}; }

# The bell only hints at which record to read, so an append that NFS loses costs nothing but time.
_d2_ring() { printf '%s\n' "$_d2_token.$_d2_n" >>"$_d2_folder/bell"; }

_d2_blame() { _d2_note "fail $1 $(printf %s "$2" | LC_ALL=C command -p tr '\n' '\036')"; }
_d2_fail() {
    trap - EXIT
    _d2_blame "${2:-START_FAILURE}" "$1"
    exit 1
}

# Whether the last attempt in a record is DONE.
_d2_succeeded() {
    _d2_verdict=1
    [ -r "$1" ] || return 1
    while IFS= read -r _d2_line; do
        case $_d2_line in
            'start '*) _d2_verdict=2 ;;
            'fail '*) _d2_verdict=1 ;;
            'exit 0 - - '*) [ "$_d2_verdict" != 2 ] || _d2_verdict=0 ;;
        esac
    done <"$1"
    return "$_d2_verdict"
}

# Whether tasks $2 to $3 of the array whose files are in $1 are all DONE.
_d2_all_succeeded() {
    _d2_other=$2
    while [ "$_d2_other" -le "$3" ]; do
        _d2_succeeded "$1/$((_d2_other / _d2_per_folder))/$_d2_other.rec" || return 1
        _d2_other=$((_d2_other + 1))
    done
}

# Only the job that the claim names may run: a twin from a repeated submit command leaves no trace.
_d2_claim() {
    [ -L "$1" ] || command -p ln -s "$2" "$1"
    _d2_owner=$(command -p readlink "$1") || exit "$_d2_no_folder"
    [ "$_d2_owner" = "$2" ] || exit 98
}

# As under `set -e`, but not inside functions and sourced files: `module` and `conda` do not survive that.
_d2_setup() {
    [ -n "${BASH_VERSION-}" ] || _d2_fail 'setup needs bash, which the execution host lacks'
    trap '_d2_fail "setup left the shell: $_d2_lines"' EXIT
    eval '_d2_depth=${#BASH_SOURCE[@]}'
    trap '[ "${#BASH_SOURCE[@]}" != "$_d2_depth" ] || _d2_fail "setup failed at \`$BASH_COMMAND\`: $_d2_lines"' ERR
    eval "$_d2_lines"
    trap - ERR EXIT
}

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
    [ -z "${BASH_VERSION-}" ] || { IFS= read -r -d '' -n 256 _d2_line <"$_d2_program"; } 2>/dev/null || :
    case $_d2_line in '#!/'*)
        _d2_line=${_d2_line#??}
        _d2_line=${_d2_line%%[ "	
"]*}
        [ -x "$_d2_line" ] || _d2_fail "the command $1 needs the interpreter $_d2_line, which is missing"
        ;;
    esac
}

_d2_limit() { ulimit "$2" "$3" "$4" 2>/dev/null || _d2_fail "cannot set the limit $1 on this machine"; }

_d2_inherit() {
    [ -n "$_d2_environment" ] || return 0
    [ -r "$_d2_environment" ] || _d2_fail "cannot read the job's environment from $_d2_environment"
    . "$_d2_environment"
}

# It runs in a subshell, and ends by `exec` or `_d2_fail`: so a line is reached only if a redirection failed.
_d2_launch() {
    exec 2>/dev/null
    _d2_check
    _d2_inherit
    [ -z "$_d2_read_once" ] || command -p rm -f "$_d2_environment"
    _d2_task
    command cd "$_d2_work" || _d2_fail "cannot enter the working directory $_d2_work"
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

# Not $$, which in a subshell is the parent's.
_d2_whoami() { _d2_pid=${BASHPID:-$(exec /bin/sh -c 'echo "$PPID"')}; }

# The descendants of process $1 and the rest of its process group, less process $2 and its descendants.
_d2_processes() (
    PATH=/usr/bin:/bin:${PATH-}
    { ps -A -o pid= -o ppid= -o pgid= || cat /proc/[0-9]*/stat | sed 's/ (.*) . / /'; } |
        awk -v top="$1" -v spare="$2" '
            { parent[$1] = $2; group[$1] = $3 }
            END {
                for (pid in parent) {
                    up = pid
                    while ((up in parent) && up != top && up != spare && ++hops[pid] < 999) up = parent[up]
                    if (pid != top && up != spare && (up == top || group[pid] == top)) print pid
                }
            }'
)

# Signals are trapped only to outlive them: the scheduler sends them to the command as well.
_d2_outlive_signals() {
    trap : HUP QUIT USR1 USR2 XCPU
    for _d2_name in $_d2_end_signals; do trap "_d2_caught=$_d2_name" "$_d2_name"; done
}

_d2_stem_of() {
    _d2_stem=$_d2_base
    [ "$_d2_total" = 1 ] && return
    _d2_stem=$_d2_base/$(($1 / _d2_per_folder))/$1
    [ -d "${_d2_stem%/*}" ] || command -p mkdir -p "${_d2_stem%/*}"
}

# The arguments: the number of this part's first task, its count of tasks, its first native index, the step.
_d2_main() {
    [ -d "$_d2_home" ] || _d2_home=~
    _d2_caught=- _d2_status=1 _d2_signal=- _d2_watchers= _d2_undone=
    _d2_identify "$2"
    _d2_n=$(($1 + (_d2_native - $3) / $4))
    _d2_stem_of "$1"
    [ -n "${_d2_step_machine-}" ] || _d2_claim "$_d2_stem.claim" "$2:$_d2_part_id" # a step never starts twice
    _d2_stem_of "$_d2_n"
    _d2_outlive_signals

    _d2_again=
    if [ -s "$_d2_stem.rec" ] && [ -z "$_d2_rerunnable" ]; then
        _d2_succeeded "$_d2_stem.rec" && exit 0
        _d2_again=yes
    fi
    _d2_clock
    _d2_note "start $_d2_now ${_d2_step_machine:-$(command -p uname -n)}" || exit "$_d2_no_folder"
    _d2_ring

    if [ -n "$_d2_again" ]; then
        _d2_blame START_FAILURE 'the scheduler started the job a second time, and it is not rerunnable'
    elif _d2_begin && [ "$_d2_caught" = - ]; then
        # In the foreground, since `&` would leave INT ignored. The shell's comment on a signal is recorded.
        { (_d2_launch); _d2_status=$?; } 2>>"$_d2_stem.rec"
        [ -z "$_d2_signal_lag" ] || [ "$_d2_caught" != - ] || command -p sleep "$_d2_signal_lag" 2>/dev/null
        _d2_end 2>/dev/null
    fi
    [ -z "$_d2_watchers" ] || _d2_stop $_d2_watchers 2>/dev/null

    # Without cgroups, Slurm 22.05 loses track of a child that outlives its parent.
    if [ "$_d2_caught" != - ] || [ "$_d2_status" -gt 128 ]; then
        _d2_whoami
        { kill -KILL $(trap '' TERM; _d2_processes "$_d2_pid" none); } 2>/dev/null
    fi

    [ "$_d2_status" -le 128 ] || _d2_signal=$(kill -l "$_d2_status" 2>/dev/null)
    _d2_clock
    { times && printf '%s\n' "exit $_d2_status ${_d2_signal:--} $_d2_caught $_d2_now"; } >>"$_d2_stem.rec"
    _d2_ring

    # A job that was told to end is no success, whatever its command made of that.
    [ "$_d2_caught" = - ] || [ "$_d2_status" -gt 128 ] || exit 143
    [ "$_d2_status" != 0 ] || [ -z "$_d2_watchers$_d2_undone" ] || _d2_succeeded "$_d2_stem.rec" || exit 1
    case " $_d2_reserved " in *" $_d2_status "*) exit 1 ;; esac
    exit "$_d2_status"
}
