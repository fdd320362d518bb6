# For commands that share a job, as packed commands and a step runner's copies do.

# Stops and continues the descendants of process $2 along with process $1. Fails once that is gone.
_d2_follow() {
    kill -0 "$1" || return
    read -r _d2_line <"/proc/$1/stat" || return 0
    case $_d2_stopped:${_d2_line##*) } in
        *:Z*) return 1 ;;
        :T*) _d2_stopped=yes && _d2_signal_descendants STOP "$2" && _d2_signal_descendants STOP "$2" ;; # One may fork.
        yes:[!T]*) _d2_stopped= && _d2_signal_descendants CONT "$2" ;;
    esac
}
_d2_signal_descendants() { kill -s "$1" $(_d2_processes "$2") || :; }

# $1 lists places among the job's GPUs, from 0, with commas. They are the devices' numbers if the scheduler names
# none. CUDA's numbers count within ROCR's list.
_d2_share_gpus() {
    _d2_names='CUDA_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK' _d2_is_named=
    [ -n "${CUDA_VISIBLE_DEVICES-}" ] || _d2_names="$_d2_names ROCR_VISIBLE_DEVICES"
    for _d2_name in $_d2_names; do
        eval "_d2_devices=\${$_d2_name-}"
        [ -n "$_d2_devices" ] || continue
        _d2_is_named=yes
        export "$_d2_name=$(printf '%s\n' "$_d2_devices" | command -p awk -F, -v places=",$1," '
            { for (i = 1; i <= NF; i++) if (index(places, "," (i - 1) ",")) printf "%s%s", n++ ? "," : "", $i }')"
    done
    [ -n "$_d2_is_named" ] || export CUDA_VISIBLE_DEVICES="$1"
}
