"""A private Grid Engine cell: one host, two queues and two parallel environments."""

from pathlib import Path
from typing import ClassVar

from .base import Cluster, is_listening, wait_until

# Debian's commands in /usr/bin are shell wrappers around these, and cost 45 ms more a call.
PROGRAMS = "/usr/lib/gridengine"
SHARE = Path("/usr/share/gridengine")
# The machine's own name is only an alias, since it may resolve to an address beyond loopback.
HOST = "localhost"
QUEUES = {"all.q": {"seq_no": 0}, "short.q": {"slots": 8, "seq_no": 1, "h_rt": "0:05:00"}}
PARALLEL_ENVIRONMENTS = {
    "smp": {"allocation_rule": "$pe_slots", "control_slaves": "FALSE", "job_is_first_task": "TRUE"},
    "mpi": {"allocation_rule": "$fill_up", "control_slaves": "TRUE", "job_is_first_task": "FALSE"},
}
# A job's processes are known by an extra group id, so cells on one machine must not share any.
GROUP_BLOCKS = range(40000, 60000, 100)


def _parse(text):
    rows = (line.split(None, 1) for line in text.splitlines() if not line.startswith("#"))
    return {row[0]: row[1] for row in rows if len(row) == 2}


def _lines(settings):
    return "".join(f"{key} {value}\n" for key, value in settings.items())


