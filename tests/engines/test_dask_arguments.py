"""`Drmaa2Cluster` in the place of dask-jobqueue's clusters."""

import re
import sys

import pytest

from drmaa2py import Drmaa2Exception, JobTemplate

from ..v1.support import require_module
from .support import jobs_of, request_in, show_command
from .test_dask import run  # noqa: F401

# ruff: noqa: F811

SLOW = pytest.mark.slow
HOLD = {"slurm": "-H", "sge": "-h", "pbs": "-h", "lsf": "-H"}
SMALL = {"cores": 1, "memory": "300MB"}
CASES = {
    "slurm": [
        {"cores": 4, "memory": "1.5GB"},
        {**SMALL, "queue": "short", "account": "lab", "walltime": "4:00", "job_name": "mine"},
        {
            "cores": 2,
            "processes": 1,
            "memory": "2GiB",
            "job_cpu": 3,
            "job_mem": "2500M",
            "walltime": "1-00:00:00",
        },
        {
            **SMALL,
            "job_extra_directives": ["--gres=gpu:fake:1", "--qos normal", "--nice=3 --tmp=10", "-t 9"],
        },
        {
            **SMALL,
            "job_directives_skip": ["--mem", "-t "],
            "job_extra_directives": ["--mem-per-cpu=70", "-C fast"],
        },
        {**SMALL, "project": "lab", "header_skip": ["-n 1", "-J"], "job_name": "", "log_directory": "logs"}
        | {"job_extra_directives": ["-J own", "-N 1", "--exclusive"]},
        {"config_name": "site", "job_script_prologue": ["#SBATCH --nice=9", "true"]},
    ],
    "sge": [
        {**SMALL, "queue": "all.q", "resource_spec": "h_vmem=300M", "walltime": "01:02:03"},
        {"cores": 2, "memory": "1GB", "resource_spec": "mem_free=10M", "job_extra_directives": ["-pe mpi 2"]},
    ],
    "pbs": [
        {"cores": 2, "memory": "1GB", "account": "lab", "walltime": "00:05:00"},
        {**SMALL, "resource_spec": "select=1:ncpus=2:mem=100mb", "job_extra_directives": ["-m n"]},
    ],
    "lsf": [
        {
            "cores": 2,
            "memory": "1GB",
            "lsf_units": "mb",
            "queue": "normal",
            "project": "lab",
            "walltime": "0:03",
        }
    ],
}


@pytest.fixture(autouse=True)
def own_configuration(tmp_path, monkeypatch):
    """dask-jobqueue writes its jobqueue.yaml there when it is imported."""
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "config"))
    (tmp_path / "config").mkdir()


@pytest.mark.parametrize(
    "name", ["slurm", *(pytest.param(each, marks=SLOW) for each in ("sge", "pbs", "lsf"))]
)
def test_the_scheduler_is_asked_for_what_dask_jobqueue_asks(name, cluster, run):
    require_module("dask_jobqueue")
    program = f"""
        import subprocess, dask_jobqueue

        def shown(kind, case, **own):
            held = [*case.get("job_extra_directives", ()), {HOLD[name]!r}]
            local = {{"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
            with kind(**case | {{"job_extra_directives": held}}, scheduler_options=local, **own) as cluster:
                cluster.scale(jobs=1)
                until(lambda: cluster.workers)
                [job_id] = [job.job_id for job in cluster.workers.values()]
                return subprocess.check_output([*{show_command(name).split()}, job_id], text=True)

        site = {{"cores": 3, "memory": "700MB", "queue": "gpu", "walltime": None, "name": "of-the-site"}}
        dask.config.set({{"jobqueue.site": dask.config.get("jobqueue.slurm") | site}})
        native = getattr(dask_jobqueue, {name.upper()!r} + "Cluster")
        cases, ours = {CASES[name]}, {{"contact": sys.argv[1]}}
        print(json.dumps([[shown(native, case), shown(Drmaa2Cluster, case, **ours)] for case in cases]))
    """
    pairs = [[request_in(name, text) for text in pair] for pair in run(program, cluster(name).contact)[0]]
    for case, (native, ours) in zip(CASES[name], pairs, strict=True):
        assert native and ours == native, case
    assert len({tuple(native) for native, _ in pairs}) == len(pairs)


