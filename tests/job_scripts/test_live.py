"""The same script, given to its scheduler's own submit command and to `from_script`."""

import getpass
import re
import subprocess
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, Retry
from tests.clusters import wait_until

from .test_reading import lines
from .test_running import finished, outputs

SLOW = pytest.mark.slow
SUBMIT = {"slurm": "sbatch --parsable {} job.sh", "sge": "qsub -terse {} job.sh", "pbs": "qsub {} job.sh"}
SUBMIT["lsf"] = "bsub {} <job.sh"
HOLD = {"slurm": "-H", "sge": "-h", "pbs": "-h", "lsf": "-H"}
CANCEL = {"slurm": "scancel", "sge": "qdel", "pbs": "qdel", "lsf": "bkill"}
# The command that shows a job, and the parts of its answer that are the request.
REQUEST = {
    "slurm": (
        "scontrol show job -o",
        r"\b(?:JobName|Partition|TimeLimit|Num\w+|CPUs/Task|Ntasks\S+|Min\w+|Features|TRES|TresPer\w+|Mail\w+"
        r"|ArrayTask\w+|Nice|OverSubscribe|ReqNodeList|ExcNodeList)=\S*",
    ),
    "sge": (
        "qstat -j",
        r"(?m)^(?:hard_queue_list|soft \w+|parallel env\w+|account|mail_\w+|job-array|maximum|priority).*"
        r"|(?<=[ ,])(?:h_rt|s_rt|h_vmem|mem_free)=\w+",
    ),
    "pbs": (
        "qstat -f -w",
        r"(?:Resource_List\.(?!software)\w+|Job_Name|queue|Account_Name|Mail_\w+|array_indices_sub\w+) = .*",
    ),
    "lsf": (
        "bjobs -l",
        r"(?:Queue|Project) <.*?>|\S+ Processors|(?:span|rusage|select)\[.*?\]|\w+LIMIT.*\n.*|(?<=\d)\[\d+\]>",
    ),
}
CASES = {
    "slurm": [
        "-J first -t 1:30 --mem 100; -J 'la'st#x --part=short",
        "-n 4 --mem-per-cpu=50M -t 0-1",
        "-N 2 -n 4 -c 2 -C fast --nice=7",
        "-N 1-2 --ntasks-per-node=2 -x n1",
        "--gres=gpu:fake:1 --mail-type=FAIL --mail-user=me@localhost",
        "-G 2 --cpus-per-gpu=1 -a 0,3,7-9%2",
        "-w n[1-2] --exclusive -C fast|big --mem=0",
    ],
    "sge": [
        "-l h_rt=5 -A a#b; -l h_rt=0:2:0,h_vmem=100m -pe mpi 2-4",
        "-q all.q -m b -M a@localhost; -q short.q -m e -M b@localhost -p -5",
        "-t 2-8:3 -tc 2 -l s_rt=60,mem_free=10M -soft -l arch=none",
    ],
    "pbs": [
        "-N a -l walltime=2:00; -N b -l walltime=5:00 -l select=2:ncpus=2:mem=100mb",
        "-l nodes=1:ppn=2,pmem=50mb -m be -M me@localhost",
        "-l ncpus=2,mem=100mb -J 1-5:2 -A lab",
        "-l select=2:ncpus=1 -l place=pack:excl",
    ],
    "lsf": [
        "-n 2 -W 0:03 -q normal; -n 4 -W 4 -q short",
        "-J a[3-7:2]%2 -P lab -M 500 -n 2,4 -R 'span[ptile=1] rusage[mem=10]'",
    ],
}


def shell(line):
    return subprocess.run(line, shell=True, check=True, capture_output=True, text=True).stdout


def submit_natively(name, options=""):
    answer = shell(SUBMIT[name].format(options)).strip()
    return answer if name == "pbs" else re.search("[0-9]+", answer)[0]


def request(name, job_id):
    command, pattern = REQUEST[name]
    answer = shell(f"{command} '{job_id}'").replace("\n" + " " * 21, "")
    return sorted(re.findall(pattern, re.sub("Command <.*", "", answer)))


