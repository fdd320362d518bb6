"""The long form of the soak: many sessions on one cluster, several at a time.

Callers are killed all the time, and each new one first reads its whole session. In one session of all the jobs, that
reading would take nearly all of the time.
"""

import collections
import gc
import importlib
import multiprocessing
import os
import pkgutil
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import drmaa2py
import drmaa2py_backends

from ..callers import Caller
from ..hostile_shell import HOSTILE_SHELL
from ..site import Site
from .judge import Result
from .plan import plan
from .run import SETTINGS, Controller, Soak

#: A session's jobs may wait in the queue behind those of all the others.
_PATIENCE = 600
_PROGRESS_SECONDS = 30
_LOCAL_SLOTS = 32
_UNUSED = ("_cli", "futures", "integrations", "testing", "v1", "__main__")


class Folders(NamedTuple):
    """Each session gets a folder of the same name in each."""

    library: Path
    """What the library reads and writes. A view may cover it."""
    uncovered: Path
    """The same as the file server sees it."""
    soak: Path
    """The run logs, gates and wrappers."""


class _Session(Caller):
    is_daemon = False  # It has children.


def run(cluster, folders, options):
    """`options` are those of the command line."""
    _load_library()
    starts = range(0, options.jobs, options.per_session)
    waiting = collections.deque(enumerate(min(options.per_session, options.jobs - each) for each in starts))
    controller = Controller(min(options.sessions, len(starts)))
    ended = multiprocessing.RawArray("i", len(starts))
    total, running, began, told_at = Result.empty(), {}, time.monotonic(), 0

    def soak(number, jobs):
        site, seed = _site(cluster, folders, str(number)), f"{options.seed}.{number}"
        os.environ.update(HOSTILE_SHELL, PATH=site.path)
        session = Soak(site, seed, at_once=options.pipelines, controller=controller, patience=_PATIENCE)
        try:
            return session.run(plan(jobs, seed), lambda count: ended.__setitem__(number, count))
        finally:
            site.run_log.rename(site.run_log.with_suffix(".kept"))  # This opens every gate.

    while waiting or running:
        if waiting and len(running) < options.sessions:
            number, jobs = waiting.popleft()
            running[number] = _Session(soak, number, jobs)
        for number in [number for number, each in running.items() if each.has_finished(0)]:
            total += _result(number, running.pop(number), folders)
        if (elapsed := time.monotonic() - began) - told_at > _PROGRESS_SECONDS:
            told_at = elapsed
            print(f"{elapsed:5.0f} s: {sum(ended)} of {options.jobs} have ended. Judged: {total.summary}")
        time.sleep(1)
    return total


def _load_library():
    """It loads lazily, so each of the many forked callers would otherwise load it for itself."""
    for package in (drmaa2py, drmaa2py_backends):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            _load(module)
    gc.freeze()


def _load(module):
    if module.name.rpartition(".")[2] not in _UNUSED:
        path = getattr(importlib.import_module(module.name), "__path__", [])
        for inner in pkgutil.iter_modules(path, f"{module.name}."):
            _load(inner)


def _site(cluster, folders, name):
    for folder in (folders.library, folders.soak):
        (folder / name).mkdir()
    site = Site(folders.library / name, cluster, meeting=folders.soak / name, **SETTINGS)
    site.uncovered_job_dir = folders.uncovered / name / site.job_dir.name
    # After each end the library looks through this folder, so it must not hold the library's own files.
    site.working_directory = site.own_folder / "work"
    site.working_directory.mkdir()
    if not cluster:
        site.contact = f"local?slots={_LOCAL_SLOTS}"
    return site


def _result(number, session, folders):
    """The files of a session that has no problem are removed."""
    try:
        result = session.result()
        assert result, "it was killed"
    except AssertionError as error:
        result = Result.empty()
        print(f"session {number}: {error}")
        result.wrong.append(f"it broke off with {str(error).strip().splitlines()[-1]}")
    for problems in (result.lost, result.twice, result.wrong):
        problems[:] = [f"session {number}: {each}" for each in problems]
    if result.problems:
        print(*result.problems, sep="\n")
    else:
        for folder in (folders.uncovered, folders.soak):
            shutil.rmtree(folder / str(number), ignore_errors=True)
    return result
