"""Job scripts, arrays, retries and staging on the command line, and the names in its messages."""

from pathlib import Path

import pytest

from drmaa2py import HOME_DIR, Retry
from drmaa2py._cli import field_names, parser, templates
from drmaa2py._cli.exits import UsageError

from .support import drmaa2py, error_line, listed, submit

ARRAY = '#!/bin/sh\n#SBATCH --array=0,3\necho "$SLURM_ARRAY_TASK_ID $1"\nexit "$SLURM_ARRAY_TASK_ID"\n'


def template(*words):
    return templates.job_template(parser.parse(["submit", *words]))


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("", {"min_slots": 8, "nodes": 2, "memory_per_slot": 1 << 20, "job_name": "mine", "args": ["x"]}),
        ("--memory 3G", {"min_phys_memory": 3 << 20, "memory_per_slot": None}),
        ("--nodes 3", {"min_slots": 12, "tasks_per_node": 4}),
        ("--slots 2", {"min_slots": 2, "tasks_per_node": None}),
        ("--gpus 0", {"gpus": 0, "gpu_type": None}),
        ("--env B=typed", {"job_environment": {"A": "1", "B": "typed"}}),
        ("--native slurm=--qos=b", {"native_options": {"slurm": ["--qos=a", "--qos=b"]}}),
        ("--template t.toml --queue typed", {"job_name": "file", "queue_name": "typed", "nodes": 2}),
    ],
)
def test_options_win_over_a_file_and_that_over_directives(options, fields):
    Path("t.toml").write_text("job_name = 'file'\nqueue_name = 'file'")
    Path("job.sh").write_text(
        "#!/bin/sh\n#SBATCH -J mine -N 2 --ntasks-per-node=4 --mem-per-cpu=1G\n"
        "#SBATCH --gres=gpu:a100:1 --qos=a --export=ALL,A=1,B=2\ntrue\n"
    )
    found = template(*options.split(), "job.sh", "x")
    assert {name: getattr(found, name) for name in fields} == fields


def test_of_several_dialects_the_contacts_counts():
    Path("job.sh").write_text("#!/bin/sh\n#SBATCH -J slurm\n#$ -N sge\n")
    assert template("--contact", "sge+ssh://login", "job.sh").job_name == "sge"
    assert template("--dialect", "slurm", "job.sh").job_name == "slurm"
    assert template("bash", "job.sh").script is None


def test_run_shows_a_scripts_array_and_fails_with_it():
    Path("job.sh").write_text(ARRAY)
    done = drmaa2py("run", "job.sh", "x", status=3)
    assert done.stdout == "0 x\n3 x\n" and done.stderr.count("\n") == 1
    assert sorted(log.read_text() for log in Path().glob("slurm-*_[03].out")) == ["0 x\n", "3 x\n"]


def test_a_script_needs_neither_directives_nor_the_right_to_execute():
    Path("job.sh").write_text("#!/bin/sh\necho ran\n")
    assert drmaa2py("run", "job.sh").stdout == "ran\n"


@pytest.mark.parametrize("name", ["local", "slurm"])
def test_a_scripts_array_is_one_array_and_the_option_replaces_it(name, cluster):
    contact = ("--contact", cluster(name).contact) if name == "slurm" else ()
    Path("job.sh").write_text(ARRAY)
    for options, indices in (((), [0, 3]), (("--array", "0,3,7-9%2"), [0, 3, 7, 8, 9])):
        array = submit(*contact, "--hold", *options, "job.sh")
        assert [task["array_index"] for task in listed("info", *contact, array)] == indices
        drmaa2py("cancel", *contact, array)


def test_attempts_join_the_files_retry_table():
    Path("t.toml").write_text("retry = { attempts = 2, on_exit = [3] }")
    assert template("--template", "t.toml", "--attempts", "4", "x").retry == Retry(4, on_exit=[3])


def test_run_makes_further_attempts():
    script = 'echo "$DRMAA2PY_ATTEMPT"; [ "$DRMAA2PY_ATTEMPT" = 2 ] || exit 75'
    assert drmaa2py("run", "--attempts", 3, "sh", "-c", script).stdout == "1\n2\n"


@pytest.mark.parametrize(("name", "lines"), [("slurm", 0), ("sge", 1)])
def test_submit_says_where_a_retry_needs_a_caller(name, lines, cluster):
    contact = ("--contact", cluster(name).contact)
    done = drmaa2py("submit", *contact, "--attempts", 2, "--time", "1m", "true")
    assert done.stderr.count(f"'drmaa2py wait {done.stdout.strip()}'") == done.stderr.count("\n") == lines


def test_files_are_staged_in_and_out():
    for folder in ("data", "work"):
        Path(folder).mkdir()
    Path("data/words").write_text("b\na\n")
    options = ("--directory", "work", "--stage-in", "data/words", "--stage-out", "sorted=data/result")
    drmaa2py("run", *options, "sort", "-o", "sorted", "words")
    assert Path("data/result").read_text() == "a\nb\n"


def test_sizes_and_a_tilde():
    found = template("--memory-per-slot", "1G", "--disk", "2G", "--output=~/log", "--join", "x")
    assert found.join_files
    assert (found.memory_per_slot, found.disk, found.output_path) == (1 << 20, 2 << 20, f"{HOME_DIR}/log")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--partition a", "did you mean '--queue'"),
        ("-c 4", "did you mean '--slots'"),
        ("--mem-per-cpu=1G", "did you mean '--memory-per-slot'"),
        ("--queue a --queue b", "--queue: it is given twice"),
        ("--env A=1 --env A=2", "--env: 'A' is given twice"),
        ("--stage-in a=b --stage-in a=c", "--stage-in: 'a' is given twice"),
        ("--error e --join", "not both"),
        ("--memory 1G --memory-per-slot 1G", "--memory-per-slot: set it or --memory, not both"),
        ("--attempts 0", "^--attempts: must be at least 1"),
        ("--dry-run --array 1-99999999999", "--array: .* at most 1,000,000"),
        ("--array 1-9%2 --max-parallel 3", "not both"),
        ("--array 1-9 --each s.csv", "takes no --array"),
        ("--dialect slurm", "there is no script 'x'"),
    ],
)
def test_a_bad_command_line_is_explained_in_its_own_words(line, words):
    with pytest.raises(UsageError, match=words):
        arguments = parser.parse(["submit", *line.split(), "x"])
        arguments.verb(arguments)


def test_a_keys_refusal_names_options():
    submit("--key", "job_name", "true")
    said = error_line("submit", "--key", "job_name", "--slots", 2, "true")
    assert said == "drmaa2py: --key: 'job_name' belongs to a job that differs in --slots\n"


@pytest.mark.parametrize(
    "message",
    [
        "queue_name: it was set in the file",
        "config.toml: categories.a: time_limit: add a unit",
        "cannot write /data/job_name or job_name.txt on 2 nodes [sbatch: bad time_limit]",
    ],
)
def test_what_is_no_option_keeps_its_name(message):
    assert field_names.in_options(message, parser.Arguments(from_file={"queue_name"})) == message
