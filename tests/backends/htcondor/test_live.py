"""What only a real pool can show: evictions, holds, throttled arrays and matching. The jobs keep their own account."""

import subprocess
import sys

import pytest

import drmaa2py
from drmaa2py import InvalidArgumentException, JobState, JobTemplate, Retry, UnsupportedOperationException
from drmaa2py import TerminationReason as Reason
from drmaa2py.futures import JobExecutor

from ...clusters.processes import descendants
from ...faults.callers import elsewhere
from ...faults.conftest import make_site, warnings  # noqa: F401
from ...faults.site import DONE, PATIENCE, ending, exited, until

POOLS = [pytest.param("htcondor", marks=pytest.mark.slow), "htcondor-unshared"]
CANCELLED = (JobState.FAILED, Reason.CANCELLED)


@pytest.fixture(params=POOLS)
def pool(request):
    return request.param


@pytest.fixture
def site(make_site, pool):  # noqa: F811
    return make_site(pool)


def native(*lines):
    return {"native_options": {"htcondor": list(lines)}}


def started(site, **fields):
    job = site.session().run_job(site.job(gate="go", **fields))
    site.await_start()
    return job


def command(*words):
    argv = [sys.executable, "-m", "drmaa2py", *words]
    return subprocess.run(argv, capture_output=True, text=True, timeout=PATIENCE)


def test_the_pool_is_detected_and_so_is_whether_it_shares_a_folder(site, pool):
    with drmaa2py.create_job_session(settings=site.settings) as session:
        assert (session.backend_name, session.drms_name) == ("htcondor", "HTCondor")
        assert session.supports("shared_folder") == (pool == "htcondor")


def test_the_option_overrules_what_the_machines_say(make_site):  # noqa: F811
    site = make_site("htcondor-unshared")
    site.contact += "?shared_folder=true"
    job = site.session().run_job(site.job())
    assert ending(job) == (JobState.FAILED, Reason.START_FAILURE, None)
    assert "No such file" in job.last_info.annotation and "job_dir" in job.last_info.annotation
    assert site.final_runs() == {}


def test_a_job_cannot_open_the_callers_folders_where_none_is_shared(site, pool):
    then = f'for folder in {site.state_dir} {site.job_dir}; do ls "$folder" >/dev/null && echo open; done; exit 0'
    job = site.session().run_job(site.job(then=then))
    assert (ending(job), job.read_output()) == (DONE, "open\n" * 2 * (pool == "htcondor"))


def test_an_evicted_job_is_preempted_and_does_not_run_again(site):
    job = started(site)
    site.ask("condor_vacate_job", job.job_id)
    assert ending(job)[:2] == (JobState.FAILED, Reason.PREEMPTED)
    assert site.final_runs() == {"job": 1}


@pytest.mark.slow
@pytest.mark.parametrize("fields", [{"rerunnable": True}, {"retry": Retry(2)}], ids=["rerunnable", "retry"])
def test_an_evicted_job_runs_again_if_it_may(site, fields):
    job = started(site, then="exit 3", **fields)
    site.ask("condor_vacate_job", job.job_id)
    ended = job.as_future()
    site.await_start(times=2)
    site.open_gate()
    assert (ended.result(PATIENCE).exit_status, site.final_runs()) == (3, {"job": 2})


@pytest.mark.slow
def test_a_running_job_that_is_held_and_released_does_not_run_again(site):
    job = started(site)
    job.wait_started(PATIENCE)
    site.ask("condor_hold", "-reason", "for a look", job.job_id)
    until(lambda: job.get_state()[0] is JobState.REQUEUED_HELD)
    assert "for a look" in job.get_info().annotation
    job.release()
    assert ending(job)[:2] == (JobState.FAILED, Reason.PREEMPTED)
    assert site.final_runs() == {"job": 1}


@pytest.mark.slow
def test_a_job_whose_shadow_is_killed_does_not_run_again(make_site, pool):  # noqa: F811
    """As at a real site, the shadow has not yet saved that the job has started."""
    late = {"SHADOW_QUEUE_UPDATE_INTERVAL": 900, "STARTER_INITIAL_UPDATE_INTERVAL": 900}
    site = make_site(pool, private={"settings": late | {"JOB_DEFAULT_LEASE_DURATION": 20}})
    job = started(site)
    site.cluster.admin(["kill", "-KILL", *descendants(site.cluster.pids()["schedd"], "condor_shadow")])
    assert ending(job)[:2] in [(JobState.FAILED, Reason.NODE_FAILURE), (JobState.FAILED, Reason.PREEMPTED)]
    assert site.final_runs() == {"job": 1}


