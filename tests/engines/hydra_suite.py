"""Hydra's own tests of a launcher, applied to ours. test_hydra.py runs this file in a pytest of its own."""

import pytest
from hydra.test_utils import launcher_common_tests as theirs


@pytest.mark.parametrize(("launcher_name", "overrides"), [("drmaa2py", [])])
class TestLauncher(theirs.LauncherTestSuite):
    pass


@pytest.mark.parametrize(("launcher_name", "overrides"), [("drmaa2py", ["hydra.sweeper.max_batch_size=2"])])
class TestBatches(theirs.BatchedSweeperTestSuite):
    pass


@pytest.mark.parametrize(("task_launcher_cfg", "extra_flags"), [({}, ["-m", "hydra/launcher=drmaa2py"])])
class TestPrograms(theirs.IntegrationTestSuite):
    pass
