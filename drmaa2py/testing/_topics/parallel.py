"""Jobs with several ranks: on two machines where the default queue has them, and else on one."""

from typing import Any

import pytest

import drmaa2py as drmaa2
from drmaa2py import Job
from drmaa2py.testing._lab import FOR_EVER, HEARTBEAT, Lab, Topic, outcome, sh
from drmaa2py.testing._topics.limits import EXITS_0_ON_TERM
from drmaa2py.testing._topics.warning import SOON, counting, warnings

PLACE = 'echo "$DRMAA2PY_NODE_RANK $DRMAA2PY_THREADS $(grep -c . "$DRMAA2PY_HOSTFILE")"'
AWKWARD = 'it\'s "$HOME" `a b` \\ ; * \n : é'
# Each rank reports the sum of all ranks' numbers. With an argument the last one fails, and strands the rest.
MPI_PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (argc > 1) {
        /* A rank that is still inside MPI when another exits aborts the job with a status of its own. */
        char await[99];
        sprintf(await, "echo >idle.%d; sleep 600", rank);
        if (rank != size - 1) return system(await);
        sprintf(await, "until [ $(cat idle.* | wc -l) = %d ]; do sleep 1; done 2>/dev/null", size - 1);
        system(await);
        exit(atoi(argv[1]));
    }
    printf("%d %d %s %s\n", rank, sum, getenv("DRMAA2PY_NODE_RANK"), getenv("DRMAA2PY_THREADS"));
    return MPI_Finalize();
}
"""


def _nodes(lab: Lab, slots: int = 1) -> int:
    if slots > 1:
        lab.needs("min_slots")
    if not lab.session.supports("monitoring"):
        return 1
    machines = lab.needs_machines(slots=slots)
    return min(len(machines), 2) if lab.session.supports("nodes") else 1


def _submit(lab: Lab, template: drmaa2.JobTemplate) -> Job:
    try:
        return lab.session.run_job(template)
    except drmaa2.UnsupportedAttributeException as error:
        assert (template.nodes or 1) > 1, error
        pytest.skip(str(error))


def _per_node(lab: Lab, script: str, *args: Any, **fields: Any) -> Job:
    return _submit(lab, sh(script, *args, nodes=_nodes(lab), launch="per_node", **fields))


def _needs_mpi(lab: Lab, *programs: str) -> None:
    for program in programs:
        if not lab.shell('command -v "$1"; :', program):
            pytest.skip(f"{program} is not on the PATH")


class Parallel(Topic):
    def test_parallel__by_default_the_command_runs_once_and_learns_its_machines(self, lab: Lab) -> None:
        nodes = _nodes(lab, 4)
        script = f'{PLACE}; echo "$DRMAA2PY_SLOTS"; uniq "$DRMAA2PY_HOSTFILE" | grep -c .'
        job = lab.session.run_job(sh(script, nodes=nodes, tasks_per_node=2, min_slots=4 * nodes))
        rank, threads, lines, slots, machines = map(int, lab.outputs(job)[0].split())
        assert (rank, threads, lines, machines) == (0, 2, 2 * nodes, nodes)
        assert slots >= 4 * nodes

    def test_parallel__per_node_starts_one_copy_on_each_machine(self, lab: Lab) -> None:
        nodes = _nodes(lab)
        job = _per_node(lab, f'{PLACE}; echo "$DRMAA2PY_JOB_ID" >&2')
        assert sorted(lab.outputs(job)[0].splitlines()) == [f"{rank} 1 {nodes}" for rank in range(nodes)]
        assert job.read_error().split() == [job.job_id] * nodes

    def test_parallel__text_reaches_every_copy_and_input_the_first(self, lab: Lab) -> None:
        lab.setenv("INHERITED", AWKWARD)
        (lab.folder / "input").write_text("input")
        script = '{ printf "%s|" "$1" "$OWN" "$INHERITED" "$SET_UP"; cat; } > "seen$DRMAA2PY_NODE_RANK"'
        fields = {"job_environment": {"OWN": AWKWARD}, "setup": "export SET_UP=yes", "input_path": "input"}
        lab.outputs(_per_node(lab, script, AWKWARD, **fields))
        for rank in range(_nodes(lab)):
            expected = f"{AWKWARD}|" * 3 + "yes|" + ("" if rank else "input")
            assert (lab.folder / f"seen{rank}").read_bytes() == expected.encode()

    def test_parallel__a_failed_copy_ends_the_job_as_it_ended(self, lab: Lab) -> None:
        last = _nodes(lab) - 1
        script = f'[ "$DRMAA2PY_NODE_RANK" != {last} ] || eval "$1"; {FOR_EVER}'
        jobs = [_per_node(lab, script, ending) for ending in ("exit 137", "kill -KILL $$")]
        missing = _submit(
            lab, sh(nodes=last + 1, launch="per_node").replace(remote_command="no-such-command")
        )
        exited, killed, unstarted = lab.finish(*jobs, missing)
        assert (outcome(exited), exited.exit_status) == ("FAILED EXITED", 137)
        assert (outcome(killed), killed.terminating_signal) == ("FAILED SIGNALED", "SIGKILL")
        assert f"rank {last} " in (exited.annotation or "")
        assert outcome(unstarted) == "FAILED START_FAILURE"
        assert "no-such-command" in (unstarted.annotation or "")

    def test_parallel__terminate_ends_every_copy(self, lab: Lab) -> None:
        nodes = _nodes(lab)
        job = _per_node(lab, f': > "begun$DRMAA2PY_NODE_RANK"; echo >> heartbeat; {HEARTBEAT}')
        lab.until(
            lambda: lab.has("heartbeat") and all(lab.has(f"begun{n}") for n in range(nodes)), "all copies"
        )
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
        lab.until(lab.heartbeat_has_stopped, "the copies to end")

    def test_parallel__the_time_limit_fails_copies_that_exit_0(self, lab: Lab) -> None:
        assert lab.outcomes(_per_node(lab, EXITS_0_ON_TERM, time_limit=3)) == ["FAILED TIME_LIMIT"]

    def test_parallel__every_copy_is_warned_once(self, lab: Lab) -> None:
        nodes = _nodes(lab)
        job = _per_node(lab, counting("USR1"), **SOON)
        lab.until(lambda: warnings(lab) >= nodes or job.get_info().finish_time, "the warnings")
        lab.open_gate()
        (info,) = lab.finish(job)
        assert (outcome(info), info.warned, warnings(lab)) == ("DONE", True, nodes)

    def test_parallel__tasks_of_an_array_have_their_own_copies(self, lab: Lab) -> None:
        nodes = _nodes(lab)
        lab.outputs(_per_node(lab, ":"))  # or skip
        array = lab.run_array('echo "$1"', 2, launch="per_node", **({"nodes": nodes} if nodes > 1 else {}))
        assert lab.outputs(*array.jobs) == ["1\n" * nodes, "2\n" * nodes]

    def test_parallel__mpi_ranks_work_together_and_fail_together(self, lab: Lab) -> None:
        _needs_mpi(lab, "mpicc", "mpirun")
        nodes = _nodes(lab, 4)
        (lab.folder / "ranks.c").write_text(MPI_PROGRAM)
        lab.shell("mpicc -o ranks ranks.c")
        shape: dict[str, Any] = {"nodes": nodes, "tasks_per_node": 2, "min_slots": 4 * nodes, "launch": "mpi"}
        template = drmaa2.JobTemplate(remote_command="./ranks", **shape)
        ranks = range(2 * nodes)
        lines = lab.outputs(_submit(lab, template))[0].splitlines()
        assert sorted(lines) == [f"{rank} {sum(ranks)} {rank // 2} 2" for rank in ranks]
        (info,) = lab.finish(_submit(lab, template.replace(args=[7])))
        assert (outcome(info), info.exit_status) == ("FAILED EXITED", 7)
        assert f"rank {ranks[-1]} " in (info.annotation or "")

    def test_parallel__ranks_must_share_the_slots_evenly(self, lab: Lab) -> None:
        with pytest.raises(drmaa2.InvalidArgumentException, match="tasks_per_node"):
            lab.run(min_slots=3, tasks_per_node=2)
