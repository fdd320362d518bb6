"""Jobs on a real Slurm."""

import json
import os
import shlex
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from drmaa2py.backend import (
    Action,
    DeniedByDrmsException,
    Handle,
    InvalidArgumentException,
    JobState,
    SlotInfo,
    Target,
    TerminationReason,
)
from tests.clusters.base import wait_until

from .support import CountingHost, backend_on, new_tag, request

LONG = "echo $$; exec sleep 600"


def shown(slurm, handle, *fields):
    """What Slurm itself tells an administrator about a job."""
    format = ",".join(f"{field}:|" for field in fields)
    argv = ["squeue", "--noheader", "--all", "--states=all", f"--jobs={handle.job_id}", f"--Format={format}"]
    return slurm.cluster.admin(argv).stdout.split("|")[:-1]


def started(slurm, **fields):
    """A job whose script runs, and the script's process id."""
    handle = slurm.submit(LONG, **fields)
    return handle, int(wait_until(lambda: slurm.output(handle), "the job to start"))


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def recorded(slurm, handle):
    """The job's history, once accounting has heard of its start as well as of its end."""
    return wait_until(lambda: [r for r in slurm.backend.history([Target(handle)]) if r.tag], "accounting")


def test_the_queue_and_accounting_agree_on_outcomes(slurm):
    expected = {
        "exit 0": (JobState.DONE, TerminationReason.EXITED, 0, None),
        "exit 3": (JobState.FAILED, TerminationReason.EXITED, 3, None),
        "kill -KILL $$": (JobState.FAILED, TerminationReason.SIGNALED, None, "SIGKILL"),
    }
    tag = new_tag()
    handles = {script: slurm.submit(script, tag=tag) for script in expected}
    for script, handle in handles.items():
        for report in (slurm.wait(handle), *recorded(slurm, handle)):
            assert (report.state, report.reason, report.exit_status, report.signal) == expected[script]
            assert (report.tag, report.name, report.owner) == (tag, "test", slurm.cluster.user)
            assert report.submitted <= report.started <= report.finished <= datetime.now(timezone.utc)
            assert [machine.slots for machine in report.machines] == [1]
        assert report.cpu_time is not None
    assert set(slurm.backend.find(tag)) == set(handles.values())
    assert slurm.backend.find(new_tag()) == []


def test_a_poll_is_one_command_and_a_submission_is_one(slurm):
    slurm.submit(hold=True, template={"min_slots": 2}, time_limit=60)
    slurm.host.calls.clear()
    handles = [slurm.submit(hold=True, template={"min_slots": 2}, time_limit=60) for _ in range(3)]
    slurm.backend.query(handles)
    assert [argv[0] for argv in slurm.host.calls] == ["sbatch", "sbatch", "sbatch", "squeue"]


def test_slurm_ends_a_job_at_its_time_limit(slurm):
    handle, _ = started(slurm, time_limit=61)
    assert slurm.wait(handle, JobState.RUNNING).time_limit == timedelta(minutes=2)
    slurm.cluster.admin(["scontrol", "update", f"JobId={handle.job_id}", "EndTime=now+2"])
    assert slurm.wait(handle).reason is TerminationReason.TIME_LIMIT
    assert recorded(slurm, handle)[0].reason is TerminationReason.TIME_LIMIT


def test_an_administrator_cancels_a_job_that_then_exits_0(slurm):
    handle = slurm.submit("trap 'exit 0' TERM; echo ready; sleep 600 & wait")
    wait_until(lambda: slurm.output(handle), "the job to start")
    slurm.cluster.admin(["scancel", handle.job_id])
    for report in (slurm.wait(handle), *recorded(slurm, handle)):
        assert (report.state, report.reason) == (JobState.FAILED, TerminationReason.CANCELLED)


