"""Running an engine's own tests in a pytest of their own, without this project's fixtures and settings."""

import subprocess
import sys
from pathlib import Path


def run_suite(name, folder, *options):
    """The last line of pytest's report on a file in this directory, less the time."""
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-ra",
        "--tb=short",
        "--disable-warnings",
        "--noconftest",
    ]
    command += [
        "-c",
        "/dev/null",
        "-p",
        "no:cacheprovider",
        f"--rootdir={folder}",
        f"--basetemp={folder}/suite",
    ]
    done = subprocess.run(
        [*command, *options, Path(__file__).with_name(name)], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5000:]
    return done.stdout.splitlines()[-1].partition(" in ")[0].split(", ")
