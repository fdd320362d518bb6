"""The process that owns a pytest run's clusters, and stays root when pytest does not.

Usage: python -m tests.clusters.service CLIENT_UID PYTEST_PID. It prints the path of its socket, then serves
until it is told to leave or pytest is gone. Whoever can open the socket can run commands as the service's
user, so the socket lies in a folder that only the client's user can enter.
"""

import collections
import contextlib
import itertools
import os
import shutil
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Listener

from . import SERVERS, ClusterError, views
from .base import SHARED_TEMP


class ClusterService:
    """Each public method is a request that `remote.py` can send."""

    def __init__(self):
        self.leaving = threading.Event()
        self._clusters = {}
        self._keys = itertools.count()
        self._locks = collections.defaultdict(threading.Lock)
        self._shared = {}
        self._shared_locks = {name: threading.Lock() for name in SERVERS}

    def shared(self, name, options):
        """Describe the run's one cluster of this kind. A failure to start is kept, and not tried again."""
        kind = name, repr(options)
        with self._shared_locks[name]:
            if kind not in self._shared:
                try:
                    self._shared[kind] = self.private(name, options)
                except ClusterError as error:
                    self._shared[kind] = error
        if isinstance(self._shared[kind], ClusterError):
            raise self._shared[kind]
        return self._shared[kind]

    def private(self, name, options):
        """Start a new cluster, and describe it."""
        key, cluster = next(self._keys), SERVERS[name](**options)
        with self._locks[key]:
            self._clusters[key] = cluster
            if self.leaving.is_set():
                raise ClusterError("the test run is over")
            cluster.start()
        return {
            "key": key,
            "name": name,
            "contact": cluster.contact,
            "folder": cluster.folder,
            "administrator": cluster.administrator,
            "variables": cluster.variables,
            "traits": cluster.traits,
            "program_folders": cluster.program_folders,
        }

    def call(self, key, method, args, kwargs):
        return getattr(self._clusters[key], method)(*args, **kwargs)

    def run_in_view(self, *args):
        return views.run(*args)

    def stop(self, key):
        with self._locks[key]:
            self._clusters[key].stop()

    def leave(self):
        self.leaving.set()

    def stop_all(self):
        self.leave()
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.stop, list(self._clusters)))


def answer(service, connection):
    with connection, contextlib.suppress(EOFError, OSError):  # The client may be gone.
        request, args = connection.recv()
        try:
            reply = (getattr(service, request)(*args), None)
        except Exception as error:
            reply = (None, error)
        connection.send(reply)


def accept(service, listener):
    with contextlib.suppress(OSError):  # The listener was closed.
        while True:
            threading.Thread(target=answer, args=(service, listener.accept()), daemon=True).start()


def main(client_uid, pytest_pid):
    service = ClusterService()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: service.leave())
    folder = tempfile.mkdtemp(prefix="drmaa2test-service-", dir=SHARED_TEMP)
    try:
        with Listener(os.path.join(folder, "socket"), backlog=64) as listener:
            os.chown(listener.address, client_uid, -1)
            os.chown(folder, client_uid, -1)
            threading.Thread(target=accept, args=(service, listener), daemon=True).start()
            print(listener.address, flush=True)
            # A pipe would not do to notice pytest's end: children that it forked would hold it open.
            while os.getppid() == pytest_pid and not service.leaving.wait(0.2):
                pass
    finally:
        shutil.rmtree(folder)
        service.stop_all()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
