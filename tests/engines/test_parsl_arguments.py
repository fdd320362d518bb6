"""`Drmaa2Provider` in the place of Parsl's own providers."""

import subprocess
from pathlib import Path

import pytest

from drmaa2py import Drmaa2Exception, JobTemplate

from ..clusters.base import wait_until
from ..v1.support import require_module
from .conftest import end_all_jobs
from .support import request_in, show_command

SLOW = pytest.mark.slow
HOLD = {"slurm": "#SBATCH -H", "sge": "#$ -h", "pbs": "#PBS -h", "lsf": "#BSUB -H"}
NATIVE = {
    "slurm": "SlurmProvider",
    "sge": "GridEngineProvider",
    "pbs": "PBSProProvider",
    "lsf": "LSFProvider",
}
CASES = {
    "slurm": [
        {},
        {
            "partition": "short",
            "account": "lab",
            "qos": "normal",
            "constraint": "fast",
            "walltime": "00:04:00",
        },
        {"nodes_per_block": 2, "cores_per_node": 3, "mem_per_node": 2, "exclusive": False, "cmd_timeout": 60},
        {"gpus_per_node": 1, "exclusive": False, "scheduler_options": "#SBATCH --nice=5\n#SBATCH -t 7"},
        {"worker_init": "#SBATCH --nice=9\ntrue"},
        {"gres": "gpu:fake:2", "partition": "gpu", "scheduler_options": "#SBATCH -p short --tmp=10"},
    ],
    "sge": [
        {},
        {"queue": "all.q", "walltime": "01:02:03", "scheduler_options": "#$ -pe mpi 2 -l h_vmem=100M"},
    ],
    "pbs": [
        {},
        {"account": "lab", "nodes_per_block": 2, "cpus_per_node": 2, "select_options": "mem=100mb"},
        {"walltime": "00:05:00", "scheduler_options": "#PBS -l place=scatter"},
    ],
    "lsf": [
        {"request_by_nodes": False, "cores_per_block": 4, "cores_per_node": 2, "bsub_redirection": True}
        | {"queue": "normal", "project": "lab", "walltime": "00:03:00"}
    ],
}


@pytest.fixture
def provider(tmp_path, monkeypatch):
    """`provider(...)` makes one as Parsl would start it, by default on `local`."""
    require_module("parsl")
    from drmaa2py.integrations.parsl import Drmaa2Provider

    def provider(*template, contact="local?slots=16", **arguments):
        made = Drmaa2Provider(*template, contact=contact, session_name=contact.partition("?")[0], **arguments)
        made.script_dir = str(tmp_path)
        return made

    monkeypatch.chdir(tmp_path)
    yield provider
    end_all_jobs()


def ended(provider, command):
    job_id = provider.submit(command, 1)
    status = wait_until(lambda: (each := provider.status([job_id])[0]).terminal and each, "the block to end")
    assert status.state.name == "COMPLETED", (status.message, status.stderr)
    return status


@pytest.mark.parametrize(
    "name", ["slurm", "sge", pytest.param("pbs", marks=SLOW), pytest.param("lsf", marks=SLOW)]
)
def test_the_scheduler_is_asked_for_what_parsls_own_provider_asks(name, cluster, provider, tmp_path):
    import parsl.providers

    def request(made):
        made.script_dir = str(tmp_path)
        job_id = made.submit("true", 1)
        try:
            shown = subprocess.check_output([*show_command(name).split(), job_id], text=True)
        finally:
            made.cancel([job_id])
        return [part for part in request_in(name, shown) if not part.startswith(("JobName", "Job_Name"))]

    contact, requests = cluster(name).contact, []
    for case in CASES[name]:
        arguments = case | {"scheduler_options": f"{HOLD[name]}\n{case.get('scheduler_options', '')}"}
        requests.append(request(getattr(parsl.providers, NATIVE[name])(**arguments)))
        assert request(provider(contact=contact, **arguments)) == requests[-1], case
    assert all(requests) and len(set(map(tuple, requests))) == len(requests)


def test_every_argument_of_parsls_providers_is_known(provider):
    import inspect

    import parsl.providers

    kinds = [*NATIVE.values(), "TorqueProvider", "CondorProvider", "LocalProvider"]
    names = {name for kind in kinds for name in inspect.signature(getattr(parsl.providers, kind)).parameters}
    assert len(names) > 30
    assert provider(**dict.fromkeys(names)).nodes_per_block == 1


