"""The library is a good guest in its caller's process, and keeps the user's state and variables private."""

import json
import logging
import os
import re
import stat
import subprocess
import sys
from pathlib import Path

from .callers import elsewhere
from .site import DONE, PATIENCE, ending, until

SHOW_JOB = {
    "slurm": ("scontrol", "-dd", "show", "job"),
    "sge": ("qstat", "-j"),
    "pbs": ("qstat", "-f", "-w"),
    "lsf": ("bjobs", "-UF"),
    "htcondor": ("condor_q", "-long"),
}

IMPORTER = """
import json, os, sys, threading
work = []

def watch(event, args):
    if event == "open":
        if args[2] & (os.O_WRONLY | os.O_RDWR) or not str(args[0]).endswith((".py", ".pyc")):
            work.append([event, str(args[0])])
    elif event.startswith(("subprocess.", "socket.", "_thread.start", "os.mkdir", "os.putenv", "os.fork")):
        work.append([event])

sys.addaudithook(watch)
import drmaa2py
lazy = [name for name in sys.modules if name.startswith(("drmaa2py_backends", "pexpect", "dateutil", "asyncio"))]
print(json.dumps([work, lazy, threading.active_count()]))
"""

USER = """
import json, logging, os, signal, sys

def process_state():
    mask = os.umask(0o027)
    handlers = [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())]
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return handlers, blocked, dict(os.environ), os.getcwd(), mask, list(logging.root.handlers), sys.excepthook

def watch(event, args):
    assert not (event == "socket.__new__" and args[1] not in (-1, 1)), "a network socket"

os.umask(0o027)
before = process_state()
sys.addaudithook(watch)
import drmaa2py
settings, template = map(json.loads, sys.argv[2:])
with drmaa2py.create_job_session("s", sys.argv[1], settings=drmaa2py.Settings.from_dict(settings)) as session:
    job = session.run_job(drmaa2py.JobTemplate.from_dict(template), key="k")
    assert job.as_future().result().exit_status == 0
    job.get_info()
    job.reap()
assert process_state() == before
"""


def test_importing_does_no_work():
    done = subprocess.run([sys.executable, "-B", "-c", IMPORTER], capture_output=True, check=True)
    assert json.loads(done.stdout) == [[], [], 1]


def test_running_a_job_leaves_the_process_as_it_was_and_prints_nothing(make_site, backend):
    site = make_site(backend)
    structs = [
        json.dumps(each.to_dict()) for each in (site.settings, site.job(then="echo out; echo err >&2"))
    ]
    command = [sys.executable, "-c", USER, site.contact, *structs]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_local_supervisor_has_no_network_socket(make_site):
    site = make_site("local")
    job = site.session().run_job(site.job(then="ls -l /proc/$PPID/fd; cat /proc/net/unix"))
    assert ending(job) == DONE
    descriptors, _, unix_sockets = job.read_output().partition("RefCount")
    inodes = re.findall(r"socket:\[(\d+)\]", descriptors)
    assert inodes
    assert set(inodes) <= set(unix_sockets.split())


def open_to_others(folder):
    """What another user could read or change, starting from a folder that is open to all."""
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if not stat.S_ISLNK(mode) and mode & 0o077:
            yield path


def holding(secret, *folders):
    found = subprocess.run(
        ["grep", "-rlF", "-f", "-", *folders], input=secret, capture_output=True, text=True
    )
    return [Path(line) for line in found.stdout.splitlines()]


def test_state_is_private_whatever_the_umask(make_site, backend):
    site = make_site(backend)

    def work():
        os.umask(0)
        site.state_dir.mkdir()
        site.job_dir.mkdir()
        session = site.session()
        jobs = [session.run_job(site.job(), key="k"), *session.run_bulk_jobs(site.job(), 1, 2).jobs]
        return [ending(job) for job in jobs]

    assert elsewhere(work) == [DONE] * 3
    assert [*open_to_others(site.state_dir), *open_to_others(site.job_dir)] == []


def test_the_inherited_environment_reaches_the_job_and_nothing_else(make_site, backend, monkeypatch, caplog):
    site = make_site(backend)
    secret = os.urandom(12).hex()
    monkeypatch.setenv("API_TOKEN", secret)
    caplog.set_level(logging.DEBUG, "drmaa2py")
    session = site.session()
    template = site.job(then='echo "$API_TOKEN" | tr a-f A-F', gate="go", submit_as_hold=True)
    single, array = session.run_job(template), session.run_bulk_jobs(template, 1, 2)
    jobs = [single, *array.jobs]
    cancelled = session.run_job(template)

    public = [str(session.render(template)), *site.wrappers.calls()]
    if site.cluster:
        public.append(site.ask(*SHOW_JOB[site.kind], jobs[0].job_id))
    for path in holding(secret, site.state_dir, site.job_dir):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert path not in site.journal()

    cancelled.terminate()
    single.release()
    array.release()
    until(lambda: len(site.runs()) == 3)
    public.append(subprocess.run(["ps", "-e", "-ww", "-o", "args"], capture_output=True, text=True).stdout)
    site.open_gate()
    infos = session.wait_all_terminated([*jobs, cancelled], PATIENCE)
    assert [job.read_output() for job in jobs] == [f"{secret.upper()}\n"] * 3
    public += [repr(infos), *(repr(vars(record)) for record in caplog.records), *site.wrappers.calls()]
    assert [text for text in public if secret in text] == []
    until(lambda: not holding(secret, site.state_dir, site.job_dir), "the stored variables to be removed")
