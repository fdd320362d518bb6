"""A private OpenPBS cluster with two queues, from the installation that DRMAA2TEST_PBS names."""

import contextlib
import os
import shutil
import signal
import tempfile
from pathlib import Path

from .base import Cluster, NotSetUp, is_listening, wait_until
from .processes import job_processes
from .user import ensure_user

PREFIX_VARIABLE = "DRMAA2TEST_PBS"
DATABASE_USER = "drmaa2db"
# The daemons refuse a home below a folder that all can write to.
HOMES = "/var/spool"
FOLDERS = {
    0o755: ("server_logs", "sched_logs", "comm_logs", "mom_logs", "aux"),
    0o750: (
        *("server_priv", "server_priv/accounting", "server_priv/jobs", "server_priv/users"),
        *("server_priv/hooks", "server_priv/hooks/tmp", "sched_priv"),
    ),
    0o751: ("mom_priv", "mom_priv/jobs", "mom_priv/hooks", "mom_priv/hooks/tmp"),
    0o700: ("checkpoint",),
    0o1777: ("spool", "undelivered"),
}
SCHEDULER_FILES = {
    "pbs_sched_config": "sched_config",
    "pbs_holidays": "holidays",
    "pbs_dedicated": "dedicated_time",
    "pbs_resource_group": "resource_group",
}
MOM_CONFIG = "$usecp *:/ /\n$min_check_poll 1\n$max_check_poll 2\n$enforce mem\n"
SETTINGS = (
    "create queue workq queue_type=Execution,enabled=True,started=True",
    "create queue short queue_type=Execution,enabled=True,started=True,resources_max.walltime=00:05:00",
    "set server default_queue=workq,flatuid=True,scheduler_iteration=5,mailer=/bin/true",
    "create resource ngpus type=long,flag=nh",
)


