"""A container's command gets the cancel's TERM under cgroups, where only the script is sent one."""

from drmaa2py import Container
from tests.containers.conftest import _apptainer, _podman, box, use  # noqa: F401

from .support import await_ready, ending, sh, until


def test_a_cancel_ends_the_command_in_good_order_and_leaves_no_container(connect, box):  # noqa: F811
    code = "trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 1; done"
    job = connect("slurm-strict").run_job(
        sh(code, container=Container(image=box.image), min_phys_memory="1G")
    )
    await_ready(job)
    job.terminate()
    assert (ending(job), job.read_output()) == ("FAILED CANCELLED 0", "ready\nsaved\n")
    if box.name == "podman":
        until(lambda: not box.call("ps", "--all", "--quiet"), "the container to be removed")
