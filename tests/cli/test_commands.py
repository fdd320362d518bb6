"""`submit --commands`, `--per-job` and `--at-once`."""

from pathlib import Path

import pytest

from drmaa2py._cli import command_lists, parser, templates

from .support import UNTIL_GO, drmaa2py, error_line, listed


def lines(data, *words):
    Path("c.txt").write_bytes(data)
    arguments = parser.parse(["submit", "--commands", "c.txt", *words])
    return command_lists.read(arguments, templates.fields(arguments, []), by_folder=False)


@pytest.mark.parametrize(
    "text",
    [
        "X=1 bin/align 'é  b'\ngzip a\\ \n",
        "X=1 bin/align 'é  b'\r\ngzip a\\ ",
        "#!/bin/bash\r\r  X=1 bin/align 'é  b' \t\r # a note \\\r\u00a0\rgzip a\\  \r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_reads_the_same_however_it_was_saved(text, encoding):
    found = [(job.key, job.template.args[-1], job.template.job_name) for job in lines(text.encode(encoding))]
    assert found == [("X=1 bin/align 'é  b'",) * 2 + ("align",), ("gzip a\\ ",) * 2 + ("gzip",)]


def test_lines_are_continued_and_repeated():
    found = lines(b"a \\\r\n  b\\\\\nc\nc #2\nc\n", "--key", "run")
    assert [(job.number, job.key) for job in found] == [
        *((1, "run: a \\\n  b\\\\"), (3, "run: c"), (4, "run: c #2"), (5, "run: c #3"))
    ]


@pytest.mark.parametrize(
    ("data", "words", "status", "message"),
    [
        (b"# none\n", "", 1, "c.txt: it has no command"),
        (b"true\necho \xe9\n", "", 1, "c.txt, line 2: this is not UTF-8"),
        (b"true\necho a\0b\n", "", 1, "c.txt, line 2: "),
        (b"true\necho \\\n", "", 1, "c.txt, line 2: it ends in a backslash"),
        (b"true\n", "echo", 2, "--commands has the commands"),
        (b"true\n", "--array 1-2", 2, "takes no --array"),
        (b"true\n", "--each c.txt true", 2, "not both"),
        (b"true\n", "--per-job 2 --at-once 3", 2, "--at-once needs a --per-job"),
        (b"true\n", "--per-job 2 --hold", 1, "--hold: a command that shares its job by --per-job"),
    ],
)
def test_bad_input_is_named(data, words, status, message):
    Path("c.txt").write_bytes(data)
    assert message in error_line("submit", "--commands", "c.txt", *words.split(), status=status)


def test_a_rerun_does_only_what_is_missing():
    submit = ("submit", "--commands", "-", "--per-job", 2, "--at-once", 2)
    first = drmaa2py(*submit, input="echo a >>ran\necho b >>ran; [[ -e ok ]]\n").stdout.split()
    drmaa2py("wait", "--all", status=1)
    Path("ok").touch()
    again = drmaa2py(
        *submit, "--retry-failed", input="echo c >>ran\necho a >>ran\necho b >>ran; [[ -e ok ]]\n"
    )
    drmaa2py("wait", "--all")
    assert (again.stdout.split()[1], again.stderr) == (first[0], "drmaa2py: 3 lines: 2 submitted, 1 done\n")
    assert sorted(Path("ran").read_text().split()) == ["a", "b", "b", "c"]


@pytest.mark.parametrize("name", ["local", pytest.param("slurm", marks=pytest.mark.slow)])
def test_every_verb_shows_commands_and_no_shared_job(name, request, state_dir):
    if name == "slurm":
        request.getfixturevalue("slurm")
    Path("s.csv").write_text("n\n0\n1\n2\n")
    code = f'{UNTIL_GO}; echo "row $0"; [ "$0" = 0 ] || [ -e ok ]'
    ids = drmaa2py(
        "submit", "--each", "s.csv", "--per-job", 3, "--name", "rows", "sh", "-c", code, "{n}"
    ).stdout.split()
    assert sorted(row["job_id"] for row in listed("jobs") if row["job_name"] == "rows") == ids
    Path("go").touch()
    drmaa2py("wait", "--all", status=1)
    assert sorted(row["job_id"] for row in listed("jobs", "--ended") if row["job_name"] == "rows") == ids
    assert "3 jobs in 1 session: 1 done, 2 failed" in drmaa2py("report").stdout
    assert drmaa2py("logs", ids[1]).stdout == "row 1\n"
    Path("ok").touch()
    assert [each[:5] for each in drmaa2py("resubmit", "rows").stdout.split()] == ["pack-"] * 2
    drmaa2py("wait", "--all")
    drmaa2py("submit", "--key", "in use", "--hold", "true")
    drmaa2py("clean", "--older-than", "0s")
    assert list(state_dir.rglob("*.pack")) and drmaa2py("logs", ids[0]).stdout == "row 0\n"
    drmaa2py("cancel", "in use")
    drmaa2py("wait", "in use", status=1)
    assert [row["jobs"] for row in listed("clean", "--older-than", "0s", "--keys")] == [6]
    assert not [path for ending in ("pack", "out", "sh") for path in state_dir.rglob(f"*.{ending}")]
