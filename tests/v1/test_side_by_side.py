"""One program, run with the real `drmaa` package on Grid Engine's C library, and through drmaa2py.v1.

On Slurm, another is compared with what slurm-drmaa answered.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .support import THROUGH_V1, answers_of, require, require_module, start_tour

LIBRARY = "/usr/lib/gridengine-drmaa/lib/libdrmaa.so.1.0"
# Debian's library needs jemalloc, which cannot be loaded once Python runs.
REAL_VARIABLES = {"DRMAA_LIBRARY_PATH": LIBRARY, "LD_PRELOAD": "libjemalloc.so.2"}
# What the real library answered in the parts that mean the same on every scheduler. The first test checks it.
RECORDED = json.loads(Path(__file__).with_name("real_answers.json").read_text())

# Grid Engine's library calls every job that ran "done".
ONLY_SUCCESS_IS_DONE = {"exit 3: status": "failed", "killed: status": "failed"}
ADDED = {
    "drmaa.install": [],
    "drmaa.DrmaaException": ["DrmaaException", "Exception", "BaseException", "object"],
}


@pytest.mark.parametrize("part", ["surface", "sessions", "templates", *RECORDED, "grid_engine"])
def test_the_answers_are_those_of_the_real_package(part, use, tmp_path):
    require_module("drmaa")
    require(os.path.exists(LIBRARY), "the Debian package gridengine-drmaa1.0")
    use("sge")
    tours = [
        start_tour([sys.executable], tmp_path / "real", [part], **REAL_VARIABLES),
        start_tour(THROUGH_V1, tmp_path / "ours", [part]),
    ]
    real, ours = map(answers_of, tours)
    assert real and real == RECORDED.get(part, real)
    assert ours == real | {"surface": ADDED, "endings": ONLY_SUCCESS_IS_DONE}.get(part, {})


@pytest.mark.parametrize("name", ["local", "slurm"])
def test_the_same_program_gets_the_same_answers_on_other_schedulers(name, use, tmp_path):
    use(name)
    # Without the variable, the local machine would set an unknown queue aside.
    ours = answers_of(start_tour(THROUGH_V1, tmp_path / "ours", RECORDED, DRMAA2PY_V1_DIALECT=name))
    expected = {label: answer for part in RECORDED.values() for label, answer in part.items()}
    no_code_24 = {"ended in the queue: wait": {"wasAborted": True, "exitStatus": 1}}
    if name == "slurm":  # as with slurm-drmaa, which the next test checks
        expected |= {"default": [], "no command: wait": {"hasExited": True, "exitStatus": 127}}
    assert ours == expected | ONLY_SUCCESS_IS_DONE | no_code_24


# slurm-drmaa refuses the first six, drops seconds, counts one task unless told, and discards the errors.
AS_UNDER_SBATCH = {
    "--gres=gpu:1": "TresPerNode=gres:gpu:1",
    "--job-name=three": "JobName=three",
    "--mem=1G": "MinMemoryNode=1G",
    "--time=2-00:00:00": "TimeLimit=2-00:00:00",
    "--time=90": "TimeLimit=01:30:00",
    "{'hardWallclockTimeLimit': b'3600'}": "TimeLimit=01:00:00",
    "--time=0:01:30": "TimeLimit=00:02:00",
    "-N 2": "NumNodes=2 NumTasks=2 NumCPUs=2",
    "-N 2 --ntasks-per-node=2": "NumNodes=2 NumTasks=4 NumCPUs=4 NtasksPerN:B:S:C=2:0:*:*",
    "{'outputPath': ':out'}": {"out": "out\n", "sh.eID": "err\n"},
}


def test_slurm_is_asked_for_what_slurm_drmaa_asks_for(use, tmp_path):
    use("slurm")
    here = Path(__file__).parent
    tour = subprocess.Popen([*THROUGH_V1, here / "slurm_tour.py", tmp_path], stdout=subprocess.PIPE)
    ours, real = answers_of(tour), json.loads((here / "slurm_drmaa_answers.json").read_text())
    del ours["--no-requeue"], real["--no-requeue"]  # here the job script sees to it
    assert ours == real | AS_UNDER_SBATCH
