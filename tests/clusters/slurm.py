"""A private Slurm: three nodes, five partitions and two fake GPUs, with accounting or without."""

import functools
import os
import pwd
import shutil
import socket
from typing import ClassVar

from .base import Cluster, ClusterError, is_listening, wait_until
from .user import TEST_USER

ACCOUNT = "lab"
NODES = {"n1": "Features=fast", "n2": "Features=fast,big", "n3": "Gres=gpu:fake:2"}
PARTITIONS = {
    "batch": "Nodes=n[1-3] Default=YES",
    "short": "Nodes=n[1-2] MaxTime=5",
    "gpu": "Nodes=n3",
    "hidden": "Nodes=n1 Hidden=YES",
    "down": "Nodes=n1 State=DOWN",
}
GRES = """\
NodeName={node} Name=gpu Type=fake File=/dev/null
NodeName={node} Name=gpu Type=fake File=/dev/zero
"""
FILTER_FRAME = """\
function slurm_job_submit(job, partitions, uid)
do
{rules}
end
return slurm.SUCCESS
end

function slurm_job_modify(request, job, partitions, uid)
return slurm.SUCCESS
end
"""


def _lines(settings):
    return "".join(f"{key}={value}\n" for key, value in settings.items() if value is not None)


class BareSlurm(Cluster):
    """No accounting, small arrays, and a controller that forgets a job seconds after its end.

    `settings` adds to or replaces the keys of slurm.conf (`None` drops one); `extra_lines` go at its end.
    `cgroup_settings` does the same for cgroup.conf. `submit_filter` is the body of the Lua function
    `slurm_job_submit(job, partitions, uid)`, and accepts the job unless it returns. `prolog` is a shell
    script that each node runs before a job.
    The daemons are munged, slurmctld, and slurmd-n1 to slurmd-n3.
    """

    contact = "slurm"
    job_supervisor = "slurmstepd"
    packages: ClassVar = {
        "munge": "munged",
        "slurmctld": "slurmctld",
        "slurmd": "slurmd",
        "slurm-client": "sbatch",
    }
    flavour_settings: ClassVar = {"MinJobAge": 2, "MaxArraySize": 11}
    threads_per_core = 1
    nodes: ClassVar = NODES
    gpu_node = "n3"
    partitions: ClassVar = PARTITIONS
    default_submit_filter = None
    plugin_folder = None
    slurmd_options = ()

    def __init__(
        self,
        settings=None,
        extra_lines=(),
        *,
        cluster_name="test",
        cgroup_settings=None,
        submit_filter=None,
        prolog=None,
        cores=None,
    ):
        super().__init__()
        self._name = cluster_name
        self._cgroup_settings = cgroup_settings or {}
        self._submit_filter = submit_filter or self.default_submit_filter
        self._prolog = prolog
        self._cores = dict.fromkeys(self.nodes, 8) | (cores or {})
        self._settings = {**self.flavour_settings, **(settings or {})}
        self._extra_lines = list(extra_lines)
        self._host = socket.gethostname().partition(".")[0]

    def grant_reservations(self, user, granted):
        raise ClusterError("Slurm has operators only with accounting: use the flavour 'slurm'")

    def cold_start(self):
        """Cancel all jobs, and restart with no saved state, so that job ids begin again."""
        self._cancel_jobs()
        wait_until(lambda: not self._job_processes(), "the jobs to end")
        spools = {"slurmctld": "state", **{f"slurmd-{node}": f"spool-{node}" for node in self.nodes}}
        for daemon, spool in spools.items():
            self.stop_daemon(daemon, crash=True)
            shutil.rmtree(self.folder / spool)
            self._make_folder(spool)
        for daemon in spools:
            self.start_daemon(daemon)

    def _boot(self):
        self.variables["SLURM_CONF"] = str(self.folder / "slurm.conf")
        controller_port = self.claims.port()
        node_ports = {node: self.claims.port() for node in self.nodes}
        self._write_configuration(controller_port, node_ports)
        self._start_munge()
        self._start_accounting()
        self._launch(
            "slurmctld",
            ["slurmctld", "-D"],
            lambda: (
                self._is_listening(controller_port, self._host)
                and self._succeeds(["scontrol", "show", "partition"])
            ),
        )
        for node, port in node_ports.items():
            self._make_folder(f"spool-{node}")
            is_ready = functools.partial(self._node_is_ready, node, port)
            self._launch(
                f"slurmd-{node}", ["slurmd", "-D", "-N", node, *self.slurmd_options], is_ready, wait=False
            )
        for node in self.nodes:
            self._await(f"slurmd-{node}")

    def _cancel_jobs(self):
        if jobs := set(self.admin(["squeue", "--all", "--noheader", "--format=%F"]).stdout.split()):
            self.admin(["scancel", *jobs], check=False)

    @property
    def _munge_socket(self):
        return self.folder / "munge.socket"

    def _write_configuration(self, controller_port, node_ports):
        tracking, cgroup_settings = self._tracking()
        settings = {
            "ClusterName": self._name,
            "SlurmctldHost": f"{self._host}({self._address(self._host)})",
            "SlurmctldPort": controller_port,
            "SlurmUser": self.administrator,
            "PluginDir": self.plugin_folder,
            "SlurmdUser": self.administrator,
            "AuthInfo": f"socket={self._munge_socket}",
            # This keeps srun on loopback too, but it binds to the address of the host's name.
            "CommunicationParameters": "NoInAddrAny" if self._host_is_loopback() else None,
            "StateSaveLocation": self._make_folder("state"),
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdSpoolDir": self.folder / "spool-%n",
            "SlurmdPidFile": self.folder / "slurmd-%n.pid",
            "SlurmctldLogFile": os.devnull,  # In the foreground it logs to its standard error as well.
            "SlurmdLogFile": self.folder / "steps-%n.log",
            "MailProg": "/bin/true",
            "ProctrackType": tracking,
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "JobAcctGatherType": "jobacct_gather/linux",
            "SlurmdParameters": "config_overrides",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory",
            "DefMemPerCPU": 100,
            "GresTypes": "gpu",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2",
            "KillWait": 2,
            "ReturnToService": 2,
            **self._accounting_settings(),
            **self._write_site_scripts(),
            **self._settings,
        }
        self.traits["cgroups"] = settings["ProctrackType"] == "proctrack/cgroup"
        threads = self.threads_per_core
        nodes = [
            f"NodeName={node} NodeHostname={node} NodeAddr={self._address(node)} Port={node_ports[node]} "
            f"CPUs={self._cores[node] * threads} Sockets=1 CoresPerSocket={self._cores[node]} "
            f"ThreadsPerCore={threads} RealMemory=16000 TmpDisk=1000 {extra}"
            for node, extra in self.nodes.items()
        ]
        partitions = [f"PartitionName={name} {extra}" for name, extra in self.partitions.items()]
        self._write("slurm.conf", _lines(settings) + "\n".join([*nodes, *partitions, *self._extra_lines, ""]))
        self._write("gres.conf", GRES.format(node=self.gpu_node))
        self._write("cgroup.conf", _lines({**cgroup_settings, **self._cgroup_settings}))

    def _tracking(self):
        """The ProctrackType, and the keys of cgroup.conf."""
        return "proctrack/linuxproc", {}

    def _write_site_scripts(self):
        """Return the keys of slurm.conf that turn them on."""
        settings = {}
        if self._submit_filter:
            self._write("job_submit.lua", FILTER_FRAME.format(rules=self._submit_filter))
            settings["JobSubmitPlugins"] = "lua"
        if self._prolog:
            settings["Prolog"] = self._write("prolog", f"#!/bin/sh\n{self._prolog}\n", mode=0o755)
        return settings

    def _address(self, host):
        return "127.0.0.1"

    def _is_listening(self, port, host):
        return is_listening(port)

    def _host_is_loopback(self):
        try:
            return socket.gethostbyname(socket.gethostname()) == "127.0.0.1"
        except OSError:
            return False

    def _start_munge(self):
        key = self._write("munge.key", os.urandom(64).hex(), mode=0o600)
        self._launch(
            "munged",
            [
                *("munged", "--foreground", "--force", f"--socket={self._munge_socket}", f"--key-file={key}"),
                *(f"--pid-file={self.folder}/munged.pid", f"--seed-file={self.folder}/munged.seed"),
            ],
            lambda: self._succeeds(["munge", "--no-input", f"--socket={self._munge_socket}"]),
        )

    def _node_is_ready(self, node, port):
        if not self._is_listening(port, node):
            return False
        if not self.daemons["slurmctld"].running:
            return True
        state = self.admin(["sinfo", "--noheader", f"--nodes={node}", "--format=%T"], check=False).stdout
        return bool(state) and "unknown" not in state and "*" not in state

    def _accounting_settings(self):
        return {}

    def _start_accounting(self):
        """This flavour has none."""