def test_a_pool_is_told_what_was_granted(provider, contact, monkeypatch):
    monkeypatch.setenv("PARSL_CORES", "99")  # as inside another run's worker

    def sizes(*template, **arguments):
        made = provider(*template, contact=contact, **arguments)
        return (
            ended(made, "echo got $PARSL_CORES $PARSL_MEMORY_GB").stdout.partition("got ")[2].split("\n")[0]
        )

    assert sizes(cores_per_node=3, mem_per_node=1, exclusive=False) == "3 1.0"
    assert sizes(JobTemplate(min_slots=2)) == "2"
    assert sizes(JobTemplate(min_slots=2), worker_init="export PARSL_CORES=20") == "20"
    assert sizes(JobTemplate(job_environment={"PARSL_CORES": "5"})) == "5"


@pytest.mark.parametrize("name", ["local", pytest.param("slurm", marks=SLOW)])
def test_a_pool_takes_all_of_an_exclusive_machine(name, provider, private_cluster):
    contact = "local?slots=16"
    if name == "slurm":  # its own, since other tests' jobs would keep a whole machine waiting
        contact = private_cluster("slurm-bare", cores=dict.fromkeys(("n1", "n2", "n3"), 16)).contact
    for made in (
        provider(JobTemplate(exclusive=True), contact=contact),
        provider(walltime="00:05:00", contact=contact),
    ):
        assert "got 16\n" in ended(made, "echo got $PARSL_CORES").stdout
        assert made.cores_per_node is None


def test_srun_starts_a_pool_on_each_machine_and_leaves_its_files_in_the_run_folder(
    provider, cluster, tmp_path
):
    from parsl.launchers import SrunLauncher

    arguments = {"nodes_per_block": 2, "exclusive": False, "worker_init": "export GREETING=hello"}
    made = provider(
        "short", walltime="00:05:00", contact=cluster("slurm").contact, launcher=SrunLauncher(), **arguments
    )
    (folder := tmp_path / "submit_scripts").mkdir()
    made.script_dir = str(folder)
    status = ended(made, "printenv GREETING SLURMD_NODENAME PARSL_CORES")
    assert {"0: n1", "1: n2", "0: hello", "1: hello", "0: 1", "1: 1"} <= set(status.stdout.splitlines())
    assert Path(status.stdout_path).parent == folder and list(tmp_path.iterdir()) == [folder]


def test_another_schedulers_arguments_are_carried_over(provider, caplog):
    made = provider(
        dialect="pbs", cpus_per_node=2, select_options="mem=1gb", queue="workq", environment={"A": "b c"}
    )
    assert "got 2 1.0 b c\n" in ended(made, "echo got $PARSL_CORES $PARSL_MEMORY_GB $A").stdout
    assert "set aside" in caplog.text and "-q workq" in caplog.text


def test_the_variables_of_a_template_and_of_the_arguments_add_up(provider):
    made = provider(JobTemplate(job_environment={"A": "a", "B": "b"}), environment={"B": "b", "C": "c"})
    assert "got abc\n" in ended(made, "echo got $A$B$C").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"wall_time": "00:10:00"}, "wall_time: .* did you mean 'walltime'"),
        ({"walltime": "10"}, "walltime: expected hours"),
        ({"nodes_per_block": 0}, "nodes_per_block: expected a whole number"),
        ({"mem_per_node": "4G"}, "mem_per_node: expected a number"),
        ({"mem_per_node": -1}, "mem_per_node: expected a number"),
        ({"clusters": "other"}, r"clusters: .*slurm\?cluster="),
        ({"requirements": "Memory > 1"}, "requirements: cannot be honoured"),
        ({"transfer_input_files": ["a"]}, "transfer_input_files: cannot be honoured"),
        ({"select_options": "ngpus=1"}, "select_options: .*dialect='pbs'"),
        ({"partition": "a", "queue": "b"}, "queue: another argument"),
        ({"partition": "a\nrm b"}, "must be one line"),
        ({"scheduler_options": "#PBS -l mem=1gb"}, "dialect='pbs'"),
        ({"scheduler_options": "request_gpus = 1"}, "scheduler_options: .* is no directive"),
        ({"scheduler_options": "#SBATCH --licenses=matlab"}, "--licenses cannot be carried over"),
        ({"scheduler_options": "#SBATCH --array=1-3"}, "ask for an array"),
        ({"dialect": "oar"}, "dialect: expected one of"),
        ({"template": JobTemplate(time_limit="1h"), "walltime": "00:10:00"}, "time_limit: the template has"),
        ({"template": JobTemplate(memory_per_slot="1G"), "mem_per_node": 1}, "or min_phys_memory, not both"),
        (
            {"template": JobTemplate(job_environment={"A": "a"}), "environment": {"A": "b"}},
            "the template has",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(provider, arguments, message):
    with pytest.raises(Drmaa2Exception, match=message):
        provider(**arguments)
