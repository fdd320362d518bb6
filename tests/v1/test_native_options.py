"""A `nativeSpecification` on another scheduler than the one that it was written for."""

import subprocess

import pytest

import drmaa2py
from drmaa2py import v1 as drmaa
from drmaa2py.v1 import Session, _native
from drmaa2py.v1._translate import translate

# As cgatcore 0.6.22 and gridmap 0.15.0 send them.
CGATCORE_SGE = "-V -notify -N step -p -10  -l mem_free=50M -pe dedicated 2 -R y -q all.q"
CGATCORE_SLURM = "-J step  --cpus-per-task=2 --mem-per-cpu=50 --partition=all.q"
CGATCORE_TORQUE = "-N step -l mem=50M -q all.q"
GRIDMAP = "-shell yes -b yes -pe smp 2 -q all.q -l h_rt=0:10:00"


def template_of(native, backend, **attributes):
    return translate({"remoteCommand": "x", "nativeSpecification": native, **attributes}, backend, None, "me")


@pytest.mark.parametrize(
    ("native", "backends", "expected"),
    [
        (CGATCORE_SGE, "local slurm pbs lsf", {"min_slots": 2, "memory_per_slot": "50M", "priority": -10}),
        (CGATCORE_SLURM, "local sge pbs lsf", {"min_slots": 2, "memory_per_slot": "50M", "job_name": "step"}),
        (CGATCORE_TORQUE, "local slurm lsf", {"memory_per_slot": "50M", "job_name": "step"}),
        (GRIDMAP, "local slurm pbs lsf htcondor", {"min_slots": 2, "time_limit": 600}),
        ("-l select=1:ncpus=4:mem=1gb", "local slurm", {"min_slots": 4, "min_phys_memory": "1G"}),
        ("-n 4 -W 1:30 -R 'rusage[mem=400]'", "local", {"min_slots": 4, "time_limit": "90m"}),
        ("--time=24:00 --share --gres=gres:gpu:2", "local sge", {"time_limit": "24h", "gpus": 2}),
        ("""-cwd -o 'a #b"c\\d' -j y""", "local slurm", {"output_path": 'a #b"c\\d', "join_files": True}),
    ],
)
def test_options_that_have_a_field_become_it(native, backends, expected):
    expected = {"native_options": None, "queue_name": None, **expected}
    wanted = drmaa2py.JobTemplate(**expected)
    for backend in backends.split():
        template = template_of(native, backend)
        assert {name: getattr(template, name) for name in expected} == {
            name: getattr(wanted, name) for name in expected
        }, backend


def test_what_is_of_the_site_is_set_aside_with_one_warning(caplog):
    _native.warn_once.cache_clear()
    for name in ("one", "two"):
        template_of(CGATCORE_SGE.replace("step", name), "local")
    assert caplog.messages == [
        "nativeSpecification was written for sge, so on local these are set aside: -R y, -q all.q, -notify"
    ]


@pytest.mark.parametrize(
    ("native", "cause"),
    [
        ("--mem=1G --licenses=matlab", "written for slurm.*cannot be carried over: --licenses=matlab"),
        ("--mem=0", r"--mem=0 \(it asks for all of a machine's memory\)"),
        ("--mem=lots", "--mem=lots .cannot read 'lots' as a size"),
        ("--open-mode=append", "truncate_output"),
        ("-pe smp 2 -sync y", "written for sge.*-sync y"),
        ("-N 2", "means different things to sge and slurm and pbs; set DRMAA2PY_V1_DIALECT"),
        ("-t 1-10", "means different things"),
        ("memory 4G", "no list of options"),
    ],
)
def test_the_rest_is_refused_by_name(native, cause):
    with pytest.raises(drmaa.DeniedByDrmException, match=f"^code 17: nativeSpecification: .*{cause}"):
        template_of(native, "local")


@pytest.mark.parametrize(
    ("backend", "native"),
    [("sge", "-p short"), ("slurm", "-N two"), ("slurm", "-L matlab"), ("pbs", "-n 4"), ("slurm", "-l x=1")],
)
def test_a_scheduler_is_the_judge_of_what_may_be_its_own(backend, native):
    assert template_of(native, backend).native_options[backend][:2] == native.split()


def test_the_variable_says_whose_options_they_are(monkeypatch):
    monkeypatch.setenv("DRMAA2PY_V1_DIALECT", "sge")
    assert [template_of("-N 2", backend).job_name for backend in ("local", "slurm", "plugin")] == ["2"] * 3
    with pytest.raises(drmaa.DeniedByDrmException, match="as options of sge: '--mem=1G' is no option"):
        template_of("--mem=1G", "slurm")
    monkeypatch.setenv("DRMAA2PY_V1_DIALECT", "slurn")
    with pytest.raises(drmaa.DeniedByDrmException, match=r"DRMAA2PY_V1_DIALECT .*did you mean"):
        template_of("", "local")


def test_attributes_and_options_add_up():
    template = template_of("-pe smp 2 -v A=1,B=1 -l h_rt=60", "local", jobEnvironment={"B": "2"})
    assert (template.job_environment["A"], template.job_environment["B"]) == ("1", "2")
    assert template_of("-l h_rt=60", "local", hardWallclockTimeLimit=5).time_limit.seconds == 5


@pytest.mark.parametrize("name", ["local", "slurm", pytest.param("pbs", marks=pytest.mark.slow)])
def test_a_program_for_grid_engine_finds_its_variables(name, use, shell, tmp_path):
    use(name)
    Session.initialize()
    script = "'echo $JOB_ID $NSLOTS $SGE_TASK_ID $SGE_STDERR_PATH'"  # with `-shell yes`, a shell reads `args`
    template = shell(script, nativeSpecification=f"{GRIDMAP} -l h_vmem=100M", outputPath=":out.$JOB_ID")
    single, (_, task) = Session.runJob(template), Session.runBulkJobs(template, 4, 5, 1)
    if name == "slurm":
        shown = subprocess.check_output(["scontrol", "show", "job", single], text=True).split()
        assert {"TimeLimit=00:10:00", "CPUs/Task=2", "MinMemoryCPU=100M"} <= {*shown}
    Session.synchronize([Session.JOB_IDS_SESSION_ALL], 120)
    assert (tmp_path / f"out.{single}").read_text() == f"{single} 2 undefined {tmp_path}/sh.e{single}\n"
    assert (tmp_path / f"out.{task}").read_text().split()[2] == "5"


@pytest.mark.parametrize("name", ["local", "sge"])
def test_a_program_for_slurm_finds_its_variables(name, use, shell, tmp_path):
    use(name)
    Session.initialize()
    job_id = Session.runJob(
        shell("echo $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME", nativeSpecification=CGATCORE_SLURM)
    )
    assert Session.wait(job_id, 120).hasExited
    assert (tmp_path / f"slurm-{job_id}.out").read_text() == "2 step\n"