class Slurm(BareSlurm):
    """Accounting on, and Slurm's default limits. It has two more daemons: mariadbd and slurmdbd."""

    packages: ClassVar = {
        **BareSlurm.packages,
        "slurmdbd": "slurmdbd",
        "mariadb-server": "mariadb-install-db",
    }
    flavour_settings: ClassVar = {"MinJobAge": 300, "MaxArraySize": 1001}

    def grant_reservations(self, user, granted):
        """Make `user` an operator, who may also control other users' jobs."""
        level = "Operator" if granted else "None"
        # Both fail where there is nothing to change, so the controller's own view is what counts.
        self._sacctmgr("add", "user", user, f"Account={ACCOUNT}", check=False)
        self._sacctmgr("modify", "user", user, "set", f"AdminLevel={level}", check=False)
        show = ["scontrol", "show", "assoc_mgr", f"users={user}", "flags=users"]
        wait_until(lambda: f"AdminLevel={level}" in self.admin(show).stdout, f"{user} to be {level}")

    def enrol(self, user):
        self._sacctmgr("add", "user", user, f"Account={ACCOUNT}", check=False)  # It may be there already.

    def _sacctmgr(self, *words, check=True):
        return self.admin(["sacctmgr", "--immediate", *words], check=check)

    @functools.cached_property
    def _accounting_port(self):
        return self.claims.port()

    def _accounting_settings(self):
        return {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": self._address(self._host),
            "AccountingStoragePort": self._accounting_port,
            "AccountingStoragePass": self._munge_socket,
        }

    def _start_accounting(self):
        self._start_database()
        settings = {
            "AuthInfo": f"socket={self._munge_socket}",
            "DbdHost": self._host,
            "DbdAddr": self._address(self._host),
            "DbdPort": self._accounting_port,
            "SlurmUser": self.administrator,
            "PluginDir": self.plugin_folder,
            "PidFile": self.folder / "slurmdbd.pid",
            "LogFile": os.devnull,
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "localhost",
            "StorageUser": self.administrator,
        }
        self._write("slurmdbd.conf", _lines(settings), mode=0o600)
        self._launch(
            "slurmdbd",
            ["slurmdbd", "-D"],
            lambda: (
                self._is_listening(self._accounting_port, self._host)
                and self._succeeds(["sacctmgr", "list", "cluster"])
            ),
        )
        self._sacctmgr("add", "cluster", self._name)
        self._sacctmgr("add", "account", ACCOUNT)
        # Without an association, a user's sacct finds jobs by id but lists none.
        for user in {self.administrator, TEST_USER} & {entry.pw_name for entry in pwd.getpwall()} - {"root"}:
            self._sacctmgr("add", "user", user, f"Account={ACCOUNT}")

    def _start_database(self):
        """MariaDB gets no port: only the administrator can log in, through its Unix socket."""
        database_socket = self.folder / "mariadb.socket"
        self.daemon_variables["MYSQL_UNIX_PORT"] = str(database_socket)
        options = [
            "--no-defaults",
            f"--datadir={self.folder}/database",
            # Servers that share a temporary folder delete each other's tables at start.
            f"--tmpdir={self._make_folder('database-temp')}",
            "--innodb-log-file-size=8M",
            "--innodb-buffer-pool-size=32M",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--innodb-file-per-table=0",
            "--innodb-use-native-aio=0",
            "--debug-no-sync",
        ]
        self.admin(
            [
                "mariadb-install-db",
                *options,
                "--skip-test-db",
                f"--auth-root-socket-user={self.administrator}",
            ],
            timeout=180,
        )
        self._launch(
            "mariadbd",
            [
                "mariadbd",
                *options,
                f"--user={self.administrator}",
                f"--socket={database_socket}",
                "--skip-networking",
            ],
            lambda: self._succeeds(["mariadb-admin", "--no-defaults", f"--socket={database_socket}", "ping"]),
        )
