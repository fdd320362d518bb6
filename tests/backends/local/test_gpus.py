"""GPUs. The names, sizes and messages are from real nvidia-smi output; the UUIDs in LISTING are made up."""

import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drmaa2py.backend import Gpu, InvalidArgumentException, JobState
from drmaa2py_backends.local import gpus

from .support import GATE, until

LISTING = """\
0, GPU-aaaa1111-0000-0000-0000-000000000000, NVIDIA A100-SXM4-80GB, 81920 MiB, 8.0
1, GPU-bbbb2222-0000-0000-0000-000000000000, NVIDIA A100-SXM4-80GB, 81920 MiB, 8.0
2, GPU-cccc3333-0000-0000-0000-000000000000, NVIDIA L40S, 46068 MiB, 8.9
3, GPU-dddd4444-0000-0000-0000-000000000000, NVIDIA GB10, [N/A], 12.1
"""
REPORT = 'echo "$CUDA_VISIBLE_DEVICES" >> devices'
HOLD = f"{REPORT}; {GATE}"


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    install(f"printf '{LISTING}'")
    return install


def test_the_machine_lists_its_gpus(pool, nvidia_smi):
    assert pool.backend.machines(None)[0].gpus[1:] == [
        Gpu(type="NVIDIA A100-SXM4-80GB", memory="80G", compute_capability="8.0"),
        Gpu(type="NVIDIA L40S", memory="46068M", compute_capability="8.9"),
        Gpu(type="NVIDIA GB10", compute_capability="12.1"),
    ]


def test_a_recorded_answer_of_driver_580(pool, nvidia_smi):
    nvidia_smi("echo '0, GPU-8c1d2db9-82c5-1760-f509-65ffbcffe984, NVIDIA H200, 143771 MiB, 9.0'")
    expected = Gpu(type="NVIDIA H200", memory="143771M", compute_capability="9.0")
    assert pool.backend.machines(None)[0].gpus == [expected]


def test_an_old_driver_is_asked_again_without_the_compute_capability(pool, nvidia_smi):
    nvidia_smi(
        """case $1 in *compute_cap) echo 'Field "compute_cap" is not a valid field to query.'; exit 2; esac
        echo '0, GPU-aaaa, Tesla T4, 15360 MiB'"""
    )
    assert pool.backend.machines(None)[0].gpus == [Gpu(type="Tesla T4", memory="15G")]


def test_a_broken_driver_means_no_gpus(pool, nvidia_smi):
    nvidia_smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert pool.backend.queues(None)[0].total_gpus == 0


@given(st.text() | st.lists(st.sampled_from([*LISTING.split(","), "", "-1", "nan", "0 MiB"])).map(",".join))
def test_any_listing_can_be_read(text):
    assert all(device.key.isdecimal() for device in gpus.parse_devices(text))


@pytest.mark.parametrize(
    ("callers", "count", "expected"),
    [
        (None, None, ["0", "1", "2", "3"]),
        (None, 2, ["0", "1"]),
        (None, 5, ["0", "1", "2", "3", "4"]),
        ("", None, []),
        ("3,1", None, ["3", "1"]),
        ("3,1", 1, ["3"]),
        ("0,2,-1,1", None, ["0", "2"]),
        ("GPU-cccc,2", None, ["2"]),
        ("MIG-1234", None, ["MIG-1234"]),
    ],
)
def test_only_the_callers_devices_count(callers, count, expected):
    environment = {} if callers is None else {"CUDA_VISIBLE_DEVICES": callers}
    assert [
        device.key for device in gpus.visible(gpus.parse_devices(LISTING), environment, count)
    ] == expected


@pytest.mark.parametrize(("count", "expected"), [(None, []), (2, ["5", "7"])])
def test_without_nvidia_smi_the_option_says_whether_to_believe_the_caller(count, expected):
    assert [device.key for device in gpus.visible([], {"CUDA_VISIBLE_DEVICES": "5,7"}, count)] == expected


def test_each_job_gets_its_own_devices_or_waits_and_holds_up_no_other(connect, nvidia_smi, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-bbbb,2")
    pool = connect(slots=4)
    jobs = [pool.submit(HOLD, template={"gpus": count}) for count in (2, 1, 1, 1)]
    assert pool.wait(pool.submit(["true"])).state is JobState.DONE
    until(lambda: len(pool.lines("devices")) == 2)
    assert sorted(pool.lines("devices")) == ["2", "3,GPU-bbbb"]
    assert pool.state(jobs[2]) is JobState.QUEUED
    pool.open()
    assert pool.wait(jobs[3]).state is JobState.DONE


def test_a_type_is_matched_by_whole_words(pool, nvidia_smi):
    for template in ({"gpus": 2, "gpu_type": "a100"}, {"gpu_type": "L40S"}, {"gpus": 0}):
        pool.wait(pool.submit(REPORT, template=template))
    assert pool.lines("devices") == ["0,1", "2", ""]
    with pytest.raises(InvalidArgumentException, match=r"gpu_type: .* NVIDIA L40S"):
        pool.submit(REPORT, template={"gpus": 1, "gpu_type": "a10"})


@pytest.mark.parametrize("callers", [None, "1,2"])
def test_a_job_does_not_pass_its_devices_on(pool, nvidia_smi, monkeypatch, callers):
    if callers:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", callers)
    pool.wait(pool.submit("env > variables", template={"gpus": 1}))
    inherited = pool.backend.inheritable(dict(line.split("=", 1) for line in pool.lines("variables")))
    assert inherited.get("CUDA_VISIBLE_DEVICES") == callers
    assert not [name for name in inherited if name.startswith("DRMAA2PY_")]


@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs an NVIDIA GPU")
def test_real_gpus_are_found(pool, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    names = [line.split(": ")[1].split(" (UUID")[0] for line in listing.splitlines() if line[:4] == "GPU "]
    assert [gpu.type for gpu in pool.backend.machines(None)[0].gpus] == names
