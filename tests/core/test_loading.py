"""What a program loads, and what stands in for attrs and importlib.metadata so that it loads little."""

import copy
import inspect
import pickle
import subprocess
import sys
import zipfile
from importlib import metadata
from typing import ClassVar

import attrs
import pytest

import drmaa2py
from drmaa2py import JobTemplate, Retry, _public
from drmaa2py._model import classes
from drmaa2py._site import plugins


def test_each_name_that_loads_by_itself_is_the_public_one():
    names = " ".join(drmaa2py._NAMES.values()).split()
    assert set(names) <= set(_public.__all__)
    assert all(getattr(drmaa2py, name) is getattr(_public, name) for name in _public.__all__)
    assert not hasattr(drmaa2py, "Struct")
    assert drmaa2py.TimeoutException.__module__ == "drmaa2py"


def test_a_template_loads_no_more_than_the_model():
    program = "import sys, drmaa2py; drmaa2py.JobTemplate(gpus=1); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in loaded if name.startswith("drmaa2py.")} == {"_model"}
    assert "attrs" not in loaded


def declared(by):
    @by.frozen
    class Base:
        KIND: ClassVar[str] = "base"
        name: str
        sizes: tuple = by.Factory(tuple)
        note: str = by.field(default="", eq=False, repr=False)
        _seen: list = by.field(factory=list, init=False, eq=False)

        def label(self):
            return self.name

    @by.frozen(kw_only=True)
    class Derived(Base):
        count: int

        def label(self):
            return f"{super().label()} {self.count}"

    return Derived


@pytest.mark.parametrize("evolve", [classes.evolve, attrs.evolve])
@pytest.mark.parametrize("by", [classes, attrs], ids=lambda by: by.__name__)
def test_our_classes_behave_as_those_of_attrs(by, evolve):
    kind = declared(by)
    one = kind("a", note="x", count=1)
    assert repr(one).endswith("Derived(name='a', sizes=(), _seen=[], count=1)")
    assert (one.label(), one.KIND, hasattr(one, "__dict__")) == ("a 1", "base", False)
    assert len({one, kind("a", count=1), copy.deepcopy(one)}) == 1
    assert one != evolve(one, count=2) == kind("a", count=2)
    assert evolve(one, count=2).note == "x"
    assert one._seen is not evolve(one)._seen
    assert list(inspect.signature(kind).parameters) == ["name", "sizes", "note", "count"]
    with pytest.raises(AttributeError):
        one.name = "b"
    for args, keywords in [(("a",), {}), (("a", (), "", 1), {}), (("a",), {"count": 1, "size": 2})]:
        with pytest.raises(TypeError):
            kind(*args, **keywords)


def test_a_plugin_can_extend_our_classes_with_attrs():
    @attrs.frozen(kw_only=True)
    class Extended(declared(classes)):
        more: int = 0

    assert classes.evolve(Extended("a", count=1), more=2) == Extended("a", count=1, more=2)


def test_a_struct_takes_its_arguments_as_a_function_would():
    assert Retry(3) == Retry(attempts=3, on_exit=75) == attrs.evolve(Retry(2), attempts=3)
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
