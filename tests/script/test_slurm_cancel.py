"""A cancel that names its job reaches that job, and no other that has its id."""

import pytest

from drmaa2py.backend import Action, Handle, Target
from tests.backends.slurm.support import CountingHost, backend_on, new_tag

from .support import run, slow


@pytest.fixture(params=["slurm-strict", *slow("slurm-current")])
def submit(request, cluster):
    """`submit(name, *options)` gives the id of a held job."""
    cluster(request.param)
    job_ids = []

    def held(name, *options):
        fixed = ["--parsable", "--hold", "--output=/dev/null", "--chdir=/tmp", "--wrap=true"]
        job_ids.append(run("sbatch", *fixed, f"--job-name={name}", *options).strip())
        return job_ids[-1]

    yield held
    run("scancel", *job_ids)


def cancel(*targets):
    backend_on(CountingHost()).control(Action.TERMINATE, targets)


def waiting(*job_ids):
    return set(run("squeue", "--noheader", "--array", "--me", "--format=%i").split()) & set(job_ids)


def test_another_job_with_the_same_id_is_spared(submit):
    ours, other, array = submit("ours"), submit("other"), submit("other", "--array=1-2")
    lost = Target(Handle(other, name="ours", tag=new_tag()))
    cancel(lost)
    cancel(lost, Target(Handle(ours, name="ours")))
    cancel(Target(Handle(array, indices=range(1, 3), name="ours", tag=new_tag()), (1,)))
    assert waiting(ours, other, f"{array}_1") == {other, f"{array}_1"}


def test_one_waiting_task_is_cancelled_alone(submit):
    """With a filter, scancel would take it for all of them."""
    array = submit("ours", "--array=1-3")
    cancel(Target(Handle(array, indices=range(1, 4), name="ours"), (2,)))
    assert waiting(*(f"{array}_{index}" for index in (1, 2, 3))) == {f"{array}_1", f"{array}_3"}


def test_jobs_of_several_names_and_renamed_ones_are_cancelled(submit):
    tags = [new_tag(), new_tag()]
    renamed = [Target(Handle(submit("renamed", f"--comment={tag}"), name="ours", tag=tag)) for tag in tags]
    named = [Target(Handle(submit(name), name=name)) for name in ("a", "b")]
    cancel(renamed[0])
    cancel(renamed[1], *named)
    assert not waiting(*(target.handle.job_id for target in [*renamed, *named]))
