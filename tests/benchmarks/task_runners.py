"""Other ways to run many commands: `python task_runners.py NAME COUNT SLOTS COMMAND...`.

It prints the seconds from handing over the commands until all have ended, without the start of any server.
"""

import importlib.util
import shutil
import socket
import subprocess
import sys
import tempfile
import time

# HyperQueue's server listens on every address, so it gets a network of its own that has only loopback.
_APART = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"',
    "sh",
]


def _timed(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def last_words(count):
    """All differ, and `sleep` takes each for no time at all."""
    return [f"0e{n}" for n in range(count)]


def _commands(count, command):
    return [[*command, word] for word in last_words(count)]


def _fed(argv, count):
    return _timed(lambda: subprocess.run(argv, input="\n".join(last_words(count)), text=True, check=True))


def xargs(count, slots, command):
    return _fed(["xargs", "-n1", f"-P{slots}", *command], count)


def gnu_parallel(count, slots, command):
    return _fed(["parallel", f"-j{slots}", *command], count)


def dask(count, slots, command):
    from distributed import Client

    here = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with Client(n_workers=1, threads_per_worker=slots, **here) as client:
        return _timed(lambda: client.gather(client.map(subprocess.check_call, _commands(count, command))))


def hyperqueue(count, slots, command):
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("HyperQueue runs only in a private network namespace")

    def run():
        job = Job(default_workdir=folder)
        for each in _commands(count, command):
            job.program(each)
        assert client.wait_for_jobs([client.submit(job)])

    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(slots)) as cluster:
        client = cluster.client()
        return _timed(run)


RUNNERS = {"xargs": xargs, "GNU parallel": gnu_parallel, "Dask": dask, "HyperQueue": hyperqueue}


def why_skipped(name):
    if name == "HyperQueue" and subprocess.call(["env", *_APART, "true"], stderr=subprocess.DEVNULL):
        return "no private network namespace"
    is_there = {
        "GNU parallel": shutil.which("parallel"),
        "Dask": importlib.util.find_spec("distributed"),
        "HyperQueue": importlib.util.find_spec("hyperqueue"),
    }
    return None if is_there.get(name, True) else "not installed"


def argv(name, count, slots, command):
    return [
        *_APART * (name == "HyperQueue"),
        sys.executable,
        __file__,
        name,
        str(count),
        str(slots),
        *command,
    ]


if __name__ == "__main__":
    print(RUNNERS[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
