"""Each case runs in a new interpreter, since entry points are read from the path."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

import drmaa2py.backend
import drmaa2py_backends

DETECTED = """
from drmaa2py_backends.local import LocalBackend
class Plugin(LocalBackend):
    is_fallback = False
    detect = classmethod(lambda cls, host: True)
"""


@pytest.fixture
def install(tmp_path):
    def add(name, source):
        (tmp_path / f"{name}_plugin.py").write_text(source)
        (info := tmp_path / f"{name}_package-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-package\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[drmaa2py.backends]\n{name} = {name}_plugin:Plugin\n")

    return add


@pytest.fixture
def contact_of(tmp_path):
    def ask(contact):
        program = (
            "import drmaa2py\n"
            f"try: print(drmaa2py.create_job_session(contact={contact!r}).contact)\n"
            "except drmaa2py.Drmaa2Exception as error: print(error)"
        )
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "PATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip()

    return ask


def test_with_no_scheduler_the_default_is_local(contact_of):
    assert contact_of(None) == "local"


def test_one_detected_scheduler_is_the_default_and_two_are_listed(install, contact_of):
    install("alpha", DETECTED)
    assert contact_of(None) == "alpha"
    install("beta", DETECTED)
    assert "found alpha and beta" in contact_of(None)
    assert contact_of("beta") == "beta"


def test_detection_loads_no_backend_whose_command_is_missing(install, contact_of, tmp_path):
    install("alpha", f"open({str(tmp_path / 'loaded')!r}, 'w').close(){DETECTED}")
    with (tmp_path / "alpha_package-1.dist-info" / "entry_points.txt").open("a") as file:
        file.write("[drmaa2py.commands]\nalpha = asub\n")
    assert contact_of(None) == "local"
    assert not (tmp_path / "loaded").exists()
    (tmp_path / "asub").touch(0o755)
    assert contact_of(None) == "alpha"


@pytest.mark.parametrize(
    "source", ["import no_such_module", "Plugin = 3", DETECTED + "    interface_version = 99"]
)
def test_a_broken_plugin_breaks_only_its_own_contact(install, contact_of, source):
    install("broken", source)
    assert "broken-package" in contact_of("broken")
    assert contact_of(None) == "local"


@pytest.mark.parametrize(
    ("contact", "words"),
    [
        ("slrum", "did you mean 'slurm'"),
        ("local?slot=2", "did you mean 'slots'"),
        ("local?slots", "key=value"),
    ],
)
def test_a_misspelt_contact(contact, words):
    with pytest.raises(drmaa2py.InvalidArgumentException, match=words):
        drmaa2py.create_job_session("s", contact)
    assert drmaa2py.get_job_session_names() == []


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname) for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "b":
            yield "drmaa2py.backend", node.attr
        elif isinstance(node, ast.ImportFrom):
            package = (
                ".".join(path.parts[path.parts.index("drmaa2py_backends") : -node.level])
                if node.level
                else ""
            )
            module = ".".join(filter(None, [package, node.module]))
            yield from ((module, alias.name) for alias in node.names)


def test_backends_import_only_the_plugin_interface_and_no_other_backend():
    root = Path(drmaa2py_backends.__file__).parent
    checked = 0
    for path in root.glob("*/**/*.py"):
        own = f"drmaa2py_backends.{path.relative_to(root).parts[0]}"
        for module, name in imports(path):
            if module.split(".")[0] == "drmaa2py":
                assert module == "drmaa2py.backend", path
                assert name in ("b", *drmaa2py.backend.__all__), path
                checked += 1
            elif module.startswith("drmaa2py_backends"):
                assert f"{module}.".startswith(f"{own}."), path
    assert checked > 100


def test_the_core_names_no_backend():
    sources = list(Path(drmaa2py.__file__).parent.glob("**/*.py"))
    assert len(sources) > 30
    assert [path for path in sources if "drmaa2py_backends" in path.read_text()] == []
