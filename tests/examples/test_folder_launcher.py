import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends.local.test_gpus import LISTING
from tests.clusters import wait_until
from tests.containers.conftest import _apptainer, use  # noqa: F401

from .conftest import EXAMPLES, lines, script

SAMPLES = EXAMPLES / "folder_launcher_jobs"


def shell(text, **fields):
    return json.dumps({"remote_command": "sh", "args": ["-c", text], **fields}, indent=2, ensure_ascii=False)


def describe(name, then="", **fields):
    Path(f"{name}.job.json").write_text(shell(f"echo {name} >> runs; {then}", **fields))


@pytest.mark.parametrize("contact", ["local?slots=2", "slurm"])
def test_each_runs_once_through_a_kill_and_beside_a_second_launcher(start, cluster, contact):
    if contact == "slurm":
        cluster("slurm")
    describe("slow", "until [ -e go ]; do sleep 0.1; done")
    describe("failing", "exit 3")
    first = start("folder_launcher", ".", "--watch", "--contact", contact)
    first.hear("FAILED: EXITED 3")
    wait_until(lambda: "slow" in lines("runs"), "the slow job to start")
    first.kill()

    describe("late")
    rivals = [start("folder_launcher", ".", "--contact", contact) for _ in range(2)]
    Path("go").touch()
    assert [rival.finish() for rival in rivals] == [1, 1]
    assert [rival.said.count(" DONE\n") for rival in rivals] == [2, 2]
    assert lines("runs") == ["failing", "late", "slow"]


def test_a_watched_file_runs_once_it_is_whole_and_not_again_after_an_edit(start):
    launcher = start("folder_launcher", ".", "--watch")
    whole = shell("echo whole >> runs")
    Path("a.job.json").write_text(whole[:-1])
    launcher.hear("a.job.json: skipped: unfinished, or not JSON")
    Path("a.job.json").write_text(whole)
    launcher.hear(" DONE\n")
    Path("a.job.json").write_text(shell("echo edited >> runs"))
    launcher.hear("a.job.json: skipped: changed since it became job")
    assert lines("runs") == ["whole"]


def test_only_what_the_gpus_fit_runs_and_on_those_that_fit(start, tmp_path, monkeypatch):
    script(tmp_path / "nvidia-smi", f"printf '{LISTING}'")  # two of capability 8.0, then 8.9 and 12.1
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, count, capability in ("pair", 2, 8), ("new", 1, 9.0), ("future", 1, 13), ("newpair", 2, 9):
        describe(name, "echo $CUDA_VISIBLE_DEVICES", gpus=count, min_compute_capability=capability)
    describe("five", gpus=5)
    shutil.copy(SAMPLES / "optional/gpu.job.json", ".")

    for _ in range(2):
        launcher = start("folder_launcher", ".")
        assert launcher.finish() == 1
        assert launcher.said.count("skipped") == 3
    assert lines("runs") == ["new", "pair"]
    assert (lines("pair.out"), lines("new.out")) == (["0,1"], ["3"])
    assert lines("gpu.out") == ["My GPU is number 0"]
    assert "five.job.json: skipped: gpus: 5 wanted, but the local pool has 4" in launcher.said
    assert (
        "future.job.json: skipped: needs 1 x GPU of compute capability 13 or more; "
        "found 1 x NVIDIA GB10 (12.1), 1 x NVIDIA L40S (8.9), 2 x NVIDIA A100-SXM4-80GB (8.0)"
    ) in launcher.said


