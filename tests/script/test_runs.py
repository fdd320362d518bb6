"""A dependant's check and a job's further runs, for each kind of evidence. Live cases are in test_dependants.py."""

import os
from pathlib import Path

import pytest

from drmaa2py import Retry

from .by_hand import Submitted
from .support import sh, until

pytestmark = pytest.mark.usefixtures("here")

START = "start 1 n1"
CLEAN, FAILED = [START, "exit 0 - - 2"], [START, "exit 3 - - 2"]
RUN = "# run 1 a"
SAVED = [RUN, START, "exit 75 - - 2"]
RUNS, RULED_OUT, UNDECIDED = "runs", "ruled out", "undecided"
SUCCEEDED, HAS_FAILED, OPEN = (RUNS, RULED_OUT, RUNS), (RULED_OUT, RUNS, RUNS), (UNDECIDED,) * 3
UNKNOWN = (UNDECIDED, UNDECIDED, RUNS)


def fate(name, *after, shell="bash", **options):
    job = Submitted(name, sh("echo ran"), after=after, **options)
    status = job.run(shell=shell)
    if job.text("out"):
        return RUNS
    assert (status, job.record) == (1, None)
    [found] = [word for word in (RULED_OUT, UNDECIDED) if f"# {word} " in job.text()]
    return found


def fates(tasks, **options):
    """Of a dependant of each kind."""
    kinds = ([tasks, [], []], [[], tasks, []], [[], [], tasks])
    return tuple(fate(f"d{at}", *after, **options) for at, after in enumerate(kinds))


@pytest.mark.parametrize(
    ("record", "said", "ends", "expected"),
    [
        (CLEAN, "", "", SUCCEEDED),
        (CLEAN, "- FAILED MEMORY_LIMIT", "", HAS_FAILED),
        (CLEAN, "- LIVE", "", OPEN),
        ([*CLEAN, "# judged FAILED MEMORY_LIMIT"], "", "", HAS_FAILED),
        ([*CLEAN, "fail MEMORY_LIMIT oom"], "- DONE", "", HAS_FAILED),
        ([START, "exit 0 - TERM 2"], "", "", HAS_FAILED),
        (FAILED, "- DONE", "", HAS_FAILED),
        ([*FAILED, *CLEAN], "", "", SUCCEEDED),
        ([START], "- DONE", "", SUCCEEDED),
        ([START], "- FAILED", "", HAS_FAILED),
        ([START], "", "", UNKNOWN),
        ([], "- FAILED CANCELLED", "", HAS_FAILED),
        ([], "", "", UNKNOWN),
        ([], "", "0 0 cancelled", HAS_FAILED),
        ([], "", "0 0 cancelled\n0 0 -", UNKNOWN),
        (CLEAN, "", "0 0 cancelled", SUCCEEDED),
        (CLEAN, "- DONE", "0 0 FAILED", HAS_FAILED),
        ([], "", "0 0 UNDETERMINED", UNKNOWN),
        ([], "", "0 0 UNDETERMINED\n0 0 DONE", SUCCEEDED),
        ([RUN, "# ruled out why"], "", "", HAS_FAILED),
        ([RUN, "# undecided why"], "- FAILED", "", OPEN),
        ([RUN, "# undecided why", "# requeued"], "- FAILED CANCELLED", "", HAS_FAILED),
    ],
)
def test_a_dependant_follows_all_the_evidence(record, said, ends, expected):
    first = Submitted("a", sh("true"))
    first.write_record(*record)
    first.file("ends").write_text(f"{ends}\n")
    assert fates(first.tasks, ended=f"echo '{said}'") == expected


@pytest.mark.parametrize(
    ("record", "said", "expected"),
    [
        (SAVED, "- FAILED", OPEN),
        ([RUN, *FAILED], "- FAILED", HAS_FAILED),
        ([RUN, *CLEAN], "- FAILED MEMORY_LIMIT", OPEN),
        ([RUN, START], "- FAILED SIGNALED", OPEN),  # only the scheduler's messages may tell why
        ([RUN, START], "", OPEN),
        ([RUN, START, "fail MEMORY_LIMIT step"], "- FAILED CANCELLED", HAS_FAILED),
        ([RUN, START, "# watchdog TIME_LIMIT", "fail TIME_LIMIT own"], "- FAILED CANCELLED", OPEN),
        ([RUN, START, "fail MEMORY_LIMIT oom", "# no retry"], "", HAS_FAILED),
        ([*SAVED, "# retry EXITED - -", "# requeued"], "- FAILED CANCELLED", HAS_FAILED),
        ([*SAVED, "# retry EXITED - -", "# run 2 b", *CLEAN], "", SUCCEEDED),
        ([*SAVED, "# run 2 b", START, "# judged FAILED", "# retry EXITED - -", CLEAN[1]], "", SUCCEEDED),
        ([*SAVED, "# run 2 b", *CLEAN, "# retry TIME_LIMIT - 9 1"], "", SUCCEEDED),
        ([*SAVED, "# retry EXITED - -", "# run 2 b", *SAVED[1:]], "", HAS_FAILED),
    ],
)
def test_a_dependant_waits_while_attempts_remain(record, said, expected):
    (first := Submitted("a", sh("true", retry=Retry(2)))).write_record(*record)
    assert fates(first.tasks, ended=f"echo '{said}'", shell="dash") == expected