class GridEngine(Cluster):
    """The daemons are qmaster and execd.

    With `accounting_lag`, an ended job takes up to 15 s to reach qacct, as it does by default at a site.
    `settings` and `scheduler_settings` replace keys of sge_conf(5) and sched_conf(5).
    `cluster_name` goes into the cell's file of that name, which Debian's cells lack. `prolog` is a shell
    script that runs before each job. `slots` are those of all.q.
    """

    contact = "sge"
    job_supervisor = "sge_shepherd"
    program_folders = (PROGRAMS,)
    packages: ClassVar = {
        "gridengine-master": f"{PROGRAMS}/sge_qmaster",
        "gridengine-exec": f"{PROGRAMS}/sge_execd",
        "gridengine-client": f"{PROGRAMS}/qsub",
    }

    def __init__(
        self,
        settings=None,
        scheduler_settings=None,
        accounting_lag=False,
        *,
        cluster_name=None,
        prolog=None,
        slots=24,
    ):
        super().__init__()
        self._name = cluster_name
        self._prolog, self._slots = prolog, slots
        self._settings = settings or {}
        self._scheduler_settings = scheduler_settings or {}
        self._accounting_lag = accounting_lag

    def grant_reservations(self, user, granted):
        members = _parse(self.admin(["qconf", "-su", "arusers"]).stdout)["entries"].replace(",", " ").split()
        if granted != (user in members):
            self.admin(["qconf", "-au" if granted else "-du", user, "arusers"])

    def _boot(self):
        master_port, exec_port = self.claims.port(), self.claims.port()
        self.variables.update(
            SGE_ROOT=str(self.folder),
            SGE_CELL="default",
            SGE_QMASTER_PORT=str(master_port),
            SGE_EXECD_PORT=str(exec_port),
        )
        self.daemon_variables["SGE_ND"] = "1"  # Stay in the foreground.
        self._create_cell()
        self._launch(
            "qmaster", ["sge_qmaster"], lambda: is_listening(master_port) and self._succeeds(["qconf", "-sh"])
        )
        self.admin(["qconf", "-as", HOST])
        self._configure_scheduler()
        self._launch("execd", ["sge_execd"], lambda: is_listening(exec_port) and self._host_reports())
        self._add_queues()
        wait_until(self._queues_are_open, "the queues to open")

    def _cancel_jobs(self):
        self.admin(["qdel", "-u", "*"], check=False)

    def _create_cell(self):
        self._make_folder("default")
        common, spool = self._make_folder("default/common"), self._make_folder("qmaster")
        self._make_folder("qmaster/job_scripts")
        for name in ("bin", "lib", "util", "utilbin"):
            (self.folder / name).symlink_to(Path("/var/lib/gridengine", name))
        (self.folder / "qmaster-messages.log").symlink_to(self._write("qmaster/messages", ""))
        bootstrap = {
            **_parse((SHARE / "default-bootstrap").read_text().partition("\n")[2]),
            "admin_user": "none" if self.administrator == "root" else self.administrator,
            "ignore_fqdn": "true",
            "spooling_method": "classic",
            "spooling_lib": "libspoolc",
            "spooling_params": f"{common};{spool}",
            "binary_path": self.folder / "bin",
            "qmaster_spool_dir": spool,
        }
        self._write("default/common/bootstrap", _lines(bootstrap))
        self._write("default/common/act_qmaster", f"{HOST}\n")
        if self._name:
            self._write("default/common/cluster_name", f"{self._name}\n")
        names = self.admin(["gethostname", "-name"]).stdout.split()
        self._write("default/common/host_aliases", " ".join(dict.fromkeys([HOST, *names])) + "\n")
        self.admin(["spoolinit", "classic", "libspoolc", bootstrap["spooling_params"], "init"])
        self.admin(["spooldefaults", "configuration", self._write("global", _lines(self._configuration()))])
        self.admin(["spooldefaults", "complexes", SHARE / "util/resources/centry"])
        self.admin(["spooldefaults", "usersets", SHARE / "util/resources/usersets"])
        self.admin(["spooldefaults", "managers", self.administrator])

    def _configuration(self):
        first_group = self.claims.number("groups", GROUP_BLOCKS)
        reporting = "accounting=true reporting=false flush_time=00:00:15 joblog=false sharelog=00:00:00"
        if not self._accounting_lag:
            reporting += " accounting_flush_time=00:00:00"
        return {
            **_parse((SHARE / "default-configuration").read_text()),
            "execd_spool_dir": self._make_folder("execd"),
            "execd_params": "INHERIT_ENV=false",
            "mailer": "/bin/true",
            "min_uid": 0,
            "min_gid": 0,
            "gid_range": f"{first_group}-{first_group + GROUP_BLOCKS.step - 1}",
            "load_report_time": "00:00:05",
            "reporting_params": reporting,
            "prolog": self._write("prolog", f"#!/bin/sh\n{self._prolog}\n", 0o755)
            if self._prolog
            else "none",
            **self._settings,
        }

    def _configure_scheduler(self):
        settings = {
            **self._show("-ssconf"),
            "schedule_interval": "0:0:1",
            "flush_submit_sec": 1,
            "flush_finish_sec": 1,
            "job_load_adjustments": "NONE",
            "queue_sort_method": "seqno",
            **self._scheduler_settings,
        }
        self._load("-Msconf", settings)

    def _add_queues(self):
        common = {
            "slots": 999,
            "user_lists": "NONE",
            "xuser_lists": "NONE",
            "start_proc_args": "NONE",
            "stop_proc_args": "NONE",
            "urgency_slots": "min",
            "accounting_summary": "FALSE",
            "qsort_args": "NONE",
        }
        for name, settings in PARALLEL_ENVIRONMENTS.items():
            self._load("-Ap", {"pe_name": name, **common, **settings})
        template = {
            **self._show("-sq"),
            "hostlist": HOST,
            "slots": self._slots,
            "load_thresholds": "NONE",
            "pe_list": " ".join(PARALLEL_ENVIRONMENTS),
            # A job's TMPDIR is named after its id and queue, which other cells use too.
            "tmpdir": self._make_folder("tmp"),
        }
        template["tmpdir"].chmod(0o1777)
        for name, settings in QUEUES.items():
            self._load("-Aq", {**template, "qname": name, **settings})

    def _show(self, option):
        return _parse(self.admin(["env", "SGE_SINGLE_LINE=1", "qconf", option]).stdout)

    def _load(self, option, settings):
        self.admin(["qconf", option, self._write("qconf-input", _lines(settings))])

    def _host_reports(self):
        if not self.daemons["qmaster"].running:
            return True
        return "load_avg=" in self.admin(["qconf", "-se", HOST], check=False).stdout

    def _queues_are_open(self):
        listing = self.admin(["qstat", "-f", "-xml"]).stdout
        return listing.count("<Queue-List>") == len(QUEUES) and "<state>" not in listing
