"""What a rule's resources and the options become, without running Snakemake."""

import importlib
import os
import time

import pytest

import drmaa2py
from drmaa2py.tools import effective_template

from ..support import run_program


@pytest.fixture
def plugin():
    return importlib.import_module("snakemake_executor_plugin_drmaa2py")


@pytest.fixture
def request_for(plugin):
    def build(session, resources, **settings):
        chosen = plugin.ExecutorSettings(**settings)
        return plugin._resources.template_for({"_cores": 2, **resources}, chosen, session, ()).replace(
            args=["true"]
        )

    return build


@pytest.fixture
def local():
    with drmaa2py.create_job_session(contact="local?slots=16&memory=16G") as session:
        yield session


@pytest.mark.parametrize(
    ("resources", "fields"),
    [
        ({"mem_mb": 700, "runtime": 7}, {"min_slots": 2, "min_phys_memory": "700M", "time_limit": "7m"}),
        ({"cpus_per_task": 3, "tasks": 2}, {"min_slots": 6, "tasks_per_node": 2}),
        (
            {"mpi": "srun", "nodes": 2, "tasks_per_node": 3},
            {"min_slots": 12, "nodes": 2, "tasks_per_node": 3},
        ),
        ({"mem_mb_per_cpu": 100, "mem_mb": 1000}, {"memory_per_slot": "100M", "min_phys_memory": None}),
        ({"gpu": 2, "cpus_per_gpu": 3}, {"gpus": 2, "min_slots": 6}),
        ({"gpus": 2, "cpus_per_gpu": 3}, {"gpus": 2, "min_slots": 6}),
        ({"gpu_model": "a100"}, {"gpus": 1, "gpu_type": "a100"}),
        ({"gpus": 2}, {"gpus": 2}),
        ({"gres": "gpu:a100:2", "tasks": 2}, {"gpus": 2, "gpu_type": "a100", "tasks_per_node": 4}),
        ({"slurm_extra": "--exclusive --tmp 1G"}, {"exclusive": True, "disk": "1G"}),
        ({"slurm_partition": "a", "queue": "b", "account": 7}, {"queue_name": "b", "accounting_id": "7"}),
    ],
)
def test_off_slurm_resources_become_portable_fields(request_for, local, resources, fields):
    template, expected = request_for(local, resources), drmaa2py.JobTemplate(**fields)
    assert {name: getattr(template, name) for name in fields} == {
        name: getattr(expected, name) for name in fields
    }
    assert template.native_options is None


def test_variables_in_slurm_extra_are_expanded_as_a_shell_would(request_for, local, monkeypatch):
    monkeypatch.setenv("WORD", "value")
    script = request_for(local, {"slurm_extra": """--comment='$WORD' --qos="$WORD" -C $WORD"""}).script
    assert "'--comment=$WORD' --qos=value -C value" in script


@pytest.mark.parametrize(
    ("resources", "cause"),
    [
        ({"gres": "scratch:1"}, "--gres cannot be carried over"),
        ({"slurm_extra": "--licenses=matlab"}, "--licenses cannot be carried over"),
        ({"slurm_extra": "-o mine.log"}, "--output is the executor's"),
        ({"slurm_extra": "--comment='open"}, "slurm_extra: cannot read"),
        ({"slurm_extra": "--comment=$(date)"}, "commands are not run"),
        ({"slurm_extra": "\u2013\u2013exclusive"}, "is no option"),
        ({"slurm_extra": "--export=ALL,T=$HOME"}, "with envvars"),
        ({"slurm_partition": "a\ntouch x"}, "line break"),
        ({"clusters": "far"}, "slurm?cluster=NAME"),
        ({"mpi": "srun"}, "either tasks or tasks_per_node"),
        ({"nodes": 0}, "nodes: expected a whole number"),
        ({"cpus_per_task": "many"}, "cpus_per_task: expected a whole number"),
        ({"gpu": "two", "tasks": 1}, "two"),
        ({"tasks": "some"}, "some"),
        ({"job_category": "missing"}, "'missing' is not configured"),
    ],
)
def test_what_cannot_be_honoured_is_refused(plugin, request_for, local, resources, cause):
    with pytest.raises((drmaa2py.Drmaa2Exception, plugin._resources.WorkflowError)) as caught:
        effective_template(local, request_for(local, resources))
    assert cause in str(caught.value)


def test_options_and_slurms_own_names_win_on_slurm(request_for, cluster, monkeypatch):
    monkeypatch.setenv("WHO", "me")
    with drmaa2py.create_job_session(contact=cluster("slurm").contact) as session:
        resources = {"slurm_partition": "short", "queue": "gpu", "account": "lab", "qos": "low"}
        resources |= {"cluster": session.cluster_name, "slurm_extra": "--wckey=$WHO"}
        template = request_for(session, resources, qos="normal", reservation="course", no_requeue=True)
        words = set(session.render(template).command)
    assert {
        "--partition=short",
        "--account=lab",
        "--qos=normal",
        "--reservation=course",
        "--wckey=me",
    } <= words
    assert not words & {"--requeue", "--qos=low"}


@pytest.mark.parametrize(
    "settings", [{"requeue": True, "no_requeue": True}, {"array_limit": 0}, {"efficiency_threshold": 80}]
)
def test_bad_options_are_refused(plugin, settings):
    with pytest.raises(plugin._resources.WorkflowError, match=next(iter(settings)).replace("_", "-")):
        plugin.ExecutorSettings(**settings)


@pytest.mark.parametrize(("days", "deleted"), [(10, {"rule_a/x/1.log"}), (0, set())])
def test_only_old_logs_of_jobs_are_deleted(plugin, tmp_path, days, deleted):
    ages = {"rule_a/x/1.log": 11, "rule_a/y/2.log": 9, "rule_a/notes.txt": 11, "mine.log": 11}
    for name, age in ages.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (time.time() - age * 86400,) * 2)
    plugin._logs.tidy(tmp_path, days)
    assert {name for name in ages if not (tmp_path / name).exists()} == deleted
    assert (tmp_path / "rule_a/x").exists() == (not deleted)


def test_importing_the_plugin_does_not_load_the_library(tmp_path):
    program = "import sys, snakemake_executor_plugin_drmaa2py; print([m for m in sys.modules if 'drmaa2py.' in m[:9]])"
    assert run_program(tmp_path, program).stdout == "[]\n"
