"""The long form of the soak, on a cluster of its own."""

import argparse
import contextlib
import logging
import os
import shutil
import sys
import tempfile
import time

from ...clusters import FLAVOURS, views
from ...clusters.remote import RemoteCluster, start_service
from ...clusters.user import become, ensure_test_user, hand_over
from ..hostile_shell import HOSTILE_SHELL
from ..site import Site
from .plan import plan
from .run import SETTINGS, Soak


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults.soak", description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cluster", choices=[*FLAVOURS, "local"], default="slurm-strict")
    parser.add_argument("--view", choices=views.CACHING, help="give callers a caching view (needs root)")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    with contextlib.ExitStack() as stack:
        user = ensure_test_user() if os.getuid() == 0 else None
        stack.callback(start_service(user.pw_uid if user else os.getuid()))
        folder = tempfile.mkdtemp(prefix="drmaa2test-soak-")
        if user:
            hand_over(folder, user)
        if arguments.view:
            views.check()
            stack.enter_context(views.enter(arguments.view, folder, user))
        if user:
            become(user)
        cluster = None if arguments.cluster == "local" else RemoteCluster.private(arguments.cluster)
        os.environ.update(cluster.environment if cluster else {})
        site = Site(folder, cluster, **SETTINGS)
        os.environ.update(HOSTILE_SHELL, PATH=site.path)
        started = time.monotonic()
        result = Soak(site, arguments.seed).run(plan(arguments.jobs, arguments.seed))
        print(f"{result}, in {time.monotonic() - started:.0f} s")
        if result.problems:
            sys.exit(f"The run log, the journal and the job folder are kept in {folder}")
        shutil.rmtree(folder, ignore_errors=bool(arguments.view))  # A view keeps the empty folder.


if __name__ == "__main__":
    main()
