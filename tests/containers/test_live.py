"""What the conformance suite cannot see of Apptainer and Podman."""

import contextlib
import os
import secrets
import shutil
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import Container
from drmaa2py.testing._lab import AT_GATE, outcome, sh
from tests.clusters import wait_until

from .runtimes import build_tree


@pytest.fixture
def session(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with drmaa2.create_job_session(contact="local?slots=4&gpus=2") as session:
        yield session
        session.terminate_all()


def output(job):
    info = job.wait_terminated(120)
    assert outcome(info) == "DONE", (info, job.read_error())
    return job.read_output()


def test_the_job_environment_beats_the_image_and_the_hosts_paths_stay_outside(session, box, monkeypatch):
    monkeypatch.setenv("PATH", f"/of/the/host:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/of/the/host")
    monkeypatch.setenv("LD_PRELOAD", "libc.so.6")
    given = {"FROM_IMAGE": "$(job)", "PATH": "/usr/bin:/given", "HOME": "/given", "a.b": "odd"}
    template = drmaa2.JobTemplate(remote_command="env", container=Container(image=box.image))
    jobs = [session.run_job(template.replace(job_environment=each)) for each in (None, given)]
    plain, changed = (dict(line.partition("=")[::2] for line in output(job).splitlines()) for job in jobs)
    assert plain["FROM_IMAGE"] == "image"
    assert "/of/the/host" not in plain["PATH"] + plain.get("LD_LIBRARY_PATH", "")
    assert "LD_PRELOAD" not in plain
    assert {name: changed.get(name) for name in given} == given


def test_it_runs_in_the_image_with_a_clean_environment_and_a_setup(session, use):
    box = use("apptainer")
    setup = [f"export {name}='{value}'" for name, value in box.variables.items()]
    template = sh("cat /only-in-the-image", clean_environment=True, setup=setup)
    assert output(session.run_job(template.replace(container=Container(image=box.image)))) == ""


def test_no_command_line_shows_the_environment_and_no_container_is_left(session, box, monkeypatch):
    name, value = f"SECRET_{secrets.token_hex(8)}", secrets.token_hex(8)
    monkeypatch.setenv(name, value)
    script = f"trap '' TERM; env; : > begun; {AT_GATE}"

    def containers():
        return set(box.call("ps", "--all", "--quiet").split()) if box.name == "podman" else set()

    earlier = containers()  # Podman still lists one whose monitor Grid Engine has killed.
    job = session.run_job(sh(script, container=Container(image=box.image)))
    wait_until(Path("begun").exists, "the container to start")
    assert f"{name}={value}\n" in job.read_output()
    lines = ""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            lines += path.read_text(errors="replace")
    assert (script in lines, name in lines, value in lines) == (True, False, False)
    assert len(containers() - earlier) == (box.name == "podman")
    job.terminate()
    job.wait_terminated(120)
    wait_until(lambda: not containers() - earlier, "the container to be removed")


def test_a_gpu_is_named_inside(session, use):
    template = sh('echo "$CUDA_VISIBLE_DEVICES"', gpus=2, container=Container(image=use("apptainer").image))
    assert output(session.run_job(template)) == "0,1\n"


def test_a_signal_is_named_under_apptainer(session, use):
    job = session.run_job(sh("kill -KILL $$", container=Container(image=use("apptainer").image)))
    assert job.wait_terminated(120).terminating_signal == "SIGKILL"


@pytest.mark.parametrize("status", [125, 255])
def test_a_status_that_runtimes_use_is_still_the_commands(session, box, status):
    info = session.run_job(sh(f"exit {status}", container=Container(image=box.image))).wait_terminated(120)
    assert (outcome(info), info.exit_status) == ("FAILED EXITED", status)


def test_an_image_that_the_runtime_rejects_is_a_start_failure(session, box):
    Path("broken.sif").write_text("no image")
    image = {"apptainer": "broken.sif", "podman": "localhost/absent"}[box.name]
    info = session.run_job(sh(container=Container(image=image))).wait_terminated(120)
    assert outcome(info) == "FAILED START_FAILURE"
    assert info.annotation.startswith(f"{box.name} cannot start the image {image}: ")


def test_an_image_needs_no_shell(session, box):
    tree = build_tree(Path("tree").absolute())
    (tree / "bin/sh").unlink()
    image = str(tree)
    if box.name == "podman":
        image = "localhost/no-shell"
        box.call("import", shutil.make_archive("tree", "tar", tree), image)
    template = drmaa2.JobTemplate(remote_command="/bin/cat", args=["/only-in-the-image"])
    assert output(session.run_job(template.replace(container=Container(image=image)))) == ""


def test_a_sif_file_runs(session, use, monkeypatch):
    box = use("apptainer")
    box.call("build", Path("image.sif").absolute(), box.image)
    monkeypatch.setenv("APPTAINER_UNSQUASH", "1")  # Mounting it would need /dev/fuse.
    job = session.run_job(sh("cat /only-in-the-image", container=Container(image="image.sif")))
    assert (output(job), job.read_error()) == ("", "")