def test_a_requeued_job_ends_with_its_last_attempt(slurm):
    script = '[ "$SLURM_RESTART_COUNT" ] && exit 7; ' + LONG
    handle = slurm.submit(script, {"rerunnable": True})
    wait_until(lambda: slurm.output(handle), "the job to start")
    slurm.cluster.admin(["scontrol", "requeue", handle.job_id])
    slurm.wait(handle, JobState.REQUEUED)
    slurm.control(Action.HOLD, handle)
    assert slurm.reports(handle)[0].state is JobState.REQUEUED_HELD
    slurm.control(Action.RELEASE, handle)
    # A node refuses a second launch within the second in which it ended the first.
    slurm.cluster.admin(["scontrol", "update", f"JobId={handle.job_id}", "StartTime=now+3"])
    assert slurm.wait(handle).exit_status == 7
    assert [report.exit_status for report in recorded(slurm, handle)] == [7]


@pytest.mark.parametrize("name", ["50%j %% x", "a\\b %j"])
def test_slurm_appends_its_messages_to_the_very_path(slurm, tmp_path, name):
    (folder := tmp_path / name).mkdir()
    (messages := folder / "messages").write_text("earlier\n")
    argv = slurm.backend.command(request(directory=str(folder), messages=str(messages)))
    job_id = slurm.host.run(argv, stdin="#!/bin/sh\npwd\n").stdout.strip()
    assert slurm.wait(Handle(job_id)).state is JobState.DONE
    assert messages.read_text() == f"earlier\n{folder}\n"


def test_the_owner_suspends_resumes_and_ends_a_job(slurm):
    handle, pid = started(slurm)
    slurm.control(Action.SUSPEND, handle)
    slurm.wait(handle, JobState.SUSPENDED)
    wait_until(lambda: is_stopped(pid), "the process to stop")
    slurm.control(Action.RESUME, handle)
    slurm.wait(handle, JobState.RUNNING)
    wait_until(lambda: not is_stopped(pid), "the process to go on")
    slurm.control(Action.SUSPEND, handle)
    slurm.wait(handle, JobState.SUSPENDED)
    slurm.control(Action.TERMINATE, handle)
    assert slurm.wait(handle).reason is TerminationReason.CANCELLED
    slurm.backend.control(Action.TERMINATE, [Target(handle), Target(Handle("60000000"), (1, 2))])


def test_the_owner_cannot_undo_what_an_administrator_did(slurm):
    if slurm.cluster.user_is_admin:
        pytest.skip("the tests run as the cluster's administrator")
    (running, _), waiting = started(slurm), slurm.submit(hold=True)
    slurm.cluster.admin(["scontrol", "suspend", running.job_id])
    slurm.cluster.admin(["scontrol", "hold", waiting.job_id])
    for action, handle in ((Action.RESUME, running), (Action.RELEASE, waiting)):
        with pytest.raises(DeniedByDrmsException, match="permission denied"):
            slurm.control(action, handle)
    assert slurm.reports(running)[0].state is JobState.SUSPENDED


def test_tasks_are_controlled_one_by_one(slurm):
    handle = slurm.submit(LONG, hold=True, indices=range(1, 12, 2))
    held, running, suspended = JobState.QUEUED_HELD, JobState.RUNNING, JobState.SUSPENDED
    assert [r.indices for r in slurm.reports(handle)] == [(range(1, 12, 2),)]
    slurm.control(Action.RELEASE, handle, (1, 5))
    wait_until(lambda: len(slurm.output(handle).split()) == 2, "two tasks to start")
    slurm.control(Action.SUSPEND, handle, (5,))
    slurm.control(Action.TERMINATE, handle, (9,))
    slurm.wait(handle, suspended)
    assert slurm.states(handle) == {1: running, 3: held, 5: suspended, 7: held, 11: held}
    slurm.control(Action.RESUME, handle, (5,))
    wait_until(lambda: slurm.states(handle)[5] is running, "the task to go on")


def test_a_whole_array_is_controlled_after_some_tasks_have_ended(slurm):
    indices = range(1, 5)
    handle = slurm.submit(LONG, hold=True, indices=indices)._replace(indices=indices)
    slurm.control(Action.RELEASE, handle, (1,))
    wait_until(lambda: slurm.output(handle), "a task to start")
    slurm.control(Action.TERMINATE, handle, (1,))
    slurm.wait(handle)
    slurm.control(Action.HOLD, handle)
    slurm.control(Action.RELEASE, handle)
    wait_until(lambda: len(slurm.output(handle).split()) == 4, "the other tasks to start")
    slurm.control(Action.SUSPEND, handle)
    expected = {1: JobState.FAILED, **dict.fromkeys((2, 3, 4), JobState.SUSPENDED)}
    wait_until(lambda: slurm.states(handle) == expected, "the tasks to stop")


