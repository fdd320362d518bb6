"""Finding Slurm, and what the backend declares."""

import pytest

from drmaa2py_backends.slurm import SlurmBackend
from tests.backends.transcripts import Record, ReplayHost

from .support import TableHost, backend_on, config


class Machine(ReplayHost):
    def __init__(self, folder="/usr/bin", files=(), ping="", environment=None):
        super().__init__(Record(["scontrol"], 1, ping), environment=environment)
        self.folder, self.files = folder, dict(files)

    def which(self, command):
        return self.folder and f"{self.folder}/{command}"

    def read(self, paths):
        return [self.files.get(path) for path in paths]


DOWN = "Slurmctld(primary) at head is DOWN\n"
DOMAIN = {"/etc/resolv.conf": b"search example.org\n"}


@pytest.mark.parametrize(
    ("machine", "is_configured", "commands"),
    [
        (Machine(), False, 0),
        (Machine(folder=None, environment={"SLURM_CONF": "x"}), False, 0),
        (Machine(environment={"SLURM_CONF": "x"}), True, 0),
        (Machine(environment={"SLURM_CONF_SERVER": "head"}), True, 0),
        (Machine(files={"/etc/slurm/slurm.conf": b""}), True, 0),
        (Machine(files={"/run/slurm/conf/slurm.conf": b""}), True, 0),
        (Machine(files=DOMAIN, ping=DOWN), True, 1),
        (Machine(files=DOMAIN), False, 1),
        (Machine(folder="/apps/slurm/bin", ping=DOWN), True, 1),
    ],
)
def test_detection(machine, is_configured, commands):
    assert (SlurmBackend.detect(machine), len(machine.calls)) == (is_configured, commands)


@pytest.mark.parametrize(
    ("settings", "size", "top"),
    [
        ({}, 1000, 1000),
        ({"MaxArraySize": 0}, 1, 0),
        ({"SchedulerParameters": "bf_continue,max_array_tasks=50"}, 50, 1000),
        ({"MaxArraySize": 4_000_001, "MaxJobCount": 10_000}, 9999, 4_000_000),
    ],
)
def test_the_caps_on_arrays(settings, size, top):
    traits = backend_on(TableHost(config(**settings))).describe()
    assert (traits.max_array_size, traits.max_array_index) == (size, top)


@pytest.mark.parametrize(("plugin", "tracking"), [("cgroup", "job"), ("linuxproc", "job"), ("pgid", "group")])
def test_a_command_stays_in_the_scripts_group_where_slurm_knows_no_more(plugin, tracking):
    traits = backend_on(TableHost(config(ProctrackType=f"proctrack/{plugin}"))).describe()
    assert traits.shell.tracking == tracking
