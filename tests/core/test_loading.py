"""What a program loads, and that structs behave as ordinary classes though they load no attrs."""

import inspect
import pickle
import subprocess
import sys

import pytest

import drmaa2py
from drmaa2py import JobTemplate, Retry, _public, tools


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
