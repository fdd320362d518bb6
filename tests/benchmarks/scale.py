"""What a large session costs."""

import io
import json
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

import drmaa2py as drmaa2

from .support import TRUE, running, show

HELD = TRUE.replace(submit_as_hold=True)
REOPEN = """
import sys, drmaa2py
jobs = drmaa2py.open_job_session(sys.argv[1]).get_jobs()
done = sum(job.get_state()[0] is drmaa2py.JobState.DONE for job in jobs)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(done, int(peak.split()[1]) * 1024 / 1e6)
"""
FILE_SIZE = 8 << 20
FILE_EVENTS = ("open", "os.listdir", "os.mkdir", "os.symlink", "os.rename", "os.remove")


def _store_copies(name, submit, copies):
    """Replace a session's journal by `copies` of its real entries, since really running them all takes too long."""
    with drmaa2.create_job_session(name, "local") as session:
        session.wait_all_terminated(submit(session))
    state = Path(os.environ["DRMAA2PY_STATE_DIR"])
    log, real = state / "journals" / os.readlink(state / "sessions" / name) / "log", {}
    for file in log.iterdir():
        real |= {entry["op"]: entry for entry in map(json.loads, file.read_text().splitlines())}
        file.unlink()
    files = [io.StringIO()]
    for line in map(_line, copies(real["intent"], real["placed"], real["ended"])):
        files += [io.StringIO()] if files[-1].tell() > FILE_SIZE else []
        files[-1].write(line)
    for number, file in enumerate(files):
        (log / f"{int(time.time()):010}.copy.{number:08x}.closed").write_text(file.getvalue())


def _line(entry):
    text = json.dumps({key: value for key, value in entry.items() if key != "crc"}, separators=(",", ":"))
    return f'{text[:-1]},"crc":"{zlib.crc32(text[:-1].encode()):08x}"}}\n' if "crc" in entry else f"{text}\n"


def store_singles(name, count):
    def copies(intent, placed, ended):
        for n in range(count):
            token = {"token": f"{intent['token'][:8]}{n:010x}"}
            yield intent | token | {"serial": n, "templates": [intent["templates"][0] | {"args": [str(n)]}]}
            yield placed | token | {"id": str(n + 1)}
            yield ended | token

    _store_copies(name, lambda session: [session.run_job(TRUE)], copies)


def store_array(name, count):
    def copies(intent, placed, ended):
        yield intent | {"count": count, "part_size": count}
        yield placed | {"count": count}
        yield from (ended | {"n": n, "at": ended["at"] - 3600} for n in range(count))

    _store_copies(name, lambda session: session.run_bulk_jobs(TRUE, 1, 2).jobs, copies)


def _reopen(store, count):
    """Seconds and megabytes of a whole process that opens the session and reads every job's state."""
    store(name := f"{store.__name__}-{count}", count)
    began = time.perf_counter()
    done, megabytes = subprocess.check_output([sys.executable, "-c", REOPEN, name]).split()
    assert int(done) == count
    return time.perf_counter() - began, float(megabytes)


def _reopening():
    seconds, megabytes = _reopen(store_singles, 100_000)
    yield (
        "Reopening 100,000 jobs that were submitted one by one",
        f"{show(seconds)} and {megabytes:.0f} MB",
        "",
    )
    small, large = _reopen(store_array, 100_000), _reopen(store_array, 1_000_000)
    yield "Reopening 100,000 array tasks", f"{show(small[0])} and {small[1]:.0f} MB", ""
    growth = f"{large[0] / small[0]:.1f}x the time and {large[1] / small[1]:.1f}x the memory"
    yield "Reopening 1,000,000 array tasks", f"{show(large[0])} and {large[1]:.0f} MB: {growth}", ""


def _file_operations(session, counter):
    before = counter[0]
    session.wait_all_terminated([session.run_job(TRUE) for _ in range(20)])
    return (counter[0] - before) / 20


def large_session(folder):
    yield from _reopening()
    counter = [0]

    def count(event, arguments):
        counter[0] += event in FILE_EVENTS and folder in f"{arguments[:2]}"

    settings = {"MaxArraySize": 100_001, "MaxJobCount": 200_000}
    with running("slurm", settings=settings), drmaa2.create_job_session(contact="slurm") as session:
        sys.addaudithook(count)
        small = _file_operations(session, counter)
        jobs = session.run_bulk_jobs(HELD, 1, 100_000).jobs
        large = _file_operations(session, counter)
        began = time.process_time()
        try:
            session.wait_all_terminated(jobs, timeout=60)
        except drmaa2.TimeoutException:
            share = (time.process_time() - began) / 60
    yield "Waiting a minute on 100,000 Slurm tasks", f"{share:.1%} of a core", ""
    figure = f"{small:.0f} in a new session, {large:.0f} beside 100,000 tasks"
    yield "The caller's file operations for each Slurm job", figure, ""
