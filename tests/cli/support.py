"""Running the command as users do: in a process of its own, on pipes or on a terminal."""

import json
import re
import subprocess
import sys

import pexpect

COMMAND = [sys.executable, "-m", "drmaa2py"]
TIMEOUT = 120
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


def drmaa2py(*words, status=0, **options):
    """The finished process, which has exited with `status`."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    stdin = None if "input" in options else subprocess.DEVNULL
    done = subprocess.run([*COMMAND, *map(str, words)], stdin=stdin, timeout=TIMEOUT, **options)
    assert done.returncode == status, done.stderr
    return done


def submit(*words):
    done = drmaa2py("submit", *words)
    assert re.fullmatch(r"\S+\n", done.stdout) and not done.stderr
    return done.stdout.strip()


def listed(*words):
    return json.loads(drmaa2py(*words, "--format", "json").stdout)


def error_line(*words, status=1):
    """The one line with which the command has failed."""
    done = drmaa2py(*words, status=status)
    assert done.stdout == "" and re.fullmatch(r"drmaa2py: .+\n", done.stderr)
    return done.stderr


def on_terminal(*words, columns=80):
    return pexpect.spawn(
        COMMAND[0], [*COMMAND[1:], *words], dimensions=(24, columns), encoding="utf-8", timeout=TIMEOUT
    )


def final_output(child, status=0):
    text = child.read()
    child.close()
    assert child.exitstatus == status, text
    return text


def without_escapes(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
