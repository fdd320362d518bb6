"""What directives mean. `test_live.py` compares the rules that matter to a scheduler with the real thing."""

import os
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import drmaa2py as drmaa2
from drmaa2py import InvalidArgumentException, JobTemplate
from drmaa2py._site.script_files import MAX_SIZE

PREFIXES = {"slurm": "#SBATCH ", "sge": "#$ ", "pbs": "#PBS ", "lsf": "#BSUB "}
# A semicolon begins another line of directives.
MEANINGS = {
    "slurm": [
        (
            "-J 'my job' -pshort --acco lab",
            {"job_name": "my job", "queue_name": "short", "accounting_id": "lab"},
        ),
        ("-J first; --job-name=last # --time=1", {"job_name": "last"}),
        (r'-J a\#b"#c"#d', {"job_name": "a#b#c"}),
        *(
            (f"-t {text}", {"time_limit": limit})
            for text, limit in [
                ("90", "90m"),
                ("1:30", "2m"),
                ("1:30:00", "90m"),
                ("1-2", "26h"),
                ("1-2:3", "26h3m"),
            ]
        ),
        ("--time=UNLIMITED", {}),
        ("--mem=4000", {"min_phys_memory": "4000M"}),
        ("--mem-per-cpu=2gb --tmp=1T", {"memory_per_slot": "2G", "disk": "1T"}),
        ("-c4", {"min_slots": 4}),
        ("-n 8 -c 2", {"min_slots": 16, "tasks_per_node": 8}),
        ("-n 8 --tasks-per-node=4", {"min_slots": 8, "nodes": 2, "tasks_per_node": 4}),
        ("-N 2-4 -n 6", {"min_slots": 6, "nodes": 2, "tasks_per_node": 3}),
        ("--gres=gpu", {"gpus": 1}),
        ("--gres gpu:a100:2", {"gpus": 2, "gpu_type": "a100"}),
        ("-N 2 -G 8", {"min_slots": 2, "nodes": 2, "gpus": 4}),
        ("-G 2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"gpus": 2, "min_slots": 6, "min_phys_memory": "2G"}),
        ("-a 0,3,7-9%2", {"indices": "0,3,7-9%2"}),
        ("-HQ --requeue --exclusive", {"submit_as_hold": True, "rerunnable": True, "exclusive": True}),
        (
            "-C 'a&b' -x n[1-2] --nice=5",
            {"features": ["a", "b"], "excluded_machines": ["n1", "n2"], "priority": -5},
        ),
        ("-t 10 --signal=B:USR2@90", {"time_limit": "10m", "warning_time": 90, "warning_signal": "USR2"}),
        ("-d afterok:1:2,afterany:3_4", {"after_success": ["1", "2"], "after_any": ["3_4"]}),
        ("--export=ALL,A=1", {"job_environment": {"A": "1"}}),
        ("--export=NONE", {"clean_environment": True}),
        ("--begin=2040-01-02T03:04", {"start_time": "2040-01-02T03:04"}),
        ("-q high --site-option x", {"native_options": {"slurm": ["--qos=high", "--site-option=x"]}}),
        ("-koff", {"native_options": {"slurm": ["--no-kill=off"]}}),
    ],
    "sge": [
        ("-N a; -N b#c", {"job_name": "b"}),
        ("-l h_rt=:30:,mem_free=1G; -l h_vmem=2G", {"time_limit": "30m", "memory_per_slot": "2G"}),
        ("-l h_vmem=1024k", {"memory_per_slot": 1000}),
        ("-l h_rt=100,s_rt=90", {"time_limit": 100, "warning_time": 10}),
        ("-pe smp 2-8 -l gpu=1", {"min_slots": 2, "max_slots": 8, "gpus": 1}),
        ("-t 1-9:2; -tc 3", {"indices": "1-9:2%3"}),
        ("-cwd -j y -V", {"working_directory": drmaa2.WORKING_DIR, "join_files": True}),
        ("-cwd; -wd $HOME/run", {"working_directory": f"{drmaa2.HOME_DIR}/run"}),
        (
            "-m b -M a@b; -m e -M c@d",
            {"email": ["a@b", "c@d"], "email_on_started": True, "email_on_terminated": True},
        ),
        ("-v A=1,B; -v C=2", {"job_environment": {"A": "1", "C": "2"}}),
        ("-a 204001020304.05 -hold_jid 1,2", {"start_time": "2040-01-02T03:04:05", "after_any": ["1", "2"]}),
        (
            "-soft -l h_vmem=1G; -l h_rt=5",
            {"time_limit": 5, "native_options": {"sge": ["-soft", "-l", "h_vmem=1G", "-hard"]}},
        ),
    ],
    "pbs": [
        ("-N a -l walltime=1:30; -N b -lwalltime=5 # it's late", {"job_name": "b", "time_limit": 90}),
        (
            "-l select=2:ncpus=8:mpiprocs=2:mem=4gb:ngpus=1",
            {"nodes": 2, "min_slots": 16, "tasks_per_node": 2, "min_phys_memory": "4G", "gpus": 1},
        ),
        ("-l select=4:mem=1gb", {"nodes": 1, "min_slots": 4, "tasks_per_node": 4, "min_phys_memory": "4G"}),
        (
            "-l select=2 -l place=scatter:excl",
            {"nodes": 2, "min_slots": 2, "tasks_per_node": 1, "exclusive": True},
        ),
        (
            "-l nodes=2:ppn=4,mem=4gb",
            {"nodes": 2, "min_slots": 8, "tasks_per_node": 4, "min_phys_memory": "2G"},
        ),
        ("-l ncpus=4,mem=2048", {"nodes": 1, "min_slots": 4, "tasks_per_node": 1, "min_phys_memory": 2}),
        ("-l procs=2,pmem=1gw", {"nodes": 1, "min_slots": 2, "tasks_per_node": 2, "memory_per_slot": "8G"}),
        ("-J 0-9:3 -W max_run_subjobs=2", {"indices": "0-9:3%2"}),
        ("-t 1,5-7%2 -d run", {"indices": "1,5-7%2", "working_directory": "run"}),
        ("-j eo -o a -e host:b", {"output_path": "b", "join_files": True}),
        ("-hV -q \\\n short", {"submit_as_hold": True, "queue_name": "short"}),
        (
            "-W depend=afterok:1.s:2.s,umask=22",
            {"after_success": ["1.s", "2.s"], "native_options": {"pbs": ["-W", "umask=22"]}},
        ),
    ],
    "lsf": [
        ("-W 1:30 -q a; -W 5 -q b", {"time_limit": "90m", "queue_name": "b"}),
        ('-J "scan[1-9:2,20]%3" # -x', {"job_name": "scan", "indices": "1-9:2,20%3"}),
        ("-n2,4", {"min_slots": 2, "max_slots": 4, "nodes": 1}),
        (
            '-n 8 -R "span[ptile=4]"; -R rusage[mem=1GB/task]',
            {"min_slots": 8, "nodes": 2, "min_phys_memory": "4G"},
        ),
        ('-M2000 -R "select[mem>1000] rusage[mem=1000]"', {"min_phys_memory": "2000M"}),
        ("-gpu num=2:gmodel=A100", {"gpus": 2, "gpu_type": "A100"}),
        ("-w 'done(1) && ended(2)' -x", {"after_success": ["1"], "after_any": ["2"], "exclusive": True}),
        ("-G lab", {"native_options": {"lsf": ["-G", "lab"]}}),
    ],
}


def lines(dialect, text):
    return [PREFIXES[dialect] + line for line in text.split("; ")]


@pytest.mark.parametrize(
    ("dialect", "text", "fields"), [(name, *case) for name, cases in MEANINGS.items() for case in cases]
)
def test_directives_become_fields(script, dialect, text, fields):
    template = script(*lines(dialect, text), "true")
    source = {"remote_command": "job.sh", "script": Path("job.sh").read_text(), "script_dialect": dialect}
    assert template == JobTemplate(**source, **fields)
    assert JobTemplate.from_dict(template.to_dict()) == template


@pytest.mark.parametrize(
    ("before", "line", "is_read"),
    [
        ("# a comment\n\n", "#SBATCH -J read", True),
        ("set -e\n", "#SBATCH -J read", False),
        (":\n", "#SBATCH -J read", False),
        (" ", "#SBATCH -J read", False),
        ("#", "#SBATCH -J read", False),
        ("set -e\n", "#$ -N read", True),
        (" ", "#$ -N read", False),
        (":\n  ", "#PBS -N read", True),
        ("set -e\n", "#PBS -N read", False),
        ("set -e\n ", "# BSUB -J read", True),
        ("#", "#BSUB -J read", False),
    ],
)
def test_where_directives_are_read(script, before, line, is_read):
    assert script(before + line).job_name == ("read" if is_read else None)


def test_a_directive_that_comes_too_late_is_pointed_out(script, caplog):
    script("#SBATCH -c 2", "sbatch <<END", "#SBATCH --mem=1G", "END")
    assert not caplog.text
    script("#SBATCH -c 2", "set -e", "#SBATCH --mem=1G")
    assert "line 4 ('#SBATCH --mem=1G')" in caplog.text


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("#SBATCH --mem=lots", "cannot read 'lots' as a size"),
        ("#SBATCH --time 1h", "cannot read '1h' as a time"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "only one of"),
        ("#SBATCH --ma=x", "--mail-type or --mail-user"),
        ("#SBATCH --array=5-1", "count upwards"),
        ("#SBATCH -c $CPUS", "whole number"),
        ("#SBATCH -J my job", "'job' is no option"),
        ("#SBATCH -J 'open", "quotation"),
        ("#SBATCH --time", "needs a value"),
        ("#SBATCH \u2013c 4", "not plain ASCII"),
        ("#SBATCH -n 1 : -n 2", "several different parts"),
        ("#$ -l h_rt=1:0:0, h_vmem=1G", "'h_vmem=1G' is no option"),
        ("#$ -j maybe", "y or n"),
        ("#PBS -l select=1:ncpus=many", "whole number"),
        ("#PBS -W depend=before:1", "only afterok"),
        ("#BSUB -w done(name)", "only done"),
        ('#BSUB -R "span[hosts=1]', "quotation"),
    ],
)
def test_a_bad_directive_is_refused_by_its_line(script, line, why):
    with pytest.raises(InvalidArgumentException, match=r"^job.sh, line 3 \(") as caught:
        script("# first", line)
    assert why in str(caught.value)


