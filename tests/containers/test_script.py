"""The choice of a runtime, and command lines that cannot be run here. Stand-ins note how they are called.

Docker's options are checked against the help text of its 28.2 client, and the source of 29.8.
"""

import os
import shutil
import subprocess

import pytest

import drmaa2py as drmaa2
from drmaa2py import Container, JobTemplate, TerminationReason
from tests.clusters import wait_until
from tests.core.test_job_script import Script

STAND_IN = """#!/bin/sh
printf '%s\\n' "${{0##*/}}" "$@" > {folder}/"$1.new" && /bin/mv {folder}/"$1.new" {folder}/"$1.called"
[ "$1" != run ] || /bin/cat /dev/fd/4 > {folder}/names
case "$*" in
    run*--name=*) [ ! -e {folder}/killed ] || exit 137 ;;
    events*) /bin/cat {folder}/killed ;;
esac
"""


@pytest.fixture(params=["bash", "dash"])
def run(request, tmp_path):
    """Runs the job script with nothing but the named stand-ins on its PATH."""

    def run(installed, box, **fields):
        (tmp_path / "bin").mkdir()
        programs = dict.fromkeys(installed.split(), STAND_IN.format(folder=tmp_path))
        for name, text in {**programs, "nvidia-smi": "#!/bin/sh\necho GPU-a; echo GPU-b"}.items():
            (tmp_path / "bin" / name).write_text(text)
            (tmp_path / "bin" / name).chmod(0o755)
        template = JobTemplate(remote_command="tool", args=["a b"], container=box, **fields)
        variables = {"PATH": str(tmp_path / "bin"), "TOKEN": "secret"}
        script = Script(tmp_path, shutil.which(request.param), template, variables)
        script.run()
        return script.record

    return run


def called(folder, verb):
    return (folder / f"{verb}.called").read_text().splitlines()


@pytest.mark.parametrize(
    ("installed", "image", "runtime", "expected"),
    [
        ("docker podman apptainer", "tools:1", None, "podman tools:1"),
        ("docker singularity", "tools:1", None, "docker tools:1"),
        ("singularity", "tools:1", None, "singularity docker://tools:1"),
        ("podman apptainer", "docker://tools", None, "apptainer docker://tools"),
        ("podman apptainer", "docker://tools", "podman", "podman tools"),
        ("podman apptainer", "docker-archive:x.tar", None, "apptainer docker-archive:x.tar"),
        ("docker podman", "oci-archive:x.tar", None, "podman oci-archive:x.tar"),
        ("podman singularity", "/bin/sh", None, "singularity /bin/sh"),
    ],
)
def test_the_runtime_fits_the_image(run, tmp_path, installed, image, runtime, expected):
    assert run(installed, Container(image=image, runtime=runtime)).status == 0
    argv = called(tmp_path, "run" if expected.startswith(("podman", "docker")) else "--silent")
    kind, spelling = expected.split()
    assert (argv[0], spelling in argv, argv[-2:]) == (kind, True, ["tool", "a b"])


@pytest.mark.parametrize(
    ("installed", "box", "words"),
    [
        ("", Container(image="tools"), "looked for: podman docker apptainer singularity"),
        ("podman", Container(image="/bin/sh"), "looked for: apptainer singularity"),
        ("podman", Container(image="tools", runtime="docker"), "looked for: docker"),
        ("podman", Container(image="/bin/sh", runtime="podman"), "podman cannot run the image /bin/sh"),
    ],
)
def test_no_fitting_runtime_is_a_start_failure(run, installed, box, words):
    record = run(installed, box)
    assert record.failure is TerminationReason.START_FAILURE
    assert words in record.annotation


@pytest.mark.parametrize(
    ("events", "failure"), [("container oom 5f2c\n", TerminationReason.MEMORY_LIMIT), ("", None)]
)
def test_docker_is_asked_whether_it_killed_for_memory(run, tmp_path, events, failure):
    (tmp_path / "killed").write_text(events)
    record = run("docker", Container(image="tools"), min_phys_memory="1G")
    assert (record.status, record.failure) == (137, failure)
    [name] = [word.removeprefix("--name=") for word in called(tmp_path, "run") if word.startswith("--name=")]
    assert called(tmp_path, "events")[-2:] == [f"--filter=container={name}", "--filter=event=oom"]


