# What a dependant, or a job with retries, asks of Slurm. Each function runs in a subshell.

_d2_slurm_self=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

_d2_slurm_unset() { unset _d2_none $(command -p env | command -p grep -Eo "^($1)=" | command -p tr -d =); }

_d2_slurm() (
    _d2_slurm_unset 'SLURM_CLUSTERS|(SQUEUE|SACCT|SCANCEL|SCONTROL)_[A-Z_]+'
    SLURM_BITSTR_LEN=0 "$@"
)

_d2_slurm_own_row() { _d2_slurm squeue --noheader --all --jobs="$_d2_slurm_self" --Format="$1"; }

# Reads rows as status.py and accounting.py do. $1 is the tag, and $2 is set for those of accounting. There a live
# row is late, and the row of unstarted tasks may list one that did start.
_d2_slurm_words() {
    _d2_tag=$1 command -p awk -F '|' -v accounted="$2" -v verdicts="$_d2_slurm_verdicts" '
        function word(state) {
            if (accounted ? $2 == "CANCELLED" && $3 ~ /^Dependency/ : $2 $3 == "CANCELLEDDependencyNeverSatisfied")
                return "FAILED DEPENDENCY"
            if (state in verdict) return "FAILED " verdict[state]
            if (state == "COMPLETED") return "DONE"
            if (state != "FAILED") return accounted || state == "STOPPED" ? "" : "LIVE"
            signal = (split($4, code, ":") > 1 ? code[2] : $4 % 128) + 0
            return "FAILED " (signal == 53 ? "START_FAILURE" : signal ? "SIGNALED" : "EXITED")
        }
        BEGIN { for (at = split(verdicts, names, /[ =]/); at > 1; at -= 2) verdict[names[at - 1]] = names[at] }
        $1 ~ /^[0-9]+(_[][0-9,:%-]+)?$/ {
            state = $2; sub(/ .*/, "", state)
            tasks = $1; if (!sub(/^[0-9]+_/, "", tasks)) tasks = "-"
            is_group = gsub(/%[0-9]+|[][]/, "", tasks)
            if ((said = word(state)) == "") lags = accounted
            else if (ENVIRON["_d2_tag"] != "" && !index($0, ENVIRON["_d2_tag"])) next
            else if (is_group) groups = groups tasks " " said "\n"
            else singles = singles tasks " " said "\n"
        }
        END { printf "%s%s", lags ? "" : groups, singles }'
}

# The controller forgets the tasks of an array one by one.
_d2_slurm_ended() {
    _d2_rows=$(_d2_slurm squeue --noheader --all --states=all --jobs="$1" \
        --Format='JobArrayID:|,State:|,Reason:|,exit_code:|,StdOut:|,Comment:|' 2>&1) ||
        { _d2_status=$?; case $_d2_rows in *'Invalid job id'*) ;; *) return "$_d2_status" ;; esac; }
    _d2_rows=$(printf '%s\n' "$_d2_rows" | _d2_slurm_words "$2" '')
    case $_d2_rows in '- '*) ;; *)
        _d2_slurm sacct --noheader --parsable2 --allocations --jobs="$1" --format=JobID,State,Reason,ExitCode,SubmitLine |
            _d2_slurm_words "$2" 1 ;;
    esac
    printf '%s\n' "$_d2_rows"
}

# `Incomplete` makes it do nothing to a job that has just been cancelled. The job starts after a few minutes at the
# earliest, so it does no harm if one of the jobs $1 is refused as forgotten.
_d2_slurm_wait_again() {
    _d2_slurm scontrol update JobId="$_d2_slurm_self" Requeue=1 &&
        _d2_slurm scontrol requeue Incomplete "$_d2_slurm_self" || return
    _d2_slurm scontrol update JobId="$_d2_slurm_self" Dependency="afterany$(printf ':%s' $1)" || :
}

