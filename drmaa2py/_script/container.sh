# Containers. The generated part calls _d2_container_open, _binds, _prepare, _set, _try and _run, in that order.
# _d2_container_options is shell text that names the variables holding the options, so no path is ever evaluated.

_d2_container_option() {
    for _d2_word; do
        _d2_container_count=$((_d2_container_count + 1))
        eval "_d2_container_$_d2_container_count=\$_d2_word"
        _d2_container_options="$_d2_container_options \"\$_d2_container_$_d2_container_count\""
    done
}

# Sets $_d2_form to what the image $1 is: a file, an address that Docker, Podman or only Apptainer reads, or a name.
_d2_container_form() {
    case $1 in
        docker://*) _d2_form=registry ;;
        docker-archive:* | docker-daemon:* | oci-archive:* | oci:*) _d2_form=transport ;;
        *://*) _d2_form=url ;;
        /* | ./* | ../* | *.sif | *.simg | *.sqsh | *.img) _d2_form=path ;;
        *) if [ -f "$1" ] || [ -d "$1/.singularity.d" ]; then _d2_form=path; else _d2_form=name; fi ;;
    esac
    [ "$_d2_form" != path ] || [ -e "$1" ] || _d2_fail "the image $1 does not exist"
}

# Chooses a runtime for the image $1, unless $2 names one.
_d2_container_open() {
    _d2_image=$1 _d2_container_count=0 _d2_container_options= _d2_runtime= _d2_readable= _d2_advice=
    _d2_container_form "$1"
    case $_d2_form in
        registry) set -- "$2" apptainer singularity podman docker ;;
        transport) set -- "$2" apptainer singularity podman ;;
        path | url) set -- "$2" apptainer singularity ;;
        name) set -- "$2" podman docker apptainer singularity ;;
    esac
    if [ -n "$1" ]; then set -- "$1"; else shift; fi
    for _d2_name; do
        _d2_runtime=$(unset -f "${_d2_name##*/}"; command -v "$_d2_name") && [ -x "$_d2_runtime" ] && break
        _d2_runtime=
    done
    [ -n "$_d2_runtime" ] || _d2_fail "found no container runtime for the image $_d2_image; looked for: $*"
    _d2_kind=${_d2_name##*/}
    case $_d2_kind:$_d2_form in
        podman:path | docker:path | docker:transport)
            _d2_fail "$_d2_kind cannot run the image $_d2_image, which is a $_d2_form"
            ;;
        podman:* | docker:*) _d2_image=${_d2_image#docker://} ;;
        *:name) _d2_image=docker://$_d2_image ;;
    esac
}

# The arguments are a source, a target and ro or rw for each of the user's binds. Apptainer mounts in the order
# given, so the working directory comes after the binds that would hide it, and before those within it.
_d2_container_binds() {
    _d2_covered=
    _d2_container_binds_where outside "$@"
    [ -n "$_d2_covered" ] || _d2_container_bind "$PWD" "$PWD" rw
    _d2_container_binds_where within "$@"
    [ ! -f "${DRMAA2PY_HOSTFILE-}" ] || _d2_container_bind "$DRMAA2PY_HOSTFILE" "$DRMAA2PY_HOSTFILE" rw
}

