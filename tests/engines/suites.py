"""The engines' own test suites, which their wheels often leave out. Nothing of them is kept in this repository."""

import importlib.metadata
import subprocess
import sys
import tarfile
from pathlib import Path


def source_of(distribution, folder):
    """Unpack the source archive of the installed version under `folder`, and return the root of the source.

    It needs a package index, so a test that calls it is `slow`. Give it a folder from `tmp_path_factory`.
    """
    wanted = f"{distribution}=={importlib.metadata.version(distribution)}"
    target = Path(folder, distribution)
    download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir", f"--dest={target}"]
    done = subprocess.run([*download, f"--no-binary={distribution}", wanted], capture_output=True, text=True)
    assert done.returncode == 0, f"pip cannot get the source archive of {wanted}:\n{done.stdout}{done.stderr}"
    (archive,) = target.glob("*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(target)
    (root,) = (path for path in target.iterdir() if path.is_dir())
    return root
