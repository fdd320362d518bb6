"""A private HTCondor pool of one machine, from the packages that .ci/unpack-htcondor unpacks."""

import contextlib
import os
import pwd
import signal
import sys
from pathlib import Path
from typing import ClassVar

from .base import Cluster, MissingPackages, is_listening
from .processes import descendants

FOLDER = Path("/opt/drmaa2py-htcondor")
REPOSITORY = Path(__file__).resolve().parents[2]
#: Daemons that root starts must have an ordinary user to keep their files.
FILE_OWNER = "daemon"

CONFINED = {
    "NETWORK_INTERFACE": "127.0.0.1",
    "BIND_ALL_INTERFACES": False,
    "ENABLE_IPV6": False,
    "NETWORK_HOSTNAME": "localhost",
    "CONDOR_HOST": "127.0.0.1",
    "USE_SHARED_PORT": False,
    "WANT_UDP_COMMAND_SOCKET": False,
    "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
    "SEC_USE_FAMILY_SESSION": False,  # No master starts them.
    "ALLOW_READ": "*",
    "ALLOW_WRITE": "*@localhost",
    "LOCAL_CONFIG_FILE": "",
    "LOCAL_CONFIG_DIR": "",
    "ENABLE_KERNEL_TUNING": False,
    "BASE_CGROUP": "",
    "CREATE_CGROUP_WITHOUT_ROOT": False,
    "CONDOR_DEVELOPERS": "NONE",
    "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
    "MAIL": "/bin/true",
    "SENDMAIL": "/bin/true",
    "RUNBENCHMARKS": False,
    "ENABLE_URL_TRANSFERS": False,
    "JAVA": "",
    "DOCKER": "",
    "SINGULARITY": "",
}
MACHINE = {
    "UID_DOMAIN": "localhost",
    "TRUST_UID_DOMAIN": True,
    "FILESYSTEM_DOMAIN": "localhost",
    "MOUNT_UNDER_SCRATCH": "",  # The tests' folders are in /tmp.
    "NUM_CPUS": 64,
    "MEMORY": 65536,
    "DAEMON_LIST": "COLLECTOR NEGOTIATOR SCHEDD STARTD",
    "ENVIRONMENT_FOR_AssignedGPUs": "CUDA_VISIBLE_DEVICES",
}
# In the form of condor_gpu_discovery. There are no such devices.
GPUS = """DetectedGPUs="CUDA0, CUDA1"
Common=[ Capability=8.0; DeviceName="NVIDIA A100-SXM4-40GB"; GlobalMemoryMb=40536; ]
CUDA0=[ id="CUDA0"; ]
CUDA1=[ id="CUDA1"; ]
"""
FAST = {
    "NEGOTIATOR_INTERVAL": 1,
    "NEGOTIATOR_CYCLE_DELAY": 0,
    "NEGOTIATOR_MIN_INTERVAL": 0,
    "SCHEDD_SEND_RESCHEDULE": False,  # It and the negotiator would each wait 20 s to authenticate the other.
    "SCHEDD_MIN_INTERVAL": 0,
    "SCHEDD_INTERVAL": 2,
    "SCHEDD_INTERVAL_TIMESLICE": 0.5,
    "UPDATE_INTERVAL": 2,
    "POLLING_INTERVAL": 2,
    "PERIODIC_EXPR_INTERVAL": 1,
    "PERIODIC_EXPR_TIMESLICE": 0.5,
    "STARTER_INITIAL_UPDATE_INTERVAL": 1,
    "STARTER_UPDATE_INTERVAL": 2,
    "SHADOW_QUEUE_UPDATE_INTERVAL": 2,
    "CONDOR_FSYNC": False,
}


