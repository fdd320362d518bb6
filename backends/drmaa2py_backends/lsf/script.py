"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords
from drmaa2py_backends.lsf.accounting import LOST_STATUS, REASONS

_ID = '"$LSB_JOBID$([ "${LSB_JOBINDEX:-0}" = 0 ] || echo "[$LSB_JOBINDEX]")"'
_COMMANDS = "export PATH=${LSF_BINDIR-}:$PATH LC_ALL=C LSB_NTRIES=1"
_NO_JOB = 10**9  # added to an id, it is beyond those that sites use
_REASONS = "; ".join(f'reason["TERM_{keyword}"] = "{reason.name}"' for keyword, reason in REASONS.items())

# As accounting.py reads the long form. It prints a line for each task that has the tag, or for any if there is none.
_READ_EVENTS = rf"""
function conclude() {{ if (ours && word != "") print task, word }}
function take(line, keyword) {{
    if (line ~ /^Job <[0-9]+(\[[0-9]+\])?>,/) {{
        conclude(); split(line, id, /[][>]/)
        task = id[2] ~ /^[0-9]+$/ && !index(line, tag ".single") ? id[2] : "-"
        word = "LIVE"; ours = tag == "" || index(line, tag); ran = killed = requeued = 0
    }}
    if (!sub(/^[A-Z][a-z][a-z] [A-Z][a-z][a-z] [ 0-9:.]+: (\[[0-9]+\] )?/, "", line)) return
    keyword = match(line, /TERM_[A-Z_]+/) ? substr(line, RSTART, RLENGTH) : ""
    if (line ~ /^Submitted/) ours = ours || index(line, tag)
    else if (line ~ /^(Dispatched|[Ss]tarted|Running|The batch job)/) ran = 1
    else if (line ~ /^Pending/) {{ word = "LIVE"; ran = killed = requeued = 0 }}
    else if (line ~ /^Signal <KILL>/) killed = 1
    else if (line ~ /^Signal <REQUEUE/) requeued = 1
    else if (keyword ~ /^TERM_RE(QUEUE|RUN)/ || line ~ /^Exited; job will be requeued/) word = "LIVE"
    else if (keyword in reason) word = "FAILED " reason[keyword]
    else if (line !~ /^(Done successfully|Exited)/) return
    else if (requeued && !killed) word = "LIVE"
    else if (killed || !(ran || line ~ /^Done/)) word = "FAILED CANCELLED"
    else if (line ~ /^Done/) word = "DONE"
    else word = line ~ /^Exited (with|by)/ && line !~ /code {LOST_STATUS}/ ? "FAILED" : ""
}}
BEGIN {{ tag = ENVIRON["tag"]; {_REASONS} }}
sub(/^{" " * 21}/, "") {{ whole = whole $0; next }}
{{ take(whole); whole = $0 }}
END {{ take(whole); conclude() }}"""

# Only bhist knows of a kill, of a requeue that is under way, and of a job that has left bjobs.
_ENDED = f"""{_COMMANDS} tag={{tag}}
read_events() {{ command -p awk '{_READ_EVENTS}'; }}
said=$(bjobs -l {{job}} 2>&1) || case $said in *'is not found'*) ;; *) exit 1 ;; esac
words=$(printf '%s\\n' "$said" | read_events); echo "$words"
case $words in '' | *FAILED*) bhist -l {{job}} | read_events ;; esac"""

# A job passes through EXIT as it is requeued, which may meet `ended()`, though volclava 2.2 never looks just then.
# A dependant that is requeued in turn waits again, but only for the jobs in its own condition.
_WAIT_AGAIN = f"""{_COMMANDS}; condition=$(bjobs -l {_ID} | command -p tr -d ' \\n'); jobs={{jobs}}
for job in $jobs; do
    case $condition in *"ended($job)"* | *"ended($job["*) exec brequeue {_ID} >/dev/null ;; esac
done
false"""

SHELL = ShellWords(
    job_id="$LSB_JOBID",
    array_id="$LSB_JOBID",
    index="$LSB_JOBINDEX",
    task_id="${LSB_JOBID}[${LSB_JOBINDEX}]",
    slots="${LSB_DJOB_NUMPROC:-$(set -- $LSB_HOSTS; echo $#)}",
    slot_variables="LSB_DJOB_NUMPROC",
    # LSF begins with INT or USR2, unless the site has chosen TERM. Then only the history of this attempt tells.
    # volclava's kill for memory is an INT of which that says nothing.
    is_ending=(
        f"{_COMMANDS}; events=$(bhist -l {_ID}) || exit 0\n"
        "case {signal}:$events in INT:*MEMLIMIT*) exit 0 ;; esac\n"
        "case ${events##*Pending:} in *'Signal <'*) ;; *) false ;; esac"
    ),
    in_array=(
        "export LSB_JOBINDEX={index} LSB_JOBINDEX_END={last} LSB_JOBINDEX_STEP={step}\n"
        # With the real id, `$LSB_JOBID[$LSB_JOBINDEX]` would name another task.
        f"[ {{collides}} = 0 ] || LSB_JOBID=$((LSB_JOBID + {_NO_JOB}))"
    ),
    outside_array="export LSB_JOBINDEX=0; unset LSB_JOBINDEX_END LSB_JOBINDEX_STEP",
    # The line after RUNLIMIT has the minutes.
    clock=(
        f"{_COMMANDS}; bjobs -l {_ID} |"
        """ command -p awk '/RUNLIMIT/ { getline; if ($2 == "min") print "limit", $1 * 60 }'"""
    ),
    limit_option=r"(^| )-W ",
    cgroup="/job[.]$LSB_JOBID([[]$LSB_JOBINDEX])?[.][^/]*",
    ended=_ENDED,
    wait_again=_WAIT_AGAIN,
    # bmod refuses a running job, unless the site has set LSB_MOD_ALL_JOBS. Without bhist, volclava's moment of EXIT
    # could not be told from the job's end.
    requeue=(
        f"{_COMMANDS}; [ -z {{memory}} ] && [ -z {{seconds}} ] || exit\n"
        f"events=$(bhist -l {_ID}) && case $events in *'Signal <KILL'*) false ;; esac && brequeue {_ID} >/dev/null"
    ),
    requeue_status=130,  # as if LSF had signalled it, so that a poll asks bhist
)
LAUNCHER = Launcher(
    machines='$(set -- $LSB_MCPU_HOSTS; while [ $# -gt 1 ]; do echo "$1"; shift 2; done)',
    on_one='/usr/bin/env PATH="$PATH${LSF_BINDIR:+:$LSF_BINDIR}" blaunch -n {machine}',  # only IBM's LSF has it
)
