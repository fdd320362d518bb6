"""What the job script must know of this scheduler."""

from drmaa2py.backend import Launcher, ShellWords

_ID = '"$LSB_JOBID$([ "${LSB_JOBINDEX:-0}" = 0 ] || echo "[$LSB_JOBINDEX]")"'
_COMMANDS = "export PATH=${LSF_BINDIR-}:$PATH LC_ALL=C LSB_NTRIES=1"

SHELL = ShellWords(
    job_id="$LSB_JOBID",
    array_id="$LSB_JOBID",
    index="$LSB_JOBINDEX",
    task_id="${LSB_JOBID}[${LSB_JOBINDEX}]",
    slots="${LSB_DJOB_NUMPROC:-$(set -- $LSB_HOSTS; echo $#)}",
    # LSF begins with INT or USR2, unless the site has chosen TERM. Then only the job's history tells.
    is_ending=(
        f"{_COMMANDS}; events=$(bhist -l {_ID}) || exit 0\ncase $events in *'Signal <'*) ;; *) false ;; esac"
    ),
    in_array="export LSB_JOBINDEX={index} LSB_JOBINDEX_END={last} LSB_JOBINDEX_STEP={step}",
    outside_array="export LSB_JOBINDEX=0; unset LSB_JOBINDEX_END LSB_JOBINDEX_STEP",
    # The line after RUNLIMIT has the minutes.
    clock=(
        f"{_COMMANDS}; bjobs -l {_ID} |"
        """ command -p awk '/RUNLIMIT/ { getline; if ($2 == "min") print "limit", $1 * 60 }'"""
    ),
)
LAUNCHER = Launcher(
    machines='$(set -- $LSB_MCPU_HOSTS; while [ $# -gt 1 ]; do echo "$1"; shift 2; done)',
    on_one="blaunch -n {machine}",  # only IBM's LSF has it
)
