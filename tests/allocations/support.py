"""What the tests of step runners share."""

import os
from pathlib import Path

from drmaa2py_backends.sge import backend as sge

from ..clusters.launchers import confine

PATIENCE = 120
#: A step that says who it is, and notes each SIGTERM without ending.
DEAF = """trap 'echo >> "terms.$DRMAA2PY_NODE_RANK"' TERM; echo $$ > pid.$$; mv pid.$$ "pid.$DRMAA2PY_NODE_RANK"
while [ -d "$PWD" ]; do sleep 0.2; done"""


def pid_of(lab, rank=0):
    """Of a `DEAF` step, once it has begun."""
    lab.until(lambda: lab.has(f"pid.{rank}"), "the step to begin")
    return int((lab.folder / f"pid.{rank}").read_text())


def process_state(pid):
    """Its letter in `ps`, or None if it has ended."""
    try:
        letter = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None
    return None if letter == "Z" else letter


def with_second_machine(monkeypatch, name, **launcher):
    """The test cell has one machine, so its jobs are told that they have one more."""
    machines = f"{sge.LAUNCHER.machines} {name}"
    monkeypatch.setattr(sge.SgeBackend, "launcher", sge.LAUNCHER._replace(machines=machines, **launcher))
    monkeypatch.setattr(sge.cluster.Cell, "environment_for", lambda *_: "mpi")


def with_own_machine_twice(monkeypatch, folder):
    """The second is reached by the real `qrsh -inherit`."""
    confine("qrsh", folder)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    with_second_machine(monkeypatch, "LOCALHOST")
