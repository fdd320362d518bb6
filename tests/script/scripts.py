"""Ordinary job scripts, for the comparison with the scheduler's own submit command.

Each prints what it sees. One that has an action prints `ready` first, and is then acted on from outside.
"""

from typing import NamedTuple


class Script(NamedTuple):
    text: str
    only: str = ""
    """The one scheduler that it is for."""
    action: tuple[str, ...] = ()
    """A command, which gets the job's id."""
    options: tuple[str, ...] = ()
    """Of the submit command."""
    shell: str = "/bin/bash"


def handles(signal, status=0, *, once=False):
    """It tells of the signal, and of whether its child got it too."""
    return f"""
exec 2>/dev/null
trap '{'[ "$got" ] || ' * once}echo "got {signal}"; got=yes' {signal}
env --default-signal sh -c 'echo ready; exec sleep 600' &
until [ "$got" ]; do sleep 0.1; done
sleep 0.2
kill -KILL $!
wait $!
echo "the child ended with $?"
exit {status}
"""


def to_script(signal):
    return ("scancel", "--batch", f"--signal={signal}")


SCRIPTS = {
    # How it ends
    "success": Script("echo out; echo err >&2"),
    "failure": Script("exit 3"),
    "exit_130": Script("exit 130"),
    "exit_141": Script("exit 141"),
    "errexit": Script("set -euo pipefail; false | true; echo not reached"),
    "missing_program": Script("no-such-program 2>/dev/null"),
    **{
        f"dies_of_{name}": Script(f"exec sh -c 'kill -{name} $$'")
        for name in ("INT", "PIPE", "TERM", "HUP", "USR1")
    },
    "dies_of_KILL": Script("kill -KILL $$"),
    "dies_of_SEGV": Script("ulimit -c 0; kill -SEGV $$"),
    "exit_trap": Script("trap 'echo cleaning up; exit 4' EXIT; false"),
    # What it inherits
    "variables": Script("env -0 >variables"),
    "limits": Script("grep -v -e 'pending signals' /proc/self/limits"),
    "signal_masks": Script("exec grep -E '^Sig(Blk|Ign)' /proc/self/status"),
    "descriptors": Script("ls /proc/self/fd"),
    "input": Script("cat; echo status $?; [ -t 0 ] || echo no terminal"),
    "directory": Script('pwd; cd /; cd "${SLURM_SUBMIT_DIR:-$SGE_O_WORKDIR}" && pwd'),
    "temporary_file": Script('name=$(mktemp) && rm "$name" && echo made'),
    "niceness": Script("nice; id -u; id -g; grep Cpus_allowed_list /proc/self/status"),
    "shell_options": Script("echo $- $#; set -o; trap; declare -F"),
    "exported_function": Script("greet", only="slurm"),
    "posix_shell": Script("echo ${0:+named} $# $-; trap", shell="/bin/sh"),
    "python": Script("import signal; print(signal.getsignal(signal.SIGINT))", shell="/usr/bin/python3"),
    # Its own processes
    "kill_0": Script("trap 'trap \"\" TERM; kill 0' EXIT; sleep 600 & echo fine"),
    "kill_0_fails": Script("trap '' TERM; kill 0; exit 5"),
    "kill_0_itself": Script("sleep 600 & kill 0; sleep 600"),
    "kill_group": Script("sleep 600 & trap '' TERM; kill -- -$$ && echo sent", only="slurm"),
    "kill_jobs": Script("sleep 600 & sleep 600 & kill $(jobs -p); wait; echo waited"),
    "no_other_children": Script("wait; pgrep -P $$ sleep; echo none"),
    "left_in_background": Script("sleep 600 >/dev/null & echo started"),
    "timeout": Script("timeout 0.2 sleep 600; echo $?"),
    "broken_pipe": Script("yes | head -n 1; echo ${PIPESTATUS[@]}"),
    "reopens_streams": Script("echo one; echo two >>/dev/stdout; echo three >>/dev/stderr"),
    "step": Script("srun --ntasks=1 sh -c 'echo $SLURM_PROCID; exit 6'", only="slurm"),
    "step_output": Script("echo old >log; srun --output=log echo new; cat log", only="slurm"),
    # Signals from outside
    **{
        f"{name}_to_script": Script(handles(name), "slurm", to_script(name))
        for name in ("USR1", "USR2", "HUP", "ALRM", "INT", "TERM", "ABRT", "TSTP", "CONT")
    },
    "TERM_to_script_fails": Script(handles("TERM", 75), "slurm", to_script("TERM")),
    "USR1_unhandled": Script("echo ready; exec sleep 600", "slurm", to_script("USR1")),
    "USR1_to_group": Script(handles("USR1"), "slurm", ("scancel", "--full", "--signal=USR1")),
    "USR1_to_step": Script(
        "srun sh -c 'echo ready; exec sleep 600' 2>/dev/null; echo $?", "slurm", ("scancel", "--signal=USR1")
    ),
    "cancel": Script(handles("TERM"), "slurm", ("scancel",)),
    "cancel_unhandled": Script("echo ready; exec sleep 600", "slurm", ("scancel",)),
    "cancel_ignored": Script("trap '' TERM; echo ready; exec sleep 600", "slurm", ("scancel",)),
    "qdel": Script("trap 'echo got TERM' TERM; echo ready; sleep 600", "sge", ("qdel",)),
    # Grid Engine itself now and then sends this notice twice.
    "notified_suspend": Script(handles("USR1", once=True), "sge", ("qmod", "-sj"), ("-notify",)),
    "soft_limit": Script(
        "trap 'echo got USR1; exit' USR1; sleep 600 & wait", "sge", options=("-l", "s_rt=3")
    ),
}

# Slurm looks at time limits every 30 seconds.
SLOW_SCRIPTS = {
    "USR1_before_limit": Script(
        "trap 'echo saved; exit 0' USR1; sleep 600 & wait",
        "slurm",
        options=("--time=1", "--signal=B:USR1@50"),
    ),
    "time_limit": Script(handles("TERM"), "slurm", options=("--time=1",)),
}
