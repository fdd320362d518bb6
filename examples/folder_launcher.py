"""Run each job description in a folder exactly once, if the hardware fits it.

    python examples/folder_launcher.py FOLDER [--watch]

A description is NAME.job.json, with the fields of a JobTemplate and optionally `min_compute_capability`. It is JSON
because half a JSON object never parses, where half a TOML file might, and would run as another job.
Paths start in the folder, and the streams go to NAME.out and NAME.err there.

Each job runs as you. So a file that is another user's, or that everyone may change, is skipped without --trust-others.
"""

import argparse
import glob
import hashlib
import json
import logging
import os
import stat
import sys
import time
from collections import Counter
from pathlib import Path

import drmaa2py as drmaa2

SUFFIX = ".job.json"
"""Not plain .json, which the jobs' own results may be."""
RETRY_SECONDS = 60
"""A skipped description is tried again this often, and whenever it changes."""


def say(text):
    """On one line, whatever a file's name or content holds."""
    logging.info("%s", "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text))


def content(path, trust_others):
    """The open file is judged, since others could swap it after a look at its name."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        is_own = {found.st_uid, path.lstat().st_uid} == {os.geteuid()} and not found.st_mode & stat.S_IWOTH
        if not (is_own or trust_others):
            raise ValueError(
                "another user owns it or can change it, and it would run as you; see --trust-others"
            )
        return file.read()


def read(name, text):
    """The template, and the compute capability that it needs."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"unfinished, or not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise ValueError("expected a JSON object of fields")
    capability = fields.pop("min_compute_capability", None)
    defaults = {"job_name": name, "output_path": f"{name}.out", "error_path": f"{name}.err"}
    template = drmaa2.JobTemplate.from_dict(defaults | fields)
    if capability is not None and type(capability) not in (int, float):
        raise ValueError(f"min_compute_capability: expected a number such as 8.6, got {capability!r}")
    if capability is not None and (template.gpu_type or not template.gpus):
        raise ValueError("min_compute_capability: goes with gpus, and in place of gpu_type")
    return template, capability


def gpu_type_for(count, capability, machines):
    """A type of GPU that is new enough, and of which one machine has enough."""
    seen = set()
    for machine in machines:
        kinds = Counter((gpu.type, gpu.compute_capability) for gpu in machine.gpus or [] if machine.available)
        for (kind, offered), number in kinds.items():
            if number >= count and offered and float(offered) >= capability:
                return kind
            seen.add(f"{number} x {kind} ({offered or 'capability unknown'})")
    found = ", ".join(sorted(seen)) or "none"
    raise ValueError(f"needs {count} x GPU of compute capability {capability} or more; found {found}")


def launch(path, session, monitor, trust_others):
    """The description's job, old or new. The library refuses what else the machines can never meet."""
    name = path.name.removesuffix(SUFFIX)
    template, capability = read(name, content(path, trust_others))
    key = f"{name}.json"  # It holds through kills, and against other launchers.
    if job := session.find_job(key):
        if job.job_template.replace(gpu_type=template.gpu_type) != template:
            raise ValueError(f"changed since it became job {job.job_id}; rename it to run it again")
        return job
    if capability is not None:
        template = template.replace(
            gpu_type=gpu_type_for(template.gpus, capability, monitor.get_all_machines())
        )
    return session.run_job(template, key=key)


def describe(info):
    text = f"job {info.job_id} {info.job_state.name}"
    if info.job_state is not drmaa2.JobState.FAILED:
        return text
    details = info.termination_reason.name, info.exit_status, info.terminating_signal, info.annotation
    return f"{text}: {' '.join(str(detail) for detail in details if detail is not None)}"


def serve(session, monitor, watch, trust_others):
    """Launch and report, for ever or until all jobs have ended. True if every description ran well."""
    tried, jobs, refusals, states = {}, {}, {}, {}
    while True:
        for path in filter(Path.is_file, map(Path, sorted(glob.glob(f"*{SUFFIX}")))):
            try:
                version = path.stat().st_ctime_ns, path.stat().st_size, time.monotonic() // RETRY_SECONDS
                if is_news(tried, path, version):
                    jobs[path] = launch(path, session, monitor, trust_others)
            except (ValueError, OSError, drmaa2.Drmaa2Exception) as error:
                if is_news(refusals, path, str(error)):
                    say(f"{path}: skipped: {error}")
        infos = {path: job.last_info for path, job in jobs.items()}
        for path, info in infos.items():
            if is_news(states, path, info.job_state):
                say(f"{path}: {describe(info)}")
        if not watch and all(info.termination_reason for info in infos.values()):
            return all(states.get(path) is drmaa2.JobState.DONE for path in tried)
        time.sleep(0.5)


def is_news(memory, path, value):
    before, memory[path] = memory.get(path), value
    return value != before


def open_session(contact):
    """The folder's session, which remembers what has run."""
    name = f"launcher-{hashlib.sha256(os.getcwdb()).hexdigest()[:12]}"
    try:
        return drmaa2.create_job_session(name, contact, exist_ok=True)
    except drmaa2.InvalidArgumentException as error:
        if name not in drmaa2.get_job_session_names():
            raise
        sys.exit(
            f"{error}\nA folder stays with its first contact. To run all of it again on another, copy the folder, "
            f"or first forget its jobs with: drmaa2py sessions --destroy {name}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--watch", action="store_true", help="keep looking for new descriptions")
    parser.add_argument("--contact", help="by default the scheduler that is found here")
    parser.add_argument(
        "--trust-others", action="store_true", help="run other users' descriptions too, as you"
    )
    options = parser.parse_args()

    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X", level=logging.INFO)
    os.chdir(options.folder)
    if not (options.watch or glob.glob(f"*{SUFFIX}")):
        sys.exit(f"There is no NAME{SUFFIX} in the folder.")
    with open_session(options.contact) as session, drmaa2.open_monitoring_session(session.contact) as monitor:
        say(f"Session {session.session_name} on {session.contact}")
        return 0 if serve(session, monitor, options.watch, options.trust_others) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (drmaa2.Drmaa2Exception, OSError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("The jobs run on. Repeat the command to pick them up.")
