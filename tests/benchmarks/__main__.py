"""Print the table of docs/performance.md. Run it on an idle machine."""

import argparse
import multiprocessing
import os
import pkgutil
import sys
import tempfile

GROUPS = {
    "local": "submitting:local",
    "slurm": "submitting:slurm",
    "soon": "submitting:soon",
    "sge": "submitting:sge",
    "htcondor": "htcondor:rows",
    "ssh": "over_ssh:submission",
    "step": "steps:round_trip",
    "notice": "noticing:lone_job",
    "notice-view": "noticing:through_a_view",
    "load": "noticing:under_load",
    "idle": "noticing:idle",
    "import": "startup:importing",
    "scale": "scale:large_session",
    "listing": "listing:rows",
    "command": "command:whole_processes",
    "report": "report:large_reports",
    "packed": "short_commands:on_slurm",
    "packed-rate": "short_commands:rate",
    "packed-functions": "executor:packed",
    "packed-scale": "short_commands:growth",
    "executor": "executor:local",
    "executor-slurm": "executor:slurm",
}


def run(name):
    with tempfile.TemporaryDirectory(prefix="drmaa2py-benchmark-") as folder:
        os.environ["DRMAA2PY_STATE_DIR"] = f"{folder}/state"
        for cells in pkgutil.resolve_name(f"{__package__}.{GROUPS[name]}")(folder):
            print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; all by default")
    chosen = parser.parse_args().groups or GROUPS
    if unknown := set(chosen) - set(GROUPS):
        parser.error(f"no group {', '.join(unknown)}")
    print("| Work | drmaa2py | Others |\n|---|---|---|", flush=True)
    for name in chosen:  # each in a process of its own, since a peer's threads outlive its cluster
        (process := multiprocessing.Process(target=run, args=[name])).start()
        process.join()
        if process.exitcode:
            sys.exit(f"the group {name} failed")


if __name__ == "__main__":
    main()
