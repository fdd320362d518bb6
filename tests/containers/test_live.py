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
    for name in ("FROM_IMAGE", "PYTHONPATH", "ONLY_OF_THE_HOST"):
        monkeypatch.setenv(name, "host")
    given = {"FROM_IMAGE": "$(job)", "PATH": "/usr/bin:/given", "HOME": "/given", "a.b": "odd"}
    given |= {
        "XDG_DATA_HOME": os.path.abspath("given"),
        "TMPDIR": "/given",
    }  # Podman's images are in the first.
    template = drmaa2.JobTemplate(remote_command="env", container=Container(image=box.image))
    jobs = [session.run_job(template.replace(job_environment=each)) for each in (None, given)]
    plain, changed = (dict(line.partition("=")[::2] for line in output(job).splitlines()) for job in jobs)
    expected = {
        "FROM_IMAGE": "image",
        "PYTHONPATH": "image",
        "ONLY_OF_THE_HOST": "host",
        "DRMAA2PY_SLOTS": "1",
    }
    assert {name: plain.get(name) for name in expected} == expected
    assert "/of/the/host" not in plain["PATH"] + plain.get("LD_LIBRARY_PATH", "")
    assert "LD_PRELOAD" not in plain
    assert {name: changed.get(name) for name in given} == given


def test_a_secret_beats_the_image(session, box):
    template = sh('echo "$FROM_IMAGE"', secret_environment={"FROM_IMAGE": "secret"})
    assert output(session.run_job(template.replace(container=Container(image=box.image)))) == "secret\n"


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


def test_a_job_knows_itself_where_apptainer_cleans_the_environment(session, use, monkeypatch):
    monkeypatch.setenv("APPTAINER_CLEANENV", "1")
    monkeypatch.setenv("INHERITED", "kept")
    script = 'echo "$DRMAA2PY_INDEX $DRMAA2PY_JOB_ID $DRMAA2PY_SLOTS $DRMAA2PY_ATTEMPT"'
    script += ' "$CUDA_VISIBLE_DEVICES ${INHERITED-cleaned}"'
    template = sh(script, gpus=2, container=Container(image=use("apptainer").image))
    jobs = session.run_bulk_jobs(template, 3, 4, 1).jobs
    assert [output(job) for job in jobs] == [
        f"{index} {job.job_id} 1 1 0,1 cleaned\n" for index, job in zip((3, 4), jobs, strict=True)
    ]


def test_the_folder_of_the_gpu_driver_stays_on_a_given_library_path(session, use):
    template = sh('echo "$LD_LIBRARY_PATH"', job_environment={"LD_LIBRARY_PATH": "/my/lib"})
    job = session.run_job(template.replace(container=Container(image=use("apptainer").image)))
    assert output(job) == "/my/lib:/.singularity.d/libs\n"


def test_a_read_only_bind_the_umask_and_options_hold_inside(session, box):
    Path("data").mkdir()
    Path("data/file").write_text("text\n")
    script = 'cat /data/file; (: > /data/new) || echo refused; umask; echo "$GIVEN"'
    container = Container(image=box.image, binds={"data": "/data:ro"}, options=["--env", "GIVEN=a b"])
    before = os.umask(0o077)
    try:
        job = session.run_job(sh(script, container=container))
    finally:
        os.umask(before)
    assert (output(job), os.listdir("data")) == ("text\nrefused\n0077\na b\n", ["file"])


def test_binds_onto_above_and_within_the_working_directory_all_hold(session, box):
    for folder in ("work", "other", "inner", "above/work"):
        Path(folder, "sub").mkdir(parents=True)
        Path(folder, "name").write_text(f"{folder} ")
    work, other, inner, above = map(os.path.abspath, ("work", "other", "inner", "above"))
    cases = [
        ({inner: f"{drmaa2.WORKING_DIR}/sub", other: work}, "other inner "),
        ({f"{work}/": f"{work}/", inner: f"{work}/sub"}, "work inner "),
        ({inner: f"{work}/sub", above: os.getcwd()}, "work inner "),
    ]
    template = sh("cat name sub/name", working_directory=work)
    jobs = [session.run_job(template.replace(container={"image": box.image, "binds": b})) for b, _ in cases]
    assert [output(job) for job in jobs] == [expected for _, expected in cases]


def test_a_command_that_only_the_shell_has_is_a_start_failure(session, box):
    template = drmaa2.JobTemplate(remote_command="echo", container=Container(image=box.image))
    info = session.run_job(template).wait_terminated(120)
    assert outcome(info) == "FAILED START_FAILURE"
    assert "the command echo is not in the image" in info.annotation


def test_podman_names_a_bind_that_is_closed_inside_and_shares_more_memory_on_request(session, use):
    Path("project").mkdir(0o700)
    container = Container(image=use("podman").image, options=["--shm-size=200m"])
    stranger = container.replace(binds={os.path.abspath("project"): "/project"}, options=["--user=1:1"])
    closed = session.run_job(sh(container=stranger, working_directory="/usr/share"))
    assert "size=204800k" in output(session.run_job(sh("cat /proc/mounts", container=container)))
    info = closed.wait_terminated(120)
    assert (outcome(info), "/project: permission denied" in info.annotation) == ("FAILED START_FAILURE", True)


def test_an_archive_runs(session, box, use, monkeypatch):
    monkeypatch.setenv("APPTAINER_UNSQUASH", "1")
    podman = use("podman")
    podman.call("save", "--output", Path("x.tar").absolute(), podman.image)
    container = Container(image="docker-archive:x.tar", runtime=box.name)
    job = session.run_job(sh('echo "$DRMAA2PY_SLOTS"; cat /only-in-the-image', container=container))
    assert output(job) == "1\n"
