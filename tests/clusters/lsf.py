"""A private LSF cluster of one host, from an installed volclava whose prefix is in DRMAA2TEST_LSF."""

import contextlib
import os
import signal
import socket
from pathlib import Path
from typing import ClassVar

from .base import Cluster, ClusterError, NotSetUp, is_listening, wait_until
from .processes import processes_with

VARIABLE = "DRMAA2TEST_LSF"
PREFIX = os.environ.get(VARIABLE, "")

QUEUES = {"normal": {"PRIORITY": 30}, "short": {"PRIORITY": 40, "RUNLIMIT": 5}}
PARAMETERS = {
    "DEFAULT_QUEUE": "normal",
    "MBD_SLEEP_TIME": 1,
    "SBD_SLEEP_TIME": 1,
    "JOB_ACCEPT_INTERVAL": 0,
    "JOB_TERMINATE_INTERVAL": 2,
    "MAX_USER_PRIORITY": 100,
}


def _section(name, *lines):
    return "".join(f"{line}\n" for line in (f"Begin {name}", *lines, f"End {name}", ""))


def _assignments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


class Lsf(Cluster):
    """The daemons are lim, mbatchd and sbatchd. The queues are `normal`, and `short` with five minutes.

    `settings` adds to lsf.conf and `parameters` to lsb.params. `queues` maps further queues to their keys in
    lsb.queues. `esub` is the text of a program that judges each submission.
    """

    contact = "lsf"
    packages: ClassVar = {}
    program_folders = (f"{PREFIX}/bin",)

    def __init__(self, settings=None, parameters=None, queues=None, esub=None, slots=32):
        super().__init__()
        self._settings = settings or {}
        self._parameters = parameters or {}
        self._queues = queues or {}
        self._esub, self._slots = esub, slots

    def grant_reservations(self, user, granted):
        """volclava has none."""

    def _check_packages(self):
        if not PREFIX:
            raise NotSetUp(f"the lsf test cluster needs an installed volclava's prefix in {VARIABLE}")
        super()._check_packages()

    def _boot(self):
        if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
            raise ClusterError("LSF reaches a host by its name, so this machine's must resolve to 127.0.0.1")
        names = ("LSF_LIM_PORT", "LSF_RES_PORT", "LSB_MBD_PORT", "LSB_SBD_PORT")
        ports = {name: self.claims.port() for name in names}
        self.variables["LSF_ENVDIR"] = str(self.folder)
        self._write_configuration(ports)
        self._link_programs()
        self._launch("lim", self._argv("lim", detaches=True), lambda: self._succeeds(["lshosts"]))
        self._launch("mbatchd", self._argv("mbatchd"), lambda: self._serves(ports["LSB_MBD_PORT"]))
        self._launch(
            "sbatchd",
            self._argv("sbatchd", detaches=True),
            lambda: is_listening(ports["LSB_SBD_PORT"]),
        )
        wait_until(lambda: " ok " in self.admin(["bhosts", "-w"]).stdout, "the host to take jobs")

    def _serves(self, port):
        return is_listening(port) and self._succeeds(["env", "LSB_NTRIES=1", "bqueues"])

    def _cancel_jobs(self):
        self.admin(["env", "LSB_NTRIES=1", "bkill", "-u", "all", "0"], check=False)

    def _argv(self, name, *, detaches=False):
        libraries = [self.daemon_variables["LD_PRELOAD"], *[f"{self.folder}/foreground.so"] * detaches]
        program = self.folder / "sbin" / name if detaches else Path(PREFIX, "sbin", name)
        as_user = ["-1"] if os.getuid() else []
        return ["env", f"LD_PRELOAD={':'.join(libraries)}", self._marker, program, *as_user]

    def _link_programs(self):
        source = Path(__file__).with_name("foreground.c")
        self.admin(["gcc", "-shared", "-fPIC", "-o", self.folder / "foreground.so", source])
        folder = self._make_folder("sbin")
        for name in ("lim", "pim", "res", "sbatchd", "eauth"):
            (folder / name).symlink_to(Path(PREFIX, "sbin", name))
        # sbatchd would replace a stopped mbatchd by one that the tests cannot control.
        self._write("sbin/mbatchd", "#!/bin/sh\n", 0o755)
        if self._esub:
            self._write("sbin/esub", self._esub, 0o755)

    def _write_configuration(self, ports):
        name = self.folder.name.rpartition("drmaa2test-")[2].replace("-", "_")
        self._make_folder("work")
        self._make_folder("work/logdir")
        self._make_folder("tmp").chmod(0o1777)
        settings = {
            **dict.fromkeys(("LSF_CONFDIR", "LSB_CONFDIR", "LSF_LOGDIR"), self.folder),
            "LSF_BINDIR": f"{PREFIX}/bin",
            "LSF_SERVERDIR": self.folder / "sbin",
            "LSB_SHAREDIR": self.folder / "work",
            "LSF_TMPDIR": self.folder / "tmp",
            "LSF_PIM_INFODIR": self.folder / "tmp",
            "LSF_PIM_SLEEPTIME": 2,  # how soon LSF learns of a job's new process groups
            "LSF_PIM_SLEEPTIME_UPDATE": "y",
            "LSB_JOB_MEMLIMIT": "y",  # otherwise `-M` is only an rlimit that Linux ignores
            "LSF_AUTH": "eauth",
            "LSB_MAILPROG": "/bin/true",
            **ports,
            **({"LSF_LIM_DEBUG": 1, "LSB_DEBUG": 1} if os.getuid() else {}),
            **self._settings,
        }
        host = socket.gethostname()
        self._write("lsf.conf", "\n".join([*_assignments(settings), ""]))
        self._write(
            "lsf.shared",
            _section("Cluster", "ClusterName", name)
            + _section("HostType", "TYPENAME", "linux")
            + _section("HostModel", "MODELNAME CPUFACTOR ARCHITECTURE", "any 1 (x86_64)")
            + _section(
                "Resource", "RESOURCENAME TYPE INTERVAL INCREASING DESCRIPTION", "cs Boolean () () (cs)"
            ),
        )
        self._write(
            f"lsf.cluster.{name}",
            _section("ClusterAdmins", f"Administrators = {self.administrator}")
            + _section("Host", "HOSTNAME model type server r1m RESOURCES", f"{host} any linux 1 - (cs)"),
        )
        self._write("lsb.hosts", _section("Host", "HOST_NAME MXJ", f"default {self._slots}"))
        self._write("lsb.users", "")
        # In the home folder, two clusters would give the same name to the files of their jobs.
        parameters = PARAMETERS | {"JOB_SPOOL_DIR": self.folder / "tmp"} | self._parameters
        self._write("lsb.params", _section("Parameters", *_assignments(parameters)))
        queues = [{"QUEUE_NAME": queue, **keys} for queue, keys in (QUEUES | self._queues).items()]
        self._write("lsb.queues", "".join(_section("Queue", *_assignments(keys)) for keys in queues))
        for daemon in ("lim", "mbatchd", "sbatchd"):
            (self.folder / f"{daemon}-messages.log").symlink_to(self._write(f"{daemon}.log.{host}", ""))

    @property
    def _marker(self):
        """The daemons, their helpers and the jobs have this variable. Clients do not."""
        return f"LSF_SERVERDIR={self.folder}/sbin"

    def _job_processes(self):
        marked = set(processes_with(self._marker))
        return sorted(marked.intersection(processes_with(f"LSF_BINDIR={PREFIX}/bin")))

    def _tear_down(self):
        for pid in processes_with(self._marker):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        super()._tear_down()
