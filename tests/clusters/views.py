"""A caller's own view of a folder. A cluster's daemons stay outside, so jobs write to the real one, at the same path.

Root runs a command in one, as the test user: python -m tests.clusters.views KIND FOLDER COMMAND...
The command has process ids of its own, so to the library two such commands are two login nodes.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

from .base import SYSTEM_PATH, ClusterError, MissingPackages, NotSetUp, wait_until
from .user import ensure_test_user

#: `cto` is a model of NFS's default caches, which opening refreshes. `nocto` is bindfs, where opening does not.
CACHING = ("cto", "nocto")
#: An empty disk with room for this many bytes and files, which only local jobs see too.
SMALL, SMALL_OPTIONS = "small", "size=2m,nr_inodes=400"
BINDFS_OPTIONS = "nonempty,attr_timeout=60,entry_timeout=60,negative_timeout=60"
DIES_WITH_PARENT = ("setpriv", "--pdeathsig=KILL")
CLONE_NEWNS = 0x20000
REPOSITORY = Path(__file__).parents[2]


def check():
    if os.getuid() != 0 or not os.path.exists("/dev/fuse"):
        raise NotSetUp("a view of a folder needs root and /dev/fuse")
    if not shutil.which("bindfs", path=SYSTEM_PATH):
        raise MissingPackages("a view of a folder needs: apt-get install bindfs")


def enter(kind, folder, user):
    """For this process and its later children. The view lasts until the pipe that is returned is closed."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS):
        raise ClusterError(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    tools, real = {"env": {"PATH": SYSTEM_PATH}, "cwd": REPOSITORY}, os.stat(folder).st_dev
    subprocess.run(["mount", "--make-rprivate", "/"], check=True, **tools)
    model = [sys.executable, "-B", "-m", f"{__package__}.nfs_client"]
    argv = {
        "cto": [*model, folder, str(user.pw_uid), str(user.pw_gid)],
        "nocto": ["bindfs", "-f", "-o", BINDFS_OPTIONS, folder, folder],
        SMALL: ["mount", "-t", "tmpfs", "-o", f"{SMALL_OPTIONS},uid={user.pw_uid}", "tmpfs", folder],
    }[kind]
    script = '"$@" >&2 & read -r _; [ "$1" = mount ] || kill -KILL "$!"'
    server = subprocess.Popen(
        ["sh", "-c", script, "sh", *argv], stdin=subprocess.PIPE, start_new_session=True, **tools
    )
    wait_until(lambda: os.stat(folder).st_dev != real, f"the {kind} view")
    return server.stdin


def run(kind, folder, argv, environment, input=b""):
    """For the cluster service, which is still root."""
    check()
    command = [*DIES_WITH_PARENT, sys.executable, "-B", "-m", __name__, kind, folder, *argv]
    return subprocess.run(command, input=input, capture_output=True, env=environment, cwd=REPOSITORY)


def main(kind, folder, *argv):
    check()
    user = ensure_test_user()
    with enter(kind, folder, user):
        return subprocess.call(
            [
                *(*DIES_WITH_PARENT, "unshare", "--pid", "--mount-proc", "--kill-child"),
                *("setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"),
                "--pdeathsig=keep",
                *(
                    "sh",
                    "-c",
                    '"$@"; exit',
                    "sh",
                    *argv,
                ),  # The first process could not be killed from inside.
            ],
            env={**os.environ, "HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name},
        )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