def test_the_history_of_one_task_in_a_large_array(slurm):
    handle = slurm.submit(hold=True, indices=range(1, 501))._replace(indices=range(1, 501))
    slurm.control(Action.RELEASE, handle, (7,))
    slurm.wait(handle)
    slurm.control(Action.TERMINATE, handle)

    def outcomes(index):
        reports = slurm.backend.history([Target(handle, (index,))])
        return [(r.indices, r.reason) for r in reports if any(index in run for run in r.indices)]

    assert wait_until(lambda: outcomes(8), "accounting")[0][1] is TerminationReason.CANCELLED
    assert wait_until(lambda: outcomes(7), "accounting") == [((range(7, 8),), TerminationReason.EXITED)]


def test_a_hundred_thousand_waiting_tasks_are_one_report(own_slurm):
    slurm = own_slurm(settings={"MaxArraySize": 100_001, "MaxJobCount": 200_000})
    assert slurm.backend.describe().max_array_size == 100_000
    handle = slurm.submit(hold=True, indices=range(1, 100_001), max_parallel=5)
    slurm.control(Action.TERMINATE, handle, tuple(range(2, 4000, 2)))
    (report,) = slurm.reports(handle)
    assert {index for run in report.indices for index in run} == {*range(1, 4000, 2), *range(4000, 100_001)}
    assert slurm.backend.queues(["batch"])[0].queued_jobs == 100_000 - 1999
    assert slurm.backend.history([Target(handle)]) == []


def test_a_failed_prerequisite_ends_its_dependants(slurm):
    parent = slurm.submit("exit 1", hold=True)
    child = slurm.submit(after_success=[Target(parent)])
    grandchild = slurm.submit(after_success=[Target(child)], after_any=[Target(parent)])
    cleanup = slurm.submit(after_any=[Target(parent)])
    slurm.control(Action.RELEASE, parent)
    for handle in (child, grandchild):
        for report in (slurm.wait(handle), *recorded(slurm, handle)):
            assert (report.reason, report.started) == (TerminationReason.DEPENDENCY, None)
    assert slurm.wait(cleanup).state is JobState.DONE


def test_gpus_and_features_choose_the_machine(slurm):
    report, output = slurm.run("echo $SLURM_GPUS_ON_NODE", {"gpus": 2, "gpu_type": "fake"})
    assert (report.machines[0].machine_name, output) == ("n3", "2\n")
    assert slurm.run("echo $SLURMD_NODENAME", {"features": ["fast", "big"]})[1] == "n2\n"


def test_candidates_mean_any_subset(slurm):
    for template in (
        {"candidate_machines": ["n3"]},
        {"candidate_machines": ["n2", "n3"], "excluded_machines": ["n2"]},
        {"excluded_machines": ["n1", "n2"]},
    ):
        assert slurm.run("echo $SLURM_JOB_NODELIST", template)[1] == "n3\n"
    assert slurm.run("echo $SLURM_JOB_NODELIST", {"candidate_machines": ["n2", "n3"]})[1] in ("n2\n", "n3\n")


def test_slots_are_spread_over_nodes_and_exclusive_takes_them_whole(own_slurm):
    slurm = own_slurm(settings={"MinJobAge": 300})
    script = f'echo "{slurm.backend.describe().shell.slots}"; srun printenv SLURMD_NODENAME | sort'
    report, output = slurm.run(script, {"nodes": 2, "min_slots": 6, "queue_name": "short"})
    assert output == "6\nn1\nn2\n"
    assert list(report.machines) == [SlotInfo(machine_name=name, slots=3) for name in ("n1", "n2")]
    report, output = slurm.run(script, {"exclusive": True, "queue_name": "gpu"})
    assert (report.slots, output) == (8, "8\nn3\n")