WORDS = [word for cases in MEANINGS.values() for text, _ in cases for word in text.split()]


@settings(deadline=None, max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([*PREFIXES]), st.lists(st.sampled_from(WORDS) | st.text("019-:,=%[]'\\gx", max_size=6))
)
def test_any_directives_give_a_template_or_a_refusal(script, dialect, words):
    try:
        assert script(*lines(dialect, " ".join(words)), dialect=dialect).script_dialect == dialect
    except InvalidArgumentException as error:
        assert str(error).startswith("job.sh, line ")


def test_a_relative_start_counts_from_the_reading(script):
    start = script("#SBATCH --begin=now+2hours").start_time
    assert abs(start - datetime.now().astimezone() - timedelta(hours=2)) < timedelta(minutes=5)


def test_the_dialect_chooses_among_several(script):
    both = ("#SBATCH -c 2", "#$ -pe smp 3")
    assert [script(*both, dialect=name).min_slots for name in ("slurm", "sge")] == [2, 3]
    with pytest.raises(InvalidArgumentException, match="sge and slurm; choose one"):
        script(*both)
    with pytest.raises(InvalidArgumentException, match="only for sge and slurm"):
        script(*both, dialect="pbs")
    with pytest.raises(InvalidArgumentException, match="did you mean 'slurm'"):
        script(*both, dialect="slrum")
    assert script("#$1 is the sample", "true").script_dialect is None


