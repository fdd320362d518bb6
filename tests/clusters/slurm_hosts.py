"""A Slurm whose controller, two nodes and login node are separate hosts, made of namespaces. Only root can start it.

Their network is a bridge inside the controller's namespace, which has no link to this machine's. They share /home,
and see the machine's installed software and the cluster's configuration.
"""

import ctypes
import dataclasses
import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

from .base import ClusterError, NotSetUp, is_listening
from .slurm import Slurm
from .user import ensure_test_user

HEAD, LOGIN = "head", "login"
#: Addresses that are set aside for examples.
ADDRESSES = {HEAD: "192.0.2.1", LOGIN: "192.0.2.2", "n1": "192.0.2.11", "n2": "192.0.2.12"}
REPOSITORY = Path(__file__).resolve().parents[2]
#: CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWPID and CLONE_NEWNET
_NAMESPACES = 0x20000 | 0x4000000 | 0x8000000 | 0x20000000 | 0x40000000
#: It runs as a host's first process, which must collect orphans.
_BOOT = """set -e
hostname "$1"
ip link set lo up
mount -t tmpfs tmpfs /run
mkdir /run/sys
mount -t sysfs sysfs /run/sys
for devices in class/net devices/virtual/net; do mount --bind "/run/sys/$devices" "/sys/$devices"; done
mount --bind "$2/home" /home
mount --bind "$2/hosts" /etc/hosts
mkfifo /run/never
: >"$2/$1.up"
while :; do read -rt 3600 <>/run/never || :; done
"""


class SlurmOnHosts(Slurm):
    """The folder `home` of the cluster is /home on every host. Only its hosts can reach the controller.

    The controller's host keeps this machine's process ids, so that tests can stop and freeze its daemons.
    """

    packages: ClassVar = {**Slurm.packages, "iproute2": "ip"}
    nodes: ClassVar = {"n1": "Features=fast", "n2": "Features=fast,big Gres=gpu:fake:2"}
    gpu_node = "n2"
    partitions: ClassVar = {
        "batch": "Nodes=n[1-2] Default=YES",
        "short": "Nodes=n[1-2] MaxTime=5",
        "gpu": "Nodes=n2",
    }
    _munge_socket = Path("/run/munge.socket")  # Each host has its own.

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._host, self._first_pids = HEAD, {}

    def run_on_login(self, argv, environment):
        """Run a command there as the test user, in that user's home. Return its `CompletedProcess`."""
        user = ensure_test_user()
        as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--init-groups"]
        argv = self._on(LOGIN, [*as_user, "env", "-C", user.pw_dir, *argv])
        return subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def admin(self, argv, **options):
        return super().admin(self._on(HEAD, argv), **options)

    def _check_packages(self):
        if os.getuid():
            raise NotSetUp("separate hosts need root")
        super()._check_packages()

    def _build_loopback_library(self):
        """The daemons may listen on every address that their hosts have."""

    def _boot(self):
        user = ensure_test_user()
        self._make_folder("home")
        os.chown(self._make_folder(f"home/{Path(user.pw_dir).name}"), user.pw_uid, user.pw_gid)
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        self._write("hosts", "".join(f"{address} {name}\n" for name, address in names.items()))
        for host in ADDRESSES:
            self._start_host(host)
        self._connect_hosts()
        self.traits["login_pid"] = self._first_pids[LOGIN]
        super()._boot()

    def _start_host(self, host):
        namespaces = ["--net", "--uts", "--ipc", "--mount", *["--pid", "--mount-proc"] * (host != HEAD)]
        software = dict.fromkeys([REPOSITORY, Path(sys.base_prefix), Path(sys.prefix)])
        own_disks = [Path(__file__).with_name("own_disks.sh"), self.folder, *software, "--"]
        boot = ["bash", "-c", _BOOT, "bash", host, self.folder]
        argv = ["unshare", *namespaces, "--kill-child", *own_disks, *boot]
        super()._launch(f"host-{host}", argv, (self.folder / f"{host}.up").exists)
        pid = self.pids()[f"host-{host}"]
        self._first_pids[host] = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())

    def _connect_hosts(self):
        self.admin(["ip", "link", "add", "name", "eth0", "type", "bridge"])
        for host in ADDRESSES.keys() - {HEAD}:
            peer = ["peer", "name", "eth0", "netns", self._first_pids[host]]
            self.admin(["ip", "link", "add", "name", host, "up", "master", "eth0", "type", "veth", *peer])
        for host, address in ADDRESSES.items():
            script = f"ip address add {address}/24 dev eth0 && ip link set eth0 up"
            super().admin(self._on(host, ["sh", "-c", script]))

    def _on(self, host, argv):
        namespaces = ["--net", "--uts", "--ipc", "--mount", *["--pid"] * (host != HEAD)]
        return ["nsenter", f"--target={self._first_pids[host]}", *namespaces, f"--wdns={self.folder}", *argv]

    def _launch(self, name, argv, is_ready, *, wait=True):
        """A daemon named `slurmd-n1` runs on n1."""
        super()._launch(name, self._on(name.partition("-")[2] or HEAD, argv), is_ready, wait=wait)

    def _start_munge(self):
        key = self._write("munge.key", os.urandom(64).hex(), mode=0o600)
        socket = f"--socket={self._munge_socket}"
        files = [f"--key-file={key}", "--pid-file=/run/munged.pid", "--seed-file=/run/munged.seed"]
        for host, pid in self._first_pids.items():
            is_ready = Path(f"/proc/{pid}/root{self._munge_socket}").exists
            self._launch(f"munged-{host}", ["munged", "--foreground", "--force", socket, *files], is_ready)

    def _address(self, host):
        return ADDRESSES[host]

    def _is_listening(self, port, host):
        return is_listening(port, self._first_pids[host])

    def _host_is_loopback(self):
        return False

    def _job_processes(self):
        """They end with their hosts."""
        return []


def _go_on_in_child():
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def go_to_login(cluster):
    """For root. The call returns in a new process on the login node, and this one exits when that has."""
    service = os.open(os.path.dirname(cluster.service), os.O_RDONLY)  # Its path is not there on that host.
    _go_on_in_child()  # This process stays where it can reach the service, to end it.
    host = os.pidfd_open(cluster.traits["login_pid"])
    if ctypes.CDLL(None, use_errno=True).setns(host, _NAMESPACES):
        raise ClusterError(f"cannot enter the login node: {os.strerror(ctypes.get_errno())}")
    os.chdir(REPOSITORY)
    _go_on_in_child()  # Only a child gets the host's process ids.
    return dataclasses.replace(
        cluster, service=f"/proc/self/fd/{service}/{os.path.basename(cluster.service)}"
    )