# COMPLETING hides whether a job was cancelled. One that is preempted is still RUNNING, or has been requeued.
_d2_slurm_why_ending() {
    _d2_slurm_own_row 'State:|,Reason:|,PreemptTime:|,RestartCnt:|' |
        command -p awk -F '|' -v restarts="${SLURM_RESTART_COUNT:-0}" '
            $1 == "COMPLETING" && $2 == "TimeLimit" && $4 == restarts { print "TIME_LIMIT" }
            $3 ~ /[0-9]/ && ($1 == "RUNNING" || $4 > restarts) { print "PREEMPTED" }'
}

# The limits of the job's partition, the cluster, the partition's QOS, the job's QOS and its association. Of each
# kind, the first that is set holds.
_d2_slurm_limits() {
    _d2_said=$(_d2_slurm scontrol --all --oneliner show partition "$SLURM_JOB_PARTITION")
    printf '%s\n' "$_d2_said"
    _d2_slurm scontrol show config | command -p sed -n 's/^MaxMemPerNode *= */ MaxMemPerNode=/p'
    [ -n "${SLURM_JOB_QOS-}" ] || return 0
    _d2_qos=${_d2_said#* QoS=}
    _d2_qos=${_d2_qos%% *}
    _d2_said=$(_d2_slurm scontrol --oneliner show assoc_mgr flags=assoc,qos qos="$_d2_qos,$SLURM_JOB_QOS" \
        users="${SLURM_JOB_USER-}" accounts="${SLURM_JOB_ACCOUNT-}")
    for _d2_start in "QOS=$_d2_qos(" "QOS=$SLURM_JOB_QOS(" "UserName=${SLURM_JOB_USER-}("; do
        printf '%s\n' "$_d2_said" | command -p grep -F "$_d2_start"
    done
}

# A dry run passes over these limits, and Slurm would let a job wait for ever. One that this job is past does not hold.
_d2_slurm_granted() {
    echo "machine ${SLURMD_NODENAME-}"
    { _d2_slurm_own_row 'TimeLimit:|,NumNodes:|,tres-alloc:|'; _d2_slurm_limits; } | command -p awk -F '|' '
        function seconds(text,    part, count, at, unit, sum) {
            if (text !~ /^[0-9][-0-9:]*$/ || text ~ /^365-00:00/) return 0
            unit = 1; count = split(text, part, /[-:]/)
            for (at = count; at; at--) { sum += unit * part[at]; unit *= count - at < 2 ? 60 : 24 }
            return sum
        }
        function value(key,    text) {
            if (!match($0, key "=[-0-9:.]+")) return 0
            text = substr($0, RSTART, RLENGTH); sub(/.*=/, "", text)
            return text
        }
        function limit(name, key, amount) {
            if (amount && !seen[key]++ && amount >= has[name] && (!(name in most) || amount < most[name])) most[name] = amount
        }
        NF == 4 && $2 > 0 && !nodes {
            nodes = $2; has["seconds"] = seconds($1)
            if (match($3, /mem=[0-9.]+[KMGTP]/)) {
                unit = index("KMGTP", substr($3, RSTART + RLENGTH - 1, 1))
                has["memory"] = value("mem") * 1024 ^ (unit - 1) / nodes
            }
        }
        NF == 1 && nodes {
            limit("seconds", "MaxTime", seconds(value(" MaxTime")))
            limit("seconds", "MaxWall", value(" MaxWallPJ") * 60)
            limit("memory", "MaxMem", value(" MaxMemPerNode") * 1024)
            limit("memory", "PerNode", value(" MaxTRESPN=([^ ]*,)?mem") * 1024)
            limit("memory", "PerJob", int(value(" MaxTRESPJ=([^ ]*,)?mem") / nodes) * 1024)
        }
        END {
            for (name in has) if (has[name]) printf "%s %.0f\n", name, has[name]
            for (name in most) printf "max_%s %.0f\n", name, most[name]
        }'
}

# The arguments are those of `ShellWords.requeue`. If the site lets nobody change a job, it makes way for a new one.
_d2_slurm_requeue() {
    _d2_how=Incomplete
    [ "$4" != TIME_LIMIT ] || _d2_how=
    _d2_slurm scontrol requeue $_d2_how "$_d2_slurm_self" || return
    eval "$_d2_sbatch"
    [ -z "$3" ] || _d2_slurm scontrol update JobId="$_d2_slurm_self" ExcNodeList="${_d2_excluded:+$_d2_excluded,}$3"
    [ -n "$1$2" ] || return 0
    _d2_said=$(_d2_slurm scontrol update JobId="$_d2_slurm_self" \
        ${1:+MinMemoryNode=$((($1 + 1023) / 1024))} ${2:+TimeLimit=$((($2 + 59) / 60))} 2>&1) && return
    case $_d2_said in *'already finished'* | *'no longer pending'*) return 0 ;; esac # it was cancelled
    ! _d2_slurm scancel "$_d2_slurm_self"
}

