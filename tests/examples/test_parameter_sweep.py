import pytest

from drmaa2py import tools

from ..clusters import wait_until
from ..engines.support import LONG, python_for_anyone

SLOW = pytest.mark.slow


# Slurm waits for two minutes before it starts a requeued job.
@pytest.mark.parametrize(
    "where", ["local", "sge+ssh", *(pytest.param(name, marks=SLOW) for name in ("sge", "slurm", "slurm+ssh"))]
)
def test_a_sweep_goes_on_by_itself_and_is_collected_by_another_process(
    start, cluster, sshd, monkeypatch, where
):
    if where.endswith("+ssh"):
        sshd(where.removesuffix("+ssh"))
        monkeypatch.setenv("DRMAA2PY_CONTACT", f"{where}://login")
        monkeypatch.setenv("SWEEP_PYTHON", python_for_anyone())
    else:
        monkeypatch.setenv(
            "DRMAA2PY_CONTACT", "local?slots=3" if where == "local" else cluster(where).contact
        )
    assert start("parameter_sweep", "0.01", "3").finish() == 0
    assert start("parameter_sweep", "0.01", "0.02").finish() == 0

    def ended():  # a listing never submits a retry
        rows = tools.current_rows(tools.stored_jobs("sweep"))
        return all(row.info.job_state.is_final for row in rows) and rows

    infos = {row.job.key: row.info for row in wait_until(ended, "the sweep's end", timeout=2 * LONG)}
    assert [info.job_name for info in infos.values()] == ["train:0.01", "train:3", "train:0.02"]
    assert infos["0.01"].attempt > 1 and infos["3"].annotation == "ValueError: diverged in step 7"
    collector = start("parameter_sweep")
    assert collector.finish() == 0
    results = dict(line.split(" ", 1) for line in collector.said.splitlines())
    assert results.pop("3") == "diverged in step 7"
    assert {rate: float(loss) for rate, loss in results.items()} == pytest.approx(
        {"0.01": 0.99**100, "0.02": 0.98**100}
    )