def test_a_bad_file_is_explained_and_spoils_no_other(start):
    bad = {
        "empty": (b"", "unfinished, or not JSON"),
        "syntax": (b'{\n"remote_command": true"}', "line 2"),
        "latin": (shell("echo ü").encode("latin-1"), "can't decode byte 0xfc"),
        "deep": (b"[" * 200_000, "not JSON"),
        "list": (b"[]", "expected a JSON object"),
        "nothing": (b"{}", "remote_command"),
        "typo": (shell(":", gpu=1).encode(), "did you mean 'gpus'"),
        "words": (shell(":", gpus=1, min_compute_capability="sm_80").encode(), "expected a number"),
        "gpuless": (shell(":", min_compute_capability=8).encode(), "goes with gpus"),
    }
    for name, (content, _) in bad.items():
        Path(f"{name}.job.json").write_bytes(content)
    Path("folder.job.json").mkdir()
    Path("._hello.job.json").write_bytes(b"\0\5\26\7")  # as macOS leaves beside a copied file
    hello = (SAMPLES / "hello.job.json").read_text(encoding="utf-8")
    good = {"hello": "utf-8", "with a mark": "utf-8-sig", "größer": "utf-16"}
    for name, encoding in good.items():
        Path(f"{name}.job.json").write_text(hello, encoding, newline="\n" if name == "hello" else "\r\n")

    launcher = start("folder_launcher", ".")
    assert launcher.finish() == 1
    refusals = dict(
        line[9:].split(".job.json: skipped: ") for line in lines(launcher.log) if "skipped" in line
    )
    assert refusals.keys() == bad.keys()
    assert {name: refusals[name] for name, (_, cause) in bad.items() if cause not in refusals[name]} == {}
    assert [lines(f"{name}.out") for name in good] == [["Grüße from the launcher"]] * 3


def test_a_description_runs_in_its_container(start, use):  # noqa: F811
    sample = json.loads((SAMPLES / "optional/container.job.json").read_text())
    sample |= {"args": ["/only-in-the-image"], "container": {"image": use("apptainer").image}}
    Path("boxed.job.json").write_text(json.dumps(sample))
    launcher = start("folder_launcher", ".")
    assert launcher.finish() == 0
    assert " DONE\n" in launcher.said and not Path("/only-in-the-image").exists()


def test_the_shipped_folder_runs_anywhere_and_a_jobs_own_json_is_left_alone(start):
    shutil.copytree(SAMPLES, ".", dirs_exist_ok=True)
    describe("writer", "echo '{}' > metrics.json")
    assert [start("folder_launcher", ".").finish() for _ in range(2)] == [0, 0]
    assert (lines("hello.out"), lines("metrics.json")) == (["Grüße from the launcher"], ["{}"])


def test_a_folder_with_no_description_says_how_to_name_one(start):
    Path("a.json").write_text(shell(":"))
    launcher = start("folder_launcher", ".")
    assert (launcher.finish(), launcher.said) == (1, "There is no NAME.job.json in the folder.\n")


def test_what_others_own_or_can_change_runs_only_on_request(start):
    describe("open")
    Path("open.job.json").chmod(0o666)
    Path("roots.job.json").symlink_to("/etc/passwd")
    wary = start("folder_launcher", ".")
    assert (wary.finish(), wary.said.count("another user owns it"), lines("runs")) == (1, 2, [])
    trusting = start("folder_launcher", ".", "--trust-others")
    assert (trusting.finish(), lines("runs")) == (1, ["open"])
    assert "roots.job.json: skipped: unfinished, or not JSON" in trusting.said


def test_control_characters_forge_no_line(start):
    Path("a\nforged \x1b[2J.job.json").write_text("{")
    Path("b.job.json").write_text(json.dumps({"remote_command": "absent\nforged\x1b"}))
    launcher = start("folder_launcher", ".")
    assert launcher.finish() == 1
    assert "a\\nforged \\x1b[2J.job.json" in launcher.said and "absent\\nforged\\x1b" in launcher.said
    assert "\nforged" not in launcher.said and "\x1b" not in launcher.said


def test_the_advice_on_another_contact_works(start, cluster):
    cluster("slurm")
    describe("a")
    assert start("folder_launcher", ".").finish() == 0
    refused = start("folder_launcher", ".", "--contact", "slurm")
    assert refused.finish() == 1
    subprocess.run([sys.executable, "-m", *refused.said.rpartition("with: ")[2].split()], check=True)
    assert start("folder_launcher", ".", "--contact", "slurm").finish() == 0
    assert lines("runs") == ["a", "a"]