_d2_container_binds_where() {
    _d2_wanted=$1
    shift
    while [ "$#" != 0 ]; do
        _d2_target=$(command cd "$2" 2>/dev/null && pwd) || _d2_target=$2
        case $_d2_target in
            "$PWD") _d2_where=outside _d2_covered=yes ;;
            "$PWD"/* | "$_d2_work"/*) _d2_where=within ;;
            *) _d2_where=outside ;;
        esac
        [ "$_d2_where" != "$_d2_wanted" ] || _d2_container_bind "$1" "$_d2_target" "$3"
        shift 3
    done
}

# All four runtimes read --mount as CSV, which can hold the commas and colons that --bind and --volume cannot.
_d2_container_bind() {
    [ -e "$1" ] || _d2_fail "cannot bind $1 into the container: it does not exist"
    case $1$2 in *[[:cntrl:]\"]*) _d2_fail "cannot bind $1 to $2: $_d2_kind cannot express such a path" ;; esac
    [ ! -r "$1" ] || _d2_readable=$_d2_readable$2\"
    if [ "$3" = ro ]; then _d2_word=,readonly; else _d2_word=; fi
    _d2_container_option --mount "type=bind,\"source=$1\",\"destination=$2\"$_d2_word"
}

# Adds the runtime's own options. The arguments are the variables that must win over the image's.
_d2_container_prepare() {
    _d2_names= _d2_winners=$*
    case $_d2_kind in
        podman | docker)
            _d2_verb=run
            _d2_container_option --rm --interactive --init --log-driver=none --entrypoint= --workdir "$PWD"
            _d2_container_option --env-file=/dev/fd/4
            _d2_container_inherit ''
            "_d2_container_$_d2_kind"
            ;;
        *) _d2_container_apptainer "$@" ;;
    esac
}

# Gives the variable $1 the value $2 in the container alone.
_d2_container_set() {
    if [ "$_d2_verb" = run ]; then _d2_container_option "--env=$1=$2"; else export "$_d2_prefix$1=$2"; fi
}

# The image's settings, and APPTAINER_CLEANENV, would beat the variables $@. Singularity 3.10 is the first with --no-eval.
_d2_container_apptainer() {
    _d2_verb='--silent exec' _d2_prefix=APPTAINERENV_
    [ "$_d2_kind" = apptainer ] || _d2_prefix=SINGULARITYENV_
    for _d2_name; do eval "[ -z \"\${$_d2_name+set}\" ] || _d2_container_set $_d2_name \"\$$_d2_name\""; done
    unset LD_PRELOAD # Apptainer 1.4 drops the host's PATH and LD_LIBRARY_PATH by itself, but not this.
    _d2_container_option --no-eval --pwd "$PWD" ${_d2_container_gpus:+--nv}
}

# Only crun keeps the user's further groups. runc ignores the request.
_d2_container_podman() {
    _d2_container_option "--umask=$(umask)"
    if [ "$(command -p id -u)" != 0 ]; then
        _d2_container_option --userns=keep-id
        case $_d2_container_names_groups:$(command -p id -G) in :*' '*)
            _d2_container_option --group-add=keep-groups
            _d2_advice=' (Podman keeps your secondary groups only if its OCI runtime is crun)'
            ;;
        esac
    fi
    _d2_container_devices
    while [ -n "$_d2_devices" ]; do
        _d2_container_option "--device=nvidia.com/gpu=${_d2_devices%%,*}"
        _d2_devices=${_d2_devices#*,}
    done
}

# The daemon's containers are outside the job's cgroup, and it refuses more processors than the machine has.
_d2_container_docker() {
    _d2_container_option "--user=$(command -p id -u):$(command -p id -g)"
    while read -r _d2_word; do _d2_container_option "--group-add=$_d2_word"; done <<GROUPS
$(command -p id -G | command -p tr ' ' '\n')
GROUPS
    _d2_word=$(command -p getconf _NPROCESSORS_ONLN)
    _d2_container_option "--cpus=$((_d2_slots < _d2_word ? _d2_slots : _d2_word))"
    _d2_word=${_d2_attempt_memory:-$_d2_container_memory}
    [ -z "$_d2_word" ] || _d2_container_option "--memory=${_d2_word}k"
    _d2_container_devices
    [ -z "$_d2_devices" ] || _d2_container_option "--gpus=\"device=${_d2_devices%,}\""
}

# Sets $_d2_devices to the GPUs that the job sees, each followed by a comma. Podman and Docker would show all of the
# machine's. With only these, their numbers stay the same.
_d2_container_devices() {
    _d2_devices=
    [ -n "$_d2_container_gpus" ] || return 0
    _d2_word=$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null) && [ -n "$_d2_word" ] ||
        _d2_fail "$_d2_kind needs nvidia-smi to tell which GPUs the job has"
    _d2_devices=$(printf '%s\n' "$_d2_word" | command -p tr '\n' ,)
}

# Sets $_d2_names to the variables that pass, where the image sets those in $1.
# Given a bare name in --env-file, Podman and Docker take the value from their own environment.
_d2_container_inherit() {
    _d2_names=$(command -p awk 'BEGIN {
        for (name in ENVIRON)
            if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/ && (index(ARGV[1], " " name " ") || !index(ARGV[2], " " name " ")))
                print name
    }' " $_d2_winners " " $_d2_container_own $1 ")
}

# As under Apptainer, the image beats inherited variables. It can be inspected once a container has been started.
_d2_container_respect_image() {
    _d2_stored=$_d2_image
    [ "$_d2_form" != transport ] || _d2_stored=$("$_d2_runtime" pull --quiet "$_d2_image" 2>/dev/null </dev/null)
    _d2_word='{{range .Config.Env}}{{index (split . "=") 0}} {{end}}'
    _d2_word=$("$_d2_runtime" image inspect --format "$_d2_word" "$_d2_stored" 2>/dev/null </dev/null) ||
        _d2_container_fail "it cannot list the image's variables"
    _d2_container_inherit "$_d2_word"
}

_d2_container_fail() {
    command -p sleep 1 # If the job is being ended, the runtime merely got its signal before this shell.
    case $1 in *[Pp]'ermission denied'*) ;; *) _d2_advice= ;; esac
    _d2_fail "$_d2_kind cannot start the image $_d2_image: $(printf %s "$1" | command -p tail -n 5)$_d2_advice"
}

# The names of the variables to pass go in through descriptor 4, where no other user sees them.
_d2_container_exec() {
    eval "set -- $_d2_verb $_d2_container_options \"\$_d2_image\" \"\$@\""
    exec $_d2_exec_prefix "$_d2_runtime" "$@" 5>&- 4<<NAMES
$_d2_names
NAMES
}

# A runtime's own failure could not be told from the command's exit status, so try the container first.
# The arguments start a shell in it, which looks at the binds, and for $_d2_program. `command -v` would find builtins.
# An image without a shell goes unchecked.
_d2_container_try() {
    _d2_container_has_shell=
    _d2_why=$(_d2_container_exec "$@" /bin/sh -c '
        set -f; IFS=\"
        for path in $2; do [ -r "$path" ] || [ ! -e "$path" ] || { echo "$path: permission denied"; exit 1; }; done
        case $1 in */*) [ -f "$1" ] && [ -x "$1" ] && exit; exit 42 ;; esac
        IFS=:
        for path in $PATH; do [ -f "${path:-.}/$1" ] && [ -x "${path:-.}/$1" ] && exit; done
        exit 42
    ' sh "$_d2_program" "$_d2_readable" 2>&1 </dev/null)
    case $?:$_d2_why in
        0:*) _d2_container_has_shell=yes ;;
        */bin/sh*[Nn]'o such file'* | *'failed to exec pid1: No such file'*) ;;
        42:*) _d2_fail "the command $_d2_program is not in the image $_d2_image, or is not executable" ;;
        *) _d2_container_fail "$_d2_why" ;;
    esac
}

