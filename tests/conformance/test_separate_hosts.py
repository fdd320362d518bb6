"""The conformance suite, with the caller, the controller and two nodes on separate hosts that share only /home."""

import os
import sys

import pytest

from .support import PATIENCE, table

pytestmark = pytest.mark.slow

#: It prints the caller's place, and then that of each copy of a job.
PLACES = """
import os, subprocess, drmaa2py

script = 'echo $(hostname) $(readlink /proc/self/ns/net /proc/self/ns/pid) $(ls /tmp/mark ~/mark 2>/dev/null)'
subprocess.run(["sh", "-c", f"touch /tmp/mark ~/mark; {script}"], check=True)
with drmaa2py.create_job_session("places", "slurm") as session:
    template = drmaa2py.JobTemplate(remote_command="sh", args=["-c", script], nodes=2, launch="per_node")
    job = session.run_job(template)
    job.wait_terminated(120)
    print(job.read_output(), end="")
"""


def on_login(cluster, *argv):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DRMAA2PY_")}
    return cluster.run_on_login([str(word) for word in argv], environment)


def test_jobs_run_on_two_other_hosts(cluster):
    hosts = cluster("slurm-hosts")
    done = on_login(hosts, sys.executable, "-c", PLACES)
    assert done.returncode == 0, done.stderr
    rows = sorted(line.split() for line in done.stdout.splitlines())
    shared = os.path.expanduser("~/mark")
    assert [[name, *marks] for name, _, _, *marks in rows] == [
        ["login", shared, "/tmp/mark"],
        ["n1", shared],
        ["n2", shared],
    ]
    here = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "pid")]
    assert len({*here, *(namespace for row in rows for namespace in row[1:3])}) == 8
    assert on_login(hosts, "/usr/sbin/ip", "-4", "route").stdout.split()[::9] == ["192.0.2.0/24"]


@pytest.mark.timeout(3600)
def test_the_whole_suite_passes(cluster):
    """But for reservations, which would take the nodes from the tests that run beside them."""
    suite = [sys.executable, "-m", "drmaa2py.testing", "slurm", f"--patience={2.5 * PATIENCE}"]
    options = ["-k", "not reservations__", "-n", 4, "-p", "no:hypothesispytest"]
    done = on_login(cluster("slurm-hosts"), *suite, *options)
    print(done.stdout)
    works = [text for text, result in table(done).items() if result == "works"]
    assert done.returncode == 0
    assert {"per node starts one copy on each machine", "terminate ends every copy"} <= {*works}
