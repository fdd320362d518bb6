"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords
from drmaa2py_backends.pbs.status import VERDICTS

_COMMANDS = "PATH=${PBS_O_PATH-}:$PATH"
_VERDICTS = "; ".join(f'verdict[{status}] = "{reason.name}"' for status, (reason, _) in VERDICTS.items())

# As status.py reads a record. A job releases its dependants in the state E, when its status is known already.
# A subjob that has no run count is a copy of its array's record, and may stand for one that had finished.
_READ_RECORDS = rf"""
function word(state, status) {{
    if (state !~ /[FXE]/ || (state == "E" && (status == "" || job["substate"] !~ /^5/))) return "LIVE"
    if (task != "-" && !("run_count" in job)) return status job["stime"] == "" ? "FAILED CANCELLED" : ""
    if (job["comment"] ~ /execution node .* down/) return "FAILED NODE_FAILURE"
    if (job["comment"] ~ /terminated by Scheduler@/) return "FAILED PREEMPTED"
    if (job["substate"] == 91 || index(job["depend"], "beforeany:" number "[]")) return "FAILED CANCELLED"
    if (status in verdict) return "FAILED " verdict[status]
    if (status == "") return "FAILED"
    return status == 0 ? "DONE" : status < 0 ? "FAILED START_FAILURE" : "FAILED"
}}
BEGIN {{ {_VERDICTS} }}
/^Job Id: / {{
    split("", job); ours = 0; number = $3; sub(/[^0-9].*/, "", number)
    task = split($3, id, /[][]/) > 1 ? id[2] : "-"
}}
$2 == "=" && !($1 in job) {{ job[$1] = substr($0, index($0, "= ") + 2); ours += $3 == ENVIRON["tag"] }}
NF == 0 && ours && task != "" && job["job_state"] != "M" {{
    ours = 0
    if (said = word(job["job_state"], job["Exit_status"])) print task, said
}}"""
_ENDED = f"""{_COMMANDS}; export LC_ALL=C tag={{tag}}
said=$(qstat -x -f -w -t {{job}} 2>&1); status=$?
case $said in *'not configured to maintain job history'*) said=$(qstat -f -w -t {{job}} 2>&1); status=$? ;; esac
case $said in *'Unknown Job Id'* | *'Job has finished'*) ;; *) [ "$status" = 0 ] || exit ;; esac
printf '%s\\n\\n' "$said" | command -p awk '{_READ_RECORDS}'"""

# Without history nothing else keeps a limit that came from a native option or from the site.
_GRANTED = rf"""{_COMMANDS}
{{ qstat -f "$PBS_JOBID"; qstat -Q -f "${{PBS_O_QUEUE:-$PBS_QUEUE}}"; }} | command -p awk '
function seconds(parts) {{ split($3, parts, ":"); return parts[1] * 3600 + parts[2] * 60 + parts[3] }}
$1 == "Resource_List.walltime" {{ print "seconds", seconds() }}
$1 == "resources_max.walltime" {{ print "max_seconds", seconds() }}
$1 == "Resource_List.nodect" {{ chunks = $3 }}
$1 == "Resource_List.mem" {{
    unit = tolower($3); sub(/^[0-9]+/, "", unit)
    memory = $3 * 1024 ^ (index("kmgtp", substr(unit "b", 1, 1)) - 1) * (unit ~ /w/ ? 8 : 1)
}}
END {{ if (memory) printf "memory %.0f\n", memory / (chunks ? chunks : 1) }}'"""

SHELL = ShellWords(
    job_id="$PBS_JOBID",
    array_id="$PBS_ARRAY_ID",
    index="$PBS_ARRAY_INDEX",
    task_id="$PBS_JOBID",
    slot_variables="NCPUS",
    tracking="session",
    in_array="export PBS_ARRAY_INDEX={index}",
    outside_array="unset PBS_ARRAY_INDEX PBS_ARRAY_ID",
    # The time used is left out, since the server's figure may be minutes old.
    clock=f"""{_COMMANDS}; qstat -f "$PBS_JOBID" | command -p sed -n 's/^ *Resource_List.walltime = /limit /p'""",
    limit_option=r"walltime=",
    # An array is always rerunnable.
    forbid_requeue=f'{_COMMANDS}; [ -n "${{PBS_ARRAY_ID-}}" ] || qalter -r n "$PBS_JOBID"',
    messages="^=>> PBS: ",
    messages_file="/proc/$$/fd/1",  # pbs_mom writes to the job's spool file before it sends TERM
    memory_message="job killed: v?mem",
    time_message="job killed: (walltime|cput)",
    cgroup="/jobid/$(echo \"$PBS_JOBID\" | command -p sed 's/[][.]/./g')",
    ended=_ENDED,
    granted=_GRANTED,
)
LAUNCHER = Launcher(
    machines='$(command -p cat "$PBS_NODEFILE")',
    on_one='/usr/bin/env PATH="${PBS_O_PATH:+$PBS_O_PATH:}$PATH" pbs_tmrsh {machine} /bin/sh -c',
    relays_output=False,  # pbs_mom sends it to the job's own streams, which are discarded
)
