"""`python -m drmaa2py.testing`: it catches broken backends, and reports and records what it sees."""

import json
import os
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from .support import run_command, table

CAUGHT_BY = {
    "GuessesSuccess": "only_exit_0_is_done",
    "DropsVariable": "paths_arrive_byte_for_byte[1]",
    "SplitsArgument": "paths_arrive_byte_for_byte[1]",
    "IgnoresSubmitAsHold": "on_hold_runs_only_once_released",
    "IgnoresHold": "hold_keeps_a_queued_job_from_running",
}


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """Install plugins.py for the processes that the test starts."""
    metadata = tmp_path / "variants-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: variants\nVersion: 1\n")
    entries = [f"{name.lower()} = variants:{name}" for name in (*CAUGHT_BY, "Faithful", "Minimal")]
    (metadata / "entry_points.txt").write_text("\n".join(["[drmaa2py.backends]", *entries]))
    shutil.copy(Path(__file__).with_name("plugins.py"), tmp_path / "variants.py")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.parametrize("fault", CAUGHT_BY)
def test_a_broken_backend_is_caught(plugins, fault):
    done = run_command(fault.lower(), "-k", CAUGHT_BY[fault])
    assert (done.returncode, list(table(done).values())) == (1, ["FAILS"]), done.stdout
    assert "E   " in done.stdout and "assert" in done.stdout


def test_the_same_tests_pass_without_the_faults(plugins):
    done = run_command("faithful", "-k", " or ".join(CAUGHT_BY.values()))
    assert (done.returncode, list(table(done).values())) == (0, ["works"] * 4), done.stdout


def test_a_backend_with_one_slot_and_few_features_passes_and_each_skip_has_its_reason(plugins):
    done = run_command("minimal?slots=1", "-k", "refusals__ or control__ or each_task or reap_skips")
    rows = table(done)
    assert done.returncode == 0, done.stdout
    assert rows["undeclared fields are refused by name"] == rows["undeclared calls are refused"] == "works"
    assert rows["suspend stops a job and resume continues it: suspend is not declared"] == "skipped"
    assert all(row.endswith("is not declared") for row, result in rows.items() if result == "skipped")


def test_a_run_is_recorded_from_all_processes_and_leaves_nothing_behind(cluster, tmp_path):
    record, scratch = tmp_path / "record.jsonl", tmp_path / "scratch"
    chosen = "are_shared_by_processes or terminate_cancels_a_waiting_job and held"
    contact = cluster("slurm").contact
    done = run_command(contact, "--record", record, "--scratch", scratch, "-k", chosen, "-n", "2")
    assert (done.returncode, list(table(done).values())) == (0, ["works"] * 2), done.stdout

    entries = [json.loads(line) for line in record.read_text().splitlines()]
    submissions = [entry for entry in entries if entry["argv"][0] == "sbatch" and entry["stdin"]]
    assert sorted(entry["test"] for entry in submissions) == [
        "test_control__terminate_cancels_a_waiting_job[held]",
        *["test_sessions__are_shared_by_processes_that_have_them_open"] * 2,
    ]
    for entry in submissions:
        assert (entry["rc"], entry["stderr"], entry["stdout"].strip().isdecimal()) == (0, "", True)
        assert datetime.fromisoformat(entry["time"]).tzinfo
    assert record.stat().st_mode & 0o077 == 0
    assert list(scratch.iterdir()) == []


def test_a_run_over_ssh_works_in_a_remote_folder_and_leaves_nothing_behind(private_sshd):
    server, contact = private_sshd(), "slurm+ssh://login"
    done = run_command(contact, "--scratch=~/remote scratch", "-k", "streams__relative_paths")
    assert (done.returncode, list(table(done).values())) == (0, ["works"]), done.stdout
    assert server.as_user("ls -A 'remote scratch'") == b""
    refused = run_command(contact, "--scratch=/dev/null/folder")
    assert refused.returncode == 2 and "--scratch: cannot write in /dev/null/folder" in refused.stderr


def test_it_works_in_the_job_folder_of_a_named_contact(tmp_path, monkeypatch):
    config, home = tmp_path / "config.toml", tmp_path / "home"
    config.write_text(f'[contacts.site]\nurl = "local"\njob_dir = "{tmp_path}/shared"\n')
    home.mkdir()
    (home / "jobs").touch()  # so that nothing can run in the default job folder
    monkeypatch.setenv("DRMAA2PY_CONFIG", str(config))
    monkeypatch.setenv("DRMAA2PY_STATE_DIR", str(home))
    done = run_command("site", "-k", "streams__relative_paths")
    assert (done.returncode, list(table(done).values())) == (0, ["works"]), done.stdout
    assert list((tmp_path / "shared").iterdir()) == []


def test_a_failed_test_still_ends_its_jobs(cluster, tmp_path):
    noted = tmp_path / "job-id"
    (tmp_path / "test_site.py").write_text(
        "import pytest\n"
        "from drmaa2py.testing import Conformance\n"
        "class TestSite(Conformance):\n"
        "    @pytest.fixture\n"
        "    def contact(self): return 'slurm'\n"
        "    def test_gives_up(self, lab):\n"
        f"        open({str(noted)!r}, 'w').write(lab.run(submit_as_hold=True).job_id)\n"
        "        pytest.fail('on purpose')\n"
    )
    cluster("slurm")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-k", "gives_up"], cwd=tmp_path, capture_output=True
    )
    assert b"1 failed" in done.stdout and b"on purpose" in done.stdout
    query = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={noted.read_text()}"]
    assert subprocess.run(query, capture_output=True, text=True).stdout == "CANCELLED\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["slrum"], "did you mean 'slurm'"),
        (["local", "--patience=0"], "--patience: expected a number of seconds"),
        (["local", "--scratch=/dev/null/folder"], "--scratch: cannot write in /dev/null/folder"),
        (["local", "--record=/dev/null/file"], "/dev/null/file"),
    ],
)
def test_bad_input_is_one_short_error(words, message):
    done = run_command(*words)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "use",
    ["from drmaa2py.testing import Conformance", "runpy.run_module('drmaa2py.testing', run_name='__main__')"],
)
def test_a_missing_pytest_says_what_to_install(use):
    program = f"import runpy, sys; sys.modules['pytest'] = None; {use}"
    done = subprocess.run([sys.executable, "-c", program, "local"], capture_output=True, text=True)
    assert done.returncode != 0
    assert "pip install 'drmaa2py[testing]'" in done.stderr


def test_only_what_a_site_hides_is_skipped_and_with_its_words(cluster):
    strict = cluster("slurm-strict")
    if strict.user_is_admin:
        pytest.skip("nothing is hidden from the administrator")
    done = run_command(strict.contact, "-k", "lists_queues or lists_machines or per_node_starts")
    rows = table(done)
    assert rows.pop("lists queues") == rows.pop("per node starts one copy on each machine") == "works"
    ((row, result),) = rows.items()
    assert (result, done.returncode) == ("skipped", 0)
    assert "the site hides its machines" in row and "Access/permission denied" in row
