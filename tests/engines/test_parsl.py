"""Real Parsl programs on `Drmaa2Provider`."""

import json
import textwrap

import pytest

from drmaa2py import JobTemplate, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .support import LONG, jobs_of, run_program

PRELUDE = """
import json, sys
import parsl
from drmaa2py import JobTemplate
from drmaa2py.integrations.parsl import Drmaa2Provider

def load(template, **options):
    provider = Drmaa2Provider(template, contact=sys.argv[1], session_name="parsl")
    executor = parsl.HighThroughputExecutor(address="127.0.0.1", provider=provider, **options)
    return parsl.load(parsl.Config([executor], usage_tracking=0, strategy_period=0.5))

@parsl.python_app
def square(n):
    return n * n

@parsl.python_app
def report(inputs=()):
    import os
    return sum(inputs), os.environ["DRMAA2PY_JOB_ID"], os.environ["PARSL_WORKER_COUNT"]

"""


@pytest.fixture(autouse=True)
def installed(on_loopback):
    require_module("parsl")


def run(folder, body, contact):
    program = f"{PRELUDE}if __name__ == '__main__':{textwrap.indent(textwrap.dedent(body), '    ')}"
    return json.loads(run_program(folder, program, contact).stdout)


def test_a_program_with_fan_out_and_join(contact, tmp_path):
    body = """
        with load(JobTemplate(min_slots=1)):
            print(json.dumps(report(inputs=[square(n) for n in range(20)]).result()))
    """
    total, job_id, workers = run(tmp_path, body, contact)
    (job,) = jobs_of("parsl")
    assert (total, job_id, workers) == (2470, job.job_id, "1")
    assert job.wait_terminated(LONG).termination_reason is TerminationReason.CANCELLED


def test_workers_that_die_at_start_up_are_reported_and_not_replaced_for_ever(contact, tmp_path):
    body = """
        with load(JobTemplate(setup="echo no module named $((6 * 7)) >&2; false")):
            print(json.dumps(str(square(2).exception())))
    """
    message = run(tmp_path, body, contact)
    assert "START_FAILURE" in message
    assert "no module named 42" in message
    assert len(jobs_of("parsl")) == 1


def test_by_default_the_interchange_needs_a_private_key_and_workers_open_no_port(tmp_path):
    body = """
        import os, psutil, zmq
        from zmq.utils.monitor import recv_monitor_message

        @parsl.python_app
        def ports_of_the_block():
            import psutil
            pool = psutil.Process().parent()
            everyone = [pool, *pool.children(recursive=True)]
            return [each.laddr for one in everyone for each in one.net_connections() if each.status == "LISTEN"]

        def shakes_hands(context, port):
            with context.socket(zmq.DEALER) as socket:
                socket.linger = 0
                wanted = 0xFFFF & ~(zmq.EVENT_CONNECTED | zmq.EVENT_CONNECT_DELAYED)
                with socket.get_monitor_socket(wanted, f"inproc://events-{port}") as events:
                    socket.connect(f"tcp://127.0.0.1:{port}")
                    first = recv_monitor_message(events)["event"]
                    socket.disable_monitor()
                return first == zmq.EVENT_HANDSHAKE_SUCCEEDED

        with load(JobTemplate()) as kernel:
            executor, in_block = kernel.config.executors[0], ports_of_the_block().result()
            servers = [psutil.Process(), psutil.Process(executor.interchange_proc.pid)]
            ports = [each.laddr.port for one in servers for each in one.net_connections() if each.status == "LISTEN"]
            without_key = [shakes_hands(zmq.Context.instance(), port) for port in ports]
            with_key = shakes_hands(parsl.curvezmq.ClientContext(executor.cert_dir), executor.worker_port)
            print(json.dumps([in_block, without_key, with_key, os.stat(executor.cert_dir).st_mode & 0o777]))
    """
    assert run(tmp_path, body, "local?slots=1") == [[], [False] * 4, True, 0o700]


def test_an_unencrypted_executor_gets_no_block(tmp_path):
    body = """
        with load(JobTemplate(), encrypted=False):
            print(json.dumps(str(square(2).exception())))
    """
    assert "give it encrypted=True" in run(tmp_path, body, "local?slots=1")
    assert jobs_of("parsl") == []


def test_states_and_sizes_in_parsls_terms():
    from drmaa2py.integrations.parsl import Drmaa2Provider

    def provider(**fields):
        return Drmaa2Provider(JobTemplate(**fields), contact="local?slots=8", session_name="parsl")

    def reaches(state, provider, job_id):
        return wait_until(
            lambda: (status := provider.status([job_id])[0]).state.name == state and status, state
        )

    sized, held, brief = (
        provider(min_slots=2, min_phys_memory="512M"),
        provider(submit_as_hold=True),
        provider(time_limit=1),
    )
    assert (
        reaches("COMPLETED", sized, sized.submit("echo $PARSL_CORES $PARSL_MEMORY_GB", 1)).stdout == "2 0.5\n"
    )
    assert provider(min_slots=2, memory_per_slot="256M").mem_per_node == 0.5
    assert reaches("FAILED", sized, sized.submit("exit 3", 1)).exit_code == 3
    assert reaches("TIMEOUT", brief, brief.submit("sleep 600", 1))
    assert reaches("RUNNING", sized, sized.submit("sleep 600", 1))
    assert reaches("PENDING", held, job_id := held.submit("true", 1))
    assert held.cancel([job_id]) == [True]
    assert reaches("CANCELLED", held, job_id)
