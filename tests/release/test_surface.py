"""The public API is promised for good: it is pinned, documented and typed, and it leaks nothing."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py

from . import surface

# Values whose names, which are mostly the `drmaa` package's or the standard's, say all there is.
SELF_EVIDENT = ("drmaa2py.v1.", "drmaa2py.OperatingSystem", "drmaa2py.CpuArchitecture", "drmaa2py.Rendering")


def test_names_and_signatures_are_as_pinned():
    """Adding is fine: run `python -m tests.release.surface`. Changing or removing a line breaks a promise."""
    assert surface.listing().splitlines() == surface.LISTING.read_text().splitlines()


def test_every_public_module_is_listed():
    root = Path(drmaa2py.__file__).parent
    parts = [path.relative_to(root.parent).with_suffix("").parts for path in root.rglob("*.py")]
    names = {".".join(each).removesuffix(".__init__") for each in parts}
    assert {name for name in names if "._" not in name} == {*surface.MODULES, "drmaa2py.integrations"}


def test_every_public_name_has_a_docstring():
    bare, seen = [], set()
    for name, found in surface.exports():
        if found.path in seen:
            continue
        seen.add(found.path)
        members = surface.members(found) if found.is_class else {}
        for member_name, member in {"": found, **members}.items():
            is_data = member.is_attribute and "property" not in member.labels
            # A plugin's messages and an adapter's arguments are told of in their class's docstring.
            exempt = is_data and (name.startswith(SELF_EVIDENT) or (member_name and name.count(".") > 1))
            if member_name and found.docstring and f"\n    {member_name}: " in found.docstring.value:
                continue  # a struct's fields are in its Attributes section
            if not (member.docstring or exempt or member_name.startswith("__")):
                bare.append(f"{name}.{member_name}".rstrip("."))
    assert len(seen) > 150
    assert not bare, ", ".join(bare)


@pytest.mark.parametrize("package", ["drmaa2py", "drmaa2py.backend", "drmaa2py.futures", "drmaa2py.v1"])
def test_a_package_shows_exactly_what_is_listed(package):
    module = importlib.import_module(package)
    shown = {name for name in dir(module) if name[0] != "_" and not inspect.ismodule(getattr(module, name))}
    listed = {name.rpartition(".")[2] for name, _ in surface.exports() if name.rpartition(".")[0] == package}
    assert shown == listed - {"drms_name", "drms_version", "__version__"}


@pytest.mark.parametrize(
    "name",
    [
        "Job",
        "JobArray",
        "JobSession",
        "MonitoringSession",
        "ReservationSession",
        "Reservation",
        "Allocation",
        "Step",
    ],
)
def test_what_calls_hand_out_cannot_be_built(name):
    for arguments in [(), ("a name",)]:
        with pytest.raises(TypeError, match="argument"):
            getattr(drmaa2py, name)(*arguments)


def test_a_users_program_passes_mypy_strict_and_runs(tmp_path, monkeypatch):
    """Its mistakes carry `type: ignore`, which strict mode reports unless they are caught."""
    pytest.importorskip("mypy")
    program = Path(__file__).with_name("typed_program.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(Path(drmaa2py.__file__).parent.parent))
    monkeypatch.setenv("DRMAA2PY_CONTACT", "local")
    options = ["--strict", "--follow-imports=silent", "--cache-dir=/dev/null"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "-c", program.read_text()], stdout=-1, text=True
    )
    assert checked.returncode == 0, checked.stdout
    assert subprocess.check_output([sys.executable, program], text=True) == "DONE 1.5 2\n"
