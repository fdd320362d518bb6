"""The files of release 0.1.0, from git's history. A source archive or a shallow clone has none."""

import functools
import io
import subprocess
import zipfile

import pytest

from ..pages import ROOT, samples_in

COMMIT = "bf5252c46840bd7b5e25d9b04f8f8a8dab742696"
PATHS = ["README.md", "docs", "examples", "drmaa2py", "backends"]


@functools.cache
def _archive():
    # Git looks for no repository that is another user's, but it takes one that is named.
    command = ["git", f"--git-dir={ROOT / '.git'}", "archive", "--format=zip", "-0", COMMIT, *PATHS]
    try:
        return zipfile.ZipFile(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))
    except (OSError, subprocess.CalledProcessError):
        return None


needs_history = pytest.mark.skipif(not _archive(), reason=f"needs git, and the commit {COMMIT[:7]}")


def read(name):
    return _archive().read(name).decode()


def samples(language):
    for name in _archive().namelist() if _archive() else ():
        if name.endswith(".md"):
            yield from samples_in(read(name), name, language)


def unpack(prefix, folder):
    _archive().extractall(folder, [name for name in _archive().namelist() if name.startswith(prefix)])
