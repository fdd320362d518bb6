import csv
import signal
import sys
from pathlib import Path

import pytest

from tests.clusters import wait_until

from .conftest import lines, script

POINTS = ["1 0.4", "1 0.6", "2 0.4", "2 0.6"]
SMALL = "--sizes", "1", "2", "--steps", "2"


def interpreter(folder, faults):
    """It notes each run in `runs`, and meets the faults before it becomes Python."""
    return script(
        folder / "python",
        f'echo "$2 $3" >> runs\ncase "$2 $3" in {faults}; esac\nexec "{sys.executable}" -S "$@"',
    )


def table():
    with open("percolation.csv", newline="") as file:
        return {f"{row['size']} {row['openness']}": row for row in csv.DictReader(file)}


@pytest.mark.parametrize("contact", ["local?slots=2", "slurm"])
def test_a_killed_sweep_goes_on_and_repeats_only_what_failed(start, cluster, tmp_path, contact):
    if contact == "slurm":
        cluster("slurm")
    faults = '"1 0.6") mkdir failed-once && exit 3;; "2 0.6") until [ -e go ]; do sleep 0.1; done;'
    args = *SMALL, "--contact", contact, "--python", interpreter(tmp_path, faults)

    first = start("parameter_sweep", *args)
    wait_until(lambda: lines("runs") == POINTS, "every run to start", timeout=200)
    first.kill()
    assert first.process.returncode == -signal.SIGKILL and not Path("percolation.csv").exists()

    second = start("parameter_sweep", *args)
    Path("go").touch()
    assert second.finish() == 0
    assert "4/4 0 failed" in second.said and "4 of 4 runs succeeded" in second.said
    assert lines("runs") == sorted([*POINTS, "1 0.6"])
    # Water gets through one cell if that is open, and through four if one of the two columns is.
    exact = {"1 0.4": 0.4, "1 0.6": 0.6, "2 0.4": 1 - (1 - 0.4**2) ** 2, "2 0.6": 1 - (1 - 0.6**2) ** 2}
    assert {point: float(row["percolates"]) for point, row in table().items()} == pytest.approx(
        exact, abs=0.09
    )
    assert Path("percolation.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_always_fails_is_given_up_and_explained(start, tmp_path):
    faults = '"1 0.6") echo no licence >&2; exit 3;; "2 0.4") echo welcome;'
    sweep = start("parameter_sweep", *SMALL, "--python", interpreter(tmp_path, faults))
    assert sweep.finish() == 1
    assert "4/4 1 failed" in sweep.said and "2 of 4 runs succeeded" in sweep.said
    assert lines("runs") == sorted([*POINTS, "1 0.6", "1 0.6"])
    rows = table()
    assert (rows["1 0.6"]["percolates"], rows["1 0.6"]["problem"]) == ("", "EXITED: no licence")
    assert "welcome" in rows["2 0.4"]["problem"]
    assert rows["2 0.6"]["percolates"] and not rows["2 0.6"]["problem"]
