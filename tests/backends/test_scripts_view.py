"""What a dependant's script reads in the recorded answers of PBS and LSF is what a caller reads in them."""

import os
import subprocess
from pathlib import Path

import pytest

from drmaa2py import JobState
from drmaa2py._jobs.outcome import OWN_ENDS
from drmaa2py._script.text import fill
from drmaa2py_backends.lsf import accounting
from drmaa2py_backends.lsf.script import SHELL as LSF
from drmaa2py_backends.pbs import client, status
from drmaa2py_backends.pbs.script import SHELL as PBS

from .lsf import support as lsf
from .pbs import support as pbs
from .transcripts import load

TAG = pbs.TAG


@pytest.fixture
def ask(tmp_path):
    """The words by task, or None if the command fails. Each keyword is a program's shell text."""

    def ask(words, tag=TAG, **programs):
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        variables = {"PATH": os.defpath, "PBS_O_PATH": str(tmp_path), "LSF_BINDIR": str(tmp_path)}
        script = fill(words.ended, job="1", tag=tag)
        done = subprocess.run(["/bin/sh", "-c", script], env=variables, capture_output=True, text=True)
        return (
            None if done.returncode else dict(line.split(" ", 1) for line in done.stdout.split("\n") if line)
        )

    return ask


def printing(text):
    return f"cat <<'END'\n{text}\nEND"


def expected(reports):
    """volclava's limits are left out: they are inferred from a signal, which the job's own record shows too."""

    def word(report):
        if report.state is not JobState.FAILED:
            return "DONE" if report.state is JobState.DONE else "LIVE"
        is_inferred = (report.annotation or "").startswith(("TERM_RUNLIMIT", "TERM_MEMLIMIT"))
        is_plain = report.reason in OWN_ENDS or report.reason.name == "DEPENDENCY" or is_inferred
        return "FAILED" if is_plain else f"FAILED {report.reason.name}"

    certain = [report for report in reports if not report.only_if_unstarted]
    return {str(n): word(r) for r in certain for n in [n for run in r.indices for n in run] or "-"}


PBS_ANSWERS = [
    record
    for record in (*pbs.STATES, *pbs.SITES)
    if "-t" in record.argv and len({name.split("[")[0] for name in client.parse_jobs(record.stdout)}) == 1
]


@pytest.mark.parametrize("record", PBS_ANSWERS, ids=lambda record: record.truth[:60])
def test_pbs(ask, record):
    text = record.stdout.replace("    job_state", f"    Resource_List.software = {TAG}\n    job_state")
    wanted = expected(status.parse_reports(client.parse_jobs(text), pbs.NOW, has_history="-x" in record.argv))
    said = ask(PBS, qstat=printing(text))
    if "dropped" in record.truth and "-" not in said:  # The script cannot tell its subjobs from deleted ones.
        wanted = dict.fromkeys(wanted, "FAILED CANCELLED")
    assert said == wanted


def test_pbs_says_nothing_of_a_forgotten_job_or_another_and_fails_in_an_outage(ask):
    bare = '[ "$1" = -x ] && echo "PBS is not configured to maintain job history" >&2 && exit'
    running = f"Job Id: 1.s\n    Job_Name = {TAG}\n    job_state = R\n"
    assert ask(PBS, qstat=f"{bare}\n{printing(running)}") == {"-": "LIVE"}
    assert ask(PBS, tag=TAG.replace("0123", "ffff"), qstat=printing(running)) == {}
    assert ask(PBS, qstat=f'{bare}\necho "qstat: Unknown Job Id 1.s" >&2; exit 153') == {}
    assert ask(PBS, qstat='echo "qstat: cannot connect to server s (errno=15010)" >&2; exit 255') is None


LSF_ANSWERS = [
    record
    for name in ("endings", "requeue", "live")
    for record in load(Path(__file__).parent / "lsf" / "data", name)
    if "Job <" in record.stdout
]
NOT_FOUND = 'echo "Job <1> is not found" >&2; exit 255'


@pytest.mark.parametrize("record", LSF_ANSWERS, ids=lambda record: f"{record.argv[0]} {record.truth[:60]}")
def test_lsf(ask, record):
    programs = {"bjobs": NOT_FOUND, "bhist": ":", record.argv[0]: printing(record.stdout)}
    reports = accounting.parse_long(record.stdout, lsf.NOW)
    if "moment of EXIT" in record.truth:
        reports = accounting.parse_long(record.stdout, reports[0].finished or reports[0].started)
    assert ask(LSF, tag=reports[0].tag or "''", **programs) == expected(reports)


def test_lsf_says_nothing_of_a_lost_status_or_another_job_and_fails_in_an_outage(ask):
    lost = lsf.recorded("sites", "sbatchd was restarted", "bjobs").stdout
    for words, said in ((".", {}), (" with exit code 255.", {}), (" with exit code 3.", {"-": "FAILED"})):
        bjobs = printing(lost.replace(": Exited", f": Exited{words}"))
        assert ask(LSF, bjobs=bjobs, bhist=":") == said
        assert ask(LSF, tag=TAG.replace("0123", "ffff"), bjobs=bjobs, bhist=":") == {}
    assert ask(LSF, bjobs='echo "batch system daemon not responding" >&2; exit 255') is None


def test_ibms_keyword_beats_a_clean_exit(ask):
    done = lsf.recorded("endings", "the job exits 0", "bjobs").stdout
    event = "Fri Dec 25 05:00:00: Completed <exit>; TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."
    text = done.replace("\n\n SCHEDULING", f"\n{event}\n\n SCHEDULING")
    assert ask(LSF, tag="''", bjobs=printing(text), bhist=":") == {"-": "FAILED MEMORY_LIMIT"}
