"""The suite's container topic, with each runtime left to be found."""

import pytest

from tests.conformance.support import only, run_command, table

ON_GRID_ENGINE = ("containers__pass_on", "containers__end_with_terminate")


class TestContainers(only(lambda name: name.startswith("containers__") and "refused" not in name)):
    @pytest.fixture(params=["local", "slurm", pytest.param("htcondor", marks=pytest.mark.slow)])
    def contact(self, request, cluster, box):
        self.image = box.image
        return "local?slots=8" if request.param == "local" else cluster(request.param).contact


class TestGridEngine(only(lambda name: name.startswith(ON_GRID_ENGINE))):
    """It ends a job with SIGKILL alone, so the job script gets no chance to clean up."""

    @pytest.fixture
    def contact(self, cluster, box):
        self.image = box.image
        return cluster("sge").contact


class TestDockerOnGridEngine(only(lambda name: name.startswith("containers__end_with_terminate"))):
    """The service that stands in for the daemon loses exit statuses, so the other tests cannot be run."""

    runtime = "docker"

    @pytest.fixture
    def contact(self, cluster, use):
        self.image = use("docker").image
        return cluster("sge").contact


def test_the_command_takes_an_image_and_a_runtime(use):
    options = [f"--image={use('apptainer').image}", "--runtime=singularity"]
    done = run_command("local", *options, "-k", "containers__pass_on")
    assert list(table(done).values()) == ["works"], done.stdout
