"""A command sees under the job script what it sees under a plain bsub."""

import os
import subprocess

import pytest

from drmaa2py.testing._lab import Topic, sh, state

from ..local.support import process_state

# It notes each signal, and goes on until it is killed.
COUNTER = r"""exec perl -e '
for my $name (qw(HUP INT TERM USR1 USR2)) { $SIG{$name} = sub { open F, ">>$ARGV[0]"; print F "$name\n"; close F } }
open F, ">$ARGV[0]"; close F;
sleep 1 while -e $ARGV[0];
' "$PWD/$LSB_JOBID.signals"
"""
SHOW = 'echo "$LSB_JOBINDEX $LS_SUBCWD $PWD ${TMPDIR-unset} $(umask) ${TZ-unset} $LSB_QUEUE"'


def bsub(script, *options):
    argv = ["bsub", "-o", "/dev/null", *options]
    return (
        subprocess.check_output(argv, input=f"#!/bin/sh\n{script}\n", text=True).split("<")[1].split(">")[0]
    )


def has_ended(job_id):
    listing = subprocess.check_output(["bjobs", "-w", job_id], text=True)
    return all(row.split()[2] in ("DONE", "EXIT") for row in listing.splitlines()[1:])


class TestScript(Topic):
    patience = 150

    @pytest.fixture
    def contact(self, cluster, monkeypatch):
        monkeypatch.setenv("DRMAA2PY_POLL_INTERVAL", "0.5")
        return cluster("lsf").contact

    def signals(self, lab, *job_ids):
        lab.until(lambda: all(map(has_ended, job_ids)), "the jobs to end", pause=0.5)
        return [(lab.folder / f"{job_id}.signals").read_text().split() for job_id in job_ids]

    def test_a_cancel_brings_the_same_signals(self, lab):
        job, plain = lab.run(COUNTER), bsub(COUNTER)
        lab.until(lambda: lab.has(f"{job.job_id}.signals") and lab.has(f"{plain}.signals"), "both to begin")
        job.terminate()
        subprocess.run(["bkill", plain], check=True)
        assert self.signals(lab, job.job_id, plain) == [["INT", "TERM"]] * 2
        assert lab.outcomes(job) == ["FAILED CANCELLED"]

    @pytest.mark.slow
    def test_a_run_limit_brings_the_same_signals(self, lab):
        script = COUNTER.replace("close F }", "close F; alarm 5 }")
        job, plain = lab.run(script, time_limit="1m"), bsub(script, "-W", "1")
        ours, theirs = self.signals(lab, job.job_id, plain)
        assert ours == theirs
        assert ours[0] == "USR2"
        assert lab.outcomes(job) == ["FAILED TIME_LIMIT"]

    def test_a_signal_from_bkill_arrives_once_and_ends_nothing(self, lab):
        job = lab.run(COUNTER)
        lab.until(lambda: lab.has(name := f"{job.job_id}.signals") and name, "it to begin")
        subprocess.run(["bkill", "-s", "USR1", job.job_id], check=True)
        seen = lab.folder / f"{job.job_id}.signals"
        lab.until(seen.read_text, "the signal")
        lab.let_the_scheduler_work()
        assert seen.read_text() == "USR1\n"
        seen.unlink()
        assert lab.outcomes(job) == ["DONE"]

    def test_a_suspension_reaches_a_command_under_timeout(self, lab):
        job = lab.running("timeout 300 sh -c 'echo $$ >new; mv new pid; exec sleep 300'; :")
        lab.until(lambda: lab.has("pid"), "the command")
        pid = int((lab.folder / "pid").read_text())
        lab.until(
            lambda: f" {pid}" in lab.shell('bjobs -UF "$1"', job.job_id), "LSF to learn of it", pause=0.5
        )
        job.suspend()
        lab.until(lambda: process_state(pid) == "T", "the command to stop")
        job.resume()
        lab.until(lambda: process_state(pid) == "S" and state(job) == "RUNNING", "it to go on")

    def test_a_cancel_ends_a_process_group_of_the_commands_own(self, lab):
        job = lab.running("timeout 300 sh -c 'echo $$ >new; mv new pid; exec sleep 300'; :")
        lab.until(lambda: lab.has("pid"), "the command")
        job.terminate()
        assert lab.outcomes(job) == ["FAILED CANCELLED"]
        lab.until(lambda: process_state(int((lab.folder / "pid").read_text())) is None, "the command to end")

    def test_kill_0_is_no_cancel_and_a_signal_is_no_exit(self, lab):
        jobs = [lab.run("trap : TERM; sleep 300 & kill 0; exit 0"), lab.run("kill -PIPE $$")]
        assert lab.outcomes(*jobs) == ["DONE", "FAILED SIGNALED"]

    @pytest.mark.parametrize("indices", [None, (7, 7), (1001, 1002)], ids=str)
    def test_the_variables_and_the_umask(self, lab, indices):
        lab.setenv("TMPDIR", str(lab.folder))
        before = os.umask(0o027)
        try:
            bsub(f"{SHOW} >new; mv new plain")
            jobs = lab.session.run_bulk_jobs(sh(SHOW), *indices).jobs if indices else [lab.run(SHOW)]
        finally:
            os.umask(before)
        lab.until(lambda: lab.has("plain"), "the plain job")
        rest = (lab.folder / "plain").read_text().partition(" ")[2]
        wanted = range(indices[0], indices[1] + 1) if indices else [0]
        assert lab.outputs(*jobs) == [f"{index} {rest}" for index in wanted]

    def test_the_variables_of_a_renumbered_task_never_name_its_neighbour(self, lab):
        script = 'echo $LSB_JOBINDEX; bjobs "$LSB_JOBID[$LSB_JOBINDEX]" 2>/dev/null | wc -l'
        assert lab.outputs(*lab.session.run_array(sh(script), "0-1").jobs) == ["0\n0\n", "1\n0\n"]

    def test_a_dependant_is_no_task_of_an_array(self, lab):
        first = lab.run(submit_as_hold=True)
        second = lab.run("echo $LSB_JOBINDEX", after_success=first)
        first.release()
        assert lab.outputs(second) == ["0\n"]
