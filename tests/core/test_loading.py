"""What a program loads, and what stands in for importlib.metadata so that it loads little."""

import inspect
import pickle
import subprocess
import sys
import zipfile
from importlib import metadata

import pytest

import drmaa2py
from drmaa2py import JobTemplate, Retry, _public, tools
from drmaa2py._site import plugins


def test_each_name_that_loads_by_itself_is_the_public_one():
    names = " ".join(drmaa2py._NAMES.values()).split()
    assert set(names) <= set(_public.__all__)
    assert all(getattr(drmaa2py, name) is getattr(_public, name) for name in _public.__all__)
    assert all(getattr(tools, name).__name__ == name for name in tools.__all__)
    assert not hasattr(drmaa2py, "Struct")
    assert drmaa2py.TimeoutException.__module__ == "drmaa2py"


def test_a_template_loads_no_more_than_the_model():
    program = "import sys, drmaa2py; drmaa2py.JobTemplate(gpus=1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("drmaa2py.")} == {"_model"}
    assert "attrs" not in loaded


def test_a_struct_takes_its_arguments_as_a_function_would():
    assert Retry(3) == Retry(attempts=3, on_exit=75) == Retry(2).replace(attempts=3)
    assert inspect.signature(JobTemplate).parameters["gpus"].default is None
    for call in (Retry, lambda: Retry(1, 2), lambda: Retry(1, attempts=1), lambda: JobTemplate(gpu=1)):
        with pytest.raises(TypeError):
            call()
    assert pickle.dumps(JobTemplate(gpus=1, nodes=2)) == pickle.dumps(JobTemplate(nodes=2, gpus=1, args=None))


def test_entry_points_are_those_that_the_standard_library_finds(tmp_path, monkeypatch):
    files = {
        "new/a_b-2.dist-info": "[drmaa2py.backends]\r\n# gone = x:Y\r\n\r\none=new.module : Outer.Inner [extra]\r\n",
        "old/A.B-1.dist-info": "[drmaa2py.backends]\nhidden = old:Plugin\n",
        "old/c.egg-info": "[console_scripts]\ntool = c:main\n[drmaa2py.backends]\ntwo = c:Plugin\n",
    }
    for folder, text in files.items():
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "entry_points.txt").write_text(text)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("d-1.dist-info/METADATA", "Name: d\n")
        archive.writestr("d-1.dist-info/entry_points.txt", "[drmaa2py.backends]\nthree = d:Plugin\n")

    def found_with(*added):
        monkeypatch.setattr(sys, "path", [str(tmp_path / each) for each in added])
        found = {name: plugin.value for name, plugin in plugins.installed().items()}
        assert found == {each.name: each.value for each in metadata.entry_points(group="drmaa2py.backends")}
        monkeypatch.undo()
        return set(found)

    assert found_with("new", "old", "missing") == {"one", "two"}
    assert found_with("all.zip") == {"three"}
