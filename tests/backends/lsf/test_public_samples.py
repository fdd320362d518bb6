"""Other people's captures from IBM Spectrum LSF."""

from datetime import timedelta

from drmaa2py.backend import CpuArchitecture, JobState, OperatingSystem, SlotInfo, TerminationReason
from drmaa2py_backends.lsf import cluster, events, jobs
from drmaa2py_backends.lsf.dialect import Dialect, parse_dialect
from drmaa2py_backends.lsf.ids import parse_id
from drmaa2py_backends.lsf.tables import read_table

from ..transcripts import public_sample
from .support import NOW, answer, utc

HOST = "ip-11-21-111-198.ec2.internal"


def sample(name):
    return public_sample(f"lsf/{name}").read_text()


def test_lsid():
    assert parse_dialect(sample("lsid.txt")) == Dialect("LSF", "10.1.0.15", "test-cluster")


def test_bjobs_with_many_fields():
    (job,) = jobs.parse_json(answer("bjobs", sample("bjobs-json-hms-33-fields.json")), ["22005"], NOW)
    assert (job.name, job.state, job.exit_status, job.tag) == ("ls -l", JobState.DONE, 0, None)
    assert (job.owner, job.queue, job.submission_machine) == ("user001", "short-dmg", "from-host")
    assert job.machines == [SlotInfo(machine_name="exec-host", slots=2)]
    assert job.submitted == job.started == job.finished == utc(2025, 12, 28, 19, 56)
    assert job.cpu_time == job.wallclock_time == timedelta(seconds=1)
    assert (job.time_limit, round(job.max_memory / 2**20, 3)) == (timedelta(minutes=10), 5.2)


def test_bjobs_with_finished_jobs():
    reports = jobs.parse_json(answer("bjobs", sample("bjobs-json-finished.json")), (), NOW)
    assert [report.state.name for report in reports] == ["FAILED"] * 3 + ["DONE"] * 3
    assert (reports[0].job_id, reports[0].finished) == ("487641", utc(2026, 1, 7, 9, 59))
    assert (reports[-1].job_id, reports[-1].finished) == ("491867", utc(2026, 1, 8, 14, 21))


def test_bjobs_with_pending_jobs():
    reports = [jobs.parse_row(row, NOW) for row in read_table(sample("bjobs-delimiter-pending.txt"), "JOBID")]
    assert [report.job_id for report in reports] == ["173", "174", "175"]
    assert {(r.state, r.queue, r.submission_machine, r.machines, r.wallclock_time) for r in reports} == {
        (JobState.QUEUED, "normal", "ip-10-11-220-188.ec2.internal", None, timedelta())
    }


def test_bjobs_with_no_jobs():
    text = sample("bjobs-none.txt")
    for result in (answer("bjobs", text), answer("bjobs", stderr=text, status=255)):
        assert jobs.parse_json(result, (), NOW) == jobs.parse_long(result, (), NOW) == []


def test_bhist_at_a_run_limit():
    (job,) = events.parse_long(sample("bhist-l-runlimit.txt"), NOW)
    assert (job.job_id, job.owner, job.queue, job.submission_machine) == ("2211", "test", "normal", HOST)
    assert (job.state, job.reason, job.exit_status) == (JobState.FAILED, TerminationReason.TIME_LIMIT, 140)
    assert (job.started, job.finished) == (utc(2026, 1, 21, 22, 12, 59), utc(2026, 1, 21, 22, 15))
    assert (job.time_limit, job.wallclock_time) == (timedelta(minutes=2), timedelta(seconds=121))
    assert (job.cpu_time, job.max_memory) == (timedelta(seconds=0.2), 9 * 1024)
    assert job.machines == [SlotInfo(machine_name=HOST, slots=1)]


def test_bhist_spells_ids_as_we_do():
    targets = [parse_id(row["JOBID"]) for row in read_table(sample("bhist-summary.txt"), "JOBID")]
    assert [(target.handle.job_id, target.indices) for target in targets] == [
        *[("2211", None), ("2212", None)],
        *[("2226", (index,)) for index in (3, 4, 5)],
    ]


def test_bhosts_lshosts_and_lsload():
    batch = read_table(sample("bhosts-delimiter.txt").replace("..", "."), "HOST_NAME")  # a slip in the sample
    details = cluster.by_host(
        *(read_table(sample(name), "HOST_NAME") for name in ("lshosts-o.txt", "lsload-l.txt"))
    )
    (machine,) = cluster.parse_machines(batch, details, {})
    assert (machine.name, machine.available, machine.total_slots, machine.free_slots) == (HOST, True, 4, 4)
    assert (machine.sockets, machine.cores_per_socket, machine.threads_per_core) == (1, 4, 1)
    assert (machine.phys_memory, machine.virt_memory, machine.load) == (16030 * 1024, 16030 * 1024, 0.0)
    assert (machine.machine_os, machine.machine_arch) == (OperatingSystem.LINUX, CpuArchitecture.X64)


def test_bhosts_with_a_full_machine():
    (machine,) = cluster.parse_machines(read_table(sample("bhosts-json.json"), "HOST_NAME"), {}, {})
    assert (machine.name, machine.state, machine.available) == ("ip-10-30-9-105", "closed_Full", True)
    assert (machine.total_slots, machine.free_slots) == (4, 0)


def test_bqueues():
    queues = [cluster.parse_queue(row, "", []) for row in read_table(sample("bqueues-o.txt"), "QUEUE_NAME")]
    assert (
        " ".join(queue.name for queue in queues)
        == "admin owners priority night short normal interactive idle"
    )
    assert {(queue.available, queue.queued_jobs, queue.running_jobs) for queue in queues} == {(True, 0, 0)}
