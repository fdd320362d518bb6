"""Get two machines, run a coordinator on one and workers on both, end one step, and collect the others' output.

    python examples/allocation.py

It needs a cluster with two machines, and a current directory that they share.
"""

import tempfile

import drmaa2py as drmaa2

COORDINATOR = """
echo 1000 > part && mv part task
until [ -e sum.0 ] && [ -e sum.1 ]; do sleep 0.2; done
echo "the total is $(($(cat sum.0) + $(cat sum.1)))"
"""
WORKER = """
until [ -e task ]; do sleep 0.2; done
rank=$DRMAA2PY_NODE_RANK workers=$(wc -l < "$DRMAA2PY_HOSTFILE")
sum=$(seq $((rank + 1)) $workers "$(cat task)" | awk '{ sum += $1 } END { print sum }')
echo $sum > part.$rank && mv part.$rank sum.$rank
echo "worker $rank of $workers added up $sum"
"""
MONITOR = "while :; do uptime; sleep 1; done"


def main(folder):
    def shell(script):
        return drmaa2.JobTemplate(remote_command="sh", args=["-c", script], working_directory=folder)

    with drmaa2.create_job_session() as session:
        wanted = drmaa2.JobTemplate(nodes=2, min_slots=4, time_limit="10m")
        with session.allocate(wanted, timeout="30m") as allocation:
            first, second = allocation.machines
            print(f"Got {first.machine_name} and {second.machine_name}, with {first.slots} slots each")
            monitor = allocation.run(shell(MONITOR), [second])
            coordinator = allocation.run(shell(COORDINATOR), [first])
            workers = allocation.run(shell(WORKER), [first, second])

            workers.wait_terminated()
            monitor.terminate()
            for name, step in {"workers": workers, "coordinator": coordinator, "monitor": monitor}.items():
                info = step.wait_terminated()
                print(f"{name}: {info.job_state.name} ({info.termination_reason.name})")
            print(workers.read_output() + coordinator.read_output(), end="")
    drmaa2.destroy_session(session.session_name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        main(scratch)
