"""Ways to run the suite, or parts of it."""

import re
import subprocess
import sys

from drmaa2py.testing import Conformance

PATIENCE = 120


def only(keep):
    """A base class with just those tests of the suite whose `topic__claim` passes `keep`."""
    tests = [name for name in dir(Conformance) if name.startswith("test_")]
    dropped = {name: None for name in tests if not keep(name.removeprefix("test_"))}
    return type("Part", (Conformance,), {**dropped, "patience": PATIENCE})


def run_command(contact, *options):
    command = [sys.executable, "-m", "drmaa2py.testing", contact, f"--patience={PATIENCE}", *options]
    # Hypothesis's plugin is slow to load, and the suite has no use for it.
    return subprocess.run(
        [*command, "-p", "no:hypothesispytest"], capture_output=True, text=True, check=False
    )


def table(done):
    """The rows that a run of the command printed, as {text: result}."""
    _, title, rows = done.stdout.partition("what works on")
    assert title, done.stdout + done.stderr
    return {text: result for result, text in re.findall(r"^  (works|skipped|FAILS) +(.*)$", rows, re.M)}
