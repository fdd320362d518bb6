"""`submit --each`."""

from pathlib import Path

import pytest

from drmaa2py._cli import parser, sheet_jobs, templates
from drmaa2py._cli.exits import Failure, UsageError

from .support import drmaa2py, error_line, listed

ALIGN = ("align", "{sample}", "{fastq}")


def rows(text, *words, encoding="utf-8"):
    Path("s.csv").write_bytes(text.encode(encoding))
    arguments = parser.parse(["submit", "--each", "s.csv", *(words or ALIGN)])
    return sheet_jobs.read(arguments, templates.job_fields(arguments), by_folder=False)


@pytest.mark.parametrize(
    "text",
    [
        'sample,fastq\n007,é.fq\nb,"x, y;z"\n',
        'sample;fastq\r\n007;é.fq\r\nb;"x, y;z"',
        "sample\tfastq\r007\té.fq\rb\tx, y;z\r",
        'sep=,\nRun of May 3,\n\n"Sample", "FASTQ" \n 007 , é.fq\n,\n# later\nb, "x, y;z",,\n\n',
        '#sample,note,fastq\n007,"two\nlines",é.fq\n#sample,note,fastq\nb,,"x, y;z"\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sheet_reads_the_same_however_it_was_saved(text, encoding):
    found = rows(text, encoding=encoding)
    assert [job.template.args for job in found] == [["007", "é.fq"], ["b", "x, y;z"]]
    assert [job.key for job in found] == ["align 007 'é.fq'", "align b 'x, y;z'"]


def test_only_columns_are_replaced():
    others = ["{print $1}", "{print}", "${HOME}", "{}", '{"a":{"b":1}}', "a{2}", "{a,b}"]
    (job,) = rows("Sample ID,n\n{n} $x,3\n", "awk", "{Sample ID}.{n}", "{{n}}", *others)
    assert job.template.args == ["{n} $x.3", "{n}", *others]


def test_options_take_columns_and_only_the_work_is_in_the_key():
    words = ("--memory", "{mem}", "--env", "S={sample}", "--stage-in", "{fastq}", "align")
    first, second = rows("sample,fastq,mem\na,d/a.fq,1G\nb,d/b.fq,2G\n", *words)
    assert (second.template.min_phys_memory, second.template.job_environment) == (2 << 20, {"S": "b"})
    assert second.template.stage_in_files == {"d/b.fq": "b.fq"}
    assert rows("sample,fastq,mem\nb,d/b.fq,8G\n", *words)[0].key == second.key != first.key


@pytest.mark.parametrize(
    ("text", "words", "problem"),
    [
        ("sample,fastq\na,1\n\nb,\n", (), "row 4, column 'fastq': it is empty"),
        ("sample,fastq\na\n", (), "row 2, column 'fastq': the row ends"),
        ("sample,fastq\na,1,5\n", (), "row 2: it has more cells"),
        ('sample,fastq\na,"1\nb,2\n', (), "row 2: .* check its quotes"),
        ("sample,fastq\n#a,1\n", (), "row 2, column 'sample': it begins with '#'"),
        ("sample,fastq\na,1\na,1\n", (), "row 3: it has the same command as row 2"),
        ("sample,fastq\na,1\na,2\n", ("--key", "k/{sample}", *ALIGN), "row 3: it has the same key as row 2"),
        ("sample,fastq,fastq\na,1,2\n", (), "columns 2 and 3 are both named 'fastq'"),
        ("sample,fasta\na,1\n", (), "no column 'fastq'; did you mean 'fasta'"),
        ("sample,fastq\n", (), "no row below the header"),
        ("\n", (), "it is empty"),
        ("PK\x03\x04", (), "a workbook"),
        ("sample,fastq\né,1\n", (), "line 2: this is not UTF-8"),
        ("sample,fastq\na,1\n", ("align",), "names no column"),
        ("sample,fastq\na,1\n", ("align", "${sample}"), "a shell's variable"),
        ("s,mem\na,4000\n", ("--memory", "{mem}", "x", "{s}"), "row 2, column 'mem': --memory: add a unit"),
        ("s\na\nb; touch c\n", ("bash", "-lc", "x {s}"), "row 3, column 's': a shell would read"),
        ("s\n$(touch c)\n", ("--setup", "x {s}", "y"), "row 2, column 's': a shell would read"),
    ],
)
def test_what_is_wrong_is_named(text, words, problem):
    with pytest.raises((Failure, UsageError), match=problem):
        rows(text, *words, encoding="cp1252")


def test_a_rerun_does_only_what_is_missing(monkeypatch):
    def run(*options, status):
        command = ("sh", "-c", 'echo "$1" >> ran; test -e "$1"', "sh", "{file}")
        done = drmaa2py("submit", "--each", sheet, *options, "--", *command)
        drmaa2py("wait", *done.stdout.split(), status=status)
        return done.stdout.split(), done.stderr

    (sheet := Path("s.tsv").resolve()).write_text("file\na b\n\nc\nc\n")
    assert "row 5" in error_line("submit", "--each", sheet, "touch", "{file}")
    sheet.write_text("file\na b\nc\n")
    Path("a b").touch()
    first, _ = run(status=1)
    sheet.write_text("file\nnew\nc\na b\n")
    Path("new").touch()
    second, said = run(status=1)
    assert second[:0:-1] == first
    assert said == "drmaa2py: 3 rows: 1 submitted, 1 done, 1 failed; --retry-failed submits those again\n"
    Path("c").touch()
    run("--retry-failed", "--memory", "100M", "--max-parallel", 1, status=0)
    assert sorted(Path("ran").read_text().splitlines()) == ["a b", "c", "c", "new"]
    Path("other").mkdir()
    monkeypatch.chdir("other")
    assert not set(run(status=1)[0]) & set(second)


@pytest.mark.parametrize(
    ("option", "values", "words"),
    [
        ("--queue", "local nowhere", "row 3, column 'value': --queue: there is no queue 'nowhere'"),
        ("--memory", "1M 900T", "row 3, column 'value': --memory: "),
    ],
)
def test_a_row_that_the_scheduler_refuses_is_named_and_nothing_runs(option, values, words):
    Path("s.csv").write_text("\n".join(["value", *values.split()]))
    assert f"s.csv, {words}" in error_line("submit", "--each", "s.csv", option, "{value}", "touch", "{value}")
    assert listed("jobs", "--ended") == [] and not any(Path(value).exists() for value in values.split())