def test_a_program_for_dask_jobqueue_with_the_name_changed(run, contact, tmp_path):
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nexport OWN_PYTHON=yes\nexec {sys.executable} "$@"\n'
    )
    python.chmod(0o755)
    (tmp_path / "config" / "jobqueue.yaml").write_text(
        "jobqueue:\n"
        + "".join(
            f"  {name}:\n    cores: 2\n    memory: 800MiB\n    job-script-prologue: [export FROM_YAML=$((6 * 7))]\n"
            for name in ("slurm", "local")
        )
    )
    program = """
        def seen(dask_worker):
            facts = [os.environ["OWN_PYTHON"], os.environ["FROM_YAML"], dask_worker.local_directory.split("/")[-3]]
            return [*facts, len(listening_ports()), "drmaa2py" in dask_worker.__class__.__module__]

        cluster = Drmaa2Cluster(
            contact=sys.argv[1], session_name="dask", name="mine", python=os.path.abspath("python"), interface="lo",
            local_directory="$PWD/spill-$FROM_YAML", log_directory="my logs", worker_extra_args=["--resources GPU=1"],
        )
        with cluster, Client(cluster) as client:
            cluster.scale(jobs=1)
            client.wait_for_workers(2)
            workers = cluster.scheduler.workers.values()
            sizes = sorted([each.name, each.nthreads, each.memory_limit, each.resources] for each in workers)
            print(json.dumps([sizes, list(client.run(seen).values()), cluster.job_script(), cluster.job_header]))
    """
    (sizes, seen, script, header), _ = run(program, contact)
    assert sizes == [[f"mine-0-{n}", 1, 400 * 2**20, {"GPU": 1}] for n in range(2)]
    assert seen == [["yes", "42", "spill-42", 1, False]] * 2
    assert "#SBATCH --mem=800M" in header and header in script and "\nexport FROM_YAML" in script
    (job,) = jobs_of("dask")
    assert "Start Nanny" in (tmp_path / "my logs" / f"dask-worker-{job.job_id}.err").read_text()


def test_scaling_and_adapting_count_whole_jobs(run, cluster):
    program = """
        import asyncio

        async def main():
            settings = {"cores": 4, "processes": 2, "memory": "1GB", "job_extra_directives": ["--hold"]}
            async with start(None, asynchronous=True, n_workers=5, **settings) as cluster:
                first = sorted(job.job_id for job in cluster.workers.values())
                counts = [len(cluster.workers)]
                for asked in ({"n": 3}, {"jobs": 1}, {"cores": 9}, {"memory": "2GB"}, {"n": 0}):
                    await cluster.scale(**asked)
                    await cluster
                    counts.append(len(cluster.workers))
                async with Client(cluster, asynchronous=True) as client:
                    work, targets = client.map(abs, range(100)), []
                    while len(cluster.scheduler.tasks) < 100:
                        await asyncio.sleep(0.05)
                    for bounds in (
                        *({"minimum_jobs": 2}, {"minimum": 3}, {"minimum_cores": 12}, {"maximum_jobs": 1}),
                        *({"maximum_jobs": 0}, {"maximum": 5}, {"maximum_cores": 8}, {"maximum_memory": "3GB"}),
                    ):
                        adaptive = cluster.adapt(interval="1h", **bounds)
                        adaptive.target = lambda: asyncio.sleep(0, 1 if "minimum" in str(bounds) else 100)
                        targets.append(await adaptive.safe_target() / 2)
                    # One worker is wanted, and its job is to wait in the queue without being taken back.
                    adaptive = cluster.adapt(interval="1h", wait_count=1)
                    adaptive.target, waiting = lambda: asyncio.sleep(0, 1), set()
                    for _ in range(4):
                        await adaptive.adapt()
                        await cluster
                        waiting.add(tuple(cluster.workers))
            print(json.dumps([first, counts, targets, [len(each) for each in waiting]]))

        asyncio.run(main())
    """
    (first, counts, targets, waiting), _ = run(program, cluster("slurm").contact)
    assert len(first) == 3 and len({job_id.partition("_")[0] for job_id in first}) == 1
    assert (counts, targets, waiting) == ([3, 2, 1, 3, 2, 0], [2, 2, 3, 1, 0, 2, 2, 3], [1])


@SLOW
def test_adapting_keeps_to_maximum_jobs_and_gives_back_whole_jobs(run):
    program = """
        with start(None, cores=2, memory="1GB") as cluster, Client(cluster) as client:
            cluster.adapt(maximum_jobs=1, interval="200ms")
            ids = set(client.gather(client.map(lambda n: time.sleep(0.5) or job_id(), range(20))))
            until(lambda: not cluster.workers)
            print(json.dumps(list(ids)))
    """
    ids, _ = run(program)
    assert [job.job_id for job in jobs_of("dask")] == ids


