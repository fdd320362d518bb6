"""Options and template files. Most are read in this process, which costs far less than a command."""

import json
from pathlib import Path

import pytest

from drmaa2py import Container, InvalidArgumentException, JobTemplate
from drmaa2py._cli import parser, templates
from drmaa2py._cli.exits import UsageError

from .support import drmaa2py, error_line

VERBS = (
    *("run", "submit", "jobs", "info", "wait", "logs", "cancel", "hold", "release", "suspend", "resume"),
    *("queues", "machines", "reservations", "sessions", "estimate", "shell", "hwinfo", "doctor"),
)
FIELDS = {"remote_command": "écho", "args": ["世界"], "job_environment": {"A": "file", "B": "file"}}
TOML = 'remote_command = "écho"\nargs = ["世界"]\n[job_environment]\nA = "file"\nB = "file"\n'


def template(*words):
    return templates.job_template(parser.parse(["submit", *words]))


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_takes_a_contact_and_has_help_that_fits(verb, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for words in (["--help"], [verb, "--contact", "x", "--help"]):
        with pytest.raises(SystemExit, match="0"):
            parser.parse(words)
        text = capsys.readouterr().out
        assert verb in text.split() and "--contact" in text and max(map(len, text.splitlines())) <= 80


def test_options_become_fields():
    words = (
        "--slots 4 --memory 8G --time 90m --gpus 2 --gpu-type a100 --nodes 2 --exclusive --queue q --account a "
        "--reservation r --category c --native slurm=--qos=high --native slurm=-k --name n --directory d "
        "--env A=b=c --setup x --setup y --image i --input in --output out --error err --hold "
        "--after-success 1 --after-success 2 --after-failure 3 --after-any 4 -- -sim --slots -- 5"
    )
    assert template(*words.split()) == JobTemplate.from_dict(
        {
            "min_slots": 4,
            "min_phys_memory": 8 << 20,
            "time_limit": 5400,
            "gpus": 2,
            "gpu_type": "a100",
            "nodes": 2,
            "exclusive": True,
            "queue_name": "q",
            "accounting_id": "a",
            "reservation_id": "r",
            "job_category": "c",
            "native_options": {"slurm": ["--qos=high", "-k"]},
            "job_name": "n",
            "working_directory": "d",
            "job_environment": {"A": "b=c"},
            "setup": ["x", "y"],
            "container": Container(image="i"),
            "input_path": "in",
            "output_path": "out",
            "error_path": "err",
            "submit_as_hold": True,
            "after_success": ["1", "2"],
            "after_failure": ["3"],
            "after_any": ["4"],
            "remote_command": "-sim",
            "args": ["--slots", "--", "5"],
        }
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["job.toml", "job.json", "json-by-its-content"])
def test_a_file_reads_the_same_however_it_was_saved(name, encoding):
    text = json.dumps(FIELDS, indent=1, ensure_ascii=False) if "json" in name else TOML
    Path(name).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert template("--template", name) == JobTemplate(**FIELDS)


def test_a_files_text_reaches_the_job_in_an_ascii_locale(monkeypatch):
    Path("t.json").write_text(json.dumps({"remote_command": "echo", "args": ["é世"]}))
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert drmaa2py("run", "--template", "t.json", text=False).stdout == "é世\n".encode()


def test_options_and_the_command_override_the_file():
    Path("t").write_text("min_slots = 2\ngpus = 1\nresource_limits = { WALLCLOCK_TIME = '5s' }\n" + TOML)
    assert template(
        "--template", "t", "--slots", "3", "--time", "1m", "--env", "B=mine", "ls"
    ) == JobTemplate(
        remote_command="ls",
        args=[],
        min_slots=3,
        gpus=1,
        time_limit=60,
        resource_limits={},
        job_environment={"A": "file", "B": "mine"},
    )


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.toml", "slots = 4", "t.toml: unknown key 'slots'; did you mean 'm.._slots'"),
        ("t.json", '{"command": "ls"}', "t.json: unknown key 'command'; did you mean 'remote_command'"),
        ("t.toml", "args = []\ngpus 1\n", "t.toml: line 2, column 6"),
        ("t.json", '{\n"gpus": 1\n"nodes": 1}', "t.json: line 3, column 1"),
        ("t.json", '{"gpus": 1, "gpus": 2}', "t.json: the key 'gpus' appears twice"),
        ("t.json", "[]", "t.json: expected a mapping"),
        ("t.toml", "time_limit = '1:30'", "t.toml: time_limit: '1:30' is ambiguous"),
    ],
)
def test_a_bad_file_is_explained(name, text, words):
    Path(name).write_text(text)
    with pytest.raises(InvalidArgumentException, match=words):
        template("--template", name, "true")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("sumbit", "did you mean 'submit'"),
        ("--contact x jobs", "name a verb before --contact"),
        ("run", "give a command"),
        ("run --slot 2 x", "--slot; did you mean '--slots'"),
        ("run --slots 0 x", "--slots: must be at least 1"),
        ("run --slots two x", "--slots: expected a whole number"),
        ("run --memory 8 x", "--memory: add a unit"),
        ("run --time 30 x", "--time: add a unit"),
        ("run --time 1:30 x", "--time: '1:30' is ambiguous"),
        ("run --env A x", "--env: expected a name, '='"),
        ("submit --array 9-1 x", "--array: .* must count upwards"),
        ("submit --max-parallel 2 x", "needs --array"),
        ("submit --retry-failed x", "needs --key"),
        ("cancel", "give at least one id"),
        ("wait 1 --all", "not both"),
        ("wait 1 --timeout soon", "--timeout: cannot read 'soon'"),
        ("jobs --state runing", "did you mean 'RUNNING'"),
        ("shell", "needs a terminal"),
    ],
)
def test_a_bad_command_line_is_explained(line, words):
    with pytest.raises(UsageError, match=words):
        arguments = parser.parse(line.split())
        arguments.verb(arguments)


def test_usage_errors_exit_2_and_others_1():
    assert "--format" in error_line("jobs", "--format", "xml", status=2)
    assert "gone.toml: cannot read it" in error_line("submit", "--template", "gone.toml")
    assert "--slots: 3 slots" in error_line("submit", "--slots", 3, "true")
    with open("/dev/full", "w") as full:
        assert drmaa2py("queues", stdout=full, status=1).stderr == "drmaa2py: No space left on device\n"
