"""The `drmaa` package's own tests, from its source archive."""

import os
import shutil
import subprocess
import sys

import pytest

from ..engines.suites import source_of
from .support import THROUGH_V1, require_module

pytestmark = pytest.mark.slow

# They were written for nose, which today's Python cannot run.
IN_PLACE_OF_NOSE = """
import sys, types, unittest
import pytest
import drmaa

assert drmaa.Session.drmaaImplementation == "drmaa2py"
sys.modules["nose"] = sys.modules["nose.tools"] = types.ModuleType("nose.tools")
sys.modules["nose"].eq_ = unittest.TestCase().assertEqual

@pytest.fixture(scope="module", autouse=True)
def around_the_module(request):
    getattr(request.module, "setup", lambda: None)()
    yield
    getattr(request.module, "teardown", lambda: None)()
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    require_module("drmaa")
    return source_of("drmaa", tmp_path_factory.mktemp("source")) / "test"


@pytest.mark.parametrize("name", ["local", "slurm"])
def test_it_passes_whole(name, suite, use, tmp_path):
    use(name)
    shutil.copytree(suite, tmp_path / "test")
    (tmp_path / "conftest.py").write_text(IN_PLACE_OF_NOSE)
    (tmp_path / "pytest.ini").write_text("[pytest]\npython_files = test*.py\n")
    variables = {
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],  # its jobs run `python`
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [*THROUGH_V1, "-m", "pytest", "-q", "test"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-1].startswith("19 passed in "), done.stdout