@SLOW
def test_other_kinds_of_worker_and_scheduler(run):
    program = """
        from distributed import Scheduler

        class Own(Scheduler):
            pass

        def sizes(count, template, **options):
            with start(template, n_workers=1, **options) as cluster, Client(cluster) as client:
                client.wait_for_workers(count)
                ports = [len(each) for each in client.run(listening_ports).values()]
                workers = [[w.nthreads, bool(w.nanny), w.resources] for w in cluster.scheduler.workers.values()]
                return [workers, ports, isinstance(cluster.scheduler, Own), len(listening_ports())]

        print(json.dumps([
            sizes(1, JobTemplate(exclusive=True), nanny=False, scheduler_cls=Own),
            sizes(2, JobTemplate(min_slots=4), processes=2, worker_options={"resources": {"A": 1}}),
        ]))
    """
    assert run(program)[0] == [
        [[[4, False, {}]], [1], True, 1],
        [[[2, True, {"A": 1}]] * 2, [1, 1], False, 1],
    ]


@SLOW
@pytest.mark.parametrize("name", ["sge", "lsf"])
def test_cores_and_memory_are_asked_for_where_dask_jobqueue_leaves_that_to_the_user(name, cluster, run):
    program = """
        with start(None, cores=2, processes=1, memory="4GiB", n_workers=1, log_directory="logs") as cluster:
            with Client(cluster) as client:
                print(json.dumps([client.submit(lambda: os.environ["DRMAA2PY_SLOTS"]).result(), cluster.job_script()]))
    """
    (slots, script), _ = run(program, cluster(name).contact)
    assert slots == "2" and "'min_phys_memory': 4194304" in script
    assert jobs_of("dask")[0].job_template.min_phys_memory == 4 * 2**20


@pytest.fixture
def refusal():
    require_module("distributed")
    from drmaa2py.integrations.dask import Drmaa2Cluster

    def refusal(**arguments):
        with pytest.raises(Drmaa2Exception) as raised:
            Drmaa2Cluster(contact="local?slots=4", **arguments)
        return str(raised.value)

    return refusal


def test_every_argument_of_dask_jobqueue_is_known(run):
    require_module("dask_jobqueue")
    program = """
        import inspect, dask_jobqueue as own

        kinds = [own.SLURMCluster, own.PBSCluster, own.SGECluster, own.LSFCluster, own.HTCondorCluster]
        classes = [own.JobQueueCluster, own.core.Job, *(kind.job_cls for kind in kinds)]
        names = {name for each in classes for name in inspect.signature(each).parameters}
        names -= {"job_kwargs", "base_class_kwargs", "scheduler", "n_workers", "scheduler_cls"}
        with Drmaa2Cluster(contact=sys.argv[1], **dict.fromkeys(names) | {"cores": 1}) as cluster:
            print(json.dumps([len(names), cluster.job_name]))
    """
    (count, name), _ = run(program)
    assert count > 45 and name == "dask-worker"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wall_time": "1:00:00"}, "wall_time: .* did you mean 'walltime'"),
        ({"cores": 0}, "cores: expected a whole number"),
        ({"cores": "4"}, "cores: expected a whole number"),
        ({"cores": 1, "memory": "lots"}, "memory: expected a size"),
        ({"cores": 1, "walltime": "soon"}, r"dask-worker, line \d+ \('#SBATCH -t soon'\)"),
        ({"cores": 1, "queue": "a\nrm b"}, "queue: must be one line"),
        ({"cores": 1, "job_extra_directives": "--exclusive"}, "job_extra_directives: expected a list"),
        ({"cores": 1, "job_extra_directives": {"a": "b"}}, "job_extra_directives: expected a list"),
        ({"cores": 1, "job_extra_directives": ["--array=1-3"]}, "ask for an array"),
        ({"cores": 1, "job_extra_directives": ["--licenses=matlab"]}, "--licenses cannot be carried over"),
        ({"cores": 1, "resource_spec": "mem=1gb"}, "resource_spec: .*dialect='pbs' or dialect='sge'"),
        ({"cores": 2, "nanny": False}, "nanny: several processes"),
        ({"protocol": "tcp://"}, "protocol: .*security=False"),
        ({"job_cls": object}, "job_cls: cannot be honoured"),
        ({"host": "127.0.0.1"}, "host: .*scheduler_options"),
        ({"submit_command_extra": ["-spool"]}, "submit_command_extra: cannot be honoured"),
        ({"config_name": "nowhere"}, "config_name: .* no jobqueue.nowhere"),
        ({"worker_options": {"env": {}}, "worker_extra_args": ["-x"]}, "worker_options: give them or"),
        ({"template": JobTemplate(min_slots=2), "cores": 4}, "min_slots: the template has 2"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(refusal, arguments, message):
    assert re.search(message, refusal(**arguments))


def test_a_stored_setting_that_cannot_be_honoured_is_refused(refusal):
    import dask

    with dask.config.set({"jobqueue.local": {"cores": 1, "memory-per-core-property-name": "memcore"}}):
        assert "memory_per_core_property_name: jobqueue.local has it" in refusal()
