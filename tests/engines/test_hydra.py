"""Hydra programs with `hydra/launcher=drmaa2py`."""

import dataclasses
import json
import re
import signal
import subprocess
import sys
import textwrap
import uuid

import pytest

import drmaa2py
from drmaa2py import Drmaa2Exception, JobState, TerminationReason

from ..clusters.base import wait_until
from ..v1.support import require_module
from .other_python import python_with_packages, shared_folder  # noqa: F401
from .own_suite import run_suite
from .support import LONG, jobs_of, run_program

slow = pytest.mark.slow
LOCAL = "local?slots=4"
PROGRAM = """
import json, os, pathlib, sys, time
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

ConfigStore.instance().store("config", {"n": 1})

@hydra.main(version_base=None, config_name="config")
def main(cfg):
BODY

if __name__ == "__main__":
    from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
    from hydra.core.plugins import Plugins

    sweeper = Plugins.instance().class_name_to_class[f"{BasicSweeper.__module__}.BasicSweeper"]
    sweep = sweeper.sweep

    def show(self, arguments):
        print(json.dumps([each.return_value for batch in sweep(self, arguments) for each in batch]))

    sweeper.sweep = show
    main()
"""


@pytest.fixture(autouse=True)
def installed(on_loopback):
    require_module("hydra")


def program(body):
    """It prints what the sweeper gets back, on its last line."""
    return PROGRAM.replace("BODY", textwrap.indent(textwrap.dedent(body), "    "))


def arguments(contact, *overrides, **settings):
    settings = {"contact": f"'{contact}'", "session_name": "hydra"} | settings
    own = [f"++hydra.launcher.{name}={value}" for name, value in settings.items()]
    return ["-m", "hydra/launcher=drmaa2py", "hydra.sweep.dir=sweep", *own, *overrides]


def sweep(folder, body, contact, *overrides, **settings):
    done = run_program(folder, program(body), *arguments(contact, *overrides, **settings))
    return json.loads(done.stdout.splitlines()[-1])


def template_of(session, **settings):
    from hydra_plugins.drmaa2py_launcher._template import template_for
    from hydra_plugins.drmaa2py_launcher.config import Drmaa2LauncherConf

    defaults = dataclasses.asdict(Drmaa2LauncherConf(name="sweep", submitit_folder="logs"))
    return template_for(defaults | settings, session)


def test_a_sweep_gives_its_results_and_keeps_its_logs_where_submitit_does(tmp_path):
    body = """
        print("point", cfg.n)
        return cfg.n**2, HydraConfig.get().job.num, HydraConfig.get().job.id, os.environ["PREPARED"]
    """
    results = sweep(tmp_path, body, LOCAL, "n=2,3", setup="['export PREPARED=yes']")
    ids = [job.job_id for job in jobs_of("hydra")]
    assert results == [[4, 0, ids[0], "yes"], [9, 1, ids[1], "yes"]]
    assert (tmp_path / f"sweep/.submitit/{ids[1]}/{ids[1]}_0_log.out").read_text() == "point 3\n"


@slow
def test_hydras_own_tests_pass(contact, tmp_path, monkeypatch):
    monkeypatch.setenv("DRMAA2PY_CONTACT", contact)
    assert run_suite("hydra_suite.py", tmp_path)[0] == "21 passed"
    assert sum(len(jobs_of(name)) for name in drmaa2py.get_job_session_names()) > 21


def test_other_hydra_programs_do_not_load_drmaa2py(tmp_path):
    body = "return [name for name in sys.modules if name.partition('.')[0] in ('drmaa2py', 'cloudpickle')]"
    assert run_program(tmp_path, program(body), "-m").stdout.splitlines()[-1] == "[[]]"


def test_every_setting_of_the_submitit_launcher_is_there_with_its_default():
    require_module("hydra_plugins.hydra_submitit_launcher")
    from hydra_plugins.hydra_submitit_launcher.config import SlurmQueueConf

    from hydra_plugins.drmaa2py_launcher.config import Drmaa2LauncherConf

    theirs, ours = dataclasses.asdict(SlurmQueueConf()), dataclasses.asdict(Drmaa2LauncherConf())
    assert [name for name, value in theirs.items() if ours.get(name, ...) != value] == ["_target_"]


ASKED = (
    "Partition QOS Account TimeLimit MinMemoryNode MinMemoryCPU NumCPUs CPUs/Task NumTasks Features ExcNodeList "
    "TresPerNode TresPerTask CpusPerTres MemPerTres Nice MailUser MailType Requeue ArrayTaskThrottle"
)


