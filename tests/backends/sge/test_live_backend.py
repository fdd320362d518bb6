"""The backend alone, on real cells. The conformance suite covers it together with the core."""

from datetime import datetime, timedelta, timezone

import pytest

from drmaa2py.backend import (
    Action,
    Booking,
    DeniedByDrmsException,
    DrmCommunicationException,
    Handle,
    InvalidArgumentException,
    JobInfo,
    Target,
)
from drmaa2py.backend import JobState as S
from drmaa2py.backend import TerminationReason as R

from ...clusters.base import wait_until
from .support import CountingHost, backend_on, query, states, submit


@pytest.fixture
def backend(cluster):
    cluster("sge")
    return backend_on(CountingHost())


def await_states(backend, handle, expected):
    wait_until(lambda: states(query(backend, [handle])) == expected, f"the states {expected}")


def await_end(backend, handle):
    def ended():
        return [report for report in backend.history([Target(handle)]) if report.state in (S.DONE, S.FAILED)]

    return wait_until(ended, "the job's record")[0]


def terminate(backend, *handles):
    backend.control(Action.TERMINATE, [Target(handle) for handle in handles])


def write_defaults(cell, name, text):
    """The cell's file, which is read like the user's own. That one is shared with the other tests."""
    cell.admin(["tee", f"default/common/{name}"], input=text)


def test_single_tasks_are_controlled(backend):
    array = submit(backend, "sleep 300", indices=range(2, 9, 2), max_parallel=1, hold=True)
    backend.control(Action.RELEASE, [Target(array, (2, 4))])
    backend.control(Action.TERMINATE, [Target(array, (8,))])
    await_states(backend, array, {2: S.RUNNING, 4: S.QUEUED, 6: S.QUEUED_HELD})
    backend.control(Action.SUSPEND, [Target(array, (2,))])
    backend.control(Action.HOLD, [Target(array, (4,))])
    assert states(query(backend, [array])) == {2: S.SUSPENDED, 4: S.QUEUED_HELD, 6: S.QUEUED_HELD}
    terminate(backend, array)
    await_states(backend, array, {})
    terminate(backend, array)


def test_a_wait_for_another_job_is_told_from_a_hold(backend):
    first = submit(backend, hold=True)
    second = submit(backend, after_any=[Target(first)])
    assert states(query(backend, [second])) == {None: S.QUEUED}
    backend.control(Action.HOLD, [Target(second)])
    assert states(query(backend, [second])) == {None: S.QUEUED_HELD}
    backend.control(Action.RELEASE, [Target(second), Target(first)])
    assert await_end(backend, second).state is S.DONE


def test_commands_do_not_grow_with_jobs(backend):
    handles = [submit(backend, f"exit {status}", hold=True) for status in range(6)]
    backend.host.programs.clear()
    assert len(query(backend, handles)) == 6
    assert backend.host.programs == ["qstat"]
    targets = [Target(handle) for handle in handles]
    backend.control(Action.RELEASE, targets)
    for handle in handles:
        await_end(backend, handle)
    backend.host.programs.clear()
    statuses = {report.job_id: report.exit_status for report in backend.history(targets)}
    assert statuses == {handle.job_id: status for status, handle in enumerate(handles)}
    assert backend.host.programs == ["qstat", "qacct"]


def test_a_job_is_found_by_its_tag_under_any_name(backend):
    job = submit(backend, hold=True, native_options=["-N", "mine"])
    assert backend.find(job.tag) == [Handle(job.job_id)]
    assert backend.find(f"{job.tag}1") == []
    backend.control(Action.RELEASE, [Target(job)])
    assert await_end(backend, job).name == "mine"


def test_a_job_deleted_while_it_waited_is_cancelled(backend):
    job, array = submit(backend, hold=True), submit(backend, hold=True, indices=range(1, 4))
    backend.control(Action.TERMINATE, [Target(job), Target(array, (2,))])
    targets = [Target(job), Target(array, (1, 2))]
    assert backend.history(targets) == []
    reports = wait_until(lambda: backend.history(targets), "the records to be overdue")
    assert states(reports) == {None: S.FAILED, 2: S.FAILED}
    assert {report.reason for report in reports} == {R.CANCELLED}
    terminate(backend, array)