def test_fields_reach_slurm(slurm):
    start = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(days=1)
    template = {"min_phys_memory": 1500, "accounting_id": "lab", "priority": -7, "start_time": start}
    handle = slurm.submit(template={**template, "min_slots": 3, "max_slots": 5})
    assert shown(slurm, handle, "MinMemory", "Account", "Nice", "NumCPUs") == ["2M", "lab", "7", "3"]
    assert slurm.reports(handle)[0].expected_start == start


def test_mail_is_ordered_only_when_asked_for(slurm):
    addresses = {"email": ["a@example.invalid", "b@example.invalid"]}
    asked = slurm.submit(template={**addresses, "email_on_terminated": True}, hold=True)
    unasked = slurm.submit(template=addresses, hold=True)
    show = ["scontrol", "show", "job"]
    assert (
        "MailUser=a@example.invalid,b@example.invalid MailType=END,FAIL"
        in slurm.cluster.admin([*show, asked.job_id]).stdout
    )
    assert "MailType" not in slurm.cluster.admin([*show, unasked.job_id]).stdout


def test_a_priority_above_0_is_for_administrators(slurm):
    if slurm.cluster.user_is_admin:
        pytest.skip("the tests run as the cluster's administrator")
    with pytest.raises(DeniedByDrmsException, match=r"^priority: "):
        slurm.submit(template={"priority": 5})


def test_native_options_replace_their_family_and_keep_the_tag(slurm):
    tag, native = new_tag(), ["--mem-per-cpu", "30", "-Jmine", "--comm=for the lab", "-p", "short", "-n2"]
    template = {"min_phys_memory": "1G", "queue_name": "gpu", "min_slots": 2}
    handle = slurm.submit(template=template, native_options=native, tag=tag, hold=True)
    expected = ["30M", "mine", f"{tag} for the lab", "short", "2"]
    assert shown(slurm, handle, "MinMemory", "Name", "Comment", "Partition", "NumCPUs") == expected
    assert slurm.backend.find(tag) == [handle]


@pytest.mark.parametrize(
    ("template", "fields", "message"),
    [
        ({"min_slots": 9}, {}, "^min_slots: no machine has 9 slots .in the queue 'batch'"),
        ({"nodes": 3, "min_slots": 3, "queue_name": "short"}, {}, "^nodes: the job needs 3"),
        (
            {"queue_name": "short"},
            {"time_limit": 301},
            "^time_limit: 6 minutes is more than partition short's 5",
        ),
        ({}, {"time_limit": 301, "native_options": ["-p", "short"]}, "^time_limit"),
        ({"queue_name": "short", "candidate_machines": ["n3"]}, {}, "^candidate_machines"),
        ({"candidate_machines": ["n11"]}, {}, "^candidate_machines: .*did you mean 'n1'"),
        ({"excluded_machines": ["n1", "n2", "n3"]}, {}, "excluded_machines"),
        ({"excluded_machines": ["n9"]}, {}, "excluded_machines"),
        ({"min_phys_memory": "1T"}, {}, "^min_phys_memory"),
        ({"gpus": 3}, {}, "not available"),
        ({"gpus": 1, "gpu_type": "real"}, {}, "not available"),
        ({"features": ["slow"]}, {}, "^features"),
        ({"queue_name": "nope"}, {}, "^queue_name"),
        ({"reservation_id": "nope"}, {}, "^reservation_id"),
        ({}, {"native_options": ["--bogus"]}, "^native_options"),
        ({}, {"native_options": ["--time=soon"]}, "Invalid --time"),
        ({}, {"native_options": ["--mem=lots"]}, "Invalid --mem"),
        ({}, {"native_options": ["--qos"]}, "--qos"),
        ({}, {"native_options": ["--nodes=1=2"]}, "not a valid node count"),
    ],
)
def test_an_unmeetable_request_is_refused_at_once(slurm, template, fields, message):
    tag = new_tag()
    with pytest.raises(InvalidArgumentException, match=message):
        slurm.submit(template=template, tag=tag, **fields)
    # Slurm keeps a record of some jobs that it refuses.
    assert {r.reason for r in slurm.backend.query([]) if r.tag == tag} <= {TerminationReason.START_FAILURE}