TEXT = "#!/bin/bash\n#SBATCH -c 2\ntrue\n"


@pytest.mark.parametrize(
    ("data", "why"),
    [
        (TEXT.replace("\n", "\r\n").encode(), r"line 1 has a Windows line end \(CRLF\).*dos2unix"),
        (TEXT.replace("true\n", "true\r\n").encode(), "line 3 has a Windows line end"),
        (TEXT.replace("\n", "\r").encode(), "Mac line ends"),
        (TEXT.encode("utf-8-sig"), "saved on Windows as UTF-8 with a byte order mark"),
        (TEXT.encode("utf-16"), "saved on Windows as UTF-16"),
        (b"\x7fELF\0\0", "not a script"),
        (b" \n", "empty"),
        (TEXT.encode() + b"#" * MAX_SIZE, "at most 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_no_shell_reads_is_refused_with_the_cause(data, why):
    Path("job.sh").write_bytes(data)
    with pytest.raises(InvalidArgumentException, match=f"^job.sh: .*{why}"):
        JobTemplate.from_script("job.sh")


def test_endless_directives_are_refused(script):
    with pytest.raises(InvalidArgumentException, match="at most 65,536 characters"):
        script(*["#$ -v A=1"] * 10_000)


def test_only_a_regular_file_is_read():
    os.mkfifo("pipe")
    for path, why in [("pipe", "not a regular file"), (".", "not a regular file"), ("none", "No such file")]:
        with pytest.raises(InvalidArgumentException, match=why):
            JobTemplate.from_script(path)


def test_another_command_takes_the_place_of_the_script(script):
    template = script("#SBATCH -c 2")
    assert template.replace(min_slots=3).script == template.script
    assert template.replace(remote_command="other").script is None
