"""Every way to install, on each Python. It needs a package index, so only `make installs` runs it."""

import os
import sys

import pytest

from ..pages import ROOT, samples
from .installing import Newcomer, build, run

PYTHONS = os.environ.get("DRMAA2TEST_PYTHONS", "").split() or [sys.executable]
EXTRAS = ["cli", "dask", "examples", "futures", "parsl", "testing"]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    archive, wheel = build(folder)
    # Git clones no checkout that is another user's, but it reads one that is named.
    run("git", f"--git-dir={ROOT / '.git'}", "bundle", "create", folder / "bundle", "HEAD")
    run("git", "clone", "--bare", folder / "bundle", folder / "repository.git")
    return {"wheel": wheel, "archive": archive, "git": f"git+file://{folder}/repository.git"}


@pytest.mark.parametrize("source", ["wheel", "archive", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_the_readme_works(python, source, sources, tmp_path):
    user = Newcomer(tmp_path, python)
    user.pip_install(sources[source])
    user.follows_the_readme()


def with_lowest_versions(folder, wheel, extras):
    """On the first Python, which should be the oldest: old releases have no wheels for new ones."""
    user = Newcomer(folder, PYTHONS[0])
    lowest = ["--resolution=lowest-direct", f"--requirements={ROOT}/pyproject.toml"]
    lowest += [f"--extra={name}" for name in extras]
    run(sys.executable, "-m", "uv", "pip", "install", f"--python={user.python}", *lowest, cwd=folder)
    user.pip_install("--no-index", wheel)
    return user


def test_the_lowest_requirements_work(sources, tmp_path):
    user = with_lowest_versions(tmp_path, sources["wheel"], [])
    user.follows_the_readme()


def test_the_lowest_extras_work(sources, tmp_path):
    user = with_lowest_versions(tmp_path, sources["wheel"], EXTRAS)
    user.follows_the_readme()
    assert "name: local" in user.run("drmaa2py", "queues", "--format", "yaml")
    assert "works" in user.run("python", "-m", "drmaa2py.testing", "local", "-k", "outcomes__ or spawn")
    for sample in samples("python", [ROOT / "docs/embedding.md"]):
        assert user.run_sample(sample).strip() == sample.output.strip()