def test_the_users_variables_change_nothing(backend, monkeypatch):
    for name, value in {"TZ": "XYZ-13", "SGE_LONG_QNAMES": "-1", "SGE_ENABLE_MSG_ID": "1"}.items():
        monkeypatch.setenv(name, value)
    start = datetime.now(timezone.utc) + timedelta(seconds=2)
    report = await_end(backend, submit(backend, template={"start_time": start}))
    assert start <= report.started <= datetime.now(timezone.utc)


@pytest.mark.parametrize(
    "fields",
    [
        {"template": {"min_slots": 500}},
        {"template": {"min_phys_memory": "900T"}},
        {"template": {"queue_name": "short.q"}, "time_limit": 9999},
        {"template": {"excluded_machines": ["localhost"]}},
    ],
)
def test_a_job_that_fits_no_queue_is_refused(backend, fields):
    with pytest.raises(InvalidArgumentException, match="no suitable queues"):
        submit(backend, **fields)


@pytest.mark.parametrize("job_id", ["", "0", "all", "*", "1,2", "-u"])
def test_only_numbers_reach_qdel(backend, job_id):
    with pytest.raises(InvalidArgumentException):
        terminate(backend, Handle(job_id))
    assert backend.host.programs == []


def test_defaults_files_hide_no_job_and_block_no_call(private_cluster):
    cell, backend = private_cluster("sge"), backend_on()
    write_defaults(cell, "sge_request", "-sync y -h -t 1-3 -b y -N other\n-cwd -l h_rt=777 -q all.q\n")
    running = submit(backend, "sleep 300")
    await_states(backend, running, {None: S.RUNNING})
    assert query(backend, [running])[0].time_limit == timedelta(seconds=777)
    with pytest.raises(InvalidArgumentException, match="unknown queue"):
        submit(backend, template={"queue_name": "absent"})
    write_defaults(cell, "sge_request", "-now y\n")
    unfit = submit(backend_on(), native_options=["-l", "arch=none", "-w", "n"])
    expected = {running.job_id: S.RUNNING, unfit.job_id: S.QUEUED}
    for text in [
        "-q short.q",
        "-l arch=x",
        "-pe mpi",
        "-U nobody",
        "-u nobody -s z",
        "-g c",
        "-f -ne",
        "-ext",
    ]:
        write_defaults(cell, "sge_qstat", f"{text}\n")
        assert {report.job_id: report.state for report in backend_on().jobs(JobInfo())} == expected, text
    write_defaults(cell, "sge_qstat", "-qs d\n")  # Nothing undoes this one.
    assert states(backend_on().history([Target(running)])) == {None: S.RUNNING}
    for listing in (lambda: backend_on().jobs(JobInfo()), lambda: backend_on().queues(None)):
        with pytest.raises(DrmCommunicationException, match="remove -qs from"):
            listing()