# Runs sbatch as the caller did; see retries.py. $1 is `job` or `helper`, for that one's options, and more follow.
_d2_slurm_sbatch() (
    case ${TMPDIR-} in *"$SLURM_JOB_ID"*) unset TMPDIR ;; esac
    _d2_conf=${SLURM_CONF-}
    _d2_slurm_unset "$_d2_slurm_of_job"
    [ -z "$_d2_conf" ] || export SLURM_CONF="$_d2_conf"
    eval "$_d2_sbatch"
    eval "_d2_options=\$_d2_$1_options"
    shift
    _d2_restore
    eval "sbatch --parsable --ignore-pbs --export=ALL $_d2_options \"\$@\""
)

# Calls sbatch for a job with $1 KiB and $2 seconds that avoids the machine $3, and with the options that follow.
_d2_slurm_sbatch_again() {
    eval "$_d2_sbatch"
    [ -z "$1" ] || _d2_memory_option=--mem=$((($1 + 1023) / 1024))M
    _d2_time_option=${2:+--time=$((($2 + 59) / 60))} _d2_excluded=$_d2_excluded${_d2_excluded:+${3:+,}}$3
    shift 3
    _d2_slurm_sbatch job $_d2_memory_option $_d2_time_option ${_d2_excluded:+"--exclude=$_d2_excluded"} "$@"
}

_d2_slurm_job_id() { command -p sed -n -e 's/^Submitted batch job //' -e 's/^\([0-9][0-9]*\)\(;.*\)\{0,1\}$/\1/p' | command -p grep .; }

_d2_slurm_allows() { _d2_slurm_sbatch_again "$@" --test-only --output=/dev/null --wrap=true; }

# The arguments are those of `ShellWords.resubmit`. From 23.02, Slurm refuses to wait for a job that it has forgotten.
_d2_slurm_resubmit() {
    eval "$_d2_sbatch"
    [ -z "$5" ] || _d2_slurm squeue --noheader --jobs="$5" --format=%i | command -p grep -q . || set -- "$1" "$2" "$3" "$4" ''
    _d2_slurm_sbatch_again "$1" "$2" "$3" --comment="$4$_d2_comment" --output="$_d2_log_folder/$4.log" \
        ${5:+--dependency=afterany:$5} | _d2_slurm_job_id
}

# It is as small as the site allows: a partition may take only jobs that ask for what this one does.
_d2_slurm_submit_helper() {
    _d2_minutes=$(_d2_slurm_granted | command -p awk '$1 == "max_seconds" && $2 < 600 { print int($2 / 60) }')
    set -- --dependency="afternotok:$1" --kill-on-invalid-dep=yes --requeue --time="${_d2_minutes:-10}" --time-min=1 \
        --output=/dev/null --mail-type=NONE --job-name="${SLURM_JOB_NAME-}.retry"
    _d2_text=$(command -p cat)
    case $(_d2_slurm_limits) in
        *' MinTRESPJ='[a-z]*) false ;;
        *) printf '%s\n' "$_d2_text" | _d2_slurm_sbatch helper --mem=100M "$@" | _d2_slurm_job_id ;;
    esac || printf '%s\n' "$_d2_text" | _d2_slurm_sbatch_again '' '' '' "$@" | _d2_slurm_job_id
}