@pytest.fixture(params=["slurm", "sge", pytest.param("pbs", marks=SLOW), pytest.param("lsf", marks=SLOW)])
def name(request):
    return request.param


@pytest.fixture
def session(cluster, name):
    cluster(name)
    with drmaa2.create_job_session(contact=name) as session:
        yield session
        session.terminate_all()


def test_the_scheduler_gets_the_same_request(session, name, script):
    for text in CASES[name]:
        template = script(*lines(name, text), "true").replace(submit_as_hold=True)
        ours = (
            session.run_array(template).job_array_id if template.indices else session.run_job(template).job_id
        )
        theirs = submit_natively(name, HOLD[name])
        try:
            assert request(name, ours) == request(name, theirs) != [], text
        finally:
            shell(f"{CANCEL[name]} '{theirs}' || :")  # volclava fails for an array that it has ended


LOGS = {
    "slurm": ["-J qc -a 2-3 -o logs/%x.%A.%3a.%u", "-e logs/%j"],
    "sge": ["-cwd -N qc -t 2-3 -o logs -e $JOB_NAME.$JOB_ID.$TASK_ID", "-cwd -j y"],
    "pbs": ["-N qc -J 2-3 -e logs/^array_index^", "-j oe -o logs"],
    "lsf": ["-J qc[2-3] -o logs/%J.%I -e logs/%I"],
}
SAYS = {
    "slurm": "$SLURM_ARRAY_TASK_ID $SLURM_SUBMIT_DIR $SLURM_JOB_NAME",
    "sge": "$SGE_TASK_ID $SGE_O_WORKDIR $JOB_NAME",
    "pbs": "$PBS_ARRAY_INDEX $PBS_O_WORKDIR $PBS_JOBNAME",
    "lsf": "$LSB_JOBINDEX $LS_SUBCWD",
}


def take_logs(job_id):
    """The lines that the script printed, by the name of the log."""
    number = re.match("[0-9]+", job_id)[0]
    return {
        re.sub(rf"(?<![0-9]){number}(?![0-9])", "ID", str(path), count=1): re.findall(
            "(?m)^said .*", path.read_text()
        )
        for path in Path().rglob("*")
        if path.is_file() and path.name != "job.sh"
    }


def test_the_logs_are_those_that_the_scheduler_writes(session, name, script, folder):
    while (
        int(
            re.match("[0-9]+", job_id := session.run_job(script("true").replace(submit_as_hold=True)).job_id)[
                0
            ]
        )
        < 4
    ):
        pass  # so that no job's number is also an index
    for text in LOGS[name]:
        Path("logs").mkdir()
        template = script(*lines(name, text), f"echo said {SAYS[name]} $PWD; echo said error >&2")
        ours = take_logs(finished(session, template)[0].job_id)
        assert len([line for said in ours.values() for line in said]) == (4 if template.indices else 2)
        shell("rm -r ./* && mkdir logs")
        Path("job.sh").write_text(template.script)
        job_id = submit_natively(name)
        wait_until(lambda: take_logs(job_id) == ours, f"the logs {ours}")  # noqa: B023
        shell("rm -r ./*")


@pytest.mark.parametrize("name", ["sge"])
@pytest.mark.parametrize(
    ("defaults", "directives", "log", "start"),
    [
        ("-cwd", "-j y", "job.sh.oID", "."),
        ("-cwd -j y -o logs", "-N qc -e errors", "logs/qc.oID", "."),
        ("-cwd -j n -o logs", "-wd {}/logs -j y -o own", "logs/own", "logs"),
    ],
)
def test_the_directory_and_the_logs_may_come_from_sge_request(
    session, name, script, folder, defaults, directives, log, start
):
    Path(".sge_request").write_text(defaults)
    Path("logs").mkdir()
    template = script(f"#$ {directives.format(folder)}", "echo said $PWD >&2")
    job_id = finished(session, template)[0].job_id
    assert Path(log.replace("ID", job_id)).read_text() == f"said {folder / start}\n"
    Path(log.replace("ID", job_id)).unlink()
    theirs = Path(log.replace("ID", submit_natively(name)))
    wait_until(lambda: theirs.exists() and f"said {folder / start}\n" in theirs.read_text(), "qsub's own log")