# Becomes the runtime, with the command $@.
_d2_container_run() {
    if [ "$_d2_verb" = run ]; then # Podman or Docker
        _d2_container_respect_image
        _d2_whoami
        _d2_name=drmaa2py-$_d2_token-$_d2_n-$_d2_pid _d2_lifeline=:
        _d2_container_option "--name=$_d2_name"
        if [ -n "$_d2_container_has_shell" ]; then # Docker has no option for the umask.
            _d2_container_lifeline
            set -- /bin/sh -c "umask $(umask); $_d2_lifeline"'; exec "$@" 3<&-' sh "$@"
        fi
        _d2_container_guard "$_d2_name"
        [ "$_d2_kind" != docker ] || _d2_note "# docker $_d2_name $_d2_runtime"
    fi
    _d2_container_exec "$@"
}

# Docker's kill for memory is in no cgroup of the job's, and the container is gone. The daemon still has the event.
_d2_check_container() {
    [ "$_d2_status" = 137 ] && _d2_last_note docker || return 0
    _d2_clock
    [ -n "$(command -p timeout 20 "${_d2_noted#* }" events --since=1 "--until=$((_d2_second + 1))" \
        "--filter=container=${_d2_noted%% *}" --filter=event=oom </dev/null)" ] || return 0
    _d2_note_failure MEMORY_LIMIT 'Docker killed a process of the container for lack of memory'
}

# Podman's and Docker's containers are no children of their client, and outlive it when it is killed. So a
# guard leaves the job's session, and the local pool's mark (the limit on locks), to remove the container then.
# If it gets TERM, the scheduler has found it all the same and will kill it next.
# Podman 4.3 fails to remove a container while it finds out that its conmon was killed, and succeeds afterwards.
_d2_container_guard() (
    ulimit -S -x unlimited
    cd /
    $(command -v setsid) /bin/sh -c '
        trap "" HUP INT USR1 USR2
        trap "\"\$1\" stop -t 2 \"\$2\"" TERM
        while kill -0 "$3"; do /bin/sleep 1 5>&-; done
        exec 5>&-
        "$1" rm --force "$2" || "$1" rm --force "$2" || exec "$1" rm --force "$2"
    ' drmaa2py-guard "$_d2_runtime" "$1" "$_d2_pid" &
) </dev/null >/dev/null 2>&1

# Grid Engine 8.1.9 kills all that has the job's group id: that is the guard, but not the container. So the
# container also ends itself when a pipe closes, whose writing end, descriptor 5, only the guard keeps.
# Sets $_d2_lifeline to the line that the container runs first.
_d2_container_lifeline() {
    # Docker passes no descriptor, so it must mount the pipe, and elsewhere its daemon may not see the job's TMPDIR.
    [ "$_d2_kind" = podman ] || [ -n "${SGE_JOB_SPOOL_DIR-}" ] || return
    _d2_pipe=$(command -p mktemp -d)/pipe && command -p mkfifo "$_d2_pipe" && command exec 5<>"$_d2_pipe" || return
    if [ "$_d2_kind" = podman ]; then
        exec 3<"$_d2_pipe"
        command -p rm -rf "${_d2_pipe%/*}"
        _d2_container_option --preserve-fds=1
        _d2_open=:
    else # Grid Engine removes TMPDIR. Opening the pipe only to read would block if the guard were gone already.
        _d2_container_bind "$_d2_pipe" /.drmaa2py-lifeline rw
        _d2_open='exec 4<>/.drmaa2py-lifeline 3</.drmaa2py-lifeline 4>&-'
    fi
    _d2_lifeline="(trap '' HUP TERM USR1 USR2; $_d2_open; { read -r _ <&3; kill -KILL -1; } &) >/dev/null 2>&1"
}
