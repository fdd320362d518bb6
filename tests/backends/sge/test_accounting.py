"""Reading qacct's records, and matching them to jobs."""

import os
import re
import subprocess
from datetime import timedelta

import pytest

from drmaa2py.backend import Handle, Target
from drmaa2py.backend import JobState as S
from drmaa2py.backend import TerminationReason as R
from drmaa2py_backends.sge import accounting, cluster
from drmaa2py_backends.sge.script import SHELL

from .support import edited, recorded, states, utc

TAG = f"d2p{'0' * 18}.1.0"


def inquire(record, target):
    inquiry = accounting.Inquiry([target])
    inquiry.take_records(accounting.parse_records(record))
    return inquiry.reports


@pytest.mark.parametrize(
    ("truth", "outcome"),
    [
        ("The job exited with 0.", (S.DONE, None, 0, None)),
        ("exited with 3", (S.FAILED, R.EXITED, 3, None)),
        ("exit 137 itself", (S.FAILED, R.EXITED, 137, None)),
        ("died of SIGTERM", (S.FAILED, R.SIGNALED, None, "SIGTERM")),
        ("died of SIGSEGV", (S.FAILED, R.SIGNALED, None, "SIGSEGV")),
        ("killed by qdel", (S.FAILED, R.SIGNALED, None, "SIGKILL")),
        ("passing h_rt", (S.FAILED, R.TIME_LIMIT, None, None)),
        ("passing s_rt", (S.FAILED, R.SIGNALED, None, "SIGUSR1")),
        ("exit 99 made the job run again", (S.DONE, None, 0, None)),
        ("exited with 100", (S.FAILED, R.EXITED, 100, None)),
        ("Eqw: the working directory", (S.FAILED, R.START_FAILURE, None, None)),
        ("Eqw: the output file", (S.FAILED, R.START_FAILURE, None, None)),
        ("Eqw: the -S shell", (S.FAILED, R.START_FAILURE, None, None)),
        ("after qmod -cj", (S.DONE, None, 0, None)),
    ],
)
def test_outcomes(truth, outcome):
    record = recorded("terminal", truth, "qacct")
    [report] = inquire(record, Target(Handle(record.argv[-1])))
    assert (report.state, report.reason, report.exit_status, report.signal) == outcome


def test_usage():
    [report] = accounting.parse_records(recorded("terminal", "exited with 3"))
    assert (report.started, report.finished) == (utc(2026, 12, 25, 4, 47, 12), utc(2026, 12, 25, 4, 47, 13))
    assert (report.wallclock_time, report.cpu_time) == (timedelta(seconds=1), timedelta(seconds=0.011))
    assert 4000 < report.max_memory < 5000  # a shell's few MiB, which qacct prints as 4.559KB


def test_an_earlier_attempt_is_no_outcome():
    assert inquire(recorded("control", "ended by qmod -rj"), Target(Handle("42"))) == []
    [report] = inquire(recorded("control", "One run was rescheduled"), Target(Handle("42")))
    assert report.signal == "SIGKILL"


def test_an_older_job_with_the_same_id_is_ignored():
    old = recorded("outage", "that of an earlier job")
    assert inquire(old, Target(Handle("23", tag=f"d2p{'0' * 18}.1.0"))) == []
    assert inquire(old, Target(Handle("23", submitted=utc(2026, 12, 25, 4, 50)))) == []
    assert inquire(recorded("outage", "Two different jobs"), Target(Handle("23")))[0].state is S.DONE


def test_only_the_tasks_asked_about_are_reported():
    record = recorded("array", "Task 1 exited with 0")
    assert states(inquire(record, Target(Handle("53"), (2,)))) == {2: S.FAILED}
    assert states(inquire(record, Target(Handle("53", indices=range(1, 3))))) == {1: S.DONE, 2: S.FAILED}


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("qmaster enforced h_rt, h_cpu, or h_vmem limit", "execd enforced h_rt limit", R.TIME_LIMIT),
        ("37  : qmaster enforced h_rt, h_cpu, or h_vmem", "46  : execd enforced h_vmem", R.MEMORY_LIMIT),
        ("37  : qmaster enforced h_rt, h_cpu, or h_vmem", "47  : execd enforced h_rss", R.MEMORY_LIMIT),
        ("-l h_rt=2", "-l h_rt=2,h_vmem=1G", R.TIME_LIMIT),
        ("-l h_rt=2", "-l h_rt=200,h_vmem=1G\nmaxvmem 1.1GB", R.MEMORY_LIMIT),
        ("37  : qmaster enforced h_rt, h_cpu, or h_vmem limit", "19  : before writing", R.NODE_FAILURE),
        ("exit_status", "deleted_by   root@master\nexit_status", R.CANCELLED),
        ("exit_status", "deleted_by   qmaster@master\nexit_status", R.TIME_LIMIT),
    ],
)
def test_verdicts_that_this_cell_cannot_give(old, new, reason):
    [report] = accounting.parse_records(edited(recorded("terminal", "passing h_rt"), old, new))
    assert report.reason is reason


