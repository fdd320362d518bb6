"""Real Dask computations on `Drmaa2Cluster`."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from drmaa2py import JobState

from ..v1.support import require_module
from .support import LONG, jobs_of, run_program

PRELUDE = """
import json, os, signal, sys, time
import dask, drmaa2py, psutil
from distributed import Client
from drmaa2py import JobTemplate
from drmaa2py.integrations.dask import Drmaa2Cluster

def start(template=JobTemplate(min_phys_memory="500M"), **options):  # a worker outgrows the test Slurm's default
    scheduler = {"host": "127.0.0.1", **options.pop("scheduler_options", {})}
    return Drmaa2Cluster(template, contact=sys.argv[1], session_name="dask", scheduler_options=scheduler, **options)

def until(condition):
    while not condition():
        time.sleep(0.1)

def listening_ports():
    return sorted(each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN")

def job_id():
    return os.environ["DRMAA2PY_JOB_ID"]
"""


@pytest.fixture
def run(on_loopback, tmp_path):
    """`run(program, contact)` gives the JSON that the program prints, and its standard error."""
    require_module("distributed")

    def run(program, contact="local?slots=4"):
        done = run_program(tmp_path, PRELUDE + textwrap.dedent(program), contact)
        return json.loads(done.stdout), done.stderr

    return run


def test_a_computation_on_a_cluster_that_scales(run, contact, tmp_path):
    program = """
        with start(JobTemplate(min_slots=2, min_phys_memory="600M")) as cluster, Client(cluster) as client:
            cluster.scale(2)
            client.wait_for_workers(2)
            ids = sorted(client.run(job_id).values())
            sizes = [[w.nthreads, w.memory_limit] for w in cluster.scheduler.workers.values()]
            total = dask.delayed(sum)([dask.delayed(pow)(n, 2) for n in range(100)]).compute()
            cluster.scale(1)
            with drmaa2py.open_job_session("dask") as session:
                session.wait_any_terminated(session.get_jobs())
            print(json.dumps([ids, sizes, total, client.submit(abs, -1).result()]))
    """
    (ids, sizes, total, after), _ = run(program, contact)
    assert (sizes, total, after) == ([[2, 600 * 2**20]] * 2, 328350, 1)
    assert sorted(job.wait_terminated(LONG).job_id for job in jobs_of("dask")) == ids
    assert "allowed socket.bind" in (tmp_path / "sockets").read_text()


def test_adapt_follows_the_work_up_and_down(run, contact):
    program = """
        with start() as cluster, Client(cluster) as client:
            cluster.adapt(minimum=0, maximum=1, interval="200ms")
            ran_in = client.submit(job_id).result()
            until(lambda: not cluster.workers)
            with drmaa2py.open_job_session("dask") as session:
                session.get_job(ran_in).wait_terminated()
            print(json.dumps(ran_in))
    """
    ran_in, _ = run(program, contact)
    assert [job.job_id for job in jobs_of("dask")] == [ran_in]


def test_a_program_that_exits_without_closing_leaves_no_job_in_the_queue(run):
    program = """
        cluster = start(JobTemplate(submit_as_hold=True))
        cluster.scale(1)
        until(lambda: [worker for worker in list(cluster.workers.values()) if worker.job])
        print("null")
    """
    run(program)
    assert [job.get_info().termination_reason.name for job in jobs_of("dask")] == ["CANCELLED"]


def test_a_worker_whose_job_is_killed_is_replaced(run):
    program = """
        with start(n_workers=1) as cluster, Client(cluster) as client:
            first, group = client.submit(lambda: (job_id(), os.getpgrp())).result()
            assert group != os.getpgrp()
            os.killpg(group, signal.SIGKILL)
            print(json.dumps([first, client.submit(job_id).result()]))
    """
    ids, _ = run(program)
    assert [job.job_id for job in jobs_of("dask")] == ids


def test_workers_that_die_at_start_up_are_reported_and_not_replaced_for_ever(run, contact):
    program = """
        broken = JobTemplate(setup="echo no module named $((6 * 7)) >&2; false")
        with start(broken) as cluster, Client(cluster) as client:
            cluster.adapt(minimum=1, maximum=1, interval="100ms")
            messages = []
            early, late = client.submit(abs, 1), dask.delayed(abs)(2)
            for wait in (early.result, lambda: client.wait_for_workers(1), late.compute):
                try:
                    wait()
                except BaseException as error:
                    messages.append(str(error))
            print(json.dumps(messages))
    """
    messages, log = run(program, contact)
    assert len(messages) == 3
    for text in (*messages, log):
        assert "START_FAILURE" in text
        assert "no module named 42" in text
    assert [job.get_state()[0] for job in jobs_of("dask")] == [JobState.FAILED] * 3


def test_refusals_and_bad_options_inside_an_event_loop(run):
    program = """
        import asyncio

        async def main():
            messages = []
            try:
                start(worker_options={"plugins": object()})
            except drmaa2py.InvalidArgumentException as error:
                messages.append(str(error))
            async with start(JobTemplate(queue_name="nowhere"), n_workers=2, asynchronous=True) as cluster:
                try:
                    await cluster.wait_for_workers(2)
                except RuntimeError as error:
                    messages.append(str(error))
            print(json.dumps(messages))

        asyncio.run(main())
    """
    (options, queue), _ = run(program)
    assert "worker_options" in options
    assert "no queue 'nowhere'" in queue


def test_by_default_every_port_needs_the_clusters_key_and_none_serves_http(run):
    program = """
        import asyncio
        from distributed import Security, rpc

        async def answers(address, security):
            try:
                async with rpc(address, connection_args=security.get_connection_args("client"), timeout=60) as peer:
                    return bool(await peer.identity())
            except OSError:
                return False

        def answers_without_tls(port):
            async def ask():
                async with rpc(f"tcp://127.0.0.1:{port}", timeout=1) as peer:
                    return await peer.identity()
            try:
                return bool(asyncio.run(ask()))
            except OSError:
                return False

        with Drmaa2Cluster(contact=sys.argv[1], n_workers=1) as cluster, Client(cluster) as client:
            client.wait_for_workers(1)
            [worker] = cluster.scheduler.workers.values()
            addresses = [cluster.scheduler_address, worker.address, worker.nanny]
            ports = [listening_ports(), *client.run(listening_ports).values()]
            ports += client.run(listening_ports, nanny=True).values()
            stranger = Security.temporary()
            stranger.tls_ca_file = cluster.security.tls_ca_file  # so that only the server can object
            keys = [[asyncio.run(answers(each, key)) for each in addresses] for key in (cluster.security, stranger)]
            plain = [answers_without_tls(port) for [port] in ports]
            nested = client.submit(lambda: __import__("distributed").get_client().nthreads()).result()
            client._repr_html_()
            print(json.dumps([addresses, ports, keys, plain, list(nested), cluster.dashboard_link]))
    """
    (addresses, ports, keys, plain, nested, link), _ = run(program)
    assert addresses == [f"tls://127.0.0.1:{port}" for [port] in ports]
    assert (keys, plain) == ([[True] * 3, [False] * 3], [False] * 3)
    assert (nested, link) == (addresses[1:2], "")


def test_the_key_is_on_no_command_line_and_does_not_stay_on_the_disk(run, contact):
    program = """
        def told():
            return str([each.cmdline() for each in psutil.Process().parents()])

        with start(n_workers=1) as cluster, Client(cluster) as client:
            seen, secret = client.submit(told).result(), cluster.security.tls_worker_key.splitlines()[3]
            print(json.dumps([seen + cluster.job_script(), secret]))
    """
    (seen, secret), log = run(program, contact)
    assert "distributed.cli.dask_worker" in seen and secret not in seen + log
    assert [job.wait_terminated(LONG) for job in jobs_of("dask")]
    files = [path for path in Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*") if path.is_file()]
    assert files and [path for path in files if secret.encode() in path.read_bytes()] == []


def test_dashboards_are_served_when_asked_for_and_security_can_be_ones_own_or_none(run):
    program = """
        from urllib.request import ProxyHandler, build_opener
        from distributed import Security

        def health(server):
            return build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{server['services']['dashboard']}/health").status

        own, asked = Security.temporary(), {"dashboard_address": "127.0.0.1:0"}
        with start(n_workers=1, security=own, scheduler_options=asked, worker_options=asked) as cluster:
            with Client(cluster.scheduler_address, security=own) as client:
                client.wait_for_workers(1)
                info = client.scheduler_info()
                statuses = [health(each) for each in (info, *info["workers"].values())]
        with start(n_workers=1, security=False) as cluster, Client(cluster.scheduler_address) as client:
            print(json.dumps([statuses, cluster.scheduler_address[:4], client.submit(abs, -1).result()]))
    """
    assert run(program)[0] == [[200, 200], "tcp:", 1]