def test_dockers_command_line(run, tmp_path):
    box = Container(image="tools", binds={"bin": "/a,b:ro"}, options=["--shm-size", "1g"])
    run("docker", box, gpus=2, min_phys_memory="1G", min_slots=2)
    _, _, *rest, name, image, _, _, first, _, _, _ = called(tmp_path, "run")
    groups = subprocess.check_output(["id", "-G"], text=True).split()
    assert rest == [
        *("--mount", f'type=bind,"source={tmp_path}/bin","destination=/a,b",readonly'),
        *("--mount", f'type=bind,"source={tmp_path}","destination={tmp_path}"'),
        *("--rm", "--interactive", "--init", "--log-driver=none", "--entrypoint="),
        *("--workdir", str(tmp_path), "--env-file=/dev/fd/4", f"--user={os.getuid()}:{os.getgid()}"),
        *(f"--group-add={group}" for group in groups),
        *(f"--cpus={min(2, os.cpu_count())}", "--memory=1048576k", '--gpus="device=GPU-a,GPU-b"'),
        *("--shm-size", "1g"),
    ]
    assert first.startswith("umask 0")
    assert image == "tools"
    names = (tmp_path / "names").read_text().split()
    assert ("TOKEN" in names, "DRMAA2PY_JOB_ID" in names, "PATH" in names) == (True, True, False)
    wait_until((tmp_path / "rm.called").exists, "the guard to remove the container")
    assert called(tmp_path, "rm") == ["docker", "rm", "--force", name.removeprefix("--name=")]


@pytest.mark.parametrize(
    ("runtime", "verb", "options"),
    [
        ("podman", "run", ["--device=nvidia.com/gpu=GPU-a", "--device=nvidia.com/gpu=GPU-b"]),
        ("apptainer", "--silent", ["--nv"]),
    ],
)
def test_the_jobs_gpus_are_asked_of_the_runtime(run, tmp_path, runtime, verb, options):
    run(runtime, Container(image="tools"), gpus=1)
    assert [word for word in called(tmp_path, verb) if word.startswith(("--nv", "--device"))] == options


@pytest.mark.parametrize(
    ("runtime", "options", "expected"),
    [
        ("podman", None, ["keep-groups"]),
        ("podman", ["--group-add=5"], ["5"]),  # Podman refuses the two together.
        ("docker", None, ["1000", "77"]),
    ],
)
@pytest.mark.parametrize("run", ["bash"], indirect=True)
def test_secondary_groups_are_asked_of_the_runtime(run, tmp_path, runtime, options, expected):
    member = (
        'command() { case $* in "-p id -G") echo 1000 77 ;; exec) false ;; *) builtin command "$@" ;; esac; }'
    )
    run(runtime, Container(image="tools", options=options), setup=member)
    words = [word.partition("=") for word in called(tmp_path, "run")]
    assert [value for option, _, value in words if option == "--group-add"] == expected


def test_a_working_directory_that_no_mount_can_express_is_a_start_failure(run, tmp_path):
    (tmp_path / 'a"b').mkdir()
    assert "cannot express" in run("podman", Container(image="tools"), working_directory='a"b').annotation


@pytest.mark.parametrize(
    ("box", "fields", "words"),
    [
        ({"runtime": "podmann"}, {}, "did you mean 'podman'"),
        ({"image": "--privileged"}, {}, "read as an option"),
        ({"binds": {"/a\udcff": "/b"}}, {}, "binds cannot express"),
        ({"binds": {"/a": "/b:ro,Z"}}, {}, "only :ro or :rw"),
        ({"binds": {"/a": "/b", "/c": "/b/:ro"}}, {}, "two binds have the target"),
        ({"options": ["shm-size"]}, {}, "read as the image"),
        ({"options": ["--detach"]}, {}, "could not follow its container"),
        ({}, {"args": [b"\xff"]}, "args: only UTF-8"),
        ({}, {"job_environment": {"A": b"\xff"}}, "job_environment: only UTF-8"),
        ({}, {"resource_limits": {drmaa2.OPEN_FILES: 9}}, "resource_limits"),
    ],
)
def test_what_a_runtime_would_mangle_is_refused(box, fields, words):
    template = JobTemplate(remote_command="true", container={"image": "/absent.sif", **box}, **fields)
    with (
        drmaa2.create_job_session(contact="local") as session,
        pytest.raises(drmaa2.Drmaa2Exception, match=words),
    ):
        session.run_job(template)
