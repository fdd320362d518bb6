# Containers. The generated part calls _d2_container_open, _bind, _prepare, _try and _run, in that order.
# _d2_container_options is shell text that names the variables holding the options, so no path is ever evaluated.

_d2_container_option() {
    for _d2_word; do
        _d2_container_count=$((_d2_container_count + 1))
        eval "_d2_container_$_d2_container_count=\$_d2_word"
        _d2_container_options="$_d2_container_options \"\$_d2_container_$_d2_container_count\""
    done
}

# Chooses a runtime for the image $1, unless $2 names one.
_d2_container_open() {
    _d2_image=$1 _d2_container_count=0 _d2_container_options= _d2_runtime= _d2_is_file=
    case $1 in /* | ./* | ../* | *.sif | *.simg | *.sqsh | *.img) _d2_is_file=yes ;; esac
    case $1 in *://*) _d2_is_file= ;; *) [ ! -f "$1" ] && [ ! -d "$1/.singularity.d" ] || _d2_is_file=yes ;; esac
    [ -z "$_d2_is_file" ] || [ -e "$1" ] || _d2_fail "the image $1 does not exist"
    case $_d2_is_file:$1 in
        :docker://*) set -- "$2" apptainer singularity podman docker ;;
        yes:* | *://*) set -- "$2" apptainer singularity ;;
        *) set -- "$2" podman docker apptainer singularity ;;
    esac
    if [ -n "$1" ]; then set -- "$1"; else shift; fi
    for _d2_name; do
        _d2_runtime=$(unset -f "${_d2_name##*/}"; command -v "$_d2_name") && [ -x "$_d2_runtime" ] && break
        _d2_runtime=
    done
    [ -n "$_d2_runtime" ] || _d2_fail "found no container runtime for the image $_d2_image; looked for: $*"
    _d2_kind=${_d2_name##*/}
    case $_d2_kind:$_d2_is_file:$_d2_image in
        podman:yes:* | docker:yes:*) _d2_fail "$_d2_kind cannot run the image $_d2_image, which is a path" ;;
        podman:* | docker:*) _d2_image=${_d2_image#docker://} ;;
        *:yes:* | *://*) ;;
        *) _d2_image=docker://$_d2_image ;;
    esac
    _d2_container_bind "$PWD" "$PWD"
    [ ! -f "${DRMAA2PY_HOSTFILE-}" ] || _d2_container_bind "$DRMAA2PY_HOSTFILE" "$DRMAA2PY_HOSTFILE"
}

# All four runtimes read --mount as CSV, which can hold the commas and colons that --bind and --volume cannot.
_d2_container_bind() {
    [ -e "$1" ] || _d2_fail "cannot bind $1 into the container: it does not exist"
    case $1$2 in *[[:cntrl:]\"]*) _d2_fail "cannot bind $1 to $2: $_d2_kind cannot express such a path" ;; esac
    [ "$_d2_container_count" != 0 ] && [ "$1:$2" = "$PWD:$PWD" ] && return
    _d2_container_option --mount "type=bind,\"source=$1\",\"destination=$2\""
}

# Adds the runtime's own options. The arguments are the variables that must win over the image's.
_d2_container_prepare() {
    _d2_names=
    case $_d2_kind in podman | docker) _d2_container_engine ;; *) _d2_container_apptainer "$@" ;; esac
}

# The image's own settings would beat the variables $@. Singularity 3.10 is the first with --no-eval.
_d2_container_apptainer() {
    _d2_prefix=APPTAINERENV_
    [ "$_d2_kind" = apptainer ] || _d2_prefix=SINGULARITYENV_
    for _d2_name; do eval "[ -z \"\${$_d2_name+set}\" ] || export $_d2_prefix$_d2_name=\"\$$_d2_name\""; done
    unset LD_PRELOAD # Apptainer 1.4 drops the host's PATH and LD_LIBRARY_PATH by itself, but not this.
    _d2_container_option --no-eval --pwd "$PWD" ${_d2_container_gpus:+--nv}
    _d2_verb='--silent exec'
}

# Given a bare name in --env-file, both take the value from their own environment.
_d2_container_engine() {
    _d2_names=$(command -p awk -v own="^($_d2_container_own)\$" \
        'BEGIN { for (name in ENVIRON) if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/ && name !~ own) print name }')
    _d2_container_option --rm --interactive --init --log-driver=none --entrypoint= --workdir "$PWD" --env-file=/dev/fd/4
    if [ "$_d2_kind" = docker ]; then
        _d2_container_option "--user=$(command -p id -u):$(command -p id -g)"
        if [ -n "$_d2_container_gpus" ]; then
            # The daemon sees every device. With only those that the job sees, their numbers stay the same.
            _d2_word=$(nvidia-smi --query-gpu=uuid --format=csv,noheader 2>/dev/null) ||
                _d2_fail 'docker needs nvidia-smi to tell which GPUs the job has'
            _d2_container_option "--gpus=\"device=$(printf %s "$_d2_word" | command -p tr '\n' ,)\""
        fi
    else
        [ "$(command -p id -u)" = 0 ] || _d2_container_option --userns=keep-id
        _d2_container_option ${_d2_container_gpus:+--device=nvidia.com/gpu=all}
    fi
    _d2_verb=run
}

# The names of the variables to pass go in through descriptor 4, where no other user sees them.
_d2_container_exec() {
    eval "set -- $_d2_verb $_d2_container_options \"\$_d2_image\" \"\$@\""
    exec $_d2_exec_prefix "$_d2_runtime" "$@" 5>&- 4<<NAMES
$_d2_names
NAMES
}

# A runtime's own failure could not be told from the command's exit status, so try the container first.
# The arguments start a shell in it, which looks for $_d2_program. An image without a shell goes unchecked.
_d2_container_try() {
    _d2_container_has_shell=
    _d2_why=$(_d2_container_exec "$@" /bin/sh -c '
        case $1 in */*) [ -f "$1" ] && [ -x "$1" ] ;; *) command -v -- "$1" >/dev/null ;; esac || exit 42
    ' sh "$_d2_program" 2>&1 </dev/null)
    case $?:$_d2_why in
        0:*) _d2_container_has_shell=yes ;;
        */bin/sh*[Nn]'o such file'* | *'failed to exec pid1: No such file'*) ;;
        42:*) _d2_fail "the command $_d2_program is not in the image $_d2_image, or is not executable" ;;
        *)
            command -p sleep 1 # If the job is being ended, the runtime merely got its signal before this shell.
            _d2_fail "$_d2_kind cannot start the image $_d2_image: $(printf %s "$_d2_why" | command -p tail -n 5)"
            ;;
    esac
}

# Becomes the runtime, with the command $@.
_d2_container_run() {
    if [ "$_d2_verb" = run ]; then # Podman or Docker
        _d2_whoami
        _d2_name=drmaa2py-$_d2_token-$_d2_n-$_d2_pid
        _d2_container_option "--name=$_d2_name"
        if [ -n "$_d2_container_has_shell" ] && _d2_container_lifeline; then
            set -- /bin/sh -c "$_d2_lifeline"'; exec "$@" 3<&-' sh "$@"
        fi
        _d2_container_guard "$_d2_name"
    fi
    _d2_container_exec "$@"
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
        _d2_container_bind "$_d2_pipe" /.drmaa2py-lifeline
        _d2_open='exec 4<>/.drmaa2py-lifeline 3</.drmaa2py-lifeline 4>&-'
    fi
    _d2_lifeline="(trap '' HUP TERM USR1 USR2; $_d2_open; { read -r _ <&3; kill -KILL -1; } &) >/dev/null 2>&1"
}
