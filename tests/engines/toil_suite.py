"""Toil's own tests of a batch system, applied to ours. test_toil.py runs this file in a pytest of its own."""

import contextlib
import os
import sys

# As they are imported, Toil's tests look for clouds and servers with whichever of these they find.
sys.modules.update(dict.fromkeys(["boto3", "botocore", "kubernetes", "htcondor"]))
assert os.environ["TOIL_SKIP_ONLINE"] == os.environ["TOIL_SKIP_DOCKER"] == "true"

import toil.common  # noqa: E402
from toil.test.batchSystems import batchSystemTest as theirs  # noqa: E402
from toil.test.conftest import rootpath  # noqa: E402, F401

from toil_batch_system_drmaa2py.batch_system import Drmaa2BatchSystem  # noqa: E402

# No option keeps the leader from taking log messages on every interface.
toil.common.RealtimeLogger = lambda *_, **__: contextlib.nullcontext()


class TestBatchSystem(theirs.hidden.AbstractGridEngineBatchSystemTest):
    def supportsWallTime(self):
        return True

    def createBatchSystem(self):
        return Drmaa2BatchSystem(self.config, maxCores=theirs.numCores, maxMemory=1000e9, maxDisk=1e9)


class TestWorkflows(theirs.AbstractBatchSystemJobTest):
    # Its test of concurrency expects a scheduler with exactly so many CPUs, which test_toil.py provides.
    cpuCount, allocatedCores, sleepTime = 2, (1, 2), 15

    def getBatchSystemName(self):
        return "drmaa2py"