@pytest.mark.parametrize("how", ["terminate", "limit"])
def test_a_job_is_not_over_until_its_processes_are(site, how):
    slow_exit = "trap 'sleep 3; touch gone; exit 0' TERM; touch ready; while [ -e runs ]; do sleep 0.2; done"
    limit = native(
        "periodic_hold = JobStatus == 2 && MY.Ready =?= true", 'periodic_hold_reason = "over its run time"'
    )
    job = site.session().run_job(site.job(then=slow_exit, **limit))
    until((site.folder / "ready").exists)
    if how == "terminate":
        job.terminate()
    else:
        site.ask("condor_qedit", "-forward", f"{job.job_id}.0", "Ready", "true")
    assert ending(job)[:2] == (CANCELLED if how == "terminate" else (JobState.FAILED, Reason.TIME_LIMIT))
    assert (site.folder / "gone").exists()


@pytest.mark.slow
def test_a_hold_at_its_limit_ends_a_job_with_nobody_watching(site):
    """Not `allowed_execute_duration`, which 23.9 was seen to overlook in some jobs that started at once."""
    template = site.job(gate="never", **native("allowed_job_duration = 5"))
    job_id = elsewhere(lambda: site.session().run_job(template).job_id)
    assert site.final_runs()["job"] <= 1  # On a busy machine the limit may come first.
    job = site.session().get_job(job_id)
    assert ending(job)[:2] == (JobState.FAILED, Reason.TIME_LIMIT)
    assert "allowed job duration" in job.last_info.annotation


@pytest.mark.slow
def test_a_hold_for_memory_is_retried_with_more(make_site, pool):  # noqa: F811
    site = make_site(pool, private={"policies": ["HOLD_IF_MEMORY_EXCEEDED"]})
    program = 'import sys, time; held = b"x" * 150_000_000; time.sleep(600 * (sys.argv[1] == "1"))'
    uses = f"exec {sys.executable} -c '{program}' $DRMAA2PY_ATTEMPT"
    job = site.session().run_job(site.job(then=uses, min_phys_memory="128M", retry=Retry(2)))
    assert ending(job) == DONE
    seen = [(info.termination_reason, info.granted_memory) for info in job.get_attempts()]
    assert seen == [(Reason.MEMORY_LIMIT, 128 * 1024), (Reason.EXITED, 256 * 1024)]


@pytest.mark.slow
def test_a_hold_for_disk_is_the_jobs_end(make_site):  # noqa: F811
    site = make_site("htcondor-unshared", private={"policies": ["HOLD_IF_DISK_EXCEEDED"]})
    fills = 'head -c 30000000 /dev/zero > "$_CONDOR_SCRATCH_DIR/large"; exec sleep 600'
    job = site.session().run_job(site.job(then=fills, disk="5M"))
    assert ending(job)[:2] == (JobState.FAILED, Reason.DISK_LIMIT)


def test_any_other_hold_keeps_the_job_with_htcondors_words(site, warnings):  # noqa: F811
    hold = ["periodic_hold = NumHolds =?= undefined", 'periodic_hold_reason = "your token has expired"']
    job = site.session().run_job(site.job(**native("requirements = NumHolds =?= 1", *hold)))
    until(lambda: job.get_state()[0] is JobState.QUEUED_HELD)
    assert "your token has expired" in job.get_info().annotation
    until(lambda: any("your token has expired" in warning for warning in warnings()))
    job.release()
    assert ending(job) == DONE


def test_a_throttled_array_is_controlled_before_its_tasks_exist(site):
    array = site.session().run_array(site.job(gate="go", submit_as_hold=True), "1-5%1")
    assert {job.get_state()[0] for job in array.jobs} == {JobState.QUEUED_HELD}
    with pytest.raises(UnsupportedOperationException, match="whole array"):
        array.jobs[2].release()
    array.release()
    site.await_start("job.1")
    for cancelled in (array.jobs[1], array.jobs[3]):
        cancelled.terminate()
    array.hold()
    site.open_gate()
    assert ending(array.jobs[0]) == DONE
    assert {array.jobs[n].get_state()[0] for n in (2, 4)} == {JobState.QUEUED_HELD}
    array.release()
    assert [ending(job)[:2] for job in array.jobs] == [DONE[:2], CANCELLED, DONE[:2], CANCELLED, DONE[:2]]
    assert site.final_runs() == {"job.1": 1, "job.3": 1, "job.5": 1}


@pytest.mark.slow
def test_a_throttled_array_needs_no_caller_and_condor_rm_cancels_the_rest(site):
    template = site.job(then='[ "$DRMAA2PY_INDEX" != 2 ] || exec sleep 600')
    array_id = elsewhere(lambda: site.session().run_array(template, "1-4%1").job_array_id)
    site.await_start("job.2")
    site.ask("condor_rm", array_id)
    assert site.final_runs() == {"job.1": 1, "job.2": 1}
    assert [ending(job)[:2] for job in site.session().get_jobs()] == [DONE[:2], *[CANCELLED] * 3]