def test_a_sites_own_resources(private_cluster):
    cell = private_cluster("sge")
    assert not {"gpus", "gpu_type", "exclusive"} & backend_on().describe().fields
    rows = ["gpu gpu INT <= YES YES 0 0", "gpu_type gt STRING == YES NO NONE 0", "ssd ssd BOOL == YES NO 0 0"]
    rows += ["ram_free rf MEMORY <= YES YES 0 0", "exclusive excl BOOL EXCL YES YES 0 0", ""]
    cell.admin(["tee", "complexes"], input=cell.admin(["qconf", "-sc"]).stdout + "\n".join(rows))
    cell.admin(["qconf", "-Mc", "complexes"])
    values = "gpu=2,gpu_type=a100,ssd=true,ram_free=3G,exclusive=true,slots=10"
    cell.admin(["qconf", "-mattr", "exechost", "complex_values", values, "localhost"])
    backend = backend_on()
    assert {"gpus", "gpu_type", "exclusive"} <= backend.describe().fields

    needs = {"min_slots": 3, "gpus": 2, "gpu_type": "a100", "min_phys_memory": "3G", "features": ["ssd"]}
    full = submit(backend, "sleep 300", template=needs)
    await_states(backend, full, {None: S.RUNNING})
    blocked = [
        submit(backend, template=t) for t in ({"gpus": 1}, {"min_phys_memory": 9}, {"exclusive": True})
    ]
    await_end(backend, submit(backend))
    assert [report.state for report in query(backend, blocked)] == [S.QUEUED] * 3
    [machine] = backend.machines(None)
    assert ([gpu.type for gpu in machine.gpus], machine.features) == (["a100", "a100"], ["ssd"])
    assert (machine.total_slots, machine.free_slots) == (10, 7)
    cell.admin(["qmod", "-d", "short.q"])
    wide, short = backend.queues(None)
    assert (wide.available, wide.free_slots, wide.total_gpus, wide.running_jobs) == (True, 7, 2, 1)
    assert (short.available, short.free_slots, short.max_wallclock_time) == (False, 0, timedelta(minutes=5))
    with pytest.raises(InvalidArgumentException, match="no suitable queues"):
        submit(backend, template={"gpus": 3, "exclusive": True})
    blocked.append(submit(backend, template={"gpus": 2, "exclusive": True}))
    terminate(backend, full)
    assert [await_end(backend, job).state for job in blocked] == [S.DONE] * 4

    with pytest.raises(InvalidArgumentException, match=r"nodes: .* allocation rule 2"):
        submit(backend, template={"min_slots": 4, "nodes": 2})
    cell.admin(["qconf", "-mattr", "pe", "allocation_rule", "2", "mpi"])
    with pytest.raises(InvalidArgumentException, match="no suitable queues"):  # There is one machine.
        submit(backend_on(), template={"min_slots": 4, "nodes": 2})
    cell.admin(["qconf", "-mattr", "pe", "control_slaves", "FALSE", "mpi"])
    with pytest.raises(InvalidArgumentException, match="rule 2 and control_slaves"):
        submit(backend_on(), template={"min_slots": 4, "nodes": 2, "launch": "per_node"})


def test_reservations_and_an_outage(private_cluster):
    cell, backend = private_cluster("sge"), backend_on()
    end = datetime.now(timezone.utc) + timedelta(minutes=10)
    booking = Booking(
        name="r", start=None, end=end, min_slots=2, max_slots=3, users=[], machines=["localhost"]
    )
    if not cell.user_is_admin:
        with pytest.raises(DeniedByDrmsException, match="ask the administrator"):
            backend.reserve(booking)
    cell.grant_reservations(cell.user, True)
    reservation_id = backend.reserve(booking)
    [granted] = backend.reservations()
    assert (granted.reservation_id, granted.reserved_slots) == (reservation_id, 3)
    inside = submit(backend, "sleep 300", template={"reservation_id": reservation_id, "min_slots": 2})
    await_states(backend, inside, {None: S.RUNNING})
    rest = backend.reserve(booking._replace(min_slots=8, max_slots=8, queue="short.q"))
    outside = submit(backend, template={"queue_name": "short.q"})  # It only has to wait.
    backend.unreserve(rest)
    assert await_end(backend, outside).state is S.DONE
    backend.unreserve(reservation_id)
    assert backend.reservations() == []
    assert await_end(backend, inside).signal == "SIGKILL"

    cell.stop_daemon("qmaster", crash=True)
    assert type(backend).detect(backend.host)
    calls = [
        lambda: submit(backend),
        lambda: query(backend, [inside]),
        lambda: backend.history([Target(inside)]),
        lambda: backend.find(inside.tag),
        lambda: terminate(backend, inside),
        lambda: backend.machines(None),
        backend.reservations,
        backend_on().describe,
    ]
    for call in calls:
        with pytest.raises(DrmCommunicationException) as caught:
            call()
        assert type(caught.value) is DrmCommunicationException


def test_a_cell_keeps_its_name_when_a_shadow_master_takes_over(cluster, private_cluster):
    cluster("sge")
    other = backend_on().describe().cluster
    cell = private_cluster("sge")
    write_defaults(cell, "cluster_name", "p6444\n")
    write_defaults(cell, "shadow_masters", "localhost\nspare\n")
    name = backend_on().describe().cluster
    assert "" != name != other != ""
    write_defaults(cell, "act_qmaster", cell.admin(["hostname"]).stdout)  # the master's other name
    assert backend_on().describe().cluster == name
    write_defaults(cell, "cluster_name", "hydra\n")
    cell.admin(["chmod", "0", "default/common/shadow_masters"])
    assert backend_on().describe().cluster == "hydra"
