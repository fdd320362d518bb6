"""Neither a signal handler nor a forked child meets a module that is half loaded."""

import subprocess
import sys

import drmaa2py

CANCEL = """
import sys, threading, drmaa2py

def note(event, arguments):
    if event == "import" and threading.current_thread() is threading.main_thread():
        loaded.append(arguments[0])

session, loaded = drmaa2py.open_job_session("held"), []
sys.addaudithook(note)
session.terminate_all()
print(*loaded, end="")
"""
FORK = """
import os, signal, sys, threading, drmaa2py

session = drmaa2py.create_job_session(contact="local")
loading, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)

def stall(frame, *_):
    if frame.f_code.co_name == "<module>" and frame.f_code.co_filename.endswith("subscription.py"):
        loading.set()
        forking.wait()

threading.settrace(stall)
threading.Thread(target=session.subscribe, args=[id]).start()
loading.wait()
if not (child := os.fork()):
    signal.alarm(60)
    session.subscribe(id)
    os._exit(0)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_a_cancel_loads_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(tmp_path))
    with drmaa2py.create_job_session("held", "local") as session:
        job = session.run_job(drmaa2py.JobTemplate(remote_command="true", submit_as_hold=True))
        assert subprocess.check_output([sys.executable, "-c", CANCEL], text=True) == ""
        assert job.wait_terminated(100).termination_reason is drmaa2py.TerminationReason.CANCELLED


def test_a_fork_waits_for_another_threads_import(tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(tmp_path))
    subprocess.run([sys.executable, "-c", FORK], check=True)
