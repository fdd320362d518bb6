"""A user's program, for mypy. `main` also runs."""

import asyncio
from concurrent.futures import Future
from datetime import datetime, timedelta
from pathlib import Path

from typing_extensions import assert_type

import drmaa2py as drmaa2
from drmaa2py import JobInfo, JobState, JobTemplate, v1
from drmaa2py.futures import JobExecutor, JobFailedError


def loose_inputs(job: drmaa2.Job, array: drmaa2.JobArray) -> None:
    template = JobTemplate(
        remote_command=Path("/usr/bin/bwa"),
        args=["mem", Path("ref.fa"), 8, 0.5],
        job_environment={"THREADS": 8, "REFERENCE": Path("ref.fa")},
        output_path=Path("out") / drmaa2.PARAMETRIC_INDEX,
        min_phys_memory="16G",
        time_limit="2h",
        warning_time=timedelta(minutes=5),
        warning_signal="usr1",
        start_time="2030-01-31T18:00",
        deadline_time=datetime.now(),
        machine_os="linux",
        resource_limits={drmaa2.STACK_SIZE: "8M", drmaa2.OPEN_FILES: 1024},
        stage_in_files={Path("in"): Path("there")},
        after_success=[job, array, "1234"],
        after_any=job,
        features=("avx2",),
        setup="module load gcc",
        native_options={"slurm": ["--qos=high"]},
        container=drmaa2.Container(image=Path("tools.sif"), binds={"/data": "/data"}),
    )
    assert_type(template.min_phys_memory, int | None)
    assert_type(template.replace(gpus=1).time_limit, timedelta | None)
    assert_type(JobTemplate.from_dict(template.to_dict()), JobTemplate)
    drmaa2.ReservationTemplate(start_time=drmaa2.NOW, duration=3600, min_phys_memory=1024)
    drmaa2.Settings(state_dir=Path("state"), poll_interval="10s")
    JobInfo(job_state="RUNNING", wallclock_time="1h", allocated_machines=[drmaa2.SlotInfo(machine_name="n1")])


def mistakes(session: drmaa2.JobSession) -> None:
    JobTemplate(min_slot=2)  # type: ignore[call-arg]
    JobTemplate().replace(min_slot=3)  # type: ignore[call-arg]
    JobTemplate().replace(min_slots="2")  # type: ignore[arg-type]
    JobTemplate(min_slots="2")  # type: ignore[arg-type]
    JobTemplate(min_phys_memory=[16])  # type: ignore[arg-type]
    JobTemplate().min_slots = 2  # type: ignore[misc]
    session.run_job("true")  # type: ignore[arg-type]
    session.find_job("key").get_info()  # type: ignore[union-attr]
    drmaa2.create_session()  # type: ignore[attr-defined]


def the_rest(session: drmaa2.JobSession, template: JobTemplate) -> None:
    assert_type(drmaa2.drms_name, str)
    assert_type(drmaa2.drms_version, drmaa2.Version | None)
    assert_type(drmaa2.supports(drmaa2.Capability.CALLBACK) and session.supports("gpus"), bool)
    assert_type(session.render(template).command, list[str])
    assert_type(drmaa2.rank_contacts(template, ["slurm", "local"])[0].start_time, datetime | None)
    drmaa2.register_event_notification(lambda event: print(event.job_id))
    drmaa2.register_ssh_prompt(input)
    with session.subscribe(lambda event: print(event.job.key, event.job_state.is_final)):
        assert_type(session.run_job_soon(template, wait_for_room="1h"), Future[drmaa2.Job])
    with drmaa2.open_monitoring_session() as monitor:
        queues: list[drmaa2.Queue] = monitor.get_all_queues()
        assert_type(monitor.get_all_machines(queues[0].machines)[0].gpus, list[drmaa2.Gpu] | None)
    with drmaa2.create_reservation_session() as reservations:
        booked = reservations.request_reservation(drmaa2.ReservationTemplate(duration="1h"))
        assert_type(booked.get_info(), drmaa2.ReservationInfo)
    with session.allocate(JobTemplate(nodes=2), timeout="5m") as allocation:
        assert_type(allocation.run(template, allocation.machines[0]).wait_terminated(), JobInfo)
    with JobExecutor(template) as executor:
        try:
            future = executor.submit(len, "text")
            assert_type(future.job, drmaa2.Job | None)
            assert_type(future.result(), int)
        except JobFailedError as error:
            assert_type(error.info, JobInfo | None)
    with v1.Session() as old:
        described = old.createJobTemplate()
        described.remoteCommand = "true"
        try:
            assert_type(old.wait(old.runJob(described), v1.Session.TIMEOUT_WAIT_FOREVER).exitStatus, int)
        except v1.ExitTimeoutException:
            old.control(v1.JOB_IDS_SESSION_ALL, v1.JobControlAction.TERMINATE)


async def wait(job: drmaa2.Job) -> JobInfo:
    assert_type(job.as_future(), Future[JobInfo])
    return await job


def main() -> None:
    template = JobTemplate(remote_command="echo", args=[1.5], min_phys_memory="16M", time_limit="2h")
    with drmaa2.create_job_session("typed", exist_ok=True) as session:
        job = session.run_job(template, key="one")
        array = session.run_bulk_jobs(template.replace(after_success=job), 1, 2)
        done = [each for each in session.as_completed(array, "1m") if each.get_state()[0] is JobState.DONE]
        print(asyncio.run(wait(job)).job_state.name, job.read_output().strip(), len(done))


if __name__ == "__main__":
    main()
