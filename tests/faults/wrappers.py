"""Wrappers around a scheduler's real commands. They log every call, and misbehave on request.

A fault is shell code that runs in the command's place. It calls the real command as `real "$@"`, and may
keep files in `$here`.
"""

import contextlib
import os
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple


class Commands(NamedTuple):
    submit: str
    status: str
    accounting: str | None
    cancel: str
    release: str
    search: str
    """It looks for a job whose id was lost."""


COMMANDS = {
    "slurm": Commands("sbatch", "squeue", "sacct", "scancel", "scontrol", "squeue"),
    "sge": Commands("qsub", "qstat", "qacct", "qdel", "qrls", "qstat"),
    "pbs": Commands("qsub", "qstat", None, "qdel", "qrls", "qselect"),
    "lsf": Commands("bsub", "bjobs", "bhist", "bkill", "bresume", "bjobs"),
    "htcondor": Commands(
        "condor_submit", "condor_q", "condor_history", "condor_rm", "condor_release", "condor_q"
    ),
}

_WRAPPER = """\
#!/bin/sh
here={here}
real() {{ {real} "$@"; }}
call="{name} $*"
case $call in *'
'*) call=$(printf %s "$call" | tr '\\n' ' ') ;; esac
printf '%s\\n' "$call" >>"$here/calls"
if [ -e "$here/{name}.once" ] && mv "$here/{name}.once" "$here/{name}.$$" 2>/dev/null; then
    . "$here/{name}.$$"
    exit
fi
if [ -e "$here/{name}.always" ] && fault=$(cat "$here/{name}.always" 2>/dev/null); then
    eval "$fault"
    exit
fi
exec {real} "$@"
"""

WORDS = "the frobnicator is out to lunch"
FAIL = f"echo '{WORDS}' >&2; exit 1"
HANG = "exec sleep 600"
SILENCE = "exit 0"
HALF = 'answer=$(real "$@"); printf %s "$answer" | head -c $((${#answer} / 2))'
#: A well-formed answer that lists no job.
NO_JOBS = {
    "slurm": 'real "$@" | head -n 1',
    "sge": """echo '<?xml version="1.0"?><job_info><queue_info/><job_info/></job_info>'""",
    "pbs": 'for word; do case $word in [0-9]*) echo "qstat: Unknown Job Id $word" >&2 ;; esac; done; exit 153',
    "lsf": 'for word; do case $word in [0-9]*) echo "Job <$word> is not found" >&2 ;; esac; done; exit 255',
    "htcondor": 'real "$@" -constraint false',
}
#: An squeue that forgets a job as it ends, as qstat always does. Not by grep, which other tests' job names upset.
FORGETFUL = 'real "$@" --states=PENDING,CONFIGURING,RUNNING,SUSPENDED,STOPPED,COMPLETING'

#: The same for bjobs, which is asked only for the jobs that it lists as unfinished.
FORGETFUL_BJOBS = """\
live=$(real -w 2>/dev/null | cut -d ' ' -f 1) asked= kept=
for word; do
    shift
    case $word in [0-9]*)
        asked=yes
        echo "$live" | grep -qx "${word%%[!0-9]*}" || { echo "Job <$word> is not found" >&2; continue; }
        kept=yes ;;
    esac
    set -- "$@" "$word"
done
[ "$asked" = "$kept" ] || exit 255
answer=$(real "$@")
status=$?
# One that has ended meanwhile must not be shown, so this poll fails.
! printf '%s\\n' "$answer" | grep -qE 'Status <(DONE|EXIT)>| (DONE|EXIT) ' || exit 1
printf '%s\\n' "$answer"
exit "$status"
"""

#: The submit command makes the job, and its caller does not learn the id.
LOST_ANSWERS = {
    "hangs": f'real "$@" >/dev/null; {HANG}',
    "fails": f'real "$@" >/dev/null; {FAIL}',
    "says_nothing": 'real "$@" >/dev/null',
    "is_killed": 'real "$@" >/dev/null; kill -KILL $$',
}
BANNERS = (
    "echo 'Welcome to cluster 7! 4096 CPU hours left until 2031-01-01'; echo 'quota: 93 %' >&2\n"
    """real "$@"; status=$?; echo 'Job 12 of your 500 for today'; exit $status"""
)


class Wrappers:
    """`folder` must come first on PATH."""

    def __init__(self, folder, contact):
        self.folder = Path(folder)
        self.folder.mkdir()
        self.real = {name: shutil.which(name) for name in COMMANDS.get(contact, ()) if name}
        (self.folder / "calls").touch()
        for name, real in self.real.items():
            wrapper = self.folder / name
            wrapper.write_text(_WRAPPER.format(here=shlex.quote(str(folder)), real=real, name=name))
            wrapper.chmod(0o755)

    def once(self, name, fault):
        """The next call of the command has the fault."""
        self._put(f"{name}.once", fault)

    def is_armed(self, name):
        """Whether the fault of `once` has yet to strike."""
        return (self.folder / f"{name}.once").exists()

    def always(self, name, fault):
        self._put(f"{name}.always", fault)

    def repair(self, name):
        for kind in ("once", "always"):
            (self.folder / f"{name}.{kind}").unlink(missing_ok=True)

    @contextlib.contextmanager
    def broken(self, name, fault):
        self.always(name, fault)
        try:
            yield
        finally:
            self.repair(name)

    def calls(self, *names):
        """The command lines so far."""
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if not names or line.partition(" ")[0] in names]

    def _put(self, name, fault):
        draft = self.folder / "draft"
        draft.write_text(fault + "\n")
        os.replace(draft, self.folder / name)
