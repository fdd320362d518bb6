"""Snakemake is killed while its jobs run, and is started again."""

import shutil

import pytest

from drmaa2py import JobState

from ...clusters.base import wait_until
from .support import jobs_left, ours, submitted

WAIT = "echo $DRMAA2PY_JOB_ID >> {rule}.ran; touch {output}; until [ -e go ]; do sleep 0.2; done"
TWO_RULES = f"""
rule all:
    input: "same", "edited"

rule same:
    output: "same"
    shell: "{WAIT}; echo old > {{output}}"

rule edited:
    output: "edited"
    shell: "{WAIT}; echo WORD > {{output}}"
"""
OTHER_CHANGES = f"""
rule all:
    input: "params", "input", "script", "second"

rule params:
    output: "params"
    params: word="WORD"
    shell: "{WAIT}; echo {{params.word}} > {{output}}"

rule input:
    input: "source"
    output: "input"
    shell: "word=$(cat {{input}}); {WAIT}; echo $word > {{output}}"

rule script:
    output: "script"
    script: "script.py"

rule first:
    output: "first"
    group: "both"
    shell: "echo $DRMAA2PY_JOB_ID >> {{rule}}.ran; echo old > {{output}}"

rule second:
    input: "first"
    output: "second"
    group: "both"
    shell: "{WAIT}; cp {{input}} {{output}}"
"""
SCRIPT = """
import os, time
print(os.environ["DRMAA2PY_JOB_ID"], file=open("script.ran", "a"), flush=True)
while not os.path.exists("go"):
    time.sleep(0.2)
print("WORD", file=open(snakemake.output[0], "w"), flush=True)
"""


def runs(folder):
    return {path.stem: len(path.read_text().split()) for path in folder.glob("*.ran")}


def kill_when_running(snakemake, folder, rules):
    def all_run():
        assert snakemake.poll() is None
        return runs(folder) == dict.fromkeys(rules, 1)

    wait_until(all_run, "the rules to run", timeout=300)
    snakemake.kill()
    snakemake.wait()
    shutil.rmtree(folder / ".snakemake/locks")  # as --unlock does


def finish(snakemake, folder, jobs):
    wait_until(
        lambda: snakemake.poll() is not None or len(submitted(folder)) == jobs, "its jobs", timeout=300
    )
    (folder / "go").touch()
    assert snakemake.wait() == 0


def test_a_running_job_is_picked_up_unless_its_rule_has_changed(start, contact, tmp_path):
    kill_when_running(start(TWO_RULES.replace("WORD", "old"), *ours(contact)), tmp_path, ["same", "edited"])
    finish(start(TWO_RULES.replace("WORD", "new"), *ours(contact), "--rerun-incomplete"), tmp_path, 2)
    assert runs(tmp_path) == {"same": 1, "edited": 2}
    assert [(tmp_path / name).read_text() for name in ("same", "edited")] == ["old\n", "new\n"]
    assert jobs_left() == []


@pytest.mark.slow
def test_a_job_that_is_done_runs_again_if_its_output_is_gone_or_it_is_forced(start, contact, tmp_path):
    kill_when_running(start(TWO_RULES, *ours(contact)), tmp_path, ["same", "edited"])
    (tmp_path / "go").touch()
    assert [info.job_state for info in jobs_left()] == [JobState.DONE] * 2
    (tmp_path / "same").unlink()
    assert start(TWO_RULES, *ours(contact), "--forcerun=edited").wait() == 0
    assert runs(tmp_path) == {"same": 2, "edited": 2}


@pytest.mark.slow
def test_other_changes_end_a_job_and_a_half_finished_group_is_picked_up(start, tmp_path):
    def run(word):
        (tmp_path / "source").write_text(word)
        (tmp_path / "script.py").write_text(SCRIPT.replace("WORD", word))
        return start(
            OTHER_CHANGES.replace("WORD", word), *ours("local?slots=4&memory=16G"), "--rerun-incomplete"
        )

    kill_when_running(run("old"), tmp_path, ["params", "input", "script", "first", "second"])
    finish(run("new"), tmp_path, 4)
    assert runs(tmp_path) == {"params": 2, "input": 2, "script": 2, "first": 1, "second": 1}
    results = [(tmp_path / name).read_text().strip() for name in ("params", "input", "script", "second")]
    assert results == ["new", "new", "new", "old"]


@pytest.mark.slow
@pytest.mark.parametrize("deleted", [False, True])
def test_a_job_that_ends_before_the_new_snakemake_asks_for_it(start, tmp_path, deleted):
    """Snakemake runs `onstart` when it has decided what to run."""
    contact = ours("local?slots=4&memory=16G")
    kill_when_running(start(TWO_RULES, *contact), tmp_path, ["same", "edited"])
    hook = 'onstart: shell("touch go; until [ -e on ]; do sleep 0.2; done")\n'
    snakemake = start(TWO_RULES + hook, *contact, "--rerun-incomplete")
    assert [info.job_state for info in jobs_left()] == [JobState.DONE] * 2
    if deleted:
        (tmp_path / "same").unlink()
    (tmp_path / "on").touch()
    assert snakemake.wait() == 0
    assert runs(tmp_path) == {"same": 1 + deleted, "edited": 1}
