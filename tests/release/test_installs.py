"""The wheel is whole, and works with only what it requires. install_matrix.py has the checks that need a network."""

import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from ..pages import ROOT
from .installing import Newcomer, build

PACKAGES = [ROOT / "drmaa2py", ROOT / "backends/drmaa2py_backends", *(ROOT / "adapters").iterdir()]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dist"))[1]


def described(wheel):
    (folder,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    return metadata.PathDistribution(folder)


def required_by(distribution):
    """Without extras, and all the way down."""
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield (found := metadata.distribution(requirement.name))
            yield from required_by(found)


def test_the_wheel_holds_its_packages_whole_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    sources = {
        str(path.relative_to(package.parent))
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert shipped == sources
    assert {"drmaa2py/py.typed", "drmaa2py_backends/py.typed", "drmaa2py/_script/job.sh"} <= shipped


def test_the_wheel_declares_its_command_backends_and_licence(wheel):
    distribution = described(wheel)
    assert {(point.group, point.name) for point in distribution.entry_points} == {
        ("console_scripts", "drmaa2py"),
        *(("drmaa2py.backends", name) for name in ("local", "slurm", "sge", "pbs", "lsf", "htcondor")),
        *(("drmaa2py.commands", name) for name in ("slurm", "sge", "pbs", "lsf", "htcondor")),
    }
    assert distribution.metadata["License-Expression"] == "Apache-2.0"
    assert "Apache License" in distribution.read_text("licenses/LICENSE")


def test_the_readme_works_from_the_wheel_with_no_extra(wheel, tmp_path):
    user = Newcomer(tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    # With no network, the requirements are borrowed from this environment.
    for needed in required_by(described(wheel)):
        for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(needed.locate_file(name))
    user.pip_install("--no-index", wheel)
    user.follows_the_readme()
    user.run("python", "-c", "from drmaa2py_backends import htcondor, lsf, pbs, sge, slurm")