def test_a_script_for_another_scheduler_runs(session, name, script, folder):
    if name == "slurm":
        template = script(
            "#PBS -J 0-1 -l select=1:ncpus=2 -q far", "echo $PBS_ARRAY_INDEX $NCPUS $PBS_O_WORKDIR"
        )
    else:
        says = "echo $SLURM_ARRAY_TASK_ID$(printenv SLURM_JOB_ID) $SLURM_CPUS_PER_TASK $SLURM_SUBMIT_DIR"
        template = script("#SBATCH -a 0-1 -c 2 -p far -t 5", says)
    assert outputs(session, template) == [f"0 2 {folder}", f"1 2 {folder}"]


@pytest.mark.parametrize("name", ["slurm"])
def test_srun_is_slurms_own_there(session, script):
    template = script("#SBATCH -N 2 -n 2", "srun printenv SLURMD_NODENAME")
    assert len(set(outputs(session, template)[0].split())) == 2


@pytest.mark.parametrize("name", ["slurm"])
def test_a_changed_field_beats_the_directive(session, script):
    template = script("#SBATCH -n 4 -G 1")
    assert {"--ntasks=4", "--gpus=1"} <= {*session.render(template).command}
    command = session.render(template.replace(min_slots=2, tasks_per_node=None, gpus=2)).command
    assert {"--cpus-per-task=2", "--gres=gpu:2"} <= {*command}
    assert not {"--ntasks=4", "--gpus=1"} & {*command}
    with pytest.raises(InvalidArgumentException, match=r"^gpus: it would replace line 2 .*fpga"):
        session.render(script("#SBATCH --gres=gpu:1,fpga:1").replace(gpus=2))
    with pytest.raises(InvalidArgumentException, match=r"^job.sh, line 2 .*'--wait' is refused"):
        session.run_job(script("#SBATCH --wait"))


@pytest.mark.parametrize("name", ["slurm"])
def test_mail_without_an_address_goes_to_the_user(session):
    command = session.render(drmaa2.JobTemplate(remote_command="true", email_on_started=True)).command
    assert {"--mail-type=BEGIN", f"--mail-user={getpass.getuser()}"} <= {*command}


@pytest.mark.parametrize("name", ["sge"])
def test_changed_amounts_keep_the_scripts_names(session, script):
    template = script("#$ -l h_vmem=100M -pe mpi 2")
    more = template.replace(memory_per_slot=None, min_phys_memory="800M", min_slots=4)
    assert "-pe mpi 4 -l h_vmem=204800K" in " ".join(session.render(more).command)

    with pytest.raises(InvalidArgumentException, match=r"^retry: it could not raise line 2"):
        session.render(template.replace(retry=Retry(2)))
    with drmaa2.create_job_session(contact="sge?memory_resource=h_vmem") as counting:
        assert "h_vmem=102400K" in counting.render(template.replace(retry=Retry(2))).command


@pytest.mark.parametrize("name", [pytest.param("pbs", marks=SLOW)])
def test_a_field_that_the_script_leaves_out_is_not_lost_to_its_select(session, script):
    template = script("#PBS -l select=1:ncpus=2").replace(min_phys_memory="1G")
    assert "mem=1048576kb" in " ".join(session.render(template).command)


def test_a_script_is_read_here_and_runs_over_ssh(ssh_slurm, script):
    template = script(
        "#$ -t 2 -pe smp 2 -j y -o $JOB_NAME.$JOB_ID", 'echo "$SGE_TASK_ID $NSLOTS $1"', args=["a b"]
    )
    with drmaa2.create_job_session(contact=ssh_slurm) as session:
        assert outputs(session, template) == ["2 2 a b"]
