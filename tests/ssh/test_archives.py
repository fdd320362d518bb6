"""Whatever archive the remote host leaves, DONE means that all results are here, and nothing else is written."""

import io
import os
import stat
import tarfile
from pathlib import Path

import pytest

import drmaa2py as drmaa2
from drmaa2py._jobs.status import Outcome
from drmaa2py._site.this_host import ThisHost
from drmaa2py._store import staging

DONE = Outcome(drmaa2.JobState.DONE, drmaa2.TerminationReason.EXITED, 0)
TEXT = b"text\n"


def member(name, kind=tarfile.REGTYPE, link="", mode=0o755):
    made = tarfile.TarInfo(f"./{name}")
    made.type, made.linkname, made.mode = kind, str(link), mode
    made.size = len(TEXT) * made.isfile()
    return made


def packed(*members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for each in members:
            archive.addfile(each, io.BytesIO(TEXT))
    return file.getvalue()


def fetch(content, *destinations):
    """The outcome of a job that exited 0, and staged `result0`, `result1`... out to these."""
    Path("job.back.tar").write_bytes(content)
    copies = {f"result{n}": os.path.abspath(each) for n, each in enumerate(destinations)}
    template = drmaa2.JobTemplate(remote_command="true", stage_out_files=copies)
    results = staging.Results(os.path.abspath("job"), template, "1")
    return staging.with_results(ThisHost(), results, DONE, patient=False)


FOLDER = packed(member("0", tarfile.DIRTYPE, mode=0o700), member("0/a"), member("0/b"))
LAST = 3 * tarfile.BLOCKSIZE  # where the header of b begins


def test_a_whole_folder_arrives_and_stays_private():
    assert fetch(FOLDER, "out") == DONE
    assert [Path("out", name).read_bytes() for name in "ab"] == [TEXT] * 2
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o700


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"", id="empty"),
        pytest.param(FOLDER[:LAST], id="cut between members"),
        pytest.param(FOLDER[: LAST + 100], id="cut in a header"),
        pytest.param(FOLDER[: LAST + 514], id="cut in a file"),
        pytest.param(FOLDER[:LAST] + b"?" + FOLDER[LAST + 1 :], id="a bad header"),
        pytest.param(FOLDER[:LAST] + bytes(512) + FOLDER[LAST + 512 :], id="a hole"),
    ],
)
def test_a_damaged_archive_fails_the_job(content):
    outcome = fetch(content, "out")
    assert outcome.state is drmaa2.JobState.FAILED and "damaged" in outcome.annotation
    assert not os.path.exists("out/b")


def test_a_result_that_was_not_sent_fails_the_job_and_stops_no_other():
    outcome = fetch(packed(member("1")), "first", "second")
    assert outcome.state is drmaa2.JobState.FAILED
    assert "result0" in outcome.annotation and "job.back.tar" in outcome.annotation
    assert Path("second").read_bytes() == TEXT


def test_a_second_name_of_a_file_arrives():
    assert fetch(packed(member("0/a"), member("0/b", tarfile.LNKTYPE, "./0/a")), "out") == DONE
    assert Path("out/b").read_bytes() == TEXT


def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    assert fetch(packed(member("0")), "pipe").state is drmaa2.JobState.FAILED
    assert Path("pipe").is_fifo()


def test_a_destination_that_the_user_linked_is_followed():
    os.symlink("elsewhere", "out")
    assert fetch(packed(member("0")), "out") == DONE
    assert Path("elsewhere").read_bytes() == TEXT


@pytest.mark.parametrize(
    ("members", "destinations"),
    [
        ([member("0/../../mine/file"), member("0/../mine/file")], ["out"]),
        ([member("0/x", tarfile.SYMTYPE, "../mine"), member("0/x/file")], ["out"]),
        ([member("0/x", tarfile.LNKTYPE, "mine/file"), member("0/x")], ["out"]),
        ([member("0/result0", tarfile.SYMTYPE, "../mine/file"), member("0")], ["out"]),
        ([member("0/x", tarfile.SYMTYPE, "../mine/file"), member("1")], ["out", "out/x"]),
        ([member("0/x", tarfile.SYMTYPE, "../mine"), member("1/file")], ["out", "out/x"]),
    ],
)
def test_nothing_outside_the_destinations_is_written(members, destinations):
    os.mkdir("mine")
    Path("mine/file").write_text("mine")
    for _ in range(2):  # An outage makes it start again.
        fetch(packed(*members), *destinations)
    assert (os.listdir("mine"), Path("mine/file").read_text()) == (["file"], "mine")