@pytest.mark.parametrize("native", [["--cpus-per-task=99"], ["--nodes=9"], ["-p", "short", "--time=60"]])
def test_what_slips_past_is_reported_as_blocked(slurm, native):
    handle = slurm.submit(native_options=native)
    report = wait_until(lambda: [r for r in slurm.reports(handle) if r.blocked], "a reason")[0]
    assert (report.state, report.reason) == (JobState.QUEUED, None)
    assert "Partition" in report.annotation


def test_a_qos_or_a_new_limit_overrules_the_cached_one(own_slurm):
    slurm = own_slurm("slurm")
    too_long = {"template": {"queue_name": "short"}, "time_limit": 600, "hold": True}
    with pytest.raises(InvalidArgumentException, match="time_limit"):
        slurm.submit(**too_long)
    slurm.cluster.admin(["scontrol", "update", "PartitionName=short", "MaxTime=10"])
    slurm.submit(**too_long)
    slurm.cluster.admin(["sacctmgr", "--immediate", "add", "qos", "long", "Flags=PartitionTimeLimit"])
    slurm.submit(**{**too_long, "time_limit": 6000}, native_options=["--qos=long"])


def test_jobs_in_hidden_and_down_partitions_are_seen(slurm):
    assert slurm.run("true", {"queue_name": "hidden"})[0].queue == "hidden"
    handle = slurm.submit(template={"queue_name": "down"})
    # Slurm may give another reason first.
    down = wait_until(
        lambda: [r for r in slurm.reports(handle) if r.annotation == "PartitionDown"], "the reason"
    )
    assert (down[0].state, down[0].reason) == (JobState.QUEUED, None)


def test_a_clean_environment_inherits_nothing_and_srun_works(slurm, monkeypatch):
    monkeypatch.setenv("SECRET", "1")
    monkeypatch.setenv("SBATCH_PARTITION", "short")
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    script = "export OWN=2; srun env"
    report, output = slurm.run(script, {"clean_environment": True}, environment={"GIVEN": "a,b=c"})
    variables = dict(line.split("=", 1) for line in output.splitlines())
    assert (variables["OWN"], variables["GIVEN"], report.queue) == ("2", "a,b=c", "short")
    assert not variables.keys() & {"SECRET", "HOME", "SBATCH_PARTITION", "DRMAA2PY_STATE_DIR"}


