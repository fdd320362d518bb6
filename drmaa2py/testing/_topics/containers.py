"""A command runs in a container as it would outside. The image needs sh, cat, env and sleep."""

import os
from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Container, JobTemplate
from drmaa2py.testing._lab import HEARTBEAT, Lab, Topic, outcome, sh

ODD = 'it\'s $(echo "not") `run`, \\ $HOME\n é'
DEAF = "trap '' TERM INT HUP"


class Containers(Topic):
    image: str | os.PathLike[str] | None = None
    runtime: str | None = None

    def _container(self, lab: Lab, **fields: Any) -> Container:
        lab.needs("container")
        if not self.image:
            pytest.skip("no container image is given")
        return Container.from_dict({"image": self.image, "runtime": self.runtime, **fields})

    def test_containers__pass_on_directory_text_streams_and_status(self, lab: Lab) -> None:
        lab.setenv("INHERITED", ODD)
        (lab.folder / "in").write_text("input\n")
        job = lab.run(
            'printf "%s|" "$(pwd -P)" "$1" "$GIVEN" "$INHERITED" "$DRMAA2PY_JOB_ID"\n'
            "cat; echo err >&2; : > made; exit 3",
            ODD,
            job_environment={"GIVEN": ODD},
            input_path="in",
            container=self._container(lab),
        )
        (info,) = lab.finish(job)
        assert (outcome(info), info.exit_status) == ("FAILED EXITED", 3), info
        assert job.read_output() == f"{lab.folder}|{ODD}|{ODD}|{ODD}|{job.job_id}|input\n"
        assert job.read_error() == "err\n"
        assert lab.has("made")
        assert lab.shell("ls -ln made").split()[2] == lab.shell("id -u").strip()

    def test_containers__run_arrays_with_binds(self, lab: Lab) -> None:
        for index in (1, 2):
            (lab.folder / f"a, b:c={index}").mkdir()
        box = self._container(lab, binds={f"a, b:c={drmaa2.PARAMETRIC_INDEX}": "/bound, here"})
        array = lab.run_array('echo "$1 $DRMAA2PY_INDEX" > "/bound, here/index"', 2, container=box)
        lab.outputs(*array.jobs)
        written = [(lab.folder / f"a, b:c={index}/index").read_text() for index in (1, 2)]
        assert written == ["1 1\n", "2 2\n"]

    def test_containers__run_steps(self, lab: Lab) -> None:
        lab.needs("allocate")
        box = self._container(lab, binds={lab.folder: "/bound"})
        with lab.session.allocate(JobTemplate(time_limit="10m"), lab.patience) as allocation:
            step = allocation.run(sh("echo inside > /bound/file; cat file", container=box))
            assert outcome(step.wait_terminated(lab.patience)) == "DONE"
            assert step.read_output() == "inside\n"

    def test_containers__end_with_terminate_even_if_deaf_to_it(self, lab: Lab) -> None:
        job = lab.running(HEARTBEAT, prelude=f"{DEAF}; : > heartbeat", container=self._container(lab))
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
        lab.until(lab.heartbeat_has_stopped, "the container to end")

    def test_containers__end_at_the_time_limit(self, lab: Lab) -> None:
        (lab.folder / "heartbeat").touch()
        job = lab.run(HEARTBEAT, time_limit=5, container=self._container(lab))
        assert lab.outcomes(job) == ["FAILED TIME_LIMIT"]
        lab.until(lab.heartbeat_has_stopped, "the container to end")

    def test_containers__what_is_missing_is_a_start_failure_that_names_it(self, lab: Lab) -> None:
        box, absent = self._container(lab), str(lab.folder / "absent")
        templates = {
            f"{absent}.sif": sh(container=box.replace(image=f"{absent}.sif")),
            f"{absent}/podman": sh(container=box.replace(runtime=f"{absent}/podman")),
            f"{absent}/data": sh(container=box.replace(binds={f"{absent}/data": "/data"})),
            "no-such-command": JobTemplate(remote_command="no-such-command", container=box),
        }
        jobs = [lab.session.run_job(template) for template in templates.values()]
        for name, info in zip(templates, lab.finish(*jobs), strict=True):
            assert outcome(info) == "FAILED START_FAILURE", info
            assert name in (info.annotation or "")

    def test_containers__a_bind_that_cannot_be_expressed_is_refused(self, lab: Lab) -> None:
        lab.needs("container")
        for binds in ({"/a\nb": "/b"}, {"/a": '/"b'}, {"/a": "relative"}, {"/a": "/b:Z"}):
            with pytest.raises(drmaa2.InvalidArgumentException, match="binds"):
                lab.run(container=Container(image=lab.folder / "some.sif", binds=binds))
        assert lab.session.get_jobs() == []
