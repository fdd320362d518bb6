"""The conformance suite, run by a caller that has a caching view of its folders."""

import pytest

from ..clusters.views import CACHING
from ..faults.in_view import in_view
from .support import run_command, table

SHORT_FORM = "streams__by_default or streams__of_jobs or dependencies__of_arrays or staging__copies"


def run_suite(view, folder, contact, selection):
    done = in_view(view, folder, run_command, contact, f"--scratch={folder}", "-k", selection)
    assert (done.returncode, "works" in table(done).values()) == (0, True), done.stdout


def test_a_short_form_passes(cluster, tmp_path):
    run_suite("cto", tmp_path, cluster("slurm-strict").contact, SHORT_FORM)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("view", CACHING)
@pytest.mark.parametrize("name", ["slurm-strict", "sge"])
def test_the_whole_suite_passes(cluster, tmp_path, name, view):
    run_suite(view, tmp_path, cluster(name).contact, "not reservations__ and not retries__")
