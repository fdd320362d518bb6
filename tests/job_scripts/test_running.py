"""Scripts for each scheduler, on the local machine."""

import getpass
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobState, JobTemplate, UnsupportedAttributeException


def finished(session, template):
    jobs = session.run_array(template).jobs if template.indices else [session.run_job(template)]
    for job, info in zip(jobs, session.wait_all_terminated(jobs, timeout=120), strict=True):
        assert info.job_state is JobState.DONE, (info, job.read_error())
    return jobs


def outputs(session, template):
    return [job.read_output().strip() for job in finished(session, template)]


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("directive", "variables", "expected"),
    [
        (
            "#SBATCH -a 0,3,4%2 -c 2 --mem=100",
            "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE $SLURM_SUBMIT_DIR",
            ["0/3 2 100", "3/3 2 100", "4/3 2 100"],
        ),
        (
            "#SBATCH -n 3 -c 2",
            "${SLURM_JOB_ID-none} ${SLURM_ARRAY_TASK_ID-none} $SLURM_NTASKS $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR",
            ["none none 3 2"],
        ),
        ("#SBATCH -c 3 --mem-per-cpu=20", "$SLURM_MEM_PER_CPU $SLURM_SUBMIT_DIR", ["20"]),
        ("#$ -t 2-4:2 -pe smp 3", "$SGE_TASK_ID $SGE_TASK_LAST $NSLOTS $SGE_O_WORKDIR", ["2 4 3", "4 4 3"]),
        ("#$ -N one", "$SGE_TASK_ID $JOB_NAME $NSLOTS $SGE_O_WORKDIR", ["undefined one 1"]),
        ("#PBS -J 0-1 -l select=1:ncpus=2", "$PBS_ARRAY_INDEX $NCPUS $PBS_O_WORKDIR", ["0 2", "1 2"]),
        ("#PBS -l nodes=1:ppn=3", "$(wc -l <$PBS_NODEFILE) $PBS_NUM_PPN $PBS_O_WORKDIR", ["3 3"]),
        ("#BSUB -J a[5,7] -n 2", "$LSB_JOBINDEX $LSB_DJOB_NUMPROC $LS_SUBCWD", ["5 2", "7 2"]),
    ],
)
def test_a_script_gets_its_schedulers_variables(
    local, script, folder, monkeypatch, directive, variables, expected
):
    for name in ("SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "77")
    assert outputs(local, script(directive, f"echo {variables}")) == [f"{text} {folder}" for text in expected]


@pytest.mark.parametrize(
    ("directive", "starts_at_home", "here", "at_home"),
    [
        ("#SBATCH -c 1", False, {"slurm-{n}.out": "out err"}, {}),
        ("#SBATCH -a 3", False, {"slurm-{n}_3.out": "out err"}, {}),
        (
            "#SBATCH -J qc -a 7 -o logs/%x_%A_%3a.%u -e 100%%.%N",
            False,
            {"logs/qc_{n}_007.{user}": "out", "100%.{host}": "err"},
            {},
        ),
        (r"#SBATCH -o a\\%j", False, {"a%j": "out err"}, {}),
        ("#$ -V", True, {}, {"job.sh.o{n}": "out", "job.sh.e{n}": "err"}),
        ("#$ -cwd -N qc -t 2 -j y -o logs", False, {"logs/qc.o{n}.2": "out err"}, {}),
        (
            "#$ -t 2 -o $HOME/$JOB_NAME.$JOB_ID.$TASK_ID -e e/",
            True,
            {},
            {"job.sh.{n}.2": "out", "e/job.sh.e{n}.2": "err"},
        ),
        ("#PBS -N qc", True, {"qc.o{n}": "out", "qc.e{n}": "err"}, {}),
        ("#PBS -J 4-4 -j oe -o logs/^array_index^", True, {"logs/4": "out err"}, {}),
        ("#PBS -N qc -k o", True, {"qc.e{n}": "err"}, {"qc.o{n}": "out"}),
        ("#BSUB -J a[2] -o %J.%I", False, {"{n}.2": "out err"}, {}),
        ("#BSUB -n 1", False, {}, {}),
    ],
)
def test_the_directory_and_the_logs_are_its_schedulers(
    local, script, folder, home, directive, starts_at_home, here, at_home
):
    Path("logs").mkdir()
    [job] = finished(local, script(directive, "echo out; echo err >&2; pwd >../started"))
    assert (folder.parent / "started").read_text().strip() == str(home if starts_at_home else folder)
    facts = {
        "n": job.job_id.partition(".")[0],
        "user": getpass.getuser(),
        "host": socket.gethostname().split(".")[0],
    }
    for place, logs in ((folder, here), (home, at_home)):
        found = {
            name: " ".join((place / name).read_text().split()) for name in names(place) if name != "job.sh"
        }
        assert found == {name.format(**facts): text for name, text in logs.items()}
    assert job.read_output().startswith("out\n")
    assert "err" in job.read_output() + job.read_error()


def test_another_process_finds_a_log_that_is_named_after_its_machine(local, script):
    finished(local, script("#SBATCH -o %N.out", "echo here"))
    program = (
        "import drmaa2py, sys; print(drmaa2py.open_job_session(sys.argv[1]).get_jobs()[0].read_output())"
    )
    reader = JobTemplate(remote_command=sys.executable, args=["-c", program, local.session_name])
    assert outputs(local, reader) == ["here"]


def test_jobs_that_share_a_native_array_have_logs_of_their_own(local, script):
    template = script("#$ -cwd -j y -o $JOB_ID.log", "echo $1")
    jobs = local.run_jobs([template.replace(args=[word]) for word in "ab"])
    local.wait_all_terminated(jobs, timeout=120)
    assert [Path(job.get_info().output_path).read_text() for job in jobs] == ["a\n", "b\n"]


@pytest.mark.parametrize(
    ("directive", "is_kept"),
    [
        ("#SBATCH -o log", False),
        ("#SBATCH -o log --open-mode=append", True),
        ("#$ -cwd -o log", True),
        ("#PBS -o log", False),
        ("#BSUB -o log", True),
        ("#BSUB -oo log", False),
    ],
)
def test_a_log_is_truncated_where_its_scheduler_does_so(local, script, directive, is_kept):
    Path("log").write_text("a long line from before\n")
    assert outputs(local, script(directive, "echo new")) == ["new"]
    assert Path("log").read_text() == "a long line from before\n" * is_kept + "new\n"


def test_the_job_runs_the_text_that_was_read(local, script):
    body = b'echo caf\xe9 >out; printf "%s|" "$@" >>out; cmp "$0" original'
    Path("job.sh").write_bytes(b"#!/bin/sh\n#SBATCH --hold\n" + body)
    shutil.copy("job.sh", "original")
    job = local.run_job(JobTemplate.from_script("job.sh", ["a b", "$c"]))
    os.remove("job.sh")
    job.release()
    assert job.wait_terminated(timeout=120).job_state is JobState.DONE
    assert Path("out").read_bytes() == b"caf\xe9\na b|$c|"
    job.reap()
    assert not list(Path(os.environ["DRMAA2PY_STATE_DIR"]).rglob("*.script"))


def test_a_key_compares_the_text(local, script):
    job = local.run_job(script("#SBATCH -c 1", "true"), key="k")
    assert local.run_job(script("#SBATCH -c 1", "true"), key="k").job_id == job.job_id
    with pytest.raises(InvalidArgumentException, match="differs in script"):
        local.run_job(script("#SBATCH -c 1", "false"), key="k")


@pytest.mark.parametrize(
    ("first", "lines", "expected"),
    [
        (f"#!{sys.executable} -O", ["#SBATCH -c 1", "print(__debug__)"], "False"),
        ("#!/usr/bin/env bash", ["#PBS -S /bin/false", "echo ${BASH:+bash}"], "bash"),
        ("#!/bin/false", ["#$ -S /bin/bash", "echo ${BASH:+bash}"], "bash"),
        ("#!/bin/bash -e", ["#$ -S /bin/bash", "echo ${-//[^e]}"], "e"),
        ("", ["#BSUB -n 1", "echo ${BASH:+bash}"], "bash"),
        ("#!/bin/sh", ["#SBATCH --export=NONE", "echo ${INHERITED-none} $FROM_LOGIN"], "none yes"),
    ],
)
def test_the_interpreter(local, script, home, monkeypatch, first, lines, expected):
    monkeypatch.setenv("INHERITED", "yes")
    (home / ".bash_profile").write_text("export FROM_LOGIN=yes\n")
    template = script(*lines, first=first).replace(job_environment={"HOME": str(home)})
    assert outputs(local, template) == [expected]


@pytest.mark.parametrize("has_mpirun", [False, True])
def test_srun_starts_the_tasks(local, script, folder, has_mpirun):
    if has_mpirun and not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    template = script(
        "#SBATCH -n 2 -e err",
        "" if has_mpirun else "PATH=${PATH%%:*}",
        "srun --mpi=pmix /bin/sh -c 'echo $SLURM_PROCID'; srun -n1 /bin/echo one; srun --bcast true || echo no",
    )
    assert sorted(outputs(local, template)[0].split()) == ["0", "1", "no", "one"]
    assert "does not run under Slurm, and cannot honour --bcast" in Path("err").read_text()


def test_srun_fails_if_a_task_does(local, script):
    template = script("#SBATCH -n 2", "PATH=${PATH%%:*}", "srun /bin/sh -c 'exit $((SLURM_PROCID * 3))'")
    assert local.run_job(template).wait_terminated(timeout=120).exit_status == 3


@pytest.mark.parametrize(
    "directives",
    [
        [
            "#SBATCH -p big",
            "#SBATCH -A lab",
            "#SBATCH --qos=long",
            "#SBATCH -C a|b",
            "#SBATCH --mail-type=END",
        ],
        ["#$ -q big.q", "#$ -P lab", "#$ -l arch=lx-amd64", "#$ -M me@example.org -m e"],
        ["#PBS -q big", "#PBS -W group_list=lab", "#PBS -l select=1:ncpus=1:model=rome", "#PBS -m abe"],
        ["#BSUB -q big", "#BSUB -P lab", "#BSUB -R select[avx2]", "#BSUB -N"],
    ],
)
def test_what_is_the_sites_own_is_set_aside_with_one_warning(local, script, caplog, directives):
    template = script(*directives, "true")
    infos = local.wait_all_terminated(local.run_jobs([template] * 2), timeout=120)
    assert [info.job_state for info in infos] == [JobState.DONE] * 2
    [warning] = caplog.messages
    assert all(line in warning for line in directives)


def test_a_queue_that_the_caller_chose_is_not_set_aside(local, script):
    with pytest.raises(InvalidArgumentException, match=r"^queue_name: there is no queue 'other'"):
        local.run_job(script("#SBATCH -p big").replace(queue_name="other"))


def test_a_script_that_reads_slurms_job_id_is_warned(local, script, caplog):
    local.render(script("#SBATCH -c 1", "echo ${SLURM_JOB_ID}"))
    assert "SLURM_JOB_ID is not set for the programs that it starts" in caplog.text


@pytest.mark.parametrize("first", ["#!/bin/bash", "#!/bin/sh -a", "#!/usr/bin/env bash"])
def test_slurms_job_id_is_a_shell_variable_that_is_not_exported(local, folder, first):
    (folder / "scratch/other").mkdir(parents=True)
    lines = [
        *(first, "#SBATCH -c 1", "", "# it's removed at the end", "mkdir -p scratch/$SLURM_JOB_ID"),
        "trap 'rm -rf scratch/${SLURM_JOB_ID}' EXIT",
        """echo "it's $SLURM_JOB_ID/$SLURM_JOBID" $(env | grep -c '^SLURM_JOB_*ID=')""",
    ]
    (folder / "job.sh").write_text("\n".join(lines))
    [job] = finished(local, JobTemplate.from_script(folder / "job.sh"))
    assert job.read_output() == f"it's {job.job_id}/{job.job_id} 0\n"
    assert os.listdir(folder / "scratch") == ["other"]


@pytest.mark.parametrize(
    ("first", "text"),
    [
        ("#!/bin/bash", "\nsrun bash -c 'ls scratch/$SLURM_JOB_ID'"),
        ("#!/bin/bash", '\nsh -c "ls scratch/\\${SLURM_JOB_ID}"'),
        ("#!/bin/bash", "sh <<'END'\nls $SLURM_JOB_ID/*\nEND"),
        ("#!/bin/tcsh", "\nls scratch/$SLURM_JOB_ID"),
        ("#!/usr/bin/env python3", 'import os\nos.system("ls scratch/$SLURM_JOB_ID")'),
    ],
)
def test_a_path_in_which_slurms_job_id_would_be_empty_is_refused(local, folder, first, text):
    (path := folder / "job.sh").write_text(f"{first}\n#SBATCH -c 1\n{text}\n")
    with pytest.raises(UnsupportedAttributeException, match="line 4: on local SLURM_JOB_ID would be empty"):
        local.render(JobTemplate.from_script(path))
    path.write_text(re.sub(r"\{?SLURM_JOB_ID\}?", "{SLURM_JOB_ID:-$DRMAA2PY_JOB_ID}", path.read_text()))
    local.render(JobTemplate.from_script(path))


@pytest.mark.parametrize(
    "line",
    [
        *("#SBATCH --licenses=matlab:1", "#SBATCH --mem=0", "#SBATCH --gres=gpu:1,fpga:1", "#SBATCH -N 2"),
        *("#SBATCH -d singleton", "#SBATCH -c 17", "#SBATCH --signal=USR1@60", "#SBATCH --reservation=x"),
        *("#$ -l licence=1", "#$ -hold_jid name", "#PBS -l select=1:ncpus=2+1:ncpus=4", "#PBS -I"),
        *("#BSUB -R rusage[mem=8]", "#BSUB -E true", "#BSUB -n 4 -R span[ptile=2]"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_its_line(local, script, line):
    with pytest.raises((UnsupportedAttributeException, InvalidArgumentException)) as caught:
        local.run_job(script("# first", line))
    assert str(caught.value).startswith(f"job.sh, line 3 ({line!r}): ")
    assert not local.get_jobs()


def test_an_arrays_script_never_runs_as_one_job(local, script):
    with pytest.raises(InvalidArgumentException, match="run_array"):
        local.run_job(script("#SBATCH --array=0-3"))


def test_a_script_without_directives_can_choose_its_scheduler(local, script):
    assert outputs(local, script("echo plain")) == ["plain"]
    assert names(Path()) == ["job.sh"]
    template = script("echo $SLURM_ARRAY_TASK_ID", dialect="slurm").replace(indices=[0, 5])
    assert outputs(local, template) == ["0", "5"]


# A script as remote_command


@pytest.fixture
def command(script):
    def write(*lines):
        Path("job.sh").write_text("\n".join(["#!/bin/bash", *lines, "echo ran"]))
        Path("job.sh").chmod(0o755)
        return JobTemplate(remote_command="./job.sh")

    return write


@pytest.mark.parametrize(
    ("line", "enough"),
    [
        ("#SBATCH --array=0-3", None),
        ("#SBATCH --gres=gpu:1", {"gpus": 0}),
        ("#SBATCH -N 1 -n 4", {"min_slots": 4}),
        ("#SBATCH --qos=long", {"native_options": {"slurm": ["--qos=short"]}}),
        ("#SBATCH --mem={memory}", None),
        ("#SBATCH -c 2\r", None),
        ("#$ -cwd -V -l h_vmem=1G", {"min_phys_memory": "1G"}),
        ("#PBS -l walltime=60", {"resource_limits": {drmaa2.WALLCLOCK_TIME: 600}}),
        ("#BSUB -J name", {"job_name": "other"}),
    ],
)
def test_a_command_whose_directives_would_be_dropped_is_refused(local, command, line, enough):
    template = command(line)
    with pytest.raises(InvalidArgumentException, match=r"line 2 .*from_script.*`bash ./job.sh`"):
        local.run_job(template)
    if enough:
        assert outputs(local, template.replace(**enough)) == ["ran"]


def test_directives_can_be_ignored(local, command):
    template = command("#SBATCH --array=0-3")
    assert outputs(local, JobTemplate(remote_command="bash", args=["job.sh"])) == ["ran"]
    assert outputs(local, template.replace(script_dialect="none")) == ["ran"]
    assert len(local.run_bulk_jobs(template, 1, 2).jobs) == 2


def test_the_command_is_found_wherever_the_job_would_find_it(local, command, folder, monkeypatch):
    assert outputs(local, command()) == ["ran"]
    command("#SBATCH -c 2")
    monkeypatch.chdir("..")
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    for fields in (
        {"remote_command": "job.sh"},
        {"remote_command": "./job.sh", "working_directory": "work"},
        {"remote_command": f"{drmaa2.HOME_DIR}/../work/job.sh"},
        {"remote_command": "./copy", "stage_in_files": {"work/job.sh": "copy"}},
    ):
        with pytest.raises(InvalidArgumentException, match="from_script"):
            local.run_job(JobTemplate(**fields))


def test_memory_in_one_field_replaces_a_default_in_the_other(home, script, tmp_path, monkeypatch):
    (config := tmp_path / "config.toml").write_text(
        '[contacts.small]\nurl = "local?slots=2&memory=4G"\ntemplate.min_phys_memory = "1G"\n'
    )
    monkeypatch.setenv("DRMAA2PY_CONFIG", str(config))
    with drmaa2.create_job_session(contact="small") as session:
        [job] = finished(session, script("#SBATCH -c 2 --mem-per-cpu=100"))
        assert job.get_info().granted_memory == 200 * 1024


def test_a_further_attempt_keeps_the_log_and_the_text(local, script):
    Path("log").write_text("old\n")
    template = script(
        "#SBATCH -o log", 'echo "attempt $DRMAA2PY_ATTEMPT"', '[ "$DRMAA2PY_ATTEMPT" = 2 ] || exit 75'
    )
    finished(local, template.replace(retry=drmaa2.Retry(2)))
    assert Path("log").read_text() == "attempt 1\nattempt 2\n"


def test_a_log_that_is_named_after_its_machine_can_be_followed_from_the_start(local, script):
    job = local.run_job(script("#SBATCH --begin=now+1 -o %N.out", "echo here"))
    assert "".join(job.tail()).strip() == "here"