@slow
@pytest.mark.parametrize(
    "settings",
    [
        "partition=short timeout_min=4 cpus_per_task=2 mem_gb=1 account=lab qos=normal exclude=n2 constraint=fast",
        'nodes=2 tasks_per_node=2 cpus_per_task=3 mem_per_cpu=100M constraint="fast|big" array_parallelism=1',
        "gpus_per_node=2 mem_per_gpu=1G additional_parameters.nice=7 additional_parameters.time=9",
        "tasks_per_node=2 gpus_per_task=1 cpus_per_gpu=2 mem_gb=1",
        "gres=gpu:fake:1 additional_parameters.mail_user=me additional_parameters.mail-type=FAIL",
    ],
)
def test_slurm_is_asked_for_what_the_submitit_launcher_asks_for(settings, cluster, tmp_path):
    cluster("slurm")
    (tmp_path / "program.py").write_text(program("pass"))
    later = "additional_parameters.begin=now+1day"
    answers = []
    for launcher in ("submitit_slurm", "drmaa2py"):
        name = f"h{uuid.uuid4().hex[:12]}"
        overrides = [f"++hydra.launcher.{each}" for each in [*settings.split(), later, f"name={name}"]]

        def record(name=name):
            assert process.poll() is None
            listing = subprocess.check_output(["scontrol", "--oneliner", "show", "jobs"], text=True)
            return next((line for line in listing.splitlines() if f"JobName={name} " in line), None)

        command = [sys.executable, "program.py", "-m", "n=1,2", f"hydra/launcher={launcher}", *overrides]
        with subprocess.Popen(command, cwd=tmp_path) as process:
            try:
                fields = dict(re.findall(r"(\S+?)=(\S*)", wait_until(record, "the job")))
            finally:
                process.kill()
                subprocess.run(["scancel", f"--name={name}"], check=True)
        if "array_parallelism" not in settings:  # submitit also gives a limit that is the array's size
            fields.pop("ArrayTaskThrottle", None)
        answers.append({key: fields.get(key) for key in ASKED.split()} | {"nodes": fields["NumNodes"][0]})
    assert answers[1] == answers[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"qos": "high"}, "--qos=high cannot be carried over from slurm to local"),
        ({"constraint": "a|b"}, r"--constraint=a\|b cannot be carried over"),
        ({"gres": "scratch:1"}, "--gres=scratch:1 cannot be carried over"),
        ({"additional_parameters": {"licenses": "x"}}, "--licenses=x cannot be carried over"),
        ({"additional_parameters": {"signal": "soon"}}, "SIGNAL@SECONDS"),
        ({"mem_gb": 1, "mem_per_cpu": "1G"}, "only one of"),
        ({"max_num_timeout": -1}, "max_num_timeout"),
        ({"template": {"memory": "1G"}}, "memory"),
        ({"submitit_folder": "logs/%A"}, "write %j in place of %A"),
        ({"partitoin": "short"}, "hydra.launcher.partitoin"),
    ],
)
def test_what_cannot_be_honoured_is_refused(settings, words, session):
    with pytest.raises(Drmaa2Exception, match=words):
        template_of(session, **settings)


def test_the_template_wins_however_it_spells_the_same(session):
    given = {"memory_per_slot": "1M", "resource_limits": {drmaa2py.WALLCLOCK_TIME: 600}, "rerunnable": None}
    template = template_of(session, mem_gb=2, template=given)
    assert (template.memory_per_slot, template.min_phys_memory) == (1024, None)
    assert (template.time_limit, template.warning_time.total_seconds(), template.rerunnable) == (
        None,
        120,
        None,
    )


def test_settings_with_a_field_hold_on_another_scheduler(session):
    given = {"partition": "long", "account": "lab", "constraint": "a&b", "exclude": "n[1-2]", "mem_gb": 2}
    given |= {"tasks_per_node": 2, "gpus_per_task": 2, "cpus_per_gpu": 3, "template": {"disk": "1M"}}
    template = template_of(session, **given)
    assert (template.queue_name, template.accounting_id, template.features) == ("long", "lab", ["a", "b"])
    assert (template.excluded_machines, template.min_phys_memory, template.disk) == (
        ["n1", "n2"],
        2 << 20,
        1024,
    )
    assert (template.gpus, template.min_slots, template.native_options) == (4, 12, None)