class Pbs(Cluster):
    """The daemons are database, comm, server, sched, and mom1 to momN for the machines localhost, node2 and so on.

    Only the daemons know the later names, so no job that starts `mpirun` may run on several machines.

    `settings` are further lines for qmgr, and `scheduler_settings` for sched_config. The scheduler counts the
    `resources` besides its usual ones. Only root can start it.
    """

    contact = "pbs"
    job_supervisor = "pbs_mom"
    has_history = True

    def __init__(self, settings=(), scheduler_settings=(), resources=(), machines=1, slots=32):
        super().__init__()
        self._settings, self._scheduler_settings = settings, scheduler_settings
        self._resources, self._machines, self._slots = resources, machines, slots
        self._prefix = Path(os.environ.get(PREFIX_VARIABLE, ""))
        self.program_folders = (str(self._prefix / "bin"),)
        self._homes = None

    def grant_reservations(self, user, granted):
        self._qmgr(f"set server acl_resv_users={user if granted else self.administrator}")

    def start_daemon(self, name):
        if name == "server":  # One that stops in good order stops the database too.
            super().start_daemon("database")
        super().start_daemon(name)

    def _check_packages(self):
        if PREFIX_VARIABLE not in os.environ or os.getuid():
            raise NotSetUp(f"the pbs test cluster needs root, and OpenPBS's prefix in {PREFIX_VARIABLE}")

    def _build_loopback_library(self):
        library = self.folder / "addresses.so"
        self.admin(["gcc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("pbs_addresses.c")])
        self.daemon_variables["LD_PRELOAD"] = str(library)

    def _boot(self):
        self._homes = Path(tempfile.mkdtemp(prefix="drmaa2test-pbs-", dir=HOMES))
        self._homes.chmod(0o755)
        self._make_folder("tmp").chmod(0o1777)
        port, comm_port, database_port = (self.claims.port() for _ in range(3))
        self._configuration = {
            "PBS_EXEC": self._prefix,
            "PBS_SERVER": f"pbs{port}",
            "PBS_SERVER_HOST_NAME": "localhost",
            "PBS_BATCH_SERVICE_PORT": port,
            "PBS_LEAF_ROUTERS": f"localhost:{comm_port}",
            "PBS_COMM_NAME": f"localhost:{comm_port}",
            "PBS_DATA_SERVICE_HOST": "localhost",
            "PBS_DATA_SERVICE_PORT": database_port,
            "PBS_TMPDIR": self.folder / "tmp",
        }
        home = self._make_home("server", PBS_LEAF_NAME="localhost")
        self.variables["PBS_CONF_FILE"] = str(home / "pbs.conf")
        self._start_database(home, database_port)
        self._launch("comm", [self._prefix / "sbin/pbs_comm", "-N"], lambda: is_listening(comm_port))
        self._start_server(port)
        self._configure_scheduler(home / "sched_priv")
        self._launch("sched", [self._prefix / "sbin/pbs_sched", "-N"], lambda: True)
        self._qmgr(*SETTINGS, f"set server job_history_enable={self.has_history}")
        for number in range(1, self._machines + 1):
            self._start_machine(number)
        wait_until(self._machines_are_free, "the machines to be free")
        self._qmgr(*self._settings, "set server scheduling=True")

    def _make_home(self, name, **settings):
        home = self._homes / name
        home.mkdir()
        home.chmod(0o755)
        for mode, folders in FOLDERS.items():
            for folder in folders:
                (home / folder).mkdir()
                (home / folder).chmod(mode)
        settings = {**self._configuration, "PBS_HOME": home, **settings}
        self._write(home / "pbs.conf", "".join(f"{key}={value}\n" for key, value in settings.items()))
        self._write(home / "pbs_environment", f"PATH=/bin:/usr/bin\nPBS_CONF_FILE={home}/pbs.conf\n")
        return home

    def _start_database(self, home, port):
        user, data = ensure_user(DATABASE_USER), home / "datastore"
        programs = Path(self.admin(["pg_config", "--bindir"]).stdout.strip())
        as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        data.mkdir()
        shutil.chown(data, DATABASE_USER)
        self._write(home / "server_priv/db_user", DATABASE_USER, 0o600)
        self.admin([*as_user, programs / "initdb", "--no-sync", "-E", "SQL_ASCII", "--locale=C", data])
        client = ["-h", "127.0.0.1", "-p", port, "-U", DATABASE_USER]
        options = ["-F", "-h", "127.0.0.1", "-p", port, "-k", "", "-D", data]
        self._launch(
            "database",
            ["env", "-u", "LD_PRELOAD", *as_user, programs / "postgres", *options],
            lambda: self._succeeds([programs / "pg_isready", *client, "-d", "postgres"]),
        )
        self.admin([programs / "createdb", *client, "pbs_datastore"])
        schema = self._prefix / "libexec/pbs_db_schema.sql"
        self.admin([programs / "psql", *client, "-d", "pbs_datastore", "-f", schema])
        self.daemon_variables["PGSQL_BIN"] = str(programs)

    def _start_server(self, port):
        server = [str(self._prefix / "sbin/pbs_server.bin"), "-N"]
        self._launch(
            "server",
            [*server, "-t", "create"],
            lambda: is_listening(port) and self._succeeds(["qstat", "-B"]),
        )
        self.daemons["server"].argv = server  # A restart keeps the jobs.

    def _configure_scheduler(self, folder):
        for source, name in SCHEDULER_FILES.items():
            self._write(folder / name, (self._prefix / "etc" / source).read_text())
        counted = ", ".join(["ngpus", *self._resources])
        usual = (folder / "sched_config").read_text().replace('\nresources: "', f'\nresources: "{counted}, ')
        self._write(folder / "sched_config", "\n".join([usual, *self._scheduler_settings, ""]))

    def _start_machine(self, number):
        name, port = f"node{number}" if number > 1 else "localhost", self._port_pair()
        ports = {"PBS_MOM_SERVICE_PORT": port, "PBS_MANAGER_SERVICE_PORT": port + 1}
        home = self._make_home(name, PBS_LEAF_NAME=name, PBS_MOM_NODE_NAME=name, **ports)
        self._write(home / "mom_priv/config", MOM_CONFIG)
        preload = f"LD_PRELOAD={self.daemon_variables['LD_PRELOAD']}"
        mom = ["env", f"PBS_CONF_FILE={home}/pbs.conf", preload, self._prefix / "sbin/pbs_mom", "-N", "-p"]
        self._launch(f"mom{number}", mom, lambda: is_listening(port))
        self._qmgr(f"create node {name} Mom={name},port={port},resources_available.ncpus={self._slots}")

    def _port_pair(self):
        """A machine's second port must follow its first."""
        while True:
            port = self.claims.port()
            try:
                self.claims.number("port", [port + 1])
            except OSError:
                continue
            return port

    def _machines_are_free(self):
        return self.admin(["pbsnodes", "-a"]).stdout.count("state = free") == self._machines

    def _qmgr(self, *lines):
        self.admin(["qmgr", "-a"], input="".join(f"{line}\n" for line in lines))

    def _cancel_jobs(self):
        self.stop_daemon("sched", crash=True)
        for pid in self._job_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def _job_processes(self):
        daemons = self.pids().values()
        return [pid for pid in job_processes(self.job_supervisor, self._homes) if pid not in daemons]

    def logs(self, lines=15):
        own = sorted(self._homes.glob("*/*_logs/*")) if self._homes else []
        ends = (
            f"--- {log}\n" + "\n".join(log.read_text(errors="replace").splitlines()[-lines:]) for log in own
        )
        return "\n".join([super().logs(lines), *ends])

    def _tear_down(self):
        # Jobs are found below their daemon, and a killed database would leave its shared memory behind.
        if "sched" in self.daemons:
            self._cancel_jobs()
        if (database := self.daemons.get("database")) and database.running:
            database.process.send_signal(signal.SIGQUIT)
            database.process.wait()
        super()._tear_down()
        if self._homes:
            shutil.rmtree(self._homes, ignore_errors=True)


class BarePbs(Pbs):
    """With job history off, as PBS comes."""

    has_history = False
