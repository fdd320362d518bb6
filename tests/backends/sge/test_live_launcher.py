"""`qrsh -inherit`, live. The cell has one machine, so here a job is told two spellings of its name."""

import pytest

from drmaa2py.testing._topics import parallel
from tests.allocations.support import with_own_machine_twice


class TestQrsh(parallel.Parallel):
    patience = 120
    test_parallel__mpi_ranks_work_together_and_fail_together = None
    test_parallel__by_default_the_command_runs_once_and_learns_its_machines = None

    @pytest.fixture
    def contact(self, cluster, monkeypatch, tmp_path):
        contact = cluster("sge").contact
        with_own_machine_twice(monkeypatch, tmp_path)
        monkeypatch.setattr(parallel, "_nodes", lambda *_: 2)
        return contact