def test_a_dependant_that_someone_releases_does_not_start_early(site):
    first = started(site)
    dependant = site.session().run_job(site.job("dependant", "exit 3", after_success=first))
    site.ask("condor_release", dependant.job_id)
    assert ending(site.session().run_job(site.job("later"))) == DONE
    assert site.runs() == {"job": 1, "later": 1}
    site.open_gate()
    assert ending(dependant) == exited(3)


@pytest.mark.slow
def test_a_retry_needs_no_caller_where_a_folder_is_shared(make_site):  # noqa: F811
    site = make_site("htcondor")
    template = site.job(then='[ "$DRMAA2PY_ATTEMPT" = 3 ] || exit 75', retry=Retry(3))
    job_id = elsewhere(lambda: site.session().run_job(template).job_id)
    assert site.final_runs() == {"job": 3}
    assert ending(site.session().get_job(job_id)) == DONE


def test_resources_reach_the_slot(site, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    show = """echo "$CUDA_VISIBLE_DEVICES $OMP_NUM_THREADS"; sed -n 's/^Disk = //p' "$_CONDOR_MACHINE_AD" """
    fields = {"gpus": 1, "gpu_type": "a100", "min_slots": 3, "disk": "20M", "min_phys_memory": "200M"}
    job = site.session().run_job(site.job(then=show, features=["HasFileTransfer"], **fields))
    assert ending(job) == DONE
    gpu, threads, disk = job.read_output().split()
    assert gpu in ("0", "1")
    assert (threads, int(disk) >= 20 * 1024) == ("3", True)
    assert job.get_info().granted_memory >= 200 * 1024


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"disk": "900T"}, "disk: no machine"),
        ({"gpus": 1, "gpu_type": "H100"}, "gpu_type: no machine"),
        ({"gpus": 1, "gpu_type": "A10"}, "gpu_type: no machine"),
        (native("request_memroy = 4G"), "request_memroy: no machine"),
        (native("rank = (Memory"), "Parse error"),
    ],
)
def test_what_could_never_match_is_refused(make_site, fields, words):  # noqa: F811
    site = make_site("htcondor-unshared")
    with pytest.raises(InvalidArgumentException, match=words):
        site.session().run_job(site.job(**fields))
    assert site.queued() == []


@pytest.mark.slow
def test_a_machine_is_also_known_by_its_short_name(make_site):  # noqa: F811
    site = make_site("htcondor", private={"settings": {"STARTD.NETWORK_HOSTNAME": "localhost.localdomain"}})
    assert site.ask("condor_status", "-af", "Machine").split() == ["localhost.localdomain"]
    with pytest.raises(InvalidArgumentException, match="excluded_machines"):
        site.session().run_job(site.job(excluded_machines=["localhost"]))
    assert ending(site.session().run_job(site.job(candidate_machines=["localhost"]))) == DONE


def test_a_line_that_htcondor_does_not_know_is_a_warning(make_site, warnings):  # noqa: F811
    site = make_site("htcondor-unshared")
    site.session().run_job(site.job(submit_as_hold=True, **native("prioritty = 3"))).terminate()
    assert ["prioritty = 3' was unused" in warning for warning in warnings()] == [True]


def test_python_functions_run(site):
    with JobExecutor(JobTemplate(), contact=site.contact) as executor:
        assert list(executor.map(pow, [2, 3], [5, 2], timeout=PATIENCE)) == [32, 9]
        assert isinstance(executor.submit(int, "x").exception(PATIENCE), ValueError)


def test_doctor_and_the_listings_work(site):
    doctor, machines, queues = command("doctor"), command("machines"), command("queues")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert "HTCondor 23." in doctor.stdout
    assert "localhost" in machines.stdout and "A100" in machines.stdout, machines.stdout + machines.stderr
    assert queues.returncode == 0, queues.stderr


@pytest.mark.slow
def test_a_job_of_condor_submits_is_listed_and_keeps_its_hold(site):
    description = "executable = /missing\ntransfer_executable = false\nshould_transfer_files = YES\nqueue 2\n"
    said = subprocess.check_output(["condor_submit", "-terse"], input=description, text=True, cwd=site.folder)
    with drmaa2py.open_monitoring_session(site.contact, settings=site.settings) as monitor:
        [job] = monitor.find_jobs(said.split()[-1])
        until(lambda: job.get_state()[0] in (JobState.QUEUED_HELD, JobState.REQUEUED_HELD))
        assert "/missing" in job.get_info().annotation
        job.terminate()
        assert ending(job)[:2] == CANCELLED
    assert site.ask("condor_q", job.job_id.partition(".")[0], "-af", "ProcId").split() == ["0"]
    site.ask("condor_rm", said.split()[0])