def test_a_child_job_inherits_neither_identity_nor_resources(slurm):
    dump = shlex.join([sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"])
    template = {"min_phys_memory": "300M", "min_slots": 2, "gpus": 1}
    native = ["--ntasks=1"]
    parent = json.loads(slurm.run(f"srun {dump}", template, indices=range(7, 8), native_options=native)[1])
    assert {"SLURM_ARRAY_TASK_ID", "SLURM_MEM_PER_NODE", "CUDA_VISIBLE_DEVICES"} <= parent.keys()
    inherited = slurm.backend.inheritable({**parent, "MINE": "kept"})
    report, output = slurm.run(f"srun {dump}", environment=inherited)
    child = json.loads(output)
    assert not {"SLURM_ARRAY_TASK_ID", "SLURM_MEM_PER_NODE", "CUDA_VISIBLE_DEVICES"} & child.keys()
    assert (child["MINE"], child["SLURM_JOB_ID"], report.slots) == ("kept", report.job_id, 1)


def test_hostile_variables_change_nothing(slurm, monkeypatch):
    hostile = {
        **dict.fromkeys(("SQUEUE_PARTITION", "SQUEUE_NAMES", "SQUEUE_ACCOUNT", "SCANCEL_PARTITION"), "gpu"),
        **dict.fromkeys(("SLURM_CLUSTERS", "SBATCH_CLUSTERS", "SBATCH_INPUT", "SBATCH_ERROR"), "/no/such"),
        **dict.fromkeys(("SBATCH_WAIT", "SCANCEL_INTERACTIVE", "SQUEUE_ARRAY", "SLURM_BITSTR_LEN"), "1"),
    }
    hostile.update(SQUEUE_USERS="root", SQUEUE_FORMAT="%i", SQUEUE_FORMAT2="Name", SQUEUE_STATES="PD")
    hostile.update(SACCT_FORMAT="User", SLURM_TIME_FORMAT="relative", TZ="Asia/Tokyo", LC_ALL="C")
    hostile.update(SBATCH_ARRAY_INX="1-3", SBATCH_EXPORT="NONE", SBATCH_MEM_PER_CPU="9999999")
    before = datetime.now(timezone.utc).replace(microsecond=0)
    for name, value in hostile.items():
        monkeypatch.setenv(name, value)
    handle = slurm.submit("echo $TZ; exec sleep 600", {"min_phys_memory": "10M"})
    assert wait_until(lambda: slurm.output(handle), "the job to start") == "Asia/Tokyo\n"
    slurm.control(Action.TERMINATE, handle)
    for report in (slurm.wait(handle), *recorded(slurm, handle)):
        assert (report.reason, report.indices) == (TerminationReason.CANCELLED, ())
        assert before <= report.submitted <= datetime.now(timezone.utc)


def test_hostile_names_spoil_and_forge_no_row(slurm):
    victim = slurm.submit(hold=True)
    forged = [victim.job_id, "COMPLETED", "None", *"0" * 14, "x"]
    names = ["\nl2\n", "a|b", "größe-日本", os.fsdecode(b"\xff\xfe"), "x\x1e\n" + "\x1f".join(forged)]
    names.append("x|\n" + "|".join(forged))
    handles = [slurm.submit(native_options=[f"--job-name={name}", f"--comment={name}"]) for name in names]
    assert [slurm.wait(handle).name for handle in handles] == names
    assert [report.state for report in slurm.reports(victim)] == [JobState.QUEUED_HELD]
    targets = [Target(handle) for handle in handles if handle is not handles[3]]
    wait_until(lambda: len(slurm.backend.history(targets)) == len(targets), "accounting")


def test_submitting_from_a_folder_that_is_gone(slurm, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    assert slurm.run("echo ran")[1] == "ran\n"


def test_the_cluster_option_aims_every_command(slurm):
    host = CountingHost()
    backend = backend_on(host, cluster="test")
    assert backend.describe().version.count(".") == 2
    handle = backend.submit(request(environment=dict(os.environ), hold=True, time_limit=60))
    backend.control(Action.HOLD, [Target(handle)])
    backend.control(Action.TERMINATE, [Target(handle)])
    assert [r.state for r in backend.query([handle]) if r.job_id == handle.job_id] == [JobState.FAILED]
    wait_until(lambda: backend.history([Target(handle)]), "accounting")
    assert {argv[1] for argv in host.calls} == {"--clusters=test"}


def test_memory_for_each_slot_and_disk_are_asked_for_and_reported(slurm):
    template = {"min_slots": 4, "nodes": 2, "memory_per_slot": "70M", "disk": "300M"}
    report, output = slurm.run('squeue -h -j "$SLURM_JOB_ID" -o "%m %d"', template)
    assert (output, report.memory) == ("70M 300M\n", 140 << 10)
    [accounted] = wait_until(lambda: slurm.backend.history([Target(slurm.handles[0])]), "accounting")
    assert accounted.memory == 140 << 10
    with pytest.raises(InvalidArgumentException, match=r"^disk: "):
        slurm.submit(template={"disk": "2G"})


def test_a_job_that_is_cancelled_after_a_requeue_has_ended_waiting(slurm):
    handle = slurm.submit("exit 3")
    assert not slurm.wait(handle).ended_waiting
    wait_until(lambda: slurm.backend.history([Target(handle)]), "accounting")
    subprocess.run(["scontrol", "requeuehold", handle.job_id], check=True)
    slurm.control(Action.TERMINATE, handle)
    assert slurm.wait(handle).ended_waiting
    wait_until(lambda: any(r.ended_waiting for r in slurm.backend.history([Target(handle)])), "accounting")
