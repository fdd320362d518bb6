import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "word_count.py"


@pytest.mark.parametrize("scheduler", ["local", "slurm-strict", "sge"])
def test_the_example_finds_the_scheduler_and_counts(scheduler, cluster, tmp_path, monkeypatch):
    if scheduler == "local":
        monkeypatch.setenv("DRMAA2PY_CONTACT", "local")  # the machine may have a scheduler of its own
    else:
        scheduler = cluster(scheduler).contact
    texts = {"a b.txt": "Plum plum fig pear", "c.txt": "pear, PLUM!\nlime", "d.txt": ""}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    printed = subprocess.check_output([sys.executable, EXAMPLE, *texts], cwd=tmp_path, text=True, timeout=200)
    assert printed == f"Counting words in 3 files on {scheduler}\n3 plum\n2 pear\n1 lime\n"
    assert os.listdir(Path(os.environ["DRMAA2PY_STATE_DIR"], "jobs")) == []
