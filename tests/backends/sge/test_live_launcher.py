"""`qrsh -inherit`, live. The cell has one machine, so here a job is told two spellings of its name."""

import os

import attrs
import pytest

from drmaa2py.testing._topics import parallel
from drmaa2py_backends.sge import backend
from tests.clusters.launchers import confine


class TestQrsh(parallel.Parallel):
    patience = 120
    test_parallel__mpi_ranks_work_together_and_fail_together = None
    test_parallel__by_default_the_command_runs_once_and_learns_its_machines = None

    @pytest.fixture
    def contact(self, cluster, monkeypatch, tmp_path):
        contact = cluster("sge").contact
        confine("qrsh", tmp_path)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        twice = f"{backend.LAUNCHER.machines} LOCALHOST"
        monkeypatch.setattr(backend.SgeBackend, "launcher", attrs.evolve(backend.LAUNCHER, machines=twice))
        monkeypatch.setattr(backend.cluster.Cell, "environment_for", lambda *_: "mpi")
        monkeypatch.setattr(parallel, "_nodes", lambda *_: 2)
        return contact