def test_the_schedulers_word_on_tasks_is_asked_for_once_and_kept():
    array = Submitted("a", sh("true"), indices=(0, 3, 4, 9))
    for n in range(4):
        array.write_record(*CLEAN[: 1 + (n != 2)], n=n)
    ended = "echo {job} {tag} >>asked; echo Welcome; echo 0-9 DONE; echo 3-9:6 FAILED MEMORY_LIMIT"
    assert fate("d", [array.tasks[0], array.tasks[2]], [], ended=ended) == RUNS
    assert fate("e", array.tasks, [], ended=ended) == RULED_OUT
    assert Path("asked").read_text() == "a d2pa.0.4\n" * 2
    last_lines = [array.text(n=n).splitlines()[-1] for n in range(4)]
    assert last_lines == [CLEAN[1], *[killed := "# judged FAILED MEMORY_LIMIT", "# judged DONE"], killed]


def test_a_dependant_waits_again_for_the_run_that_a_claim_names():
    (first := Submitted("a", sh("true", retry=Retry(2)))).write_record(*SAVED, "# retry EXITED - -")
    os.symlink("1:b", first.file("claim.2"))
    words = {"ended": "[ {job}{tag} != bd2pa.0.02 ] || echo - LIVE", "wait_again": "echo {jobs} >awaited"}
    job = Submitted("d", sh("true"), after=(first.tasks, []), requeue_status=99, **words)
    assert (job.run(), Path("awaited").read_text().split()) == (99, ["b"])
    assert job.text().endswith("# requeued\n")


@pytest.mark.parametrize("record", [[START], CLEAN])
def test_a_dependant_outlasts_an_outage(record):
    (first := Submitted("a", sh("true"))).write_record(*record)
    ended = "[ -e asked ] && echo - FAILED || { : >asked; false; }"
    assert fate("d", [], first.tasks, ended=ended, grace=200) == RUNS


def test_a_dependant_awaits_a_late_record():
    first = Submitted("a", sh("true"))
    job = Submitted("d", sh("true"), after=(first.tasks, []), ended=": >asked", grace=200)
    process = job.start()
    until(Path("asked").exists, "the first look")
    first.write_record(*CLEAN)
    assert process.wait(100) == 0


def test_only_one_job_gets_each_run(shell):
    job = Submitted("a", sh("echo $DRMAA2PY_JOB_ID $DRMAA2PY_ATTEMPT >>ran; exit 75", retry=Retry(3)))
    starts = [("a", 1), ("b", 2), ("c", 2), ("a", 1), ("b", 2), ("b", 2), ("d", 4)]
    statuses = [job.run(job_id=job_id, run=run, shell=shell) for job_id, run in starts]
    assert statuses == [75, 75, 98, 98, 75, 1, 1]
    assert Path("ran").read_text() == "a 1\na 2\na 3\n"


@pytest.mark.parametrize("word", ["cancelled", "FAILED"])
def test_no_run_follows_a_callers_last_word(word):
    job = Submitted("a", sh("exit 75", retry=Retry(3)))
    job.run()
    job.file("ends").write_text(f"0 0 {word}\n")
    assert (job.run(job_id="b", run=2), job.record.attempt) == (98, 1)


@pytest.mark.parametrize(
    ("end", "before", "is_moved"),
    [("kill $$", "", True), ("kill $$", "old\n", False), ("exit 75", "", False)],
)
def test_a_users_log_is_set_aside_only_if_the_failed_attempt_began_it(shell, end, before, is_moved):
    Path("log").write_text(before)
    retry = Retry(2, on="SIGNALED")
    job = Submitted("a", sh(f"echo $DRMAA2PY_ATTEMPT; echo e >&2; {end}", output_path="log", retry=retry))
    job.run(shell=shell), job.run(shell=shell)
    assert Path("log").read_text() == ("2\n" if is_moved else f"{before}1\n2\n")
    assert (Path("log.attempt1").exists(), job.text("err.attempt1")) == (is_moved, "e\n")


@pytest.mark.parametrize(
    ("retry", "site", "asked"),
    [
        (Retry(2), "", "204800"),
        (Retry(2, memory_factor=1.5, max_memory="120M"), "", "122880"),
        (Retry(2), "max_memory 110000", "110000"),
        (Retry(2, memory_factor=9), "", "307200"),
        (Retry(2, memory_factor=1), "", ""),
        (Retry(2, max_memory="100M"), "", None),
    ],
)
def test_memory_grows_as_far_as_it_may(shell, retry, site, asked):
    words = {
        "granted": f"echo memory 102400; echo {site}",
        "allows": "[ {memory} -le 307200 ]",
        "requeue": "printf %s {memory} >asked",
        "requeue_status": 99,
    }
    job = Submitted("a", sh("echo fail MEMORY_LIMIT oom >>0/a.rec", retry=retry), **words)
    assert job.run(shell=shell) == (1 if asked is None else 99)
    assert job.text().endswith("# no retry\n") if asked is None else Path("asked").read_text() == asked
