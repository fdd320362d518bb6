"""Round trips for a submission over SSH, told by how much longer it takes on a slow line."""

import asyncio
import contextlib
import functools
import os
import shlex
import subprocess
import threading
from pathlib import Path

import drmaa2py as drmaa2
from tests.clusters.sshd import ALIAS, Sshd, in_front_of, wrap_ssh

from .submitting import BARE
from .support import TRUE, medians, running, show

WORK = "One Slurm submission over SSH"
ROUND_TRIP = 0.5


class Line:
    """A relay on loopback that holds everything back by `delay` seconds, in each direction."""

    def __init__(self, far_port):
        self.delay, self._far_port, self._loop = 0, far_port, asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1"))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _relay(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._far_port)
        await asyncio.gather(self._pass_on(near_reader, far_writer), self._pass_on(far_reader, near_writer))

    async def _pass_on(self, reader, writer):
        due = 0
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                due = max(self._loop.time() + self.delay, due + 1e-6)  # in order, even as the delay changes
                self._loop.call_at(due, writer.write, data)
        writer.close()


@contextlib.contextmanager
def _line_to(cluster, folder):
    """Makes `ssh` lead over a `Line` to a new sshd, on one shared connection."""
    server = Sshd(**in_front_of(cluster))
    server.start()
    try:
        far = server.describe()
        cluster.enrol(far["user"])
        line, config = Line(far["port"]), Path(folder, "ssh_config")
        config.write_text(
            f"Port {line.port}\nHostKeyAlias [127.0.0.1]:{far['port']}\n"
            f"ControlPath {folder}/control\n{(server.folder / 'ssh_config').read_text()}"
        )
        wrap_ssh(Path(folder), config)
        os.environ["PATH"] = folder + os.pathsep + os.environ["PATH"]
        yield line
    finally:
        server.stop()


def submission(folder):
    """No job starts, since running jobs would compete with the submitter for the cores."""
    if os.getuid() != 0:
        yield WORK, "not measured: the test sshd needs root", ""
        return
    with running("slurm") as cluster, _line_to(cluster, folder) as line:
        cluster.admin(["scontrol", "update", "PartitionName=batch", "State=DOWN"])
        sbatch = shlex.join(
            ["env", f"SLURM_CONF={os.environ['SLURM_CONF']}", "PATH=/usr/bin", *BARE["slurm"]]
        )
        session = drmaa2.create_job_session("benchmark", f"slurm+ssh://{ALIAS}")
        ways = {
            "ours": lambda: session.run_job(TRUE),
            "bare": lambda: subprocess.run(
                ["ssh", ALIAS, sbatch], input=b"#!/bin/sh\ntrue\n", capture_output=True, check=True
            ),
        }

        def submit(way, round_trip):
            line.delay = round_trip / 2
            ways[way]()

        cases = [(way, round_trip) for round_trip in (0, ROUND_TRIP) for way in ways]
        # In batches, since the first after a change may queue behind what the slow line still holds.
        times = medians({case: functools.partial(submit, *case) for case in cases}, 2, 5)
        drmaa2.destroy_session("benchmark")
    trips = {way: (times[way, ROUND_TRIP] - times[way, 0]) / ROUND_TRIP for way in ways}
    figures = {way: f"{trips[way]:.1f} round trips, and {show(times[way, 0])} on loopback" for way in ways}
    bare = f"bare `ssh host sbatch` on the open connection: {figures['bare']}"
    yield WORK, figures["ours"], bare