def test_a_limit_that_open_cluster_scheduler_enforces_is_no_cancellation():
    """The record is 8.1.9's, with the lines that the source of 9.1.4 prints in place of the category."""
    record = recorded("terminal", "killed by qdel", "qacct")
    lines = "deleted_by  execd@vm\nsubmit_cmd_line  qsub -terse -l h_rt=2 -w e\nother "
    [report] = accounting.parse_records(edited(record, "category ", lines))
    assert (report.reason, report.signal, report.time_limit) == (R.SIGNALED, "SIGKILL", timedelta(seconds=2))


def test_a_failed_start_is_no_outcome_while_a_later_record_may_come():
    record = recorded("terminal", "Eqw: the working directory", "qacct")
    tag = f"d2p{'0' * 18}.1.0"
    inquiry = accounting.Inquiry([Target(Handle(record.argv[-1], tag=tag))])
    inquiry.take_records(accounting.parse_records(edited(record, "nowd", f"nowd.{tag}")))
    assert inquiry.reports == []
    inquiry.take_deleted(inquiry.failed_starts)
    assert [report.reason for report in inquiry.reports] == [R.START_FAILURE]


def tagged(record):
    return record._replace(stdout=re.sub(r"(?m)^(jobname +\S+)", rf"\1.{TAG}", record.stdout))


def test_a_kill_of_the_whole_script_is_a_cancel_only_where_limits_have_their_own_code():
    record = tagged(recorded("terminal", "killed by qdel", "qacct"))
    target = Target(Handle(record.argv[-1], tag=TAG))
    assert [report.reason for report in inquire(record, target)] == [R.CANCELLED]
    assert [report.reason for report in inquire(edited(record, "category ", "other "), target)] == [
        R.SIGNALED
    ]


@pytest.mark.parametrize(
    ("slots", "consumable", "kib"), [(1, "YES", 1 << 20), (4, "JOB", 1 << 20), (4, "YES", None)]
)
def test_the_memory_that_was_granted(slots, consumable, kib):
    record = edited(recorded("terminal", "passing h_rt"), "-l h_rt=2", f"-l h_rt=2,h_vmem=1G\nslots {slots}")
    resource = cluster.Resource("h_vmem", "h_vmem", "MEMORY", "<=", consumable)
    assert [report.memory for report in accounting.parse_records(record, resource)] == [kib]


def heard_by_a_dependant(record, folder, tag=TAG):
    (folder / "answer").write_text(record.stdout)
    (folder / "qacct").write_text(f"#!/bin/sh\ncat {folder}/answer\n")
    (folder / "qacct").chmod(0o755)
    command = SHELL.ended.replace("{job}", "1").replace("{tag}", tag)
    variables = {"PATH": f"{folder}:{os.defpath}"}
    return sorted(subprocess.check_output(["sh", "-c", command], env=variables, text=True).splitlines())


@pytest.mark.parametrize(
    ("name", "truth", "lines"),
    [
        ("terminal", "The job exited with 0.", ["- DONE"]),
        ("terminal", "exited with 3", ["- FAILED EXITED"]),
        ("terminal", "died of SIGSEGV", ["- FAILED"]),
        ("terminal", "killed by qdel", ["- FAILED CANCELLED"]),
        ("terminal", "passing h_rt", ["- FAILED TIME_LIMIT"]),
        ("terminal", "exit 99 made the job run again", ["- DONE"]),
        ("terminal", "Eqw: the working directory", []),
        ("control", "ended by qmod -rj", []),
        ("array", "Task 1 exited with 0", ["1 DONE", "2 FAILED EXITED"]),
    ],
)
def test_what_a_dependants_script_hears(tmp_path, name, truth, lines):
    record = tagged(recorded(name, truth, "qacct"))
    assert heard_by_a_dependant(record, tmp_path) == lines
    assert heard_by_a_dependant(record, tmp_path, TAG.replace("0", "1")) == []
