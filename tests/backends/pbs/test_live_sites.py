"""OpenPBS with the rules, hooks and mishaps of a production site. It needs DRMAA2TEST_PBS."""

import logging
import os
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import DeniedByDrmsException, JobState, UnsupportedOperationException
from drmaa2py._site.this_host import ThisHost
from drmaa2py.backend import Action, Handle, Site, Target
from drmaa2py.testing._lab import sh
from drmaa2py_backends.pbs import PbsBackend

from ...clusters.base import wait_until
from .support import FLAVOURS, NO_SELECT, TAG, attribute, end, request, run, session

pytestmark = pytest.mark.usefixtures("brisk_polls")


@pytest.fixture
def wrap(monkeypatch, tmp_path):
    """Put a site's own program in the place of one of PBS's, which it can call as "$real"."""

    def wrap(cluster, name, text):
        (tmp_path / name).write_text(f"#!/bin/sh\nreal={cluster.program_folders[0]}/{name}\n{text}\n")
        (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return wrap


def backend():
    return PbsBackend(Site(host=ThisHost(), options={}, state_dir="/"))


def qmgr(cluster, *lines):
    cluster.admin(["qmgr", "-a"], input="\n".join([*lines, ""]))


def hook(cluster, body, event="queuejob"):
    """`body` is one line of Python, which has the event as `e`. Returns a function that counts its calls."""
    calls, source = cluster.folder / "calls", Path.cwd() / "hook.py"
    source.write_text(f"import pbs\ne = pbs.event()\nwith open('{calls}', 'a') as f: f.write('x')\n{body}\n")
    qmgr(
        cluster, f"create hook site event={event}", f"import hook site application/x-python default {source}"
    )
    return lambda: len(calls.read_text())


def plain_job(*options):
    return run("qsub", "-f", "-o", "/dev/null", "-e", "/dev/null", *options, "--", "/bin/true")


def state(job):
    return job.get_state()[0]


def test_a_job_that_can_never_run_for_now_keeps_its_place(private_cluster, caplog):
    settings = ["create resource licence type=long,flag=q", "set server resources_available.licence=0"]
    cluster = private_cluster("pbs", settings=settings, resources=["licence"])
    with session() as jobs:
        job = jobs.run_job(sh("true", native_options={"pbs": ["-l", "licence=1"]}))
        wait_until(lambda: "Can Never Run" in (job.get_info().annotation or ""), "the scheduler's comment")
        assert end(jobs.run_job(sh("true"))) == "DONE"
        assert state(job) is JobState.QUEUED
        qmgr(cluster, "set server resources_available.licence=1")
        assert end(job) == "DONE"
    warnings = [entry.getMessage() for entry in caplog.records if entry.levelno == logging.WARNING]
    assert ["licence" in text for text in warnings] == [True]


def test_a_job_whose_starts_fail_is_tried_again_and_then_left_to_the_administrator(private_cluster):
    cluster = private_cluster("pbs", settings=["set server scheduler_iteration=1"])
    hook(cluster, "e.reject('the scratch disk is not mounted')", event="execjob_begin")
    wait_until(lambda: "mom1" in cluster.pids() and "site.PY" in cluster.logs(200), "the hook to arrive")
    with session() as jobs:
        job = jobs.run_job(sh("echo ran"))
        wait_until(lambda: "too many failed attempts" in (job.get_info().annotation or ""), "PBS's hold")
        qmgr(cluster, "delete hook site")
        assert end(jobs.run_job(sh("true"))) == "DONE"
        assert state(job) is JobState.REQUEUED_HELD
        cluster.admin(["qrls", "-h", "s", job.job_id])
        assert (end(job), job.read_output()) == ("DONE", "ran\n")


def test_a_site_that_forbids_select_needs_no_option(private_cluster):
    calls = hook(private_cluster("pbs"), f"if e.job.Resource_List['select']: e.reject({NO_SELECT!r})")
    with session() as jobs:
        first, second = (jobs.run_job(sh("echo $NCPUS", min_slots=n, min_phys_memory="1G")) for n in (2, 3))
        assert [(end(job), job.read_output()) for job in (first, second)] == [
            ("DONE", "2\n"),
            ("DONE", "3\n"),
        ]
        assert attribute(first.job_id, "Resource_List.mem") == "1048576kb"
        with pytest.raises(UnsupportedOperationException, match=r"^exclusive: .*-l select"):
            jobs.run_job(sh("true", exclusive=True))
    assert calls() == 3


def test_a_refusal_gets_one_try_and_an_option_serves_for_unknown_words(private_cluster):
    calls = hook(private_cluster("pbs"), "if e.job.Resource_List['select']: e.reject('See the user guide')")
    with session() as jobs, pytest.raises(DeniedByDrmsException, match="See the user guide"):
        jobs.run_job(sh("true"))
    assert calls() == 1
    with session("pbs?select=false") as jobs:
        assert end(jobs.run_job(sh("true", min_slots=2))) == "DONE"


def test_native_resources_for_the_whole_job(private_cluster):
    settings = [
        "create resource scratch type=size,flag=nh",
        "set node localhost resources_available.scratch=9gb",
    ]
    private_cluster("pbs", settings=settings, resources=["scratch"])
    with session() as jobs:
        for name in ("mem", "scratch"):
            job = jobs.run_job(sh("echo $NCPUS", min_slots=2, native_options={"pbs": ["-l", f"{name}=1gb"]}))
            assert (end(job), job.read_output()) == ("DONE", "2\n")
            assert attribute(job.job_id, f"Resource_List.{name}") == "1gb"


def test_a_hook_sees_the_jobs_directory(private_cluster, tmp_path):
    judge = "if 'project' not in e.job.Variable_List['PBS_O_WORKDIR']: e.reject('Work in your project')"
    hook(private_cluster("pbs"), judge)
    (folder := tmp_path / "project").mkdir()
    with session() as jobs:
        job = jobs.run_job(sh("echo $PBS_O_WORKDIR", working_directory=folder))
        assert (end(job), job.read_output()) == ("DONE", f"{folder}\n")
        with pytest.raises(DeniedByDrmsException, match="Work in your project"):
            jobs.run_job(sh("true"))


DEMANDS = {
    "a resource": "not e.job.Resource_List['filesystems']",
    "memory in select": "'mem=' not in str(e.job.Resource_List['select'])",
}


@pytest.mark.parametrize("demand", DEMANDS)
def test_the_helper_job_meets_a_hooks_demands_and_takes_the_route(private_cluster, demand):
    settings = [
        "create resource filesystems type=string",
        "create queue route queue_type=Route,enabled=True,started=True,route_destinations=workq",
        "set queue workq from_route_only=True",
        "set server default_queue=route",
    ]
    hook(private_cluster("pbs-bare", settings=settings), f"if {DEMANDS[demand]}: e.reject('It is required')")
    fields = {"min_phys_memory": "1G", "native_options": {"pbs": ["-l", "filesystems=home"]}}
    with session() as jobs:
        first = jobs.run_job(sh("true", start_time="2040-01-01T00:00", **fields))
        second = jobs.run_job(sh("true", after_any=[first], **fields))
        wait_until(lambda: " workq" in run("qstat", second.job_id), "the route")
        first.terminate()
        assert end(second) == "DONE"


def test_a_dependant_that_the_site_will_not_let_be_freed_is_kept(private_cluster):
    cluster = private_cluster("pbs-bare")
    calls = hook(cluster, "if e.job.array_indices_submitted: e.reject('No arrays today')")
    with session() as jobs:
        first = jobs.run_job(sh("true", submit_as_hold=True))
        second = jobs.run_job(sh("true", after_any=[first]))
        run("qdel", first.job_id)
        wait_until(lambda: "No arrays today" in (second.get_info().annotation or ""), "the annotation")
        assert end(jobs.run_job(sh("sleep 2"))) == "DONE"
        assert (state(second), calls()) == (JobState.QUEUED, 3 + 2)
        qmgr(cluster, "delete hook site")
        assert end(second) == "DONE"


def test_what_a_wrapper_says_is_shown_and_its_refusal_is_final(cluster, wrap, caplog):
    refuse = 'case "$*" in *"-A closed"*) echo >> tries; echo "The project has ended" >&2; exit 1; esac'
    wrap(cluster("pbs"), "qsub", f'{refuse}\necho "Your limit was cut to 1 minute" >&2; exec "$real" "$@"')
    with session() as jobs:
        assert end(jobs.run_job(sh("true"))) == "DONE"
        with pytest.raises(DeniedByDrmsException, match="The project has ended"):
            jobs.run_job(sh("true", accounting_id="closed"))
    assert "Your limit was cut to 1 minute" in caplog.text
    assert Path("tries").read_text() == "\n"


def test_hidden_machines_stop_no_job(cluster, wrap):
    wrap(cluster("pbs"), "pbsnodes", 'echo "pbsnodes is for administrators" >&2; exit 1')
    with session() as jobs:
        assert end(jobs.run_job(sh("true", min_slots=2, candidate_machines=["localhost"]))) == "DONE"
    with drmaa2.open_monitoring_session("pbs") as monitor:
        queues = {queue.name: queue.total_slots for queue in monitor.get_all_queues()}
    assert queues == {"workq": None, "short": None}


def test_a_cancel_is_sent_while_status_cannot_be_read(cluster, wrap):
    pbs, made = cluster("pbs"), backend()
    handle = made.submit(request(hold=True))
    wrap(pbs, "qstat", "exit 139")
    made.control(Action.TERMINATE, [Target(handle._replace(tag=TAG))])
    assert handle.job_id not in run("qselect").split()


def test_a_job_that_has_come_by_one_of_our_ids_is_left_alone(cluster):
    cluster("pbs")
    made = backend()
    (ours,) = made.query([made.submit(request(hold=True))])
    assert (ours.owner, ours.tag) == (run("id", "-un"), TAG)
    earlier = ours.submitted.replace(year=2020)
    others = [plain_job("-h"), plain_job("-h", "-l", f"software={TAG.replace('0123', 'ffff')}")]
    handles = [Handle(job_id, tag=TAG, name="align", submitted=earlier) for job_id in (*others, ours.job_id)]
    made.control(Action.TERMINATE, [Target(handle) for handle in handles])
    assert [attribute(handle.job_id, "job_state") for handle in handles] == ["H", "H", "F"]
    run("qdel", *others)


def test_another_users_hidden_job_is_no_outage(private_cluster):
    cluster = private_cluster("pbs", settings=["set server query_other_jobs=False,acl_roots=root"])
    job_id = cluster.admin(["qsub", "-f", "-h", "--", "/bin/true"]).stdout.strip()
    assert backend().query([Handle(job_id, tag=TAG)]) == []


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_cancelling_scattered_tasks_and_forgotten_jobs_leaves_the_server_up(private_cluster, flavour):
    cluster, made = private_cluster(flavour), backend()
    script = "#!/bin/sh\nexec sleep 99"
    first, second, third = (
        made.submit(request(script=script, indices=range(1, 10), max_parallel=2)) for _ in range(3)
    )
    wait_until(lambda: len(run("qselect", "-T", "-s", "R").split()) == 6, "six subjobs to run")
    forgotten = Handle(first.job_id.replace("[]", "999"))
    targets = [Target(first, (4, 5, 7, 9)), Target(second, (1, 8)), Target(third), Target(forgotten)]
    made.control(Action.TERMINATE, targets)

    def live():
        reports = [r for r in made.query([first, second, third]) if r.state is not JobState.FAILED]
        return sorted((r.job_id, index) for r in reports for span in r.indices for index in span)

    left = {first.job_id: (1, 2, 3, 6, 8), second.job_id: (2, 3, 4, 5, 6, 7, 9)}
    wait_until(lambda: live() == [(i, index) for i in left for index in left[i]], "just those to end")
    assert "server" in cluster.pids()


def test_tasks_that_are_deleted_from_outside_are_cancelled(cluster):
    cluster("pbs")
    with session() as jobs:
        held = jobs.run_bulk_jobs(sh("true", submit_as_hold=True), 1, 2)
        for task in held.jobs:
            run("qdel", task.job_id)
        begun = jobs.run_bulk_jobs(sh('[ "$DRMAA2PY_INDEX" = 1 ] || sleep 99'), 1, 3, max_parallel=1)
        wait_until(lambda: attribute(begun.jobs[1].job_id, "substate") == "42", "the second task to run")
        run("qdel", begun.job_array_id)
        cancelled = ["FAILED CANCELLED"] * 2
        assert [end(task) for task in (*held.jobs, *begun.jobs)] == [*cancelled, "DONE", *cancelled]


def test_waiting_tasks_that_we_cancel_one_by_one_are_cancelled(cluster):
    cluster("pbs")
    with session() as jobs:
        first = jobs.run_job(sh("true", submit_as_hold=True))
        unmet = jobs.run_bulk_jobs(sh("true", native_options={"pbs": ["-l", "select=1:ncpus=99"]}), 1, 2)
        dependants = jobs.run_bulk_jobs(sh("true", after_any=first), 1, 2)
        wait_until(lambda: attribute(unmet.job_array_id, "comment"), "the scheduler's comment")
        for job in (waiting := [*unmet.jobs, *dependants.jobs, first]):
            job.terminate()
        assert [end(job) for job in waiting] == ["FAILED CANCELLED"] * 5


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_dependant_of_one_task_waits_for_that_task_alone(cluster, flavour):
    cluster(flavour)
    gated = sh('until [ -e "go$0$DRMAA2PY_INDEX" ]; do sleep 0.2; done')
    with session() as jobs:
        first, second = (
            jobs.run_bulk_jobs(gated.replace(args=[*gated.args[:2], name]), 1, 2) for name in "ab"
        )
        of_one = jobs.run_job(sh("true", after_success=first.jobs[0]))
        of_two = jobs.run_job(sh("true", after_any=[first.jobs[0], second.jobs[0]]))
        of_other = jobs.run_job(sh("true", after_any=first.jobs[1]))
        Path("goa1").touch()
        assert end(of_one) == "DONE"
        assert [state(of_two), state(of_other)] == [JobState.QUEUED] * 2
        Path("gob1").touch()
        assert (end(of_two), state(of_other)) == ("DONE", JobState.QUEUED)
        for name in ("goa2", "gob2"):
            Path(name).touch()
        assert [end(job) for job in (of_other, *second.jobs)] == ["DONE"] * 3


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_command_that_outlasts_term_has_the_reason_for_its_end(cluster, flavour, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "8")  # for which the missing exit record is awaited
    cluster(flavour)
    stubborn = sh("trap '' TERM; echo began; sleep 99")
    with session() as jobs:
        late = jobs.run_bulk_jobs(stubborn.replace(native_options={"pbs": ["-l", "walltime=5"]}), 1, 2).jobs
        deleted = jobs.run_job(stubborn)
        wait_until(deleted.read_output, "the command")
        run("qdel", deleted.job_id)
        assert [end(job) for job in (*late, deleted)] == [*["FAILED TIME_LIMIT"] * 2, "FAILED CANCELLED"]


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_dependants_that_pbs_deletes_with_a_waiting_job_have_their_own_fates(cluster, flavour, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_GRACE_PERIOD", "8")
    cluster(flavour)
    with session() as jobs:
        first = jobs.run_job(sh("true", submit_as_hold=True))
        second = jobs.run_job(sh("true", after_any=first))
        last = [
            jobs.run_job(sh("true", **{f"after_{kind}": second})) for kind in ("success", "failure", "any")
        ]
        run("qdel", second.job_id)
        ends = [end(job) for job in (second, *last)]
        first.terminate()
    if flavour == "pbs":
        assert ends == ["FAILED CANCELLED", "FAILED DEPENDENCY", "DONE", "DONE"]
    else:  # Nothing tells the dependant that was deleted with it from one that was deleted itself.
        assert ends[1] in ("FAILED CANCELLED", "FAILED DEPENDENCY")
        assert [ends[0], *ends[2:]] == ["FAILED CANCELLED"] * 3


def test_disk_and_memory_for_each_slot_are_granted(private_cluster):
    settings = [
        "create resource scratch type=size,flag=nh",
        "set node localhost resources_available.scratch=9gb",
    ]
    private_cluster("pbs", settings=settings, resources=["scratch"])
    with session("pbs?disk_resource=scratch") as jobs:
        job = jobs.run_job(sh("true", min_slots=2, memory_per_slot="512M", disk="2G"))
        assert end(job) == "DONE"
    assert attribute(job.job_id, "exec_vnode") == "(localhost:ncpus=2:mem=1048576kb:scratch=2097152kb)"
    assert backend().query([Handle(job.job_id)])[0].memory == 2**20


def test_a_list_of_prerequisites_that_would_fill_pbss_buffer(private_cluster):
    private_cluster("pbs")
    made = backend()
    job_ids = [plain_job("-h") for _ in range(190)]
    # Ids of three lengths can be mixed to give any total.
    filling = next(
        some
        for first in range(30)
        for last in range(first, 190)
        if len("afterany:" + ":".join(some := job_ids[first:last])) == 2040
    )
    handle = made.submit(request(after_any=[Target(Handle(job_id)) for job_id in filling]))
    assert sorted(made.query([handle])[0].prerequisites) == sorted(filling)


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_kills_by_pbs_have_their_reason_and_message(private_cluster, flavour):
    private_cluster(flavour, settings=["set queue short resources_default.walltime=2"])
    hog = "python3 -c 'import time; x = b\"x\" * 10**8; time.sleep(99)'"
    with session() as jobs:
        late = jobs.run_job(sh("sleep 99", queue_name="short"))
        large = jobs.run_job(sh(hog, min_phys_memory="30M"))
        tasks = jobs.run_bulk_jobs(
            sh(f'[ "$DRMAA2PY_INDEX" = 1 ] || {hog}', min_phys_memory="30M"), 1, 2
        ).jobs
        assert [end(job) for job in (late, large, *tasks)] == [
            *("FAILED TIME_LIMIT", "FAILED MEMORY_LIMIT", "DONE", "FAILED MEMORY_LIMIT")
        ]
        assert "job killed: walltime" in late.read_error()
        assert ["job killed: mem" in job.read_error() for job in (large, *tasks)] == [True, False, True]


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_a_task_that_is_preempted_by_requeue_says_so_and_runs_once(private_cluster, flavour):
    settings = [
        "create queue urgent queue_type=Execution,enabled=True,started=True,priority=200",
        "set sched preempt_order=R",
    ]
    private_cluster(flavour, settings=settings)
    with session() as jobs:
        tasks = jobs.run_bulk_jobs(sh("echo began; sleep 99", min_slots=16), 1, 2).jobs
        wait_until(
            lambda: all(state(t) is JobState.RUNNING and t.read_output() for t in tasks), "both to run"
        )
        plain_job("-q", "urgent", "-l", "ncpus=32")
        assert [(end(task), task.read_output()) for task in tasks] == [("FAILED PREEMPTED", "began\n")] * 2


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_jobs_outlive_a_restart_of_the_server(private_cluster, flavour):
    cluster = private_cluster(flavour)
    with session() as jobs:
        running = jobs.run_job(sh("echo began; until [ -e go ]; do sleep 0.1; done; exit 3"))
        waiting = jobs.run_job(sh("true", after_any=[running]))
        wait_until(running.read_output, "the command")
        cluster.stop_daemon("server")
        Path("go").touch()
        cluster.start_daemon("server")
        assert [end(running), end(waiting)] == ["FAILED EXITED", "DONE"]


def test_the_hold_and_the_release_of_a_dependant_outlive_a_restart_of_the_server(private_cluster):
    cluster = private_cluster("pbs")
    with session() as jobs:
        first = jobs.run_job(sh("true", submit_as_hold=True))
        waits = sh("true", after_any=first, submit_as_hold=True, priority=-7)
        plain, array = jobs.run_job(waits), jobs.run_bulk_jobs(waits, 1, 2)
        held = jobs.run_job(sh("true", after_any=first))
        plain.release()
        array.release()
        held.hold()
        cluster.stop_daemon("server")
        cluster.start_daemon("server")
        job_ids = (plain.job_id, array.job_array_id, held.job_id)
        assert [attribute(job_id, "Hold_Types") for job_id in job_ids] == ["s", "s", "su"]
        assert [attribute(job_id, "Priority") for job_id in job_ids] == ["-7", "-7", "0"]
        first.release()
        assert [end(job) for job in (plain, *array.jobs)] == ["DONE"] * 3
        held.terminate()
