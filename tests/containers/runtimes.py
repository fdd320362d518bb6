"""Private setups of the runtimes, with an image made of this machine's files and no network."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.clusters import wait_until

PATH = f"{os.environ['PATH']}:/opt/drmaa2py-apptainer/bin"
PROGRAMS = ("/bin/sh", "/bin/cat", "/bin/sleep", "/usr/bin/env")
IMAGES_OWN = ("FROM_IMAGE", "PYTHONPATH", "DRMAA2PY_SLOTS")
CONTAINERS_CONF = """\
[containers]
netns = "none"
default_sysctls = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
pull_policy = "never"
"""
# Podman's service gives Docker's client a bridge, whatever containers.conf says.
WITHOUT_NETWORK = """\
#!/bin/sh
[ "$1" != run ] || {{ shift && set -- run --network=none "$@"; }}
exec {client} "$@"
"""


class Runtime(NamedTuple):
    name: str
    image: str
    variables: dict

    def call(self, *words):
        environment = {**os.environ, **self.variables}
        done = subprocess.run([self.name, *words], env=environment, cwd="/", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        give_up = pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip
        give_up(f"needs {', '.join(missing)}: see .ci/run")


def build_tree(root):
    libraries = subprocess.run(["ldd", *PROGRAMS], capture_output=True, text=True, check=True).stdout
    for path in {*PROGRAMS, *re.findall(r"(/\S+) \(0x", libraries)}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    for folder in ("dev", "etc", "home", "proc", "sys", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    for file in ("etc/passwd", "etc/group", "only-in-the-image"):
        (root / file).touch()
    return root


@contextlib.contextmanager
def apptainer(folder):
    require("apptainer")
    variables = {
        "PATH": PATH,
        "APPTAINER_NET": "1",
        "APPTAINER_NETWORK": "none",
        "APPTAINER_CONFIGDIR": str(folder / "config"),
        "APPTAINER_CACHEDIR": str(folder / "cache"),
    }
    runtime = Runtime("apptainer", str(folder / "image"), variables)
    runtime.call("build", "--sandbox", runtime.image, build_tree(folder / "tree"))
    settings = "".join(f"export {name}=image\n" for name in IMAGES_OWN)
    Path(runtime.image, ".singularity.d/env/90-environment.sh").write_text(settings)
    yield runtime


def _clients(folder):
    """The processes that may yet use this setup of Podman, and so bring it back after its removal."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_client = re.search(
                rb"drmaa2py-guard|(podman|docker)\0rm\0", (process / "cmdline").read_bytes()
            )
            if is_client and bytes(folder) in (process / "environ").read_bytes():
                yield process


@contextlib.contextmanager
def podman(folder):
    require("podman", "runc", "newuidmap", "catatonit")
    (folder / "run").mkdir(mode=0o700)
    (folder / "containers.conf").write_text(CONTAINERS_CONF)
    (folder / "storage.conf").write_text('[storage]\ndriver = "vfs"\n')
    variables = {
        "PATH": PATH,
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "XDG_RUNTIME_DIR": str(folder / "run"),
        "XDG_DATA_HOME": str(folder / "data"),
        "XDG_CONFIG_HOME": str(folder / "config"),
    }
    runtime = Runtime("podman", "localhost/drmaa2py-test", variables)
    with tarfile.open(folder / "tree.tar", "w") as archive:
        archive.add(build_tree(folder / "tree"), ".")
    try:
        changes = [
            *(f"--change=ENV={name}=image" for name in IMAGES_OWN),
            '--change=ENTRYPOINT=["/never/run"]',
        ]
        runtime.call("import", *changes, folder / "tree.tar", runtime.image)
        yield runtime
        wait_until(lambda: not any(_clients(folder)), "the jobs' guards to end")
        with contextlib.suppress(AssertionError):  # It complains of a container whose monitor was killed.
            runtime.call("rm", "--all", "--force", "--time=0")
        runtime.call("unshare", "rm", "-rf", folder / "data")  # Its files belong to subordinate ids.
    finally:  # Podman leaves a process that holds its user namespace.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(int((folder / "run/libpod/tmp/pause.pid").read_text()), signal.SIGKILL)


@contextlib.contextmanager
def docker(folder):
    """Docker's own client, with Podman's service in place of the daemon, which would need root."""
    if not (client := shutil.which("docker")):
        pytest.skip("needs Docker's client")
    with podman(folder) as engine:
        # As under a real daemon, `--user` then means the host's user of that number.
        (folder / "containers.conf").write_text(
            CONTAINERS_CONF.replace("[engine]", 'userns = "keep-id"\n[engine]')
        )
        (folder / "bin").mkdir()
        (folder / "bin/docker").write_text(WITHOUT_NETWORK.format(client=client))
        (folder / "bin/docker").chmod(0o755)
        socket = folder / "run/docker.sock"
        argv = ["podman", "system", "service", "--time=0", f"unix://{socket}"]
        service = subprocess.Popen(argv, env={**os.environ, **engine.variables}, cwd="/")
        try:
            wait_until(socket.exists, "Podman's service")
            variables = {"DOCKER_HOST": f"unix://{socket}", "DOCKER_CONFIG": str(folder / "config")}
            variables["PATH"] = f"{folder}/bin:{PATH}"
            yield Runtime("docker", engine.image, engine.variables | variables)
            wait_until(lambda: not any(_clients(folder)), "the jobs' guards to end")
        finally:
            service.terminate()
            service.wait()
