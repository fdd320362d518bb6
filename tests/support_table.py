"""Write the table in docs/support.md from what the backends declare: `python -m tests.support_table`."""

import os
import re
import tempfile
from pathlib import Path
from unittest import mock

from drmaa2py import JobTemplate
from drmaa2py._site.scheduler import features_of
from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Site
from drmaa2py_backends.local import LocalBackend
from drmaa2py_backends.sge import SgeBackend
from drmaa2py_backends.slurm import SlurmBackend

from .backends.htcondor import support as htcondor
from .backends.lsf import support as lsf
from .backends.pbs import support as pbs
from .clusters import FLAVOURS

PAGE = Path(__file__).parents[1] / "docs" / "support.md"
TABLE = re.compile(r"^\| Feature .*?\n(?!\|)", re.M | re.S)
CALLS = [
    "max_parallel",
    "hold",
    "release",
    "suspend",
    "resume",
    "terminate",
    "monitoring",
    "estimate_start",
    "request_reservation",
    "allocate",
    "spawn",
    "shared_folder",
    "dependencies_unattended",
    "retry_unattended",
]


def table(state_dir):
    """Slurm and Grid Engine must be running. The others answer from recordings."""
    site = Site(host=ThisHost(), options={}, state_dir=str(state_dir))
    backends = {
        "local": LocalBackend(site),
        "Slurm": SlurmBackend(site),
        "Grid Engine": SgeBackend(site),
        "PBS": pbs.backend(),
        "IBM LSF": lsf.ibm(),
        "volclava": lsf.volclava(),
        "HTCondor": htcondor.backend(),
        "HTCondor, no shared folder": htcondor.backend(shared_folder="false"),
    }
    columns = [features_of(backend, backend.describe()) for backend in backends.values()]
    groups = {}
    for name in [*JobTemplate().to_dict(), *CALLS]:
        groups.setdefault(tuple(name in features for features in columns), []).append(f"`{name}`")
    rows = [["Feature", *backends], ["---"] * (len(backends) + 1)]
    for answers in sorted(groups, key=lambda answers: -sum(answers)):
        rows.append([", ".join(groups[answers]), *("yes" if answer else "no" for answer in answers)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    slurm, sge = FLAVOURS["slurm-bare"](), FLAVOURS["sge"]()
    try:
        slurm.start()
        sge.start()
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.dict(os.environ, slurm.environment | sge.environment),
        ):
            PAGE.write_text(TABLE.sub(table(folder), PAGE.read_text()))
    finally:
        sge.stop()
        slurm.stop()


if __name__ == "__main__":
    main()
