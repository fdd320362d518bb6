"""Telling Grid Engine from the other schedulers that have a qsub."""

import pytest

from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Result
from drmaa2py_backends.sge import SgeBackend

from ..transcripts import ReplayHost

GRID_ENGINE = Result(["qstat", "-help"], 0, "SGE 8.1.9\nusage: qstat [options]\n")
PBS = Result(["qstat", "-help"], 2, "", "qstat: invalid option -- 'h'\nusage: \nqstat [-f] [-J] [-p]\n")
SLURM = Result(["qstat", "-help"], 0, "Usage:\n    qstat [-f] [-a|-i|-r] [-n [-1]] [-G|-M] [-u user_list]\n")


@pytest.mark.parametrize(
    ("answer", "master", "detected"),
    [(GRID_ENGINE, "head\n", True), (GRID_ENGINE, "\n", False), (PBS, "head", False), (SLURM, "head", False)],
)
def test_it_needs_a_master_and_the_right_qstat(tmp_path, answer, master, detected):
    (tmp_path / "cell/common").mkdir(parents=True)
    (tmp_path / "cell/common/act_qmaster").write_text(master)
    variables = {"SGE_ROOT": str(tmp_path), "SGE_CELL": "cell"}
    host = ReplayHost(answer, Result(["qsub"], 0), environment=variables)
    assert SgeBackend.detect(host) is detected
    assert all(call == ["qstat", "-help"] for call in host.calls)


def test_nothing_is_run_without_the_commands():
    assert not SgeBackend.detect(ReplayHost())


def test_a_real_cell_is_detected(cluster):
    cluster("sge")
    assert SgeBackend.detect(ThisHost())
