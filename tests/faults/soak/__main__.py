"""The long form of the soak, on a cluster of its own."""

import argparse
import contextlib
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from ...clusters import FLAVOURS, slurm_hosts, views
from ...clusters.remote import RemoteCluster, start_service
from ...clusters.slurm import NODES
from ...clusters.user import become, ensure_test_user, hand_over
from . import sessions

#: Most jobs only wait, so a cluster gets more slots than this machine has.
_SLURM = {
    "cores": dict.fromkeys(NODES, 64),
    # Every poll lists all the jobs that the controller remembers, and it would schedule anew after each event.
    "settings": {
        "MinJobAge": 10,
        "SchedulerParameters": "sched_min_interval=250000,batch_sched_delay=0,sched_interval=1,bf_interval=5",
    },
}
CLUSTER_OPTIONS = {"slurm": _SLURM, "sge": {"slots": 90}, "pbs": {"slots": 96}, "lsf": {"slots": 96}}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", choices=[*FLAVOURS, "local"], default="slurm-strict")
    parser.add_argument("--view", choices=views.CACHING, help="give callers a caching view (needs root)")
    parser.add_argument("--per-session", type=int, default=500, help="the jobs of one session")
    parser.add_argument("--sessions", type=int, default=4, help="how many run side by side")
    parser.add_argument("--pipelines", type=int, default=6, help="how many each session submits at a time")
    return parser.parse_args()


def start_cluster(name):
    if name == "local":
        return None
    cluster = RemoteCluster.private(name, **CLUSTER_OPTIONS.get(FLAVOURS[name].contact, {}))
    os.environ.update(cluster.environment)
    return cluster


def make_folders(top, view, user, stack):
    library, own = top / "library", top / "soak"
    for folder in (library, own):
        folder.mkdir()
    if user:
        hand_over(top, user)
    uncovered = library
    if view == "cto":  # bindfs would let callers write for as long as it remembers the old modes.
        uncovered = Path(f"/proc/{os.getpid()}/fd/{os.open(library, os.O_RDONLY)}")
    if view:
        views.check()
        stack.enter_context(views.enter(view, library, user))
    return sessions.Folders(library, uncovered, own)


def main():
    options = parse_arguments()
    logging.basicConfig(level=logging.ERROR)
    sys.stdout.reconfigure(line_buffering=True)
    with contextlib.ExitStack() as stack:
        user = ensure_test_user() if os.getuid() == 0 else None
        end_service, pid = start_service(user.pw_uid if user else os.getuid()), os.getpid()
        stack.callback(lambda: os.getpid() == pid and end_service())
        cluster, place = start_cluster(options.cluster), None
        if options.cluster == "slurm-hosts":
            cluster, place = slurm_hosts.go_to_login(cluster), user.pw_dir
        top = Path(tempfile.mkdtemp(prefix="drmaa2test-soak-", dir=place))
        folders = make_folders(top, options.view, user, stack)
        if user:
            become(user)
        # The test user cannot write beside the source, so each Python that starts would compile it again.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(top / "bytecode")
        started = time.monotonic()
        result = sessions.run(cluster, folders, options)
        print(f"{result}, in {time.monotonic() - started:.0f} s")
        if result.problems and cluster:
            (top / "daemons.log").write_text(cluster.logs(100_000))
        if result.problems and place:
            sys.exit("The sessions' files are gone with their hosts")
        if result.problems:
            sys.exit(
                f"The run logs, journals and job folders of the sessions with problems are kept in {top}"
            )
        shutil.rmtree(top, ignore_errors=bool(options.view))  # A view keeps the empty folder.


if __name__ == "__main__":
    main()