def _kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class HTCondor(Cluster):
    """The daemons are collector, schedd, startd and negotiator. Jobs see the caller's folders.

    `settings` are added to the configuration, and so are `policies`, the names of templates that come with HTCondor.
    """

    contact = "htcondor"
    job_supervisor = "condor_starter"
    program_folders = (str(FOLDER / "bin"),)
    packages: ClassVar = {}

    def __init__(self, settings=None, policies=()):
        super().__init__()
        self._settings = settings or {}
        self._policies = policies

    def grant_reservations(self, user, granted):
        """HTCondor has none."""

    def _check_packages(self):
        if not FOLDER.exists():
            raise MissingPackages(f"the HTCondor test pool needs, as root: make {FOLDER}")
        super()._check_packages()

    def _boot(self):
        port = self.claims.port()
        lines = [f"{name} = {value}\n" for name, value in self._configuration(port).items()]
        lines += [f"use POLICY : {name}\n" for name in self._policies]
        self.variables["CONDOR_CONFIG"] = str(self._write("condor_config", "".join(lines)))
        self._launch("collector", ["condor_collector", "-f", "-p", port], lambda: is_listening(port))
        self._launch("schedd", ["condor_schedd", "-f"], lambda: self._succeeds(["condor_q"]), wait=False)
        self._launch(
            "negotiator", ["condor_negotiator", "-f"], lambda: self._lists("-negotiator"), wait=False
        )
        self._launch("startd", self._startd(), lambda: self._lists("-startd"))
        self._await("schedd")
        self._await("negotiator")

    def _startd(self):
        return ["condor_startd", "-f"]

    def _lists(self, kind):
        return self.admin(["condor_status", kind, "-af", "Name"], check=False).stdout

    def _configuration(self, port):
        owner = pwd.getpwnam(self.administrator if os.getuid() else FILE_OWNER)
        folders = {
            name: self._make_folder(name.lower()) for name in ("LOG", "SPOOL", "EXECUTE", "LOCK", "RUN")
        }
        for folder in folders.values():
            os.chown(folder, owner.pw_uid, owner.pw_gid)
        folders["FS_LOCAL_DIR"] = self._make_folder("authentication")
        folders["FS_LOCAL_DIR"].chmod(0o1777)
        administrators = f"{self.administrator}@* {owner.pw_name}@* condor@*"
        return {
            "RELEASE_DIR": FOLDER / "usr",
            "LIBEXEC": FOLDER / "usr/libexec/condor",
            "LOCAL_DIR": self.folder,
            "COLLECTOR_HOST": f"127.0.0.1:{port}",
            "CONDOR_IDS": f"{owner.pw_uid}.{owner.pw_gid}",
            **{f"ALLOW_{level}": administrators for level in ("DAEMON", "NEGOTIATOR", "ADMINISTRATOR")},
            "MACHINE_RESOURCE_INVENTORY_GPUs": f"/bin/cat {self._write('gpus', GPUS)}",
            **folders,
            **CONFINED,
            **MACHINE,
            **FAST,
            **self._settings,
        }

    def stop_daemon(self, name, *, crash=False):
        """A schedd that stops in good order evicts its jobs. A master would end the shadows of one that has died."""
        shadows = descendants(self.pids()[name], "condor_shadow") if name in self.pids() else []
        super().stop_daemon(name, crash=crash or name == "schedd")
        _kill(shadows)

    def _tear_down(self):
        """Their helpers would outlive the daemons by a minute."""
        helpers = [pid for daemon in self.pids().values() for pid in descendants(daemon, "condor_")]
        super()._tear_down()
        _kill(helpers)

    def _cancel_jobs(self):
        self.admin(["condor_rm", "-all"], check=False)


class UnsharedHTCondor(HTCondor):
    """Its execution host has empty home and temporary folders of its own.

    The checkout and the tests' Python are there to be read, like software that is installed on both hosts.
    Tests steer and watch running jobs through `meeting` in the pool's folder, which the library never uses.
    """

    def _configuration(self, port):
        self._make_folder("meeting").chmod(0o1777)
        return {
            "STARTD.FILESYSTEM_DOMAIN": "execute",
            "STARTER.FILESYSTEM_DOMAIN": "execute",
        } | super()._configuration(port)

    def _startd(self):
        as_user = ["--map-current-user", "--keep-caps"] if os.getuid() else []
        software = dict.fromkeys([REPOSITORY, Path(sys.base_prefix), Path(sys.prefix)])
        script = Path(__file__).with_name("own_disks.sh")
        return ["unshare", "--mount", *as_user, script, self.folder, *software, "--", *super()._startd()]