@slow
def test_a_failed_point_fails_its_job_and_shows_its_traceback_after_the_others_have_run(tmp_path):
    done = run_program(tmp_path, program("return 6 // cfg.n"), *arguments(LOCAL, "n=0,1"), status=1)
    assert "Error executing job with overrides: ['n=0']" in done.stderr
    assert ", in main\n" in done.stderr and "ZeroDivisionError" in done.stderr
    assert [job.last_info.job_state for job in jobs_of("hydra")] == [JobState.FAILED, JobState.DONE]


@slow
@pytest.mark.parametrize("timeouts", [0, 1])
def test_a_job_at_its_time_limit_runs_again_max_num_timeout_times(timeouts, tmp_path):
    """The warning, which this function does not ask about, does not end it."""
    body = "time.sleep(1000 * (os.environ['DRMAA2PY_ATTEMPT'] == '1'))"
    options = arguments(LOCAL, max_num_timeout=timeouts, signal_delay_s=2, template="{time_limit:20s}")
    done = run_program(tmp_path, program(body), *options, status=1 - timeouts)
    (job,) = jobs_of("hydra")
    assert [each.termination_reason for each in job.get_attempts()] == [
        TerminationReason.TIME_LIMIT,
        *[TerminationReason.EXITED] * timeouts,
    ]
    assert ("TIME_LIMIT" in done.stderr) == (not timeouts)
    assert job.last_info.granted_time.total_seconds() == 20


@slow
def test_a_function_can_save_its_work_at_the_warning(tmp_path):
    body = """
        from drmaa2py.futures import Continue, warned
        if (saved := pathlib.Path(HydraConfig.get().runtime.output_dir, "saved")).exists():
            return saved.read_text()
        while not warned():
            time.sleep(0.1)
        saved.write_text("half")
        raise Continue
    """
    assert sweep(tmp_path, body, LOCAL, max_num_timeout=1, timeout_min=2, signal_delay_s=110) == ["half"]


@slow
@pytest.mark.parametrize(("nodes", "tasks"), [(2, 1), (2, 2)])
def test_every_task_calls_the_function_and_the_first_gives_the_result(nodes, tasks, cluster, tmp_path):
    body = """
        rank = int(os.environ["SLURM_PROCID"])
        while rank and not pathlib.Path("task0").exists():
            time.sleep(0.1)
        time.sleep(bool(rank))  # so that it would overwrite the first one's result
        pathlib.Path(f"task{rank}").write_text(os.environ["SLURM_NTASKS"])
        return rank
    """
    assert sweep(tmp_path, body, cluster("slurm").contact, nodes=nodes, tasks_per_node=tasks) == [0]
    assert [path.read_text() for path in tmp_path.glob("task*")] == [str(nodes * tasks)] * (nodes * tasks)


@slow
def test_after_ctrl_c_the_jobs_go_on_until_the_command_that_is_shown(tmp_path):
    (tmp_path / "program.py").write_text(program("pathlib.Path('started').touch(); time.sleep(1000)"))
    command = [sys.executable, "program.py", *arguments(LOCAL)]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "started").exists, "the job to start")
        process.send_signal(signal.SIGINT)
        advice = process.communicate(timeout=LONG)[0].partition("To end them: ")[2]
    (job,) = jobs_of("hydra")
    assert job.get_state()[0] is JobState.RUNNING
    subprocess.run(advice.split(), check=True)
    assert job.wait_terminated(LONG).termination_reason is TerminationReason.CANCELLED


@slow
def test_a_sweep_runs_over_ssh_on_a_python_that_has_only_hydra(ssh_slurm, shared_folder, tmp_path):  # noqa: F811
    python = python_with_packages(shared_folder, "hydra", "omegaconf", "antlr4", "yaml", "packaging")
    body = """
        saved = pathlib.Path(HydraConfig.get().runtime.output_dir, ".hydra/config.yaml").read_text()
        return saved, hydra.utils.get_original_cwd() == os.path.expanduser("~"), os.environ["USER"][:9]
    """
    results = sweep(tmp_path, body, ssh_slurm, "n=2,3", python=python)
    assert results == [[f"'n': {n}\n", True, "drmaa2far"] for n in (2, 3)]


@slow
def test_a_sweep_runs_on_grid_engine(cluster, tmp_path):
    body = "return cfg.n, os.environ['NSLOTS'], os.environ['SGE_ACCOUNT']"
    results = sweep(tmp_path, body, cluster("sge").contact, "n=2,3", cpus_per_task=2, account="lab")
    assert results == [[2, "2", "lab"], [3, "2", "lab"]]
